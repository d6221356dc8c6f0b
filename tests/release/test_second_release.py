"""What the second release wrote still opens, replays and runs."""

import shutil
from pathlib import Path

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.cli import main
from support import Run, properties

OLD = Path(__file__).with_name("23e3530")


def test_its_run_folder_opens_whole(tmp_path, capsys):
    then, now = Run(0, "", OLD / "run"), Run(0, "", shutil.copytree(OLD / "run", tmp_path / "old"))
    (now.folder / "junit.xml").unlink()
    assert main(["report", str(now.folder), f"--csv={tmp_path / 'r.csv'}", f"--atif={tmp_path / 'atif'}"]) == 0
    assert properties(then.junit).items() <= properties(now.junit).items()
    assert float(properties(now.junit)["cost"]) == pytest.approx(7)
    assert now.results == then.results
    assert len(list((tmp_path / "atif").rglob("*.json"))) == 5
    assert "I will look first" in (now.folder / "report.html").read_text()
    assert main(["compare", str(now.folder), str(now.folder)]) == 0
    assert "worse in B (0)" in capsys.readouterr().out


def test_its_answers_get_the_same_verdicts_when_replayed(project):
    assert project.pytest(f"--agent=replay:{OLD / 'run'}").statuses == Run(0, "", OLD / "run").statuses


def test_its_coding_task_runs():
    with Bench(data=OLD / "tasks") as bench:
        assert [result.status for result in bench.run_many(bench.tasks(), "reference")] == ["passed"]
