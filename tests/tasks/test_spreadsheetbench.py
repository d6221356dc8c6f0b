"""A real benchmark as task folders, with no code in the package."""

import json
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest

from pytest_dsbench import Bench
from support import ROOT, SHARED, Project

EXAMPLE, SOURCE = ROOT / "examples" / "spreadsheetbench", SHARED / "spreadsheets"
MAY_WRITE = re.compile(r"save|to_excel|write|\.py\b|\bcp |shutil")
pytestmark = [pytest.mark.shared, pytest.mark.full, pytest.mark.filterwarnings("ignore::UserWarning:openpyxl")]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("spreadsheetbench")
    subprocess.run([sys.executable, EXAMPLE / "convert.py", SOURCE, folder], check=True)
    return folder


def is_stored_right(folder):
    """Whether the input, with the results that Excel stored in it, has the gold values already."""
    cells = runpy.run_path(str(EXAMPLE / "grade.py"))["cells"]
    books = folder / "input/input.xlsx", folder / "private/golden.xlsx"
    try:
        areas = json.loads((folder / "private/areas.json").read_text())
        return all(cells(books[0], *area) == cells(books[1], *area) for area in areas)
    except KeyError:  # The task is to add that sheet.
        return False


def test_every_reference_passes_and_the_audit_names_the_tasks_that_their_input_passes(data):
    Project(data).dsbench("audit", f"--data={data}", "--repeats=1", "--json=audit.json")
    found = json.loads((data / "audit.json").read_text())
    assert len(found) == 266
    assert {name for findings in found.values() for name in findings} <= {"accepts_input", "answer_in_input"}
    untouched = {folder.name for folder in (data / "tasks").iterdir() if is_stored_right(folder)}
    assert untouched
    assert {task for task, findings in found.items() if "accepts_input" in findings} == untouched


def test_a_real_agents_commands_pass(data):
    records = map(json.loads, Path(SOURCE, "claude-opus-4.6-commands.jsonl").read_text().splitlines())
    commands = {str(record["task"]): record["commands"] for record in records}

    def agent(episode):
        episode.call("bash", command="cat input/input.xlsx >input.xlsx")
        for command in filter(MAY_WRITE.search, commands[episode.task.id]):  # The others only look.
            episode.call("bash", command=command)
        episode.call("bash", command="cp output.xlsx output/")
        return "Done."

    with Bench(data=data) as bench:
        results = list(bench.run_many(bench.tasks(), agent, concurrency=3))
    print(*(f"{result.task}: {result.message}" for result in results if not result.reward), sep="\n")
    assert [result.task for result in results if result.reward is None] == []
    passed = sum(result.reward for result in results)
    print(f"{passed:.0f} of {len(results)} pass")
    assert len(results) == 266
    assert passed >= 195
