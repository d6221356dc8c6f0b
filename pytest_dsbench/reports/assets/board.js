// The leaderboard of one suite, and the list of all runs.
const ORIGINS = { benchmark: "The benchmark's data", starter: "The starter set", custom: "Custom data" };
const VERDICT_TONES = { better: "pass", worse: "failure", fewer: "pass", more: "failure" };
const STATE_TONES = { running: "live", unfinished: "error", damaged: "failure", "newer format": "error" };
const pText = (p) => (p < 0.001 ? "p < 0.001" : `p = ${p.toFixed(3)}`);
const verdictBadge = (verdict) => badge(VERDICT_TONES[verdict] ?? "unfinished", verdict);
const dataHeading = (part) => [h("h2", ORIGINS[part.origin] ?? part.origin), h("span.quiet", part.data)];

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
      boards.length ? boards.map((board, place) => boardCard(board, place > 0, query)) : h("p.card.empty", `There is no run to rank under ${index.folder}.${waiting}`),
      pickBar(query),
    ],
  };
}

function runNotice(run) {
  if (run.problem) return notice(STATE_TONES[run.state], h("b", `${run.path}: ${run.state}. `), run.problem);
  return h("p.notice.live.running", { "data-run": run.id }, runLink(run.id), progress(run));
}

function progress(run) {
  const text = `${count(run.results)} of ${count(run.items)}`;
  return h("span.progress", run.state !== "finished" && badge(STATE_TONES[run.state], run.state), run.state === "running" && track(run.results / run.items), h("span.done", text));
}

function boardCard(board, isOtherData, query) {
  const ranked = board.rows.filter((row) => row.rank);
  const others = board.rows.filter((row) => !row.rank);
  const published = Object.entries(board.published).map(([agent, score]) => ({ agent, score }));
  const isWhole = ranked.length > 0 && !ranked[0].marks.length;
  const lines = (rows) => rows.map((row) => (row.run ? boardRow(row, board, query) : publishedRow(row)));
  const columns = (first) => [["pick", ""], ["rank", first === "Run" ? "#" : ""], ["name", first], ["value", "Score"], ["plot", "95% interval"], ["test", "Against the next"], ["test", "Against the first"], ["cost", "Cost"], ["seconds", "Time"]];
  const first = isWhole ? [...ranked, ...published].sort((a, b) => b.score - a.score) : ranked;
  const second = isWhole ? others : [...others, ...published];
  return h(
    "section.card",
    { "data-key": board.data },
    h("div.filters", dataHeading(board)),
    isOtherData && notice("error", "Other data: one id may name another task here, so these runs are not compared with those above."),
    first.length > 0 && table("board.ranked", columns("Run"), lines(first)),
    second.length > 0 && table("board.unranked", columns("Not ranked"), lines(second)),
    h(
      "p.quiet.footnote",
      "Two runs differ if a paired two-sided test on the tasks that both have graded gives p ≤ 0.05. Time is the agent's, summed over tasks.",
      published.length > 0 && " Published rows are the authors' figures for the whole benchmark, with their own prompts and grading.",
    ),
    boardCharts(board, query),
  );
}

function boardRow(row, board, query) {
  const run = runOf(row.run);
  const name = [runLink(row.run, { suite: run.scores.length > 1 && board.suite }), placeOf(run), row.marks.map((mark) => h("small.mark", mark))];
  const interval = [track(row.score, row.interval), h("small", span(row.interval))];
  const leader = row === board.rows[0] ? lead(board) : testView(row, row.leader, board);
  return h("tr", { "data-run": row.run }, cells(pickBox(run, query), row.rank, name, h("b", percent(row.score)), interval, testView(row, row.next, board), leader, dollars(row.cost), duration(row.seconds)));
}

function publishedRow({ agent, score }) {
  return h("tr.paper", cells("", "", [h("span", agent), h("small", "published")], percent(score), track(score, null, "published"), "", "", "", ""));
}

function testView(row, test, board) {
  if (!test) return "";
  const other = board.rows.find((candidate) => candidate.run === test.run);
  const shared = (!row.rank || !other.rank) && ` on ${plural(test.tasks, "shared task")}`;
  return h(
    "a.paired",
    { href: link(["compare", test.run, row.run], { suite: board.suite }), "aria-label": `${test.verdict}: compare with ${runName(test.run)}` },
    verdictBadge(test.verdict),
    h("small", `${signed(100 * test.difference)}`, shared, ", ", h("span.whole", pText(test.p))),
  );
}

function lead(board) {
  const rivals = board.rows.slice(1).filter((row) => row.leader && Boolean(row.rank) === Boolean(board.rows[0].rank));
  const beaten = rivals.filter((row) => row.leader.verdict === "worse").length;
  if (!rivals.length) return "";
  return h("span.paired", badge(beaten ? "pass" : "unfinished", "first"), h("small", `better than ${beaten} of ${plural(rivals.length, "other")}`));
}

function boardCharts(board, query) {
  const rows = board.rows.filter((row) => row.score != null);
  const point = (row, x, label) => ({ x, label, score: row.score, interval: row.interval, isRanked: Boolean(row.rank), href: link(["run", row.run]) });
  const priced = rows.filter((row) => row.cost != null).map((row) => point(row, row.cost / row.results, runName(row.run)));
  const isLatest = (row) => !rows.some((other) => other.rank && other.agent === row.agent && Date.parse(other.started) > Date.parse(row.started));
  const label = (row) => (query.agent ? percent(row.score) : (!row.rank || isLatest(row)) && row.agent);
  const dated = rows
    .filter((row) => (!query.agent || row.agent === query.agent) && Date.parse(row.started))
    .map((row) => ({ ...point(row, Date.parse(row.started), label(row)), series: row.rank && row.agent }));
  const chart = (caption, points, axis, empty, ...controls) =>
    figure([h("span", caption), controls], points.length ? scatter(caption, points, axis(points.map(({ x }) => x))) : h("p.empty", empty));
  const agents = choice("agent", "Agent", "All agents", [...new Set(rows.map((row) => row.agent))].sort());
  return (
    rows.length > 1 &&
    h(
      "div.charts",
      chart("Score against cost for one task", priced, costAxis, "No run has a known cost. Give the model's prices in its agent file."),
      chart("Score over time", dated, timeAxis, "This agent has no score on this data.", agents),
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
      { "data-run": run.id },
      run.problem
        ? cells("", h("b", run.path), "", badge(STATE_TONES[run.state], run.state), run.problem)
        : cells(pickBox(run, query), [runLink(run.id), placeOf(run)], when(run.started), progress(run), run.scores.map(score)),
    );
  const columns = [["pick", ""], ["name", "Run"], ["started", "Started"], ["results", "Results"], ["scores", "Scores"]];
  const list = runs.length ? table("runs", columns, runs.map(line)) : h("p.empty", `There is no run under ${index.folder}.`);
  return { title: "runs", body: [h("header", h("h1", plural(runs.length, "run"))), h("section.card", list), pickBar(query)] };
}
