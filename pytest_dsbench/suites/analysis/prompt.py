"""The prompt: what a challenge's questions share comes first, so that a provider can cache it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from pytest_dsbench.extend import Scalar, cut_middle
from pytest_dsbench.suites.analysis.sheets.grid import LEGEND, Sheet

PROMPT_VERSION = 5
"""Raise it with any change to what an agent is shown, the notation of sheets included."""
MAX_CHARACTERS = 1_000_000

_ROLE = "You are a data analyst. Answer the question from the introduction and the data that come with it."
_FORM = (
    "Commit to one answer: the option's letter if there are options, otherwise the value that is asked for, at "
    "full precision and with its unit. If several fields are asked for, name each. Alternatives earn nothing."
)
_SHORTENED = "The data was too long for this prompt, so the largest sheets are shortened where marked."
_LEFT_OUT = "# Data\nThe data files are left out: they are too long for this prompt."
_NOTE_ROOM = 60
REMEDY = "--dsbench-workbooks=files or auto gives an agent all of the data"


def instructions(*, files: bool) -> dict[str, str]:
    if files:
        return {"tools": f"{_ROLE} Work with the bash tool, then call answer once. {_FORM}"}
    return {
        "tools": f"{_ROLE} Work it out, then call answer once. {_FORM}",
        "direct": f'{_ROLE} Work it out, then end with a line that starts with "Final answer:". {_FORM}',
    }


@dataclass(frozen=True)
class Prompt:
    books: Mapping[str, Sequence[Sheet]]
    """By file name."""
    attachments: str
    """Says what comes beside the text: images, or files in the sandbox."""
    introduction: str
    question: str
    longest_question: int
    """The length of the challenge's longest. Leaving room for it shortens the data alike for all."""

    def fit(self, limit: int = MAX_CHARACTERS) -> str:
        """The largest sheets give way first, the introduction last, and the question never."""
        share, introduction = self._plan(limit)
        if share is None:
            return self._text(_LEFT_OUT * bool(self.books), introduction)
        return self._text(self._data(share, _SHORTENED * (share < max(self._sizes, default=0))), introduction)

    def losses(self, limit: int = MAX_CHARACTERS) -> dict[str, Scalar]:
        """What a result must say if ``fit(limit)`` was its prompt. Empty if that is whole."""
        share, introduction = self._plan(limit)
        sheets = [sheet.lines for sheets in self.books.values() for sheet in sheets]
        rows = sum(map(len, sheets))
        lost = rows if share is None else sum(len(_left_out(lines, share)) for lines in sheets)
        parts = [f"{lost:,} of the data's {rows:,} rows ({lost / rows:.0%})"] if lost else []
        if introduction != self.introduction:
            parts.append(f"about {max(1 - len(introduction) / len(self.introduction), 0.01):.0%} of the introduction")
        if not parts:
            return {}
        summary = f"the prompt lacks {' and '.join(parts)}; {REMEDY if lost else 'it needs a larger context window'}"
        return {"prompt_shortened": summary, "prompt_rows_lost": lost, "prompt_rows": rows}

    @cached_property
    def _sizes(self) -> list[int]:
        return [_size(sheet.lines) for sheets in self.books.values() for sheet in sheets]

    def _plan(self, limit: int) -> tuple[int | None, str]:
        """The characters for each sheet's rows, or ``None`` if there is no room for data; and the introduction."""
        limit = min(limit, MAX_CHARACTERS)
        room = limit - max(self.longest_question - len(self.question), 0)
        room -= len(self._text(self._data(None), self.introduction))
        if sum(self._sizes) <= room:
            return max(self._sizes, default=0), self.introduction
        if self._sizes and (share := _fair_share(self._sizes, room - len(_SHORTENED) - 1)) >= _NOTE_ROOM:
            return share, self.introduction
        excess = len(self._text(_LEFT_OUT * bool(self.books), self.introduction)) - limit
        kept = len(self.introduction) - (excess + _NOTE_ROOM if excess > 0 else 0)
        return None, cut_middle(self.introduction, max(kept, 0))

    def _data(self, share: int | None, warning: str = "") -> str:
        """With ``share`` characters for the rows of each sheet, or with headings alone."""
        if not self.books:
            return ""
        lines = ["# Data", LEGEND, *filter(None, [warning])]
        for name, sheets in self.books.items():
            lines.append(f"\n## File {name}")
            for sheet in sheets:
                lines += [f"### {sheet.heading}", *([] if share is None else _shortened(sheet.lines, share))]
        return "\n".join(lines)

    def _text(self, data: str, introduction: str) -> str:
        parts = (data, self.attachments, introduction and f"# Introduction\n{introduction}")
        return "\n\n".join([*filter(None, parts), f"# Question\n{self.question}"])


def _size(lines: Sequence[str]) -> int:
    return sum(map(len, lines)) + len(lines)


def _fair_share(sizes: Sequence[int], room: int) -> int:
    """The largest size to which sheets can be cut so that all fit."""
    for place, size in enumerate(sorted(sizes)):
        if size > (share := room // (len(sizes) - place)):
            return share
        room -= size
    return max(sizes)


def _shortened(lines: Sequence[str], share: int) -> Sequence[str]:
    gap = _left_out(lines, share)
    if not gap:
        return lines
    return [*lines[: gap.start], f"[shortened: {len(gap):,} rows are left out here]", *lines[gap.stop :]]


def _left_out(lines: Sequence[str], share: int) -> range:
    """Whole rows stay: from the top, which has the headings, and from the bottom, which has the totals."""
    if _size(lines) <= share:
        return range(0)
    room = share - _NOTE_ROOM
    end = len(lines) - _count_fitting(lines[::-1], room // 4)
    return range(_count_fitting(lines[:end], room - _size(lines[end:])), end)


def _count_fitting(lines: Sequence[str], room: int) -> int:
    for count, line in enumerate(lines):
        if (room := room - len(line) - 1) < 0:
            return count
    return len(lines)
