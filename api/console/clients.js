// The clients page: what each runs, who blocks it, and the means to stop it.

import { getPage } from "./api.js";
import { ask, facts } from "./dialogs.js";
import { byId, control, element, link, note, pill, sql } from "./dom.js";
import { duration, origin, plural, words } from "./format.js";
import { Listing } from "./listing.js";
import { cancel, disconnect, identify, isRunning } from "./operations.js";

const STATE_TONES = { active: "good", waiting: "warn", idle_in_transaction: "bad" };

function blocker({ server_pid: pid, client_id: id, application_name: name, user }) {
  const text = pid ? `${name || user || "process"} (${pid})` : "a prepared transaction";
  return id == null ? `${text}, outside this pooler` : link("clients", { search: id }, text);
}

const blockers = (client) => client.blocked_by.map((each, index) => [index > 0 && ", ", blocker(each)]);

function showDetails(client) {
  const content = facts(
    ...identify(client),
    ["Sent", client.query_age != null && `${duration(client.query_age)} ago`],
    ["Transaction", client.transaction_age != null && `open for ${duration(client.transaction_age)}`],
    ["Blocked by", blockers(client)],
    ["Pinned by", client.pinned_by.map(words).join(", ")],
    ["Listens to", client.channels > 0 && plural(client.channels, "channel")],
    ["On the primary", client.primary_reason && words(client.primary_reason)],
    ["Server pid", client.server_pid],
    ["Connected", `${duration(client.age)} ago, in ${client.mode} mode, ${client.tls ? "with" : "without"} TLS`],
    ["Id", `${client.id}, in worker ${client.worker}`],
  );
  content.onclick = (event) => event.target.closest("a") && content.closest("dialog").close();
  ask({ title: "Client", content });
}

const statement = (client) => [
  element("button", { class: "opener", title: "Show all of this client", click: () => showDetails(client) },
    sql(client.query ?? "–")),
  note(
    client.blocked_by.length > 0 && [pill("blocked", "bad"), " by ", blockers(client), " · "],
    client.pinned_by.map((cause) => [pill(words(cause), "note"), " "]),
    client.channels > 0 && `listens to ${plural(client.channels, "channel")} · `,
    client.primary_reason && `on the primary: ${words(client.primary_reason)} · `,
    client.query_age == null ? "no statement" : `sent ${duration(client.query_age)} ago`),
];

const listing = new Listing(byId("client-table"), {
  label: "Clients",
  fetch: getPage("clients"),
  key: (client) => client.id,
  empty: "No client matches.",
  sort: "-state",
  columns: [
    {
      title: "Application",
      sort: "application_name",
      cell: (client) => [element("b", {}, client.application_name || "–"), note(origin(client), client.tls && " · TLS")],
    },
    { title: "Database", sort: "database", cell: (client) => [client.database, note(client.user)] },
    { title: "State", sort: "-state", kind: "state", cell: (client) => pill(words(client.state), STATE_TONES[client.state]) },
    { title: "For", sort: "-state_for", kind: "number", cell: (client) => duration(client.state_for) },
    { title: "Transaction", sort: "-transaction_age", kind: "number", cell: (client) => duration(client.transaction_age) },
    { title: "Server pid", sort: "-server_pid", kind: "number", cell: (client) => String(client.server_pid ?? "–") },
    { title: "Statement", sort: "query", kind: "text", cell: statement },
    {
      title: "",
      kind: "buttons",
      cell: (client) => [
        control("Cancel query", () => cancel(client.id), !isRunning(client)),
        control("Disconnect", () => disconnect(client.id)),
      ],
    },
  ],
});

export const enter = (parameters) => listing.enter(parameters);
export const refresh = () => listing.refresh();
