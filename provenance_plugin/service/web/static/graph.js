// Draws cards and the arrows between them, with the roots on top.

import { h, put, svg } from "./dom.js";
import { lastName } from "./format.js";
import { layOut } from "./layout.js";

const LINE_LENGTHS = [28, 22, 16]; // a wide graph has narrow cards
const NOTE_LENGTH = 36;
const BESIDE_PANEL = 0.42; // of the page's width
const LEAST_FIT = 0.25;
const SCROLLBAR = 20;
const ZOOM_STEP = 1.25;
const ARROW = 6;

// A card has id, kind, title, notes, and perhaps `gap` and `group`. An edge has `from`, `to`, and
// perhaps `bases`. Arrows point from cause to effect, so they point up when `upwards`.
export function graph({ cards, edges, roots, upwards, foldable, chosen, choose }) {
  const canvas = h("div.canvas");
  const pane = h("div.pane", canvas);
  const ruler = h("div"); // has the width, and keeps its height whatever the zoom
  const view = h("div.graph");
  let [zoom, natural] = [null, 1]; // null fits the pane's width
  const folded = new Set();
  const links = joined(edges, upwards);

  function draw() {
    const shown = foldable
      ? unfolded(cards, links, roots, folded)
      : new Set(cards.map(({ id }) => id));
    const boxes = cards.filter(({ id }) => shown.has(id)).map((each) => measured(each, length));
    // Members of one width line up, so that their frame takes in no neighbour.
    for (const [group, members] of Map.groupBy(boxes, (box) => box.group)) {
      const widest = Math.max(...members.map((box) => box.width));
      if (group) for (const box of members) box.width = widest;
    }
    const drawn = links.filter(
      (l) => shown.has(l.above) && shown.has(l.below) && !folded.has(l.above),
    );
    const { width, height } = layOut(boxes, drawn, roots);
    const arrows = svg(
      "svg",
      { width, height, "aria-hidden": "true" },
      frames(boxes),
      drawn.map(arrow),
    );
    place(put(canvas, arrows, boxes.map(card)), { width, height });
    natural = width;
    scale();
  }

  function scale() {
    const room = ruler.offsetWidth ? ruler.offsetWidth - SCROLLBAR : natural;
    const fit = Math.min(1, Math.max(LEAST_FIT, room / natural));
    canvas.style.zoom = zoom ?? fit;
    view.classList.toggle("scaled", zoom !== null || fit < 1);
  }

  // What is in the middle of the pane stays there.
  function zoomBy(factor) {
    const old = +canvas.style.zoom;
    const [x, y] = [pane.scrollLeft + pane.clientWidth / 2, pane.scrollTop + pane.clientHeight / 2];
    zoom = factor && Math.min(2, Math.max(0.1, old * factor));
    scale();
    const grown = canvas.style.zoom / old;
    pane.scrollTo(x * grown - pane.clientWidth / 2, y * grown - pane.clientHeight / 2);
  }

  function card(box) {
    const root = foldable && roots.includes(box.id);
    const face = h(
      "button.face",
      {
        title: box.fullTitle ?? box.title,
        "aria-pressed": box.id === chosen && "true",
        click: () => pick(box.id),
      },
      h(
        "strong",
        box.lines.map((line) => h("span", line)),
      ),
      box.shownNotes.map((note) => h("small", note)),
    );
    const element = h(
      `div.card.${box.kind}.${root ? "root" : ""}.${box.gap ? "gapped" : ""}`,
      { "data-id": box.id },
      face,
      box.gap && h("span.flag", { title: box.gap }, "!"),
      foldable && links.some((link) => link.above === box.id) && folder(box),
    );
    return place(element, {
      left: box.x - box.width / 2,
      top: box.y,
      width: box.width,
      height: box.height,
    });
  }

  function folder({ id, title }) {
    const label = `${folded.has(id) ? "Expand" : "Collapse"} ${title}`;
    const toggle = () => {
      if (!folded.delete(id)) folded.add(id);
      redraw(id, ".fold");
    };
    const attributes = {
      "aria-label": label,
      title: label,
      "aria-expanded": String(!folded.has(id)),
    };
    return h("button.fold", { ...attributes, click: toggle }, folded.has(id) ? "+" : "−");
  }

  function pick(id) {
    chosen = foldable && id === chosen ? null : id;
    redraw(id, ".face");
    choose(cards.find((each) => each.id === chosen));
  }

  function redraw(id, focused) {
    draw();
    [...canvas.children]
      .find((each) => each.dataset.id === id)
      ?.querySelector(focused)
      .focus({ preventScroll: true });
  }

  const widthAt = (most) =>
    layOut(
      cards.map((each) => measured(each, most)),
      links,
      roots,
    ).width;
  const room = Math.min(innerWidth, 1900);
  const isWide = widthAt(LINE_LENGTHS[0]) > 1.25 * BESIDE_PANEL * room;
  const length = LINE_LENGTHS.find((most) => widthAt(most) <= room) ?? LINE_LENGTHS.at(-1);
  const control = (text, label, factor) =>
    h("button", { "aria-label": label, title: label, click: () => zoomBy(factor) }, text);
  const controls = h(
    "div.zoom",
    control("−", "Zoom out", 1 / ZOOM_STEP),
    control("+", "Zoom in", ZOOM_STEP),
    control("Fit", "Fit the width", null),
  );
  if (!cards.length) return view;
  view.classList.toggle("wide", isWide);
  draw();
  new ResizeObserver(scale).observe(ruler);
  return put(view, ruler, controls, pane);
}

