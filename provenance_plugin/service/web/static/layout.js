// Places boxes in rows, so that links run downwards and cross little.

const ROW_GAP = 30;
const BOX_GAP = 14;
const MARGIN = 18;
const ROW_WIDTH = 600; // unconnected parts go side by side, up to this

// A box has id, width and height, and gets x (its centre) and y (its top). A link has `above` and
// `below`, and gets `route`, the points that it passes, and `flipped` if it closes a cycle.
export function layOut(boxes, links, roots) {
  const size = { width: 0, height: 0 };
  let [left, top] = [0, 0];
  for (const ids of connectedParts(boxes, links)) {
    const ownBoxes = boxes.filter(({ id }) => ids.has(id));
    const ownLinks = links.filter(({ above }) => ids.has(above));
    const { width, height } = layOutPart(ownBoxes, ownLinks, roots);
    if (left + width > ROW_WIDTH) [left, top] = [0, size.height];
    for (const point of [...ownBoxes, ...ownLinks.flatMap(({ route }) => route.flat())]) {
      point.x += left;
      point.y += top;
    }
    left += width;
    size.width = Math.max(size.width, left);
    size.height = Math.max(size.height, top + height);
  }
  return size;
}

function connectedParts(boxes, links) {
  const partOf = new Map(boxes.map(({ id }) => [id, new Set([id])]));
  for (const { above, below } of links) {
    const part = partOf.get(above);
    for (const id of partOf.get(below)) partOf.set(id, part.add(id));
  }
  return new Set(partOf.values());
}

function layOutPart(boxes, links, roots) {
  const byId = new Map(boxes.map((box) => [box.id, Object.assign(box, { ups: [], downs: [] })]));
  assignRows(byId, links, roots);
  const rows = [];
  const seat = (box) => (rows[box.row] ??= []).push(box);
  boxes.forEach(seat);
  for (const link of links) {
    const ends = [byId.get(link.above), byId.get(link.below)];
    const [top, bottom] = link.flipped ? ends.reverse() : ends;
    link.stops = [top];
    for (let row = top.row + 1; row <= bottom.row; row++) {
      const stop = row === bottom.row ? bottom : { row, width: 12, height: 0, ups: [], downs: [] };
      if (stop !== bottom) seat(stop);
      link.stops.at(-1).downs.push(stop);
      stop.ups.push(link.stops.at(-1));
      link.stops.push(stop);
    }
  }
  for (const row of rows) pack(row, () => 0);
  for (const side of ["ups", "downs", "ups", "downs", "ups"]) {
    for (const row of side === "ups" ? rows : rows.toReversed()) {
      pack(row, (box) => (box[side].length ? mean(box[side].map(({ x }) => x)) : box.x));
    }
  }
  const size = settle(rows);
  for (const link of links) link.route = routeThrough(link.stops);
  return size;
}

function assignRows(byId, links, roots) {
  const leaving = new Map([...byId.keys()].map((id) => [id, []]));
  for (const link of links) leaving.get(link.above).push(link);
  const [open, finished] = [new Set(), new Set()];
  const visit = (id) => {
    if (finished.has(id)) return;
    open.add(id);
    for (const link of leaving.get(id)) {
      link.flipped = open.has(link.below);
      if (!link.flipped) visit(link.below);
    }
    open.delete(id);
    finished.add(id);
  };
  [...roots, ...byId.keys()].filter((id) => byId.has(id)).forEach(visit);
  const below = (id) =>
    leaving
      .get(id)
      .filter((link) => !link.flipped)
      .map((link) => byId.get(link.below));
  for (const box of byId.values()) box.row = 0;
  for (const id of [...finished].reverse()) {
    for (const box of below(id)) box.row = Math.max(box.row, byId.get(id).row + 1);
  }
  // A box with nothing above it sits next to what it feeds.
  for (const [id, box] of byId) {
    if (box.row === 0 && below(id).length)
      box.row = Math.min(...below(id).map(({ row }) => row)) - 1;
  }
}

// Puts each box as near to where it wants to be as its neighbours allow.
function pack(row, wanted) {
  const wishes = new Map(row.map((box) => [box, wanted(box)]));
  row.sort((a, b) => wishes.get(a) - wishes.get(b));
  const blocks = [];
  let edge = 0;
  for (const box of row) {
    box.x = edge + box.width / 2;
    edge += box.width + BOX_GAP;
    let block = { boxes: [box], shifts: [wishes.get(box) - box.x] };
    while (blocks.length && mean(blocks.at(-1).shifts) >= mean(block.shifts)) {
      const left = blocks.pop();
      block = { boxes: [...left.boxes, ...block.boxes], shifts: [...left.shifts, ...block.shifts] };
    }
    blocks.push(block);
  }
  for (const { boxes, shifts } of blocks) {
    const shift = mean(shifts);
    for (const box of boxes) box.x += shift;
  }
}

function settle(rows) {
  const all = rows.flat();
  const left = Math.min(...all.map((box) => box.x - box.width / 2)) - MARGIN;
  let y = MARGIN;
  for (const row of rows) {
    const height = Math.max(...row.map((box) => box.height));
    for (const box of row) Object.assign(box, { x: box.x - left, y, height: box.height || height });
    const fans = row.some((box) => box.downs.some((next) => Math.abs(next.x - left - box.x) > 40));
    y += height + ROW_GAP * (fans ? 1.7 : 1);
  }
  const width = Math.max(...all.map((box) => box.x + box.width / 2)) + MARGIN;
  return { width, height: y - ROW_GAP + MARGIN };
}

// Pairs of points: where the link leaves one stop, and where it meets the next.
function routeThrough(stops) {
  const port = (box, others, other) => {
    const sorted = others.toSorted((a, b) => a.x - b.x);
    const pitch = Math.min(18, (box.width * 0.6) / sorted.length);
    return box.x + (sorted.indexOf(other) - (sorted.length - 1) / 2) * pitch;
  };
  return stops.slice(1).map((next, i) => [
    { x: port(stops[i], stops[i].downs, next), y: stops[i].y + stops[i].height },
    { x: port(next, next.ups, stops[i]), y: next.y },
  ]);
}

function mean(numbers) {
  return numbers.reduce((total, each) => total + each, 0) / numbers.length;
}
