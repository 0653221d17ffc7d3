// The parts that forms share.

import { h, select } from "./dom.js";
import { go } from "./view.js";

const TIMES = ["since", "until", "time"];

export function field(label, control, style = "") {
  return h(`label.${style}`, h("span", label), control);
}

export function input(name, value, placeholder, more) {
  return h("input", {
    name,
    value,
    placeholder,
    autocomplete: "off",
    spellcheck: "false",
    ...more,
  });
}

// A link may name something that is not among the choices, and the form must not hide that.
export function choice(label, name, names, chosen, change) {
  const all = chosen && !names.includes(chosen) ? [chosen, ...names] : names;
  const control = select(
    label,
    all.map((each) => [each, each]),
    chosen,
    change,
  );
  return field(label, Object.assign(control, { name }), "wide");
}

// `target` makes a link of the form's values, and of the value of the button that was pressed.
export function form(target, ...children) {
  const submit = (event) => {
    event.preventDefault();
    const values = [...new FormData(event.target)].map(([name, text]) => [name, dated(name, text)]);
    go(target(Object.fromEntries(values), event.submitter?.value));
  };
  return h("form.fields", { submit }, children);
}

// A time of day is today's. The link gets the date, so that it means the same tomorrow.
function dated(name, text) {
  const clock = TIMES.includes(name) && /^\s*(\d\d?)(:\d\d(:\d\d)?)\s*$/.exec(text);
  const today = new Date().toISOString().slice(0, 10);
  return clock ? `${today} ${clock[1].padStart(2, "0")}${clock[2]}` : text;
}

export function topicsOf({ apps }, sides = ["inputs", "outputs"]) {
  const all = apps.flatMap(({ pes }) => pes.flatMap((pe) => sides.flatMap((side) => pe[side])));
  return [...new Set(all)].filter((name) => !name.startsWith("@"));
}
