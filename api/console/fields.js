// One input for each kind of setting, made from its JSON schema.

import { element, pill, update } from "./dom.js";
import { settingValue, words } from "./format.js";

// The forms that a value may take, with references followed and null left out.
export function variants(schema, definitions) {
  const whole = schema.$ref ? { ...definitions[schema.$ref.split("/").at(-1)], ...schema, $ref: null } : schema;
  const members = whole.anyOf?.flatMap((member) => variants(member, definitions)) ?? [whole];
  return members.filter((member) => member.type !== "null");
}

const unitOf = (schema) => schema["x-unit"] ?? schema.anyOf?.map(unitOf).find(Boolean);

function withUnit(value, unit) {
  const units = {
    seconds: [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"], [0.001, "ms"]],
    bytes: [[2 ** 30, "GB"], [2 ** 20, "MB"], [2 ** 10, "kB"]],
  }[unit];
  const [size, name] = (value && units?.find(([size]) => Number.isInteger(value / size))) || [];
  return name ? `${value / size}${name}` : String(value);
}

// How a setting is shown (`write`) and understood (`read`). Text that cannot be understood is sent as it
// is, so that the pooler, which alone knows the rules, says what is wrong with it.
function editor(schema, forms, value) {
  const has = (type) => forms.some((form) => form.type === type);
  const choices = has("boolean") ? ["true", "false"] : forms.length === 1 && forms[0].enum;
  if (choices) {
    const unset = value == null || schema.default === null ? [""] : [];
    const options = [...unset, ...choices].map((choice) => element("option", { value: choice }, choice || "(not set)"));
    return { input: element("select", {}, options), read: (text) => (has("boolean") ? text === "true" : text) };
  }
  if (has("array")) {
    return {
      input: element("textarea", { rows: Math.max(value?.length ?? 0, 1), placeholder: "one on each line" }),
      write: (list) => [list].flat().join("\n"),
      read: (text) => text.split("\n").map((line) => line.trim()).filter(Boolean),
    };
  }
  if (has("object")) return { input: element("textarea", { rows: 1 }), write: JSON.stringify, read: parseIfJson };
  if (forms.some((form) => form.format === "password")) {
    return { input: element("input", { type: "password", autocomplete: "new-password" }) };
  }
  const isNumber = has("integer") || has("number");
  return {
    input: element("input", { autocomplete: "off", inputmode: isNumber && !has("string") && "decimal" }),
    write: (value) => withUnit(value, unitOf(schema)),
    read: (text) => (isNumber && Number.isFinite(Number(text)) ? Number(text) : text),
  };
}

function parseIfJson(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

// The dotted key, as the pooler writes it in errors and advice.
export const keyOf = (path) => path.map((part) => (/^[\w-]+$/.test(part) ? part : JSON.stringify(part))).join(".");

export const pathOf = (key) => key.match(/"(\\.|[^"])*"|[^.]+/g).map((part) => (part[0] === '"' ? JSON.parse(part) : part));

const describe = (text = "") => text.split("`").map((part, index) => (index % 2 ? element("code", {}, part) : part));

export const describeDifference = (difference) =>
  element("span", {}, element("code", {}, difference.key), ` ${settingValue(difference.old)} → `,
    element("b", {}, settingValue(difference.new)));

let serial = 0;

export class Field {
  // `lock` says why the setting cannot be changed here, if it cannot.
  constructor({ path, label, schema, definitions, value, lock, mayWrite }) {
    const forms = variants(schema, definitions);
    const { input, write = String, read = String } = editor(schema, forms, value);
    const id = `field-${++serial}`;
    Object.assign(this, { path, input, read, key: keyOf(path), saved: value == null ? "" : write(value) });
    Object.assign(input, { id, name: this.key, value: this.saved, spellcheck: false });
    input.disabled = Boolean(lock) || !mayWrite;
    input.setAttribute("aria-describedby", `${id}-error ${id}-help`);
    const examples = schema.examples?.map((example) => element("option", { value: example }));
    if (examples) input.setAttribute("list", `${id}-examples`);

    this.error = element("p", { class: "error", id: `${id}-error`, role: "alert" });
    this.mark = element("span");
    this.words = `${this.key} ${words(this.key)} ${schema.description}`.toLowerCase();
    this.node = element("div", { class: "field" },
      element("label", { for: id }, element("code", {}, label), lock && pill(lock), this.mark),
      input,
      examples && element("datalist", { id: `${id}-examples` }, examples),
      this.error,
      element("p", { class: "muted", id: `${id}-help` }, describe(schema.description)));
  }

  get isEdited() {
    return this.input.value !== this.saved;
  }

  // An emptied field returns to its default.
  get value() {
    return this.input.value.trim() === "" ? null : this.read(this.input.value);
  }

  // `isUnsaved`: the value in force is not the file's.
  showState(isUnsaved) {
    this.node.classList.toggle("edited", this.isEdited);
    update(this.mark, this.isEdited ? pill("not applied", "note") : isUnsaved && pill("not saved", "warn"));
    if (!this.isEdited) this.complain("");
  }

  complain(message) {
    this.error.textContent = message;
    this.input.setAttribute("aria-invalid", Boolean(message));
  }
}
