// Finds the numbers and the times in a stream's records, for plotting.

import { recordsAt } from "./api.js";
import { fieldsOf, isCut, isObject, numberOf } from "./format.js";

const MOST_RECORDS = 400;
const MOST_SCATTERED = 100; // each may cost the service a fetch of its own
const MOST_SEARCHED = 5000;
// Within these every record is read, since a spike can fall between samples.
const WHOLE = { records: 20_000, bytes: 8e6, span: 200_000, scattered: 2000 };
const TIME_NAME = /^(ts|time|timestamp)$|_(at|ts|time)$/i;
const ISO_TIME = /^\d{4}-\d\d-\d\d([T ]\d\d:\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?\d\d)?)?$/;

// The stream's records, or an even sample of too many, among their neighbours with the same keys.
export async function withNeighbours(stream) {
  const [first, last] = [stream.at(0), stream.at(stream.count - 1)];
  const span = last - first + 1;
  const margin = Math.max(
    stream.elements.size ? 2 : 12,
    Math.ceil(span / (stream.elements.size ? 5 : 2)),
  );
  const around = [[Math.max(0, first - margin), last + margin]];
  const most = span <= MOST_SEARCHED ? MOST_RECORDS : MOST_SCATTERED;
  const taken = Math.min(stream.count, most);
  const indexes = Array.from({ length: taken }, (_, i) =>
    Math.round((i * (stream.count - 1)) / Math.max(1, taken - 1)),
  );
  let loaded = await stream.load(indexes.map((index) => stream.at(index)));
  const bytes = (JSON.stringify(loaded).length / taken) * stream.count;
  const limit = span <= WHOLE.span ? WHOLE.records : WHOLE.scattered;
  const sampled = taken < stream.count && (stream.count > limit || bytes > WHOLE.bytes);
  if (taken < stream.count && !sampled) loaded = await stream.load(stream.slice(0, stream.count));
  const own = loaded.filter((record) => "value" in record);
  const keys = new Set(own.map((record) => JSON.stringify(record.key)));
  let near = [];
  if (
    own.length &&
    taken === stream.count &&
    !stream.node?.replayed &&
    !stream.topic.startsWith("@")
  ) {
    const searchable = keys.size === 1 && typeof own[0].key === "string" && span <= MOST_SEARCHED;
    if (searchable) near = await recordsAt(stream, around, own[0].key);
    else if (span <= MOST_RECORDS) near = await recordsAt(stream, around);
  }
  const others = near.filter(
    (record) => !stream.has(record.offset) && keys.has(JSON.stringify(record.key)),
  );
  return { stream, sampled, own, records: [...own, ...others].sort((a, b) => a.offset - b.offset) };
}

// How the stream's consumers unpack its records: the parts of an `each` mapping, or none.
export function packingOf(stream, topology) {
  const bindings = topology.apps.flatMap((app) => app.declared.bindings?.bindings ?? []);
  return (
    bindings.find((binding) => binding.topic === stream.topic && binding.mapping?.each)?.mapping
      .each ?? []
  );
}

// What can be plotted, by name, and which field tells the time. Packed samples come first.
export function seriesIn({ stream, own }, packing) {
  const values = own.map((record) => record.value).filter((value) => !isCut(value));
  const objects = values.filter(isObject).slice(0, 50);
  const entries = objects.flatMap((value) => fieldsOf(value));
  const clock =
    packing.find((part) => part.start)?.start ??
    entries.find(([name, value]) => TIME_NAME.test(name) && millisecondsOf(value) !== null)?.[0] ??
    entries.find(([, value]) => typeof value === "string" && millisecondsOf(value) !== null)?.[0];
  const paths = new Map();
  const visit = (value, path) => {
    if (numberOf(value) !== null) paths.set(path.join(".") || "value", path);
    else if (isObject(value) && path.length < 3)
      for (const [name, inner] of fieldsOf(value)) visit(inner, [...path, name]);
  };
  const packed = packing.filter((part) =>
    objects.some((value) => [value[part.field]].flat().some((item) => numberOf(item) !== null)),
  );
  for (const part of packed) paths.set(part.field, [part.field]);
  for (const value of values.filter((each) => !isObject(each))) visit(value, []);
  for (const [name, value] of objects.flatMap((each) => fieldsOf(each, stream.fields))) {
    if (name !== clock && !packing.some((part) => part.rate === name)) visit(value, [name]);
  }
  // The first is plotted unasked, and an id makes a poor plot.
  const isId = ([name]) => /(^|[._])id$/i.test(name);
  return { clock, paths: new Map([...paths].toSorted((a, b) => isId(a) - isId(b))) };
}

// Points of x, y, address and `marked`, in a list for each key.
export function pointsOf({ stream, records }, packing, clock, path) {
  const lines = new Map();
  const part = packing.find(({ field }) => field === path[0] && path.length === 1);
  for (const record of records) {
    const { value, offset } = record;
    const field = part?.start ?? clock;
    const x = field === undefined ? record.timestamp : millisecondsOf(value?.[field]);
    const found = path.reduce((inner, name) => inner?.[name], value);
    if (x === null || isCut(value)) continue;
    const key = JSON.stringify(record.key);
    if (!lines.has(key)) lines.set(key, []);
    const [address, marked] = [`${stream.name}:${offset}`, stream.has(offset)];
    if (!part) {
      if (numberOf(found) !== null) lines.get(key).push({ x, y: numberOf(found), address, marked });
      continue;
    }
    const rate = numberOf(typeof part.rate === "string" ? value?.[part.rate] : part.rate);
    // A record's elements are numbered through all its parts, in order.
    const base = packing
      .slice(0, packing.indexOf(part))
      .flatMap((each) => value?.[each.field] ?? []).length;
    const used = stream.elements.get(offset);
    [found ?? []].flat().forEach((item, i) => {
      if (numberOf(item) === null) return;
      lines.get(key).push({
        x: x + (rate ? (1000 * i) / rate : 0),
        y: numberOf(item),
        address: `${address}#${base + i}`,
        marked:
          marked && (!used || used.some(([first, last]) => first <= base + i && base + i <= last)),
      });
    });
  }
  return [...lines.values()]
    .filter((line) => line.length)
    .map((line) => line.sort((a, b) => a.x - b.x));
}

// Keeps the highest and the lowest point of each stretch, so that no spike is lost.
export function thinned(points, stretches) {
  const size = Math.ceil(points.length / stretches);
  if (size <= 2) return points;
  const kept = [];
  for (let at = 0; at < points.length; at += size) {
    const stretch = points.slice(at, at + size);
    const ends = [...Map.groupBy(stretch, ({ marked }) => marked).values()].flatMap((alike) => [
      alike.reduce((best, point) => (point.y > best.y ? point : best)),
      alike.reduce((best, point) => (point.y < best.y ? point : best)),
    ]);
    kept.push(...stretch.filter((point) => ends.includes(point)));
  }
  return kept;
}

// From ISO 8601, in UTC unless it says otherwise, or from seconds. Very large numbers are ms.
function millisecondsOf(value) {
  const number = numberOf(value);
  if (number !== null)
    return Math.abs(number) < 1e11 ? number * 1000 : Math.abs(number) < 1e14 ? number : null;
  const match = typeof value === "string" && ISO_TIME.exec(value);
  const parsed = match
    ? Date.parse(value.replace(" ", "T") + (match[1] && !match[4] ? "Z" : ""))
    : NaN;
  return Number.isNaN(parsed) ? null : parsed;
}
