"""A run knows its input files by their content, and its workbooks' mode."""

import json
import os
import shutil

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.reports.leaderboard import entries_of, leaderboard
from pytest_dsbench.store import digests
from pytest_dsbench.store.data import STARTER
from pytest_dsbench.store.folder import read_run

INPUTS = {
    "analysis": ("c90-q01", "data_analysis/data/00000090/raw/fuel.csv"),
    "modeling": ("ferry-delays", "data_modeling/tasks/ferry-delays/input/raw/fuel.csv"),
}


def run_reference(task, **settings):
    with Bench(**settings) as bench:
        return bench.run(task, "reference")


@pytest.mark.parametrize("remembered_from", [digests.REMEMBERED_FROM_BYTES, 1])
@pytest.mark.parametrize("suite", INPUTS)
def test_a_resume_takes_moved_inputs_and_refuses_changed_ones(tmp_path, monkeypatch, suite, remembered_from):
    monkeypatch.setattr(digests, "REMEMBERED_FROM_BYTES", remembered_from)
    monkeypatch.setattr(digests, "cache_dir", lambda: tmp_path / "cache")
    task, name = INPUTS[suite]
    here = shutil.copytree(STARTER, tmp_path / "here")
    (here / name).parent.mkdir()
    (here / name).write_bytes(b"fuel,price\ndiesel,3\n")
    first = run_reference(task, data=here, out=tmp_path / "run")
    assert first.reward == 1

    there = shutil.copytree(here, tmp_path / "there", copy_function=shutil.copy)
    (there / name).write_bytes(b"fuel,price\r\ndiesel,3\r\n")
    assert run_reference(task, data=there, resume=tmp_path / "run") == first

    before = (here / name).stat()
    (here / name).write_bytes(b"fuel,price\ndiesel,4\n")
    os.utime(here / name, ns=(before.st_atime_ns, before.st_mtime_ns))
    with pytest.raises(SettingsError, match=f"{suite}.inputs is"):
        run_reference(task, data=here, resume=tmp_path / "run")


def test_a_workbook_counts_in_the_cache_as_in_a_folder(tmp_path, monkeypatch):
    monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path))
    folder = shutil.copytree(STARTER / "data_analysis", tmp_path / "data/data_analysis")

    def inputs(data):
        return Bench(data=data).suites["analysis"].identity()["inputs"]

    monkeypatch.delenv("DSBENCH_DATA", raising=False)
    assert inputs("") == inputs("starter")
    with next(folder.rglob("*.xlsx")).open("ab") as workbook:
        workbook.write(b"\r")
    assert inputs("") != inputs("starter")


def test_a_run_in_text_mode_is_neither_resumed_nor_ranked_as_auto(tmp_path):
    run_reference("c90-q01", data="starter", workbooks="text", out=tmp_path / "old")
    info = json.loads((tmp_path / "old/run.json").read_text())
    del info["fingerprint"]["settings.workbooks"]  # As when text was the default.
    (tmp_path / "old/run.json").write_text(json.dumps(info))
    with pytest.raises(SettingsError, match="workbooks is text in that run, but auto now"):
        run_reference("c90-q01", data="starter", resume=tmp_path / "old")

    with Bench(data="starter", out=tmp_path / "replayed") as bench:
        assert bench.run("c90-q01", f"replay:{tmp_path / 'old'}").reward == 1
    for name in "abc":
        run_reference("c90-q01", data="starter", out=tmp_path / name)
    entries = [entry for run in tmp_path.iterdir() for entry in entries_of(read_run(run), run.name)]
    unranked = {row["run"]: row["marks"][-1] for row in leaderboard(entries)["rows"] if not row["rank"]}
    assert unranked == dict.fromkeys(["old", "replayed"], "other workbooks: text, not auto")
