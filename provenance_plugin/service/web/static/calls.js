// What an answer's steps read from other systems, or wrote to them.

import { h, put } from "./dom.js";
import { counted, lastName, number, sum } from "./format.js";

const PAGE = 10;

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

// A table of entries of `external`, the busiest first. There may be one for each key of a store.
export function callList(calls) {
  const sorted = calls.toSorted((a, b) => b.count - a.count);
  const list = h("div.calls");
  const show = (length) => {
    const names = ["System", "Target", "Agent", calls[0].operation === "read" ? "Reads" : "Writes"];
    const head = h("tr", names.map((name) => h("th", name)));
    const more = h(
      "nav.pager",
      h("span", `The first ${number(length)} of ${number(sorted.length)}`),
      h("button", { click: () => show(length * 10) }, "Show more"),
    );
    const body = h("tbody", sorted.slice(0, length).map(row));
    put(list, h("table", h("thead", head), body), length < sorted.length && more);
  };
  if (calls.length) show(PAGE);
  return list;
}

function row({ system, target, withheld, doubtful, agent, app, count }) {
  return h(
    "tr",
    h("td", system),
    h(
      "td",
      doubtful && h("span.tag.partial", { title: "A lost step cannot be ruled out" }, "doubtful"),
      withheld ? h("span.muted", "withheld by the operator") : h("code", targetText(target)),
    ),
    h("td", { title: `${agent} of ${app}` }, lastName(agent)),
    h("td", number(count)),
  );
}
