// The statements page: where the time goes.

import { request } from "./api.js";
import { act, ask, facts, paragraph } from "./dialogs.js";
import { byId, element, link, note, sql } from "./dom.js";
import { count, duration, flagged, rate } from "./format.js";
import { Growth } from "./growth.js";
import { Listing } from "./listing.js";

const key = (row) => JSON.stringify([row.id, row.database, row.application_name]);
const growth = new Growth(key);
let uptime = 0;

async function fetch(query) {
  const { data, total } = await request("GET", "statements", { query });
  return { data: growth.follow(data, uptime), total };
}

const showDetails = (row) => ask({
  title: "Statement",
  content: facts(
    ["Text", sql(row.query)],
    ["Application", row.application_name],
    ["Database", row.database],
    ["Calls", `${count(row.calls)}, of which ${count(row.errors)} failed; the last ${duration(row.idle_for)} ago`],
    ["Rows", count(row.rows)],
    ["Time", `${duration(row.total_seconds)} in all, after ${duration(row.wait_seconds)} of waiting for a server`],
    ["Each call", ["mean", "p50", "p95", "p99", "max"].map((name) => `${name} ${duration(row[`${name}_seconds`])}`).join(", ")],
  ),
});

const figure = (title, field, format) => ({ title, sort: `-${field}`, kind: "number", cell: (row) => format(row[field]) });
const now = (row) => (row.perSecond("calls") ? `${rate(row.perSecond("calls"))}/s now` : `${duration(Math.ceil(row.idle_for))} ago`);

const listing = new Listing(byId("statement-table"), {
  label: "Statements",
  fetch,
  key,
  empty: "No statement matches.",
  sort: "-total_seconds",
  columns: [
    {
      title: "Statement",
      sort: "query",
      kind: "text",
      cell: (row) => element("button", { class: "opener tall", title: "Show it whole", click: () => showDetails(row) }, sql(row.query)),
    },
    {
      title: "Application",
      sort: "application_name",
      cell: ({ application_name: name, database }) =>
        [name ? link("clients", { application_name: name }, name) : "–", note(database)],
    },
    { title: "Calls", sort: "-calls", kind: "number", cell: (row) => [count(row.calls), note(now(row))] },
    figure("Errors", "errors", (errors) => flagged(errors, "bad")),
    figure("Rows", "rows", rate),
    figure("Total time", "total_seconds", duration),
    figure("Waited", "wait_seconds", duration),
    figure("Mean", "mean_seconds", duration),
    figure("p99", "p99_seconds", duration),
  ],
});

byId("reset-statements").onclick = async () => {
  const content = paragraph("The counts of all statements begin again, for everyone who watches this pooler.");
  if (!(await ask({ title: "Reset the counts?", verb: "Reset", content }))) return;
  await act("reset", async () => {
    await request("DELETE", "statements");
    return "The counts are reset.";
  });
};

export const enter = (parameters) => listing.enter(parameters);

export function refresh({ stats }) {
  uptime = stats.uptime;
  return listing.refresh();
}
