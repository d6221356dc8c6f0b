"""Compares spreadsheet engines with the results that Excel stored: ``python benchmarks/spreadsheet_engines.py DATA``.

DATA is a data folder with DSBench, or SpreadsheetBench Verified's folder, where answer ranges are compared by its rule.
Each workbook is first saved with openpyxl, which drops its results, as when an agent edits it. An engine that is not
installed is left out: ``pip install formualizer ironcalc formulas``, and LibreOffice Calc for ``soffice``.
Names after DATA choose among them. Times are CPU seconds, start-up included.
"""

import json
import math
import re
import resource
import shutil
import subprocess
import sys
import tempfile
import warnings
from collections import Counter
from datetime import datetime, time
from importlib.util import find_spec
from pathlib import Path

import openpyxl
from openpyxl.utils import range_boundaries
from openpyxl.utils.datetime import to_excel

from pytest_dsbench.extend.recalc import recalc
from pytest_dsbench.suites.analysis.challenges import FOLDER, read_questions
from pytest_dsbench.suites.analysis.inputs import given_files

SECONDS = 120
"""What an agent's command may take."""
SOURCE, TARGET = "book.xlsx", "out/book.xlsx"
PROGRAMS = {
    "formualizer": "open(target, 'wb').write(e.recalculate_xlsx_bytes(open(source, 'rb').read())['bytes'])",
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
    return {(sheet.title.upper(), *place): cell.value for sheet in sheets for place, cell in sheet._cells.items()}


def agree(one, other):
    one, other = (to_excel(value) if isinstance(value, datetime) else value for value in (one, other))
    if isinstance(one, int | float) and isinstance(other, int | float):
        return math.isclose(one, other, rel_tol=1e-9, abs_tol=1e-7)
    return one == other


def recalculated(book, folder):
    """For each engine: the values that it gives, and its seconds."""
    book.save(folder / SOURCE)
    for name, command in engines().items():
        (folder / TARGET).unlink(missing_ok=True)
        started = cpu_seconds()
        subprocess.run(["timeout", str(SECONDS), *command], cwd=folder, capture_output=True, check=False)
        seconds = cpu_seconds() - started
        yield name, values(folder / TARGET) if (folder / TARGET).exists() else {}, seconds


def rounded(value):
    """A value as SpreadsheetBench compares it."""
    if isinstance(value, datetime):
        return round(to_excel(value))
    if isinstance(value, time):
        return value.replace(second=0, microsecond=0)
    try:
        return round(float(value), 2)
    except (TypeError, ValueError):
        return value or None


def formula_tasks(data):
    """The id, gold workbook and description of each task whose answer depends on formulas."""
    chosen = (data / "with-formulas.txt").read_text().split()
    for task in json.loads((data / "dataset.json").read_text()):
        if str(task["id"]) in chosen:
            yield str(task["id"]), next((data / task["spreadsheet_path"]).glob("*golden*")), task


def answer_misses(task, sheets, stored, found):
    """The cells of a task's answer range in which ``found`` differs."""
    differing = [cell for cell in stored.keys() | found.keys() if rounded(stored.get(cell)) != rounded(found.get(cell))]
    misses = []
    for written, area in re.findall(r"(?:([^!]+)!)?'?([A-Z]+\d*(?::[A-Z]*\d*)?)'?\s*(?:,|$)", task["answer_position"]):
        wanted = (written or task.get("answer_sheet", "")).strip("' ,")
        title = next((sheet for sheet in sheets if sheet.strip() == wanted), sheets[0]).upper()
        left, top, right, bottom = range_boundaries(area)
        for sheet, row, column in differing:
            if sheet == title and (top or 1) <= row <= (bottom or row) and left <= column <= right:
                misses.append((sheet, row, column))
    return misses


def spreadsheet_bench(data, folder):
    totals = {name: Counter() for name in engines()}
    for label, path, task in formula_tasks(data):
        book, stored = openpyxl.load_workbook(path), values(path)
        for name, found, seconds in recalculated(book, folder):
            misses = answer_misses(task, book.sheetnames, stored, found)
            totals[name].update(workbooks=1, right=int(not misses), seconds=seconds)
            if misses:
                print(f"{name}: {len(misses)} cells differ in {label}", flush=True)
    for name, total in totals.items():
        mean = total["seconds"] / total["workbooks"]
        print(f"{name}: {total['right']} of {total['workbooks']} answer ranges, {mean:.1f} s a workbook")
    return "recalc" in totals and totals["recalc"]["right"] < 170


def compare(path, folder):
    """For each engine: the stored results, how many it gives, and its seconds."""
    book = openpyxl.load_workbook(path)
    cells = [(s.title.upper(), *at) for s in book.worksheets for at, c in s._cells.items() if c.data_type == "f"]
    stored = values(path) if cells else {}
    expected = {cell: stored[cell] for cell in cells if stored[cell] is not None}
    if not expected:
        return
    for name, found, seconds in recalculated(book, folder):
        yield name, len(expected), sum(agree(value, found.get(cell)) for cell, value in expected.items()), seconds


def dsbench(data, folder):
    challenges = {question.challenge for question in read_questions(data / FOLDER).values()}
    given = {path for challenge in challenges for path in given_files(challenge)}
    totals = {}
    for path in sorted(path for challenge in challenges for path in challenge.folder.glob("*.xls[xm]")):
        for name, count, right, seconds in compare(path, folder):
            total = totals.setdefault((name, "given" if path in given else "withheld"), Counter())
            total.update(workbooks=1, count=count, right=right, seconds=seconds)
            if right < count:
                print(f"{name}: {count - right} of {count} differ in {path.parent.name}/{path.name}", flush=True)
    for (name, kind), total in sorted(totals.items()):
        share, mean = total["right"] / total["count"], total["seconds"] / total["workbooks"]
        figures = f"{total['right']:,} of {total['count']:,} ({share:.1%}), {mean:.1f} s a workbook"
        print(f"{name}, {total['workbooks']} {kind} workbooks: {figures}")
    ours = totals.get(("recalc", "given"), Counter())
    return ours["right"] < ours["count"]


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    data = Path(sys.argv[1])
    measure = spreadsheet_bench if (data / "dataset.json").exists() else dsbench
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "out").mkdir()
        sys.exit(measure(data, Path(scratch)))
