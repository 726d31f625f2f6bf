// The settings page: a form built from the schema, and the list of recent changes.

import { get, post, request } from "./api.js";
import { act, ask, paragraph, toast } from "./dialogs.js";
import { byId, control, element } from "./dom.js";
import { Field, describeDifference, keyOf, variants } from "./fields.js";
import { clock, plural, words } from "./format.js";
import { Table } from "./table.js";
import { forgetUnsaved, showUnsaved } from "./unsaved.js";

const FIRST_SECTIONS = ["pool", "accept", "workers", "spare", "listen"];
const MOST_OPENED_BY_SEARCH = 10;

const form = byId("settings-form");
let schema, about;
let fields = [];
let etag = null;
let shownSettings = {};
let unsavedKeys = new Set();
let keyToReveal = null;
let isSending = false;

const changeTable = new Table(byId("changes"), {
  label: "Recent changes",
  key: (change) => change.revision,
  empty: "Nothing has changed since the start.",
  columns: [
    { title: "Time", sort: "-time", cell: (change) => clock(change.time) },
    { title: "By", sort: "by", cell: (change) => change.by },
    { title: "Change", kind: "text prose", cell: (change) => change.differences.map((each) => paragraph(describeDifference(each))) },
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

// The keys of the values that are set.
const keysIn = (values, path) => Object.entries(values).flatMap(([name, value]) => {
  if (value == null || value.length === 0) return [];
  return value.constructor === Object ? keysIn(value, [...path, name]) : keyOf([...path, name]);
});

// A user or database. Its fields are made when it is first opened, for there may be thousands.
function entry(table, path, values) {
  const remove = async () =>
    (await ask({ title: `Remove ${keyOf(path)}?`, verb: "Remove" })) && send({ [path[0]]: { [path[1]]: null } });
  const node = element("details", { "data-key": keyOf(path) }, element("summary", {}, path[1]));
  const keys = [path.join("."), ...keysIn(values, path)].join(" ");
  node.words = `${keys} ${words(keys)}`.toLowerCase();
  node.expand = () => {
    node.open = true;
    if (node.children.length > 1) return;
    node.append(group(fieldsOf(table, path, values)), control("Remove", remove));
  };
  node.addEventListener("toggle", () => {
    if (node.open) node.expand();
    showEdits();
  });
  return node;
}

function faultOfName(name, taken) {
  if (name.trim() === "") return "Give a name.";
  if (name !== name.trim()) return "A name must not begin or end with a space.";
  return Object.hasOwn(taken, name) ? "That name is listed already." : "";
}

async function addEntry(table, taken) {
  const input = element("input", { type: "text", "aria-label": "Name", autocomplete: "off", autocapitalize: "off" });
  const error = element("p", { class: "error", role: "alert" });
  const isValid = () => !(error.textContent = faultOfName(input.value, taken));
  if (!(await ask({ title: `Add to ${table}`, verb: "Add", content: [input, error], isValid }))) return;
  if (await send({ [table]: { [input.value]: {} } })) reveal(keyOf([table, input.value]));
}

function section(name, property, values) {
  const head = element("div", { class: "card-head" },
    element("h2", {}, name, " ", element("span", { class: "muted" }, property.description ?? tableOf(property)?.description)));
  const card = element("section", { class: "card" }, head);
  if (entriesOf(property)) {
    head.append(control("Add", () => addEntry(name, values)));
    card.dataset.table = name;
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

const wanted = () => byId("setting-search").value.toLowerCase().split(/\s+/).filter(Boolean);
const hasAll = (text, some) => some.every((word) => text.includes(word));

function showEdits() {
  const search = wanted();
  for (const field of fields) {
    field.showState(unsavedKeys.has(field.key));
    field.node.hidden = !hasAll(field.words, search) && !field.isEdited;
  }
  const shown = ".field:not([hidden])";
  for (const node of form.querySelectorAll("details")) node.hidden = !hasAll(node.words, search) && !node.querySelector(shown);
  const cards = [...byId("sections").children];
  for (const card of cards) {
    card.hidden = !hasAll(card.dataset.table ?? "", search) && !card.querySelector(`${shown}, details:not([hidden])`);
  }
  byId("no-setting").hidden = cards.length === 0 || cards.some((card) => !card.hidden);
  const total = edited().length;
  byId("edit-count").textContent = total ? `${plural(total, "edit")} not applied` : "";
  byId("apply").disabled = byId("discard").disabled = total === 0;
  document.querySelector('nav a[href="#settings"]').classList.toggle("has-edits", total > 0);
}

function openMatches() {
  const matches = [...form.querySelectorAll("details")].filter((node) => hasAll(node.words, wanted()));
  if (wanted().length > 0 && matches.length <= MOST_OPENED_BY_SEARCH) for (const node of matches) node.expand();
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
  if (isSending) return false;
  isSending = true;
  for (const field of fields) field.complain("");
  byId("settings-error").textContent = "";
  try {
    const query = { persist: byId("persist").checked };
    const { data } = await request("PATCH", "config", { body, query, headers: { "If-Match": etag } });
    const done = `${plural(data.differences.length, "setting")} changed${data.persisted ? " and saved" : ""}.`;
    toast([done, ...data.warnings].join(" "), data.warnings.length ? "warn" : "");
    forgetUnsaved();
    await load(remainingEdits);
    return true;
  } catch (refusal) {
    if (refusal.status === 412) {
      await load(edited());
      refusal.message = "The settings were changed elsewhere. They are shown now, with your edits; apply again.";
    }
    showRefusal(refusal);
    return false;
  } finally {
    isSending = false;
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
byId("setting-search").addEventListener("input", openMatches);
byId("setting-search").addEventListener("keydown", (event) => event.key === "Enter" && event.preventDefault());
form.addEventListener("input", showEdits);
addEventListener("beforeunload", (event) => edited().length > 0 && event.preventDefault());
byId("discard").addEventListener("click", () => {
  byId("settings-error").textContent = "";
  build(shownSettings, []);
});
byId("reload").addEventListener("click", async () => {
  const content = paragraph("This undoes the changes that were not saved to it.");
  if (!(await ask({ title: "Read the file again?", verb: "Reload", content }))) return;
  await act("reload", async () => {
    await post("reload");
    forgetUnsaved();
    return "Reloaded.";
  });
});

export function start(settingsSchema, aboutPooler) {
  [schema, about, etag] = [settingsSchema, aboutPooler, null];
  byId("persist").parentNode.hidden = byId("reload").hidden = !about.settings_file;
}

export function choicesOf(sectionName, name) {
  const property = tableOf(schema.properties[sectionName]).properties[name];
  return property.examples ?? variants(property, schema.$defs).flatMap((form) => form.enum ?? []);
}

function reveal(key) {
  expand((entryKey) => `${key}.`.startsWith(`${entryKey}.`));
  byId("setting-search").value = "";
  showEdits();
  fields.find((field) => `${field.key}.`.startsWith(`${key}.`))?.input.focus();
}

export function enter(parameters) {
  keyToReveal = parameters.get("key");
}

export async function refresh() {
  const [changes, config] = await Promise.all([get("changes"), request("GET", "config")]);
  changeTable.show(changes);
  // While there are edits the ETag is kept, so that a change from elsewhere is noticed on applying them.
  if (config.etag !== etag && edited().length === 0 && !isSending) {
    etag = config.etag;
    build(config.data, []);
  }
  unsavedKeys = await showUnsaved(config.etag, about);
  showEdits();
  if (keyToReveal) reveal(keyToReveal);
  keyToReveal = null;
}
