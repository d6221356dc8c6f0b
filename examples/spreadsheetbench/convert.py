"""Turns SpreadsheetBench Verified into task folders: ``python convert.py SOURCE DATA``."""

import base64
import io
import json
import re
import shutil
import sys
import warnings
import zipfile
from pathlib import Path

import openpyxl

PROMPT = """\
{instruction}

The workbook is input/input.xlsx. Save your changed copy as output/output.xlsx.
It is recalculated, and then these cells are checked: {answer_position}
"""
FORMULA = re.compile(rb"<f(?: [^>]*)?(?:/>|>[^<]*</f>)")
AREA = re.compile(r"(?:([^!]+)!)?'?([A-Z]+\d*(?::[A-Z]*\d*)?)'?\s*(?:,|$)")


def areas(position, sheets):
    """Pairs of a sheet and a range. The benchmark puts a range without a sheet on the first."""
    titles = {title.strip().lower(): title for title in sheets}
    for sheet, cells in AREA.findall(position):
        title = titles[sheet.strip("' ,\xa0").lower()] if sheet else sheets[0]
        yield title, re.sub(r"^([A-Z]+)(\d+):(\d+)$", r"\1\2:\1\3", cells)  # One is written BD2:308.


def without_formulas(path):
    """A workbook with only the results that Excel stored. Saving it with openpyxl would change their last digits."""
    copy = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(copy, "w", zipfile.ZIP_DEFLATED) as target:
        for part in source.namelist():
            content = source.read(part)
            target.writestr(part, FORMULA.sub(b"", content) if part.startswith("xl/worksheets/") else content)
    return copy.getvalue()


def convert(task, source, folder):
    (folder / "input").mkdir(parents=True)
    (folder / "private").mkdir()
    shutil.copyfile(next(source.glob("*init*")), folder / "input/input.xlsx")
    shutil.copyfile(next(source.glob("*golden*")), folder / "private/golden.xlsx")
    shutil.copyfile(Path(__file__).with_name("grade.py"), folder / "grade.py")
    gold = openpyxl.load_workbook(folder / "private/golden.xlsx", read_only=True)
    (folder / "private/areas.json").write_text(json.dumps(list(areas(task["answer_position"], gold.sheetnames))))
    (folder / "prompt.md").write_text(PROMPT.format_map(task), encoding="utf-8")
    (folder / "task.yaml").write_text(json.dumps({"tags": {"kind": task["instruction_type"]}}))
    # The benchmark has no programs, so the solution writes the gold workbook's values.
    encoded = base64.encodebytes(without_formulas(folder / "private/golden.xlsx")).decode()
    (folder / "solution.sh").write_text(f"base64 -d >output/output.xlsx <<'END.'\n{encoded}END.\n")


def main(source, data):
    warnings.simplefilter("ignore")  # openpyxl names each of Excel's extensions that it drops.
    tasks = json.loads((source / "dataset.json").read_text(encoding="utf-8"))
    for task in tasks:
        convert(task, source / task["spreadsheet_path"], data / "tasks" / str(task["id"]))
    print(f"wrote {len(tasks)} tasks. Check them with: pytest --agent=reference --dsbench-data={data}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*map(Path, sys.argv[1:]))
