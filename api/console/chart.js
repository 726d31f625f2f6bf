// A live line chart, with changes of settings marked on it.

import { element, legendItem, shape, update } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 150;
const MARGIN = { left: 50, right: 8, top: 20, bottom: 20 };
const SPANS_MS = [30000, 60000, 120000, 300000];
const LONGEST_JOINED_GAP_MS = 5000;
const LABEL_CHARACTER_WIDTH = 6;

export const HISTORY_MS = SPANS_MS.at(-1);

// The least round number that is no less than `value`, and whose half is round too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.9999);
}

// Split points into the runs that a line may join.
function runs(points, key) {
  const found = [];
  let previous = null;
  for (const point of points) {
    if (point[key] == null) {
      previous = null;
      continue;
    }
    if (!previous || point.time - previous.time > LONGEST_JOINED_GAP_MS) found.push([]);
    found.at(-1).push(point);
    previous = point;
  }
  return found;
}

export class Chart {
  // `series` is a list of {key, label, tone, plain}, where `plain` leaves a line unshaded.
  // `least` is the smallest top of the scale.
  constructor(parent, { title, series, format, least }) {
    Object.assign(this, { title, series, format, least, points: [], marks: [], pointerX: null });
    this.legend = element("ul", { class: "legend" });
    this.canvas = shape("svg", {
      height: HEIGHT,
      role: "img",
      "aria-label": `${title}, over time`,
      pointermove: (event) => this.point(event.clientX - this.canvas.getBoundingClientRect().left),
      pointerleave: () => this.point(null),
    });
    parent.append(element("section", { class: "card chart" }, element("h2", {}, title), this.legend, this.canvas));
    new ResizeObserver(() => this.draw()).observe(this.canvas.parentNode);
  }

  show(points, marks) {
    Object.assign(this, { points, marks });
    this.draw();
  }

  point(pointerX) {
    this.pointerX = pointerX;
    this.draw();
  }

  draw() {
    const width = this.canvas.getBoundingClientRect().width;
    if (width === 0) return;
    const now = this.points.at(-1)?.time ?? Date.now();
    const span = SPANS_MS.find((span) => span >= now - (this.points[0]?.time ?? now)) ?? HISTORY_MS;
    const values = this.points.flatMap((point) => this.series.map(({ key }) => point[key] ?? 0));
    const top = roundUp(Math.max(this.least, ...values));
    const right = width - MARGIN.right;
    const floor = HEIGHT - MARGIN.bottom;
    const scale = {
      right,
      floor,
      x: (time) => right - ((now - time) / span) * (right - MARGIN.left),
      y: (value) => floor - (value / top) * (floor - MARGIN.top),
    };

    const distance = (point) => Math.abs(scale.x(point.time) - this.pointerX);
    const chosen = this.pointerX == null ? null : this.points.toSorted((a, b) => distance(a) - distance(b))[0];
    this.canvas.replaceChildren(
      ...this.axes(scale, top, span),
      ...this.series.toReversed().flatMap((series) => this.lines(scale, series)),
      ...this.flags(scale, this.marks.filter((mark) => mark.time >= now - span)),
      ...(chosen ? [this.rule(scale, chosen.time, "cursor")] : []),
    );
    const shown = chosen ?? this.points.at(-1) ?? {};
    update(
      this.legend,
      this.series.map(({ key, label, tone }) => legendItem(tone, label, element("b", {}, this.format(shown[key])))),
      chosen && element("li", {}, clock(chosen.time)),
    );
  }

  axes({ y, right }, top, span) {
    const levels = [0, top / 2, top].flatMap((value) => [
      shape("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: MARGIN.left - 7, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
    ]);
    const start = span < 60000 ? `${span / 1000} s ago` : `${span / 60000} min ago`;
    return [
      ...levels,
      shape("text", { x: MARGIN.left, y: HEIGHT - 3 }, start),
      shape("text", { x: right, y: HEIGHT - 3, "text-anchor": "end" }, "now"),
    ];
  }

  lines({ x, y, floor }, { key, tone, plain }) {
    return runs(this.points, key).flatMap((run) => {
      const corners = run.map((point) => `${x(point.time).toFixed(1)},${y(point[key]).toFixed(1)}`);
      const path = `M${corners[0]}L${corners.join("L")}`;
      return [
        ...(plain ? [] : [shape("path", { class: `area ${tone}`, d: `${path}V${floor}H${x(run[0].time)}Z` })]),
        shape("path", { class: `line ${tone}`, d: path }),
      ];
    });
  }

  rule({ x, floor }, time, kind) {
    return shape("line", { class: kind, x1: x(time), x2: x(time), y1: MARGIN.top - 5, y2: floor });
  }

  // The newest marks get the room for labels; the others tell theirs when pointed at.
  flags(scale, marks) {
    let free = scale.right;
    return marks.toSorted((a, b) => b.time - a.time).map(({ time, label }) => {
      const width = label.length * LABEL_CHARACTER_WIDTH;
      const end = Math.min(Math.max(scale.x(time) + width / 2, width), scale.right);
      const fits = end <= free;
      if (fits) free = end - width - 8;
      const text = fits && shape("text", { x: end, y: 10, "text-anchor": "end" }, label);
      return shape("g", { class: "mark" }, shape("title", {}, label), this.rule(scale, time, "change"), text);
    });
  }
}
