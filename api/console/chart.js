// A line chart over time, with events marked on it.

import { element, legendItem, shape, update } from "./dom.js";
import { clock } from "./format.js";

const HEIGHT = 150;
const MARGIN = { left: 50, right: 8, top: 20, bottom: 20 };
const SLOWEST_SAMPLES_MS = 12000;
const LABEL_CHARACTER_WIDTH = 6;
const MARK_WIDTH = 10; // for the pointer
const RANKS = { critical: 0, warning: 1, info: 2 };

// The least round number that is no less than `value`, and whose half is round too.
function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(value));
  return power * [1, 1.2, 1.6, 2, 3, 4, 6, 8, 10].find((step) => step * power >= value * 0.9999);
}

// Split points into the runs that a line may join.
function runs(points, key, step) {
  const found = [];
  let previous = null;
  for (const point of points) {
    if (point[key] == null) {
      previous = null;
      continue;
    }
    if (!previous || point.time - previous.time > Math.max(step, SLOWEST_SAMPLES_MS)) found.push([]);
    found.at(-1).push(point);
    previous = point;
  }
  return found;
}

export class Chart {
  // `series` is a list of {key, label, tone, plain}, where `plain` leaves a line unshaded.
  // `least` is the smallest top of the scale.
  constructor(parent, { title, series, format, least }) {
    Object.assign(this, { title, series, format, least, points: null, pointerX: null });
    this.instant = element("span", { class: "muted" });
    this.legend = element("ul", { class: "legend" });
    this.canvas = shape("svg", {
      height: HEIGHT,
      role: "group",
      "aria-label": `${title}, over time`,
      pointermove: (event) => this.point(event.clientX - this.canvas.getBoundingClientRect().left),
      pointerleave: () => this.point(null),
    });
    parent.append(element("section", { class: "card chart" }, element("h2", {}, title, this.instant), this.legend, this.canvas));
    new ResizeObserver(() => this.draw()).observe(this.canvas.parentNode);
  }

  // Times are in ms. A mark is {time, until, tone, label, message, href}.
  show({ points, marks, start, end, step }) {
    Object.assign(this, { points, marks, start, end, step });
    this.draw();
  }

  point(pointerX) {
    this.pointerX = pointerX;
    this.draw();
  }

  draw() {
    const width = this.canvas.getBoundingClientRect().width;
    if (width === 0 || !this.points) return;
    const { start, end } = this;
    const values = this.points.flatMap((point) => this.series.map(({ key }) => point[key] ?? 0));
    const top = roundUp(Math.max(this.least, ...values));
    const right = width - MARGIN.right;
    const floor = HEIGHT - MARGIN.bottom;
    const scale = {
      right,
      floor,
      x: (time) => right - ((end - Math.max(time, start)) / (end - start)) * (right - MARGIN.left),
      y: (value) => floor - (value / top) * (floor - MARGIN.top),
    };

    const distance = (point) => Math.abs(scale.x(point.time) - this.pointerX);
    const chosen = this.pointerX == null ? null : this.points.toSorted((a, b) => distance(a) - distance(b))[0];
    update(
      this.canvas,
      ...this.axes(scale, top),
      ...this.series.toReversed().flatMap((series) => this.lines(scale, series)),
      ...this.flags(scale),
      chosen && this.rule(scale, chosen.time, "cursor"),
    );
    update(this.instant, chosen && clock(chosen.time));
    const shown = chosen ?? this.points.at(-1) ?? {};
    update(
      this.legend,
      this.series.map(({ key, label, tone }) => legendItem(tone, label, element("b", {}, this.format(shown[key])))),
    );
  }

  axes({ y, right }, top) {
    const levels = [0, top / 2, top].flatMap((value) => [
      shape("line", { class: "grid", x1: MARGIN.left, x2: right, y1: y(value), y2: y(value) }),
      shape("text", { x: MARGIN.left - 7, y: y(value) + 4, "text-anchor": "end" }, this.format(value)),
    ]);
    return [
      ...levels,
      shape("text", { x: MARGIN.left, y: HEIGHT - 3 }, clock(this.start)),
      shape("text", { x: right, y: HEIGHT - 3, "text-anchor": "end" }, clock(this.end)),
    ];
  }

  lines({ x, y, floor }, { key, tone, plain }) {
    return runs(this.points, key, this.step).flatMap((run) => {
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

  // The worst and newest marks get the room for labels, and lie on top. The others tell theirs when pointed at.
  flags(scale) {
    const taken = [];
    const ranked = this.marks.toSorted((a, b) => RANKS[a.tone] - RANKS[b.tone] || b.time - a.time);
    return ranked.map(({ time, until, tone, label, message, href }) => {
      const x = scale.x(time);
      const width = label.length * LABEL_CHARACTER_WIDTH;
      const end = Math.min(Math.max(x + width / 2, width), scale.right);
      const fits = taken.every(([from, to]) => end < from || end - width > to);
      if (fits) taken.push([end - width - 8, end + 8]);
      return shape("a", { class: `mark ${tone}`, href, tabindex: -1 },
        shape("title", {}, `${clock(time)} ${label}: ${message}`),
        shape("rect", { class: "target", x: x - MARK_WIDTH / 2, width: MARK_WIDTH, y: 0, height: scale.floor }),
        shape("rect", { class: "extent", x, width: Math.max(scale.x(until) - x, 0), y: MARGIN.top - 6, height: 3 }),
        this.rule(scale, time, "event"),
        fits && shape("text", { x: end, y: 10, "text-anchor": "end" }, label));
    }).toReversed();
  }
}
