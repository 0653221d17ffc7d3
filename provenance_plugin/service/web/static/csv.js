// Downloads. Cells are as render/spreadsheet.py writes them, so that none begins as a formula does.

import { h, notice, put } from "./dom.js";
import { moment } from "./format.js";

const PLAIN = /^\w[\w.:/-]*$/;
// Where lists are written with semicolons, a spreadsheet begins a new cell after each.
const SEMICOLON_FORMULA = /;(?= *[-=+@])/g;
// These hold users' data. As JSON, "007" stays text and 7 a number.
const DATA = ["key", "value", "target", "before", "after", "values", "parameters", "reply"];

function cell(name, value) {
  if (value === undefined || (value === null && !DATA.includes(name))) return "";
  const isPlain = typeof value === "string" && !DATA.includes(name) && PLAIN.test(value);
  const text = isPlain ? value : JSON.stringify(value).replace(SEMICOLON_FORMULA, "\\u003b");
  return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function csv(rows) {
  const names = [...rows.reduce((all, row) => all.union(new Set(Object.keys(row))), new Set())];
  const line = (row) => `${names.map((name) => cell(name, row[name]))}\n`;
  return new Blob([`${names}\n`, ...rows.map(line)], { type: "text/csv" });
}

export function isoTime(milliseconds) {
  return milliseconds == null ? undefined : `${moment(milliseconds).replace(" ", "T")}Z`;
}

export function recordFields({ address, timestamp, key, value, missing, withheld, aborted }) {
  const [topic, partition, offset] = address.split(":");
  const note = missing ? "gone" : withheld ? "withheld" : aborted ? "aborted" : undefined;
  return { address, topic, partition, offset, timestamp: isoTime(timestamp), key, value, note };
}

// `make` gives the rows, or the file itself. It may say how many rows it has so far.
export function downloadButton(name, make, label = "Download CSV", ending = "csv") {
  const holder = h("span.download");
  const click = async () => {
    button.disabled = true;
    put(holder, button);
    try {
      const made = await make((count) => put(button, `${count.toLocaleString("en-US")} rows…`));
      const href = URL.createObjectURL(made instanceof Blob ? made : csv(made));
      h("a", { href, download: `${name}.${ending}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      holder.append(notice("error", `No file was made. ${error.message}`));
    }
    put(button, label).disabled = false;
  };
  const button = h("button", { click }, label);
  return put(holder, button);
}
