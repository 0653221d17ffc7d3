// The answer to why or impact: its verdict, its graph, and the records of the chosen card.

import { ask, rulesField } from "./api.js";
import { callList, callsFound, targetText } from "./calls.js";
import { facts, h, later, link, notice, put, select, verdict } from "./dom.js";
import {
  counted,
  jsonOrText,
  lastName,
  moment,
  namedAt,
  number,
  numberOf,
  short,
  spans,
  sum,
} from "./format.js";
import { graph } from "./graph.js";
import { plots } from "./plot.js";
import { caveats, firstFew, recordList } from "./records.js";
import { Stream, streamsOf } from "./streams.js";

const BASES = {
  observed: "The journal saw the agent use these records",
  declared: "A rule says that the agent depends on these records",
  replayed: "These records were made again, and match their checksums",
  inferred: "Not seen: a step that the journal lost cannot be ruled out",
};

export async function lineageView(kind, parameters) {
  const { record, table, app, key, time, wrote, target } = parameters;
  const cell = { table, app, key: jsonOrText(key), time };
  const subject = record ? { record } : wrote ? { wrote, target } : cell;
  const [answer, topology] = await Promise.all([
    ask({ kind, ...subject, packed: true, values: true, ...rulesField() }),
    ask({ kind: "topology" }),
  ]);
  const ends = await streamsOf(answer);
  const detail = h("section.panel.detail");
  const context = { kind, answer, topology, ends, minimal: minimalOf(answer, ends, topology) };
  const choose = (card) => put(detail, card ? cardDetail(card, context) : endsDetail(context));
  choose(null);
  const bases = Object.keys(BASES).filter((basis) =>
    answer.edges.some((edge) => edge.basis === basis),
  );
  const legend = bases.map((basis) =>
    h("span.basis", { "data-basis": basis }, h("b", basis), ` ${BASES[basis]}.`),
  );
  const drawing = graph({ ...cardsOf(answer, ends), upwards: kind === "why", foldable: true, choose });
  return [
    verdictOf(answer, ends),
    caveats(answer),
    rulesSwitch(kind, parameters, topology),
    h(
      "div.columns",
      h(
        "section.panel",
        h("h2", kind === "why" ? "How it was made" : "Where it went"),
        drawing,
        h("p.bases", legend),
        influence(answer),
      ),
      detail,
    ),
  ];
}

function rulesSwitch(kind, parameters, topology) {
  const isOff = rulesField().rules === false;
  if (!isOff && !topology.apps.some((app) => app.declared.rules?.rules?.length)) return null;
  const change = () => (location.hash = link(kind, { ...parameters, rules: isOff ? null : 0 }));
  const box = h("input", { type: "checkbox", checked: !isOff && "", change });
  return h("label.switch", box, "Apply the declared rules");
}

// The cells that an impact reached, the live ones first, and whether more can come of it.
function influence({ cells = [], settled }) {
  const show = ({ app, table, key, withheld, window, live, doubtful }) =>
    h(
      "p.cell",
      h("code", { title: app }, `${table}[${withheld ? "withheld" : short(key, 500)}]`),
      window ? ` ${window.map((time) => moment(numberOf(time) * 1000)).join(" to ")} ` : " ",
      h(`span.tag.${live ? "warning" : ""}`, live ? "live" : "no longer depends on it"),
      doubtful && h("span.tag.partial", "doubtful"),
    );
  const state = settled
    ? "Settled: nothing more can come of this record."
    : "Not settled: more may come of this record.";
  const liveFirst = cells.toSorted((a, b) => b.live - a.live);
  return [
    cells.length > 0 && [h("h2", "Cells"), firstFew(liveFirst, "cell", show)],
    settled != null && h("p.settled.muted", state),
  ];
}

function doubtfulIn(streams) {
  return sum(streams.map((stream) => stream.doubtful?.count ?? 0));
}

