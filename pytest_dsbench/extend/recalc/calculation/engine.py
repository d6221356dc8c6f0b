"""Runs Formulon, the engine that evaluates formulas."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache
from unittest import mock

import formulon
import wasmtime
from wasmtime import _ffi

from .cells import ERRORS, UNKNOWN, Cell, Value

FAILURES = (formulon.FormulonError,)
_TOLERANCE = 1e-10
_WINCH = 2


@cache
def _start() -> None:
    """Formulon compiles its WebAssembly on first use, in every new sandbox, and has no setting for how."""
    config = wasmtime.Config()
    # The baseline compiler takes one second in place of five. The Python bindings have no name for it.
    _ffi.wasmtime_config_strategy_set(config.ptr(), _WINCH)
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


@dataclass
class Job:
    """A workbook, as the engine gets it."""

    data: bytes = b""
    formulas: dict[Cell, str] = field(default_factory=dict)
    """The ordinary ones. In the file, the engine would intersect them by its own rules, or as array formulas
    take time and memory for every pair of such a cell and a formula that reads it."""
    called: set[str] = field(default_factory=set)
    """The functions that the formulas use. In the engine a defined name, such as ``Rate``, would hide one."""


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

    def set_formula(self, cell: Cell, formula: str) -> None:
        try:
            self._model.set_formula(*self._place(cell), f"={formula}")
        except formulon.FormulonError:
            self.set(cell, UNKNOWN)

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
def run(job: Job, *, passes: int, fixed: Mapping[Cell, Value], day_first: bool = False) -> Iterator[Run]:
    """Calculates with ``fixed`` in place of those cells' formulas, and at most ``passes`` rounds of each circle."""
    _start()
    with formulon.Workbook.load(job.data) as model:
        for defined in list(model.iter_defined_names()):
            if defined.name.upper().removeprefix("_XLFN.") in job.called:
                model.set_defined_name_scoped(defined.name, "", defined.local_sheet_id)
        calculation = Run(model)
        for cell, formula in job.formulas.items():
            calculation.set_formula(cell, formula)
        for cell, value in fixed.items():
            calculation.set(cell, value)
        if day_first:
            model.set_excel_profile_id("win-365-es_MX")  # It writes numbers as the US does.
        model.set_iterative(passes > 0, max(passes, 1), _TOLERANCE)
        model.recalc()
        model.recalc_data_tables()
        yield calculation
