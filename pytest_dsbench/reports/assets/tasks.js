// A suite's tasks across all runs, and one task's page.
const SOLVED_BY = {
  none: ["No run solves", (row) => row.solved === 0],
  some: ["Some runs solve", (row) => row.solved > 0 && row.solved < row.tried],
  all: ["Every run solves", (row) => row.solved === row.tried],
};
const TASK_FILTERS = ["q", "solved"];
const tagText = (tags) => Object.values(tags).join(" · ");

// The id names another task on other data, so the link says which it is.
function taskLink(suite, task, run) {
  return h("a", { href: link(["task", suite, task], { data: runOf(run).boards[suite] }) }, "This task in all runs");
}

async function tasksView(suite, query) {
  const parts = suite ? await load(["tasks", suite]) : [];
  const part = parts.find((candidate) => candidate.board === query.data) ?? parts[0];
  const header = h("header", h("h1", "Tasks"), suiteTabs("tasks", suite));
  if (!part) return { title: "tasks", body: [header, h("p.card.empty", "No run has such tasks.")] };
  const matches = matcher(query.q);
  const isChosen = Object.hasOwn(SOLVED_BY, query.solved) ? SOLVED_BY[query.solved][1] : () => true;
  const found = part.tasks.filter((row) => isChosen(row) && matches(suite, row.task, row.tags, textsOf(row), row.statuses.map((status) => ["status", status])));
  found.sort((a, b) => a.solved / a.tried - b.solved / b.tried || (a.task > b.task) - (a.task < b.task));
  const tile = ([solved, [label, test]]) => filterButton("button.tile", TASK_FILTERS, { solved }, { "data-solved": solved }, h("span.total", count(part.tasks.filter(test).length)), h("span", label));
  const line = (row) => h("tr", { "data-key": row.task }, cells(h("a", { href: link(["task", suite, row.task], { data: part.board }) }, row.task), [tagText(row.tags), faultLines(row.faults)], h("div", track(row.solved / row.tried), h("span", `${row.solved} of ${row.tried}`))));
  const body = [
    header,
    h(
      "section.card",
      h("div.filters", dataHeading(part), parts.length > 1 && choice("data", "Data", parts[0].board, parts.slice(1).map(({ board }) => board))),
      h("div.tiles", Object.entries(SOLVED_BY).map(tile)),
      h("p.quiet.footnote", `Over ${plural(part.runs, "run")}. A run solves a task if one of its tries passes. A run with no grade for a task does not count for it.`),
    ),
    listCard({
      title: "Hardest first",
      controls: [searchBox("Search ids and tags"), choice("solved", "Solved by", "All tasks", Object.entries(SOLVED_BY).map(([key, [label]]) => [key, label]))],
      names: TASK_FILTERS,
      found,
      total: part.tasks.length,
      draw: (shown) => table("tasks", [["name", "Task"], ["message", "Tags"], ["solved", "Runs that solve it"]], shown.map(line)),
    }),
  ];
  return { title: `${suite} tasks`, body };
}

async function taskView([suite, task], query) {
  const all = await load(["task", suite, task]);
  const parts = query.data ? all.filter((part) => part.board === query.data) : all;
  if (!parts.length) throw new Error(`No run has a result for ${suite} ${task}.`);
  const key = (row) => `${row.run}/${row.name}`;
  const line = (row) => {
    const name = runName(row.run) + (row.name === task ? "" : `, epoch ${row.name.split("@").at(-1)}`);
    return taskRow(key(row), name, badge(row.outcome, row.status), messageCell({ message: row.message }), rewardText(row.reward));
  };
  const card = async (part) => {
    const tries = [...part.tries].sort((a, b) => (b.reward ?? -1) - (a.reward ?? -1));
    const item = part.example ? await loadItem(part.example[0], suite, part.example[1]) : { blocks: [] };
    const columns = [["name", "Run"], ["status", "Status"], ["message", "Message"], ["reward", "Reward"]];
    const graded = tries.filter((row) => row.reward != null);
    return h(
      "section.card",
      { "data-key": part.board },
      h("div.filters", dataHeading(part)),
      facts([["passed", `${graded.filter((row) => row.outcome === "pass").length} of ${graded.length}`], ...Object.entries(part.tags)]),
      faultNotices(tries.find((row) => row.faults)?.faults),
      table("items.tries", columns, tries.map(line)),
      !part.example && notice("unfinished", h("b", "Not kept in this folder"), ": the task's prompt and the answers, which a run has under tasks/."),
      questionView(item),
      section("Prompt", ofKind(item, "prompt").map(blockView)),
      referenceView(item),
    );
  };
  const panel = async () => {
    const row = parts.flatMap((part) => part.tries).find((candidate) => key(candidate) === query.task);
    if (!row) throw new Error(`There is no result ${query.task}.`);
    return itemView({ ...row, suite }, await loadItem(row.run, suite, row.name), runLink(row.run));
  };
  const others = all.filter((part) => !parts.includes(part)).map((part) => h("a", { href: link(["task", suite, task], { data: part.board }) }, `This id in: ${dataName(part)}`));
  return { title: task, body: [h("header", h("h1", task), h("p.quiet", nodeId(suite, task)), h("p.links", others)), await Promise.all(parts.map(card))], panel };
}
