// The settings page: a form built from the schema, and the list of recent changes.

import { get, request } from "./api.js";
import { Table, act, byId, element, toast } from "./dom.js";
import { Field, describeDifference, keyOf, variants } from "./fields.js";
import { clock, plural } from "./format.js";

const FIRST_SECTIONS = ["pool", "accept", "workers", "spare", "listen"];

const form = byId("settings-form");
let schema, about;
let fields = [];
let etag = null;
let shownSettings = {};

const changeTable = new Table(byId("changes"), {
  label: "Recent changes",
  key: (change) => change.revision,
  empty: "Nothing has changed since the start.",
  columns: [
    { title: "Time", cell: (change) => clock(change.time) },
    { title: "By", cell: (change) => change.source },
    { title: "Change", cell: (change) => change.differences.map((each) => element("p", {}, describeDifference(each))) },
  ],
});

const tableOf = (property) => variants(property, schema.$defs).find((form) => form.properties);
const entriesOf = (property) => property.additionalProperties && tableOf(property.additionalProperties);

function lockOf(property) {
  if (property["x-live"] === false) return "needs a restart";
  return property["x-remote"] === false ? "file only" : null;
}

// The fields of a table, and of the tables within it.
function fieldsOf(table, path, values, { depth = path.length, lock = null } = {}) {
  return Object.entries(table.properties).flatMap(([name, property]) => {
    const place = [...path, name];
    const inherited = { depth, lock: lock ?? lockOf(property) };
    if (tableOf(property)) return fieldsOf(tableOf(property), place, values?.[name], inherited);
    return new Field({
      path: place,
      label: keyOf(place.slice(depth)),
      schema: property,
      definitions: schema.$defs,
      value: values?.[name],
      lock: inherited.lock,
      mayWrite: about.may_write,
    });
  });
}

function group(members) {
  fields.push(...members);
  return element("div", { class: "fields" }, members.map((field) => field.node));
}

// A user or database. Its fields are made when it is first opened, for there may be thousands.
function entry(table, path, values) {
  const remove = () => confirm(`Remove ${keyOf(path)}?`) && send({ [path[0]]: { [path[1]]: null } });
  const node = element("details", { "data-key": keyOf(path) }, element("summary", {}, path[1]));
  node.expand = () => {
    node.open = true;
    if (node.children.length > 1) return;
    node.append(
      group(fieldsOf(table, path, values)),
      element("button", { type: "button", class: "small", "data-writes": true, click: remove }, "Remove"),
    );
  };
  node.addEventListener("toggle", () => node.open && node.expand());
  return node;
}

function section(name, property, values) {
  const head = element("div", { class: "card-head" },
    element("h2", {}, name, " ", element("span", { class: "muted" }, property.description ?? tableOf(property)?.description)));
  const card = element("section", { class: "card" }, head);
  if (entriesOf(property)) {
    const add = async () => {
      const added = prompt(`A name to add to ${name}:`);
      if (added && (await send({ [name]: { [added]: {} } }))) reveal(keyOf([name, added]));
    };
    head.append(element("button", { type: "button", class: "small", "data-writes": true, click: add }, "Add"));
    card.append(...Object.entries(values).map(([key, value]) => entry(entriesOf(property), [name, key], value)));
  } else if (tableOf(property)) {
    card.append(group(fieldsOf(tableOf(property), [name], values, { lock: lockOf(property) })));
  } else {
    card.classList.add("single");
    card.replaceChildren(group(fieldsOf({ properties: { [name]: property } }, [], { [name]: values })));
  }
  return card;
}

function expand(isWanted) {
  for (const node of form.querySelectorAll("details")) if (isWanted(node.dataset.key)) node.expand();
}

// Edits that have not been applied outlast a rebuilding.
function build(settings, edits) {
  const opened = [...form.querySelectorAll("details[open]")].map((node) => node.dataset.key);
  const focused = form.contains(document.activeElement) && document.activeElement.name;
  const names = new Set([...FIRST_SECTIONS, ...Object.keys(schema.properties)]);
  shownSettings = settings;
  fields = [];
  byId("sections").replaceChildren(...[...names].map((name) => section(name, schema.properties[name], settings[name])));
  expand((key) => opened.includes(key));
  for (const edit of edits) {
    const field = fields.find((field) => field.key === edit.key);
    if (field) field.input.value = edit.input.value;
  }
  fields.find((field) => field.key === focused)?.input.focus({ preventScroll: true });
  showEdits();
}

