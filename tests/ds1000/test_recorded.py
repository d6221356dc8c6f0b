"""The recorded answers of three models get the official verdicts, at any concurrency and load."""

import json
import os
import subprocess
import sys
from contextlib import contextmanager

import pytest

from support import DATA, SHARED

pytestmark = pytest.mark.shared
RECORDED = SHARED / "recorded/ds1000"
MODELS = ["gpt-4-0613", "gpt-3.5-turbo-0125", "codex002"]


def replay(project, model, *options):
    """Gives the statuses, after checking each against the official verdict."""
    answers = RECORDED / f"{model}-answers.jsonl"
    if "--dsbench-epochs=2" in options:  # Each epoch needs a sample of its own.
        lines = list(map(json.loads, answers.read_text().splitlines()))
        for line in lines:
            line["code"] = [line["code"] if isinstance(line["code"], str) else line["code"][0]] * 2
        answers = project.write_lines("twice.jsonl", lines)
    run = project.pytest(f"--agent=replay:{answers}", "--dsbench-extract=official", *options, data=DATA)
    expected = json.loads((RECORDED / "expected.json").read_text())
    numbers = {name: int(result["task"][-3:]) for name, result in run.results.items()}
    rewards = {
        name: result["reward"] for name, result in run.results.items() if numbers[name] not in expected["either"]
    }
    assert rewards == {name: numbers[name] in expected["passed"][model] for name in rewards}
    assert "cheating" not in run.statuses.values()
    return run.statuses


@contextmanager
def busy_cores():
    """Four loops for each core, each in a session of its own, so that the kernel does not treat them as one."""
    command = [sys.executable, "-c", "import time\nend = time.time() + 7200\nwhile time.time() < end: pass"]
    loops = [subprocess.Popen(command, start_new_session=True) for _ in range(4 * len(os.sched_getaffinity(0)))]
    try:
        yield
    finally:
        for loop in loops:
            loop.kill()
            loop.wait()


@pytest.mark.slow
def test_a_sample_of_every_library(project):
    assert len(replay(project, MODELS[0], "--dsbench-sample=50", "--dsbench-concurrency=256")) == 50


@pytest.mark.full
@pytest.mark.parametrize("model", MODELS)
def test_a_whole_set(project, model):
    assert len(replay(project, model, "--dsbench-concurrency=256")) == 1000


@pytest.mark.full
def test_neither_concurrency_nor_epochs_nor_load_changes_a_status(project):
    alone = replay(project, MODELS[0], "--dsbench-sample=60", "--dsbench-concurrency=1", "--dsbench-graders=1")
    with busy_cores():
        crowded = replay(project, MODELS[0], "--dsbench-sample=60", "--dsbench-concurrency=256", "--dsbench-epochs=2")
    assert crowded == {name + epoch: alone[name] for name in alone for epoch in ("", "@2")}
