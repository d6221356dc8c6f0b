// Two runs: what differs in their set-up and their results, and the tasks that flipped.
const FLIP_FILTERS = ["q", "went", "status", "cause"];
const outcomeOf = (side) => side.outcome ?? (side.status === "passed" ? "pass" : "failure");
const sideLabel = (letter) => h(`span.side.${letter.toLowerCase()}`, letter);

async function compareView([a, b], query) {
  const runs = index.runs.filter((run) => !run.problem);
  if (!b && !index.pair) return { title: "compare", body: h("p.card.empty", "A comparison needs two runs that have graded the same task, on the same data and tests.") };
  if (!b) {
    history.replaceState(null, "", link(["compare", ...index.pair]));
    return compareView(address().path.slice(1), {});
  }
  const title = `${runName(b)} against ${runName(a)}`;
  const header = h("header", h("h1", "Comparison"), runPickers(runs, a, b, query));
  const found = await load(["compare", a, b], runOf(a).stamp + runOf(b).stamp).catch((problem) => problem);
  if (found instanceof Error) return { title, body: [header, notice("error", found.message)] };
  const suite = found.suites.find((part) => part.suite === query.suite) ?? found.suites[0];
  const listed = suite && (query.cause ? await tasksWithCause(suite.suite, [a, b], query.cause) : suite.flips);
  const tab = (part) => h("a", { href: link(["compare", a, b], { suite: part.suite }), "aria-current": part === suite && "page" }, part.suite);
  const body = [
    header,
    h("div", found.suites.length > 1 && h("nav.tabs", { "aria-label": "Suites" }, found.suites.map(tab)), Object.entries(found.skipped).map(([name, why]) => notice("error", h("b", name), ` is not compared: ${why}.`))),
    suite && changeCard(suite),
    setupCard(found.setup),
    suite && flipsCard(suite.suite, listed, query),
  ];
  return { title, body, panel: () => flipView(suite?.suite, listed?.find((flip) => flip.task === query.task), [a, b]) };
}

// The tasks behind a row of counts, as flips, whether or not their rewards differ. `cause` is such as "status:timeout".
async function tasksWithCause(suite, ids, cause) {
  const hasCause = (row) => fieldsOf(row).some((pair) => pair.join(":") === cause);
  const triesIn = async (id) => {
    const tasks = new Map();
    for (const row of (await load(["run", id], runOf(id).stamp)).rows) {
      if (row.suite === suite) tasks.set(taskOf(row.name), [...(tasks.get(taskOf(row.name)) ?? []), { ...row, item: row.name }]);
    }
    return tasks;
  };
  const runs = await Promise.all(ids.map(triesIn));
  const isGraded = (row) => row.reward != null;
  const found = [...new Set(runs.flatMap((tasks) => [...tasks.keys()]))].flatMap((task) => {
    const tries = runs.map((tasks) => tasks.get(task) ?? [{ item: task, outcome: "unfinished", status: "not selected", message: "This run does not have the task" }]);
    const [before, after] = tries.map((own) => own.find(hasCause) ?? own.find(isGraded) ?? own[0]);
    const shown = [after, before].find(hasCause);
    // Failures are counted on the tasks that both runs have graded, and errors on all.
    if (!shown || (isGraded(shown) && !(isGraded(before) && isGraded(after)))) return [];
    return [{ task, tags: shown.tags, before, after, shown, isInBoth: hasCause(before) && hasCause(after) }];
  });
  return found.sort((x, y) => x.isInBoth - y.isInBoth);
}

