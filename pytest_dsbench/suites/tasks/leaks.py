"""Looks for a task's answer in what its agent is given."""

import filecmp
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from pytest_dsbench.extend.answers import number_in

_SEARCHED_BYTES = 32 << 20
_MOST_FILES = 1000
_TELLING = r"answer|solution|expected|gold|correct"
_TELLING_DIGITS = 4
"""A number with fewer is in most tables by chance."""


def leaks(prompt: str, gold: str, inputs: Mapping[str, Path], private: Mapping[str, Path]) -> Iterator[tuple[str, str]]:
    """Each finding's name and its evidence. ``gold`` is the right answer's text, if there is one."""
    golds = {"the answer": gold} if gold else {}
    for name, path in private.items():
        if path.stat().st_size <= 200 and (text := path.read_bytes().decode(errors="replace").strip()):
            golds[f"the content of private/{name}"] = text
    for what, text in golds.items():
        pattern, digits = _pattern(text)
        if _is_given_away(prompt, pattern, digits):
            yield "answer_in_prompt", f"the prompt holds {what}"
        for name, path in list(inputs.items())[:_MOST_FILES]:
            if _holds(name, path, pattern, digits):
                yield "answer_in_input", f"input/{name} holds {what}"
                break
    by_size: dict[int, list[str]] = {}
    for name, path in inputs.items():
        by_size.setdefault(path.stat().st_size, []).append(name)
    for name, path in private.items():
        for other in by_size.get(path.stat().st_size or -1, ()):
            if filecmp.cmp(path, inputs[other], shallow=False):
                yield "answer_in_input", f"input/{other} is the same as private/{name}"


def _pattern(gold: str) -> tuple[str, int]:
    """What matches it as a word or a number of its own, and how many digits of a number tell."""
    number = number_in(gold)
    if number is None:
        words = r"\s+".join(map(re.escape, gold.split()))
        return rf"(?<!\w){words}(?!\w)", 0
    value = abs(number.digits).normalize()
    zeros = "0*" if "." in f"{value:f}" else r"(?:\.0+)?"
    spellings = "|".join(re.escape(f"{value:{form}}") for form in ("f", ",f"))
    return rf"(?<![\w.])(?:{spellings}){zeros}(?!\w|\.\d)", len(value.as_tuple().digits)


def _is_given_away(prompt: str, pattern: str, digits: int) -> bool:
    """A name among choices gives nothing away, nor does a small number unless it is called the answer."""
    for found in re.finditer(pattern, prompt, re.IGNORECASE):
        before, after = prompt[max(0, found.start() - 40) : found.start()], prompt[found.end() :][:12]
        is_choice = re.search(r"(?:\bor|[,/|]|\n\s*(?:[-*]|\w[.)]))\W*\Z", before) or re.match(
            r"[`\"']?(?:\s*[,/|]| or\b)", after
        )
        if re.search(rf"(?:{_TELLING})\w*(?: is|:| =)\W*\Z", before, re.IGNORECASE) and not is_choice:
            return True
        if digits > 2 or (digits == 2 and not is_choice) or (not digits and len(found[0]) > 1 and not is_choice):
            return True
    return False


def _holds(name: str, path: Path, pattern: str, digits: int) -> bool:
    """A name or a small number is a leak only alone in its file, or where it is called the answer."""
    with path.open("rb") as file:
        text = file.read(_SEARCHED_BYTES).decode(errors="replace")
    if digits >= _TELLING_DIGITS or re.search(_TELLING, name, re.IGNORECASE):
        return bool(re.search(pattern, text, re.IGNORECASE))
    return bool(re.search(rf"\A\W*{pattern}\W*\Z|(?:{_TELLING})[^\n]{{0,20}}\n?{pattern}", text, re.IGNORECASE))
