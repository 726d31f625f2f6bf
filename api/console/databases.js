// The databases page: pausing, the pools, and why reads stay on the primary.

import { get } from "./api.js";
import { bar, byId, control, element, link, note, pill, update } from "./dom.js";
import { count, duration, flagged, percent, quantile, rate, words } from "./format.js";
import { Growth } from "./growth.js";
import { pauseOf } from "./health.js";
import { Listing, fromList } from "./listing.js";
import { pause, reconnect, resume } from "./operations.js";
import { Table } from "./table.js";

const poolKey = (pool) => JSON.stringify([pool.backend, pool.database, pool.dbname, pool.user]);
const growth = new Growth(poolKey);
let pools = [];
let databases = [];
let listedNames = null;

const figure = (title, field, format = count) => ({ title, sort: `-${field}`, kind: "number", cell: (row) => format(row[field]) });
const waiting = figure("Waiting", "waiting", (total) => flagged(total, "warn"));

const databaseListing = new Listing(byId("database-table"), {
  label: "Databases",
  fetch: fromList(() => databases, (database) => database.name),
  key: (database) => database.name,
  empty: "No database matches. One appears when a client connects.",
  sort: "name",
  columns: [
    { title: "Database", sort: "name", kind: "text", cell: ({ name }) => link("clients", { database: name }, element("b", {}, name)) },
    { title: "State", sort: "state", kind: "state", cell: ({ state }) => pill(state, state === "running" ? "" : "warn") },
    figure("Clients", "clients"),
    waiting,
    figure("Servers", "servers"),
    figure("Transactions/s", "rate", rate),
    {
      title: "",
      kind: "buttons",
      cell: ({ name, state }) => [
        control("Pause", () => pause(name), state !== "running"),
        control("Resume", () => resume(name), state === "running"),
        control("Reconnect", () => reconnect(name)),
      ],
    },
  ],
});

function usage({ busy, idle_servers: idle, servers, size }) {
  const whole = Math.max(size, servers, 1);
  return [bar(["first", busy / whole], ["spare", idle / whole]), `${busy} busy, ${idle} idle of ${size}`];
}

const poolListing = new Listing(byId("pool-table"), {
  label: "Pools",
  fetch: fromList(() => pools, (pool) => `${pool.name} ${pool.backend}`),
  key: poolKey,
  empty: "No pool matches.",
  sort: "name",
  columns: [
    { title: "Pool", sort: "name", kind: "text", cell: (pool) => [element("b", {}, pool.name), note(`${pool.backend} · ${pool.mode} mode`)] },
    { title: "Servers", sort: "-busy", kind: "gauge", cell: usage },
    figure("Clients", "clients"),
    waiting,
    figure("Longest wait", "longest_wait", duration),
    figure("Pinned", "pinned", (total) => flagged(total, "note")),
    figure("Transactions/s", "rate", rate),
    figure("Query p95", "query95", duration),
    figure("Errors", "errors"),
  ],
});

const readTable = new Table(byId("read-table"), {
  label: "Why transactions stayed on the primary",
  key: (row) => row.reason,
  empty: "None has stayed on the primary.",
  sort: "-total",
  columns: [
    { title: "Stayed on the primary for", sort: "reason", kind: "text", cell: (row) => words(row.reason) },
    { title: "Share", kind: "gauge", cell: (row) => [bar(["first", row.share]), percent(row.share)] },
    figure("Transactions", "total"),
  ],
});

function showReads({ standby_reads: reads, on_primary: reasons }) {
  const whole = Object.values(reasons).reduce((sum, total) => sum + total, reads);
  byId("reads").hidden = whole === 0;
  update(byId("read-share"), `${count(reads)} of ${count(whole)} transactions (${percent(reads / whole)}) ran on a standby`);
  readTable.show(Object.entries(reasons).filter(([, total]) => total).map(([reason, total]) => ({ reason, total, share: total / whole })));
}

function sumByDatabase(stats) {
  const groups = Map.groupBy(pools, (pool) => pool.database);
  const names = new Set([...groups.keys(), ...listedNames, ...stats.paused, ...stats.resumed]);
  names.delete("*");
  return [...names].map((name) => {
    const sum = (field) => (groups.get(name) ?? []).reduce((total, pool) => total + (pool[field] ?? 0), 0);
    const sums = ["clients", "waiting", "servers", "rate"].map((field) => [field, sum(field)]);
    return { name, state: pauseOf(name, stats), ...Object.fromEntries(sums) };
  });
}

byId("pause-all").onclick = () => pause(null);
byId("resume-all").onclick = () => resume(null);

export function enter(parameters) {
  listedNames = null;
  databaseListing.enter(parameters);
}

export async function refresh({ stats }) {
  const latest = await get("pools", { limit: 5000 });
  listedNames ??= Object.keys((await get("config")).databases);
  pools = growth.follow(latest, stats.uptime).map((pool) => ({
    ...pool,
    name: `${pool.user}@${pool.database}`,
    busy: pool.servers - pool.idle_servers,
    rate: pool.perSecond("transactions"),
    query95: pool.before && quantile(pool.query_time, pool.before.query_time, 0.95),
  }));
  databases = sumByDatabase(stats);
  byId("pause-all").disabled = stats.paused.includes("*");
  byId("resume-all").disabled = stats.paused.length + stats.resumed.length === 0;
  showReads(stats);
  await Promise.all([databaseListing.refresh(), poolListing.refresh()]);
}
