// The clients page: find a client, see why it is pinned, cancel its query or disconnect it.

import { request } from "./api.js";
import { Table, act, byId, element, pill } from "./dom.js";
import { count, duration, words } from "./format.js";

const PAGE_SIZE = 50;
const STATE_TONES = { active: "good", waiting: "warn", idle_in_transaction: "bad" };

const filters = byId("client-filters");
let offset = 0;
let newestRequest = 0;

function actions(client) {
  const button = (text, click) => element("button", { class: "small", "data-writes": true, click }, text);
  const cancel = () => act(() => request("POST", `clients/${client.id}/cancel`), "Asked to cancel the query.");
  const disconnect = () => {
    if (!confirm(`Disconnect ${client.user} from ${client.database}? Its transaction is rolled back.`)) return;
    act(() => request("POST", `clients/${client.id}/disconnect`), "Disconnected the client.");
  };
  return [button("Cancel query", cancel), button("Disconnect", disconnect)];
}

function origin({ address, port, tls }) {
  const host = address.includes(":") ? `[${address}]` : address;
  return [port ? `${host}:${port}` : host, tls && pill("TLS")];
}

const table = new Table(byId("client-table"), {
  label: "Clients",
  key: (client) => client.id,
  empty: "No client matches.",
  columns: [
    { title: "Application", cell: (client) => element("b", {}, client.application_name || "–") },
    { title: "Database", cell: (client) => client.database },
    { title: "User", cell: (client) => client.user },
    { title: "From", cell: origin },
    { title: "State", cell: (client) => pill(words(client.state), STATE_TONES[client.state]) },
    { title: "For", numeric: true, cell: (client) => duration(client.state_for) },
    { title: "Pinned by", cell: (client) => client.pinned_by.map((cause) => pill(words(cause), "note")) },
    { title: "Channels", numeric: true, cell: (client) => String(client.channels || "–") },
    { title: "PostgreSQL pid", numeric: true, cell: (client) => String(client.server_pid ?? "–") },
    { title: "Connected", numeric: true, cell: (client) => duration(client.age) },
    { title: "", numeric: true, cell: actions },
  ],
});

export async function refresh() {
  if (!filters.checkValidity()) return;
  const thisRequest = ++newestRequest;
  const query = { ...Object.fromEntries(new FormData(filters)), offset, limit: PAGE_SIZE };
  const { data: clients, total } = await request("GET", "clients", { query });
  if (thisRequest !== newestRequest) return;
  if (clients.length === 0 && offset > 0) return turnTo(0);
  table.show(clients);
  byId("client-count").textContent = total ? `${offset + 1}–${offset + clients.length} of ${count(total)}` : "";
  byId("previous").disabled = offset === 0;
  byId("next").disabled = offset + PAGE_SIZE >= total;
}

function turnTo(start) {
  offset = Math.max(start, 0);
  return refresh();
}

filters.addEventListener("input", () => turnTo(0));
filters.addEventListener("submit", (event) => event.preventDefault());
byId("previous").addEventListener("click", () => turnTo(offset - PAGE_SIZE));
byId("next").addEventListener("click", () => turnTo(offset + PAGE_SIZE));
