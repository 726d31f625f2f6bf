// A table that is refreshed in place, and whose rows keep their places while someone is aiming at one.

import { element, update } from "./dom.js";

const collator = new Intl.Collator("en", { numeric: true });

function compare(a, b) {
  return typeof a === "string" || typeof b === "string" ? collator.compare(a ?? "", b ?? "") : (a ?? -1) - (b ?? -1);
}

// `sort` is the name of a field, with "-" before it for the greatest first.
export function sorted(items, sort) {
  const name = sort.replace(/^-/, "");
  return name ? items.toSorted((a, b) => (name === sort ? 1 : -1) * compare(a[name], b[name])) : items;
}

export class Table {
  // A column is {title, cell(item), sort, kind}. `sort` is the order that its first click asks for; `kind` is
  // "number", "text" (which takes the room that is left) or "buttons". Without `onSort`, the table sorts by itself.
  constructor(parent, { label, columns, key, empty, sort = "", onSort }) {
    Object.assign(this, { columns, key, sort, onSort, items: [], rows: new Map() });
    this.head = element("tr");
    this.body = element("tbody", { pointerleave: () => this.draw() });
    this.table = element("table", { "aria-label": label }, element("thead", {}, this.head), this.body);
    this.empty = element("p", { class: "empty", hidden: true }, empty);
    this.table.hidden = true;
    parent.append(this.table, this.empty);
  }

  get isHeld() {
    return this.body.matches(":hover, :has(:focus-visible)") && !document.querySelector("dialog");
  }

  // `anew` says that the reader has asked for other rows.
  show(items, { anew = false } = {}) {
    this.items = items;
    this.draw(anew);
  }

  heading({ title, sort, kind }) {
    const name = sort?.replace(/^-/, "");
    const order = name && { [name]: "ascending", [`-${name}`]: "descending" }[this.sort];
    const click = () => {
      this.sort = { ascending: `-${name}`, descending: name }[order] ?? sort;
      if (this.onSort) this.onSort();
      else this.draw(true);
    };
    const content = sort ? element("button", { type: "button", click }, title) : title;
    return element("th", { scope: "col", class: kind, "aria-sort": order }, content);
  }

  fill(row, item) {
    update(row, this.columns.map(({ title, cell, kind }) =>
      element("td", { class: kind, "data-title": title }, element("div", {}, cell(item)))));
    row.className = "";
  }

  draw(anew = false) {
    const items = new Map((this.onSort ? this.items : sorted(this.items, this.sort)).map((item) => [this.key(item), item]));
    const isHeld = !anew && this.rows.size > 0 && this.isHeld;
    update(this.head, this.columns.map((column) => this.heading(column)));
    this.table.classList.toggle("held", isHeld);
    for (const [key, row] of this.rows) {
      if (items.has(key)) continue;
      row.className = "stale";
      if (isHeld) continue;
      row.remove();
      this.rows.delete(key);
    }
    const room = Math.max(items.size, this.rows.size);
    [...items].forEach(([key, item], position) => {
      if (!this.rows.has(key)) {
        if (isHeld && this.rows.size >= room) return;
        this.rows.set(key, this.body.appendChild(element("tr")));
      }
      const row = this.rows.get(key);
      this.fill(row, item);
      if (!isHeld && this.body.rows[position] !== row) this.body.insertBefore(row, this.body.rows[position]);
    });
    this.table.hidden = this.rows.size === 0;
    this.empty.hidden = this.rows.size > 0;
  }
}
