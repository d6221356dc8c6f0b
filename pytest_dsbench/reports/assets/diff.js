// The difference between two answers, by line, and by word within lines that replace each other.
const MOST_DIFF_CELLS = 4e6;

// Each element after its sign: " " if both lists have it, "-" if only the first does, "+" if only the second.
function differences(before, after) {
  if (before.length * after.length > MOST_DIFF_CELLS) return [...before.map((part) => ["-", part]), ...after.map((part) => ["+", part])];
  const common = Array.from({ length: before.length + 1 }, () => new Uint16Array(after.length + 1));
  for (let i = before.length - 1; i >= 0; i--) {
    for (let j = after.length - 1; j >= 0; j--) {
      common[i][j] = before[i] === after[j] ? common[i + 1][j + 1] + 1 : Math.max(common[i + 1][j], common[i][j + 1]);
    }
  }
  const steps = [];
  for (let i = 0, j = 0; i < before.length || j < after.length; ) {
    if (i < before.length && before[i] === after[j]) steps.push([" ", before[i++], j++]);
    else if (j === after.length || (i < before.length && common[i + 1][j] >= common[i][j + 1])) steps.push(["-", before[i++]]);
    else steps.push(["+", after[j++]]);
  }
  return steps;
}

// What to show for each of two lines. Words are marked only if most of the text is shared.
function markedWords(before, after) {
  const steps = differences(...[before, after].map((line) => line.match(/\w+|\s+|[^]/gu) ?? []));
  const shared = steps.filter(([sign]) => sign === " ").reduce((sum, [, word]) => sum + word.length, 0);
  if (4 * shared < before.length + after.length) return null;
  return ["-", "+"].map((own) => steps.map(([sign, word]) => (sign === " " ? word : sign === own && h("mark", word))));
}

function diffView(before, after, language) {
  const lines = (text) => (text ? text.trimEnd().split("\n") : []);
  const steps = differences(lines(before), lines(after));
  const shown = steps.map(([, line]) => highlighted(line, language));
  for (const block of steps.map(([sign]) => sign).join("").matchAll(/(-+)(\++)/g)) {
    for (let offset = 0; offset < Math.min(block[1].length, block[2].length); offset++) {
      const [removed, added] = [block.index + offset, block.index + block[1].length + offset];
      [shown[removed], shown[added]] = markedWords(steps[removed][1], steps[added][1]) ?? [shown[removed], shown[added]];
    }
  }
  const tags = { " ": "span", "-": "del", "+": "ins" };
  return h("pre.diff", { tabindex: 0 }, steps.map(([sign], place) => h(tags[sign], shown[place], "\n")));
}
