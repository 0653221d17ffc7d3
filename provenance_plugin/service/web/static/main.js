// The address after # says everything that is shown, so each answer has a link.

import { abandonQueries, recordAt } from "./api.js";
import { h, later, link, put } from "./dom.js";
import { moment } from "./format.js";
import { lineageView } from "./lineage.js";
import { summary, VIEWS } from "./records.js";
import { verifyView, whatIfView } from "./replay.js";
import { topologyView } from "./topology.js";

const REFERENCE = /^@[0-9a-f]{11}:/; // names a step, and not a record
const ANSWERS = new Map([
  ["why", [lineageView, "Tracing its causes…"]],
  ["impact", [lineageView, "Tracing its effects…"]],
  ["verify", [verifyView, "Making it again…"]],
  ["whatif", [whatIfView, "Reading the record…"]],
]);

function route() {
  const left = abandonQueries();
  const [, view, query] = /^#?([^?]*)\??(.*)$/s.exec(location.hash);
  const parameters = Object.fromEntries(new URLSearchParams(query));
  const main = document.querySelector("main");
  if (!ANSWERS.has(view)) {
    document.title = "faust-provenance";
    put(
      main,
      later("Loading the topology…", () => topologyView(parameters, left)),
    );
    return;
  }
  const [render, waiting] = ANSWERS.get(view);
  const subject = subjectOf(parameters);
  document.title = `${VIEWS[view]} ${subject}`;
  put(
    main,
    heading(view, subject, parameters.record),
    later(waiting, () => render(view, parameters)),
  );
  scrollTo(0, 0);
}

function subjectOf({ record, wrote, target, table, key }) {
  if (record) return record;
  return wrote ? `wrote ${wrote}${target ? ` to ${target}` : ""}` : `${table}[${key}]`;
}

function heading(view, subject, record) {
  const value = h("p.subject");
  // The answer below reports whatever is wrong with the address.
  const show = (found) =>
    found &&
    put(value, h("span.value", summary(found)), h("time", `${moment(found.timestamp)} UTC`));
  if (record) recordAt(record).then(show, () => {});
  // Replay deals in whole records.
  const target = (name) => (name === "why" || name === "impact" ? record : record.split("#")[0]);
  const isOffered = ([name]) => name === "why" || name === "impact" || !REFERENCE.test(record);
  const tab = ([name, label]) =>
    h(
      "a",
      { href: link(name, { record: target(name) }), "aria-current": name === view && "page" },
      label,
    );
  return h(
    "div.heading",
    h("div", h("h1", h("code", subject)), value),
    h(
      "div.row",
      record && h("nav.tabs", Object.entries(VIEWS).filter(isOffered).map(tab)),
      h("button", { click: copyLink }, "Copy link"),
    ),
  );
}

async function copyLink({ currentTarget: button }) {
  const address = location.origin + location.pathname + location.hash;
  try {
    await navigator.clipboard.writeText(address);
    put(button, "Copied");
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    const box = h("input", { value: address, readonly: "", "aria-label": "This answer's link" });
    button.replaceWith(box);
    box.select();
  }
}

document.querySelector("#jump").addEventListener("submit", (event) => {
  event.preventDefault();
  const [view, field = "record"] = event.submitter.value.split(" ");
  const hash = link(view, { [field]: event.target.elements.record.value.trim() });
  if (hash === location.hash) route();
  else location.hash = hash;
});
addEventListener("hashchange", route);
route();
