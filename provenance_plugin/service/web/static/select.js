// Selects records by time, key and value. It is the search by value, and where most jobs begin.

import { ask } from "./api.js";
import { downloadButton, recordFields } from "./csv.js";
import { h, later, link } from "./dom.js";
import { discardNotice } from "./find.js";
import { choice, field, form, input, topicsOf } from "./forms.js";
import { counted, number } from "./format.js";
import { caveats, recordRow } from "./records.js";
import { isSelection, selectionIn, selectionOf, viewsOf } from "./subject.js";
import { go } from "./view.js";

const PAGE = 50;
const DOWNLOAD_PAGE = 2000;
const JOBS = {
  why: "The sources that these records came of",
  impact: "A recall: every record, cell and outside write that came of them",
  whatif: "Which outputs would really differ without them",
  erasure: "All that came of one subject's records, and every copy",
  backtest: "What the service's code makes of them, against what really happened",
};

const earlier = new Map(); // for each page that was reached by Next, the link of the one before

export function selectView({ parameters, topology }) {
  const results = (report) => found(parameters, topology, report);
  return [
    h("section.panel", selectionForm(parameters, topology)),
    isSelection(parameters) && h("section.panel", later("Searching…", results)),
  ];
}

function selectionForm({ topic, since, until, time, key, where, records }, topology) {
  const written = topicsOf(topology, ["outputs"]);
  const topics = topicsOf(topology).toSorted((a, b) => written.includes(a) - written.includes(b));
  const byValue = h(
    "fieldset",
    { disabled: Boolean(records) },
    choice("Topic", "topic", topics, topic),
    field("Since (UTC)", input("since", since, "2026-03-01 10:00")),
    field("Until, not including", input("until", until, "2026-03-01 10:20")),
    field("Time field", input("time", time, "Kafka's timestamp")),
    field("Key", input("key", key, "JSON, or plain text")),
    field("Where", input("where", where, 'terminal_id == "T007" and amount > 100'), "whole"),
  );
  const listed = input("records", records, "txns:0:7, txns:1:9-40", {
    input: () => (byValue.disabled = listed.value.trim() !== ""),
  });
  const job = ([value, label]) => JOBS[value] && h("button", { value, title: JOBS[value] }, label);
  return form(
    (values, view) => link(view, selectionIn({ ...values, records: values.records.trim() })),
    byValue,
    field("Or addresses", listed, "whole"),
    h(
      "div.row",
      h("button.primary", { value: "select" }, "Search"),
      h("span.muted", "or ask of all that match:"),
      viewsOf({ topic: "any" }).map((view) => job(view) ?? null),
    ),
  );
}

async function found(parameters, topology, report) {
  const { after } = parameters;
  const query = { kind: "find", ...selectionOf(parameters) };
  const answer = await ask({ ...query, after, limit: PAGE }, report);
  const { records, next } = answer;
  const before = (after && parseInt(parameters.seen)) || 0;
  const page = (place) => link("select", { ...selectionIn(parameters), ...place });
  const own = page({ after, seen: after && before });
  const following = next && page({ after: next, seen: before + records.length });
  if (following) earlier.set(following, own);
  const turn = (label, to) => h("button", { disabled: !to, click: () => go(to) }, label);
  const last = number(before + records.length);
  const place =
    after || next
      ? `${number(before + 1)}–${last}${next ? ", and there may be more" : ` of ${last}`}`
      : counted(records.length, "record");
  const none = next
    ? "None so far. Next goes on from here."
    : (answer.error ?? "No more were found.");
  return [
    discardNotice(topology, parameters.topic),
    caveats(answer),
    records.length
      ? h(
          "div.records",
          records.map((record) => recordRow(record, "why")),
        )
      : h("p.muted", none),
    (records.length > 0 || after || next) &&
      h(
        "nav.pager",
        h("span", records.length > 0 && place),
        (after || next) && [
          turn("First", after && page({})),
          turn("Back", after && earlier.get(own)),
          turn("Next", following),
        ],
        downloadButton("records", (count) => everyPage(query, count)),
      ),
  ];
}

async function everyPage(query, count) {
  const rows = [];
  let [after, answer] = [undefined, "complete"];
  do {
    const page = await ask({ ...query, after, limit: DOWNLOAD_PAGE });
    if (page.next && page.next === after) throw new Error(page.gaps[0].message);
    // A search that ran out of time goes on in the next page, so it has missed nothing.
    if (page.gaps.some(({ kind }) => kind !== "limit" || !page.next)) answer = "partial";
    count(rows.push(...page.records.map(recordFields)));
    after = page.next;
  } while (after);
  return rows.map((row) => ({ ...row, answer }));
}
