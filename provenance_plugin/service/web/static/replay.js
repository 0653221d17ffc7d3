// Verify and what-if. Both need `serve -A`, and say so themselves where it is missing.

import { ask, recordAt } from "./api.js";
import { facts, h, later, link, notice, put, verdict } from "./dom.js";
import { counted, isCut, lastName, number, parseJson, pretty, sum } from "./format.js";
import { caveats, summary } from "./records.js";

export async function verifyView(_, { record }) {
  const answer = await ask({ kind: "verify", record });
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

export async function whatIfView(_, { record, value, drop }) {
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
      location.hash = link("whatif", { record, value: JSON.stringify(parseJson(editor.value)) });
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
  const replay = async () =>
    changes(
      await ask({
        kind: "whatif",
        record,
        ...(drop ? { drop: true } : { value: parseJson(value) }),
      }),
      drop,
    );
  return h("div.columns", form, (drop || value) && later("Replaying…", replay));
}

function changes(answer, dropped) {
  const counts = Object.entries(answer.counts ?? {}).filter(([, count]) => count > 0);
  const total = sum(counts.map(([, count]) => count));
  const listed = counts.map(([change, count]) => `${number(count)} ${change}`).join(", ");
  const detail = `${dropped ? "Without the record" : "With this value"}${listed && `: ${listed}`}. ${counted(answer.steps ?? 0, "step")} replayed.`;
  const headline = total ? `${counted(total, "output")} would differ` : "No output would differ";
  const row = ({ change, topic, partition, offset, pe, inner, before, after }) => {
    const address = `${topic}:${partition}:${offset}`;
    return h(
      "div.change",
      h(
        "div.row",
        h(`span.tag.${change}`, change),
        offset == null
          ? h("code", topic)
          : h("a", { href: link("why", { record: address }) }, h("code", address)),
        h("span.muted", `by ${lastName(pe)}${inner ? ", inside the group" : ""}`),
      ),
      facts({
        Was: before && h("span.value", summary(before)),
        "Would be": after && h("span.value", summary(after)),
      }),
    );
  };
  const rows = answer.changes ?? [];
  return [
    answer.status === "complete"
      ? verdict("good", headline, detail)
      : verdict("partial", "Partial", `Replay did not finish, so more may differ: see the gaps below. ${detail}`),
    caveats(answer),
    answer.ignored?.length > 0 && h("p.muted", `Not compared: ${answer.ignored.join(", ")}.`),
    rows.length > 0 &&
      h(
        "section.panel",
        rows.map(row),
        answer.truncated &&
          h("p.muted", `Only the first ${number(rows.length)} changes are listed.`),
      ),
  ];
}
