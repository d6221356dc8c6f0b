"""Takes the markup off a reply, so that the rules see plain words."""

import json
import re
import unicodedata
from contextlib import suppress

from pytest_dsbench.core.replies import split_reply

ANSWER_TAGS = ("<answer>", "</answer>")
_HEAD, _TAIL = 4_000, 16_000
_CHARACTERS = str.maketrans(
    dict.fromkeys("\u2010\u2011\u2012\u2013\u2212", "-")
    | dict.fromkeys("\u2018\u2019", "'")
    | dict.fromkeys("\u201c\u201d\u201e\xab\xbb\u300c\u300d\u300e\u300f", '"')
    | dict.fromkeys("\u3008\u300a\u3010\u3014\u27e8", "(")
    | dict.fromkeys("\u3009\u300b\u3011\u3015\u27e9", ")")
    | {"\u2213": "±", "\u22c5": "*", "\u2217": "*"}
    | dict.fromkeys("\u200b\u200c\u200d\u2060\ufeff", "")
    | {"\u2014": " - ", "\u2248": "=", "\xd7": "*", "\xf7": "/", "\u2192": "=>", "\u21d2": "=>", "\u3002": "."}
)
_SIGNS = {
    **dict.fromkeys(("times", "cdot", "ast"), "*"),
    **dict.fromkeys(("pm", "mp"), "±"),
    **dict.fromkeys(("le", "leq", "leqslant"), "≤"),
    **dict.fromkeys(("ge", "geq", "geqslant"), "≥"),
    **dict.fromkeys(("ne", "neq"), "≠"),
    **dict.fromkeys(("approx", "simeq"), "="),
    **dict.fromkeys(("quad", "qquad", "displaystyle", "bf", "rm"), " "),
    **{"div": "/", "over": "/", "lt": "<", "gt": ">", "sim": "~", "pi": "π", "bmod": "mod"},
}
_BOX = re.compile(r"\\(?:boxed|fbox) ?\{((?:[^{}]|\{[^{}]{0,200}\}){0,300})\}")
_STATES_THE_ANSWER = re.compile(
    r"(?:^|[.!] )[ *#_>-]{0,8}(?:(?:so|thus|therefore|hence),? )?(?:(?:the|my|final|correct) ){0,3}answer[*_]{0,2}"
    r"(?::| is\b)[\s*_]{0,8}[^\s*_]",
    re.IGNORECASE | re.MULTILINE,
)
_MARKUP = [
    (re.compile(pattern, re.IGNORECASE | re.MULTILINE), replacement)
    for pattern, replacement in (
        (r"\r\n?", "\n"),
        (r"~~[^~\n]{1,200}~~", ""),
        (r"\{,\}", ","),
        (r"(?<=\d)!(?=[}$]|\\\))", " factorial"),
        (r"(?<=\{)- (?=\d)", "-"),
        (r"\+/-", "±"),
        (r"<sup>([^<>]{1,20})</sup>", r"^{\1}"),
        (r"(?<=\d)(?:\*\*| \*\* )(?=-?\d)", "^"),
        (r"(?<![}a-z])\{10\}(?=\^)", "10"),
        (r"\\(?:text|math|operatorname)\w{0,6} ?\{([^{}]{0,200})\}", r"\1"),
        # A degree, an ordinal, an area or R squared raises no number to a power.
        (r"\^(?:\\circ|\{\\circ\})", "°"),
        (r"\^\{(st|nd|rd|th)\}", r"\1"),
        (r"(?<![a-z])([ckm]?m|ft|mi|yd|R)\^(?:([23])|\{([23])\})", r"\1\2\3"),
        (r"\$(\\(?:boxed|fbox)[^\n]{1,200}?\})\$", r"\1"),
        (_BOX.pattern, r" final answer: \1"),
        (r"\\[()\[\]]|\$\$|\\(?:left|right)\b|\\[,!]", ""),
        (r"(?<![\w\\])\$([A-Z]|\\?\$?[\d.,]{1,30}(?:\\%)?)\$(?!\d)", r"\1"),
        (r"(?<![\w\\])\$(?=[^$\n]{0,200}[\\^*±≤≥≠π])(?! )((?:\\\$|[^$\n]){1,200}?)(?<![ \\])\$(?!\d)", r"\1"),
        (r"(?<![\w\\])\$ ?([({\[]?[A-Z][)}\]]?) ?\$(?!\w)", r"\1"),
        (r"\\[;:]", " "),
        (r"\\([$%#&_ ])", r"\1"),
        (r"<(?:final_?)?answer>\s*", "\nfinal answer: "),
        (r"</(?:final_?)?answer>|<br ?/?>|</?p>", "\n"),
        (r"<((?-i:[A-Z]))>(?![^\n]{0,200}</)", r"(\1)"),
        (r"</?(?:b|i|u|em|strong|code)>", ""),
        (r"^ {0,8}```\w{0,20} *$", ""),
        (r"\*\*([A-Z])\*\*", r"(\1)"),
        (r"\*{2,}|_{2,}|`", ""),
        (r"(?<![\w)])[*_](\S(?:[^*_\n]{0,200}?\S)?)[*_](?![\w(])", r"\1"),
        (r"[^\S\n]+", " "),
        (r"^ ?(?:#{1,6} (?!of\b)|> (?![\d$])|[-*\u2022] )?| $", ""),
        (r"\n{3,}", "\n\n"),
    )
]


def plain(text: str) -> str:
    # Normalising would make 232 of 23², and start 23½ with 231.
    text = re.sub("[⁺⁻]?[⁰¹²³⁴-⁹]+", r"^{\g<0>}", text)
    text = re.sub(r"(?<=\d)(?=[¼-¾⅐-⅞])", " ", text)
    text = unicodedata.normalize("NFKC", text).translate(_CHARACTERS)
    text = re.sub(r"\\([a-z]+)", lambda command: _SIGNS.get(command[1], command[0]), text)
    for pattern, replacement in _MARKUP:
        text = pattern.sub(replacement, text)
    return text.strip()


def reply_text(answer: str) -> str:
    """Without thinking, and without the middle of a very long reply."""
    answer = split_reply(answer, box=ANSWER_TAGS).answer
    if len(answer) > _HEAD + _TAIL:
        answer = f"{answer[:_HEAD]}\n\n{answer[-_TAIL:]}"
    return plain(_unboxed(_from_json(answer.strip().removeprefix("```json").strip("`\n ")) or answer))


def _unboxed(answer: str) -> str:
    """A box that comes before the statement of the answer holds a step of the working."""
    last = max((found.start() for found in _STATES_THE_ANSWER.finditer(answer)), default=0)
    return _BOX.sub(r"\1", answer[:last]) + answer[last:]


def _from_json(text: str) -> str | None:
    """The answer in ``{"answer": ...}``, whose other fields are working."""
    with suppress(ValueError, RecursionError):
        if isinstance(record := json.loads(text, parse_float=str), dict):
            found = [value for name, value in record.items() if re.fullmatch("(?i)(final[ _]?)?answer", name)]
            if len(found) == 1:
                return found[0] if isinstance(found[0], str) else json.dumps(found[0])
    return None
