// A table with filters and pages. The address can set the filters, so that one page can point into another.

import { toast } from "./dialogs.js";
import { element, update } from "./dom.js";
import { count, words } from "./format.js";
import { Table, sorted } from "./table.js";

const PAGE_SIZE = 50;
const TYPING_MS = 150;

// A `fetch` for a list that the browser has whole. `text(item)` is what a search looks in.
export const fromList = (list, text) => ({ search = "", sort, offset, limit }) => {
  const wanted = search.toLowerCase().split(/\s+/);
  const matches = list().filter((item) => wanted.every((word) => text(item).toLowerCase().includes(word)));
  return { data: sorted(matches, sort).slice(offset, offset + limit), total: matches.length };
};

export class Listing {
  // `parent` has the form of filters. `fetch(query)` gives {data, total}.
  constructor(parent, { fetch, ...options }) {
    Object.assign(this, { fetch, form: parent.querySelector("form"), offset: 0, newest: 0, exact: {}, anew: false });
    this.chips = parent.appendChild(element("p", { class: "chips" }));
    this.table = new Table(parent, { ...options, onSort: () => this.turnTo(0) });
    this.foot = parent.appendChild(element("div", { class: "card-foot" }));
    this.form.onsubmit = (event) => event.preventDefault();
    this.form.oninput = () => {
      clearTimeout(this.typing);
      this.typing = setTimeout(() => this.turnTo(0), TYPING_MS);
    };
  }

  // A parameter that the form has no field for must match exactly, and is shown as a chip.
  enter(parameters) {
    this.form.reset();
    Object.assign(this, { exact: {}, offset: 0, anew: true });
    for (const [name, value] of parameters) {
      if (this.form.elements[name]) this.form.elements[name].value = value;
      else if (name === "sort") this.table.sort = value;
      else this.exact[name] = value;
    }
  }

  turnTo(offset) {
    Object.assign(this, { offset: Math.max(offset, 0), anew: true });
    return this.refresh().catch((error) => toast(error.message, "bad"));
  }

  async refresh() {
    const { offset, table } = this;
    const serial = ++this.newest;
    const filters = { ...this.exact, ...Object.fromEntries(new FormData(this.form)) };
    update(this.chips, Object.entries(this.exact).map(([name, value]) => this.chip(name, value)));
    const { data, total } = await this.fetch({ ...filters, sort: table.sort, offset, limit: PAGE_SIZE });
    if (serial !== this.newest) return;
    if (data.length === 0 && offset > 0) return this.turnTo(0);
    table.show(data, { anew: this.anew });
    this.anew = false;
    const turn = (text, to, disabled) =>
      total > PAGE_SIZE && element("button", { class: "small", disabled, click: () => this.turnTo(to) }, text);
    update(this.foot,
      element("span", { class: "muted" }, total > 0 && `${count(offset + 1)}–${count(offset + data.length)} of ${count(total)}`),
      turn("Previous", offset - PAGE_SIZE, offset === 0),
      turn("Next", offset + PAGE_SIZE, offset + PAGE_SIZE >= total));
  }

  chip(name, value) {
    const click = () => {
      delete this.exact[name];
      this.turnTo(0);
    };
    return element("button", { class: "small", title: "Remove this filter", click }, `${words(name)}: ${value} ×`);
  }
}
