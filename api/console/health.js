// Whether all is well, and if not, why and what to do.

import { get } from "./api.js";
import { control, element, link, sql } from "./dom.js";
import { words } from "./format.js";
import { disconnect, enable, resume } from "./operations.js";

const HEADLINES = {
  backend_down: "PostgreSQL cannot be reached",
  backend_unchecked: "PostgreSQL refuses to be checked",
  no_primary: "There is no primary",
  no_standby: "There is no standby",
  split_brain: "Two servers claim to be primary",
  standby_lagging: "A standby is behind",
  pool_saturated: "A pool is exhausted",
  clients_blocked: "Clients wait for a lock",
  clients_waiting: "Clients wait for a server",
  idle_in_transaction: "A transaction has been left open",
  not_accepting: "New clients are not being accepted",
  listen_overflows: "Connections are being dropped",
  workers_crashed: "A worker has died",
  lookups_fail: "Users cannot be looked up",
  empty_wakeups: "Workers wake for nothing",
  pinned_clients: "Clients are pinned",
  exceeds_max_connections: "The pools can fill the server",
  too_few_descriptors: "The limit on open files is too low",
};
const RANKS = { critical: 0, warning: 1, info: 2 };

// "running", "pausing" (it is not quiet yet) or "paused".
export function pauseOf(database, { paused, pausing, resumed }) {
  if (pausing.includes("*") || pausing.includes(database)) return "pausing";
  const isPaused = resumed.length > 0 ? !resumed.includes(database) : paused.includes("*") || paused.includes(database);
  return isPaused ? "paused" : "running";
}

function ofFinding({ code, severity, summary, remedy, setting, query, client_id: id, application_name: name }) {
  const isToEnd = id != null && ["idle_in_transaction", "clients_blocked"].includes(code);
  return {
    severity,
    headline: HEADLINES[code] ?? words(code).replace(/^./, (first) => first.toUpperCase()),
    summary,
    remedy,
    query,
    steps: [
      isToEnd && link("clients", { search: id }, "See the client"),
      !isToEnd && name && link("applications", { search: name }, "See the application"),
      setting && element("a", { href: `#settings/${encodeURIComponent(setting)}` }, element("code", {}, setting)),
      isToEnd && control("Disconnect it", () => disconnect(id)),
    ],
  };
}

function ofPauses({ paused, pausing, resumed }) {
  const problem = (label, name, summary, more = []) => ({
    severity: "warning",
    label,
    headline: `${label}: ${name === "*" ? "all databases" : name}`,
    summary,
    steps: [...more, control("Resume", () => resume(name === "*" ? null : name))],
  });
  const held = "New transactions wait, and fail after pool.wait_timeout.";
  const blockers = link("clients", { sort: "-transaction_age" }, "See who holds it up");
  const settled = pausing.includes("*") ? [] : resumed.length > 0 ? ["*"] : paused.filter((name) => !pausing.includes(name));
  return [
    ...pausing.map((name) => problem("Pausing", name, "It is not quiet yet: transactions are still open.", [blockers])),
    ...settled.map((name) => problem("Paused", name, resumed.length ? `Only ${resumed.join(", ")} runs. ${held}` : held)),
  ];
}

const ofShutout = (shutout) => ({
  severity: "warning",
  headline: `Disabled: ${shutout.kind} ${shutout.name}`,
  summary: "Its new clients are refused.",
  steps: [control("Enable", () => enable(shutout))],
});

async function readiness() {
  try {
    await get("/readyz");
    return [];
  } catch (error) {
    if (error.status !== 503) throw error;
    return [{ severity: "critical", headline: "New clients are not being served", summary: `${error.message}.` }];
  }
}

// What every page is given. `problems` are {severity, headline, summary, remedy, query, steps}, the worst first.
export async function readHealth() {
  const [stats, advice, disabled, unready] = await Promise.all([get("stats"), get("advice"), get("disabled"), readiness()]);
  const problems = [...unready, ...ofPauses(stats), ...advice.map(ofFinding), ...disabled.map(ofShutout)];
  return { stats, disabled, problems: problems.toSorted((a, b) => RANKS[a.severity] - RANKS[b.severity]) };
}

// A word for the header, and its tone.
export function inAWord([worst]) {
  if (!worst || worst.severity === "info") return ["Healthy", "good"];
  return [worst.label ?? { critical: "Trouble", warning: "Warning" }[worst.severity], worst.severity];
}

export const describeProblem = ({ severity, headline, summary, remedy, query, steps = [] }) =>
  element("div", { class: `finding ${severity}` },
    element("h2", {}, headline),
    element("p", {}, summary),
    sql(query),
    remedy && element("p", {}, element("b", {}, "What to do: "), remedy),
    steps.some(Boolean) && element("p", { class: "steps" }, steps));
