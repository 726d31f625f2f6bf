// The first page: how things stand, and what has happened.

import { get } from "./api.js";
import { byId, element, link, note, pill, update } from "./dom.js";
import { kindOf, what, when, who } from "./events.js";
import { clock, count, duration, plural, quantile, rate, words } from "./format.js";
import { Growth } from "./growth.js";
import { describeProblem, inAWord } from "./health.js";
import { Past } from "./past.js";
import { Table } from "./table.js";

const MOST_PROBLEMS = 20;
const MOST_EVENTS = 8;

const growth = new Growth(() => "all");
let needsDatabases = true;

const past = new Past(byId("past"), [
  {
    title: "Statements per second",
    format: rate,
    least: 10,
    series: [
      { key: "queries_per_second", label: "all", tone: "first" },
      { key: "errors_per_second", label: "failed", tone: "bad", plain: true },
    ],
  },
  {
    title: "Time on the server",
    format: duration,
    least: 0.001,
    series: [
      { key: "query_mean_seconds", label: "mean", tone: "first" },
      { key: "query_p99_seconds", label: "p99", tone: "third", plain: true },
    ],
  },
  {
    title: "Wait for a server",
    format: duration,
    least: 0.001,
    series: [
      { key: "wait_mean_seconds", label: "mean", tone: "first" },
      { key: "wait_p99_seconds", label: "p99", tone: "third", plain: true },
      { key: "longest_wait", label: "longest", tone: "second", plain: true },
    ],
  },
  {
    title: "Clients and servers",
    format: rate,
    least: 4,
    series: [
      { key: "busy_servers", label: "busy servers", tone: "first" },
      { key: "waiting", label: "waiting", tone: "third", plain: true },
      { key: "clients", label: "clients", tone: "second", plain: true },
    ],
  },
], { byDatabase: true });

const backendTable = new Table(byId("backends"), {
  label: "Backends",
  key: (backend) => backend.name,
  empty: "No backends are set.",
  columns: [
    {
      title: "Node",
      sort: "name",
      kind: "text prose",
      cell: (node) => [
        element("b", {}, node.name),
        node.other_poolers > 0 && note(`shared with ${plural(node.other_poolers, "other pooler")}`),
        node.trouble && element("p", { class: "error" }, node.trouble),
      ],
    },
    { title: "State", sort: "state", cell: (node) => pill(node.state, { up: "good", down: "bad" }[node.state]) },
    { title: "Role", sort: "role", cell: (node) => (node.role === "superseded" ? pill(node.role, "bad") : node.role) },
    { title: "Lag", sort: "-lag", kind: "number", cell: (node) => duration(node.lag) },
    {
      title: "Servers",
      sort: "-servers",
      kind: "number",
      cell: (node) => [count(node.servers), node.servers_limit != null && ` of ${count(node.servers_limit)}`, node.reads > 0 && note(plural(node.reads, "read"))],
    },
  ],
});

function showTiles(stats) {
  const [{ before, perSecond }] = growth.follow([stats], stats.uptime);
  const { clients, servers, workers, notifications } = stats;
  const p95 = (name) => duration(before && quantile(stats[name], before[name], 0.95));
  const tiles = [
    ["Transactions/s", rate(perSecond("transactions")), `${count(stats.transactions)} in all`],
    ["Query time, p95", p95("query_time"), plural(stats.errors, "error")],
    ["Wait, p95", p95("wait_time"), `${count(stats.wait_timeouts)} timed out`],
    ["Clients", count(clients.total), `${count(clients.waiting)} waiting, ${count(clients.pinned)} pinned`],
    ["Servers", count(servers.total), `${count(servers.idle)} idle`],
    ["Workers", count(workers.total), `${count(workers.spare)} spare, ${count(workers.crashed)} crashed`],
  ];
  if (notifications.listeners || notifications.deliveries) {
    const backlog = `${count(Math.ceil(notifications.backlog_bytes / 1024))} kB waiting`;
    const more = `${plural(notifications.channels, "channel")}, ${count(notifications.deliveries)} delivered, ${backlog}`;
    tiles.push(["Listeners", count(notifications.listeners), more]);
  }
  if (stats.standby_reads) {
    tiles.push(["Standby reads/s", rate(perSecond("standby_reads")), link("databases", {}, `${count(stats.standby_reads)} in all`)]);
  }
  update(byId("tiles"), tiles.map(([name, figure, more]) =>
    element("div", { class: "card" }, element("dt", {}, name), element("dd", {}, element("b", {}, figure), more))));
}

function allIsWell([trouble]) {
  return {
    severity: "good",
    headline: "All is well",
    summary: trouble
      ? ["The last trouble was at ", clock(trouble.last_time), ": ", link("events", { severity: "warning" }, words(trouble.kind)), "."]
      : "No trouble has been recorded.",
  };
}

function showVerdict(problems, troubles) {
  const [, tone] = inAWord(problems);
  const unshown = problems.length - MOST_PROBLEMS;
  byId("advice").className = `card verdict ${tone}`;
  update(byId("advice"),
    [...(tone === "good" ? [allIsWell(troubles)] : []), ...problems.slice(0, MOST_PROBLEMS)].map(describeProblem),
    unshown > 0 && element("p", { class: "muted" }, `And ${count(unshown)} more, which pgherd status lists.`));
}

// Where there are too many, trouble is kept before routine.
function showTimeline(events) {
  const isRoutine = (event) => Number(event.severity === "info");
  const shown = new Set(events.toSorted((a, b) => isRoutine(a) - isRoutine(b)).slice(0, MOST_EVENTS));
  const items = events.filter((event) => shown.has(event)).map((event) =>
    element("li", {}, element("div", {}, when(event)), element("div", {}, element("p", { class: "who" }, kindOf(event), who(event)), what(event))));
  const unshown = events.length - items.length;
  update(byId("timeline"), items,
    unshown > 0 && element("li", { class: "muted" }, link("events", {}, `${count(unshown)} more`)),
    events.length === 0 && element("li", { class: "muted" }, "Nothing, in this period."));
}

export function enter() {
  needsDatabases = true;
}

export async function refresh({ stats, problems }) {
  const [events, troubles, backends, pools] = await Promise.all([
    past.refresh(),
    get("events", { severity: "warning", sort: "-last_time", limit: 1 }),
    get("backends"),
    needsDatabases && get("pools"),
  ]);
  if (pools) past.offerDatabases(pools.map((pool) => pool.database));
  if (pools?.length) needsDatabases = false;
  showVerdict(problems, troubles);
  showTiles(stats);
  showTimeline(events);
  backendTable.show(backends);
}
