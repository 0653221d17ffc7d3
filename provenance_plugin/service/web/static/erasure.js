// An erasure, as a report for whoever must act on it.

import { ask } from "./api.js";
import { callFields, callList } from "./calls.js";
import { cellFields, cellList } from "./cells.js";
import { downloadButton, isoTime } from "./csv.js";
import { h, notice, verdict } from "./dom.js";
import { counted, moment, number, spans, sum } from "./format.js";
import { caveats } from "./records.js";
import { joined } from "./streams.js";
import { selectionOf } from "./subject.js";
import { column, table } from "./table.js";

const SHOWN_RANGES = 100;
const PARTS = {
  own: ["The subject's own data", "It depends on no other record of that topic, so it can go."],
  shared: ["Shared with others", "To remove the subject from it, work it out again."],
};

export async function erasureView({ parameters, report }) {
  const answer = await ask({ kind: "erasure", ...selectionOf(parameters), packed: true }, report);
  const [selected, derived, logged, shared] = await Promise.all(
    ["selected", "derived", "changelogs", "shared"].map((name) => joined(answer[name], [])),
  );
  const parts = Object.keys(PARTS).map((name) => {
    const isShared = name === "shared";
    const part = (streams) =>
      streams
        .map((stream) => {
          const theirs = shared.find((other) => other.name === stream.name);
          return stream.filter((offset) => Boolean(theirs?.has(offset)) === isShared);
        })
        .filter(({ count }) => count);
    const share = (call) => ({ ...call, count: isShared ? call.shared : call.count - call.shared });
    return {
      name,
      records: part(derived),
      cells: answer.cells.filter((cell) => cell.live && cell.shared === isShared),
      changelogs: part(logged),
      writes: answer.external.map(share).filter(({ count }) => count),
    };
  });
  const file = () =>
    reportRows(selected, parts, answer.copies).map((row) => ({ ...row, answer: answer.status }));
  return [
    verdictOf(answer, counted(sum(selected.map(({ count }) => count)), "record")),
    caveats({ ...answer, widened_by: [], assumptions: [] }),
    !(answer.exact || answer.gaps.length) &&
      notice("wider", "Some of these may no longer depend on the subject. Impact says why."),
    h("p.row", downloadButton("erasure", file, "Download the report")),
    section("asked", "The subject's records", null, offsetList("selected", selected, true)),
    parts.map(partSection),
    section("product", "Copies that faust-provenance holds", null, copyList(answer.copies)),
    caveats({ gaps: [], assumptions: answer.assumptions }),
  ];
}

function verdictOf({ gaps, pending, as_of }, records) {
  const until = as_of ? `, as of ${moment(as_of).slice(0, 19)} UTC` : "";
  const more = `More may have come of the subject's ${records}: see below.`;
  const [kind, headline, detail] = gaps.length
    ? ["partial", "Partial", more]
    : pending?.length
      ? ["partial", "Still spreading", more]
      : ["good", "Complete", `All that came of the subject's ${records}${until}.`];
  return verdict(kind, headline, `${detail} Nothing has been deleted.`);
}

function section(name, title, advice, ...content) {
  const head = h("div.titled", h("h2", title), h("span.muted", advice));
  return h(`section.panel.${name}`, head, content);
}

function partSection({ name, records, cells, changelogs, writes }) {
  const lists = [
    records.length && ["Records", offsetList(`${name}-records`, records, true)],
    cells.length && ["Cells that still depend on it", cellList(cells, `${name}-cells`)],
    changelogs.length && ["Changelog records", offsetList(`${name}-changelogs`, changelogs)],
    writes.length && ["Writes to other systems", callList(writes, { name: `${name}-writes` })],
  ].filter(Boolean);
  const [title, advice] = PARTS[name];
  if (!lists.length) return section(name, title, "None was found.");
  return section(
    name,
    title,
    advice,
    lists.map(([label, list]) => [h("h4", label), list]),
  );
}

function offsetRows(stream) {
  const { topic, partition, name, count } = stream;
  const row = (offset) => ({ address: `${name}:${offset}`, topic, partition, offset });
  return stream.slice(0, count).map(row);
}

// Changelogs cannot be asked about, so theirs have no links.
function offsetList(name, streams, isLinked) {
  const offsets = (stream) => {
    const ranges = stream.ranges(SHOWN_RANGES + 1);
    const rest = ranges.length > SHOWN_RANGES && h("span.muted", " The download has them all.");
    return [h("code", spans(ranges, SHOWN_RANGES)), rest];
  };
  const partition = (stream) =>
    isLinked && !stream.topic.startsWith("@") && stream.before.length <= SHOWN_RANGES
      ? h("a", { href: stream.link() }, h("code", stream.name))
      : h("code", stream.name);
  const columns = [
    column("Partition", (stream) => stream.name, partition, "name"),
    { title: "Offsets", show: offsets },
    column(
      "Records",
      (stream) => stream.count,
      (stream) => number(stream.count),
      "count",
    ),
  ];
  return table({ name, items: streams, columns, file: offsetRows });
}

function copyFields({ topic, expires, message }) {
  return { topic, expires: isoTime(expires), message };
}

function copyList(copies) {
  const end = ({ expires }) => (expires ? `${moment(expires).slice(0, 19)} UTC` : "No known end");
  const columns = [
    column(
      "Where",
      ({ topic }) => topic,
      ({ topic }) => h("code", topic),
      "name",
    ),
    column("Expires", ({ expires }) => expires ?? Number.MAX_VALUE, end, "name"),
    { title: "What it holds", show: ({ message }) => message },
  ];
  return table({ name: "copies", items: copies, columns, file: copyFields });
}

function reportRows(selected, parts, copies) {
  const rows = (part, kind, items) => items.map((item) => ({ part, kind, ...item }));
  const offsets = (streams) => streams.flatMap(offsetRows);
  return [
    rows("subject", "record", offsets(selected)),
    ...parts.flatMap(({ name, records, cells, changelogs, writes }) => [
      rows(name, "record", offsets(records)),
      rows(name, "cell", cells.map(cellFields)),
      rows(name, "changelog", offsets(changelogs)),
      rows(name, "write", writes.map(callFields)),
    ]),
    rows("held", "copy", copies.map(copyFields)),
  ].flat();
}
