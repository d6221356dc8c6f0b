// One try at one task: its verdict, prompt, transcript, answer and grading.
const HEADINGS = {
  system: "System", prompt: "User", reasoning: "Reasoning", model: "Model", user: "Reminder",
  reply: "Reply taken as the answer", note: "Note", error: "Error", call: "Call", result: "Result of",
  code: "Code that was graded", log: "Grader's output", reference: "Reference", finding: "What it found",
};
const PROSE = new Set(["system", "prompt", "reasoning", "model", "reply", "submission"]);
const OUTSIDE_TRANSCRIPT = new Set(["question", "gold", "system", "prompt", "request", "submission", "code", "picture", "file", "log", ...EVIDENCE]);

const ofKind = (item, ...kinds) => item.blocks.filter((block) => kinds.includes(block.kind));
const verdictNotice = (row) => notice(row.outcome, h("b", row.status), `: ${withoutCodes(row.message)}`);
const section = (title, children) => children.length > 0 && [h("h3", title), children];
const nodeId = (suite, name) => [`dsbench/${suite}::test_task`, h("wbr"), `[${name}]`];

function usageText({ input_tokens: input, cached_tokens: cached, output_tokens: output, reasoning_tokens: reasoning, cost }) {
  const part = (total, what, share, kind) => total != null && `${count(total)} ${what}${share ? ` (${count(share)} ${kind})` : ""}`;
  return [part(input, "tokens in", cached, "cached"), part(output, "out", reasoning, "reasoning"), cost != null && dollars(cost)];
}

function imageView({ name, url }) {
  return h("figure.image", url && h("img", { src: url, alt: name }), h("small", url ? name : `${name} (not shown)`));
}

function blockView(block) {
  if (block.kind === "turn") {
    return h("p.turn", h("b", block.name), h("span.quiet", [...usageText(block.usage), block.text].filter(Boolean).join(" · ")));
  }
  const heading = [HEADINGS[block.kind], block.name].filter(Boolean).join(" ");
  if (block.isAnswer) return h("div.block", h("h4", heading), h("p.quiet", "The answer that is shown above."));
  const text = block.language ? highlighted(block.text, block.language) : PROSE.has(block.kind) ? withCode(block.text) : block.text;
  return h(
    "div.block",
    { "data-kind": block.kind },
    heading && h("h4", heading),
    !["picture", "expected"].includes(block.kind) && !(block.kind === "file" && block.images) && (block.text ? textBox(text) : h("p.quiet", "(empty)")),
    block.images?.map(imageView),
  );
}

// The question and what it should have got come before a prompt that may be a whole workbook.
function questionView(item) {
  const [gold] = ofKind(item, "gold");
  return [section("Question", ofKind(item, "question").map(blockView)), gold && h("p.gold", "Gold answer: ", h("b", gold.text))];
}

const promptView = (item) => section("Prompt", ofKind(item, "system", "prompt").map(blockView));
const gradingView = (item) => section("Grading", ofKind(item, "log").map(blockView));
const answerOf = (item) => ofKind(item, "code")[0] ?? ofKind(item, "submission")[0];
const isSameText = (block, other) => Boolean(block && other) && block.text.trim() === other.text.trim();

// The answer has a section of its own, so it is not repeated here.
function transcriptView(item) {
  const known = ofKind(item, "model", "submission");
  const steps = item.blocks.filter((block) => !OUTSIDE_TRANSCRIPT.has(block.kind) && !(block.kind === "reply" && known.some((other) => isSameText(block, other))));
  const last = steps.findLast((block) => ["model", "call"].includes(block.kind) && isSameText(block, answerOf(item)));
  const requests = ofKind(item, "request");
  return [
    section("Transcript", steps.map((block) => blockView(block === last && block.text ? { ...block, isAnswer: true } : block))),
    requests.length > 0 && folded("The requests' parameters", requests.map(blockView)),
  ];
}

function answerView(item) {
  const [given] = ofKind(item, "submission");
  const isElsewhere = [answerOf(item), ...ofKind(item, "model", "call")].some((block) => isSameText(block, given));
  return [[answerOf(item), ...ofKind(item, "file")].filter(Boolean).map(blockView), given && !isElsewhere && folded("As it was handed in", blockView(given))];
}

// An error may have come before anything could be kept.
function keptNotice(item, outcome) {
  const isGraded = ["pass", "failure"].includes(outcome);
  return isGraded && !item.kept && notice("unfinished", h("b", "Not kept in this folder"), ": the answer and its transcript, which a run has under tasks/.");
}

function partsView(row) {
  const line = ([name, value]) => h("div.part", h("span", name), track(value), h("b", rewardText(value)));
  return section("Parts of the reward", (row.parts ?? []).map(line));
}

function cutNotice(item, suite, name) {
  return item.cut && h("p.quiet.cut", `Long parts are cut here. They are whole in the run folder, under tasks/${suite}/${name}/.`);
}

function itemView(row, item, ...links) {
  const numbers = { reward: rewardText(row.reward), turns: row.turns, seconds: row.seconds, cost: row.cost != null && dollars(row.cost) };
  const known = Object.entries({ ...numbers, ...row.tags, ...row.details }).filter(([, value]) => value);
  return [
    h("h2", nodeId(row.suite, row.name)),
    links.some(Boolean) && h("p.links", links),
    verdictNotice(row),
    faultNotices(row.faults),
    keptNotice(item, row.outcome),
    questionView(item),
    facts(known),
    partsView(row),
    besideReference(item),
    checkView(item),
    testsView(item),
    promptView(item),
    transcriptView(item),
    gradingView(item),
    cutNotice(item, row.suite, row.name),
    goldNotice(item),
  ];
}
