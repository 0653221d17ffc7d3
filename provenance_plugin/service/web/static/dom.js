// Builds the page. Text enters it only here, and only as text.

import { counted, number } from "./format.js";

// Characters that are invisible, or that reorder their neighbours.
const DECEPTIVE = /[\0-\x09\x0b-\x1f\x7f-\x9f\p{Cf}\p{Cs}\u2028\u2029]/gu;

export function visible(text) {
  const escaped = (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return String(text).replace(DECEPTIVE, (found) => found.split("").map(escaped).join(""));
}

function filled(element, classes, children) {
  element.classList.add(...classes.filter(Boolean));
  if (children[0]?.constructor === Object) {
    for (const [name, value] of Object.entries(children.shift())) {
      if (typeof value === "function") element.addEventListener(name, value);
      else if (value !== false && value != null) element.setAttribute(name, value);
    }
  }
  return put(element, children);
}

// h("a.button", {href, click}, "text", child, [children]). False and null children are left out.
export function h(name, ...children) {
  const [tag, ...classes] = name.split(".");
  return filled(document.createElement(tag), classes, children);
}

export function svg(name, ...children) {
  const [tag, ...classes] = name.split(".");
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), classes, children);
}

export function put(element, ...children) {
  const kept = children.flat(Infinity).filter((child) => child !== false && child != null);
  element.replaceChildren(...kept.map((child) => (child instanceof Node ? child : visible(child))));
  return element;
}

// An element that says what it waits for, then holds the work's result or its error.
// The work may report a search's progress.
export function later(waiting, work) {
  const holder = h("div.later");
  const run = () => {
    const note = h("p.waiting", waiting);
    const report = (progress) => put(note, progress ? searched(progress) : waiting);
    const again = h("button.again", { click: run }, "Try again");
    put(holder, note).setAttribute("aria-busy", "true");
    work(report)
      .then((content) => put(holder, content))
      .catch((error) => put(holder, h("div.failed", notice("error", error.message), again)))
      .finally(() => holder.removeAttribute("aria-busy"));
  };
  run();
  return holder;
}

function searched({ read, of }) {
  const text = ` Read ${number(read)} of ${counted(of, "record")}…`;
  return [h("progress", { value: read, max: of }), text];
}

export function notice(kind, ...content) {
  return h(`div.notice.${kind}`, { role: kind === "error" && "alert" }, content);
}

export function verdict(kind, headline, detail) {
  return h(`div.verdict.${kind}`, { role: "status" }, h("strong", headline), h("span", detail));
}

export function facts(pairs) {
  const given = Object.entries(pairs).filter(([, value]) => value?.length !== 0 && value != null);
  const lines = (value) => [value].flat().map((line) => h("div", line));
  return h(
    "dl",
    given.map(([name, value]) => [h("dt", name), h("dd", lines(value))]),
  );
}

export function select(label, options, chosen, change) {
  const option = ([value, text]) => h("option", { value, selected: value === chosen }, text);
  const changed = (event) => change?.(event.target.value);
  return h("select", { "aria-label": label, change: changed }, options.map(option));
}

export function link(view, parameters) {
  const given = Object.entries(parameters).filter(([, value]) => value != null && value !== "");
  return `#${view}?${String(new URLSearchParams(given)).replaceAll("%3A", ":")}`;
}
