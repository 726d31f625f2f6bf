// The applications page: who uses the servers, and who waits for them.

import { get } from "./api.js";
import { bar, byId, control, element, link, note, pill } from "./dom.js";
import { count, duration, flagged, percent } from "./format.js";
import { Growth } from "./growth.js";
import { Listing, fromList } from "./listing.js";
import { disable, enable } from "./operations.js";

const growth = new Growth((application) => application.name);
let applications = [];

// An application without a name is known by its address.
const isAddress = (name) => /^(unix|[\d.]{7,}|[\da-f]*:[\da-f:.]+)$/.test(name);

const title = ({ name, shutout }) => [
  element("b", {}, name), shutout && pill("disabled", "bad"),
  note(
    link("clients", isAddress(name) ? { search: name } : { application_name: name }, "clients"), " · ",
    !isAddress(name) && [link("statements", { application_name: name }, "statements"), " · "],
    link("events", { search: name }, "events")),
];

const listing = new Listing(byId("application-table"), {
  label: "Applications",
  fetch: fromList(() => applications, (application) => application.name),
  key: (application) => application.name,
  empty: "No application matches.",
  sort: "-share",
  columns: [
    { title: "Application", sort: "name", kind: "text", cell: title },
    { title: "Share of server time now", sort: "-share", kind: "gauge", cell: ({ share }) => [bar(["first", share ?? 0]), percent(share)] },
    { title: "Clients", sort: "-clients", kind: "number", cell: (each) => count(each.clients) },
    { title: "Servers", sort: "-servers", kind: "number", cell: (each) => count(each.servers) },
    { title: "Waiting", sort: "-waiting", kind: "number", cell: (each) => flagged(each.waiting, "warn") },
    { title: "Server time", sort: "-server_seconds", kind: "number", cell: (each) => duration(each.server_seconds) },
    { title: "Waited", sort: "-wait_seconds", kind: "number", cell: (each) => duration(each.wait_seconds) },
    {
      title: "",
      kind: "buttons",
      cell: ({ name, shutout }) => (shutout ? control("Enable", () => enable(shutout)) : control("Disable", () => disable(name))),
    },
  ],
});

export const enter = (parameters) => listing.enter(parameters);

export async function refresh({ stats, disabled }) {
  const all = growth.follow(await get("applications", { limit: 5000 }), stats.uptime);
  const use = (application) => application.perSecond("server_seconds") ?? application.servers;
  const whole = all.reduce((sum, application) => sum + use(application), 0);
  applications = all.map((application) => ({
    ...application,
    share: whole > 0 ? use(application) / whole : null,
    shutout: disabled.find(({ kind, name }) => kind === "application" && name === application.name),
  }));
  await listing.refresh();
}
