// One step: what it took, what its cells and calls held then, and what it gave out.

import { ask } from "./api.js";
import { targetText } from "./calls.js";
import { cellLink } from "./cells.js";
import { downloadButton } from "./csv.js";
import { facts, h, notice, verdict } from "./dom.js";
import { topicsOf } from "./forms.js";
import { isCut, isObject, moment, short } from "./format.js";
import { caveats, summary } from "./records.js";
import { addressLink, recordOf, viewLink } from "./subject.js";

const WIDTH = 4000;

export async function stepView({ parameters, topology }) {
  const record = recordOf(parameters);
  // The journal is waited for only where a step may have sent it.
  const [topic] = record.split(":");
  const isSent = topic.startsWith("@") || topicsOf(topology, ["outputs"]).includes(topic);
  let answer;
  try {
    answer = await ask({ kind: "step", record, timeout: isSent ? 5 : 0 });
  } catch (error) {
    if (!error.message.includes("no step that sent")) throw error;
    const taken = viewLink("whynot", record, "Follow it to the steps that took it");
    return notice("warning", "The journal has no step that sent this record. ", taken, ".");
  }
  const { step } = answer;
  const partial = answer.gaps.length > 0 && [
    verdict("partial", "Partial", "Something could not be seen: see the gaps below."),
  ];
  if (!step) return [partial, caveats(answer)];
  const { raised, app } = step;
  const cell = (each) => entry(cellLink(each, app), lack(each) ?? shown(each.value));
  const whole = (name) => entry(h("code", name), h("span.muted", "all of it"));
  const parts = [
    ["Took", step.took.map((each) => recordEntry(each, "step", "The step that sent it"))],
    ["Read", [...step.read.map(cell), ...step.scanned.map(whole)]],
    ["Called", step.calls.map(callEntry)],
    ["Wrote", step.wrote.map(cell)],
    ["Sent", step.sent.map((each) => recordEntry(each, "impact"))],
  ];
  const part = ([title, entries]) =>
    h(
      `div.part.${title.toLowerCase()}`,
      h("h4", title),
      h("div", entries.length ? entries : h("span.muted", "Nothing")),
    );
  return [
    partial,
    raised && verdict("bad", `Raised ${raised.error}`, `At ${raised.file}:${raised.line}.`),
    caveats(answer),
    h(
      "section.panel.step",
      h(
        "div.titled",
        h("h2", `A step of ${step.agent}`),
        h("span.muted", `${step.step}, at about ${moment(step.time).slice(0, 19)} UTC`),
      ),
      parts.map(part),
      h(
        "nav.pager",
        downloadButton("step", () => rowsOf(step)),
      ),
    ),
  ];
}

function entry(name, held) {
  return h("div.entry", h("div", name), h("div.held", held));
}

function lack({ gone, withheld, deleted }) {
  if (withheld) return h("span.muted", "withheld by the operator");
  if (gone) return h("span.muted", h("span.tag.partial", "gone"), gone);
  return deleted ? h("span.tag", "deleted") : null;
}

function shown(value) {
  const isPlain = isObject(value) && !isCut(value) && Object.keys(value).length > 0;
  return h("span.value", isPlain ? summary({ value }, [], true) : short(value, WIDTH));
}

function recordEntry(record, view, label) {
  const { address } = record;
  const name = address && [addressLink(address), h("div.small", viewLink(view, address, label))];
  return entry(name ?? "?", lack(record) ?? h("span.value", summary(record, [], true)));
}

function callEntry(call) {
  const { system, operation, target, parameters, reply } = call;
  return entry(
    [`${system}, ${operation}`, target && h("div", h("code", targetText(target)))],
    [
      facts({
        Parameters: parameters == null ? null : shown(parameters),
        Reply: reply == null ? null : shown(reply),
      }),
      lack(call),
    ],
  );
}

function rowsOf(step) {
  const row = (part) => (each) => ({
    part,
    name: each.address ?? each.system ?? each.table ?? each.variable,
    window: each.window,
    ...{ key: each.key, value: each.value, target: each.target },
    ...{ parameters: each.parameters, reply: each.reply },
    note: each.gone ?? (each.withheld ? "withheld" : each.deleted ? "deleted" : undefined),
  });
  return [
    ...["took", "read", "calls", "wrote", "sent"].flatMap((part) => step[part].map(row(part))),
    ...step.scanned.map((name) => ({ part: "scanned", name })),
  ];
}
