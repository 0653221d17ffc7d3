// The first page: the live topology, with a topic's latest records beside it.

import { askTopology, kafkaFault } from "./api.js";
import { cellForm } from "./cells.js";
import { facts, h, link, notice, put } from "./dom.js";
import { findPanel } from "./find.js";
import { choice } from "./forms.js";
import { counted, moment, namedAt, sum } from "./format.js";
import { agentNames, graph, reveal } from "./graph.js";

const REFRESH_MS = 3000;
const CALL_MODES = { names: "By name", values: "With their values", off: "No" };

export async function topologyView(parameters, left) {
  const [health, drawing, about, search] = [h("div.health"), h("div"), h("div"), h("div")];
  let [shape, chosen, fault, latest] = [null, null, null, null];
  const showHealth = ({ apps, journal }) =>
    put(
      health,
      fault && notice("error", h("strong", "Kafka cannot be reached"), fault),
      apps.map((app) => (fault ? h("span.app", h("strong", app.app)) : appHealth(app))),
      journal.skipped > 0 &&
        notice("gap", `${counted(journal.skipped, "journal record")} could not be read.`),
    );
  const show = (answer) => {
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
    const names = topics.map(({ title }) => title);
    const list = () => put(search, findPanel(answer, names, parameters));
    parameters = { ...parameters, topic: parameters.topic ?? final?.title };
    chosen ??= parameters.agent ? `pe:${parameters.agent}` : `topic:${parameters.topic}`;
    const describe = (card) => put(about, card?.about && h("section.panel.about", card.about()));
    const choose = (card) => {
      chosen = card.id;
      const isTopic = topics.includes(card);
      if (isTopic) parameters = { topic: card.title };
      const agent = card.about && card.id.slice("pe:".length);
      history.pushState(null, "", link("find", { ...parameters, agent }));
      describe(card);
      reveal(isTopic ? list() : about);
    };
    if (!about.firstChild) describe(drawn.cards.find(({ id }) => id === chosen));
    put(
      drawing,
      answer.apps.length
        ? [graph({ ...drawn, chosen, choose }), answer.apps.flatMap(groupsOf).map(aboutGroup)]
        : h("p.muted", "No app has been captured yet. Start a worker with FAUST_PROVENANCE=1."),
    );
    // What someone is typing stays, when a new app comes.
    if (parameters.topic && !search.contains(document.activeElement)) list();
  };
  const refresh = async () => {
    try {
      if (document.hidden && shape !== null) return;
      showHealth((latest = await askTopology()));
      show(latest);
    } catch (error) {
      latest = null;
      put(health, notice("error", error.message));
    }
  };
  // Without Kafka the journal falls silent, just as it does without workers.
  const keepUp = async () => {
    if (latest && !document.hidden) {
      fault = await kafkaFault().catch(() => null);
      showHealth(latest);
    }
    setTimeout(() => left.aborted || refresh().then(keepUp), REFRESH_MS);
  };
  await refresh();
  keepUp();
  return [
    h("h1", "Topology"),
    health,
    h("div.columns", h("section.panel", drawing), h("div.side", about, search)),
  ];
}

function aboutGroup({ name, members, discard, rule }) {
  const about = facts({ Members: members, Discards: discard });
  return h("div.group", h("h4", `Group ${name}`), about, rule ? h("pre", rule) : null);
}

// A group whose members have no rules has none to show: it would only say "anything".
function groupsOf({ declared }) {
  const ruled = new Set((declared.rules?.rules ?? []).map(({ pe }) => pe));
  const groups = declared.groups?.groups ?? [];
  return groups.map((group) => (group.members.some((pe) => ruled.has(pe)) ? group : { ...group, rule: "" }));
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
  const nameOf = agentNames(apps.flatMap(({ pes }) => pes.map(({ name }) => name)));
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
        title: nameOf(pe.name),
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
    pe.tables.length > 0 && cellForm({ app: app.app }, choice("Table", "table", pe.tables)),
  ];
}
