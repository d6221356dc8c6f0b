"""Takes the code out of a model's reply.

Both ways give exactly one solution without running anything, so neither is a second try.
"""

import keyword
import re
from collections.abc import Iterator

from pytest_dsbench.extend import split_reply
from pytest_dsbench.suites.ds1000.fit import Slot

MAX_BLOCKS = 40
_END = re.compile(r"^[ \t]*(END SOLUTION|SOLUTION END)", re.MULTILINE)
_END_COMMENT = re.compile(r"^[ \t]*#+ *(END SOLUTION|SOLUTION END)", re.MULTILINE)
_BEGIN = re.compile(r"^[ \t]*(BEGIN SOLUTION|SOLUTION START)[ \t]*$", re.MULTILINE)
_DELIMITER = re.compile(
    r"</?code>|(?:`{3,}|~{3,})(?:[ \t]*(?:python3?|py3?)\b[ \t]?|[\w+-]*[ \t]*(?=\n))?", re.IGNORECASE
)
_PROSE = re.compile(r"[*#>\- ]*([A-Za-z]+)(?:['\u2019,!]\w*)?(?:[.:!*]+$| +[A-Za-z`'\"])")


def official(reply: str) -> str:
    """The benchmark's own rules, step by step."""
    code = reply.partition("</code>")[0].replace("```python", "")
    return code.partition("```")[0].partition("\nEND SOLUTION")[0].replace("<code>", "")


def robust(reply: str, prompt: str, template: str) -> str:
    """The first code in the reply that fits the problem. Failing that, what ``official`` gives."""
    try:
        return _first_fit(reply, Slot(prompt, template))
    except RecursionError:  # Code so deeply nested that it cannot be taken apart.
        return official(reply)


def without_repeats(code: str, prompt: str, template: str) -> str:
    """The code, less what it repeats of the prompt's set-up."""
    try:
        return Slot(prompt, template).fit(code) or code
    except RecursionError:
        return code


def _first_fit(reply: str, slot: Slot) -> str:
    text = reply.lstrip("\ufeff").replace("\r\n", "\n")
    if whole := slot.fit(text):  # Plain code, even if a string in it looks like a fence.
        return _until_end(whole, slot)
    text = split_reply(text, box=("<code>", "</code>")).answer
    text = text[: end.start()] if (end := _END.search(text)) else text
    found = ""
    for block in _blocks(text):
        for version in _trimmings(block):
            if code := slot.fit(f"{found}\n{version}" if found else version):
                found = code
                break
        # A reply may spread its solution over several blocks.
        if found and slot.is_answered_by(found):
            break
    return _until_end(found, slot) or official(text if "```" not in text else next(_blocks(text), text))


def _until_end(code: str, slot: Slot) -> str:
    """What follows the comment that ends a solution is the model's own trial of it, unless it holds the result."""
    solution, *rest = _END_COMMENT.split(code)
    fitted = slot.fit(solution) if rest else None
    return fitted if fitted and slot.is_answered_by(fitted) else code


def _blocks(text: str) -> Iterator[str]:
    """The stretches between fences and tags. Code and prose alternate, but a reply may start with either."""
    parts = _DELIMITER.split(_BEGIN.sub("<code>", text), MAX_BLOCKS)
    if len(parts) > 1 and parts[0].strip() and all(map(_is_prose, filter(str.strip, parts[0].split("\n")))):
        parts = parts[1:]
    yield from (part for part in parts if part.strip())


def _trimmings(block: str) -> Iterator[str]:
    """The block, then the block without the prose around its code."""
    yield block
    for text in (block, _END_COMMENT.split(block)[0]):
        lines = text.split("\n")
        if code := [number for number, line in enumerate(lines) if line.strip() and not _is_prose(line)]:
            yield "\n".join(lines[code[0] : code[-1] + 1])
    if inline := re.fullmatch(r"[^`]*`([^`\n]+=[^`\n]+)`[^`]*", block):
        yield inline[1]


def _is_prose(line: str) -> bool:
    found = _PROSE.match(line)
    is_code = line.startswith((" ", "#")) or re.match(r"\w+(, *\w+)+ *=", line)
    return found is not None and not is_code and not keyword.iskeyword(found[1])
