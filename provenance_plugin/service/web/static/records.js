// A record's row, which opens to its value and to the records one step further on. And caveats.

import { ask, rulesField } from "./api.js";
import { callList } from "./calls.js";
import { facts, h, later, notice } from "./dom.js";
import {
  counted,
  fieldsOf,
  isCut,
  isObject,
  lastName,
  moment,
  number,
  pretty,
  short,
  spans,
} from "./format.js";
import { recordList } from "./list.js";
import { Stream, streamsOf } from "./streams.js";
import { viewLink, viewsOf } from "./subject.js";

const SHOWN_NOTES = 3;
const MOST_NOTES = 500;

const SHOWN_FIELDS = 12;

export function summary(record, fields, isWhole = false) {
  if (record.missing) return h("span.muted", "not in Kafka");
  if (record.withheld) return h("span.muted", "withheld by the operator");
  const key = record.key != null && h("span.key", { title: "The key" }, short(record.key, 40));
  if (isCut(record.value))
    return [
      key,
      h("span.muted", `${number(record.value.bytes)} bytes `),
      short(record.value.start, 80),
    ];
  if (!isObject(record.value)) return [key, short(record.value, isWhole ? Infinity : 200)];
  const pair = ([name, value]) =>
    h("span.pair", h("i", name.slice(0, 60)), " ", short(value, isWhole ? Infinity : 48), " ");
  const all = fieldsOf(record.value, fields);
  const shown = isWhole ? all : all.slice(0, SHOWN_FIELDS);
  const rest = all.length - shown.length;
  return [key, shown.map(pair), rest > 0 && h("span.muted", counted(rest, "more field"))];
}

// `direction` is why or impact: which way the row leads when it is opened.
export function recordRow(record, direction, stream) {
  const elements = stream?.elements.get(record.offset);
  const head = h(
    "summary",
    h("code.address", { title: record.address }, record.address.replace(/^[^:]*:/, "")),
    h(
      "span.value",
      record.aborted && h("span.tag.bad", { title: "Its transaction was aborted" }, "aborted"),
      stream?.doubtful?.has(record.offset) &&
        h("span.tag.partial", { title: "A lost step cannot be ruled out" }, "doubtful"),
      elements && h("span.tag", `#${spans(elements, 2)}`),
      summary(record, stream?.fields),
    ),
    h(
      "time",
      { title: "Kafka's timestamp, in UTC" },
      record.timestamp != null && moment(record.timestamp),
    ),
    h(
      "span.actions",
      ["why", "impact"].map((view) => viewLink(view, record.address)),
    ),
  );
  const row = h("details.record", { "data-address": record.address }, head);
  const open = () => row.append(opened(record, direction, elements, stream?.fields));
  row.addEventListener("toggle", open, { once: true });
  return row;
}

function opened(record, direction, elements, fields) {
  const shown = !record.missing && !record.withheld;
  return h(
    "div.opened",
    h(
      "p.actions",
      h("code", record.address),
      viewsOf({ record: record.address }).map(([, label, href]) => h("a", { href }, label)),
    ),
    facts({
      Key: record.key == null ? null : h("code", JSON.stringify(record.key)),
      "Elements used": elements && spans(elements, 50),
      "Fields read": fields?.join(", "),
    }),
    shown && h("pre", pretty(record.value)),
    shown &&
      isCut(record.value) &&
      h("p.muted", "This value is too long to show. Here are its size and its start."),
    later("Tracing one step…", () => oneStep(record.address, direction)),
  );
}

async function oneStep(address, direction) {
  const answer = await ask({
    kind: direction,
    record: address,
    depth: 1,
    packed: true,
    values: true,
    timeout: 2,
    ...rulesField(),
  });
  const gaps = answer.gaps.filter((gap) => gap.kind !== "depth");
  const calls = answer.external ?? [];
  const notes = [
    caveats({ ...answer, gaps, assumptions: [] }),
    callList(calls, { isNested: true }),
  ];
  const channels = answer.nodes.filter(
    (node) => node.kind === "channel" && !answer.roots.includes(node.id),
  );
  const streams = [...(await streamsOf(answer)), ...channels.map(Stream.ofNode)].filter(
    (stream) => stream.count > 1 || `${stream.name}:${stream.at(0)}` !== address,
  );
  if (!streams.length) {
    const end =
      direction === "why" ? "This record is a source." : "Nothing has come of this record.";
    return [notes, !answer.gaps.length && !calls.length && h("p.muted", end)];
  }
  const [near, far, verb] =
    direction === "why" ? ["from", "to", "Made by"] : ["to", "from", "Led, through"];
  const section = (stream) => {
    const edges = answer.edges.filter((edge) => edge[near] === stream.name);
    const pes = answer.nodes.filter((node) => edges.some((edge) => edge[far] === node.id));
    const agents =
      pes.map(({ pe, lost }) => (lost ? pe : lastName(pe))).join(" and ") || "an agent";
    const heading = `${verb} ${agents}${direction === "why" ? " from" : ", to"} ${counted(stream.count, "record")} of ${stream.name} `;
    const bases = [...new Set(edges.map((edge) => edge.basis))];
    return [
      h(
        "h4",
        heading,
        bases.map((basis) => h("span.tag", basis)),
      ),
      recordList([stream], (record) => recordRow(record, direction, stream), 5).list,
    ];
  };
  const rest = streams.length - 20;
  return [
    notes,
    streams.slice(0, 20).map(section),
    rest > 0 && h("p.muted", `${counted(rest, "more partition")}: see the whole answer.`),
  ];
}

// The first few of a list, and the rest behind a count.
export function firstFew(items, noun, show) {
  const rest = items.slice(SHOWN_NOTES);
  const more = h("details.more", h("summary", counted(rest.length, `more ${noun}`)));
  const listed = rest.slice(0, MOST_NOTES);
  const open = () => {
    const cut = rest.length > listed.length && h("p.muted", "The command's --json lists the rest.");
    more.append(h("div", listed.map(show), cut));
  };
  more.addEventListener("toggle", open, { once: true });
  return [items.slice(0, SHOWN_NOTES).map(show), rest.length > 0 && more];
}

function located(kind, label) {
  return ({ message, file, line, remedy }) => {
    const place = file ? `${file}:${line || 1}` : "";
    const where = !message.includes(place) && [" ", h("code", place)];
    return notice(kind, h("strong", label), message, where, remedy ? ` ${remedy}` : null);
  };
}

// All that qualifies an answer's verdict.
export function caveats(answer) {
  const pending = ({ state, app, pe, topic }) =>
    ({
      sending: `${app} is still sending to ${topic}.`,
      processing: `${pe} is still working on one of these records.`,
    })[state] ?? `${pe} has yet to read some of these records on ${topic}.`;
  const lines = [
    ...answer.gaps.map((gap) =>
      notice(
        "gap",
        h("strong", `Gap: ${gap.kind.replaceAll("_", " ")}`),
        gap.message,
        gap.ranges && ` Offsets: ${spans(gap.ranges)}.`,
      ),
    ),
    ...(answer.warnings ?? []).map((warning) => notice("warning", h("strong", "Warning"), warning)),
    ...firstFew(answer.pending ?? [], "wait", (entry) =>
      notice("warning", h("strong", "Not finished"), pending(entry)),
    ),
    ...firstFew(answer.widened_by ?? [], "reason", located("wider", "Wider because")),
    ...firstFew(answer.assumptions ?? [], "assumption", located("assumed", "Assumed")),
  ]
    .flat()
    .filter(Boolean);
  return lines.length > 0 && h("div.caveats", lines);
}
