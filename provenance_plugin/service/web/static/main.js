// Shows the view that the address names, under a heading for its subject.

import { abandonQueries, askTopology, recordAt } from "./api.js";
import { h, later, link, put } from "./dom.js";
import { erasureView } from "./erasure.js";
import { moment } from "./format.js";
import { lineageView } from "./lineage.js";
import { summary } from "./records.js";
import { backtestView, verifyView, whatIfView } from "./replay.js";
import { selectView } from "./select.js";
import { stepView } from "./step.js";
import { failuresView, whyNotView } from "./stops.js";
import { conditions, subjectText, viewsOf } from "./subject.js";
import { topologyView } from "./topology.js";
import { go, here } from "./view.js";

const ANSWERS = new Map([
  ["why", [lineageView, "Why", "Tracing the causes…"]],
  ["impact", [lineageView, "Impact", "Tracing the effects…"]],
  ["whynot", [whyNotView, "Why not", "Following it…"]],
  ["step", [stepView, "Step", "Reading the step…"]],
  ["verify", [verifyView, "Verify", "Making it again…"]],
  ["whatif", [whatIfView, "What if", "Replaying…"]],
  ["erasure", [erasureView, "Erasure", "Finding all that came of these records…"]],
  ["backtest", [backtestView, "Backtest", "Replaying…"]],
]);
const PAGES = new Map([
  ["select", [selectView, "Select records"]],
  ["failures", [failuresView, "Failures"]],
]);

function route() {
  const left = abandonQueries();
  const { view, parameters } = here();
  const main = document.querySelector("main");
  scrollTo(0, 0);
  if (PAGES.has(view)) {
    const [render, title] = PAGES.get(view);
    const page = async () => render({ parameters, topology: await askTopology() });
    document.title = title;
    put(main, heading(title), later("Loading…", page));
  } else if (ANSWERS.has(view)) {
    const [render, title, waiting] = ANSWERS.get(view);
    const [subject, tabs] = [subjectText(parameters), h("nav.tabs")];
    const value = h("p.subject", conditions(parameters));
    const tab = ([name, label, href]) =>
      h("a", { href, "aria-current": name === view && "page" }, label);
    const answer = async (report) => {
      const topology = await askTopology();
      put(tabs, viewsOf(parameters).map(tab));
      if (parameters.record) showRecord(value, parameters.record);
      return render({ view, parameters, topology, report });
    };
    document.title = `${title} ${subject}`;
    put(main, heading(subject ? h("code", subject) : title, value, tabs), later(waiting, answer));
  } else {
    document.title = "faust-provenance";
    put(
      main,
      later("Loading the topology…", () => topologyView(parameters, left)),
    );
  }
}

async function showRecord(place, record) {
  // The answer below reports whatever is wrong with the address.
  const found = await recordAt(record).catch(() => null);
  if (found)
    put(place, h("span.value", summary(found)), h("time", `${moment(found.timestamp)} UTC`));
}

function heading(title, value, tabs) {
  const actions = h("div.row", tabs, h("button", { click: copyLink }, "Copy link"));
  return h("div.heading", h("h1", title), actions, value);
}

async function copyLink({ currentTarget: button }) {
  const address = location.origin + location.pathname + location.hash;
  try {
    await navigator.clipboard.writeText(address);
    put(button, "Copied");
    setTimeout(() => put(button, "Copy link"), 5000);
  } catch {
    // Browsers keep the clipboard from pages on plain HTTP.
    const box = h("input", { value: address, readonly: "", "aria-label": "This answer's link" });
    box.addEventListener("blur", () => box.replaceWith(button));
    button.replaceWith(box);
    box.select();
  }
}

document.querySelector("#jump").addEventListener("submit", (event) => {
  event.preventDefault();
  const [view, field = "record"] = event.submitter.value.split(" ");
  const text = event.target.elements.record.value.trim();
  const isMany = field === "record" && /:\d+(-\d+$|(-\d+)?[\s,]+\S)/.test(text);
  go(link(view, { [isMany ? "records" : field]: text }));
});
// A link to what is on show asks again.
addEventListener("click", ({ target, ctrlKey, metaKey }) => {
  if (!(ctrlKey || metaKey) && target.closest("a")?.href === location.href) route();
});
addEventListener("hashchange", route);
route();