function verdictOf(answer, ends) {
  const forwards = answer.kind === "impact";
  const topics = new Set(ends.map(({ topic }) => topic)).size;
  const found =
    counted(sum(ends.map(({ count }) => count)), forwards ? "derived record" : "source record") +
    (topics > 1 ? ` on ${topics} topics` : "") +
    (doubtfulIn(ends) ? ` (${number(doubtfulIn(ends))} doubtful)` : "") +
    callsFound(answer);
  if (answer.status !== "complete") {
    return verdict(
      "partial",
      "Partial",
      `${found}, and there may be more: see the ${answer.gaps.length > 1 ? `${answer.gaps.length} gaps` : "gap"} below.`,
    );
  }
  const until = answer.as_of ? `, as of ${moment(answer.as_of).slice(0, 19)} UTC` : "";
  if (answer.pending?.length)
    return verdict("partial", "Still spreading", `${found}${until}. Reload for more.`);
  return answer.exact
    ? verdict("good", "Complete and exact", `${found}${until}.`)
    : verdict(
        "good",
        "Complete",
        `${found}${until}. None is missing, but some may have played no part.`,
      );
}

// A topic's partitions share a card, and a table that only one agent touches is part of its card.
function cardsOf(answer, ends) {
  const cardOf = new Map(
    answer.nodes.map((node) => [node.id, node.ranges ? `topic:${node.topic}` : node.id]),
  );
  for (const node of answer.nodes.filter(({ id, table }) => table && !answer.roots.includes(id))) {
    const users = new Set(
      answer.edges.flatMap(({ from, to }) =>
        from === node.id ? [to] : to === node.id ? [from] : [],
      ),
    );
    if (users.size === 1) cardOf.set(node.id, [...users][0]);
  }
  const cards = [...new Set(cardOf.values())].map((id) => {
    const nodes = answer.nodes.filter((node) => cardOf.get(node.id) === id);
    const main = nodes.find((node) => node.id === id) ?? nodes[0];
    const about = (gap) =>
      nodes.some((node) =>
        ["topic", "pe", "table"].some((name) => gap[name] && gap[name] === node[name]),
      );
    return { id, main, nodes, gap: answer.gaps.find(about)?.message, ...face(main, nodes, ends) };
  });
  const edges = answer.edges
    .map(({ from, to, basis }) => ({ from: cardOf.get(from), to: cardOf.get(to), bases: [basis] }))
    .filter(({ from, to }) => from !== to);
  return { cards, edges, roots: answer.roots.map((root) => cardOf.get(root)) };
}

function face(main, nodes, ends) {
  if (main.table) return { kind: "table", title: main.table, notes: [keysOf(main)] };
  if (main.kind === "external")
    return { kind: "external", title: main.system, notes: [targetsOf(main)] };
  if (main.kind === "steps") {
    const tables = nodes.filter((node) => node.table).flatMap(namesOf);
    const note =
      (main.lost ? "not seen" : counted(main.count, "step")) +
      (main.relay ? " · repartitioning" : tables.length ? ` · ${tables.join(", ")}` : "");
    const repeats = main.repeated ? [`${number(main.repeated)} of them repeats`] : [];
    return {
      kind: "agent",
      title: main.lost ? main.pe : lastName(main.pe),
      fullTitle: main.pe,
      notes: [note, ...repeats],
    };
  }
  const count = sum(nodes.map((node) => node.count));
  const note =
    count === 1 ? `record ${main.partition}:${main.ranges[0][0]}` : counted(count, "record");
  const more =
    main.kind === "channel"
      ? " · in memory"
      : nodes.some((node) => node.replayed)
        ? " · replayed"
        : "";
  const doubtful = doubtfulIn(ends.filter(({ topic }) => topic === main.topic));
  const doubt = doubtful ? [`${number(doubtful)} doubtful`] : [];
  return { kind: "topic", title: main.topic, notes: [note + more, ...doubt] };
}

function namesOf({ table, variables }) {
  return variables?.length ? variables.map(({ name }) => name) : [table];
}

function targetsOf({ targets, count }) {
  if (!targets.length) return `${counted(count, "target")} (withheld)`;
  return count > 2 ? counted(count, "target") : targets.map(targetText).join(", ");
}

function labelOf({ kind, table }) {
  return kind === "variables" ? "Variables" : `Table ${table}`;
}

function keysOf({ keys, count, scanned, variables }) {
  if (variables?.length) return variables.map(namedAt).join(", ");
  const rest = count - keys.length;
  const parts = [
    ...keys,
    rest > 0 && (keys.length ? `${number(rest)} more` : counted(rest, "key")),
    scanned && "a read of all of it",
  ];
  return parts.filter(Boolean).join(", ");
}

