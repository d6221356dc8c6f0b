"""Takes the code out of a model's reply.

Both ways give exactly one solution without running anything, so neither is a second try.
"""

import ast
import keyword
import re
import textwrap
from collections.abc import Iterator, Sequence

from pytest_dsbench.extend import split_reply
from pytest_dsbench.suites.ds1000 import corrections, main_guard
from pytest_dsbench.suites.ds1000.fit import Slot
from pytest_dsbench.suites.ds1000.patching import imports_for, patched, target_of
from pytest_dsbench.suites.ds1000.syntax import bound_names, free_names, statements_of

MAX_BLOCKS = 40
_UNWRITABLE = (RecursionError, ValueError)
"""From ``ast.unparse``, for code that is nested very deeply or has a number of thousands of digits."""
_END = re.compile(r"^[ \t]*(?:END SOLUTION|SOLUTION END)", re.MULTILINE)
_END_COMMENT = re.compile(r"^[ \t]*#+ *(END SOLUTION|SOLUTION END)", re.MULTILINE)
_BEGIN = re.compile(r"^[ \t]*(BEGIN SOLUTION|SOLUTION START)[ \t]*$", re.MULTILINE)
_DELIMITER = re.compile(
    r"</?code>|(?:`{3,}|~{3,})(?:[ \t]*(?:python3?|py3?)\b[ \t]?|[\w+-]*[ \t]*(?=\n))?", re.IGNORECASE
)
_SHOWS = re.compile(r"(?:print|display|plt\.show|[\w.]*assert\w+)\(.*\)|[\w.]+(?:\.head\(\d*\))?")
_PROSE = re.compile(r"[*#>\- ]*([A-Za-z]+)(?:['\u2019,!]\w*)?(?:[.:!*]+$| +[A-Za-z`'\"])")


def official(reply: str) -> str:
    """The benchmark's own rules, step by step."""
    code = reply.partition("</code>")[0].replace("```python", "")
    return code.partition("```")[0].partition("\nEND SOLUTION")[0].replace("<code>", "")


def robust(reply: str, prompt: str, template: str) -> str:
    """The first code in the reply that fits the problem, as the reply corrects it. Failing that, ``official``'s."""
    slot = Slot(prompt, template)
    try:
        return main_guard.opened(_solution(reply, slot), slot)
    except _UNWRITABLE:
        return official(reply)


def without_repeats(code: str, prompt: str, template: str, *, any_part: bool) -> str:
    """The code, less what it repeats of the prompt's set-up."""
    try:
        return Slot(prompt, template, drops_any_repeat=any_part).fit(code) or code
    except _UNWRITABLE:
        return code


def _solution(reply: str, slot: Slot) -> str:
    text = reply.lstrip("\ufeff").replace("\r\n", "\n")
    if whole := slot.fit(text):  # Plain code, even if a string in it looks like a fence.
        return _until_end(whole, slot)
    text = _before_the_end(split_reply(text, box=("<code>", "</code>")).answer)
    first, *later = _drafts(text, slot)
    found = _first_fit(first, slot)
    for draft in later:
        corrected = found and _corrected(found, draft, slot)
        found = corrected if corrected and slot.is_answered_by(corrected) else _first_fit([found, *draft], slot)
    return _until_end(found, slot) or official(text if "```" not in text else next(_blocks(text), text))


def _before_the_end(text: str) -> str:
    """After END SOLUTION a model often makes up the next problem. Only a correction on the very next line counts."""
    kept, *rests = _END.split(text, MAX_BLOCKS)
    for rest in rests:
        if not corrections.corrects(_DELIMITER.sub("", rest).strip().partition("\n")[0]):
            break
        kept += rest
    return kept


def _drafts(text: str, slot: Slot) -> list[list[str]]:
    """The reply's blocks, divided wherever it corrects itself. A later draft starts with the words that do so."""
    drafts: list[list[str]] = [[]]
    for block in _blocks(text):
        lines = block.strip("\n").split("\n")
        if slot.fit(block):
            # "# Corrected version" may head the code itself.
            if drafts[-1] and lines[0].startswith("#") and corrections.corrects(lines[0]):
                drafts.append([lines[0]])
            drafts[-1].append(block)
            continue
        cue = _first_correction(lines)
        if cue is not None and (drafts[-1] or cue > 0):
            drafts[-1].append("\n".join(lines[:cue]))
            drafts.append(["\n".join(lines[cue:])])
        else:
            drafts[-1].append(block)
    return drafts


def _first_correction(lines: Sequence[str]) -> int | None:
    """The number of the first line of prose that corrects. Among code, ``#`` starts a comment and no heading."""
    cues = [number for number, line in enumerate(lines) if corrections.corrects(line) and not statements_of(line)]
    has_code = cues and any("=" in line and statements_of(line.strip()) for line in lines)
    return next((cue for cue in cues if not (has_code and lines[cue].startswith(("#", " ", "\t")))), None)


def _first_fit(blocks: Sequence[str], slot: Slot) -> str:
    found = ""
    for block in filter(None, blocks):
        for version in _trimmings(block):
            if code := slot.fit(f"{found}\n{version}" if found else version):
                found = code
                break
        # A reply may spread its solution over several blocks.
        if found and slot.is_answered_by(found):
            break
    return found


def _corrected(earlier: str, draft: Sequence[str], slot: Slot) -> str:
    """The solution after a correction. It is the earlier one still, if the draft only tries that out."""
    prose, blocks, is_amendment = draft[0], [], False
    for block in draft[1:]:
        if not slot.fit(block) and not statements_of(block):
            prose = block
        elif not corrections.leads_to_an_aside(prose):
            is_amendment = is_amendment or corrections.amends(prose)
            blocks.append(block)
    is_unfenced = len(draft) == 1 and not corrections.leads_to_an_aside(prose.partition("\n")[0])
    code = _first_fit(draft if is_unfenced else blocks, slot)
    old, new = (statements_of(textwrap.dedent(text)) for text in (earlier, code))
    if all(isinstance(statement, ast.Assert) or _SHOWS.fullmatch(ast.unparse(statement)) for statement in new):
        return earlier
    if slot.overwrites_an_input(code) and not slot.overwrites_an_input(earlier):
        return earlier
    if is_unfenced and set(map(target_of, old)).isdisjoint(map(target_of, new)):  # As in "Wait, `axis=0` is implied".
        return earlier
    are_whole = slot.is_answered_by(earlier) and slot.is_answered_by(code)
    if is_amendment or not are_whole or not _stands_alone(new, old, slot):
        statements = patched(old, new)
    elif imports := imports_for(new, old, slot.provided):
        statements = [*imports, *new]
    else:
        return code
    return slot.fit("\n".join(map(ast.unparse, statements))) or earlier


def _stands_alone(new: Sequence[ast.stmt], old: Sequence[ast.stmt], slot: Slot) -> bool:
    """Whether a correction goes from the inputs to the result without the earlier code's help."""
    reads, read_before = free_names(new), free_names(old)
    borrowed = (reads - slot.provided) & (bound_names(old) - read_before)
    skips_the_inputs = read_before & slot.provided and not reads & slot.provided
    return not borrowed and not skips_the_inputs and slot.asked - slot.provided <= bound_names(new)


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
