// The panel beside a trace's graph: the answer's records, or those of the chosen card.

import { ask, rulesField } from "./api.js";
import { callList, targetText } from "./calls.js";
import { keysOf, labelOf, targetsOf } from "./cards.js";
import { facts, h, later, notice, put, select } from "./dom.js";
import { counted, number, spans, sum } from "./format.js";
import { recordList } from "./list.js";
import { plots } from "./plot.js";
import { recordRow } from "./records.js";
import { Stream, streamsOf } from "./streams.js";
import { viewLink } from "./subject.js";
import { here, remember } from "./view.js";

const PAGE = 25;
const SHOWN_STEPS = 5;

// Where in the list one is. It starts again when another list is chosen.
export const LIST_PLACE = { "records.sort": null, "records.page": null };

// Null where the service cannot find them, or there is no smaller set to find.
export function minimalOf({ kind, record, nodes }, ends, { replays }) {
  const isOwn = replays && nodes.some(({ app }) => app === replays);
  if (kind !== "why" || !record || !isOwn || sum(ends.map(({ count }) => count)) < 2) return null;
  const query = { kind, record, minimal: true, graph: "none", packed: true, timeout: 2 };
  return ask({ ...query, ...rulesField() }).then(
    ({ minimal }) => minimal,
    ({ message }) => ({ message }),
  );
}

export function endsDetail(context) {
  if (!context.minimal) return allEnds(context);
  const total = sum(context.ends.map(({ count }) => count));
  const holder = h("div");
  const turn = (label, show, sources) => {
    const click = () => {
      remember({ sources, list: null, ...LIST_PLACE });
      show();
    };
    return h("p.row", h("button", { click }, label));
  };
  const all = () => put(holder, turn("Show the minimal records", few), allEnds(context));
  const more = turn(`Show all ${counted(total, "source")}`, all, "all");
  const found = async () => {
    const { reproduced, sources, message, ignored } = await context.minimal;
    const streams = reproduced ? await streamsOf({ sources, nodes: [] }) : [];
    const count = sum(streams.map((stream) => stream.count));
    if (!reproduced || count === total) {
      more.remove();
      return [
        allEnds(context),
        h("p.muted", reproduced ? "" : `No minimal records were found. ${message}`),
      ];
    }
    const aside = ignored.length > 0 && ` Not compared: ${ignored.join(", ")}.`;
    return [
      streamsDetail(`Minimal: ${number(count)} of ${counted(total, "source")}`, streams, context),
      h("p.muted", message, aside, " They are one set that suffices, and not all of the causes."),
    ];
  };
  const few = () => put(holder, later("Replaying, to find the records that suffice…", found), more);
  (here().parameters.sources === "all" ? all : few)();
  return holder;
}

function allEnds(context) {
  const { kind, ends, answer } = context;
  const title = kind === "why" ? "Sources" : "Derived records";
  const calls = callsDetail(answer.external ?? [], kind);
  if (!ends.length) return [calls, h("h2", title), h("p.muted", "There are none.")];
  // Going forwards, what matters first is where the record ended up.
  const final = kind === "impact" ? ends.filter((stream) => isFinal(stream, ends, answer)) : [];
  return [calls, streamsDetail(title, [...new Set([...final, ...ends])], context)];
}

function isFinal({ name, topic }, ends, { edges }) {
  const takers = edges.filter(({ from }) => from === name).map(({ to }) => to);
  const isOnward = ({ from, to }) =>
    takers.includes(from) && ends.some((end) => end.name === to && end.topic !== topic);
  return !edges.some(isOnward);
}

function callsDetail(calls, kind) {
  const title = kind === "why" ? "Read from other systems" : "Written to other systems";
  return calls.length > 0 && [h("h2", title), callList(calls)];
}

