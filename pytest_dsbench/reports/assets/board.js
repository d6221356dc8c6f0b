// The leaderboard of one suite, and the list of all runs.
const ORIGINS = { benchmark: "The benchmark's data", starter: "The starter set", custom: "Custom data" };
const VERDICT_TONES = { better: "pass", worse: "failure", fewer: "pass", more: "failure" };
const STATE_TONES = { running: "live", unfinished: "error", damaged: "failure", "newer format": "error" };
const pText = (p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toFixed(3)}`);
const verdictBadge = (verdict) => badge(VERDICT_TONES[verdict] ?? "unfinished", verdict);
const dataName = (part) => [ORIGINS[part.origin] ?? part.origin, part.variant].filter(Boolean).join(", ");
const dataHeading = (part) => [h("h2", dataName(part)), h("span.quiet", part.data)];

// The default folders start with the agent's name, which stands above.
const placeOf = ({ agent, path }) => path !== agent && h("small", path.startsWith(`${agent}/`) ? path.slice(agent.length + 1) : path);

function duration(seconds) {
  if (seconds < 120) return `${seconds.toFixed(1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

async function boardView(suite, query) {
  const boards = suite ? await load(["board", suite]) : [];
  const waiting = IS_LIVE ? " A run appears here as soon as it starts." : "";
  const troubled = index.runs.filter((run) => run.problem || run.state === "running");
  return {
    title: `${suite ?? index.folder} leaderboard`,
    body: [
      h("header", h("h1", "Leaderboard"), suiteTabs("board", suite)),
      h("div", troubled.map(runNotice)),
      boards.length ? boards.map((board) => boardCard(board, boards[0], query)) : h("p.card.empty", `There is no run to rank under ${index.folder}.${waiting}`),
      pickBar(query),
    ],
  };
}

function runNotice(run) {
  if (run.problem) return notice(STATE_TONES[run.state], h("b", `${run.path}: ${run.state}. `), run.problem);
  return h("p.notice.live.running", { "data-run": run.id, "data-key": run.id }, runLink(run.id), progress(run));
}

function progress(run) {
  const text = `${count(run.results)} of ${count(run.items)}`;
  return h("span.progress", run.state !== "finished" && badge(STATE_TONES[run.state], run.state), run.state === "running" && track(run.results / run.items), h("span.done", text));
}

function boardCard(board, top, query) {
  const ranked = board.rows.filter((row) => row.rank);
  const others = board.rows.filter((row) => !row.rank);
  const lines = (rows) => rows.map((row) => boardRow(row, board, query));
  const columns = (first) => [["pick", ""], ["rank", first === "Run" ? "#" : ""], ["name", first], ["value", "Score"], ["plot", "95% interval"], ["test", "Against the next run"], ["test", "Against the top run"], ["cost", "Cost"], ["seconds", "Time"]];
  const hasPublished = Object.keys(board.published).length > 0;
  const apart = board.data === top.data ? "Other tests or another edition: a pass means something else here" : "Other data: one id may name another task here";
  return h(
    "section.card",
    { "data-key": board.board },
    h("div.filters", dataHeading(board)),
    board !== top && notice("error", `${apart}, so these runs are neither ranked nor tested against those above.`),
    h("p.quiet.rule", rankingRule(board, ranked)),
    ranked.length > 0 && h("div", { "data-key": "ranked" }, table("board.ranked", columns("Run"), lines(ranked))),
    others.length > 0 && h("div", { "data-key": "unranked" }, table("board.unranked", columns("Not ranked"), lines(others))),
    publishedTable(board.published),
    h("p.quiet.footnote", "Two runs differ if a paired two-sided test on the tasks that both have graded gives p ≤ 0.05. Differences are in points. Time is the agent's, summed over tasks.", hasPublished && " Published scores are the authors' own, for the whole benchmark with their prompts and grading."),
    boardCharts(board, query),
  );
}

function rankingRule(board, ranked) {
  const rule = "A run is ranked if each of its tasks has a grade, and it has the same tasks and grader as the other ranked runs. An error is no grade; a missing answer counts as 0.";
  if (!ranked.length) return `${rule} No run here has a grade for all its tasks.`;
  const isPartial = ranked[0].marks.some((mark) => mark.startsWith("partial"));
  return isPartial ? `${rule} No complete run has the whole suite, so these ranks are for ${plural(board.ranked_tasks, "task")} only: the largest set that one has.` : rule;
}

function boardRow(row, board, query) {
  const run = runOf(row.run);
  const gap = ({ status, outcome, count: number, message }) => {
    const what = { failure: "unanswered", error: "without a grade" }[outcome];
    const href = link(["run", row.run], { suite: board.suite, status });
    return h("small.gap", h("a", { href }, `${count(number)} of ${count(row.selected)} ${what ? `${what} (${status})` : status}`), `: ${message}`);
  };
  const name = [runLink(row.run, { suite: run.scores.length > 1 && board.suite }), placeOf(run), row.marks.map((mark) => h("small.mark", mark)), row.gaps.map(gap)];
  const interval = [track(row.score, row.interval), h("small", span(row.interval))];
  const leader = row === board.rows[0] ? row.rank && lead(board) : testView(row, row.leader, board);
  return h("tr", { "data-run": row.run, "data-key": row.run }, cells(pickBox(run, query), row.rank, name, h("b", percent(row.score)), interval, testView(row, row.next, board), leader, dollars(row.cost), duration(row.seconds)));
}

// Apart from the runs, as nothing is ranked or tested against them.
function publishedTable(published) {
  const line = ([agent, score]) => h("tr.paper", cells("", "", agent, percent(score), track(score, null, "published"), "", "", "", ""));
  const columns = [["pick", ""], ["rank", ""], ["name", "Published, not ranked"], ["value", "Score"], ...["plot", "test", "test", "cost", "seconds"].map((name) => [name, ""])];
  const rows = Object.entries(published).sort((a, b) => b[1] - a[1]);
  return rows.length > 0 && h("div", { "data-key": "published" }, table("board.published", columns, rows.map(line)));
}

function testView(row, test, board) {
  if (!test) return "";
  const other = board.rows.find((candidate) => candidate.run === test.run);
  const shared = (!row.rank || !other.rank) && ` on ${plural(test.tasks, "shared task")}`;
  return h(
    "a.paired",
    { href: link(["compare", test.run, row.run], { suite: board.suite }) },
    verdictBadge(test.verdict),
    h("small.opponent", `${VERDICT_TONES[test.verdict] ? "than" : "from"} ${runName(test.run)}`),
    h("small", `${signed(100 * test.difference)}`, shared, ", ", h("span.whole", pText(test.p))),
  );
}

function lead(board) {
  const rivals = board.rows.slice(1).filter((row) => row.leader && row.rank);
  const beaten = rivals.filter((row) => row.leader.verdict === "worse").length;
  if (!rivals.length) return "";
  return h("span.paired", badge(beaten ? "pass" : "unfinished", "first"), h("small", `better than ${beaten} of ${plural(rivals.length, "other")}`));
}

function boardCharts(board, query) {
  const rows = board.rows.filter((row) => row.score != null);
  const point = (row, x, xText, label) => {
    const name = `${runName(row.run)}: ${percent(row.score)}, ${xText}`;
    return { key: row.run, x, name, label, score: row.score, interval: row.interval, isRanked: Boolean(row.rank), href: link(["run", row.run]) };
  };
  const priced = rows.filter((row) => row.cost != null).map((row) => point(row, row.cost / row.results, dollars(row.cost / row.results), runName(row.run)));
  const isLatest = (row) => !rows.some((other) => other.rank && other.agent === row.agent && Date.parse(other.started) > Date.parse(row.started));
  const label = (row) => (query.agent ? percent(row.score) : (!row.rank || isLatest(row)) && row.agent);
  const dated = rows
    .filter((row) => (!query.agent || row.agent === query.agent) && Date.parse(row.started))
    .map((row) => ({ ...point(row, Date.parse(row.started), when(row.started), label(row)), series: row.rank && row.agent }));
  const chart = (caption, points, axis, empty, ...controls) =>
    h("figure", { "data-key": caption }, h("figcaption", h("span", caption), controls), points.length ? scatter(caption, points, axis(points.map(({ x }) => x))) : h("p.empty", empty));
  const agents = choice("agent", "Agent", "All agents", [...new Set(rows.map((row) => row.agent))].sort());
  return (
    rows.length > 1 &&
    h(
      "div.charts",
      chart("Score against cost for one task", priced, costAxis, "No run has a known cost. Give the model's prices in its agent file."),
      chart("Score over time, in UTC", dated, timeAxis, "This agent has no score on this data.", agents),
    )
  );
}

// Two ticked runs make a comparison, with the earlier one as A.
const picked = (query) => (query.pick ?? "").split(" ").filter((id) => index.runs.some((run) => run.id === id));

function pickBox(run, query) {
  const others = picked(query).filter((id) => id !== run.id);
  const oninput = (event) => change({ pick: (event.target.checked ? [...others.slice(-1), run.id] : others).join(" ") });
  return h("input", { type: "checkbox", autocomplete: "off", "aria-label": `Compare ${runName(run.id)}`, checked: picked(query).includes(run.id), oninput });
}

function pickBar(query) {
  const ids = picked(query).sort((a, b) => Date.parse(runOf(a).started) - Date.parse(runOf(b).started));
  const action = ids.length > 1 ? h("a.control.primary", { id: "compare", href: link(["compare", ...ids], { suite: address().path[1] }) }, "Compare") : h("span.quiet", "Tick a second run");
  return ids.length > 0 && h("div.picked", h("span", ids.map(runName).join(" and ")), action);
}

function runsView(query) {
  const runs = [...index.runs].sort((a, b) => (Date.parse(b.started) || 0) - (Date.parse(a.started) || 0));
  const score = ([suite, value, caveats]) => h("div", `${suite} `, h("b", percent(value)), caveats.map((caveat) => h("small.mark", caveat)));
  const line = (run) =>
    h(
      "tr",
      { "data-run": run.id, "data-key": run.id },
      run.problem
        ? cells("", h("b", run.path), "", badge(STATE_TONES[run.state], run.state), run.problem)
        : cells(pickBox(run, query), [runLink(run.id), placeOf(run)], when(run.started), progress(run), run.scores.map(score)),
    );
  const columns = [["pick", ""], ["name", "Run"], ["started", "Started"], ["results", "Results"], ["scores", "Scores"]];
  const list = runs.length ? table("runs", columns, runs.map(line)) : h("p.empty", `There is no run under ${index.folder}.`);
  return { title: "runs", body: [h("header", h("h1", plural(runs.length, "run"))), h("section.card", list), pickBar(query)] };
}
