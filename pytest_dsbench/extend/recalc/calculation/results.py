"""Calculates a workbook, and finds out which of the results cannot be trusted.

Much of that is learnt by calculating again with one thing changed, and seeing which results move.
"""

import math
import re
import zipfile
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from random import Random

from . import engine
from .cells import UNKNOWN, Area, Cell, Uncomputable, Value
from .rewrite import VOLATILE, Rewriter
from .workbook import Formula, Workbook

_PASSES = 1000
_CIRCULAR = "circular references were solved by iteration"
_REGIONAL = "calculated with US regional settings, and different where dates have the day first"
_DEPENDENT = "it depends on an unknown result"
_DAY_FIRST = re.compile(r"(?<![\d/.-])(?:1[3-9]|2\d|3[01])([/.-])(?:0?[1-9]|1[0-2])\1\d\d")
_STAND_IN = Value("n", "12345.678")
_IN_A_CIRCLE = Value("e", "#REF!")
"""What the engine gives for the cells of a circle when it does not iterate."""


@dataclass(frozen=True)
class Results:
    areas: dict[Cell, Area]
    """For each formula, the cells that hold its results."""
    values: dict[Cell, Value]
    unknown: dict[Cell, str]
    """The reason for each result that is not known."""
    caveats: dict[str, set[Cell]]
    """The results that Excel might show otherwise, by the reason."""


def calculate(data: bytes, *, seed: int | None, strict: bool) -> Results:
    """With ``strict``, a result that has a caveat is unknown."""
    return _Calculation(data, seed).results(strict)


