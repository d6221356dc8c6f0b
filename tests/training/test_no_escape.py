"""Nothing that a policy writes turns its 0 into an outage, or holds up other answers."""

import asyncio
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from model_server import ModelServer, refuse
from task_folders import write_task
from training.kit import BROKEN, write_data

from pytest_dsbench import Bench, Outage, RewardFunction, ToolEnvironments
from support import processes_with, wait_for

BLOCKED_IN_VFORK = """\
import os
os.mkfifo("pipe")
os.posix_spawn("/bin/true", ["true"], {}, file_actions=[(os.POSIX_SPAWN_OPEN, 5, "pipe", os.O_RDONLY, 0)])
"""
CHAIN_OF_LINKS = "python -c \"import os; [os.symlink(f'l{n + 1}', f'l{n}') for n in range(1100)]\""
UNPICKLES = "import pickle\ndef grade(output): return pickle.load(open(output / 'model', 'rb')) == 1"
ASKS_ABOUT_EACH_WORD = "def grade(answer, judge): return all(judge('It is polite.', word) for word in answer.split())"
RUNS_THE_ANSWER = "import subprocess\ndef grade(answer): return subprocess.run(answer, shell=True).returncode == 0"


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    write_data(folder)
    write_task(folder, "number", {"grade.py": "def grade(answer): return float(answer) == 42"})
    write_task(folder, "typo", {"grade.py": "def grade(answer): return anwser == '42'"})
    write_task(folder, "command", {"grade.py": RUNS_THE_ANSWER})
    write_task(folder, "falsy", {"grade.py": "def grade(answer): return answer[2:] and answer == '142'"})
    write_task(
        folder, "no-gold", {"grade.py": "def grade(answer, private): return (private / 'x').read_text() == answer"}
    )
    for place in ("private", "output"):
        write_task(
            folder, f"no-{place}", {"grade.py": f"import numpy\ndef grade({place}): numpy.loadtxt({place} / 'x')"}
        )
    write_task(folder, "words", {"grade.py": ASKS_ABOUT_EACH_WORD})
    write_task(folder, "pickled", {"grade.py": UNPICKLES})
    write_task(folder, "memo", {"task.yaml": "rubric: [The memo names the south.]"})
    with Bench(data=folder, graders=1) as bench:
        yield bench


def reward_after(environments, task, *calls):
    environment = environments()
    environment.reset(task=task)
    for tool, arguments in calls:
        asyncio.run(getattr(environment, tool)(**arguments))
    return environment.get_reward()


@pytest.mark.parametrize(
    "code",
    [f"result = 0x{'f' * 4000}", f"result = {'-' * 2900}1", "result = 16**6000", "import os; os.kill(os.getpid(), 15)"],
    ids=["long literal", "deep nesting", "long value", "SIGTERM"],
)
def test_odd_code_earns_0(bench, code):
    assert RewardFunction(bench)(completions=[code], task=["pandas-000"]) == [0]


def test_a_wait_for_a_child_that_never_starts_is_charged():
    with Bench(data="starter", grade_timeout=0.5) as bench:
        assert bench.score("pandas-000", BLOCKED_IN_VFORK).status == "timeout"


@pytest.mark.parametrize(
    "calls",
    [
        [("create", {"path": "a/" * 1200 + "x", "content": "x"})],
        [("bash", {"command": CHAIN_OF_LINKS}), ("answer", {"path_to_submission": "l0"})],
    ],
    ids=["folders", "links"],
)
def test_a_path_of_too_many_levels_earns_0(bench, calls):
    assert reward_after(ToolEnvironments(bench, "modeling"), "ferry-delays", *calls) == 0


def test_an_answer_that_crashes_a_grader_without_a_solution_earns_0_unless_the_grader_shows_its_fault(bench):
    environments = ToolEnvironments(bench, "tasks")
    tries = [("number", "42"), ("number", "no idea"), ("falsy", "4"), ("typo", "42"), ("no-gold", "42")]
    tries += [("no-private", "42"), ("no-output", "42")]
    rewards = [reward_after(environments, task, ("answer", {"answer": text})) for task, text in tries]
    assert rewards == [1, 0, 0, None, None, None, 0]
    names_a_module = "bash", {"command": r"printf 'cabsent\nModel\n.' >output/model"}
    assert reward_after(environments, "pickled", names_a_module, ("answer", {"answer": "Done."})) == 0
    assert bench.score("number", "no idea").status == "data_error"


@pytest.mark.parametrize(("suite", "task"), [("tasks", "memo"), ("analysis", "c90-q01")])
@pytest.mark.parametrize("code", ["context_length_exceeded", "content_filter"])
def test_an_answer_that_alone_the_judge_refuses_earns_0(bench, monkeypatch, suite, task, code):
    def judge(request):
        return refuse(400, "Refused.", code=code) if refused in str(request.body) else "True"

    answer = "answer", {"answer": "far too much"}
    with ModelServer(judge) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with Bench(data=bench.settings.data, judge="test-model") as judged:
            refused = "far too much"
            assert reward_after(ToolEnvironments(judged, suite), task, answer) == 0
            assert judged.score(task, "far too much").status == "judge_error"
            refused = "True"  # Every question has this word.
            assert reward_after(ToolEnvironments(judged, suite), task, answer) is None


def test_an_answer_that_takes_too_many_questions_earns_0(bench, monkeypatch):
    monkeypatch.setattr("pytest_dsbench.suites.tasks.grader._MOST_QUESTIONS", 2)
    with ModelServer(lambda request: "True") as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with Bench(data=bench.settings.data, judge="test-model") as judged:
            environments = ToolEnvironments(judged, "tasks")
            rewards = [reward_after(environments, "words", ("answer", {"answer": "hi " * count})) for count in (2, 3)]
    assert rewards == [1, 0]


def test_a_grader_that_the_host_kills_once_is_run_again(bench):
    marker = f"1000.{time.time_ns()}"
    with ThreadPoolExecutor(1) as threads:
        result = threads.submit(bench.score, "command", f"exec sleep {marker}")
        (first,) = wait_for(lambda: processes_with(f"sleep\0{marker}"), 60)
        grader = int(Path(f"/proc/{first}/stat").read_text().split()[3])
        os.kill(grader, signal.SIGKILL)
        (second,) = wait_for(lambda: set(processes_with(f"sleep\0{marker}")) - {first}, 60)
        os.kill(second, signal.SIGKILL)
        assert result.result().status == "wrong_answer"


def test_a_rollouts_outage_can_be_raised(bench):
    environments = ToolEnvironments(bench, "ds1000", on_outage="raise")
    assert reward_after(environments, "pandas-000") == 0
    with pytest.raises(Outage, match="A rollout has no reward"):
        reward_after(environments, BROKEN, ("submit", {"code": "result = 1"}))


def test_an_answer_passes_one_that_a_grader_of_ones_own_waits_for(bench):
    marker = f"1000.{time.time_ns()}"
    with ThreadPoolExecutor(1) as threads, Bench(data=bench.settings.data, graders=1) as own:
        own.pools.graders.spare = 1
        slow = threads.submit(own.score, "command", f"exec sleep {marker}")
        (sleeper,) = wait_for(lambda: processes_with(f"sleep\0{marker}"), 60)
        assert own.score("command", "true").reward == 1
        assert not slow.done()
        os.kill(sleeper, signal.SIGKILL)
