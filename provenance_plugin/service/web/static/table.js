// Tables that sort, page and download, and the pager that every list shares.

import { downloadButton } from "./csv.js";
import { h, put } from "./dom.js";
import { compare, number } from "./format.js";
import { listState } from "./view.js";

const PAGE = 10;

// Calls `show` with a page's first index and its length, now and at each turn.
export function pager(state, count, size, show, extra) {
  const nav = h("nav.pager");
  const last = Math.max(0, Math.ceil(count / size) - 1);
  const draw = () => {
    const page = Math.min(state.page, last);
    const [from, length] = [page * size, Math.min(size, count - page * size)];
    const turn = (label, to) => {
      const click = () => {
        state.set({ page: to });
        draw();
      };
      return h("button", { disabled: to === page, click }, label);
    };
    const turns = [
      turn("First", 0),
      turn("Back", Math.max(0, page - 1)),
      turn("Next", Math.min(last, page + 1)),
      turn("Last", last),
    ];
    const place = `${number(from + 1)}–${number(from + length)} of ${number(count)}`;
    put(nav, h("span", last > 0 && place), last > 0 && turns, extra);
    show(from, length);
  };
  draw();
  return nav;
}

// A column has a `title`, `show` for its cell, and `by` if it sorts. `file` gives an item's row
// of the download, and `name` names that file and the table's state in the address.
export function table({ name, items, columns, file, size = PAGE, isNested = false }) {
  const [holder, state] = [h(`div.table.${name}`), listState(!isNested && name)];
  const draw = () => {
    const isDown = state.sort.startsWith("-");
    const sorter = columns.find(({ title }) => title && title === state.sort.replace(/^-/, ""));
    const order = (a, b) => compare(sorter.by(a), sorter.by(b)) * (isDown ? -1 : 1);
    const sorted = sorter?.by ? items.toSorted(order) : items;
    const heading = (column) => {
      const click = () => {
        state.set({ sort: (column === sorter && !isDown ? "-" : "") + column.title, page: 0 });
        draw();
      };
      const way = column === sorter && (isDown ? "descending" : "ascending");
      const label = column.by ? h("button", { click }, column.title) : column.title;
      return h(`th.${column.style ?? ""}`, { "aria-sort": way }, label);
    };
    const row = (item) =>
      h(
        "tr",
        columns.map(({ show, style = "" }) => h(`td.${style}`, show(item))),
      );
    const body = h("tbody");
    const show = (from, length) => put(body, sorted.slice(from, from + length).map(row));
    put(
      holder,
      h("table", h("thead", h("tr", columns.map(heading))), body),
      pager(
        state,
        items.length,
        size,
        show,
        downloadButton(name, () => sorted.flatMap(file)),
      ),
    );
  };
  if (items.length) draw();
  return holder;
}

// A column that shows what it sorts by.
export function column(title, by, show = by, style = "") {
  return { title, by, show, style };
}
