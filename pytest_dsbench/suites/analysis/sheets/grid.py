"""The notation: turns a sheet's cells into lines, and a formula that was filled over a range into one note."""

import json
import math
import re
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import cache
from typing import NamedTuple

LEGEND = (
    "Each line is a row. Cells are separated by | and run rightwards from the last address given: "
    "B3:x||y means that B3 is x and D3 is y. A line without an address is the row below the line before it. "
    "{=...} after a value is its formula, and {C3:F3=...} is the first cell's formula, filled over that range. "
    "? is a formula's result that the file does not store and that could not be calculated."
)
NO_VALUE = "?"
MISSING_PARTS = "Parts that the file refers to but lacks"
_ADDRESS_EVERY = 10
_LONGEST_GAP = 3
_LONG_TABLE = 50
_NEEDS_QUOTES = re.compile(r'[|{}\x00-\x1f\x85\u2028\u2029]|^["\s#\[]|\s$|^[A-Z]{1,3}\d+:|^\?$')


class Formula(NamedTuple):
    shape: Hashable
    """Equal for cells that are copies of one another."""
    text: str | Callable[[], str]
    """A function where it is costly to work out, as most are never shown."""


Cell = tuple[int, str, Formula | None]
"""The column, counted from 1, the value as it is shown, and the formula."""
Row = tuple[int, list[Cell]]


@dataclass(frozen=True)
class Sheet:
    heading: str
    lines: list[str]
    pictures: list[str] = field(default_factory=list)
    """The parts of the workbook that hold them."""


@dataclass(slots=True)
class _Fill:
    """A rectangle of copies of one formula."""

    parts: list[str]
    place: int
    formula: Formula
    top: int
    bottom: int
    left: int
    right: int


@cache
def column_name(column: int) -> str:
    higher, last = divmod(column - 1, 26)
    return (column_name(higher) if higher else "") + chr(65 + last)


def show_text(text: str) -> str:
    return json.dumps(text, ensure_ascii=False) if _NEEDS_QUOTES.search(text) else text


def show_number(number: float) -> str:
    """A number that someone could have typed is exact. Others keep six decimals, and six digits at least."""
    if not math.isfinite(number):
        return str(number)
    typed = f"{number:.15g}"
    if len(typed) <= 13 or "." not in typed:
        return typed
    return f"{number:.6g}" if abs(number) < 0.1 else f"{number:.6f}".rstrip("0").rstrip(".")


def lay_out(title: str, rows: Iterable[Row]) -> Sheet:
    lines: list[list[str]] = []
    open_fills: dict[Hashable, _Fill] = {}
    first = last = width = alike = 0
    previous_columns = None
    for number, cells in rows:
        if not cells:
            continue
        columns = range(cells[0][0], cells[-1][0] + 1)
        continues = columns == previous_columns and len(cells) == len(columns) and number == last + 1
        alike, previous_columns = alike + 1 if continues else 0, columns
        # Deep in a plain table, every tenth row's address is enough.
        parts, runs = _row(number, cells, with_addresses=alike < _LONG_TABLE or number % _ADDRESS_EVERY == 0)
        lines.append(parts)
        first, last, width = first or number, number, max(width, cells[-1][0])
        fills: dict[Hashable, _Fill] = {}
        for run in runs:
            key = (run.formula.shape, run.left, run.right)
            if (above := open_fills.get(key)) and above.bottom == number - 1:
                above.bottom = number
                run = open_fills.pop(key)
            fills[key] = run
        _note(open_fills.values())
        open_fills = fills
    _note(open_fills.values())
    extent = f"rows {first} to {last}, columns up to {column_name(width)}" if lines else "empty"
    return Sheet(f"{title}: {extent}", ["|".join(parts) for parts in lines])


def _row(number: int, cells: list[Cell], *, with_addresses: bool) -> tuple[list[str], list[_Fill]]:
    parts: list[str] = []
    runs: list[_Fill] = []
    previous = addressed = -_ADDRESS_EVERY
    for column, shown, formula in cells:
        gap = column - previous - 1
        # Nobody can count far along a line, so the address comes again now and then.
        if with_addresses and (gap > _LONGEST_GAP or gap < 0 or column - addressed >= _ADDRESS_EVERY):
            shown, addressed = f"{column_name(column)}{number}:{shown}", column
        elif gap and parts:
            parts += [""] * gap
        if formula:
            if runs and runs[-1].right == column - 1 and runs[-1].formula.shape == formula.shape:
                runs[-1].right = column
            else:
                runs.append(_Fill(parts, len(parts), formula, number, number, column, column))
        parts.append(shown)
        previous = column
    return parts, runs


def _note(fills: Iterable[_Fill]) -> None:
    for fill in fills:
        text = fill.formula.text if isinstance(fill.formula.text, str) else fill.formula.text()
        single = fill.top == fill.bottom and fill.left == fill.right
        span = "" if single else f"{column_name(fill.left)}{fill.top}:{column_name(fill.right)}{fill.bottom}"
        fill.parts[fill.place] += "{" + span + "=" + " ".join(text.splitlines()) + "}"
