// The overview page: headline figures, advice, charts, the herd, backends and pools.

import { get, request } from "./api.js";
import { Chart, HISTORY_MS } from "./chart.js";
import { Table, act, byId, element, pill, update } from "./dom.js";
import { describeDifference } from "./fields.js";
import { clock, count, duration, quantile, rate, settingValue } from "./format.js";
import { showHerd } from "./herd.js";

const MOST_POOLS = 100;
const MOST_CHANGES = 3;
const SHORTEST_INTERVAL_SECONDS = 0.5;

const charts = [
  {
    title: "Throughput, per second",
    format: rate,
    least: 10,
    series: [
      { key: "queries", label: "queries", tone: "first" },
      { key: "transactions", label: "transactions", tone: "second" },
    ],
  },
  {
    title: "Wait for a server",
    format: duration,
    least: 0.001,
    series: [
      { key: "wait50", label: "p50", tone: "second" },
      { key: "wait95", label: "p95", tone: "first", plain: true },
      { key: "wait99", label: "p99", tone: "third", plain: true },
    ],
  },
  {
    title: "Wake-ups per accept",
    format: rate,
    least: 2,
    series: [{ key: "wakeups", label: "wake-ups", tone: "third" }],
  },
  {
    title: "Queue depth",
    format: rate,
    least: 4,
    series: [
      { key: "waiting", label: "for a server", tone: "first" },
      { key: "queued", label: "to be accepted", tone: "second" },
    ],
  },
].map((options) => new Chart(byId("charts"), options));

function usage(pool) {
  const bar = element("span", { class: "bar" }, element("i", { class: "first" }), element("i", { class: "spare" }));
  const busy = pool.servers - pool.idle_servers;
  const whole = Math.max(pool.size, pool.servers, 1);
  bar.children[0].style.width = `${(100 * busy) / whole}%`;
  bar.children[1].style.width = `${(100 * pool.idle_servers) / whole}%`;
  return [bar, `${busy} busy, ${pool.idle_servers} idle of ${pool.size}`];
}

const poolKey = (pool) => JSON.stringify([pool.backend, pool.database, pool.dbname, pool.user]);
const flagged = (value, tone) => (value ? pill(count(value), tone) : "0");

const poolTable = new Table(byId("pools"), {
  label: "Pools",
  key: poolKey,
  empty: "No pools yet. One appears when a client connects.",
  columns: [
    { title: "Database", cell: (pool) => [element("b", {}, pool.database), pool.paused && pill("paused", "warn")] },
    { title: "User", cell: (pool) => pool.user },
    { title: "Servers", cell: usage },
    { title: "Clients", numeric: true, cell: (pool) => count(pool.clients) },
    { title: "Waiting", numeric: true, cell: (pool) => flagged(pool.waiting, "warn") },
    { title: "Pinned", numeric: true, cell: (pool) => flagged(pool.pinned, "note") },
    { title: "Transactions/s", numeric: true, cell: (pool) => rate(pool.rate) },
    { title: "Query p95", numeric: true, cell: (pool) => duration(pool.query95) },
    { title: "Errors", numeric: true, cell: (pool) => count(pool.errors) },
    { title: "Backend", numeric: true, cell: (pool) => pool.backend },
    { title: "Mode", numeric: true, cell: (pool) => pool.mode },
  ],
});

const backendTable = new Table(byId("backends"), {
  label: "Backends",
  key: (backend) => backend.name,
  empty: "No backends are set.",
  columns: [
    {
      title: "Node",
      cell: (node) => [element("b", {}, node.name), node.trouble && element("p", { class: "error" }, node.trouble)],
    },
    { title: "State", cell: (node) => pill(node.state, { up: "good", down: "bad" }[node.state]) },
    { title: "Role", cell: (node) => (node.role === "superseded" ? pill(node.role, "bad") : node.role) },
    { title: "Lag", numeric: true, cell: (node) => duration(node.lag) },
    { title: "Servers", numeric: true, cell: (node) => count(node.servers) },
  ],
});

let points = [];
let lastStats = null;
let lastPools = { uptime: 0, byKey: new Map() };

// Add a point to the charts. This goes on while another page is shown.
export function record(stats) {
  if (lastStats && stats.uptime < lastStats.uptime) lastStats = null;
  const before = lastStats;
  const seconds = stats.uptime - before?.uptime;
  if (seconds < SHORTEST_INTERVAL_SECONDS) return;
  lastStats = stats;
  if (!before) return;
  const time = Date.now();
  const accepted = stats.accept.accepted - before.accept.accepted;
  points = points.filter((point) => point.time > time - HISTORY_MS);
  points.push({
    time,
    queries: (stats.queries - before.queries) / seconds,
    transactions: (stats.transactions - before.transactions) / seconds,
    wait50: quantile(stats.wait_time, before.wait_time, 0.5),
    wait95: quantile(stats.wait_time, before.wait_time, 0.95),
    wait99: quantile(stats.wait_time, before.wait_time, 0.99),
    query95: quantile(stats.query_time, before.query_time, 0.95),
    accepted: accepted / seconds,
    wakeups: accepted > 0 ? (stats.accept.wakeups - before.accept.wakeups) / accepted : null,
    waiting: stats.clients.waiting,
    queued: stats.listen.queued,
  });
}

