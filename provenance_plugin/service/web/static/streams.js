// The records that an answer names on one partition. There may be millions, so they stay ranges.

import { recordsWith, remade } from "./api.js";
import { link } from "./dom.js";

const MOST_REMADE = 10; // each is a query of its own

export class Stream {
  // `bounds` holds each range's first and last offset in turn.
  constructor(about, bounds, node) {
    this.topic = about.topic;
    this.partition = about.partition;
    this.name = `${about.topic}:${about.partition}`;
    this.fields = about.fields ?? [];
    this.node = node;
    this.bounds = bounds;
    this.before = new Float64Array(bounds.length / 2);
    this.count = 0;
    for (let range = 0; range < this.before.length; range++) {
      this.before[range] = this.count;
      this.count += bounds[2 * range + 1] - bounds[2 * range] + 1;
    }
    this.elements = new Map();
    for (const [offset, ...span] of about.elements ?? []) {
      if (!this.elements.has(offset)) this.elements.set(offset, []);
      this.elements.get(offset).push(span);
    }
  }

  static ofNode(node) {
    return new Stream(node, node.ranges.flat(), node);
  }

  at(index) {
    const range = this.#lastRange((candidate) => this.before[candidate] <= index);
    return this.bounds[2 * range] + index - this.before[range];
  }

  has(offset) {
    const range = this.#lastRange((candidate) => this.bounds[2 * candidate] <= offset);
    return this.bounds[2 * range] <= offset && offset <= this.bounds[2 * range + 1];
  }

  slice(from, length) {
    return Array.from({ length: Math.min(length, this.count - from) }, (_, i) => this.at(from + i));
  }

  ranges(most) {
    const length = Math.min(most, this.before.length);
    return Array.from({ length }, (_, i) => this.bounds.slice(2 * i, 2 * i + 2));
  }

  filter(holds) {
    const bounds = [];
    for (const offset of this.slice(0, this.count).filter(holds)) {
      if (bounds.at(-1) === offset - 1) bounds[bounds.length - 1] = offset;
      else bounds.push(offset, offset);
    }
    return new Stream({ topic: this.topic, partition: this.partition }, bounds);
  }

  // To these records, as a selection.
  link() {
    const named = ([first, last]) => `${this.name}:${first}${last > first ? `-${last}` : ""}`;
    return link("select", { records: this.ranges(Infinity).map(named).join(" ") });
  }

  // A record for each offset. One that Kafka no longer has is `missing`.
  async load(offsets) {
    const known = new Map((this.node?.records ?? []).map((record) => [record.offset, record]));
    const wanted = offsets.filter((offset) => !known.has(offset));
    // Where the service could read none, the topic may have been made again, with other records.
    const gone = this.node?.records?.length === 0;
    if (wanted.length && !gone && !this.topic.startsWith("@")) {
      const found = await recordsWith({ topic: this.topic, partition: this.partition }, wanted);
      for (const record of found) known.set(record.offset, record);
    }
    const lacking = offsets.filter((offset) => !known.has(offset));
    const replayable = this.node?.replayed || this.topic.startsWith("@");
    if (replayable && !gone && lacking.length <= MOST_REMADE) {
      for (const offset of lacking) known.set(offset, await remade(`${this.name}:${offset}`));
    }
    return offsets.map((offset) => ({
      ...(known.get(offset) ?? { offset, missing: true }),
      address: `${this.name}:${offset}`,
    }));
  }

  #lastRange(holds) {
    let [low, high] = [0, this.before.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if (holds(middle)) low = middle;
      else high = middle - 1;
    }
    return low;
  }
}

// The answer's sources, or its derived records. Each has its `doubtful` part, if there is one.
export async function streamsOf(answer) {
  const streams = await joined(answer.derived ?? answer.sources, answer.nodes);
  const doubtful = await joined(answer.doubtful ?? [], []);
  for (const stream of streams) stream.doubtful = doubtful.find(({ name }) => name === stream.name);
  return streams;
}

export async function joined(entries, nodes) {
  const pieces = new Map();
  for (const entry of entries) {
    const name = `${entry.topic}:${entry.partition}`;
    if (!pieces.has(name)) pieces.set(name, { entry, bounds: [] });
    pieces.get(name).bounds.push(entry.packed ? await unpack(entry.packed) : entry.ranges.flat());
  }
  return [...pieces].map(([name, { entry, bounds }]) => {
    const node = nodes.find((candidate) => candidate.id === name);
    return new Stream(entry, [].concat(...bounds), node);
  });
}

// Base64 of zlib of little-endian int64 differences.
async function unpack(packed) {
  const bytes = Uint8Array.from(atob(packed), (character) => character.charCodeAt(0));
  const inflated = new Response(bytes).body.pipeThrough(new DecompressionStream("deflate"));
  const view = new DataView(await new Response(inflated).arrayBuffer());
  const bounds = [];
  for (let at = 0, bound = 0; at < view.byteLength; at += 8) {
    bound += view.getInt32(at + 4, true) * 2 ** 32 + view.getUint32(at, true);
    bounds.push(bound);
  }
  return bounds;
}
