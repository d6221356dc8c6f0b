"""Speed and memory of the analysis suite: ``python benchmarks/analysis.py [DATA_FOLDER]``.

Targets: the rules grade all 466 questions in 10 s; 500,000 cells render in 10 s and 1 GB, at linear cost;
a corrupt, encrypted or oversized workbook is refused within a second. Times are CPU seconds.
"""

import json
import random
import resource
import subprocess
import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.suites.analysis import grading
from pytest_dsbench.suites.analysis.challenges import FOLDER, read_questions
from pytest_dsbench.suites.analysis.sheets.package import MAX_FILE_BYTES
from pytest_dsbench.suites.analysis.sheets.render import render

COLUMNS = 20
WORKING = "Period 7 opens at $1,204,331, earns 4.25% and pays out 18,000, so it closes at $1,237,515.\n" * 20


def report(name, figures, met):
    print(f"{name}: {figures}: {'met' if met else 'NOT MET'}")
    return met


def grade_all(data):
    questions = read_questions(data / FOLDER).values()
    started = time.process_time()
    passed = sum(grading.grade(each, f"{WORKING}\nFinal answer: {each.gold}", None).reward for each in questions)
    seconds = time.process_time() - started
    figures = f"{passed:.0f} of {len(questions)} replies of {len(WORKING):,} characters pass in {seconds:.1f} s"
    return report("rules", figures, seconds < 10 and passed == len(questions))


def write_workbook(path, cells):
    """A ledger: dates, names, percentages and amounts, and a quarter of the cells are formulas."""
    import xlsxwriter

    chance, book = random.Random(0), xlsxwriter.Workbook(path)
    sheet = book.add_worksheet()
    day, percent = book.add_format({"num_format": "d mmm yy"}), book.add_format({"num_format": "0.0%"})
    for row in range(cells // COLUMNS):
        sheet.write_datetime(row, 0, date(2020, 1, 1) + timedelta(row % 3000), day)
        sheet.write_string(row, 1, f"Customer {chance.randrange(5000)}")
        sheet.write_number(row, 2, chance.randrange(1000) / 1000, percent)
        sheet.write_row(row, 3, [round(chance.uniform(0, 1e5), 2) for _ in range(12)])
        for column, source in enumerate("DEFGH", 15):
            sheet.write_formula(row, column, f"={source}{row + 1}*(1+$C{row + 1})", None, chance.uniform(0, 2e5))
    book.close()


def measure(path):
    started = time.process_time()
    characters = sum(len(line) + 1 for sheet in render(path) for line in sheet.lines)
    seconds = time.process_time() - started
    print(json.dumps([seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10, characters]))


def render_all(folder):
    costs = {}
    for cells in (125_000, 500_000):
        # Each step in a process of its own, or the writer's memory would count as the reader's.
        subprocess.run([sys.executable, __file__, "--write", path := folder / f"{cells}.xlsx", str(cells)], check=True)
        costs[cells] = json.loads(subprocess.check_output([sys.executable, __file__, "--measure", path]))
        print(f"{cells:,} cells: " + "{:.1f} s, {} MB, {:,} characters".format(*costs[cells]))
    seconds, megabytes, _ = costs[500_000]
    growth = seconds / costs[125_000][0]
    figures = f"four times the cells take {growth:.1f} times as long"
    return report("rendering", figures, seconds < 10 and megabytes < 1024 and growth < 5)


def refuse_all(folder):
    (folder / "corrupt.xlsx").write_bytes((folder / "500000.xlsx").read_bytes()[:-5000])
    (folder / "encrypted.xlsx").write_bytes(bytes.fromhex("d0cf11e0a1b11ae1") + bytes(1 << 20))
    with (folder / "oversized.xlsx").open("wb") as file:
        file.truncate(MAX_FILE_BYTES + 1)
    started, refused = time.process_time(), 0
    for name in ("corrupt", "encrypted", "oversized"):
        try:
            render(folder / f"{name}.xlsx")
        except DataError:
            refused += 1
    seconds = time.process_time() - started
    return report("bad workbooks", f"{refused} of 3 refused in {seconds:.3f} s", refused == 3 and seconds < 1)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--write", path, cells]:
            write_workbook(path, int(cells))
        case ["--measure", path]:
            measure(Path(path))
        case arguments:
            data = Path(arguments[0]) if arguments else Path(__file__).parents[2] / "shared" / "data"
            with tempfile.TemporaryDirectory() as scratch:
                sys.exit(not all([grade_all(data), render_all(Path(scratch)), refuse_all(Path(scratch))]))
