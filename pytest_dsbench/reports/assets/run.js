// One run: its scores, a table of its tasks, and its set-up.
const RUN_FILTERS = ["q", "deep", "suite", "outcome", "status"];
const RUN_COLUMNS = { name: "Task", status: "Status", message: "Message", reward: "Reward", turns: "Turns", seconds: "Seconds", cost: "Cost" };
const keyOf = (row) => `${row.suite}/${row.name}`;

// `source` has item(row), which gives an item's excerpts, and texts(), which gives all items' texts by key.
// The viewer also gives the header's `extra`, and the links(row) of a task.
async function runView(run, source, { query }) {
  const texts = query.deep ? await source.texts() : {};
  const body = [
    h(
      "header",
      h("h1", run.agent),
      h("p.quiet", `Started ${when(run.started)} · pytest-dsbench ${run.version}`),
      source.extra,
      run.gates.map((gate) => notice(gate.passed ? "pass" : "failure", h("b", `Gate ${gate.passed ? "passed" : "failed"}`), `, ${gate.suite}: ${gate.message}`)),
    ),
    run.suites.map(suiteCard),
    tasksCard(run.rows, texts, query),
    h("section.card", h("h2", "What was run"), pairs(run.setup)),
  ];
  const panel = async () => {
    const row = run.rows.find((candidate) => keyOf(candidate) === query.task);
    if (!row) throw new Error(`This run has no task ${query.task}.`);
    return itemView(row, await source.item(row), source.links?.(row));
  };
  return { title: run.agent, body, panel };
}

function suiteCard(suite) {
  const counts = Object.entries({ Passed: suite.passed, Failed: suite.failed, Errors: suite.errors });
  const bar = (filters, attributes, ...children) => filterButton("button.row", RUN_FILTERS, { suite: suite.name, ...filters }, attributes, children);
  const score = (value, interval) => h("span.value", percent(value), h("small", shortSpan(interval)));
  const most = Math.max(...suite.causes.map((cause) => cause[2]));
  const cause = ([status, outcome, number]) =>
    bar({ status }, { "data-status": status }, h("span", status), track(number / most, null, outcome), h("span.value", count(number), h("small")));
  const part = (tag) => (row) => {
    const q = tagQuery(tag, row.name);
    const label = h("span", row.name, " ", h("small", `${row.passed}/${row.passed + row.failed}`, row.errors > 0 && `, ${plural(row.errors, "error")}`));
    return bar({ q }, { "data-search": q }, label, track(row.score, row.interval), score(row.score, row.interval));
  };
  return h(
    "section.card",
    { "data-suite": suite.name },
    h(
      "div.headline",
      h("div", h("h2", suite.name, " ", suite.variant && badge("live", suite.variant)), h("p", h("span.total", percent(suite.score)), " ", h("span.quiet", `95% interval ${span(suite.interval)}`))),
      facts([...counts.map(([name, number]) => [name, count(number)]), ...suite.costs]),
    ),
    suite.caveats.length > 0 && notice("error", suite.caveats.join("; ")),
    h(
      "div.charts",
      suite.published.length > 0 &&
        figure(
          "Beside the published scores",
          h("div.row", h("b", "This run"), track(suite.score, suite.interval), score(suite.score, suite.interval)),
          suite.published.map(([model, value]) => h("div.row", h("span", model), track(value, null, "published"), score(value))),
          h("p.quiet", "The authors' figures, for the whole benchmark with their own prompts and grading.", suite.caveats.length > 0 && " This run cannot be ranked among them."),
        ),
      suite.causes.length > 0 && figure("Not passed, by cause", suite.causes.map(cause)),
      Object.entries(suite.breakdowns).map(([tag, parts]) => figure(`Score by ${tag}, with 95% intervals`, h("div.rows", parts.map(part(tag))))),
      suite.figures.length > 0 && figure("Further figures", pairs(suite.figures)),
    ),
  );
}

function tasksCard(rows, texts, query) {
  const matches = matcher(query.q);
  const found = rows.filter(
    (row) =>
      ["suite", "outcome", "status"].every((name) => !query[name] || row[name] === query[name]) &&
      matches(row.suite, row.name, row.tags, [...textsOf(row), ...(texts[keyOf(row)] ?? [])], fieldsOf(row)),
  );
  const sorted = query.sort?.replace("-", "");
  const sign = query.sort?.startsWith("-") ? -1 : 1;
  const value = (row) => row[sorted] ?? -1;
  if (sorted) found.sort((a, b) => sign * ((value(a) > value(b)) - (value(a) < value(b))));
  // A column with nothing to tell would only take room from the messages.
  const shown = Object.entries(RUN_COLUMNS).filter(([name]) => !["turns", "cost"].includes(name) || rows.some((row) => row[name]));
  const columns = shown.map(([name, label]) => [
    name,
    h("button", { "data-sort": name, onclick: () => change({ sort: query.sort === name ? `-${name}` : name }) }, label),
    { "aria-sort": sorted === name && (sign > 0 ? "ascending" : "descending") },
  ]);
  const values = (name) => [...new Set(rows.map((row) => row[name]))];
  const deep = { id: "deep", type: "checkbox", autocomplete: "off", checked: Boolean(query.deep), oninput: (event) => change({ deep: event.target.checked && "1" }) };
  const line = (row) => {
    const all = { name: row.name, status: badge(row.outcome, row.status), message: messageCell(row), reward: rewardText(row.reward), turns: row.turns, seconds: row.seconds?.toFixed(2), cost: row.cost != null && dollars(row.cost) };
    return taskRow(keyOf(row), ...shown.map(([name]) => all[name]));
  };
  return listCard({
    title: "Tasks",
    controls: [
      searchBox("Search ids, tags and messages"),
      h("label", h("input", deep), " and transcripts"),
      choice("suite", "Suite", "All suites", values("suite")),
      choice("outcome", "Outcome", "All outcomes", values("outcome")),
      choice("status", "Status", "All statuses", values("status")),
    ],
    names: RUN_FILTERS,
    found,
    total: rows.length,
    draw: (page) => table("items", columns, page.map(line)),
  });
}
