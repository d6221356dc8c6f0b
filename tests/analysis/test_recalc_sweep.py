"""``recalc``, in an agent's sandbox, against the results that SpreadsheetBench's gold workbooks store."""

import math
import re
import runpy

import openpyxl
import pytest
from openpyxl.worksheet.cell_range import CellRange

from pytest_dsbench import Bench
from support import ROOT, SHARED

pytestmark = [pytest.mark.shared, pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning:openpyxl")]


def named(summary):
    """The cells that a summary calls unknown or has a note on."""
    lines = "\n".join(line for line in summary.splitlines() if line.startswith(("Unknown", "Note")))
    cells = set()
    for sheet, area in re.findall(r"('(?:[^']|'')+'|\w+)!([A-Z0-9:]*\d)", lines):
        cells |= {(sheet.strip("'").upper(), *place) for place in CellRange(area).cells}
    return cells


def differ_only_in_the_last_digit(one, other):
    """The benchmark rounds to two decimals, which parts 8.025 from 8.024999999999999."""
    return isinstance(one, float) and isinstance(other, float) and math.isclose(one, other, rel_tol=1e-15)


def test_real_workbooks_give_their_answer_range_or_the_misses_are_named(tmp_path):
    script = runpy.run_path(str(ROOT / "benchmarks" / "spreadsheet_engines.py"))
    tasks = list(script["formula_tasks"](SHARED / "spreadsheets"))
    path, missed, silent = tmp_path / "a.xlsx", [], {}
    with Bench(data="starter", workbooks="files") as bench, bench.episode(bench.tasks("analysis")[0]) as episode:
        for label, gold, task in tasks:
            book = openpyxl.load_workbook(gold)
            book.save(path)
            episode.sandbox.write("a.xlsx", path.read_bytes())
            done = episode.sandbox.run("python -m recalc a.xlsx")
            assert "formulas calculated" in done.output, (label, done.output)
            path.write_bytes(episode.sandbox.read("a.xlsx", 1 << 26))
            stored, found = script["values"](gold), script["values"](path)
            misses = script["answer_misses"](task, book.sheetnames, stored, found)
            if misses:
                missed.append(label)
            for cell in set(misses) - named(done.output):
                if not differ_only_in_the_last_digit(stored.get(cell), found.get(cell)):
                    silent[label] = cell
    print("Missed:", *missed)
    assert (len(tasks), silent) == (189, {})
    assert len(missed) <= 6, missed
