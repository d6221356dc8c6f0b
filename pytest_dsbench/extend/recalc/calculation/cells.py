"""Addresses of cells, their values, and the error for a formula that has no trustworthy value."""

import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

ROWS, COLUMNS = 1_048_576, 16_384
ERRORS = ("#NULL!", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#N/A")
"""In the order in which Excel numbers them."""


class Uncomputable(Exception):
    """A formula's result cannot be worked out here. The message is the reason, as the summary gives it."""


class Cell(NamedTuple):
    sheet: str
    row: int
    column: int


class Value(NamedTuple):
    """A result as a file stores it."""

    kind: str
    """``n`` for a number, ``str`` for text, ``b`` for a truth value, ``e`` for an error."""
    text: str


UNKNOWN = Value("e", "#NAME?")
"""Stored for a result that is not known. It is what Excel gives for a function that it lacks."""


class Area(NamedTuple):
    top: int
    left: int
    bottom: int
    right: int

    @classmethod
    def parse(cls, text: str) -> "Area":
        """An address such as ``B7``, ``$B$2:C9``, ``B:C`` or ``2:9``."""
        corners = [position(corner) for corner in text.replace("$", "").split(":")]
        rows, columns = [row for row, _ in corners], [column for _, column in corners]
        return cls(min(rows) or 1, min(columns) or 1, max(rows) or ROWS, max(columns) or COLUMNS)

    @property
    def size(self) -> tuple[int, int]:
        return self.bottom - self.top + 1, self.right - self.left + 1

    def holds(self, cell: Cell) -> bool:
        return self.top <= cell.row <= self.bottom and self.left <= cell.column <= self.right

    def cells(self, sheet: str) -> Iterator[Cell]:
        for row in range(self.top, self.bottom + 1):
            for column in range(self.left, self.right + 1):
                yield Cell(sheet, row, column)

    def __str__(self) -> str:
        first, last = f"{column_name(self.left)}{self.top}", f"{column_name(self.right)}{self.bottom}"
        return first if first == last else f"{first}:{last}"


@cache
def column_number(name: str) -> int:
    return sum((ord(letter) - 64) * 26**place for place, letter in enumerate(reversed(name.upper())))


@cache
def column_name(column: int) -> str:
    higher, last = divmod(column - 1, 26)
    return (column_name(higher) if higher else "") + chr(65 + last)


def position(address: str) -> tuple[int, int]:
    """The row and column of an address such as ``B7``; 0 for one that it leaves out."""
    letters = address.rstrip("0123456789")
    return int(address[len(letters) :] or 0), column_number(letters)


def quoted(sheet: str) -> str:
    return "'" + sheet.replace("'", "''") + "'"


def ranges(cells: Iterable[Cell]) -> list[str]:
    """The cells as a few rectangles, such as ``Costs!B2:D9``."""
    strips: list[tuple[str, Area]] = []
    for sheet, column, row in sorted((cell.sheet, cell.column, cell.row) for cell in cells):
        if strips and strips[-1][0] == sheet and (strips[-1][1].left, strips[-1][1].bottom) == (column, row - 1):
            strips[-1] = sheet, strips[-1][1]._replace(bottom=row)
        else:
            strips.append((sheet, Area(row, column, row, column)))
    left_edges: dict[tuple[str, int, int, int], int] = {}
    for sheet, (top, column, bottom, _) in strips:
        left_edges[sheet, top, bottom, column] = left_edges.pop((sheet, top, bottom, column - 1), column)
    areas = sorted((sheet, Area(top, left, bottom, right)) for (sheet, top, bottom, right), left in left_edges.items())
    return [f"{sheet if re.fullmatch(r'[A-Za-z0-9_]+', sheet) else quoted(sheet)}!{area}" for sheet, area in areas]
