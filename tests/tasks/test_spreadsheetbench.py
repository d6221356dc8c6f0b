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


def test_a_real_agents_commands_pass(data):
    records = map(json.loads, Path(SOURCE, "claude-opus-4.6-commands.jsonl").read_text().splitlines())
    commands = {str(record["task"]): record["commands"] for record in records}

    def agent(episode):
        episode.call("bash", command="cat input/input.xlsx >input.xlsx")
        for command in filter(MAY_WRITE.search, commands[episode.task.id]):  # The others only look.
            episode.call("bash", command=command)
        episode.call("bash", command="cp output.xlsx output/")
        return "Done."

    results = []
    with Bench(data=data) as bench:
        for result in bench.run_many(bench.tasks(), agent, concurrency=3):
            print(result.task, result.status, result.message, flush=True)
            results.append(result)
    assert [result.task for result in results if result.reward is None] == []
    passed = sum(result.reward for result in results)
    print(f"{passed:.0f} of {len(results)} pass")
    assert len(results) == 266
    assert passed >= 195


def test_every_reference_passes(data):
    run = Project(data).pytest("--agent=reference", "-q", data=data)
    assert list(run.statuses.values()) == ["passed"] * 266


def test_the_audit_names_the_tasks_that_their_untouched_input_passes(data, tmp_path):
    """Of the others, only every twentieth is audited, for time."""
    folders = sorted((data / "tasks").iterdir())
    untouched = list(filter(is_stored_right, folders))
    assert untouched
    (tmp_path / "tasks").mkdir()
    for folder in {*untouched, *folders[::20]}:
        (tmp_path / "tasks" / folder.name).symlink_to(folder)
    assert Project(tmp_path).dsbench("audit", "--data=.", "--repeats=1", "--json=audit.json").code == 0
    found = json.loads((tmp_path / "audit.json").read_text())
    assert {task for task in found if "accepts_input" in found[task]} == {folder.name for folder in untouched}
