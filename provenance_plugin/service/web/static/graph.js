// Draws cards and the arrows between them, with the roots on top.

import { h, put, svg } from "./dom.js";
import { layOut } from "./layout.js";

const TITLE_LENGTH = 26;
const NOTE_LENGTH = 36;
const ARROW = 6;

// A card has id, kind, title, notes, and perhaps `gap` and `group`. An edge has `from`, `to`, and
// perhaps `bases`. Arrows point from cause to effect, so they point up when `upwards`.
export function graph({ cards, edges, roots, upwards, foldable, chosen, choose }) {
  const canvas = h("div.canvas");
  const view = h("div.graph", canvas);
  const folded = new Set();
  const links = joined(edges, upwards);

  function draw() {
    const shown = foldable
      ? unfolded(cards, links, roots, folded)
      : new Set(cards.map(({ id }) => id));
    const boxes = cards.filter(({ id }) => shown.has(id)).map(measured);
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
      h("strong", box.shownTitle),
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
      .focus();
  }

  if (cards.length) draw();
  requestAnimationFrame(() => (view.scrollLeft = (view.scrollWidth - view.clientWidth) / 2));
  return view;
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

function measured(card) {
  // Names that share a prefix differ at the end.
  const shownTitle =
    card.title.length > TITLE_LENGTH ? `…${card.title.slice(1 - TITLE_LENGTH)}` : card.title;
  const shownNotes = card.notes.map((n) =>
    n.length > NOTE_LENGTH ? `${n.slice(0, NOTE_LENGTH - 1)}…` : n,
  );
  const text = Math.max(shownTitle.length * 7.9, ...shownNotes.map((note) => note.length * 6.3));
  return {
    ...card,
    shownTitle,
    shownNotes,
    width: Math.max(128, text + 24),
    height: 28 + 15 * shownNotes.length,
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
    const x = Math.min(...members.map((box) => box.x - box.width / 2)) - 12;
    const y = Math.min(...members.map((box) => box.y)) - 10;
    const width = Math.max(...members.map((box) => box.x + box.width / 2)) + 12 - x;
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
