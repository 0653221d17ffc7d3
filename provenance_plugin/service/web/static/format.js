// Values, times and counts as people read them.

// Keeps each number as it was written, since a long id or a 1.0 does not survive as a double.
export function parseJson(text) {
  return JSON.parse(text, (_, value, context) =>
    typeof value === "number" && context && context.source !== String(value)
      ? JSON.rawJSON(context.source)
      : value,
  );
}

export function numberOf(value) {
  const number = JSON.isRawJSON?.(value) ? Number(value.rawJSON) : value;
  return Number.isFinite(number) ? number : null;
}

export function isObject(value) {
  return (
    typeof value === "object" && value !== null && !Array.isArray(value) && !JSON.isRawJSON?.(value)
  );
}

// The service sends only the start of a long value.
export function isCut(value) {
  return isObject(value) && String(Object.keys(value)) === "bytes,start";
}

// So that 7 is a number, ["a",1] a tuple, and alice needs no quotes.
export function jsonOrText(text) {
  try {
    return parseJson(text) ?? text;
  } catch {
    return text;
  }
}

export function fieldsOf(value, only) {
  const wanted = ([name]) => name !== "__faust" && (!only?.length || only.includes(name));
  return Object.entries(value).filter(wanted);
}

export function short(value, width) {
  const text = JSON.stringify(value) ?? "";
  return text.length > width ? `${text.slice(0, width - 1)}…` : text;
}

// Indented JSON in which an array of numbers stays on one line.
export function pretty(value) {
  const text = JSON.stringify(value ?? null, null, 2);
  return text.replace(/\[\n[-+.,\deE\s]+\]/g, (numbers) =>
    numbers.replace(/\s+/g, "").replaceAll(",", ", "),
  );
}

export function number(count) {
  return count.toLocaleString("en-US");
}

export function counted(count, noun) {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

export function moment(milliseconds) {
  const date = new Date(milliseconds);
  return Number.isNaN(+date)
    ? String(milliseconds)
    : date.toISOString().replace("T", " ").slice(0, -1);
}

export function spans(ranges, most = 6) {
  const shown = ranges
    .slice(0, most)
    .map(([first, last]) => (first === last ? first : `${first}–${last}`));
  return shown.join(", ") + (ranges.length > most ? ", …" : "");
}

export function lastName(pe) {
  return pe.split(".").at(-1);
}

export function namedAt({ name, file, line }) {
  return `${name} (${file}:${line})`;
}

const COLLATOR = new Intl.Collator("en", { numeric: true });

// Numbers by size, and before all else, which goes by its text.
export function compare(a, b) {
  const [x, y] = [numberOf(a), numberOf(b)];
  if (x !== null || y !== null) return x === null ? 1 : y === null ? -1 : x - y;
  const text = (value) => (typeof value === "string" ? value : (JSON.stringify(value) ?? ""));
  return COLLATOR.compare(text(a), text(b));
}

export function sum(numbers) {
  return numbers.reduce((total, each) => total + each, 0);
}
