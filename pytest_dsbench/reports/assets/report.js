"use strict";
// Everything from a run reaches the page as text nodes, never as markup.
const PAGE = 100;
const $ = (selector) => document.querySelector(selector);
const rows = JSON.parse($("#data").textContent);
const filters = ["suite", "outcome", "status"];
const order = { key: null, sign: 1 };
let shown = PAGE;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

const fixed = (value, digits, unit = "") => (value == null ? "" : unit + value.toFixed(digits));
const numbers = (row) => ({
  reward: fixed(row.reward, Number.isInteger(row.reward) ? 0 : 3),
  turns: fixed(row.turns, 0),
  seconds: fixed(row.seconds, 2),
  cost: fixed(row.cost, 4, "$"),
});

function matches(row, query) {
  const tags = Object.entries(row.tags ?? {}).map((pair) => pair.join(":").toLowerCase());
  if (/^\w+:/.test(query) && query.split(":")[0] in (row.tags ?? {})) return tags.includes(query);
  const parts = [row.suite, row.name, row.status, row.message, ...tags];
  if ($("#deep").checked) parts.push(...row.blocks.map((block) => block[2]));
  const text = parts.join("\n").toLowerCase();
  return query.split(/\s+/).every((word) => text.includes(word));
}

function tableRow(row) {
  const line = element(
    "tr",
    "",
    element("td", "name", element("button", "", row.name)),
    element("td", "", element("span", `badge ${row.outcome}`, row.status)),
    element("td", "", row.message),
    ...Object.entries(numbers(row)).map(([key, text]) => element("td", key, text)),
  );
  line.firstChild.title = row.name;
  line.addEventListener("click", () => openTask(row));
  return line;
}

function draw() {
  const query = $("#search").value.trim().toLowerCase();
  const chosen = filters.map((key) => [key, $(`#${key}`).value]).filter(([, value]) => value);
  const found = rows.filter((row) => chosen.every(([key, value]) => row[key] === value) && matches(row, query));
  if (order.key) {
    const value = (row) => row[order.key] ?? -1;
    found.sort((a, b) => order.sign * ((value(a) > value(b)) - (value(a) < value(b))));
  }
  $("tbody").replaceChildren(...found.slice(0, shown).map(tableRow));
  $("#count").textContent = `${found.length.toLocaleString("en")} of ${rows.length.toLocaleString("en")}`;
  $("#more").hidden = found.length <= shown;
}

function redraw() {
  shown = PAGE;
  draw();
}

function openTask(row) {
  const facts = Object.entries({ ...numbers(row), ...row.tags, ...row.details }).filter(([, text]) => text !== "");
  const parts = [
    element("h2", "", `dsbench/${row.suite}::test_task[${row.name}]`),
    element("p", `notice ${row.outcome}`, element("b", "", row.status), `: ${row.message}`),
    element("dl", "facts", ...facts.map(([k, v]) => element("div", "", element("dt", "", k), element("dd", "", v)))),
  ];
  for (const section of ["Prompt", "Transcript", "Submission", "Grading"]) {
    const blocks = row.blocks.filter((block) => block[0] === section);
    if (blocks.length) parts.push(element("h3", "", section));
    for (const [, heading, text] of blocks) parts.push(element("h4", "", heading), element("pre", "", text));
  }
  const place = `Long texts are cut here. They are whole in the run folder, under tasks/${row.suite}/${row.name}/.`;
  if (row.blocks.length) parts.push(element("p", "quiet", place));
  $("#detail").replaceChildren(...parts);
  $("dialog").showModal();
  $("dialog").scrollTop = 0;
}

for (const key of filters) {
  for (const value of new Set(rows.map((row) => row[key]))) $(`#${key}`).append(new Option(value));
}
for (const control of document.querySelectorAll(".filters input, .filters select")) {
  control.addEventListener("input", redraw);
}
for (const bar of document.querySelectorAll("button.row")) {
  bar.addEventListener("click", () => {
    $("#suite").value = bar.closest("section").dataset.suite;
    $("#outcome").value = "";
    $("#status").value = bar.dataset.status ?? "";
    $("#search").value = bar.dataset.search ?? "";
    redraw();
    $("#tasks").scrollIntoView();
  });
}
for (const button of document.querySelectorAll("[data-sort]")) {
  button.addEventListener("click", () => {
    order.sign = order.key === button.dataset.sort ? -order.sign : 1;
    order.key = button.dataset.sort;
    $("[aria-sort]")?.removeAttribute("aria-sort");
    button.parentNode.setAttribute("aria-sort", order.sign > 0 ? "ascending" : "descending");
    redraw();
  });
}
$("#more").addEventListener("click", () => {
  shown += 5 * PAGE;
  draw();
});
$("#close").addEventListener("click", () => $("dialog").close());
$("dialog").addEventListener("click", (event) => event.target === $("dialog") && $("dialog").close());
draw();
