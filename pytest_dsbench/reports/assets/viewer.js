// The viewer's frame: it loads documents, chooses the view for an address, and watches for changes.
const POLL_MS = 1000;
const MOST_CACHED = 24;
const cache = new Map();
let index = { folder: "", stamp: "", suites: [], runs: [], pair: null };
let outage = "";

// A document is loaded again once its `stamp` has changed.
function load(path, stamp = index.stamp) {
  const key = JSON.stringify(path);
  let entry = cache.get(key);
  if (entry?.stamp !== stamp) {
    entry = { stamp, found: fetchDocument(path) };
    entry.found.catch(() => cache.delete(key));
  }
  cache.delete(key);
  cache.set(key, entry);
  if (cache.size > MOST_CACHED) cache.delete(cache.keys().next().value);
  return entry.found;
}

// A board can name a run that has started since the index was read.
const runOf = (id) => index.runs.find((run) => run.id === id) ?? { id, agent: id, path: id, stamp: "", scores: [], boards: {} };
const loadItem = (id, suite, name) => load(["item", id, suite, name], runOf(id).stamp);
const taskOf = (item) => item.replace(/@\d+$/, "");
const runLink = (id, query) => h("a.run", { href: link(["run", id], query) }, runOf(id).agent);

function runName(id) {
  const { agent, path } = runOf(id);
  if (index.runs.filter((run) => run.agent === agent).length < 2) return agent;
  return path.includes(agent) ? path : `${agent} (${path})`;
}

function suiteTabs(kind, current) {
  const tab = (suite) => h("a", { href: link([kind, suite]), "aria-current": suite === current && "page" }, suite);
  return h("nav.tabs", { "aria-label": "Suites" }, index.suites.map(tab));
}

async function listedRunView(id, here) {
  const listed = runOf(id);
  if (listed.problem) return { title: listed.path, body: runNotice(listed) };
  const source = {
    item: (row) => loadItem(id, row.suite, row.name),
    texts: () => load(["texts", id], listed.stamp),
    links: (row) => row.outcome !== "unfinished" && taskLink(row.suite, taskOf(row.name), id),
    extra: h("p.links", h("span.quiet", listed.path), listed.state && listed.state !== "finished" && progress(listed)),
  };
  return runView(await load(["run", id], listed.stamp), source, here);
}

async function chosenView(here) {
  const [kind = "board", ...rest] = here.path;
  if (kind === "board") return boardView(rest[0] ?? index.suites[0], here.query);
  if (kind === "runs") return runsView(here.query);
  if (kind === "run" && rest.length === 1) return listedRunView(rest[0], here);
  if (kind === "compare") return compareView(rest, here.query);
  if (kind === "tasks") return tasksView(rest[0] ?? index.suites[0], here.query);
  if (kind === "task" && rest.length === 2) return taskView(rest, here.query);
  throw new Error("There is no page at this address.");
}

async function framedView(here) {
  const drawn = await chosenView(here).catch((problem) => ({ title: index.folder, body: problem.message !== outage && notice("error", problem.message) }));
  const [kind = "board", suite] = here.path;
  const kept = ["board", "tasks", "task"].includes(kind) && suite ? [suite] : [];
  const tab = (label, path, ...kinds) => h("a", { href: link(path), "aria-current": [path[0], ...kinds].includes(kind) && "page" }, label);
  const tabs = [tab("Leaderboard", ["board", ...kept]), tab("Runs", ["runs"], "run"), tab("Compare", ["compare"]), tab("Tasks", ["tasks", ...kept], "task")];
  const body = [
    h("div.top", h("span.brand", "dsbench ", h("span.quiet", index.folder)), h("nav", { "aria-label": "Views" }, tabs)),
    h("main", { tabindex: -1, "data-key": kind }, h("div", { role: "status" }, outage && notice("error", outage)), drawn.body),
  ];
  return { ...drawn, body };
}

// Tells whether anything has changed.
async function refreshIndex() {
  const before = index.stamp + outage;
  try {
    index = await fetchDocument(["index"]);
    outage = "";
  } catch (problem) {
    outage = problem.message;
  }
  return index.stamp + outage !== before;
}

async function watch() {
  await refreshIndex();
  await start(framedView);
  addEventListener("resize", () => $("svg.chart") && draw());
  while (IS_LIVE) {
    await new Promise((resolve) => setTimeout(resolve, POLL_MS));
    if (!document.hidden && (await refreshIndex())) await draw();
  }
}

watch();