function showTiles(stats) {
  const latest = points.at(-1) ?? {};
  const { clients, servers, workers, notifications } = stats;
  const tiles = [
    ["Transactions/s", rate(latest.transactions), `${count(stats.transactions)} in all`],
    ["Query time, p95", duration(latest.query95), `${count(stats.errors)} errors`],
    ["Connections/s", rate(latest.accepted), `${count(stats.accept.accepted)} accepted`],
    ["Clients", count(clients.total), `${count(clients.waiting)} waiting, ${count(clients.pinned)} pinned`],
    ["Servers", count(servers.total), `${count(servers.idle)} idle`],
    ["Workers", count(workers.total), `${count(workers.spare)} spare, ${count(workers.crashed)} crashed`],
  ];
  if (notifications.listeners || notifications.deliveries) {
    const backlog = `${count(Math.ceil(notifications.backlog_bytes / 1024))} kB waiting`;
    const note = `${count(notifications.channels)} channels, ${count(notifications.deliveries)} delivered, ${backlog}`;
    tiles.push(["Listeners", count(notifications.listeners), note]);
  }
  update(byId("tiles"), tiles.map(([name, figure, note]) =>
    element("div", { class: "card" }, element("dt", {}, name), element("dd", {}, element("b", {}, figure), note))));
}

function showAdvice(findings) {
  update(byId("advice"), findings.map((finding) =>
    element("div", { class: `card finding ${finding.severity}` },
      pill(finding.severity, { info: "note", warning: "warn", critical: "bad" }[finding.severity]),
      element("p", {}, element("b", {}, finding.summary), " ", finding.remedy),
      finding.setting && element("a", { href: `#settings/${encodeURIComponent(finding.setting)}` }, finding.setting))));
}

function showPools({ data: pools, total }, stats) {
  const seconds = stats.uptime - lastPools.uptime;
  for (const pool of pools) {
    const before = lastPools.byKey.get(poolKey(pool));
    if (!before || seconds <= 0) continue;
    pool.rate = (pool.transactions - before.transactions) / seconds;
    pool.query95 = quantile(pool.query_time, before.query_time, 0.95);
  }
  lastPools = { uptime: stats.uptime, byKey: new Map(pools.map((pool) => [poolKey(pool), pool])) };
  poolTable.show(pools);
  byId("pool-count").textContent = total > pools.length ? `The first ${pools.length} of ${count(total)}` : "";
}

const strategy = byId("strategy");

export function offerStrategies(names) {
  strategy.replaceChildren(...names.map((name) => element("option", { value: name }, name)));
}

function showStrategy({ strategy: name, effective }) {
  if (![...strategy.options].some((option) => option.value === name)) {
    strategy.append(element("option", { value: name }, name));
  }
  for (const option of strategy.options) {
    update(option, option.value === name && effective !== name ? `${name} (${effective})` : option.value);
  }
  if (strategy.dataset.shown !== name) strategy.value = strategy.dataset.shown = name;
}

strategy.addEventListener("change", async () => {
  const body = { accept: { strategy: strategy.value } };
  await act(() => request("PATCH", "config", { body }), `Accepting by ${strategy.value}.`);
  delete strategy.dataset.shown;
});

// Marks are placed by their age, because the pooler's clock and the browser's may differ.
function marksOf(changes) {
  return changes.map(({ age, differences }) => ({
    time: Date.now() - 1000 * age,
    label: differences.length > 1
      ? `${differences.length} settings`
      : `${differences[0].key} = ${settingValue(differences[0].new)}`.slice(0, 40),
  }));
}

function showChanges(changes) {
  const lines = changes.flatMap(({ time, differences }) => differences.slice(0, MOST_CHANGES).map((each) =>
    element("li", {}, element("time", { class: "muted" }, clock(time)), describeDifference(each))));
  const none = element("li", { class: "muted" }, "The settings are as they were at the start.");
  update(byId("latest-changes"), lines.length ? lines.slice(0, MOST_CHANGES) : none);
}

export async function refresh(stats) {
  const [workers, pools, backends, advice, changes] = await Promise.all([
    get("workers", { limit: 5000 }),
    request("GET", "pools", { query: { limit: MOST_POOLS } }),
    get("backends"),
    get("advice"),
    get("changes"),
  ]);
  showTiles(stats);
  showAdvice(advice);
  for (const chart of charts) chart.show(points, marksOf(changes));
  showHerd(workers);
  showStrategy(stats.accept);
  backendTable.show(backends);
  showChanges(changes.slice(0, MOST_CHANGES));
  showPools(pools, stats);
}
