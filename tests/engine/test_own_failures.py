"""A failure of ours, or of the machine, neither hangs a run nor is blamed on the agent."""

import subprocess
import sys
from functools import partial

import pytest
from engine.servers import Gate
from model_server import ModelServer
from runs.kit import asked, make_run, solve, verdicts, write_agent, write_quiz

from pytest_dsbench import Bench, Outage
from pytest_dsbench.extend import Status, Verdict
from support import Run

RUN = ("--dsbench-data=quiz", "--dsbench-out=run", "--dsbench-resume")
FEW_THREADS = """
import threading

start = threading.Thread.start

def start_if_room(thread):
    if threading.active_count() >= 64:
        raise RuntimeError("can't start new thread")
    start(thread)

threading.Thread.start = start_if_room
"""


def finish(project, *arguments, **keywords):
    run = project.pytest(*RUN, *arguments, data=None, out=False, **keywords)
    return Run(run.code, run.output, project.path / "run")


@pytest.mark.parametrize("agent", ["priced", "solver"])
def test_a_machine_without_more_threads_stops_the_run_with_a_message(quiz, agent):
    quiz.write("few_threads.py", FEW_THREADS)
    write_agent(quiz, before="__import__('time').sleep(3)")
    with ModelServer(lambda request: server.closing.wait(3) or solve(request)) as server:
        run = finish(quiz, f"--agent={agent}", "-pfew_threads", "--dsbench-concurrency=200", env=server.env)
    assert run.code == pytest.ExitCode.INTERRUPTED
    assert "stopped: this machine can't start a new thread; lower --dsbench-concurrency" in run.output
    assert set(run.statuses.values()) <= {"passed", "wrong_answer", "internal_error", "stopped"}


@pytest.mark.parametrize("field", ["log", "message", "picture"])
def test_a_verdict_that_cannot_be_recorded_is_an_error_that_names_it(quiz, field):
    with Bench(data=quiz.path / "quiz", out=quiz.path / "run") as bench:
        verdict = Verdict(Status.PASSED, **{"message": "", "reward": 1.0, field: b"..."})
        bench.suites["analysis"].grade = lambda task, submission: verdict
        results = list(bench.run_many(bench.tasks()[:4], "reference"))
    assert [result.status for result in results] == ["internal_error"] * 4
    assert f"a verdict's {field} must be text, not bytes" in results[0].message


def test_an_exception_in_recording_ends_the_run_with_its_cause(quiz):
    quiz.write(
        "faulty.py",
        """
        from pytest_dsbench.store.journal import Journal

        Journal.add_result = lambda *arguments: 1 / 0
        """,
    )
    run = finish(quiz, "--agent=reference", "-pfaulty")
    assert run.code == pytest.ExitCode.INTERRUPTED
    assert "stopped: pytest-dsbench itself raised ZeroDivisionError" in run.output


def test_a_tools_own_bug_is_not_the_agents_even_if_it_is_caught(monkeypatch):
    def stubborn(episode):
        with pytest.raises(Outage):
            episode.call("bash", command="true")
        return "result = df"

    monkeypatch.setattr("pytest_dsbench.engine.pools.PooledSandbox.run", lambda *arguments: 1 / 0)
    with Bench(data="starter") as bench:
        result = bench.run("pandas-000", stubborn)
    assert (result.status, result.message) == (
        "internal_error",
        "the tool bash raised ZeroDivisionError('division by zero')",
    )


@pytest.mark.slow
def test_a_full_disk_with_200_in_flight_reports_nothing_that_it_has_not_stored(quiz):
    quiz.write(
        "small_disk.py",
        """
        import errno, itertools
        from pathlib import Path

        writes, open_file = itertools.count(), Path.open

        def open_if_room(path, mode="r", *arguments, **keywords):
            if "run" in path.parts and "r" not in mode and next(writes) > 600:
                raise OSError(errno.ENOSPC, "No space left on device")
            return open_file(path, mode, *arguments, **keywords)

        Path.open = open_if_room
        """,
    )
    with ModelServer(Gate(lambda request: str(2 * asked(request)), opens_at=200)) as server:
        stopped = finish(quiz, "--agent=priced", "-psmall_disk", "--dsbench-concurrency=200", env=server.env)
        stored, earlier = verdicts(stopped.folder), len(server.requests)
        assert stopped.code == pytest.ExitCode.INTERRUPTED
        assert "No space left on device" in stopped.output
        assert len(stored) < 200
        assert f" {len(stored)} passed" in stopped.output.splitlines()[-1] or not stored
        assert len(finish(quiz, "--agent=priced", env=server.env).results) == 240
    numbers = {4 * int(name[1:3]) + 96 + int(name[-2:]) for name in stored}
    assert not numbers & set(map(asked, server.requests[earlier:]))


def answering(episode, answer):
    return answer


def closed_over(answer):
    return lambda episode: answer


class Configured:
    def __init__(self, answer):
        self.options, self.log = {"answer": answer}, []

    def __call__(self, episode):
        self.log.append(episode.task.id)
        return self.options["answer"]


@pytest.mark.parametrize(
    "make",
    [
        lambda answer: partial(answering, answer=answer),
        closed_over,
        Configured,
        lambda answer: Configured(answer).__call__,
        lambda answer: lambda episode, given=answer: given,
    ],
    ids=["partial", "closure", "object", "method", "default"],
)
def test_a_function_with_other_values_is_another_agent(tmp_path, make):
    options = {"data": "starter", "out": tmp_path, "resume": "latest"}
    for _ in range(2):
        with Bench(**options) as bench:
            assert bench.run("c90-q01", make("C")).status == "passed"
    with Bench(**options) as bench, pytest.raises(Outage, match=r"agent\.identity"):
        bench.run("c90-q01", make("A"))


def test_a_gate_that_cannot_work_is_found_before_anything_is_paid(quiz):
    def agent(episode):
        pytest.fail("it was asked")

    with pytest.raises(Outage, match="names modeling, but this run has only analysis"):
        Bench(data=quiz.path / "quiz", fail_under="modeling:0.5")
    other = make_run(quiz.path / "other", {"c01-q01": [1]}, suite="analysis")
    with pytest.raises(Outage, match="cannot be compared"):
        Bench(data=quiz.path / "quiz", baseline=other.folder)
    with Bench(data=quiz.path / "quiz", out=quiz.path / "broken") as bench:
        bench.run("c01-q01", lambda episode: 1 / 0)
    with (
        Bench(data=quiz.path / "quiz", baseline=quiz.path / "broken") as bench,
        pytest.raises(Outage, match="incomplete"),
    ):
        bench.run_many(bench.tasks(), agent)


@pytest.mark.full
def test_more_than_1000_requests_can_be_under_way(project):
    write_quiz(project, challenges=55)
    gate = Gate(solve, opens_at=1100)
    with ModelServer(gate) as server:
        run = finish(project, "--agent=m", "--dsbench-epochs=5", "--dsbench-concurrency=1100", env=server.env)
    assert (gate.most, len(run.results)) == (1100, 1100)


def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path):
    for name in "ab":
        make_run(tmp_path / name, {f"task-{number}": [number % 2] for number in range(50)})
    command = [sys.executable, "-m", "pytest_dsbench.cli", "compare", tmp_path / "a", tmp_path / "b"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""