function runPickers(runs, a, b, { suite }) {
  const picker = (letter, value, other, pair) => {
    const oninput = (event) => location.assign(link(["compare", ...pair(event.target.value)], { suite }));
    const isAlike = (run) => Object.entries(runOf(other).boards).some(([name, board]) => run.boards[name] === board);
    const options = runs.filter((run) => run.id === value || isAlike(run)).map((run) => h("option", { value: run.id }, runName(run.id)));
    const rest = runs.filter((run) => run.id !== value && !isAlike(run)).map((run) => h("option", { value: run.id }, runName(run.id)));
    if (rest.length) options.push(h("optgroup", { label: "On other suites, data or tests" }, rest));
    return h("div.picker", sideLabel(letter), h("select.control", { autocomplete: "off", "aria-label": `Run ${letter}`, value, oninput }, options), h("a", { href: link(["run", value]) }, "Open"));
  };
  return h("div.pickers", picker("A", a, b, (id) => [id, b]), picker("B", b, a, (id) => [a, id]), h("a.control", { href: link(["compare", b, a], { suite }) }, "Swap"));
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
        countTable("Not passed, by cause", suite.causes, "status"),
        countTable("Exceptions raised", suite.exceptions, "exception"),
        countTable("No grade, so left out", suite.errors, "status"),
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

function countTable(caption, rows, field) {
  const change = (row) => signed(row.after - row.before, Number.isInteger(row.after - row.before) ? 0 : 1);
  const line = (row) => [flipFilter({ cause: `${field}:${row.name}` }, row.name), count(row.before, 1), count(row.after, 1), changeText(change(row), row)];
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

function flipsCard(suite, flips, query) {
  const matches = matcher(query.q);
  const found = flips.filter(
    (flip) =>
      (!query.went || query.went === { "-1": "worse", 1: "better" }[Math.sign(gain(flip))]) &&
      (!query.status || [flip.before.status, flip.after.status].includes(query.status)) &&
      matches(suite, flip.task, flip.tags, [flip.before, flip.after].flatMap(textsOf), [flip.before, flip.after].flatMap((side) => fieldsOf({ ...side, outcome: outcomeOf(side) }))),
  );
  const ending = (side) => [badge(outcomeOf(side), side.status), !Number.isInteger(side.reward ?? 0) && ` ${rewardText(side.reward)}`];
  const line = (flip) => taskRow(flip.task, flip.task, ending(flip.before), ending(flip.after), messageCell(flip.shown ?? (gain(flip) < 0 ? flip.after : flip.before)));
  const statuses = [...new Set(flips.flatMap((flip) => [flip.before.status, flip.after.status]))];
  return listCard({
    title: query.cause ? `Tasks with ${query.cause.replace(/^\w+:/, "")} in either run` : "Tasks that flipped",
    controls: [
      searchBox("Search ids, tags and messages"),
      choice("went", "Direction", "Both directions", [["worse", "Worse in B"], ["better", "Better in B"]]),
      choice("status", "Status", "All statuses", statuses),
    ],
    names: FLIP_FILTERS,
    found: query.cause ? found : found.sort((x, y) => gain(x) - gain(y)),
    total: flips.length,
    empty: "Every shared task has the same reward in both runs.",
    draw: (shown) => table("flips", [["name", "Task"], ["ending", "A"], ["ending", "B"], ["message", query.cause ? "Message" : "The grader's reason for the lower reward"]], shown.map(line)),
  });
}

async function flipView(suite, flip, ids) {
  if (!flip) throw new Error("This task has not flipped between these runs.");
  const sides = [flip.before, flip.after];
  const items = await Promise.all(ids.map((id, place) => (sides[place].status === "not selected" ? { blocks: [] } : loadItem(id, suite, sides[place].item))));
  const both = (draw) => h("div.sides", items.map((item, place) => h("div", { "data-side": "AB"[place] }, h("p.owner", sideLabel("AB"[place]), runName(ids[place])), draw(item, sides[place]))));
  const prompts = items.map((item) => JSON.stringify(ofKind(item, "system", "prompt")));
  const isSamePrompt = prompts[0] === prompts[1];
  const having = (...kinds) => items.find((item) => ofKind(item, ...kinds).length);
  const verdict = (item, side) => [verdictNotice({ ...side, outcome: outcomeOf(side) }), side.item !== flip.task && h("p.quiet", `Epoch ${side.item.split("@").at(-1)}`), keptNotice(item, outcomeOf(side))];
  const answer = (item) => section("Answer", [...answerView(item).flat().filter(Boolean), ...ofKind(item, "picture").map(blockView)]);
  return h(
    "div.wide",
    h("h2", nodeId(suite, flip.task)),
    h("p.links", taskLink(suite, flip.task, ids[0])),
    faultNotices(flip.before.faults ?? flip.after.faults),
    questionView(having("gold") ?? having("question") ?? items[0]),
    both(verdict),
    answersDiff(items),
    referenceView(having("expected") ?? having("reference", "tests") ?? items[0]),
    isSamePrompt && promptView(items[0]),
    items.some((item) => item.blocks.length) && both((item, side) => [answer(item), checkView(item), !isSamePrompt && promptView(item), transcriptView(item), gradingView(item), cutNotice(item, suite, side.item)]),
    goldNotice(items[0]),
  );
}

// Only of two answers that are there: against a missing one, a diff would show a change that never was.
function answersDiff(items) {
  if (!items.every(answerOf)) return null;
  const texts = items.map((item) => [answerOf(item).text, ...ofKind(item, "file").map((file) => `--- ${file.name}\n${file.text}`)].join("\n"));
  const language = items.map((item) => answerOf(item).language).find(Boolean);
  const isSame = texts[0].trimEnd() === texts[1].trimEnd();
  return [h("h3", "From A's answer to B's"), isSame ? h("p.quiet", "The answers are the same, as far as they are shown.") : diffView(...texts, language)];
}
