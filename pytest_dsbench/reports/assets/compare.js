// Two runs: what differs in their set-up and their results, and the tasks that flipped.
const FLIP_FILTERS = ["q", "went", "status"];
const outcomeOf = (side) => (side.status === "passed" ? "pass" : "failure");
const sideLabel = (letter) => h(`span.side.${letter.toLowerCase()}`, letter);

async function compareView([a, b], query) {
  const runs = index.runs.filter((run) => !run.problem);
  if (runs.length < 2 && !b) return { title: "compare", body: h("p.card.empty", "A comparison needs two runs.") };
  if (!b) {
    const latest = [...runs].sort((x, y) => Date.parse(x.started) - Date.parse(y.started)).slice(-2);
    history.replaceState(null, "", link(["compare", ...latest.map((run) => run.id)]));
    return compareView(address().path.slice(1), {});
  }
  const title = `${runName(b)} against ${runName(a)}`;
  const header = h("header", h("h1", "Comparison"), runPickers(runs, a, b, query));
  const found = await load(["compare", a, b], runOf(a).stamp + runOf(b).stamp).catch((problem) => problem);
  if (found instanceof Error) return { title, body: [header, notice("error", found.message)] };
  const suite = found.suites.find((part) => part.suite === query.suite) ?? found.suites[0];
  const tab = (part) => h("a", { href: link(["compare", a, b], { suite: part.suite }), "aria-current": part === suite && "page" }, part.suite);
  const body = [
    header,
    h("div", found.suites.length > 1 && h("nav.tabs", { "aria-label": "Suites" }, found.suites.map(tab)), Object.entries(found.skipped).map(([name, why]) => notice("error", h("b", name), ` is not compared: ${why}.`))),
    suite && changeCard(suite),
    setupCard(found.setup),
    suite && flipsCard(suite, query),
  ];
  return { title, body, panel: () => flipView(suite, query.task, [a, b]) };
}

function runPickers(runs, a, b, { suite }) {
  const picker = (letter, value, pair) => {
    const oninput = (event) => location.assign(link(["compare", ...pair(event.target.value)], { suite }));
    const options = runs.map((run) => h("option", { value: run.id }, runName(run.id)));
    return h("div.picker", sideLabel(letter), h("select.control", { autocomplete: "off", "aria-label": `Run ${letter}`, value, oninput }, options), h("a", { href: link(["run", value]) }, "Open"));
  };
  return h("div.pickers", picker("A", a, (id) => [id, b]), picker("B", b, (id) => [a, id]), h("a.control", { href: link(["compare", b, a], { suite }) }, "Swap"));
}

const gain = (flip) => flip.after.reward - flip.before.reward;

function changeCard(suite) {
  const worse = suite.flips.filter((flip) => gain(flip) < 0).length;
  const caveats = [["A", "before"], ["B", "after"]].flatMap(([letter, side]) => suite.caveats[side].map((caveat) => `${letter}: ${caveat}`));
  const verdict = suite.verdict === "not distinguishable" ? "A and B are not distinguishable" : `B is ${suite.verdict}`;
  return h(
    "section.card",
    { "data-suite": suite.suite },
    h(
      "div.headline",
      h(
        "div",
        h("h2", suite.suite, " ", badge(VERDICT_TONES[suite.verdict] ?? "unfinished", verdict)),
        h("p", h("span.total", signed(100 * suite.difference)), " ", h("span.quiet", `points, 95% interval ${suite.interval.map((end) => signed(100 * end)).join(" to ")}, `, h("span.whole", pText(suite.p)))),
      ),
      facts([["A", percent(suite.before)], ["B", percent(suite.after)], ["Shared tasks", count(suite.tasks)], ["Worse in B", count(worse)], ["Better in B", count(suite.flips.length - worse)]]),
    ),
    caveats.length > 0 && notice("error", caveats.join("; ")),
    suite.p_worse <= 0.05 && suite.p > 0.05 && notice("error", `A gate with A as its baseline would fail B, as it looks only for a drop (${pText(suite.p_worse)}).`),
    h(
      "div.charts",
      h("div", Object.entries(suite.breakdowns).map(([tag, rows]) => sliceTable(tag, rows))),
      h(
        "div",
        countTable("Not passed, by cause", suite.causes, (name) => ({ status: name })),
        countTable("Exceptions raised", suite.exceptions, (name) => ({ status: "runtime_error", q: name })),
        countTable("No grade, so left out", suite.errors),
        usageTable(suite.usage),
      ),
    ),
    h("p.quiet.footnote", "A coloured change is beyond noise: p ≤ 0.05 in a paired two-sided test, adjusted for the number of rows in its table."),
  );
}

function changeTable(caption, last, rows) {
  const columns = [["name", ""], ["number", "A"], ["number", "B"], ["number", "Change"], ...last];
  return rows.length > 0 && figure(caption, h("div.rows", table("changes", columns, rows.map((row) => h("tr", cells(...row))))));
}

const flipFilter = (filters, ...children) => filterButton("button.filter", FLIP_FILTERS, filters, {}, children);
const changeText = (text, { verdict }) => (VERDICT_TONES[verdict] ? h(`b.badge.${VERDICT_TONES[verdict]}`, { "aria-label": `${text}, beyond noise` }, text) : h("span.plain", text));

