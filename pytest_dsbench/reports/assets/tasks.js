// A suite's tasks across all runs, and one task's page.
const SOLVED_BY = {
  none: ["No run solves", (row) => row.solved === 0],
  some: ["Some runs solve", (row) => row.solved > 0 && row.solved < row.tried],
  all: ["Every run solves", (row) => row.solved === row.tried],
};
const TASK_FILTERS = ["q", "solved"];
const tagText = (tags) => Object.values(tags).join(" · ");

function taskLink(suite, task) {
  return h("a", { href: link(["task", suite, task]) }, "This task in all runs");
}

async function tasksView(suite, query) {
  const parts = suite ? await load(["tasks", suite]) : [];
  const part = parts.find((candidate) => candidate.data === query.data) ?? parts[0];
  const header = h("header", h("h1", "Tasks"), suiteTabs("tasks", suite));
  if (!part) return { title: "tasks", body: [header, h("p.card.empty", "No run has such tasks.")] };
  const matches = matcher(query.q);
  const isChosen = Object.hasOwn(SOLVED_BY, query.solved) ? SOLVED_BY[query.solved][1] : () => true;
  const found = part.tasks.filter((row) => isChosen(row) && matches(suite, row.task, row.tags, []));
  found.sort((a, b) => a.solved / a.tried - b.solved / b.tried || (a.task > b.task) - (a.task < b.task));
  const tile = ([solved, [label, test]]) => filterButton("button.tile", TASK_FILTERS, { solved }, { "data-solved": solved }, h("span.total", count(part.tasks.filter(test).length)), h("span", label));
  const line = (row) => h("tr", cells(h("a", { href: link(["task", suite, row.task]) }, row.task), tagText(row.tags), h("div", track(row.solved / row.tried), h("span", `${row.solved} of ${row.tried}`))));
  const body = [
    header,
    h(
      "section.card",
      h("div.filters", dataHeading(part), parts.length > 1 && choice("data", "Data", parts[0].data, parts.slice(1).map(({ data }) => data))),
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
  const parts = await load(["task", suite, task]);
  if (!parts.length) throw new Error(`No run has a result for ${suite} ${task}.`);
  const key = (row) => `${row.run}/${row.name}`;
  const line = (row) => {
    const name = runName(row.run) + (row.name === task ? "" : `, epoch ${row.name.split("@").at(-1)}`);
    return taskRow(key(row), name, badge(row.outcome, row.status), row.message, rewardText(row.reward));
  };
  const card = async (part) => {
    const tries = [...part.tries].sort((a, b) => (b.reward ?? -1) - (a.reward ?? -1));
    const item = await loadItem(tries[0].run, suite, tries[0].name);
    const columns = [["name", "Run"], ["status", "Status"], ["message", "Message"], ["reward", "Reward"]];
    const graded = tries.filter((row) => row.reward != null);
    return h(
      "section.card",
      h("div.filters", dataHeading(part)),
      facts([["passed", `${graded.filter((row) => row.outcome === "pass").length} of ${graded.length}`], ...Object.entries(part.tags)]),
      table("items.tries", columns, tries.map(line)),
      questionView(item),
      section("Prompt", ofKind(item, "prompt").map(blockView)),
    );
  };
  const panel = async () => {
    const row = parts.flatMap((part) => part.tries).find((candidate) => key(candidate) === query.task);
    if (!row) throw new Error(`There is no result ${query.task}.`);
    return itemView({ ...row, suite }, await loadItem(row.run, suite, row.name), runLink(row.run));
  };
  return { title: task, body: [h("header", h("h1", task), h("p.quiet", nodeId(suite, task))), await Promise.all(parts.map(card))], panel };
}
