"""SpreadsheetBench's rule: after recalculation, every cell of the answer range equals the gold workbook's."""

import json
import re
import zipfile
from datetime import datetime, time


def grade(output, private):
    book = output / "output.xlsx"
    with zipfile.ZipFile(book) as package:
        sheets = [part for part in package.namelist() if "worksheets/" in part]
        has_formulas = any(re.search(rb"<(?!xm:)(\w+:)?f[ >/]", package.read(part)) for part in sheets)
    if has_formulas:
        from recalc import recalc

        recalc(book, seed=0)
    for sheet, area in json.loads((private / "areas.json").read_text()):
        got, want = cells(book, sheet, area), cells(private / "golden.xlsx", sheet, area)
        if wrong := sorted({name for name, _ in got.items() ^ want.items()}):
            return False, f"{len(wrong)} cells of {sheet}!{area} differ, such as {wrong[0]}"
    return True, "every cell of the answer range is right"


def cells(path, sheet, area):
    """The values that are not empty, by address."""
    import openpyxl

    left, top, right, bottom = openpyxl.utils.range_boundaries(area)
    rows = openpyxl.load_workbook(path, read_only=True, data_only=True)[sheet]
    rows.reset_dimensions()  # Some programs write wrong ones.
    found = (cell for row in rows.iter_rows(top, bottom, left, right) for cell in row)
    return {cell.coordinate: rounded(cell.value) for cell in found if cell.value not in (None, "")}


def rounded(value):
    """Numbers to two decimals, dates to a whole day, and times to a minute."""
    if isinstance(value, datetime):
        return round((value - datetime(1899, 12, 30)).total_seconds() / 86400)
    if isinstance(value, time):
        return f"{value:%H:%M}"
    try:
        return round(float(value), 2) if float(value) == float(value) else value
    except (TypeError, ValueError):
        return value
