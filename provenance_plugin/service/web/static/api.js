// Queries, in the same JSON as on the query topic.

import { parseJson } from "./format.js";

let asked = 0;
let current = new AbortController();

// A browser has few connections to a server, so a view that is left must give its own back.
export function abandonQueries() {
  current.abort();
  current = new AbortController();
  return current.signal;
}

export async function ask(query) {
  const request = {
    method: "POST",
    headers: { "Content-Type": "application/json" },
    body: JSON.stringify({ id: `web-${++asked}`, ...query }),
    signal: current.signal,
  };
  let response, text;
  try {
    // Built from parts, because fetch refuses an address that inherits a user and a password.
    response = await fetch(new URL("query", location.origin + location.pathname), request);
    text = await response.text();
  } catch {
    throw new Error(
      "The service cannot be reached. Check that it is running, then reload.",
    );
  }
  if (!response.headers.get("Content-Type")?.startsWith("application/json")) {
    throw new Error(`HTTP ${response.status}: ${text.slice(0, 300)}`);
  }
  const answer = parseJson(text);
  if (query.kind === "find" && answer.status === "not_found") return { records: [], ...answer };
  if (answer.error) throw new Error(answer.error);
  return answer;
}

// The address says whether traces apply rules. The field is sent only to turn them off.
export function rulesField() {
  return /[?&]rules=0(&|$)/.test(location.hash) ? { rules: false } : {};
}

export async function recordsAt({ topic, partition }, ranges, key) {
  return (await ask({ kind: "find", topic, partition, ranges, key, limit: 10000 })).records;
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