export function cardDetail({ main, nodes }, context) {
  const { external = [] } = context.answer;
  if (main.kind === "external") {
    const isAsked = context.answer.roots.includes(main.id);
    const calls = external.filter(({ system }) => system === main.system && !isAsked);
    const rest = main.count - main.targets.length;
    const targets = main.targets.map((target) => h("code", targetText(target)));
    const more = targets.length ? `${number(rest)} more` : targetsOf(main);
    return [
      h("h2", main.system),
      facts({ Targets: rest > 0 ? [...targets, more] : targets }),
      callsDetail(calls, context.kind),
    ];
  }
  if (main.ranges) {
    // A node lists only its first ranges, and the answer's own entry has them all.
    const whole = (node) =>
      context.ends.find((stream) => stream.node === node && stream.count === node.count);
    const part = (node) => {
      const stream = Stream.ofNode(node);
      stream.doubtful = context.ends.find(({ name }) => name === stream.name)?.doubtful;
      return stream;
    };
    const streams = nodes.map((node) => whole(node) ?? part(node));
    const [listed, all] = [streams, nodes].map((parts) => sum(parts.map(({ count }) => count)));
    const cut = `Only the first ${number(listed)} of ${number(all)} are listed. Open the records next to them to reach the rest.`;
    return [streamsDetail(main.topic, streams, context), listed < all && notice("warning", cut)];
  }
  const rules = context.topology.apps
    .flatMap((app) => app.declared.rules?.rules ?? [])
    .filter((rule) => rule.pe === main.pe);
  const tables = nodes
    .filter((node) => node.table)
    .map((node) => [labelOf(node), h("code", keysOf(node))]);
  return [
    h("h2", main.pe ?? labelOf(main)),
    facts({
      App: main.app,
      Steps: main.lost ? "Not in the journal" : main.pe && number(main.count),
      Repeats: main.repeated
        ? `${number(main.repeated)} took a record again, as after a crash`
        : null,
      "Rules now": rules.map((rule) => h("code", `${rule.topic}: ${rule.select}`)),
      ...Object.fromEntries(tables),
      "See a step": main.pe && !main.lost ? stepLinks(main, context.answer) : null,
    }),
    callsDetail(
      external.filter(({ app, agent }) => app === main.app && agent === main.pe),
      context.kind,
    ),
  ];
}

// A step is known by its reference, or by a record that only this agent can have sent.
function stepLinks(agent, { nodes, edges, roots, record }) {
  if (roots.includes(agent.id) && record) return viewLink("step", record, "The step asked about");
  const senders = ({ id }) => edges.filter(({ to }) => to === id).map(({ from }) => from);
  const sent = nodes.filter(
    (node) => node.ranges && String([...new Set(senders(node))]) === agent.id,
  );
  const addresses = sent.map(Stream.ofNode).flatMap((stream) => {
    const offsets = stream.slice(Math.max(0, stream.count - SHOWN_STEPS), SHOWN_STEPS);
    return offsets.reverse().map((offset) => `${stream.name}:${offset}`);
  });
  const links = addresses
    .slice(0, SHOWN_STEPS)
    .map((address) => viewLink("step", address, `The one that sent ${address}`));
  const isCut = sum(sent.map(({ count }) => count)) > links.length;
  return isCut ? [...links, h("span.muted", "For another, open the record that it sent.")] : links;
}

// One topic at a time, with all of its partitions.
function streamsDetail(title, streams, { kind, topology }) {
  const topics = Map.groupBy(streams, ({ topic }) => topic);
  const [plot, note, sorting, list] = [h("div"), h("span.muted.small"), h("span"), h("div")];
  const draw = (some, role) =>
    put(
      plot,
      later("Plotting…", () => plots(some, topology, role)),
    );
  const show = (topic) => {
    const own = topics.get(topic).toSorted((a, b) => a.partition - b.partition);
    const row = (record, stream) => recordRow(record, kind, stream);
    const made = recordList(own, row, PAGE, "records");
    if (kind !== "why") draw(own, "affected sample");
    put(note, extentOf(own));
    put(sorting, made.sorting);
    put(list, made.list);
  };
  const choose = (topic) => {
    remember({ list: topic, ...LIST_PLACE });
    show(topic);
  };
  const options = [...topics].map(([topic, own]) => [
    topic,
    `${topic} (${number(sum(own.map(({ count }) => count)))})`,
  ]);
  const wanted = here().parameters.list;
  const first = topics.has(wanted) ? wanted : streams[0].topic;
  const menu = topics.size > 1 ? select("Topic to list", options, first, choose) : h("code", first);
  show(first);
  const about = h("p.row.sorting", title !== first && menu, note, sorting);
  // A recall is about the records themselves, and a cause is often plainest among all the others.
  if (kind === "why") return [h("h2", title), draw(streams, "causative sample"), about, list];
  return [h("h2", title), about, list, plot];
}

function extentOf(streams) {
  const [first] = streams;
  const used = streams.flatMap((stream) => [...stream.elements.values()].flat());
  const elements = sum(used.map(([from, to]) => to - from + 1));
  const notes = [
    streams.length > 1
      ? counted(streams.length, "partition")
      : `Partition ${first.partition}, ${first.count === 1 ? "offset" : "offsets"} ${spans(first.ranges(5), 4)}`,
    elements > 0 && counted(elements, "element"),
    first.fields.length > 0 && `fields ${first.fields.join(", ")}`,
  ];
  return notes.filter(Boolean).join(" · ");
}
