// The first page: the live topology, and the search for a record.

import { ask } from "./api.js";
import { facts, h, later, link, notice, put, select } from "./dom.js";
import { counted, jsonOrText, lastName, moment, namedAt, sum } from "./format.js";
import { graph } from "./graph.js";
import { caveats, recordRow } from "./records.js";

const REFRESH_MS = 3000;
const FIRST_FOUND = 20;
const MOST_FOUND = 500;
const CALL_MODES = { names: "By name", values: "With their values", off: "No" };

export async function topologyView(parameters, left) {
  const [health, drawing, about, search] = [h("div.health"), h("div"), h("div"), h("div")];
  let [shape, chosen] = [null, null];
  const show = (answer) => {
    put(
      health,
      answer.apps.map(appHealth),
      answer.journal.skipped > 0 &&
        notice("gap", `${counted(answer.journal.skipped, "journal record")} could not be read.`),
    );
    const drawn = cardsOf(answer.apps);
    if (shape === JSON.stringify(drawn)) return;
    shape = JSON.stringify(drawn);
    const topics = drawn.cards.filter(
      (card) => card.kind === "topic" && !card.title.startsWith("@"),
    );
    const next = (id) => drawn.edges.filter(({ from }) => from === id).map(({ to }) => to);
    const final =
      topics.find(({ id }) => !next(id).length) ??
      topics.find(({ id }) => !next(id).flatMap(next).length) ?? // its readers only call
      topics[0];
    const topic = parameters.topic ?? final?.title;
    chosen ??= `topic:${topic}`;
    const choose = (card) => {
      chosen = card.id;
      if (topics.includes(card) && card.title !== topic)
        location.hash = link("find", { topic: card.title });
      else put(about, card.about && h("section.panel", card.about()));
    };
    const groups = answer.apps
      .flatMap(groupsOf)
      .map((group) => h("div.group", h("h4", `Group ${group.name}`), h("pre", group.rule)));
    put(
      drawing,
      answer.apps.length
        ? [graph({ ...drawn, chosen, choose }), groups]
        : h("p.muted", "No app has been captured yet. Start a worker with FAUST_PROVENANCE=1."),
    );
    // What someone is typing stays, when a new app comes.
    if (topic && !search.contains(document.activeElement))
      put(
        search,
        searchPanel(
          topics.map(({ title }) => title),
          { ...parameters, topic },
        ),
      );
  };
  const refresh = async () => {
    try {
      if (!document.hidden || shape === null) show(await ask({ kind: "topology" }));
    } catch (error) {
      put(health, notice("error", error.message));
    }
    setTimeout(() => left.aborted || refresh(), REFRESH_MS);
  };
  await refresh();
  return [
    h("h1", "Topology"),
    health,
    h("div.columns", h("section.panel", drawing), h("div", about, search)),
  ];
}

function groupsOf(app) {
  return app.declared.groups?.groups ?? [];
}

function appHealth({ app, runs }) {
  const inState = (state) => runs.filter((run) => run.state === state).length;
  const [live, lost, shed] = [inState("live"), inState("lost"), sum(runs.map((run) => run.shed))];
  const latest = moment(Math.max(...runs.map((run) => run.latest))).slice(0, 19);
  const notes = [
    live ? `${counted(live, "worker")} running` : `no worker since ${latest} UTC`,
    lost > 0 && `${counted(lost, "run")} ended without closing the journal`,
    shed > 0 && `${counted(shed, "step")} shed`,
  ];
  return h(
    `span.app.${lost || shed ? "partial" : live ? "good" : ""}`,
    h("strong", app),
    ` ${notes.filter(Boolean).join(" · ")}`,
  );
}