const edited = () => fields.filter((field) => field.isEdited);

function showEdits() {
  const search = byId("setting-search").value.trim().toLowerCase();
  for (const field of fields) {
    field.node.classList.toggle("edited", field.isEdited);
    field.node.hidden = !field.words.includes(search) && !field.isEdited;
    if (!field.isEdited) field.complain("");
  }
  for (const card of byId("sections").children) {
    card.hidden = Boolean(search) && !card.querySelector(".field:not([hidden])");
  }
  const total = edited().length;
  byId("edit-count").textContent = total ? plural(total, "edit") : "";
  byId("apply").disabled = byId("discard").disabled = total === 0;
}

async function load(edits) {
  const reply = await request("GET", "config");
  if (reply.etag === etag && edits.length === edited().length) return;
  etag = reply.etag;
  build(reply.data, edits);
}

function showRefusal(refusal) {
  const unplaced = [];
  for (const { key, message } of refusal.problems ?? []) {
    const field = fields.find((field) => key === field.key || key.startsWith(`${field.key}[`));
    if (!field) {
      unplaced.push(`${key}: ${message}`);
      continue;
    }
    field.node.hidden = field.node.closest(".card").hidden = false;
    field.complain(message);
  }
  byId("settings-error").textContent = refusal.problems?.length ? unplaced.join("\n") : refusal.message;
  form.querySelector("[aria-invalid=true]")?.focus();
}

// Returns whether the pooler took the patch.
async function send(body, remainingEdits = edited()) {
  for (const field of fields) field.complain("");
  byId("settings-error").textContent = "";
  try {
    const query = { persist: byId("persist").checked };
    const { data } = await request("PATCH", "config", { body, query, headers: { "If-Match": etag } });
    const done = `${plural(data.differences.length, "setting")} changed${data.persisted ? " and saved" : ""}.`;
    toast([done, ...data.warnings].join(" "), data.warnings.length ? "warn" : "");
    await load(remainingEdits);
    return true;
  } catch (refusal) {
    if (refusal.status === 412) {
      await load(edited());
      refusal.message = "The settings were changed elsewhere. They are shown now, with your edits; apply again.";
    }
    showRefusal(refusal);
    return false;
  }
}

form.addEventListener("submit", (event) => {
  event.preventDefault();
  const patch = {};
  for (const { path, value } of edited()) {
    const parent = path.slice(0, -1).reduce((table, name) => (table[name] ??= Object.create(null)), patch);
    parent[path.at(-1)] = value;
  }
  if (edited().length) send(patch, []);
});
form.addEventListener("input", showEdits);
byId("discard").addEventListener("click", () => {
  byId("settings-error").textContent = "";
  build(shownSettings, []);
});
byId("reload").addEventListener("click", () => {
  if (!confirm("Read the file again? This undoes the changes that were not saved to it.")) return;
  act(() => request("POST", "reload"), "Reloaded.");
});

export function start(settingsSchema, aboutPooler) {
  [schema, about, etag] = [settingsSchema, aboutPooler, null];
  byId("persist").parentNode.hidden = byId("reload").hidden = !about.settings_file;
}

export function choicesOf(sectionName, name) {
  const property = tableOf(schema.properties[sectionName]).properties[name];
  return property.examples ?? variants(property, schema.$defs).flatMap((form) => form.enum ?? []);
}

export function reveal(key) {
  expand((entryKey) => `${key}.`.startsWith(`${entryKey}.`));
  byId("setting-search").value = "";
  showEdits();
  fields.find((field) => `${field.key}.`.startsWith(`${key}.`))?.input.focus();
}

export async function refresh() {
  // While there are edits the ETag is kept, so that a change from elsewhere is noticed on applying them.
  const [changes] = await Promise.all([get("changes"), edited().length === 0 && loadUnlessEdited()]);
  changeTable.show(changes);
}

async function loadUnlessEdited() {
  const reply = await request("GET", "config");
  if (reply.etag === etag || edited().length > 0) return;
  etag = reply.etag;
  build(reply.data, []);
}