class _Calculation:
    def __init__(self, data: bytes, seed: int | None) -> None:
        book = Workbook(data)
        formulas = book.formulas()
        self._areas = {cell: formula.area for cell, formula in formulas.items()}
        self._spilling = [cell for cell in formulas if book.spills(cell)]
        self._allows_circles = book.iterates
        self._has_day_first_text = any(map(_DAY_FIRST.search, book.texts()))
        self._may_read_themselves: list[Cell] = []
        self._unknown: dict[Cell, str] = {}
        self._caveats: dict[str, set[Cell]] = defaultdict(set)
        self._values: dict[Cell, Value] = {}
        self._job = engine.Job()
        self._passes = 0
        self._restate(book, formulas, seed)
        self._job.data = book.save(zipfile.ZIP_STORED)

    def results(self, strict: bool) -> Results:
        with engine.run(self._job, passes=0, fixed={}) as run:
            self._read(run)
            self._solve_circles()
            if self._has_day_first_text:
                self._caveats[_REGIONAL] = self._moved(self._passes, day_first=True)
            if strict:
                for reason, cells in self._caveats.items():
                    if reason != _CIRCULAR or not self._allows_circles:
                        self._unknown = dict.fromkeys(cells, reason) | self._unknown
            unknown = self._all_unknown(run)
            caveats = {
                reason: (cells | self._dependents(run, cells - unknown.keys())) - unknown.keys()
                for reason, cells in self._caveats.items()
            }
        return Results(self._areas, self._values | dict.fromkeys(unknown, UNKNOWN), unknown, caveats)

    def _restate(self, book: Workbook, formulas: Mapping[Cell, Formula], seed: int | None) -> None:
        """Puts the formulas into the engine's terms, and drops their old results."""
        # A data table calculates the same formula many times, and needs a new draw each time.
        has_tables = any(formula.kind == "dataTable" for formula in formulas.values())
        random = None if seed is None or has_tables else Random(seed)
        for cell, formula in formulas.items():
            members = list(formula.area.cells(cell.sheet))
            for member in members:
                book.set_value(member, None)
            if formula.kind == "dataTable":
                continue
            rewriter = Rewriter(book, cell, random)
            try:
                text = rewriter.rewrite(formula)
            except Uncomputable as reason:
                text = UNKNOWN.text
                self._unknown |= dict.fromkeys(members, str(reason))
            for member in members:
                book.clear(member)
            # The engine finds the stored values of another workbook, [1], only for a formula that is in the file.
            if formula.kind == "array" or "[" in text:
                book.set_array_formula(cell, text, formula.area)
            else:
                self._job.formulas[cell] = text
            self._job.called |= rewriter.called
            if rewriter.may_read_itself:
                self._may_read_themselves.append(cell)
            for caveat in rewriter.caveats:
                self._caveats[caveat].update(members)

    def _read(self, run: engine.Run) -> None:
        calculated = Workbook(run.save())
        if self._spilling:
            formulas = calculated.formulas()
            self._areas |= {cell: formulas[cell].area for cell in self._spilling if cell not in self._unknown}
        self._values = {cell: calculated.value(cell) for cell in self._members(self._areas)}

    def _solve_circles(self) -> None:
        # Without iteration, the engine gives 0 for a formula that reads its own cell.
        has_zero = any(self._values[cell] == Value("n", "0") for cell in self._may_read_themselves)
        if not (has_zero or self._allows_circles or _IN_A_CIRCLE in self._values.values()):
            return
        circular = self._moved(_PASSES + 1)  # After an even number, a result that flips is back where it began.
        if circular:
            self._caveats[_CIRCULAR], self._passes = circular, _PASSES
            with engine.run(self._job, passes=_PASSES, fixed={}) as run:
                self._read(run)
            reason = f"a circular reference does not settle within {_PASSES} passes"
            self._unknown = dict.fromkeys(self._moved(_PASSES + 1), reason) | self._unknown

    def _all_unknown(self, run: engine.Run) -> dict[Cell, str]:
        """Adds what depends on an unknown result, which IFERROR or COUNT would turn into a value that looks right."""
        unknown = dict.fromkeys(self._dependents(run, self._unknown), _DEPENDENT) | self._unknown
        refused = [cell for cell, value in self._values.items() if value == UNKNOWN and cell not in unknown]
        unknown = dict.fromkeys(self._dependents(run, refused), _DEPENDENT) | unknown
        unknown = dict.fromkeys(refused, "a name in it, or its syntax, is not understood") | unknown
        if not unknown:
            return {}
        # The engine cannot list the formulas that reach a cell through INDIRECT, OFFSET or a data table.
        reached = self._moved(self._passes, fixed=dict.fromkeys(unknown, _STAND_IN)) - unknown.keys()
        return unknown | dict.fromkeys(reached | self._dependents(run, reached) - unknown.keys(), _DEPENDENT)

    def _moved(self, passes: int, *, fixed: Mapping[Cell, Value] | None = None, day_first: bool = False) -> set[Cell]:
        """The cells whose results differ under these settings, at the same time of day and with the same draws."""
        volatile = {cell: self._values.get(cell, _IN_A_CIRCLE) for cell in self._caveats.get(VOLATILE, ())}
        held = {cell: value for cell, value in volatile.items() if value != _IN_A_CIRCLE} | dict(fixed or {})
        with engine.run(self._job, passes=passes, fixed=held, day_first=day_first) as run:
            other = Workbook(run.save())
        return {cell for cell, value in self._values.items() if not _agree(value, other.value(cell))}

    def _members(self, formulas: Iterable[Cell]) -> list[Cell]:
        return [member for cell in formulas for member in self._areas[cell].cells(cell.sheet)]

    def _dependents(self, run: engine.Run, cells: Iterable[Cell]) -> set[Cell]:
        waiting = list(cells)
        seen, found = set(waiting), set()
        while waiting:
            for member in self._members(cell for cell in run.dependents(waiting.pop()) if cell in self._areas):
                found.add(member)
                if member not in seen:
                    seen.add(member)
                    waiting.append(member)
        return found


def _agree(one: Value, other: Value) -> bool:
    if one.kind == other.kind == "n":
        return math.isclose(float(one.text), float(other.text), rel_tol=1e-9, abs_tol=1e-9)
    return one == other
