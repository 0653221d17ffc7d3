// Verify, what-if and backtest. They need `serve -A`, and say so themselves where it is missing.

import { ask, recordAt } from "./api.js";
import { changes } from "./changes.js";
import { facts, h, later, link, notice, put, verdict } from "./dom.js";
import { counted, isCut, number, parseJson, pretty, sum } from "./format.js";
import { caveats } from "./records.js";
import { isSelection, recordOf, selectionOf } from "./subject.js";
import { go, isOn } from "./view.js";

export async function verifyView({ parameters }) {
  const answer = await ask({ kind: "verify", record: recordOf(parameters) });
  const { difference } = answer;
  const [kind, headline] = answer.verified
    ? ["good", "Verified"]
    : answer.identical === false && !answer.reproduced
      ? ["bad", "Different"]
      : ["partial", "Not verified"];
  const side = (title, made) =>
    h(
      "div",
      h("h4", title),
      made && !made.withheld ? h("pre", pretty(made)) : h("p.muted", made ? "Withheld." : "None."),
    );
  const place = difference && [
    difference.part,
    difference.field,
    difference.byte != null && `byte ${difference.byte}`,
  ];
  return [
    verdict(kind, headline, answer.message),
    caveats(answer),
    h(
      "section.panel",
      facts({
        Agent: answer.pe,
        "Steps replayed": number(answer.steps ?? 0),
        Bytes: { true: "identical", false: "different" }[answer.identical] ?? "not compared",
        Code: answer.code_changed ? "changed since the record was made" : null,
        "Not compared": answer.ignored?.join(", "),
        "First difference": answer.reproduced ? null : place?.filter(Boolean).join(", "),
      }),
      difference &&
        h(
          "div.sides",
          side("Recorded", difference.recorded),
          side("Replayed", difference.replayed),
        ),
    ),
  ];
}

function selectedIn({ selected }) {
  const ranges = selected.flatMap((entry) => entry.ranges);
  return counted(sum(ranges.map(([first, last]) => last - first + 1)), "selected record");
}

export async function backtestView({ parameters, topology, report }) {
  const answer = await ask({ kind: "backtest", ...selectionOf(parameters) }, report);
  const code = `the code of ${topology.replays} that this service was started with`;
  return [
    changes(answer, `From the ${selectedIn(answer)}`),
    h("p.muted", `This ran ${code}, from the state that the app really had. Nothing was sent.`),
  ];
}

export async function whatIfView({ parameters, report }) {
  if (isSelection(parameters)) {
    const answer = await ask({ kind: "whatif", ...selectionOf(parameters), drop: true }, report);
    return changes(answer, `Without the ${selectedIn(answer)}`);
  }
  const [record, { value }, drop] = [recordOf(parameters), parameters, isOn(parameters.drop)];
  const original = await recordAt(record);
  const known = original && "value" in original && !isCut(original.value);
  const editor = h("textarea", {
    "aria-label": "The corrected value, as JSON",
    rows: 8,
    spellcheck: "false",
  });
  editor.value = value ?? (known ? pretty(original.value) : "");
  const problem = h("div");
  const correct = () => {
    try {
      go(link("whatif", { record, value: JSON.stringify(parseJson(editor.value)) }));
    } catch (error) {
      put(problem, notice("error", `That is not JSON. ${error.message}`));
    }
  };
  const form = h(
    "section.panel",
    h("h2", "Correct it, or drop it"),
    h("p.muted", "The agents run again in a sandbox. Nothing is written to Kafka."),
    editor,
    problem,
    h(
      "p.row",
      h("button.primary", { click: correct }, "Replay with this value"),
      h("a.button", { href: link("whatif", { record, drop: 1 }) }, "Replay without it"),
    ),
  );
  const replay = async () => {
    const change = drop ? { drop } : { value: parseJson(value) };
    const answer = await ask({ kind: "whatif", record, ...change });
    return changes(answer, drop ? "Without the record" : "With this value");
  };
  return h("div.columns", form, (drop || Boolean(value)) && later("Replaying…", replay));
}
