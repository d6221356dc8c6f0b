// One try at one task: its verdict, prompt, transcript, answer and grading.
const HEADINGS = {
  system: "System", prompt: "User", reasoning: "Reasoning", model: "Model", user: "Reminder",
  reply: "Reply taken as the answer", note: "Note", error: "Error", call: "Call", result: "Result of",
  code: "Code that was graded", log: "Grader's output",
};
const PROSE = new Set(["system", "prompt", "reasoning", "model", "reply", "submission"]);
const OUTSIDE_TRANSCRIPT = new Set(["question", "gold", "system", "prompt", "submission", "code", "picture", "file", "log"]);

const ofKind = (item, ...kinds) => item.blocks.filter((block) => kinds.includes(block.kind));
const verdictNotice = (row) => notice(row.outcome, h("b", row.status), `: ${row.message}`);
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
  const text = block.language ? highlighted(block.text, block.language) : PROSE.has(block.kind) ? withCode(block.text) : block.text;
  return h(
    "div.block",
    { "data-kind": block.kind },
    heading && h("h4", heading),
    block.kind !== "picture" && !(block.kind === "file" && block.images) && (block.text ? textBox(text) : h("p.quiet", "(empty)")),
    block.images?.map(imageView),
  );
}

// The question and what it should have got come before a prompt that may be a whole workbook.
function questionView(item) {
  const [gold] = ofKind(item, "gold");
  return [section("Question", ofKind(item, "question").map(blockView)), gold && h("p.gold", "Gold answer: ", h("b", gold.text))];
}

const promptView = (item) => section("Prompt", ofKind(item, "system", "prompt").map(blockView));
const transcriptView = (item) => section("Transcript", item.blocks.filter((block) => !OUTSIDE_TRANSCRIPT.has(block.kind)).map(blockView));
const gradingView = (item) => section("Grading", ofKind(item, "log").map(blockView));

function answerView(item) {
  const [given] = ofKind(item, "submission");
  const [code] = ofKind(item, "code");
  const isSame = given && code && given.text.trimEnd() === code.text.trimEnd();
  return section("Answer", [!isSame && given, code, ...ofKind(item, "picture", "file")].filter(Boolean).map(blockView));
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
    questionView(item),
    facts(known),
    partsView(row),
    promptView(item),
    transcriptView(item),
    answerView(item),
    gradingView(item),
    cutNotice(item, row.suite, row.name),
  ];
}
