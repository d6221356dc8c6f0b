// The address holds all of a view's state, as #/path?name=value, and the page is drawn from it alone.
const PAGE_ROWS = 100;
let view; // Takes the address. Gives {title, body, panel}, where `panel` gives the open task's content.
let drawings = 0;
let drawnPath;
let openTask;

function address() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  const decoded = (part) => new URLSearchParams(`part=${part.replaceAll("+", "%2B")}`).get("part"); // It never throws.
  return { path: path.split("/").filter(Boolean).map(decoded), query: Object.fromEntries(new URLSearchParams(query)) };
}

function link(path, query = {}) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value)));
  return `#/${path.map(encodeURIComponent).join("/")}${text && "?"}${text}`;
}

function linkWith(changes) {
  const { path, query } = address();
  return link(path, { ...query, ...changes });
}

// Only a `step` is undone by Back. Typing is none.
function change(changes, { step = false } = {}) {
  if (step) history.pushState({ opened: Boolean(changes.task) }, "", linkWith(changes));
  else history.replaceState(history.state, "", linkWith(changes));
  return draw();
}

async function draw() {
  const mine = ++drawings;
  const here = address();
  const { title, body, panel } = await view(here);
  const content = here.query.task && panel ? await panel().catch((problem) => [h("h2", here.query.task), notice("error", problem.message)]) : null;
  if (mine !== drawings) return;
  document.title = `dsbench: ${title}`;
  const restoreFocus = keepFocus();
  morph($("#page"), h("div", body));
  restoreFocus();
  const path = link(here.path);
  if (drawnPath && drawnPath !== path) {
    if (!$("#page").contains(document.activeElement)) $("main").focus({ preventScroll: true });
    scrollTo(0, history.state?.scroll ?? 0);
  }
  drawnPath = path;
  showPanel(content && h("div", { "data-key": here.query.task }, content));
}

function showPanel(content) {
  const dialog = $("dialog");
  const isNew = content?.dataset.key !== $("#detail").firstChild?.dataset.key;
  morph($("#detail"), h("div", content));
  if (content) {
    openTask = content.dataset.key;
    if (!dialog.open) dialog.showModal();
    if (isNew) dialog.scrollTop = 0;
  } else dialog.close();
}

// It follows the panel's closing, whether by Escape, a button or a click beside it.
function leaveTask() {
  if ($("dialog").open) return;
  [...document.querySelectorAll("a[data-task]")].find((opener) => opener.dataset.task === openTask)?.focus();
  if (address().query.task !== openTask) return;
  if (history.state?.opened) history.back();
  else change({ task: "" });
}

// A row that opens `task` in the panel. Its name is a real link, for the keyboard and for a new tab.
function taskRow(task, name, ...rest) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey || event.target.closest("a:not([data-task])")) return;
    event.preventDefault();
    if (address().query.task !== task) change({ task }, { step: true });
  };
  return h("tr.opens", { onclick, "data-key": task }, cells(h("a", { href: linkWith({ task }), "data-task": task }, name), ...rest));
}

// Controls that show one part of the address, and set it.
const setter = (name) => (event) => change({ [name]: event.target.value, shown: "" });

function searchBox(placeholder) {
  const value = address().query.q ?? "";
  return h("input.control", { id: "search", type: "search", autocomplete: "off", "aria-label": "Search", placeholder, value, oninput: setter("q") });
}

// `options` are values, or [value, label]. A value from the address is offered even if no row has it.
function choice(name, label, everything, options) {
  const value = address().query[name] ?? "";
  const all = new Map([["", everything], ...options.map((option) => (Array.isArray(option) ? option : [option, option]))]);
  if (!all.has(value)) all.set(value, value);
  const items = [...all].map(([key, text]) => h("option", { value: key }, text));
  return h("select.control", { id: name, autocomplete: "off", "aria-label": label, value, oninput: setter(name) }, items);
}

