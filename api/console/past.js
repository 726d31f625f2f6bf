// Charts of the pooler's own history, with a choice of period and, if wanted, of database.

import { get } from "./api.js";
import { Chart } from "./chart.js";
import { element, update } from "./dom.js";
import { settingValue, words } from "./format.js";

// In seconds: how long, and the length of a sample.
const PERIODS = { "5 min": [300, 2], "1 h": [3600, 20], "6 h": [21600, 120], "24 h": [86400, 600] };
const LEAST_SPAN_MS = 60000;
const MOST_EVENTS = 300;
const SLOWEST_REFRESH_SECONDS = 10;

function labelOf({ kind, differences: [first, second] }) {
  return first && !second ? `${first.key} = ${settingValue(first.new)}`.slice(0, 40) : words(kind);
}

const markOf = (event) => ({
  time: Date.parse(event.time),
  until: Date.parse(event.last_time),
  tone: event.severity,
  label: labelOf(event),
  message: event.message,
  href: `#events?${new URLSearchParams({ kind: event.kind })}`,
});

export class Past {
  constructor(parent, charts, { byDatabase = false } = {}) {
    Object.assign(this, { period: "5 min", loaded: null });
    this.periods = element("div", { class: "choices", role: "group", "aria-label": "Period" });
    this.database = element("select", { "aria-label": "Database", hidden: !byDatabase, change: () => this.choose(this.period) });
    const grid = element("div", { class: "charts" });
    parent.append(element("div", { class: "card-head" }, element("h2", {}, "History"), this.database, this.periods), grid);
    this.charts = charts.map((options) => new Chart(grid, options));
  }

  choose(period) {
    this.period = period;
    dispatchEvent(new Event("outdated"));
  }

  offerDatabases(names) {
    const chosen = this.database.value;
    const options = [...new Set(["", chosen, ...names])].toSorted();
    update(this.database, options.map((name) => element("option", { value: name }, name || "all databases")));
    this.database.value = chosen;
  }

  // Gives the events of the period.
  async refresh() {
    const [since, step] = PERIODS[this.period];
    const database = this.database.value;
    update(this.periods, Object.keys(PERIODS).map((name) =>
      element("button", { class: "small", "aria-pressed": String(name === this.period), click: () => this.choose(name) }, name)));

    const { loaded } = this;
    const isFresh = loaded?.since === since && loaded.database === database &&
      performance.now() - loaded.at < 1000 * Math.min(step / 4, SLOWEST_REFRESH_SECONDS);
    const [samples, events] = await Promise.all([
      isFresh ? loaded.samples : get("history", { since, step, database }),
      get("events", { since, limit: MOST_EVENTS }),
    ]);
    if (!isFresh) this.loaded = { since, database, samples, at: performance.now() };

    // By the pooler's clock, which the browser's may differ from.
    const points = samples.map((sample) => ({ ...sample, time: Date.parse(sample.time) }));
    const last = points.at(-1);
    const end = Math.max(
      last ? last.time + 1000 * last.seconds : 0,
      events[0] ? Date.parse(events[0].time) + 1000 * events[0].age : 0,
    ) || Date.now();
    const start = Math.max(end - 1000 * since, Math.min(points[0]?.time ?? end, end - LEAST_SPAN_MS));
    const marks = events.filter((event) => !database || [null, database].includes(event.database)).map(markOf);
    for (const chart of this.charts) chart.show({ points, marks, start, end, step: 1000 * step });
    return events;
  }
}
