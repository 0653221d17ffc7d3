// A topic's latest records, beside the topology.

import { ask } from "./api.js";
import { downloadButton, recordFields } from "./csv.js";
import { h, later, link, notice, put } from "./dom.js";
import { choice, field, form, input } from "./forms.js";
import { jsonOrText } from "./format.js";
import { caveats, recordRow } from "./records.js";
import { remember } from "./view.js";

const FIRST_FOUND = 20;
const MOST_FOUND = 500;

export function discardNotice({ apps }, topic) {
  const groups = apps.flatMap((app) => app.declared.groups?.groups ?? []);
  const group = groups.find(({ discard }) => discard.includes(topic));
  if (!group) return null;
  return notice(
    "warning",
    h("strong", "Discarded"),
    `The group ${group.name} discards the records of ${topic} once it has used them. ` +
      "Search a topic before or after it. A Why makes these records again.",
  );
}

export function findPanel(topology, topics, { topic, key, time, limit }) {
  const results = h("div");
  const byValue = (label) => h("a", { href: link("select", { topic, key }) }, label);
  const search = (most) =>
    put(
      results,
      later("Searching…", () => found(most)),
    );
  const found = async (most) => {
    const query = { kind: "find", topic, key: key && jsonOrText(key), time, timeout: 0 };
    const answer = await ask({ ...query, limit: most });
    const records = answer.records.toReversed();
    const discarded = discardNotice(topology, topic);
    if (!records.length) {
      const hint = time && [" That goes by Kafka's timestamps. For a time in the value, "];
      const none = [answer.error ?? "None was found.", hint || " You can also "];
      return [caveats(answer), discarded ?? h("p.muted", none, byValue("search by value"), ".")];
    }
    const click = () => {
      remember({ limit: most * 5 });
      search(Math.min(most * 5, MOST_FOUND));
    };
    const more =
      most < MOST_FOUND ? h("button", { click }, "Show more") : byValue("Page through all");
    return [
      discarded,
      caveats(answer),
      h(
        "div.records",
        records.map((record) => recordRow(record, "why")),
      ),
      h(
        "nav.pager",
        h("span", records.length === most && `The latest ${most}`),
        records.length === most && more,
        downloadButton("records", () => records.map(recordFields)),
      ),
    ];
  };
  const fields = form(
    (values) => link("find", values),
    choice("Topic", "topic", topics, topic, () => fields.requestSubmit()),
    field("Key", input("key", key, "JSON, or plain text")),
    field("At or before (UTC)", input("time", time, "2026-03-01 14:30")),
    h("button.primary", "Search"),
  );
  return h(
    "section.panel",
    h("div.titled", h("h2", "The latest records"), byValue("Select by value or time")),
    fields,
    search(Math.min(Math.max(parseInt(limit) || FIRST_FOUND, 1), MOST_FOUND)),
  );
}
