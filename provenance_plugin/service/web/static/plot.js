// Time plots, with the answer's samples marked among their neighbours.

import { h, link, put, select, svg } from "./dom.js";
import { counted, moment, number, sum } from "./format.js";
import { packingOf, pointsOf, seriesIn, thinned, withNeighbours } from "./samples.js";

const MOST_STREAMS = 6;
const MOST_DOTS = 600;
const STRETCHES = 2000;
const PAD = { left: 52, right: 14, top: 10, bottom: 24 };
const SECOND = 1000;
const EARLIEST_DATE = 1e11; // ms. Before 1973, a time counts from the start of a recording.
const TIME_STEPS = [
  1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 10800, 21600, 43200, 86400,
];

// One figure for each set of streams that share their fields. `role` names the marked samples.
export async function plots(streams, topology, role) {
  const largest = new Set(streams.toSorted((a, b) => b.count - a.count).slice(0, MOST_STREAMS));
  const loaded = await Promise.all(
    streams.filter((stream) => largest.has(stream)).map(withNeighbours),
  );
  const alike = new Map();
  for (const data of loaded) {
    const packing = packingOf(data.stream, topology);
    const series = { ...data, packing, ...seriesIn(data, packing) };
    const shape = JSON.stringify([series.clock, ...series.paths.keys()]);
    if (series.paths.size && series.records.length > 1)
      alike.set(shape, [...(alike.get(shape) ?? []), series]);
  }
  const height = alike.size > 1 ? 180 : 290;
  const left = streams.length - largest.size;
  return [
    [...alike.values()].map((group) => figure(group, role, height)),
    alike.size > 0 &&
      left > 0 &&
      h("p.muted", `${counted(left, "smaller partition")} not plotted.`),
  ];
}

function figure(group, role, height) {
  const [{ paths, clock }] = group;
  const [area, legend, readout] = [h("div.area"), h("span.legend"), h("div.readout")];
  const extremes = h("div.extremes");
  const names = [...paths.keys()];
  let lines = [];
  const draw = () =>
    area.clientWidth &&
    put(area, lines.length > 0 && chart(lines, area.clientWidth, height, readout));
  const choose = (name) => {
    lines = group.flatMap((series, colour) =>
      pointsOf(series, series.packing, clock, paths.get(name)).map((points) => ({
        points,
        colour,
      })),
    );
    const marked = lines.flatMap(({ points }) => points.filter((point) => point.marked));
    const sampled = group.some((series) => series.sampled);
    const extreme = (label, y) => {
      const { address } = marked.find((point) => point.y === y);
      const target = h(
        "a",
        { href: link("impact", { record: address }), title: "See its impact" },
        address,
      );
      return h("span", `${label}${sampled ? " sampled" : ""} `, h("strong", y), " at ", target);
    };
    const [low, high] = extent(marked, "y");
    put(extremes, low < high && [extreme("Highest", high), extreme("Lowest", low)]);
    const total = sum(group.map(({ stream }) => stream.count));
    const note = sampled
      ? `An even sample: ${number(sum(group.map(({ own }) => own.length)))} of ${counted(total, "record")}.`
      : `${counted(marked.length, role)} in colour, and neighbours in grey.`;
    const plotted = new Set(marked.map(({ address }) => address.split("#")[0])).size;
    const rest = sampled || plotted === total ? "" : ` ${number(total - plotted)} not plotted.`;
    const source = clock === undefined ? "Kafka's timestamps" : `the field "${clock}"`;
    const unit = marked.length && secondsSinceStart(marked[0].x) ? "seconds" : "UTC";
    readout.dataset.idle = `${note}${rest} Times are ${unit}, from ${source}.`;
    put(readout, readout.dataset.idle);
    lines = lines.map((line) => ({ ...line, points: thinned(line.points, STRETCHES) }));
    draw();
  };
  put(
    legend,
    group.map(({ stream }, colour) => h(`span.swatch.c${colour}`, stream.name)),
  );
  area.style.height = `${height}px`;
  choose(names[0]);
  new ResizeObserver(draw).observe(area);
  const title =
    names.length > 1
      ? select(
          "Field to plot",
          names.map((name) => [name, name]),
          names[0],
          choose,
        )
      : h("strong", names[0]);
  return h("figure.plot", h("div.row", title, legend), area, h("figcaption", readout, extremes));
}

