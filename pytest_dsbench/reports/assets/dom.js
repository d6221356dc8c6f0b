// Builds and updates elements. Everything from a run reaches the page as text nodes, never as markup.
const $ = (selector) => document.querySelector(selector);
const SVG_TAGS = new Set(["svg", "g", "line", "circle", "polyline", "text", "svg:a"]);
const PROPERTIES = ["onclick", "oninput", "value", "checked"];

// h("a.quiet", {href}, "text", [more]). Children that are null, false or "" are left out.
function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = SVG_TAGS.has(tag) ? document.createElementNS("http://www.w3.org/2000/svg", tag.replace("svg:", "")) : document.createElement(tag);
  const attributes = children[0]?.constructor === Object ? children.shift() : {};
  if (classes.length) node.setAttribute("class", classes.join(" "));
  for (const child of children.flat(Infinity)) if (child || child === 0) node.append(child);
  for (const [name, value] of Object.entries(attributes)) {
    if (PROPERTIES.includes(name)) node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  return node;
}

// Makes the children of `old` like those of `fresh`, and keeps the nodes that it can.
// So scroll positions, selected text and open menus outlast a redraw. A node is kept only for one with its `data-key`.
function morph(old, fresh) {
  const wanted = [...fresh.childNodes];
  wanted.forEach((node, index) => {
    const key = node.dataset?.key;
    const isElsewhere = key && old.childNodes[index]?.dataset?.key !== key;
    const twin = isElsewhere && [...old.childNodes].slice(index).find((other) => other.dataset?.key === key);
    if (isElsewhere) old.insertBefore(twin || node, old.childNodes[index] ?? null);
    const present = old.childNodes[index];
    if (present === node) return;
    if (!present) old.append(node);
    else if (present.nodeName !== node.nodeName || present.dataset?.key !== node.dataset?.key) present.replaceWith(node);
    else if (node.nodeType !== Node.TEXT_NODE) update(present, node);
    else if (present.data !== node.data) present.data = node.data;
  });
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
}

// Gives a function that returns the focus to the same control of the same row, wherever a redraw has put that.
function keepFocus() {
  const focused = document.activeElement;
  const row = focused?.closest("[data-key]:is(tr, p, g)");
  if (!row) return () => {};
  const place = (node) => [node.closest("section")?.dataset.key, node.closest("figure")?.dataset.key, node.localName, node.dataset.key].join();
  const alike = (within) => [...within.querySelectorAll(focused.localName)].filter((node) => node.getAttribute("class") === focused.getAttribute("class"));
  const [wanted, number] = [place(row), alike(row).indexOf(focused)];
  return () => {
    if (document.activeElement !== document.body) return;
    const twin = [...document.querySelectorAll(`[data-key="${CSS.escape(row.dataset.key)}"]`)].find((node) => place(node) === wanted);
    if (twin) (alike(twin)[number] ?? twin.querySelector("a"))?.focus({ preventScroll: true });
  };
}

function update(old, fresh) {
  const properties = PROPERTIES.map((name) => [name, fresh[name]]);
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  morph(old, fresh);
  for (const [name, value] of properties) if (old[name] !== value) old[name] = value;
}

const count = (value, digits = 0) => value.toLocaleString("en", { maximumFractionDigits: digits });
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
const percent = (value) => (value == null ? "–" : `${(100 * value).toFixed(1)}%`);
const span = (interval) => (interval ? interval.map(percent).join(" to ") : "–");
const signed = (value, digits = 1) => value.toLocaleString("en", { minimumFractionDigits: digits, maximumFractionDigits: digits, signDisplay: "exceptZero" }).replace("-", "−");
const dollars = (value) => (value == null ? "–" : `$${value.toLocaleString("en", value >= 0.095 || !value ? { minimumFractionDigits: 2, maximumFractionDigits: 2 } : { maximumSignificantDigits: 2 })}`);
const rewardText = (value) => (value == null ? "" : count(value, 3));
// All times are in UTC, so that a page says the same to each reader. `time` is ISO 8601, or milliseconds.
const when = (time) => (new Date(time).toJSON() ? `${new Date(time).toJSON().replace("T", " ").slice(0, 16)} UTC` : time);
const shortSpan = (interval) => (interval ? interval.map((end) => (100 * end).toFixed(1)).join("–") : "");

const badge = (tone, text) => h(`span.badge.${tone}`, text);
const notice = (tone, ...children) => h(`p.notice.${tone}`, children);
const facts = (entries) => h("dl.facts", entries.map(([name, text]) => h("div", h("dt", name), h("dd", text))));
const pairs = (entries) => h("dl.pairs", entries.map(([name, text]) => [h("dt", name), h("dd", text)]));
const folded = (summary, ...children) => h("details", h("summary", summary), children);
const figure = (caption, ...children) => h("figure", h("figcaption", caption), children);

function track(value, interval, tone = "score") {
  const place = (share) => `${100 * share}%`;
  return h(
    "span.track",
    value != null && h(`span.bar.${tone}`, { style: `width: ${place(value)}` }),
    interval && h("span.whisker", { style: `left: ${place(interval[0])}; right: ${place(1 - interval[1])}` }),
  );
}

// `columns` are [class, heading]. On a phone a row becomes a card, whose cells take their labels from the headings.
function table(kind, columns, rows) {
  for (const row of rows) {
    [...row.children].forEach((cell, index) => {
      const [name, heading] = columns[index];
      cell.classList.add(...name.split(" "));
      if (cell.hasChildNodes()) cell.dataset.label = heading.textContent ?? heading;
    });
  }
  const headings = columns.map(([name, heading, attributes]) => h("th", { class: name, scope: "col", ...attributes }, heading));
  return h(`table.${kind}`, h("thead", h("tr", headings)), h("tbody", rows));
}

const cells = (...contents) => contents.map((content) => h("td", [content]));
