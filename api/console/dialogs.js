// Asking before an action, and saying how it went.

import { byId, element } from "./dom.js";

let toastTimer;

export function toast(text, tone = "") {
  Object.assign(byId("toast"), { textContent: text, className: `shown ${tone}` });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").className = ""), tone ? 10000 : 4000);
}

const underWay = new Set();

// Runs `action` unless one of this name still runs. It gives the words to show.
export async function act(name, action) {
  if (underWay.has(name)) return;
  underWay.add(name);
  try {
    const done = await action();
    if (done) toast(done);
  } catch (error) {
    toast(error.message, "bad");
  } finally {
    underWay.delete(name);
    dispatchEvent(new Event("outdated"));
  }
}

// Whether `verb` was chosen. Without one, the dialog only informs. The way out has the focus, unless there is an input.
export function ask({ title, verb, content = [], isValid = () => true }) {
  if (document.querySelector("dialog")) return Promise.resolve(false);
  const dialog = element("dialog", { class: "card", "aria-label": title });
  const submit = (event) => {
    event.preventDefault();
    if (isValid()) dialog.close("yes");
  };
  const leave = element("button", { type: "button", click: () => dialog.close() }, verb ? "Go back" : "Close");
  const buttons = element("div", { class: "buttons" }, leave, verb && element("button", { class: "primary" }, verb));
  dialog.append(element("form", { submit, novalidate: true }, element("h2", {}, title), content, buttons));
  (dialog.querySelector("input[type=text]") ?? leave).autofocus = true;
  document.body.append(dialog);
  dialog.showModal();
  return new Promise((resolve) => {
    dialog.onclose = () => {
      dialog.remove();
      resolve(dialog.returnValue === "yes");
    };
  });
}

export const paragraph = (...content) => element("p", {}, ...content);

// Of [name, value]; those without a value are left out.
export const facts = (...pairs) =>
  element("dl", { class: "facts" }, pairs
    .filter(([, value]) => value != null && value !== false && value.length !== 0)
    .map(([name, value]) => [element("dt", {}, name), element("dd", {}, value)]));

// The second click of a double one would repeat an action, undo it, or answer its question unread.
addEventListener("click", (event) => {
  if (event.detail < 2 || !event.target.closest("button[data-writes], dialog button")) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