function sliceTable(tag, rows) {
  const reach = Math.max(0.01, ...rows.flatMap((row) => row.interval.map(Math.abs)));
  const place = (value) => 50 + (50 * value) / reach;
  const range = (row) => [
    h(`span.range.${VERDICT_TONES[row.verdict] ?? "unfinished"}`, h("i", { style: `left: ${place(row.interval[0])}%; right: ${100 - place(row.interval[1])}%` }), h("b", { style: `left: ${place(row.difference)}%` })),
    h("small", row.interval.map((end) => signed(100 * end, 0)).join(" to ")),
  ];
  const line = (row) => [flipFilter({ q: tagQuery(tag, row.name) }, row.name, " ", h("small", count(row.tasks))), percent(row.before), percent(row.after), changeText(signed(100 * row.difference), row), range(row)];
  return changeTable(`Score by ${tag}`, [["spread", "95% interval"]], rows.map(line));
}

function countTable(caption, rows, filtersOf) {
  const change = (row) => signed(row.after - row.before, Number.isInteger(row.after - row.before) ? 0 : 1);
  const line = (row) => [filtersOf ? flipFilter(filtersOf(row.name), row.name) : row.name, count(row.before, 1), count(row.after, 1), changeText(change(row), row)];
  return changeTable(caption, [], rows.map(line));
}

function usageTable(rows) {
  const line = ({ name, before, after }) => [
    name.replaceAll("_", " "),
    ...[before, after].map((value) => (value == null ? "unknown" : name === "cost" ? dollars(value) : count(value, value < 100 ? 1 : 0))),
    before > 0 && after != null && h("span.plain", `${signed(100 * (after / before - 1), 0)}%`),
  ];
  return changeTable("Tokens, cost and time for one try", [], rows.map(line));
}

function setupCard(setup) {
  const line = (row) => h("tr", cells(row.name, ...[row.before, row.after].map((value) => (value == null ? h("span.quiet", "not set") : h("code", value)))));
  const columns = [["name", "Setting"], ["setting", "A"], ["setting", "B"]];
  return h("section.card", { id: "setup" }, h("h2", "What differs in the set-up"), setup.length ? table("setup", columns, setup.map(line)) : h("p.quiet", "Nothing that the runs record."));
}

function flipsCard(suite, query) {
  const matches = matcher(query.q);
  const found = suite.flips.filter(
    (flip) =>
      (!query.went || query.went === (gain(flip) < 0 ? "worse" : "better")) &&
      (!query.status || [flip.before.status, flip.after.status].includes(query.status)) &&
      matches(suite.suite, flip.task, flip.tags, [flip.before, flip.after].flatMap((side) => [side.status, side.message])),
  );
  const ending = (side) => [badge(outcomeOf(side), side.status), !Number.isInteger(side.reward) && ` ${rewardText(side.reward)}`];
  const line = (flip) => taskRow(flip.task, flip.task, ending(flip.before), ending(flip.after), (gain(flip) < 0 ? flip.after : flip.before).message);
  const statuses = [...new Set(suite.flips.flatMap((flip) => [flip.before.status, flip.after.status]))];
  return listCard({
    title: "Tasks that flipped",
    controls: [
      searchBox("Search ids, tags and messages"),
      choice("went", "Direction", "Both directions", [["worse", "Worse in B"], ["better", "Better in B"]]),
      choice("status", "Status", "All statuses", statuses),
    ],
    names: FLIP_FILTERS,
    found: found.sort((x, y) => gain(x) - gain(y)),
    total: suite.flips.length,
    empty: "Every shared task has the same reward in both runs.",
    draw: (shown) => table("flips", [["name", "Task"], ["ending", "A"], ["ending", "B"], ["message", "The grader's reason for the lower reward"]], shown.map(line)),
  });
}

async function flipView(suite, task, ids) {
  const flip = suite?.flips.find((candidate) => candidate.task === task);
  if (!flip) throw new Error(`${task} has not flipped between these runs.`);
  const sides = [flip.before, flip.after];
  const items = await Promise.all(ids.map((id, place) => loadItem(id, suite.suite, sides[place].item)));
  const both = (draw) => h("div.sides", items.map((item, place) => h("div", { "data-side": "AB"[place] }, h("p.owner", sideLabel("AB"[place]), runName(ids[place])), draw(item, sides[place]))));
  const withFiles = (item) => {
    const [given, ...files] = ofKind(item, "submission", "file");
    return files.length ? { text: [given.text, ...files.map((file) => `--- ${file.name}\n${file.text}`)].join("\n") } : given;
  };
  const answers = items.map((item) => ofKind(item, "code")[0] ?? withFiles(item));
  const isSameAnswer = answers[0]?.text.trimEnd() === answers[1]?.text.trimEnd();
  const prompts = items.map((item) => JSON.stringify(ofKind(item, "system", "prompt")));
  const isSamePrompt = prompts[0] === prompts[1];
  const same = answers[0] ? "The answers are the same, as far as they are shown." : "Neither run has an answer here.";
  return h(
    "div.wide",
    h("h2", nodeId(suite.suite, task)),
    h("p.links", taskLink(suite.suite, task)),
    questionView(items.find((item) => ofKind(item, "gold").length) ?? items[0]),
    both((item, side) => [verdictNotice({ ...side, outcome: outcomeOf(side) }), side.item !== task && h("p.quiet", `Epoch ${side.item.split("@").at(-1)}`)]),
    h("h3", "From A's answer to B's"),
    isSameAnswer ? h("p.quiet", same) : diffView(answers[0]?.text, answers[1]?.text, answers.find((answer) => answer?.language)?.language),
    isSamePrompt && promptView(items[0]),
    both((item, side) => [!isSamePrompt && promptView(item), transcriptView(item), answerView(item), gradingView(item), cutNotice(item, suite.suite, side.item)]),
  );
}
