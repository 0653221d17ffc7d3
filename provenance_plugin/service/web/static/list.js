// A list of an answer's records, over any number of partitions, that sorts, pages and downloads.

import { downloadButton, recordFields } from "./csv.js";
import { h, later, put, select } from "./dom.js";
import { compare, fieldsOf, isCut, isObject, number, sum } from "./format.js";
import { pager } from "./table.js";
import { listState } from "./view.js";

const MOST_SORTED = 20_000; // sorting by content reads every record
const MOST_DOWNLOADED = 200_000;
const CHUNK = 2000;
const ORDERS = { "": "address", time: "timestamp", key: "key" };
const FIELD = "value.";

// `row` draws a record of a stream. A list with a `name` has its order and page in the address.
export function recordList(streams, row, size, name) {
  const [state, count] = [listState(name), sum(streams.map((stream) => stream.count))];
  const [rows, foot, sorting] = [h("div"), h("div"), h("span.row")];
  const names = new Set(Object.keys(ORDERS));
  let everything = null;
  const order = () => [state.sort.replace(/^-/, ""), state.sort.startsWith("-")];

  // In the list's order.
  const read = async (from, length) => {
    const [by, isDown] = order();
    if (!by || count > MOST_SORTED) {
      const found = await slice(streams, isDown ? count - from - length : from, length);
      return isDown ? found.reverse() : found;
    }
    everything ??= await slice(streams, 0, count);
    const sorted = everything.toSorted(
      ([a], [b]) => compare(valueOf(a, by), valueOf(b, by)) * (isDown ? -1 : 1),
    );
    return sorted.slice(from, from + length);
  };
  const file = async (report) => {
    if (count > MOST_DOWNLOADED)
      throw new Error(
        `The limit here is ${number(MOST_DOWNLOADED)}. Use the command's --format csv.`,
      );
    const all = [];
    while (all.length < count) {
      const found = await read(all.length, Math.min(CHUNK, count - all.length));
      const doubt = (record, stream) => stream.doubtful?.has(record.offset) ?? false;
      report(
        all.push(...found.map((pair) => ({ ...recordFields(pair[0]), doubtful: doubt(...pair) }))),
      );
    }
    return all;
  };
  const sortBy = (by, isDown) => {
    state.set({ sort: (isDown ? "-" : "") + by, page: 0 });
    draw();
  };
  // The controls are drawn again only once records are read, so their own order may be stale.
  const reverse = () => sortBy(order()[0], !order()[1]);
  const offerOrders = (found) => {
    const [by, isDown] = order();
    const values = found.map(([{ value }]) => value).filter((v) => isObject(v) && !isCut(v));
    for (const [field] of values.flatMap((value) => fieldsOf(value))) names.add(FIELD + field);
    const offered = count > MOST_SORTED ? [""] : [...names.add(by)].slice(0, 200);
    const options = offered.map((each) => [each, `By ${ORDERS[each] ?? each.replace(FIELD, "")}`]);
    put(
      sorting,
      select("Sort by", options, by, (chosen) => sortBy(chosen, order()[1])),
      h("button", { click: reverse }, isDown ? "Descending" : "Ascending"),
    );
  };
  const show = (from, length) => {
    const page = async () => {
      const found = await read(from, length);
      if (name && count > 1) offerOrders(found);
      return found.map((pair) => row(...pair));
    };
    put(rows, later("Reading the records…", page));
  };
  const draw = () =>
    put(foot, pager(state, count, size, show, count > 1 && downloadButton("records", file)));
  draw();
  return { sorting, list: h("div.records", rows, foot) };
}

function valueOf(record, by) {
  if (by.startsWith(FIELD)) return record.value?.[by.slice(FIELD.length)];
  return by === "key" ? record.key : record.timestamp;
}

// Pairs of a record and its stream, counting through the streams in turn.
async function slice(streams, from, length) {
  const found = [];
  for (const stream of streams) {
    const offsets = from < stream.count ? stream.slice(from, length - found.length) : [];
    for (const record of await stream.load(offsets)) found.push([record, stream]);
    from = Math.max(0, from - stream.count);
  }
  return found;
}
