"""Recalculate a workbook and store its formulas' results, so that openpyxl (data_only=True) and pandas can read them.

From Python: `from recalc import recalc; print(recalc("book.xlsx"))`. Saving with openpyxl drops the results again.
A result that cannot be calculated is stored as #NAME?, as is each that depends on it, and the summary names them.
"""

import argparse
import sys
import zipfile
import zlib
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING
from xml.etree.ElementTree import ParseError

if TYPE_CHECKING or __package__:
    from .calculation import cells, engine, results, workbook
else:  # In a sandbox, or run by its path, this file belongs to no package.
    sys.path.append(str(Path(__file__).parent))
    from calculation import cells, engine, results, workbook

REFUSED = 3
"""The exit code for a workbook that cannot be calculated."""
_DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ParseError, LookupError, ValueError)
_MOST_RANGES = 40


class RecalcError(Exception):
    """The file is not a workbook that can be read."""


def recalc(path: str | Path, output: str | Path | None = None, *, seed: int | None = None, strict: bool = False) -> str:
    """Writes to ``output``, or else in place. Gives a summary that names the cells with errors or unknown results.

    With ``strict``, a result is also unknown if it depends on the date, on chance, on regional settings, or on a
    circular reference that the file does not allow.
    """
    data = Path(path).read_bytes()
    try:
        book = workbook.Workbook(data)
        found = results.calculate(data, seed=seed, strict=strict)
        _store(found, book)
        calculated = book.save()
    except _DAMAGE as problem:
        raise RecalcError(f"it is not a readable .xlsx or .xlsm workbook ({problem})") from None
    except engine.FAILURES as problem:
        raise RecalcError(str(problem)) from None
    Path(output or path).write_bytes(calculated)
    return _summary(found)


def _store(found: results.Results, book: workbook.Workbook) -> None:
    for cell, formula in book.formulas().items():
        if formula.area != found.areas[cell]:
            book.set_area(cell, found.areas[cell])
            for member in formula.area.cells(cell.sheet):
                book.set_value(member, None)
    for cell, value in found.values.items():
        book.set_value(cell, value)


def _summary(found: results.Results) -> str:
    unknown, errors = defaultdict(list), defaultdict(list)
    for cell, value in found.values.items():
        if cell in found.unknown:
            unknown[found.unknown[cell]].append(cell)
        elif value.kind == "e":
            errors[value.text].append(cell)
    lines = [f"{len(found.areas.keys() - found.unknown.keys())} formulas calculated"]
    lines += [f"Unknown, stored as #NAME?, because {reason}: {_listed(group)}" for reason, group in unknown.items()]
    lines += [f"{error} in {len(group)}: {_listed(group)}" for error, group in errors.items()]
    lines += [f"Note on {_listed(group)}: {reason}" for reason, group in found.caveats.items() if group]
    return "\n".join(lines)


def _listed(group: Collection[cells.Cell]) -> str:
    ranges = cells.ranges(group)
    if len(ranges) > _MOST_RANGES:
        return f"{', '.join(ranges[:_MOST_RANGES])} and {len(ranges) - _MOST_RANGES} more ranges"
    return ", ".join(ranges)


def main() -> int:
    parser = argparse.ArgumentParser("python -m recalc", description=__doc__)
    parser.add_argument("workbook", help="an .xlsx or .xlsm file")
    parser.add_argument("output", nargs="?", help="where to write it (default: in place)")
    parser.add_argument("--seed", type=int, help="for RAND and RANDBETWEEN, outside arrays and data tables")
    parser.add_argument("--strict", action="store_true", help="also store #NAME? for what depends on date or chance")
    arguments = parser.parse_args()
    try:
        print(recalc(arguments.workbook, arguments.output, seed=arguments.seed, strict=arguments.strict))
    except RecalcError as problem:
        print(f"{arguments.workbook} cannot be recalculated: {problem}", file=sys.stderr)
        return REFUSED
    except OSError as problem:
        print(f"{problem}. Usage: python -m recalc WORKBOOK [OUTPUT]", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
