// Building the page. Text is only ever set as text, so nothing that a client names can become markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node.addEventListener(name, value);
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat().filter((child) => child != null && child !== false));
  return node;
}

export const element = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const pill = (text, tone) => element("span", { class: `pill ${tone ?? ""}` }, text);

export const legendItem = (tone, ...content) =>
  element("li", {}, element("i", { class: `swatch ${tone}` }), ...content);

// Leaves equal content alone, so that a refresh takes away neither the focus nor a selection.
export function update(parent, ...content) {
  const fresh = fill(parent.cloneNode(false), {}, content);
  if (!fresh.isEqualNode(parent)) parent.replaceChildren(...fresh.childNodes);
}

// A table that is refreshed in place. A column is {title, cell(item), numeric}.
export class Table {
  constructor(parent, { label, columns, key, empty }) {
    Object.assign(this, { columns, key, rows: new Map(), body: element("tbody") });
    const titles = columns.map((column) =>
      element("th", { scope: "col", class: column.numeric && "number" }, column.title));
    this.table = element("table", {}, element("thead", {}, element("tr", {}, titles)), this.body);
    this.empty = element("p", { class: "empty" }, empty);
    parent.append(
      element("div", { class: "scroll", role: "region", tabindex: 0, "aria-label": label }, this.table),
      this.empty,
    );
    this.show([]);
  }

  show(items) {
    const rows = new Map(items.map((item) => [this.key(item), item]));
    for (const [key, row] of this.rows) {
      if (rows.has(key)) continue;
      row.remove();
      this.rows.delete(key);
    }
    [...rows].forEach(([key, item], position) => {
      if (!this.rows.has(key)) {
        const cells = this.columns.map((column) => element("td", { class: column.numeric && "number" }));
        this.rows.set(key, element("tr", {}, cells));
      }
      const row = this.rows.get(key);
      this.columns.forEach((column, index) => update(row.cells[index], column.cell(item)));
      if (this.body.rows[position] !== row) this.body.insertBefore(row, this.body.rows[position] ?? null);
    });
    this.table.parentNode.hidden = items.length === 0;
    this.empty.hidden = items.length > 0;
  }
}

let toastTimer;

export function toast(text, tone = "") {
  Object.assign(byId("toast"), { textContent: text, className: `shown ${tone}` });
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").className = ""), tone ? 10000 : 4000);
}

// Run an action and say how it went.
export async function act(action, done) {
  try {
    await action();
    toast(done);
  } catch (error) {
    toast(error.message, "bad");
  }
}
