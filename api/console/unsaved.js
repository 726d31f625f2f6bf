// The settings in force that a reload or a restart would undo.

import { get, request } from "./api.js";
import { act } from "./dialogs.js";
import { byId, control, element, update } from "./dom.js";
import { pathOf } from "./fields.js";
import { settingValue } from "./format.js";
import { Table } from "./table.js";

const LOOK_EVERY_MS = 10000; // for edits to the file
const MASK = "**********";

let latest = { etag: null, at: 0, keys: new Set() };
let hasFile = false;

// A secret is not known here, and what has been removed cannot be saved key by key.
const canBeSaved = (difference) => hasFile && difference.new != null && !JSON.stringify(difference.new).includes(MASK);

const save = ({ key, new: value }) => act(`save ${key}`, async () => {
  const body = pathOf(key).reduceRight((inner, name) => ({ [name]: inner }), value);
  const { data } = await request("PATCH", "config", { body, query: { persist: true }, headers: { "If-Match": latest.etag } });
  forgetUnsaved();
  return [`Saved ${key} to the file.`, ...data.warnings].join(" ");
});

const table = new Table(byId("unsaved-table"), {
  label: "Settings that are not saved",
  key: (difference) => difference.key,
  columns: [
    { title: "Setting", sort: "key", kind: "text", cell: ({ key }) => element("code", {}, key) },
    { title: "In force", cell: (difference) => element("b", {}, settingValue(difference.new)) },
    { title: "After a reload", cell: (difference) => settingValue(difference.old) },
    { title: "", kind: "buttons", cell: (each) => canBeSaved(each) && control("Save to the file", () => save(each)) },
  ],
});

export function forgetUnsaved() {
  latest.at = -Infinity;
}

// Gives their keys. `etag` is that of the settings in force.
export async function showUnsaved(etag, about) {
  if (etag === latest.etag && performance.now() - latest.at < LOOK_EVERY_MS) return latest.keys;
  let [differences, trouble] = [[], ""];
  try {
    differences = await get("config/unsaved");
  } catch (error) {
    if (error.status !== 409) throw error;
    trouble = error.message;
  }
  hasFile = Boolean(about.settings_file);
  latest = { etag, at: performance.now(), keys: new Set(differences.map(({ key }) => key)) };
  table.show(differences, { anew: differences.length === 0 });
  update(byId("unsaved-error"), trouble);
  byId("unsaved").hidden = differences.length === 0 && !trouble;
  return latest.keys;
}
