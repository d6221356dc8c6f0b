"""Reads a question's options: one a line, all in one line, or in a grid without punctuation."""

import re
from string import ascii_lowercase, ascii_uppercase

_GRID_LINE = re.compile(r"^[A-Z] [\d$(-].*$", re.MULTILINE)
_GRID_LETTER = re.compile(r"(?:^| )([A-Z]) (?=[\d$(-])")
_MARKS = re.compile(r"\[ ?\d+ marks? ?\]")


def split_options(question: str) -> tuple[str, dict[str, str]]:
    """The question up to its options, and the options by capital letter. Takes ``plain`` text."""
    layouts = [_grid(question)]
    for letters in (ascii_uppercase, ascii_lowercase):
        starts = list(_marker(letters[0]).finditer(question))[-20:]
        layouts += [_sequence(question, letters, start) for start in starts]
    # "Company A." can start a sequence too, so the longest counts, and of those the latest.
    start, options = max(layouts, key=lambda layout: (len(layout[1]), layout[0]))
    return (question[:start], options) if len(options) > 1 else (question, {})


def _marker(letter: str) -> re.Pattern[str]:
    return re.compile(rf"(?<!\S)\(?{letter}[.):](?![a-z]\b)")


def _sequence(question: str, letters: str, first: re.Match[str]) -> tuple[int, dict[str, str]]:
    markers = [first]
    for letter in letters[1:]:
        place = markers[-1].end()
        unpunctuated = re.compile(rf"(?<!\S){letter}(?= [\d$])")
        if not (marker := _marker(letter).search(question, place) or unpunctuated.search(question, place)):
            break
        markers.append(marker)
    ends = [marker.start() for marker in markers[1:]]
    values = [question[marker.end() : end].strip() for marker, end in zip(markers, [*ends, None], strict=True)]
    values[-1] = values[-1].partition("\n\n" if any("\n" in value for value in values[:-1]) else "\n")[0]
    options = {}
    for letter, value in zip(letters, values, strict=False):
        options[letter.upper()] = " ".join(_MARKS.sub("", value.removeprefix(f"{letter}. ")).split())
    return first.start(), options


def _grid(question: str) -> tuple[int, dict[str, str]]:
    lines = list(_GRID_LINE.finditer(question))
    options: dict[str, str] = {}
    for line in lines:
        parts = _GRID_LETTER.split(line[0])
        options.update(zip(parts[1::2], parts[2::2], strict=True))
    if not options or "".join(sorted(options)) != ascii_uppercase[: len(options)]:
        return 0, {}
    return lines[0].start(), dict(sorted(options.items()))
