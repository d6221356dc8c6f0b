// Documents are scripts beside the page, and each calls `loaded`.
const IS_LIVE = false;
const loaded = (found) => document.currentScript.deliver(found);

// Of two runs, the export has the comparison in one order.
function fetchDocument(path) {
  const [kind, a, b] = path;
  return kind === "compare" && a > b ? fetchScript([kind, b, a]).then(turnedRound) : fetchScript(path);
}

function turnedRound(comparison) {
  const opposites = { better: "worse", worse: "better", more: "fewer", fewer: "more" };
  const turn = (row) => ({
    ...row,
    before: row.after,
    after: row.before,
    ...(row.verdict && { verdict: opposites[row.verdict] ?? row.verdict }),
    ...(row.interval && { difference: 0 - row.difference, interval: [0 - row.interval[1], 0 - row.interval[0]] }),
  });
  const suite = (part) => ({
    ...turn(part),
    ...Object.fromEntries(["causes", "exceptions", "errors", "usage", "flips"].map((name) => [name, part[name].map(turn)])),
    breakdowns: Object.fromEntries(Object.entries(part.breakdowns).map(([tag, rows]) => [tag, rows.map(turn)])),
    caveats: turn(part.caveats),
    p_worse: part.p_better,
    p_better: part.p_worse,
  });
  return { ...comparison, setup: comparison.setup.map(turn), suites: comparison.suites.map(suite) };
}

function fetchScript(path) {
  return new Promise((resolve, reject) => {
    const script = h("script", { src: `dsbench-data/${path.map(encodeURIComponent).join("/")}.js` });
    const missing = path[0] === "compare" ? "comparison of these two runs. Run dsbench view to compare any two" : path.join(" ");
    script.deliver = resolve;
    script.onload = script.onerror = () => {
      script.remove();
      reject(new Error(`This export has no ${missing}.`));
    };
    document.head.append(script);
  });
}