function chart(lines, width, height, readout) {
  const all = lines.flatMap(({ points }) => points);
  const x = scale(all, "x", PAD.left, width - PAD.right, 0);
  const y = scale(all, "y", height - PAD.bottom, PAD.top, 0.06);
  const marked = all.filter((point) => point.marked).length;
  const [dotted, r] = [marked <= MOST_DOTS, marked <= 50 ? 3.5 : 1.8];
  const cursor = svg("circle.cursor", { r: 0 });
  const nearest = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    const distance = (p) =>
      Math.hypot(x.to(p.x) + box.left - event.clientX, y.to(p.y) + box.top - event.clientY);
    return all.reduce((best, point) => (distance(point) < distance(best) ? point : best));
  };
  const events = {
    mousemove(event) {
      const point = nearest(event);
      for (const [name, value] of [
        ["cx", x.to(point.x)],
        ["cy", y.to(point.y)],
        ["r", 5],
      ])
        cursor.setAttribute(name, value);
      put(
        readout,
        h("strong", point.y),
        ` at ${secondsSinceStart(point.x) ?? `${moment(point.x)} UTC`}, `,
        h("code", point.address),
        ". Click for its impact.",
      );
    },
    mouseleave() {
      cursor.setAttribute("r", 0);
      put(readout, readout.dataset.idle);
    },
    click: (event) => (location.hash = link("impact", { record: nearest(event).address })),
  };
  const dot = (point) =>
    svg("circle.dot", { cx: x.to(point.x), cy: y.to(point.y), r, "data-address": point.address });
  const coloured = ({ points, colour }) =>
    svg(
      `g.c${colour}`,
      svg("path.marked", { d: path(points, x, y, true) }),
      dotted && points.filter((p) => p.marked).map(dot),
    );
  return svg(
    "svg",
    {
      width,
      height,
      role: "img",
      "aria-label": "A time plot of the records listed below",
      ...events,
    },
    band(all, x, height),
    axes(x, y, width, height),
    lines.map(({ points }) => svg("path.context", { d: path(points, x, y, false) })),
    lines.map(coloured),
    cursor,
  );
}

function extent(points, name) {
  return points.reduce(
    ([low, high], p) => [Math.min(low, p[name]), Math.max(high, p[name])],
    [Infinity, -Infinity],
  );
}

function scale(points, name, start, end, slack) {
  const [least, most] = extent(points, name);
  const room = most > least ? (most - least) * slack : Math.max(1, Math.abs(most) * 1e-9);
  const [low, high] = [least - room, most + room];
  return { low, high, to: (value) => start + ((value - low) / (high - low)) * (end - start) };
}

// The period that the marked samples cover.
function band(points, x, height) {
  const [from, to] = extent(
    points.filter((point) => point.marked),
    "x",
  ).map(x.to);
  return (
    from <= to &&
    svg("rect.band", {
      x: from - 2,
      y: PAD.top,
      width: to - from + 4,
      height: height - PAD.top - PAD.bottom,
    })
  );
}

function path(points, x, y, onlyMarked) {
  let [text, joined] = ["", false];
  for (const point of points) {
    const drawn = point.marked || !onlyMarked;
    // A zero-length stroke keeps a lone sample visible.
    if (drawn)
      text += `${joined ? "L" : "M"}${x.to(point.x).toFixed(1)},${y.to(point.y).toFixed(1)}${joined ? "" : "h0"}`;
    joined = drawn;
  }
  return text;
}

function axes(x, y, width, height) {
  const least = (x.high - x.low) / Math.max(2, width / (x.high - x.low < 2 * SECOND ? 190 : 130));
  const day = TIME_STEPS.at(-1) * SECOND;
  const step =
    least < SECOND
      ? Math.max(1, roundStep(least))
      : (TIME_STEPS.find((s) => s * SECOND >= least) ??
          roundStep(least / day) * TIME_STEPS.at(-1)) * SECOND;
  const timeLabel = (time, i) => {
    const [date, clock = ""] = moment(time).split(" ");
    const shown = clock.slice(0, step < SECOND ? 12 : step < 60 * SECOND ? 8 : 5);
    if (secondsSinceStart(time)) return secondsSinceStart(time);
    return step >= day || time % day === 0
      ? date
      : i === 0 && x.high - x.low < day
        ? `${date} ${shown}`
        : shown;
  };
  const valueLabel = (value) =>
    Math.abs(value) >= 1e6 ? value.toExponential(1) : String(+value.toPrecision(6));
  return svg(
    "g.axes",
    ticks(y, roundStep((y.high - y.low) / 5)).map((value) => [
      svg("line", { x1: PAD.left, x2: width - PAD.right, y1: y.to(value), y2: y.to(value) }),
      svg("text", { x: PAD.left - 8, y: y.to(value) + 4, "text-anchor": "end" }, valueLabel(value)),
    ]),
    ticks(x, step)
      .filter((time) => x.to(time) < width - 36)
      .map((time, i) => [
        svg("line", { x1: x.to(time), x2: x.to(time), y1: PAD.top, y2: height - PAD.bottom + 4 }),
        svg(
          "text",
          {
            x: Math.max(3.5 * timeLabel(time, i).length, x.to(time)),
            y: height - 6,
            "text-anchor": "middle",
          },
          timeLabel(time, i),
        ),
      ]),
  );
}

function secondsSinceStart(time) {
  return Math.abs(time) < EARLIEST_DATE ? `${+(time / SECOND).toFixed(6)} s` : null;
}

function roundStep(least) {
  const power = 10 ** Math.floor(Math.log10(least));
  return [1, 2, 5, 10].find((factor) => factor * power >= least) * power;
}

function ticks({ low, high }, step) {
  const first = Math.ceil(low / step);
  const length = Math.min(50, Math.floor(high / step) - first + 1) || 0;
  return Array.from({ length }, (_, i) => (first + i) * step);
}
