// What a view is about: a record, a cell, a written value or a selection, and the views of each.

import { canReplay } from "./api.js";
import { h, link } from "./dom.js";
import { jsonOrText, moment } from "./format.js";

const REFERENCE = /^@[0-9a-f]{11}:/; // names a step, and not a record
const SELECTING = ["topic", "since", "until", "time", "key", "where"];
const REPLAYING = ["verify", "whatif", "backtest"];
const OF_RECORD = {
  why: "Why",
  impact: "Impact",
  whynot: "Why not",
  step: "Step",
  verify: "Verify",
  whatif: "What if",
};
const OF_SELECTION = {
  select: "Records",
  why: "Why",
  impact: "Impact",
  whatif: "What if dropped",
  erasure: "Erasure",
  backtest: "Backtest",
};

export function isSelection({ record, wrote, table, topic, records }) {
  return !(record || wrote || table) && Boolean(topic || records);
}

// The parameters that name a selection, without those that say how it is shown.
export function selectionIn(parameters) {
  const names = parameters.records ? ["records"] : SELECTING;
  return Object.fromEntries(names.filter((n) => parameters[n]).map((n) => [n, parameters[n]]));
}

// As a query's fields.
export function selectionOf(parameters) {
  if (!isSelection(parameters)) throw new Error("This needs a selection. Press Select records.");
  const { records, ...select } = selectionIn(parameters);
  if (records) return { records: records.split(/[\s,]+/).filter(Boolean) };
  return { select: { ...select, key: select.key && jsonOrText(select.key) } };
}

export function recordOf({ record }) {
  if (record) return record;
  throw new Error("This needs a record. Find one, or give its address at the top.");
}

export function subjectText({ record, wrote, target, table, key, records, topic }) {
  if (record) return record;
  if (wrote) return `wrote ${wrote}${target ? ` to ${target}` : ""}`;
  if (table) return key ? `${table}[${key}]` : table;
  if (records) return records.length > 80 ? `${records.slice(0, 80)}…` : records;
  return topic ?? "";
}

// What narrows a selection.
export function conditions(parameters) {
  const { key, where, since, until, time } = isSelection(parameters) ? selectionIn(parameters) : {};
  const date = (text) => (/^\d+$/.test(text) ? moment(text * 1000).slice(0, 19) : text);
  const named = { key, where, since: date(since), until: date(until), "time field": time };
  const given = Object.entries(named).filter(([, text]) => text);
  const pairs = given.map(([name, text]) => h("span.pair", h("i", name), ` ${text} `));
  return pairs.length > 0 && h("span.value", pairs);
}

// Each view that the service can give of the subject: its name, its label and its link.
export function viewsOf(parameters) {
  const { record } = parameters;
  const offered = (views) =>
    Object.entries(views).filter(([view]) => canReplay() || !REPLAYING.includes(view));
  if (isSelection(parameters)) {
    const selection = selectionIn(parameters);
    return offered(OF_SELECTION).map(([view, label]) => [view, label, link(view, selection)]);
  }
  const isTrace = (view) => view === "why" || view === "impact";
  return offered(record ? OF_RECORD : {})
    .filter(([view]) => isTrace(view) || view === "step" || !REFERENCE.test(record))
    .map(([view, label]) => {
      const whole = record.split("#")[0]; // only a trace deals in elements
      return [view, label, link(view, { record: isTrace(view) ? record : whole })];
    });
}

export function viewLink(view, record, label = OF_RECORD[view]) {
  return h("a", { href: link(view, { record }) }, label);
}

export function addressLink(record, view = "why") {
  return viewLink(view, record, h("code", record));
}
