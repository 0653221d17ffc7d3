// Queries, in the same JSON as on the query topic.

import { parseJson } from "./format.js";
import { here, isOn } from "./view.js";

const PROGRESS_MS = 300;
const MOST_RANGES = 2000; // so that a query stays within its limit of bytes
const TAB = Math.random().toString(36).slice(2); // progress goes by a query's id

let asked = 0;
let current = new AbortController();
let replayed = null;

// A browser has few connections to a server, so a view that is left must give its own back.
export function abandonQueries() {
  current.abort();
  current = new AbortController();
  return current.signal;
}

async function request(path, query) {
  const post = query && {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify(query),
  };
  let response, body;
  try {
    // Built from parts, because fetch refuses an address that inherits a user and a password.
    const address = new URL(path, location.origin + location.pathname);
    response = await fetch(address, { ...post, signal: current.signal });
    body = await response.blob();
  } catch {
    throw new Error("The service cannot be reached. Check that it is running.");
  }
  if (/^(text\/csv|application\/octet-stream)/.test(body.type)) return body;
  const text = await body.text();
  if (body.type.startsWith("application/json")) return parseJson(text);
  throw new Error(`HTTP ${response.status}: ${text.slice(0, 300)}`);
}

// `report` is told how far the search for a selection has got, and null once that is over.
export async function ask(query, report, path = "query") {
  const id = `web-${TAB}-${++asked}`;
  let isRunning = true;
  const watch = async () => {
    const progress = isRunning && (await request(`progress?id=${id}`).catch(() => null));
    if (!isRunning) return;
    report(progress);
    setTimeout(watch, PROGRESS_MS);
  };
  if (report && query.select) setTimeout(watch, PROGRESS_MS);
  const answer = await request(path, { id, ...query }).finally(() => (isRunning = false));
  if (query.kind === "find" && answer.status === "not_found") return { records: [], ...answer };
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// A trace, as the file that the command writes.
export function askForFile(query) {
  return ask(query, null, "csv");
}

export function askForEvidence(record) {
  return ask({ kind: "evidence", record }, null, "evidence");
}

export async function askTopology() {
  const answer = await ask({ kind: "topology" });
  replayed = answer.replays;
  return answer;
}

// Whether the service has an app's code, by the latest topology.
export function canReplay() {
  return Boolean(replayed);
}

export async function kafkaFault() {
  return (await request("kafka")).fault;
}

// The address says whether traces apply rules. The field is sent only to turn them off.
export function rulesField() {
  return isOn(here().parameters.rules ?? "1") ? {} : { rules: false };
}

export async function recordsAt({ topic, partition }, ranges, key) {
  return (await ask({ kind: "find", topic, partition, ranges, key, limit: 10000 })).records;
}

export async function recordsWith(place, offsets) {
  const found = [];
  for (let at = 0; at < offsets.length; at += MOST_RANGES) {
    const ranges = offsets.slice(at, at + MOST_RANGES).map((offset) => [offset, offset]);
    const answer = await ask({ kind: "find", ...place, ranges, limit: MOST_RANGES });
    found.push(...answer.records);
  }
  return found;
}

export async function recordAt(address) {
  const [topic, partition, offset] = address.split(/[:#]/);
  const place = { topic, partition: +partition };
  const kept = topic.startsWith("@") ? [] : await recordsAt(place, [[+offset, +offset]]);
  return kept[0] ?? remade(`${topic}:${partition}:${offset}`);
}

// A record that Kafka does not have, if replay can make it again. Only a trace does that.
export async function remade(record) {
  const query = { kind: "why", record, depth: 1, values: true, packed: true, timeout: 0 };
  const { nodes, roots } = await ask(query);
  const root = nodes.find(({ id }) => id === roots[0]);
  return root.records?.find(({ offset }) => record.endsWith(`:${offset}`));
}
