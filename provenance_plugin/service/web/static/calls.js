// What an answer's steps read from other systems, or wrote to them.

import { h } from "./dom.js";
import { counted, lastName, number, sum } from "./format.js";
import { column, table } from "./table.js";

export function targetText(target) {
  return target === "*" ? "* (anything in it)" : target;
}

// For the verdict.
export function callsFound({ kind, external = [] }) {
  const total = (calls) => sum(calls.map(({ count }) => count));
  const doubtful = total(external.filter((call) => call.doubtful));
  if (!external.length) return "";
  const found = counted(total(external), kind === "impact" ? "outside write" : "outside read");
  return ` and ${found}${doubtful ? ` (${number(doubtful)} doubtful)` : ""}`;
}

export function callFields({ system, operation, target, withheld, agent, app, count, doubtful }) {
  const shown = withheld ? undefined : target;
  return { system, operation, target: shown, agent, app, count, doubtful: Boolean(doubtful) };
}

// A table of entries of `external`, the busiest first. There may be one for each key of a store.
export function callList(calls, { name = "calls", isNested } = {}) {
  const target = (call) => [
    call.doubtful &&
      h("span.tag.partial", { title: "A lost step cannot be ruled out" }, "doubtful"),
    call.withheld
      ? h("span.muted", "withheld by the operator")
      : h("code", targetText(call.target)),
  ];
  const agent = (call) =>
    h("span", { title: `${call.agent} of ${call.app}` }, lastName(call.agent));
  const total = calls[0]?.operation === "read" ? "Reads" : "Writes";
  const columns = [
    column("System", (call) => call.system),
    column("Target", (call) => call.target, target),
    column("Agent", (call) => lastName(call.agent), agent),
    column(
      total,
      (call) => call.count,
      (call) => number(call.count),
      "count",
    ),
  ];
  const items = calls.toSorted((a, b) => b.count - a.count);
  return table({ name, items, columns, file: callFields, isNested });
}
