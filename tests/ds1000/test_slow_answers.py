"""A slow answer delays only itself, and in training it is not waited for long."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from ds1000.test_own_tasks import write_task

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission
from pytest_dsbench.suites.ds1000 import grader
from pytest_dsbench.util.slots import Slots
from support import processes_with

TASK = {"prompt.md": "Set x to 1.", "solution.py": "x = 1", "test.py": "def test(x): assert x == 1"}


def sleeping(seconds):
    return f"import time\ntime.sleep({seconds})\nx = 1"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_task(root, "quick", TASK)
    write_task(root, "slow", TASK | {"solution.py": sleeping(0.4)})
    return root


def grade(engine, name, code):
    (task,) = (task for task in engine.tasks("ds1000") if task.id == name)
    return engine.grade_submission(task, Submission(code))[0]


def test_training_allows_a_multiple_of_the_references_time(data, monkeypatch):
    monkeypatch.setattr(grader, "LEAST_SECONDS", 0.3)
    monkeypatch.setattr(grader, "TIMES_THE_REFERENCE", 4)
    with Bench(data=data, graders=1) as bench:
        training = bench.for_training()
        assert [grade(training, "quick", code).status for code in (sleeping(3), "while True: pass")] == ["timeout"] * 2
        assert [grade(training, "slow", sleeping(seconds)).status for seconds in (0.8, 60)] == ["passed", "timeout"]


@pytest.mark.parametrize(
    ("given", "is_training", "limit"), [(None, True, "short"), (None, False, "120"), (120, True, "120")]
)
def test_only_training_without_a_given_limit_has_the_short_one(data, monkeypatch, given, is_training, limit):
    monkeypatch.setattr(grader, "LEAST_SECONDS", 0.1)
    monkeypatch.setattr(grader, "TIMES_THE_REFERENCE", 0)
    with Bench(data=data, grade_timeout=given) as bench:
        engine = bench.for_training() if is_training else bench
        assert engine.suites["ds1000"].identity()["grader"].endswith(f"timeout={limit}")
        seconds, status = (10, "timeout") if limit == "short" else (1, "passed")
        assert grade(engine, "quick", sleeping(seconds)).status == status


@pytest.mark.parametrize(("wait", "limit"), [("time.sleep(1000)", 300), ("while True: pass", 30)])
def test_another_answer_passes_one_that_never_ends(data, wait, limit):
    marker = f"1000.{time.time_ns()}"
    endless = f"import subprocess, time\nchild = subprocess.Popen(['sleep', '{marker}'])\n{wait}"
    with ThreadPoolExecutor(1) as threads, Bench(data=data, graders=1, grade_timeout=limit) as bench:
        bench.pools.graders.spare = 1
        slow = threads.submit(grade, bench, "quick", endless)
        while not (processes_with(marker) or slow.done()):
            time.sleep(0.05)
        assert grade(bench, "quick", "x = 1").status == "passed"
        assert not slow.done()


def test_only_so_many_step_aside_and_their_slots_are_used_again():
    slots = Slots(1)
    slots.spare = 1
    requests = [slots.request() for _ in range(4)]
    for request in requests[:2]:
        slots.step_aside(request.result(0))
    assert [request.done() for request in requests] == [True, True, False, False]
    slots.release(requests[0])
    assert requests[2].result(0) is requests[0].result()
    assert not requests[3].done()
