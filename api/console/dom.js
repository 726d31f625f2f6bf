// Building the page. Text is only ever set as text, so nothing that a client names can become markup.

export const byId = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[`on${name}`] = value;
    else if (value !== false && value != null) node.setAttribute(name, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child != null && child !== false && child !== ""));
  return node;
}

export const element = (tag, attributes = {}, ...children) =>
  fill(document.createElement(tag), attributes, children);

export const shape = (tag, attributes = {}, ...children) =>
  fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);

export const pill = (text, tone) => element("span", { class: `pill ${tone ?? ""}` }, text);
export const note = (...content) => element("small", {}, ...content);
export const sql = (text) => text != null && element("code", { class: "sql" }, text);

export const legendItem = (tone, ...content) =>
  element("li", {}, element("i", { class: `swatch ${tone}` }), ...content);

export const link = (page, query, ...content) =>
  element("a", { href: `#${page}?${new URLSearchParams(query)}` }, ...content);

// For what changes the pooler. The read-only token is shown none.
export const control = (text, click, disabled = false) =>
  element("button", { type: "button", class: "small", "data-writes": true, disabled, click }, text);

// `parts` are [tone, share of the whole], from the left.
export function bar(...parts) {
  let x = 0;
  const pieces = parts.map(([tone, share]) => {
    x += share;
    return shape("rect", { class: tone, x: `${100 * (x - share)}%`, width: `${100 * share}%`, height: "100%" });
  });
  return shape("svg", { class: "bar", "aria-hidden": "true" }, pieces);
}

function patch(node, fresh) {
  if (node.nodeName !== fresh.nodeName) return node.replaceWith(fresh);
  if (node.nodeType === Node.TEXT_NODE) {
    if (node.data !== fresh.data) node.data = fresh.data;
    return;
  }
  for (const name of node.getAttributeNames()) if (!fresh.hasAttribute(name)) node.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (node.getAttribute(name) !== value) node.setAttribute(name, value);
  node.onclick = fresh.onclick;
  update(node, ...fresh.childNodes);
}

// Changes only what differs, so that a refresh takes away no focus, selection or click.
export function update(parent, ...content) {
  const fresh = [...fill(document.createDocumentFragment(), {}, content).childNodes];
  const present = [...parent.childNodes];
  present.forEach((node, index) => (index < fresh.length ? patch(node, fresh[index]) : node.remove()));
  parent.append(...fresh.slice(present.length));
}
