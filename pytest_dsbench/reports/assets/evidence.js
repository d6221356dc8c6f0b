// Whether the answer or its task is at fault: the reference, the failing check, both pictures, and what is known of the task.
const EVIDENCE = ["reference", "check", "finding", "tests", "expected"];
const SHARED_START = /^(?:The tests reject the result: |The solution raised |The solution does not compile: )/;

// A stored message has a terminal's colour codes spelled out.
const withoutCodes = (message) => message.replace(/\\x1b\[[\d;]*[A-Za-z]/g, "");

// For a table, whose status column already says what most messages start with.
function messageCell({ message, faults }) {
  const text = withoutCodes(message).replace(SHARED_START, "");
  if (!faults) return text;
  return [text.replace(" (This problem has a known fault.)", ""), faultLines(faults)];
}

// Each as [tone, title, reason].
const faultsOf = ({ known_fault: fault, repair, repair_reason: reason } = {}) =>
  [fault && ["error", "Known fault", fault], repair && ["live", `Repaired (${repair.replaceAll("_", " ")})`, reason]].filter(Boolean);
const faultLines = (faults) => faultsOf(faults ?? {}).map(([tone, title, reason]) => h("small.fault", badge(tone, title), " ", reason));
const faultNotices = (faults) => faultsOf(faults ?? {}).map(([tone, title, reason]) => h(`p.notice.fault.${tone}`, h("b", title), reason && `: ${reason}`));
const goldNotice = (item) => item.without_gold && h("p.quiet.cut", "References, gold answers and the graders' words are left out of this export.");

const sideBySide = (left, right) => (left.length && right.length ? h("div.sides", h("div", left), h("div", right)) : [left, right]);

function besideReference(item) {
  const [answer, reference] = [answerView(item).flat().filter(Boolean), ofKind(item, "reference").map(blockView)];
  const pictures = ["picture", "expected"].map((kind) => ofKind(item, kind).map(blockView));
  return answer.length + reference.length > 0 && section(reference.length ? "Answer and reference" : "Answer", [sideBySide(answer, reference), sideBySide(...pictures)]);
}

function checkView(item) {
  const [check] = ofKind(item, "check");
  if (!check) return null;
  const lines = check.text.split("\n");
  const [first, last] = check.marked ?? [1, lines.length];
  const part = (from, to) => highlighted(lines.slice(from, to).map((line) => `${line}\n`).join(""), check.language);
  const code = textBox(part(0, first - 1), h("mark", part(first - 1, last)), part(last));
  return section("The check that failed", [h("div.block", { "data-kind": "check" }, code), ofKind(item, "finding").map(blockView)]);
}

const testsView = (item) => ofKind(item, "tests").map((block) => folded("All of the tests, with their inputs", blockView(block)));

// What is the task's own, for a page that has several answers.
function referenceView(item) {
  const parts = ["reference", "expected"].map((kind) => ofKind(item, kind).map(blockView));
  return [parts.flat().length > 0 && section("What was expected", [sideBySide(...parts)]), testsView(item)];
}
