// The answer to why or impact: its verdict, its graph, and the records of the chosen card.

import { ask, askForEvidence, askForFile, rulesField } from "./api.js";
import { callsFound } from "./calls.js";
import { cardsOf, doubtfulIn } from "./cards.js";
import { cellForm, cellList, cellValue } from "./cells.js";
import { downloadButton } from "./csv.js";
import { cardDetail, endsDetail, LIST_PLACE, minimalOf } from "./detail.js";
import { h, later, link, put, verdict } from "./dom.js";
import { counted, jsonOrText, moment, number, sum } from "./format.js";
import { graph, reveal } from "./graph.js";
import { caveats } from "./records.js";
import { joined, streamsOf } from "./streams.js";
import { isSelection, recordOf, selectionOf } from "./subject.js";
import { go, here, remember } from "./view.js";

const TALLY_LENGTH = 240; // past this, the topics are in the list's menu only
const BASES = {
  observed: "The journal saw the agent use these records",
  declared: "A rule says that the agent depends on these records",
  replayed: "These records were made again, and match their checksums",
  inferred: "Not seen: a step that the journal lost cannot be ruled out",
};

function subjectOf(parameters) {
  const { record, table, app, key, time, wrote, target } = parameters;
  if (isSelection(parameters)) return selectionOf(parameters);
  if (!record && wrote) return { wrote, target };
  if (!record && table) return { table, app, key: jsonOrText(key), time };
  return { record: recordOf(parameters) };
}

export async function lineageView({ view: kind, parameters, topology, report }) {
  const query = { kind, ...subjectOf(parameters), packed: true, ...rulesField() };
  if (query.table && !parameters.key) {
    const { app, table, time } = parameters;
    return h("section.panel", h("h2", "Which cell? Give its key."), cellForm({ app, table, time }));
  }
  const answer = await ask({ ...query, values: true }, report);
  const [ends, selected] = [await streamsOf(answer), await joined(answer.selected ?? [], [])];
  const drawn = cardsOf(answer, ends);
  const detail = h("section.panel.detail");
  const context = { kind, answer, topology, ends, minimal: minimalOf(answer, ends, topology) };
  const show = (card) => put(detail, card ? cardDetail(card, context) : endsDetail(context));
  const choose = (card) => {
    remember({ card: card?.id, list: null, ...LIST_PLACE });
    reveal(show(card));
  };
  const chosen = drawn.cards.find(({ id }) => id === parameters.card);
  show(chosen);
  const bases = Object.keys(BASES).filter((basis) =>
    answer.edges.some((edge) => edge.basis === basis),
  );
  const legend = bases.map((basis) =>
    h("span.basis", { "data-basis": basis }, h("b", basis), ` ${BASES[basis]}.`),
  );
  const { widened_by, assumptions } = answer;
  const upwards = kind === "why";
  const drawing = graph({ ...drawn, upwards, foldable: true, chosen: chosen?.id, choose });
  const value = () => cellValue(query, answer, topology);
  const file = () => askForFile({ ...query, graph: "none" });
  const evidence = () => askForEvidence(query.record);
  return [
    h(
      "div.headline",
      verdictOf(answer, ends, sum(selected.map(({ count }) => count))),
      downloadButton(kind, file, "Download the answer"),
      upwards && query.record && downloadButton("evidence", evidence, "Evidence file", "json"),
    ),
    caveats({ ...answer, widened_by: [], assumptions: [] }),
    h("div.row.tools", kind === "impact" && tally(answer, ends), rulesSwitch(kind, topology)),
    query.table && h("section.panel.held", later("Reading its value…", value)),
    h(
      "div.columns",
      h(
        "section.panel",
        h("h2", upwards ? "How it was made" : "Where it went"),
        drawing,
        h("p.bases", legend),
        influence(answer),
        h("div.notes", caveats({ gaps: [], widened_by, assumptions })),
      ),
      detail,
    ),
  ];
}

function rulesSwitch(kind, topology) {
  const isOff = rulesField().rules === false;
  if (!isOff && !topology.apps.some((app) => app.declared.rules?.rules?.length)) return null;
  const change = () => go(link(kind, { ...here().parameters, rules: isOff ? null : 0 }));
  const box = h("input", { type: "checkbox", checked: !isOff && "", change });
  return h("label.switch", box, "Apply the declared rules");
}

// All that a recall must withdraw, at a glance.
function tally({ cells = [], external = [] }, ends) {
  const totals = (items, name) =>
    [...Map.groupBy(items, name)].map(([each, own]) => [each, sum(own.map(({ count }) => count))]);
  const live = cells.filter((cell) => cell.live).length;
  const topics = totals(ends, ({ topic }) => `on ${topic}`);
  const parts = [
    ...(String(topics).length <= TALLY_LENGTH ? topics : []),
    ...totals(external, ({ system }) => `written to ${system}`),
    ...(live ? [[live === 1 ? "live cell" : "live cells", live]] : []),
  ];
  const part = ([name, count]) => h("span.total", h("strong", number(count)), ` ${name}`);
  return parts.length > 0 && h("span.row.tally", parts.map(part));
}

// The cells that an impact reached, and whether more can come of it.
function influence({ cells = [], settled, selected }) {
  const subject = selected ? "these records" : "this record";
  const state = settled
    ? `Settled: nothing more can come of ${subject}.`
    : `Not settled: more may come of ${subject}.`;
  return [
    cells.length > 0 && [h("h2", "Cells"), cellList(cells)],
    settled != null && h("p.settled.muted", state),
  ];
}

function verdictOf(answer, ends, selected) {
  const forwards = answer.kind === "impact";
  const topics = new Set(ends.map(({ topic }) => topic)).size;
  const found =
    counted(sum(ends.map(({ count }) => count)), forwards ? "derived record" : "source record") +
    (topics > 1 ? ` on ${topics} topics` : "") +
    (doubtfulIn(ends) ? ` (${number(doubtfulIn(ends))} doubtful)` : "") +
    callsFound(answer) +
    (answer.selected
      ? `, ${forwards ? "from" : "for"} ${counted(selected, "selected record")}`
      : "");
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