function cardsOf(apps) {
  const [cards, edges] = [new Map(), []];
  for (const app of apps) {
    const groups = groupsOf(app);
    const topic = (name) => {
      const group = groups.find(({ discard }) => discard.includes(name))?.name;
      const notes = group ? ["not kept"] : name.startsWith("@") ? ["in memory"] : [];
      const id = `topic:${name}`;
      if (group || !cards.has(id)) cards.set(id, { id, kind: "topic", title: name, notes, group });
      return id;
    };
    for (const pe of app.pes.filter(
      (each) =>
        each.inputs.length + each.outputs.length + each.calls.length + each.sinks.length > 0 ||
        (each.kind !== "window" && each.tables.length),
    )) {
      const id = `pe:${app.app}/${pe.name}`;
      const group = groups.find(({ members }) => members.includes(pe.name))?.name;
      const notes = [
        [pe.kind !== "agent" && pe.kind, apps.length > 1 && app.app, group && `in ${group}`]
          .filter(Boolean)
          .join(" · "),
        pe.tables.join(", "),
        pe.calls.length > 0 && `calls ${pe.calls.map(({ name }) => name).join(", ")}`,
      ];
      const untraced = [...pe.opaque, ...pe.sinks].map(({ name }) => name);
      const gap = untraced.length
        ? `Uses state that capture cannot see into: ${untraced.join(", ")}`
        : null;
      cards.set(id, {
        id,
        kind: "agent",
        title: lastName(pe.name),
        fullTitle: pe.name,
        notes: notes.filter(Boolean),
        group,
        gap,
        about: () => aboutPe(app, pe),
      });
      edges.push(
        ...pe.inputs.map((name) => ({ from: topic(name), to: id })),
        ...pe.outputs.map((name) => ({ from: id, to: topic(name) })),
      );
    }
  }
  const roots = [...cards.keys()].filter((id) => !edges.some((edge) => edge.to === id));
  return { cards: [...cards.values()], edges, roots };
}

function aboutPe(app, pe) {
  const rules = (app.declared.rules?.rules ?? []).filter((rule) => rule.pe === pe.name);
  const place = (thing) => `${namedAt(thing)}: ${thing.reason}`;
  const table = select(
    "Table",
    pe.tables.map((name) => [name, name]),
  );
  const cell = (fields) => link("why", { app: app.app, table: table.value, ...fields });
  return [
    h("h2", pe.name),
    facts({
      Reads: pe.inputs,
      Writes: pe.outputs,
      Rules: rules.map(({ topic, select: selector, when }) =>
        h("code", `${topic}: ${selector}${when ? ` when ${when}` : ""}`),
      ),
      Variables: pe.variables.map(place),
      Calls: pe.calls.map(namedAt),
      "Calls recorded": pe.calls.length ? CALL_MODES[app.calls] : null,
      Untraced: pe.opaque.map(place),
      "Untraced writes": pe.sinks.map(place),
    }),
    pe.tables.length > 0 &&
      keyForm(field("Table", table), "Time, for a window", {}, "Why this cell?", cell),
  ];
}

function field(label, control) {
  return h("label", h("span", label), control);
}

function keyForm(first, timeLabel, { key, time }, action, target) {
  const submit = (event) => {
    event.preventDefault();
    const hash = target(Object.fromEntries(new FormData(event.target)));
    if (hash === location.hash) dispatchEvent(new HashChangeEvent("hashchange"));
    else location.hash = hash;
  };
  const input = (name, value, placeholder) =>
    h("input", { name, value, placeholder, autocomplete: "off", spellcheck: "false" });
  return h(
    "form.fields",
    { submit },
    first,
    field("Key", input("key", key, "JSON, or plain text")),
    field(timeLabel, input("time", time, "2026-03-01 14:30")),
    h("button.primary", action),
  );
}

function searchPanel(topics, { topic, key, time }) {
  const choice = select(
    "Topic",
    topics.map((name) => [name, name]),
    topic,
  );
  const results = h("div");
  const search = (limit) =>
    put(
      results,
      later("Searching…", () => found(limit)),
    );
  const found = async (limit) => {
    const answer = await ask({
      kind: "find",
      topic,
      key: key && jsonOrText(key),
      time,
      limit,
      timeout: 0,
    });
    const rows = answer.records.toReversed().map((record) => recordRow(record, "why"));
    const more =
      limit < MOST_FOUND
        ? h("button", { click: () => search(limit * 5) }, "Show more")
        : "Give a time, to go further back.";
    return [
      caveats(answer),
      rows.length ? h("div.records", rows) : h("p.muted", `${topic} has no such record.`),
      rows.length === limit && h("nav.pager", h("span", `The latest ${limit}`), more),
    ];
  };
  return h(
    "section.panel",
    h("h2", "Find a record"),
    keyForm(field("Topic", choice), "At or before (UTC)", { key, time }, "Search", (fields) =>
      link("find", { topic: choice.value, ...fields }),
    ),
    search(FIRST_FOUND),
  );
}
