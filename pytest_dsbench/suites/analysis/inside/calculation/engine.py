"""Runs Formulon, the engine that evaluates formulas."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cache
from unittest import mock

import formulon
import wasmtime

from .cells import ERRORS, Cell, Value

FAILURES = (formulon.FormulonError,)
_TOLERANCE = 1e-10


@cache
def _start() -> None:
    """Formulon compiles its WebAssembly on first use, which takes seconds, and has no setting for wasmtime's cache."""
    config = wasmtime.Config()
    with suppress(wasmtime.WasmtimeError):  # Without a folder for the cache, it only takes longer.
        config.cache = True
    with mock.patch.object(wasmtime, "Engine", return_value=wasmtime.Engine(config)):
        formulon.Workbook.function_count()


@cache
def has_function(name: str) -> bool:
    """Not those that need a network or Excel's surroundings, nor the one that would show a restated formula."""
    _start()
    facts = formulon.Workbook.function_metadata(name)
    return facts is not None and not facts.availability and name != "FORMULATEXT"


class Run:
    """One calculation of a workbook."""

    def __init__(self, model: formulon.Workbook) -> None:
        self._model = model
        self._sheets = [model.sheet_name(index) for index in range(model.sheet_count())]

    def save(self) -> bytes:
        return self._model.save()

    def dependents(self, cell: Cell) -> list[Cell]:
        """The formulas that name a cell, or a range that holds it."""
        found = self._model.dependents(*self._place(cell))
        return [Cell(self._sheets[node.sheet], node.row + 1, node.col + 1) for node in found]

    def set(self, cell: Cell, value: Value) -> None:
        place = self._place(cell)
        if value.kind == "n":
            self._model.set_number(*place, float(value.text))
        elif value.kind == "b":
            self._model.set_bool(*place, value.text == "1")
        elif value.kind == "e":
            self._model.set_error(*place, ERRORS.index(value.text if value.text in ERRORS else "#VALUE!"))
        else:
            self._model.set_text(*place, value.text)

    def _place(self, cell: Cell) -> tuple[int, int, int]:
        return self._sheets.index(cell.sheet), cell.row - 1, cell.column - 1


@contextmanager
def run(
    data: bytes, called: Collection[str], *, passes: int, fixed: Mapping[Cell, Value], day_first: bool = False
) -> Iterator[Run]:
    """Calculates with ``fixed`` in place of those cells' formulas, and at most ``passes`` rounds of each circle.

    ``called`` are the functions that the formulas use. In the engine a defined name, such as ``Rate``, would hide one.
    """
    _start()
    with formulon.Workbook.load(data) as model:
        for defined in list(model.iter_defined_names()):
            if defined.name.upper().removeprefix("_XLFN.") in called:
                model.set_defined_name_scoped(defined.name, "", defined.local_sheet_id)
        calculation = Run(model)
        for cell, value in fixed.items():
            calculation.set(cell, value)
        if day_first:
            model.set_excel_profile_id("win-365-es_MX")  # It writes numbers as the US does.
        model.set_iterative(passes > 0, max(passes, 1), _TOLERANCE)
        model.recalc()
        model.recalc_data_tables()
        yield calculation
