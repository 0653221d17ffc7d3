// Tables' cells: their names, lists of them, and the value of one that was asked about.

import { ask } from "./api.js";
import { isoTime } from "./csv.js";
import { facts, h, link } from "./dom.js";
import { field, form, input } from "./forms.js";
import { jsonOrText, moment, numberOf, pretty, short, sum } from "./format.js";
import { viewLink } from "./subject.js";
import { column, table } from "./table.js";

const MOST_STEPS = 20_000; // the writer is found in a graph that has a node for each
const MOST_RUNS = 10;

const milliseconds = (window) => window.map((time) => Math.round(numberOf(time) * 1000));

function windowText(window) {
  return window ? milliseconds(window).map(moment).join(" to ") : "";
}

export function cellName({ table: name, key, withheld, variable }) {
  if (variable) return `the variable ${variable}`;
  return `${name}[${withheld ? "withheld" : key === null ? "any key" : short(key, 500)}]`;
}

// With its window, as a link to the causes of its present value.
export function cellLink(cell, app = cell.app) {
  const name = h("code", { title: app }, cellName(cell));
  const window = cell.window && [" ", h("span.window", windowText(cell.window))];
  if (cell.variable || cell.key === null) return h("span", name, window);
  const isPlain = typeof cell.key === "string" && cell.key && jsonOrText(cell.key) === cell.key;
  const key = isPlain ? cell.key : JSON.stringify(cell.key);
  const time = cell.window && numberOf(cell.window[0]);
  const href = link("why", { app, table: cell.table, key, time });
  return h("span", h("a", { href }, name), window);
}

export function cellFields({ app, table: name, key, withheld, window, live, doubtful = false }) {
  const [start, end] = window ? milliseconds(window).map(isoTime) : [];
  return { app, table: name, key: withheld ? undefined : key, start, end, live, doubtful };
}

// An impact's cells, the live ones first.
export function cellList(cells, name = "cells") {
  const state = ({ live, doubtful }) => [
    h(`span.tag.${live ? "warning" : ""}`, live ? "live" : "no longer depends on it"),
    doubtful && h("span.tag.partial", "doubtful"),
  ];
  const columns = [
    column("Cell", (cell) => cellName(cell) + windowText(cell.window), cellLink),
    column("State", ({ live }) => !live, state),
  ];
  const items = cells.toSorted((a, b) => b.live - a.live || Boolean(a.window) - Boolean(b.window));
  return table({ name, items, columns, file: cellFields });
}

// `first` is the field that names the table, if `known` does not.
export function cellForm(known, first) {
  return form(
    (values) => link("why", { ...known, ...values }),
    first,
    field("Key", input("key", null, "JSON, or plain text", { required: "" })),
    field("Time, for a window", input("time", known.time, "2026-03-01 14:30")),
    h("button.primary", "Why this cell?"),
  );
}

// A trace has no values of cells, but the view of the step that last wrote one does.
export async function cellValue(query, answer, { apps }) {
  const root = answer.nodes.find(({ id }) => id === answer.roots[0]);
  if (!root) return null;
  if (!root.keys.length) return facts({ Value: h("span.muted", "withheld by the operator") });
  const tables = apps.find(({ app }) => app === root.app)?.tables ?? [];
  const isWindowed = tables.find(({ name }) => name === root.table)?.window?.length > 0;
  const isSmall = sum(answer.nodes.map((node) => (node.pe ? node.count : 0))) <= MOST_STEPS;
  const step = isSmall ? await lastWriter(query) : null;
  const named = jsonOrText(root.keys[0]);
  const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);
  const own = step?.wrote.filter(({ table: name }) => name === root.table) ?? [];
  const write = own.findLast(({ key, window }) => same(window ? [key, window] : key, named));
  const lack = isSmall
    ? "No changelog record of it was found."
    : "Its history is too long to search.";
  return facts({
    Value: write && "value" in write ? h("pre", pretty(write.value)) : (write?.gone ?? lack),
    Window: isWindowed && Array.isArray(named?.[1]) ? `${windowText(named[1])} UTC` : null,
    Written: write && h("span", `${moment(step.time).slice(0, 19)} UTC, `, stepLink(step)),
  });
}

function stepLink({ step, agent }) {
  return viewLink("step", step, `in a step of ${agent}`);
}

async function lastWriter(query) {
  const near = { graph: "full", depth: 1, rules: false, values: false, timeout: 0 };
  const { edges, roots } = await ask({ ...query, ...near });
  const latest = new Map();
  for (const { from, to } of edges) {
    const [, run, step] = (roots.includes(to) && /^step:(\w+)\/(\d+)$/.exec(from)) || [];
    if (run) latest.set(run, Math.max(+step, latest.get(run) ?? 0));
  }
  if (latest.size > MOST_RUNS) return null;
  const view = async ([run, step]) =>
    (await ask({ kind: "step", record: `@${run}:0:${step}` })).step;
  const steps = await Promise.all([...latest].map(view));
  return steps.includes(null) ? null : steps.toSorted((a, b) => a.time - b.time).at(-1);
}
