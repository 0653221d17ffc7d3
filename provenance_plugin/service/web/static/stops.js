// Where records stopped: why one led to no output, and the steps that failed.

import { ask } from "./api.js";
import { cellLink, cellName } from "./cells.js";
import { downloadButton, isoTime } from "./csv.js";
import { facts, h, later, link, select, verdict } from "./dom.js";
import { choice, field, form, input, topicsOf } from "./forms.js";
import { counted, lastName, moment, short } from "./format.js";
import { caveats, firstFew } from "./records.js";
import { addressLink, recordOf, viewLink } from "./subject.js";
import { column, table } from "./table.js";

const OUTCOMES = {
  sent_nothing: ["took ", " and sent nothing on"],
  raised: ["took ", " and raised"],
  undecodable: ["never got ", ", which could not be decoded"],
  waiting: ["has yet to finish with ", ""],
};

export function whyNotView({ parameters, topology }) {
  const record = recordOf(parameters);
  const onward = topicsAfter(record.split(":")[0], topology);
  // Some agents' outputs are not known until they send, so every topic is on offer.
  const topics = [...new Set([...onward.toReversed(), ...topicsOf(topology)])];
  const topic = parameters.topic ?? onward.at(-1);
  const fields = form(
    (values) => link("whynot", { record, ...values }),
    choice("An output was expected on", "topic", topics, topic, () => fields.requestSubmit()),
    h("button.primary", "Follow it"),
  );
  const follow = async () => stopped(await ask({ kind: "whynot", record, topic }));
  return [h("div.narrow", fields), topic && later("Following it…", follow)];
}

// The nearest first.
function topicsAfter(start, { apps }) {
  const [pes, reached] = [apps.flatMap((app) => app.pes), new Set([start])];
  for (const topic of reached) {
    const readers = pes.filter(({ inputs }) => inputs.includes(topic));
    for (const output of readers.flatMap(({ outputs }) => outputs)) reached.add(output);
  }
  return [...reached].slice(1).filter((name) => !name.startsWith("@"));
}

function stopped(answer) {
  const { reached, stopped: stops, topic } = answer;
  const agents = [...new Set(stops.map(({ agent }) => lastName(agent)))].join(" and ");
  const led = `It led to ${counted(reached.length, "record")} of ${topic}.`;
  const isWaiting = stops.some(({ outcome }) => outcome === "waiting");
  const [kind, headline, detail] = answer.gaps.length
    ? ["partial", "Partial", "Something could not be seen: see the gaps below."]
    : reached.length
      ? ["good", "It got there", led]
      : isWaiting
        ? ["partial", "Still on its way", `Nothing has reached ${topic} yet.`]
        : ["good", agents ? `Stopped at ${agents}` : "Stopped", `Nothing reached ${topic}.`];
  const output = (address) => h("p.actions", addressLink(address), viewLink("step", address));
  return [
    verdict(kind, headline, detail),
    caveats(answer),
    reached.length > 0 &&
      h("section.panel.reached", h("h2", "It led to"), firstFew(reached, "record", output)),
    firstFew(stops, "stop", stopPanel),
    stops.length + reached.length > 0 &&
      h(
        "p.row",
        downloadButton("whynot", () => whyNotRows(answer)),
      ),
  ];
}

function conditionsOf(stop) {
  return "condition" in stop ? [stop, ...stop.others] : [];
}

function stopPanel(stop) {
  const [before, after] = OUTCOMES[stop.outcome];
  const record = stop.record ? addressLink(stop.record) : "no record";
  const condition = ({ file, line, condition: text, held, values, withheld }) =>
    h(
      "div.condition",
      h("code.muted", `${file}:${line}`),
      h("span", h("code.test", text), " was ", h("strong", String(held))),
      h(
        "span.value",
        withheld && h("span.muted", "values withheld by the operator"),
        Object.entries(values ?? {}).map(([name, value]) =>
          h("span.pair", h("i", name), " = ", short(value, 200), " "),
        ),
      ),
    );
  return h(
    "section.panel.stop",
    h(
      "div.titled",
      h("h2", `${stop.agent} ${before}`, record, after, stop.error && ` ${stop.error}`),
      stop.step && viewLink("step", stop.step, "All of this step"),
    ),
    stop.error && h("p", "At ", h("code", `${stop.file}:${stop.line}`)),
    h("div.conditions", conditionsOf(stop).map(condition)),
    facts({ "It read": stop.cells?.map((cell) => cellLink(cell, stop.app)) }),
  );
}

function stopFields({ time, app, agent, record, step, outcome, error, file, line }) {
  return { time: isoTime(time), app, agent, record, step, outcome, error, file, line };
}

function whyNotRows({ reached, stopped: stops, status }) {
  const rows = (stop) => {
    const own = { ...stopFields(stop), cells: stop.cells?.map(cellName) };
    const tested = conditionsOf(stop).map(({ file, line, condition, held, values }) => ({
      ...own,
      ...{ file, line, condition, held, values },
    }));
    return tested.length ? tested : [own];
  };
  const all = [
    ...stops.flatMap(rows),
    ...reached.map((record) => ({ record, outcome: "reached" })),
  ];
  return all.map((row) => ({ ...row, answer: status }));
}

export function failuresView({ parameters: { app, since, until }, topology }) {
  const apps = [["", "All"], ...topology.apps.map((each) => [each.app, each.app])];
  const menu = select("App", apps, app, () => fields.requestSubmit());
  const fields = form(
    (values) => link("failures", { app: menu.value, ...values }),
    field("App", menu, "wide"),
    field("Since (UTC)", input("since", since, "2026-03-01 10:00")),
    field("Until, not including", input("until", until, "2026-03-01 10:20")),
    h("button.primary", "List"),
  );
  const list = async () => failures(await ask({ kind: "failures", app, since, until }));
  return [h("div.narrow", fields), later("Reading the journal…", list)];
}

function failures(answer) {
  const items = answer.failures.toReversed();
  const found = counted(items.length, "failure");
  const until = `as of ${moment(answer.as_of).slice(0, 19)} UTC`;
  const what = ({ outcome, error }) => (outcome === "raised" ? `raised ${error}` : "not decoded");
  const place = ({ file, line }) => (file ? `${file}:${line}` : "");
  const links = ({ record, step }) =>
    h("span.actions", viewLink("why", record ?? step), step && viewLink("step", step));
  const columns = [
    column(
      "Time (UTC)",
      ({ time }) => time,
      ({ time }) => moment(time).slice(0, 19),
      "name",
    ),
    column("Agent", ({ agent }) => agent),
    column(
      "Record",
      ({ record }) => record,
      ({ record }) => h("code", record ?? "none"),
    ),
    column("Failure", what),
    column("Where", place, (failure) => h("code", place(failure))),
    { title: "", show: links },
  ];
  const file = (failure) => ({ ...stopFields(failure), answer: answer.status });
  return [
    answer.gaps.length
      ? verdict(
          "partial",
          "Partial",
          `${found} ${until}, and there may be more: see the gaps below.`,
        )
      : verdict(items.length ? "bad" : "good", found, `The list is complete, ${until}.`),
    caveats(answer),
    items.length > 0 &&
      h("section.panel", table({ name: "failures", items, columns, file, size: 25 })),
  ];
}
