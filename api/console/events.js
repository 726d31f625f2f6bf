// The events page: when, what, who, and which statement.

import { getPage } from "./api.js";
import { byId, element, note, pill, sql } from "./dom.js";
import { describeDifference } from "./fields.js";
import { clock, count, duration, words } from "./format.js";
import { Listing } from "./listing.js";

const MOST_DIFFERENCES = 10;

export const kindOf = (event) => pill(words(event.kind), event.severity);

function extent(event) {
  const seconds = (Date.parse(event.last_time) - Date.parse(event.time)) / 1000;
  return [event.count > 1 && `${count(event.count)} times`, seconds >= 1 && `${event.count > 1 ? "in" : "for"} ${duration(seconds)}`];
}

export const when = (event) => [
  element("time", { datetime: event.time, title: event.time }, clock(event.time)),
  note(extent(event).filter(Boolean).join(" ") || `${duration(Math.ceil(event.age))} ago`),
];

export function what({ message, differences, query }) {
  const lines = differences.slice(0, MOST_DIFFERENCES).map(describeDifference);
  if (differences.length > MOST_DIFFERENCES) lines.push(`and ${count(differences.length - MOST_DIFFERENCES)} more`);
  return [(lines.length ? lines : [message]).map((line) => element("p", {}, line)), sql(query)];
}

export function who({ application_name: name, user, database, address, by }) {
  const more = [user && database ? `${user}@${database}` : user || database, address, by && `by ${by}`].filter(Boolean);
  return [name && element("b", {}, name), more.length > 0 && note(more.join(" · "))];
}

const listing = new Listing(byId("event-table"), {
  label: "Events",
  fetch: getPage("events"),
  key: (event) => `${event.id} ${event.time}`,
  empty: "No event matches.",
  sort: "-time",
  columns: [
    { title: "When", sort: "-time", cell: when },
    { title: "Kind", sort: "kind", kind: "kind", cell: kindOf },
    { title: "What", kind: "text prose", cell: what },
    { title: "Who", sort: "application_name", kind: "prose who", cell: who },
  ],
});

export const enter = (parameters) => listing.enter(parameters);
export const refresh = () => listing.refresh();