// Null where the service cannot find them, or there is no smaller set to find.
function minimalOf({ kind, record, nodes }, ends, { replays }) {
  const isOwn = replays && nodes.some(({ app }) => app === replays);
  if (kind !== "why" || !record || !isOwn || sum(ends.map(({ count }) => count)) < 2) return null;
  const query = { kind, record, minimal: true, graph: "none", packed: true, timeout: 2 };
  return ask({ ...query, ...rulesField() }).then(
    ({ minimal }) => minimal,
    ({ message }) => ({ message }),
  );
}

function endsDetail(context) {
  if (!context.minimal) return allEnds(context);
  const total = sum(context.ends.map(({ count }) => count));
  const holder = h("div");
  const all = () =>
    put(holder, h("p.row", h("button", { click: few }, "Show the minimal records")), allEnds(context));
  const more = h("p.row", h("button", { click: all }, `Show all ${counted(total, "source")}`));
  const found = async () => {
    const { reproduced, sources, message, ignored } = await context.minimal;
    const streams = reproduced ? await streamsOf({ sources, nodes: [] }) : [];
    const count = sum(streams.map((stream) => stream.count));
    if (!reproduced || count === total) {
      more.remove();
      return [allEnds(context), h("p.muted", reproduced ? "" : `No minimal records were found. ${message}`)];
    }
    const aside = ignored.length > 0 && ` Not compared: ${ignored.join(", ")}.`;
    return [
      streamsDetail(`Minimal: ${number(count)} of ${counted(total, "source")}`, streams, streams, context),
      h("p.muted", message, aside, " They are one set that suffices, and not all of the causes."),
    ];
  };
  const few = () => put(holder, later("Replaying, to find the records that suffice…", found), more);
  few();
  return holder;
}

function allEnds(context) {
  const { kind, ends, answer } = context;
  const title = kind === "why" ? "Sources" : "Derived records";
  const calls = callsDetail(answer.external ?? [], kind);
  if (!ends.length) return [calls, h("h2", title), h("p.muted", "There are none.")];
  // Going forwards, what matters first is where the record ended up.
  const final = ends.filter(({ name }) => !answer.edges.some((edge) => edge.from === name));
  const plotted = kind === "impact" && final.length ? final : ends;
  return [calls, streamsDetail(title, [...new Set([...plotted, ...ends])], plotted, context)];
}

function callsDetail(calls, kind) {
  const title = kind === "why" ? "Read from other systems" : "Written to other systems";
  return calls.length > 0 && [h("h2", title), callList(calls)];
}

function cardDetail({ main, nodes }, context) {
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
    return [
      streamsDetail(main.topic, streams, streams, context),
      listed < all && notice("warning", cut),
    ];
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
    }),
    callsDetail(
      external.filter(({ app, agent }) => app === main.app && agent === main.pe),
      context.kind,
    ),
  ];
}

function streamsDetail(title, streams, plotted, { kind, topology }) {
  const list = h("div");
  const show = (index) => {
    const stream = streams[index];
    const elements = sum(
      [...stream.elements.values()].flat().map(([first, last]) => last - first + 1),
    );
    const ranges = Array.from({ length: Math.min(5, stream.before.length) }, (_, i) =>
      stream.bounds.slice(2 * i, 2 * i + 2),
    );
    const notes = [
      `${stream.count === 1 ? "Offset" : "Offsets"} ${spans(ranges, 4)}`,
      elements > 0 && counted(elements, "element"),
      stream.fields.length > 0 && `fields ${stream.fields.join(", ")}`,
    ];
    put(note, notes.filter(Boolean).join(" · "));
    put(list, recordList(stream, kind, 10));
  };
  const note = h("span.muted");
  const options = streams.map((stream, index) => [
    index,
    `${stream.name} (${number(stream.count)})`,
  ]);
  show(0);
  return [
    h("h2", title),
    later("Plotting…", () =>
      plots(plotted, topology, kind === "why" ? "causative sample" : "affected sample"),
    ),
    h(
      "div.row",
      streams.length > 1
        ? select("Partition to list", options, 0, show)
        : h("code", streams[0].name),
      note,
    ),
    list,
  ];
}
