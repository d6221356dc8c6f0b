"""Recalculate a workbook and store its formulas' results, so that openpyxl (data_only=True) and pandas can read them.

From Python: `from recalc import recalc; recalc("book.xlsx")`. Saving with openpyxl drops the results again.
"""

import argparse
import io
import random
import re
import sys
import warnings
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import formualizer

REFUSED = 3
"""The exit code for a workbook that cannot be calculated."""
_PASSES, _TOLERANCE = 1000, 1e-9
_MAIN = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
_ERRORS = {"Div": "#DIV/0!", "Na": "#N/A", "Name": "#NAME?", "Null": "#NULL!", "Num": "#NUM!", "Ref": "#REF!"}


class RecalcError(Exception):
    pass


def recalc(path: str | Path, output: str | Path | None = None, *, seed: int | None = None) -> str:
    """Writes to ``output``, or else in place. Gives a summary that names the cells with errors."""
    seed = random.getrandbits(63) if seed is None else seed  # Or RAND() would give the same each time.
    data = Path(path).read_bytes()
    try:
        calculated, summary = _calculate(data, seed)
    except (OSError, RuntimeError):
        # The engine refuses whatever it does not know in a file, much of which Excel writes. openpyxl drops that.
        plain, notes = _simplified(data)
        try:
            calculated, summary = _calculate(plain, seed)
        except (OSError, RuntimeError) as refusal:
            if "#CIRC" not in str(refusal):
                raise RecalcError(str(refusal)) from None
            calculated, summary = _iterate(plain)
        summary += notes
    Path(output or path).write_bytes(calculated)
    return summary


def _calculate(data: bytes, seed: int) -> tuple[bytes, str]:
    result = formualizer.recalculate_xlsx_bytes(data, error_location_limit=5, rng_seed=seed)
    report = result["summary"]
    summary = f"{report['total_formulas']} formulas calculated"
    for error, found in report.get("error_summary", {}).items():
        summary += f"; {error} in {found['count']}, such as {', '.join(found['locations'])}"
    return result["bytes"], summary


def _simplified(data: bytes) -> tuple[bytes, str]:
    import openpyxl
    from openpyxl.worksheet.formula import DataTableFormula

    try:
        with warnings.catch_warnings(action="ignore"):
            book = openpyxl.load_workbook(io.BytesIO(data))
    except Exception as problem:  # openpyxl has no error of its own for a file that it cannot read.
        raise RecalcError(f"it is not a readable .xlsx or .xlsm workbook ({problem})") from None
    notes = ""
    for sheet in book.worksheets:
        tables = [value.ref for row in sheet.values for value in row if isinstance(value, DataTableFormula)]
        for area in tables:
            for row in sheet[area if ":" in area else f"{area}:{area}"]:
                for cell in row:
                    cell.value = "#N/A"
            notes += f"; data tables are not supported, so {sheet.title}!{area} is now #N/A"
    book.calculation.iterate, book.calculation.iterateCount, book.calculation.iterateDelta = True, _PASSES, _TOLERANCE
    book.save(saved := io.BytesIO())
    return saved.getvalue(), notes


def _iterate(data: bytes) -> tuple[bytes, str]:
    """For a file from ``_simplified``. The engine can solve circular references, but not write their results."""
    model = formualizer.Workbook.from_bytes(data)
    model.set_temporal_egress("serial")
    model.evaluate_all()
    if model.last_cycle_telemetry().capped_sccs:
        raise RecalcError(f"a circular reference does not settle within {_PASSES} passes")
    ElementTree.register_namespace("", _MAIN)
    count = 0
    with zipfile.ZipFile(io.BytesIO(data)) as source, zipfile.ZipFile(saved := io.BytesIO(), "w") as target:
        names = [sheet.attrib["name"] for sheet in _worksheets(source)]
        for part in source.namelist():
            content = source.read(part)
            if found := re.fullmatch(r"xl/worksheets/sheet(\d+)\.xml", part):
                sheet = ElementTree.fromstring(content)
                for cell in sheet.iterfind(".//{*}c[{*}f]"):
                    _store(cell, model.get_value(names[int(found[1]) - 1], *_position(cell.attrib["r"])))
                    count += 1
                content = ElementTree.tostring(sheet)
            target.writestr(part, content, zipfile.ZIP_DEFLATED)
    return saved.getvalue(), f"{count} formulas calculated; circular references were solved by iteration"


def _worksheets(package: zipfile.ZipFile) -> list[ElementTree.Element]:
    """Without chart sheets, which openpyxl numbers apart."""
    links = ElementTree.fromstring(package.read("xl/_rels/workbook.xml.rels"))
    ids = {link.get("Id") for link in links if link.attrib["Type"].endswith("/worksheet")}
    sheets = ElementTree.fromstring(package.read("xl/workbook.xml")).iterfind("{*}sheets/{*}sheet")
    return [sheet for sheet in sheets if any(key.endswith("}id") and value in ids for key, value in sheet.items())]


def _position(address: str) -> tuple[int, int]:
    from openpyxl.utils import coordinate_to_tuple

    return coordinate_to_tuple(address)


def _store(cell: ElementTree.Element, value: Any) -> None:
    match value:
        case bool():
            kind, text = "b", str(int(value))
        case str():
            kind, text = "str", value
        case {"kind": error}:
            kind, text = "e", _ERRORS.get(error, "#VALUE!")
        case _:
            kind, text = "n", repr(value or 0)
    for old in cell.findall("{*}v"):
        cell.remove(old)
    cell.set("t", kind)
    ElementTree.SubElement(cell, f"{{{_MAIN}}}v").text = text


def main() -> int:
    parser = argparse.ArgumentParser("python -m recalc", description=__doc__)
    parser.add_argument("workbook", help="an .xlsx or .xlsm file")
    parser.add_argument("output", nargs="?", help="where to write it (default: in place)")
    parser.add_argument("--seed", type=int, help="for RAND() (default: new numbers each time)")
    arguments = parser.parse_args()
    try:
        print(recalc(arguments.workbook, arguments.output, seed=arguments.seed))
    except RecalcError as problem:
        print(f"{arguments.workbook} cannot be recalculated: {problem}", file=sys.stderr)
        return REFUSED
    except OSError as problem:
        print(f"{problem}. Usage: python -m recalc WORKBOOK [OUTPUT]", file=sys.stderr)
        return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
