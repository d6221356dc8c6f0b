// Shows prompts, replies and code. It only colours and wraps: every character stays, as text.
const LONGEST_HIGHLIGHTED = 100000;
const keywords = (words) => `(?<keyword>\\b(?:${words.replaceAll(" ", "|")})\\b)`;
const STRING = String.raw`"(?:[^"\\\n]|\\.)*"|'(?:[^'\\\n]|\\.)*'`;
const GRAMMARS = {
  python: [
    "(?<comment>#.*)",
    String.raw`(?<string>"""[^]*?"""|'''[^]*?'''|${STRING})`,
    keywords("False None True and as assert async await break class continue def del elif else except finally for from global if import in is lambda nonlocal not or pass raise return try while with yield"),
    String.raw`(?<number>\b\d[\d_]*(?:\.\d*)?(?:e[+-]?\d+)?)`,
    String.raw`(?<call>\b[A-Za-z_]\w*(?=\())`,
  ],
  shell: [
    String.raw`(?<comment>(?<!\S)#.*)`,
    `(?<string>${STRING})`,
    keywords("case do done elif else esac export fi for from if import in then while"),
    String.raw`(?<number>\$\w+|(?<!\S)--?[A-Za-z][\w-]*)`,
  ],
};

function highlighted(text, language) {
  if (!Object.hasOwn(GRAMMARS, language) || text.length > LONGEST_HIGHLIGHTED) return [text];
  const parts = [];
  let end = 0;
  for (const found of text.matchAll(new RegExp(GRAMMARS[language].join("|"), "g"))) {
    const kind = Object.keys(found.groups).find((name) => found.groups[name]);
    parts.push(text.slice(end, found.index), h(`span.${kind}`, found[0]));
    end = found.index + found[0].length;
  }
  return [...parts, text.slice(end)];
}

// Highlights what stands between fences, or between DS-1000's <code> tags. Its plotting prompts are code throughout.
function withCode(text) {
  let language = /^(import|from) \w/.test(text) && !/^```|<code>/m.test(text) ? "python" : null;
  return text.split(/(^```.*$|<\/?code>)/m).map((part, index) => {
    if (index % 2 === 0) return language ? highlighted(part, language) : part;
    const opens = part === "<code>" || (part !== "</code>" && !language);
    language = opens ? (/^```(ba|z)?sh/.test(part) ? "shell" : "python") : null;
    return h("span.comment", part);
  });
}

// It can take focus, so that the keyboard can scroll it.
const textBox = (...children) => h("pre", { tabindex: 0 }, children);