// Every word must match. `tag:value` matches that tag alone. Quotes around a word or a tag's value keep its spaces,
// and any others are part of the word. The matcher's `fields` are pairs, such as ["status", "timeout"], that count as tags.
function matcher(query = "") {
  const node = /(?:(?:\S*\/)?(\w+)::)?test_task\[([^\]]+)\]/g;
  const ids = [...query.toLowerCase().matchAll(node)];
  const parts = query.toLowerCase().replace(node, " ").matchAll(/([\w.-]+:)?"([^"]*)(?:"(?!\S)|$)|\S+/g);
  const words = [...parts].map(([whole, tag = "", quoted]) => (quoted == null ? whole : tag + quoted));
  return (suite, name, tags, texts, fields = []) => {
    if (ids.length && !ids.some(([, own, item]) => (!own || own === suite.toLowerCase()) && item === name.toLowerCase())) return false;
    if (!words.length) return true;
    const own = Object.entries(tags ?? {}).map((pair) => pair.join(":"));
    const tagged = [...own, `suite:${suite}`, `task:${name}`, ...fields.map((pair) => pair.join(":"))].map((tag) => tag.toLowerCase());
    const text = [`${suite}/${name}`, ...own, ...texts].join("\n").toLowerCase();
    const isTag = (word) => /^[\w.-]+:./.test(word) && tagged.some((tag) => tag.startsWith(word.match(/^[\w.-]+:/)[0]));
    return words.every((word) => (isTag(word) ? tagged.includes(word) : text.includes(word)));
  };
}

// What a search can name of a try, beside its task's tags.
const fieldsOf = (row) => ["status", "outcome", "exception"].filter((name) => row[name]).map((name) => [name, row[name]]);
const textsOf = (row) => [row.status, row.message, ...Object.entries(row.faults ?? {}).map((pair) => pair.join(":"))];

const tagQuery = (tag, value) => `${tag}:${/\s/.test(value) ? `"${value}"` : value}`;

function focusRow(index) {
  const target = document.querySelectorAll("#tasks tbody tr")[index]?.querySelector("a") ?? $("#clear");
  target?.focus({ preventScroll: index === 0 });
}

// A button that sets these filters in place of all others, or clears them if they are set.
function filterButton(selector, names, filters, attributes, ...children) {
  const { query } = address();
  const isOn = Object.entries(filters).every(([name, value]) => query[name] === value);
  const onclick = async () => {
    await change({ ...noFilters(names), ...(isOn ? {} : filters) }, { step: true });
    if (isOn) return;
    $("#tasks").scrollIntoView();
    focusRow(0);
  };
  return h(selector, { ...attributes, "aria-pressed": String(isOn), onclick }, children);
}

const noFilters = (names) => Object.fromEntries([...names, "shown"].map((name) => [name, ""]));

// A card with a filtered table, of which `draw` is given the rows that are shown so far.
function listCard({ title, controls, names, found, total, draw: drawRows, empty = "There are no tasks." }) {
  const { query } = address();
  const shown = Math.max(Number(query.shown) || 0, PAGE_ROWS);
  const isFiltered = names.some((name) => query[name]);
  const clear = () => change(noFilters(names), { step: true }).then(() => $("#search").focus());
  const more = () => change({ shown: shown + 5 * PAGE_ROWS }).then(() => focusRow(shown));
  const clearButton = h("button.control", { id: "clear", onclick: clear }, "Clear filters");
  return h(
    "section.card",
    { id: "tasks", "data-key": "tasks" },
    h(
      "div.filters",
      h("h2", title),
      controls,
      h("span.quiet", { id: "count", "aria-live": "polite" }, `${count(found.length)} of ${count(total)}`),
      isFiltered && found.length > 0 && clearButton,
    ),
    found.length ? drawRows(found.slice(0, shown)) : h("p.empty", isFiltered ? ["No task matches these filters. ", clearButton] : empty),
    found.length > shown && h("button.control", { id: "more", onclick: more }, "Show more"),
  );
}

function start(chosen) {
  view = chosen;
  const dialog = $("dialog");
  // A drag that ends outside, or the second half of a double click, is no wish to close.
  let pressedOutside = false;
  dialog.addEventListener("mousedown", (event) => (pressedOutside = event.target === dialog && event.detail < 2 && event.clientX < dialog.getBoundingClientRect().left));
  dialog.addEventListener("click", (event) => pressedOutside && event.target === dialog && dialog.close());
  dialog.addEventListener("close", leaveTask);
  $("#close").addEventListener("click", (event) => event.detail < 2 && dialog.close());
  addEventListener("click", (event) => event.target.closest("a[href]") && history.replaceState({ ...history.state, scroll: scrollY }, ""), true);
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || event.target.matches("input, select") || dialog.open || !$("#search")) return;
    event.preventDefault();
    $("#search").focus();
  });
  addEventListener("popstate", draw);
  addEventListener("pageshow", (event) => event.persisted && draw());
  return draw();
}