// An agent goes by the last part of its name, unless another has the same.
export function agentNames(names) {
  const alike = Map.groupBy(new Set(names), lastName);
  return (name) => (alike.get(lastName(name))?.length > 1 ? name : lastName(name));
}

// Brings the start of a panel into sight, and moves the page no further than that takes.
export function reveal(panel) {
  const { top, height } = panel.getBoundingClientRect();
  const hidden = top + Math.min(Math.max(height, 200), 0.4 * innerHeight) - innerHeight;
  scrollBy(0, top < 0 ? top - 10 : Math.max(0, hidden));
}

// One link for each ordered pair of cards.
function joined(edges, upwards) {
  const links = new Map();
  for (const { from, to, bases = [] } of edges) {
    const [above, below] = upwards ? [to, from] : [from, to];
    const name = JSON.stringify([above, below]);
    if (!links.has(name)) links.set(name, { above, below, upwards, bases: new Set() });
    for (const basis of bases) links.get(name).bases.add(basis);
  }
  return [...links.values()];
}

// The cards that are not behind a folded one. What no root reaches is always shown.
function unfolded(cards, links, roots, folded) {
  const reach = (stops) => {
    const reached = new Set(roots);
    for (const id of reached) {
      if (!stops.has(id)) for (const link of links) if (link.above === id) reached.add(link.below);
    }
    return reached;
  };
  const [all, open] = [reach(new Set()), reach(folded)];
  return new Set(cards.map(({ id }) => id).filter((id) => open.has(id) || !all.has(id)));
}

// Breaks a name after its dots, dashes and underscores, and anywhere if it must.
function wrapped(name, length) {
  const lines = [""];
  for (const word of name.match(new RegExp(`[^._ -]{1,${length}}[._ -]?|.`, "gsu")) ?? []) {
    if (lines.at(-1) && lines.at(-1).length + word.length > length) lines.push("");
    lines[lines.length - 1] += word;
  }
  return lines;
}

function measured(card, length) {
  const lines = wrapped(card.title, length);
  const shownNotes = card.notes.map((n) =>
    n.length > NOTE_LENGTH ? `${n.slice(0, NOTE_LENGTH - 1)}…` : n,
  );
  const widths = [...lines.map((l) => l.length * 7.9), ...shownNotes.map((n) => n.length * 6.3)];
  return {
    ...card,
    lines,
    shownNotes,
    width: Math.max(128, Math.max(...widths) + 20),
    height: 11 + 17 * lines.length + 15 * shownNotes.length,
  };
}

function arrow({ route, flipped, upwards, bases }) {
  const curves = route.map(([from, to], i) => {
    const middle = (from.y + to.y) / 2;
    const start = `${i ? "L" : "M"}${from.x},${from.y} v${ARROW}`;
    return `${start} C${from.x},${middle + 2} ${to.x},${middle - 2} ${to.x},${to.y - ARROW} v${ARROW}`;
  });
  const [top, bottom] = [route[0][0], route.at(-1)[1]];
  const [tip, back] = Boolean(upwards) !== flipped ? [top, ARROW] : [bottom, -ARROW];
  const basis = [...bases].find((each) => each !== "observed") ?? "observed";
  const straight = route.length === 1 && Math.abs(top.x - bottom.x) < 20;
  const leftwards = !straight && bottom.x < route.at(-1)[0].x;
  const label = {
    x: bottom.x + (leftwards ? -8 : 8),
    y: bottom.y - (bottom.y - top.y < 40 ? 11 : 6),
    "text-anchor": leftwards && "end",
  };
  return svg(
    "g.edge",
    { "data-basis": basis },
    svg("path.line", { d: curves.join(" ") }),
    svg("path.head", { d: `M${tip.x},${tip.y} l-4,${back} h8 z` }),
    bases.size > 0 && svg("text", label, [...bases].join(", ")),
  );
}

// A frame round each group, unless it would take in a card that is not a member.
function frames(boxes) {
  return [...new Set(boxes.map(({ group }) => group))].filter(Boolean).map((group) => {
    const members = boxes.filter((box) => box.group === group);
    const x = Math.min(...members.map((box) => box.x - box.width / 2)) - 7;
    const y = Math.min(...members.map((box) => box.y)) - 10;
    const width = Math.max(...members.map((box) => box.x + box.width / 2)) + 7 - x;
    const height = Math.max(...members.map((box) => box.y + box.height)) + 10 - y;
    const inside = (box) =>
      Math.abs(box.x - x - width / 2) < (width + box.width) / 2 && box.y > y && box.y < y + height;
    const alone = !boxes.some((box) => box.group !== group && inside(box));
    return alone && svg("rect.frame", { x, y, width, height, rx: 14 });
  });
}

function place(element, pixels) {
  for (const [name, value] of Object.entries(pixels))
    element.style[name] = `${Math.round(value)}px`;
  return element;
}
