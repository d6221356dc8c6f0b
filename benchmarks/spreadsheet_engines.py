"""Compares spreadsheet engines with the results that Excel stored: ``python benchmarks/spreadsheet_engines.py DATA``.

Each workbook is first saved with openpyxl, which drops its results, as when an agent edits it. An engine that is not
installed is left out: ``pip install ironcalc formulon formulas``, and LibreOffice Calc for ``soffice``.
Names after DATA choose among them. Times are CPU seconds, start-up included.
"""

import math
import resource
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from datetime import datetime
from importlib.util import find_spec
from pathlib import Path

import openpyxl
from openpyxl.utils.datetime import to_excel

from pytest_dsbench.suites.analysis.challenges import FOLDER, read_questions
from pytest_dsbench.suites.analysis.inputs import given_files
from pytest_dsbench.suites.analysis.inside import recalc

SECONDS = 120
"""What an agent's command may take."""
SOURCE, TARGET = "book.xlsx", "out/book.xlsx"
PROGRAMS = {
    "ironcalc": "m = e.load_from_xlsx(source, 'en', 'UTC', 'en'); m.evaluate(); m.save_to_xlsx(target)",
    "formulon": "m = e.Workbook.load(open(source, 'rb').read()); m.recalc(); open(target, 'wb').write(m.save())",
    "formulas": "m = e.ExcelModel().loads(source).finish(); m.calculate(); "
    "next(iter(next(iter(m.write().values())).values())).save(target)",
}


def engines():
    found = {"recalc": [sys.executable, "-P", recalc.__file__, SOURCE, TARGET]}
    for name, program in PROGRAMS.items():
        if find_spec(name):
            found[name] = [sys.executable, "-c", f"import {name} as e; source, target = {SOURCE, TARGET}; {program}"]
    if shutil.which("soffice"):
        found["LibreOffice"] = ["soffice", "--headless", "--convert-to", "xlsx", "--outdir", "out", SOURCE]
    return {name: command for name, command in found.items() if name in (sys.argv[2:] or found)}


def cpu_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def values(path):
    sheets = openpyxl.load_workbook(path, data_only=True).worksheets
    cells = ((sheet.title.upper(), cell) for sheet in sheets for cell in sheet._cells.values())
    return {(name, c.coordinate): to_excel(c.value) if isinstance(c.value, datetime) else c.value for name, c in cells}


def agree(one, other):
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-7)
    return one == other


def compare(path, folder):
    """For each engine: the stored results, how many it gives, and its seconds."""
    book = openpyxl.load_workbook(path)
    cells = [(s.title.upper(), c.coordinate) for s in book.worksheets for c in s._cells.values() if c.data_type == "f"]
    stored = values(path) if cells else {}
    expected = {cell: stored[cell] for cell in cells if stored[cell] is not None}
    if not expected:
        return
    book.save(folder / SOURCE)
    for name, command in engines().items():
        (folder / TARGET).unlink(missing_ok=True)
        started = cpu_seconds()
        subprocess.run(["timeout", str(SECONDS), *command], cwd=folder, capture_output=True, check=False)
        seconds = cpu_seconds() - started
        found = values(folder / TARGET) if (folder / TARGET).exists() else {}
        yield name, len(expected), sum(agree(value, found.get(cell)) for cell, value in expected.items()), seconds


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    challenges = {question.challenge for question in read_questions(Path(sys.argv[1]) / FOLDER).values()}
    given = {path for challenge in challenges for path in given_files(challenge)}
    totals = {}
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "out").mkdir()
        for path in sorted(path for challenge in challenges for path in challenge.folder.glob("*.xls[xm]")):
            for name, count, right, seconds in compare(path, Path(scratch)):
                total = totals.setdefault((name, "given" if path in given else "withheld"), Counter())
                total.update(workbooks=1, count=count, right=right, seconds=seconds)
                if right < count:
                    print(f"{name}: {count - right} of {count} differ in {path.parent.name}/{path.name}", flush=True)
    for (name, kind), total in sorted(totals.items()):
        share, mean = total["right"] / total["count"], total["seconds"] / total["workbooks"]
        figures = f"{total['right']:,} of {total['count']:,} ({share:.1%}), {mean:.1f} s a workbook"
        print(f"{name}, {total['workbooks']} {kind} workbooks: {figures}")
    ours = totals.get(("recalc", "given"), Counter())
    sys.exit(ours["right"] < 0.99 * ours["count"])
