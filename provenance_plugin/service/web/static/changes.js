// The outputs that would differ, for a what-if and a backtest. What is in doubt comes first.

import { downloadButton } from "./csv.js";
import { facts, h, put, select, verdict } from "./dom.js";
import { counted, fieldsOf, isCut, isObject, lastName, number, sum } from "./format.js";
import { caveats, summary } from "./records.js";
import { addressLink, viewLink } from "./subject.js";
import { pager } from "./table.js";
import { here, listState, remember } from "./view.js";

const PAGE = 25;
const WIDTH = 200;
const CONTEXT = 30; // characters shown before the first that differs

// `premise` says what was tried.
export function changes(answer, premise) {
  const counts = Object.entries(answer.counts ?? {}).filter(([, count]) => count > 0);
  const total = sum(counts.map(([, count]) => count));
  const listed = counts.map(([change, count]) => `${number(count)} ${change}`).join(", ");
  const steps = `${counted(answer.steps ?? 0, "step")} replayed.`;
  const headline = total ? `${counted(total, "output")} would differ` : "No output would differ";
  const soFar = listed ? `${premise}, so far: ${listed}. ` : "";
  const shortfall = `Replay could not tell all, so more may differ: see the gaps below. ${soFar}`;
  // An agent that raised in replay is only a warning, since the real one would have too.
  const [tone, care] = answer.warnings.length ? ["partial", "See the warnings. "] : ["good", ""];
  return [
    answer.status === "complete"
      ? verdict(tone, headline, `${care}${premise}${listed && `: ${listed}`}. ${steps}`)
      : verdict("partial", "Partial", shortfall + steps),
    caveats(answer),
    answer.ignored?.length > 0 && h("p.muted", `Not compared: ${answer.ignored.join(", ")}.`),
    answer.changes?.length > 0 && changeList(answer),
  ];
}

function changeList(answer) {
  // What vanishes or appears is what people act on.
  const rank = ({ doubtful, inner, change }) => 4 * !doubtful + 2 * inner + (change === "changed");
  const all = answer.changes.toSorted((a, b) => rank(a) - rank(b));
  const groups = Map.groupBy(all, ({ topic, change }) => `${topic} ${change}`);
  const [rows, foot, state] = [h("div"), h("div"), listState("changes")];
  const draw = (only) => {
    const items = groups.get(only) ?? all;
    const file = () => items.map((change) => fileRow(change, answer));
    const show = (from, length) => put(rows, items.slice(from, from + length).map(changeRow));
    put(foot, pager(state, items.length, PAGE, show, downloadButton("changes", file)));
  };
  const options = [["", all], ...groups].map(([name, { length }]) => [
    name,
    `${name || "All"} (${number(length)})`,
  ]);
  const narrow = (only) => {
    remember({ only });
    state.set({ page: 0 });
    draw(only);
  };
  const { only } = here().parameters;
  draw(only);
  return h(
    "section.panel",
    h("div.titled", h("h2", "Changes"), select("Changes to list", options, only, narrow)),
    answer.truncated &&
      h("p.muted", `Only ${number(all.length)} are listed. Narrow the selection for the rest.`),
    rows,
    foot,
  );
}

function addressOf({ topic, partition, offset }) {
  return offset == null ? null : `${topic}:${partition}:${offset}`;
}

function fileRow(entry, { status, truncated }) {
  const { change, topic, pe, inner, doubtful = false, before, after } = entry;
  return {
    ...{ change, address: addressOf(entry), topic, agent: pe, inner, doubtful },
    ...{ key: (before ?? after).key, before: before?.value, after: after?.value },
    fields: before && after ? differences(before, after).map(([name]) => name) : undefined,
    answer: truncated ? "truncated" : status,
  };
}

function changeRow(entry) {
  const { change, topic, pe, inner, doubtful, before, after } = entry;
  const address = addressOf(entry);
  const differing = before && after ? differences(before, after) : [];
  const side = (record, at) => {
    if (!differing.length) return summary(record);
    const marks = differing.map(([name, ...texts]) =>
      h("mark.pair", h("i", name), " ", around(texts[at], texts[1 - at]), " "),
    );
    const names = differing.map(([name]) => name);
    const rest = isObject(record.value) ? fieldsOf(record.value) : [];
    const same = rest.filter(([name]) => !names.some((n) => `${n}.`.startsWith(`${name}.`)));
    const key = names.includes("(key)") ? null : record.key;
    return [marks, summary({ key, value: Object.fromEntries(same) })];
  };
  const guess = "Its step was given the reply to another request";
  return h(
    "div.change",
    h(
      "div.row",
      h(`span.tag.${change}`, change),
      doubtful && h("span.tag.partial", { title: guess }, "doubtful"),
      address ? addressLink(address) : h("code", topic),
      h("span.muted", `by ${lastName(pe)}${inner ? ", inside the group" : ""}`),
      address && viewLink("step", address),
    ),
    facts({
      Was: before && h("span.value", side(before, 0)),
      "Would be": after && h("span.value", side(after, 1)),
    }),
  );
}

// Each field that differs, with its JSON on either side. Nested fields have dotted names.
function differences(before, after) {
  const walk = (old, now, path) => {
    if ([old, now].every((value) => isObject(value) && !isCut(value))) {
      const [olds, nows] = [old, now].map((value) => new Map(fieldsOf(value)));
      const names = new Set([...olds.keys(), ...nows.keys()]);
      return [...names].flatMap((name) => walk(olds.get(name), nows.get(name), [...path, name]));
    }
    const texts = [old, now].map((value) => JSON.stringify(value) ?? "(absent)");
    return texts[0] === texts[1] ? [] : [[path.join(".") || "(value)", ...texts]];
  };
  return [...walk(before.key, after.key, ["(key)"]), ...walk(before.value, after.value, [])];
}

// A long text is cut around the first place where it differs from the other.
function around(text, other) {
  let at = 0;
  while (at < text.length && text[at] === other[at]) at++;
  const from = at < WIDTH - CONTEXT ? 0 : at - CONTEXT;
  return (
    (from ? "…" : "") + text.slice(from, from + WIDTH) + (from + WIDTH < text.length ? "…" : "")
  );
}
