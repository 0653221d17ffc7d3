// A trace's nodes, as the cards of its graph.

import { targetText } from "./calls.js";
import { counted, namedAt, number, sum } from "./format.js";
import { agentNames } from "./graph.js";

export function doubtfulIn(streams) {
  return sum(streams.map((stream) => stream.doubtful?.count ?? 0));
}

// A topic's partitions share a card, and a table that only one agent touches is part of its card.
export function cardsOf(answer, ends) {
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
  const nameOf = agentNames(answer.nodes.flatMap(({ pe }) => pe ?? []));
  const cards = [...new Set(cardOf.values())].map((id) => {
    const nodes = answer.nodes.filter((node) => cardOf.get(node.id) === id);
    const main = nodes.find((node) => node.id === id) ?? nodes[0];
    const about = (gap) =>
      nodes.some((node) =>
        ["topic", "pe", "table"].some((name) => gap[name] && gap[name] === node[name]),
      );
    const gap = answer.gaps.find(about)?.message;
    return { id, main, nodes, gap, ...face(main, nodes, ends, nameOf) };
  });
  const edges = answer.edges
    .map(({ from, to, basis }) => ({ from: cardOf.get(from), to: cardOf.get(to), bases: [basis] }))
    .filter(({ from, to }) => from !== to);
  return { cards, edges, roots: answer.roots.map((root) => cardOf.get(root)) };
}

function face(main, nodes, ends, nameOf) {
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
      title: main.lost ? main.pe : nameOf(main.pe),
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

export function targetsOf({ targets, count }) {
  if (!targets.length) return `${counted(count, "target")} (withheld)`;
  return count > 2 ? counted(count, "target") : targets.map(targetText).join(", ");
}

export function labelOf({ kind, table }) {
  return kind === "variables" ? "Variables" : `Table ${table}`;
}

export function keysOf({ keys, count, scanned, variables }) {
  if (variables?.length) return variables.map(namedAt).join(", ");
  const rest = count - keys.length;
  const parts = [
    ...keys,
    rest > 0 && (keys.length ? `${number(rest)} more` : counted(rest, "key")),
    scanned && "a read of all of it",
  ];
  return parts.filter(Boolean).join(", ");
}
