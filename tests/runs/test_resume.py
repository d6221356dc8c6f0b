import os
import random
import shutil
import signal
import subprocess
import sys
import time

import pytest
from junitparser import JUnitXml
from model_server import ModelServer, call, refuse
from runs.kit import PRICED_MODEL, QUESTIONS, calls, solve, verdicts, wait_for, write_agent

from support import Run, properties

MODEL = ("--agent=priced", "--dsbench-data=quiz", "--dsbench-out=run", "--dsbench-resume")


@pytest.fixture
def priced(quiz):
    quiz.write("agents/priced.yaml", PRICED_MODEL)
    return quiz


def start(project, *arguments, env=None):
    """In a process group of its own, as a terminal or a CI job has it."""
    return subprocess.Popen(
        [sys.executable, "-m", "pytest", *arguments],
        cwd=project.path,
        env=project.env | (env or {}),
        start_new_session=True,
    )


def finish(project, *arguments, **keywords):
    run = project.pytest(*arguments, data=None, out=False, **keywords)
    return Run(run.code, run.output, project.path / "run")


def cases(path):
    return [case.name for suite in JUnitXml.fromfile(str(path)) for case in suite]


@pytest.mark.parametrize("workers", [0, pytest.param(2, marks=pytest.mark.full)])
@pytest.mark.slow
def test_signals_at_random_points_lose_no_answer(priced, unbroken, workers):
    seed = int(os.environ.get("DSBENCH_TEST_SEED", workers))
    rng = random.Random(seed)
    folder, options = (
        priced.path / "run",
        (*MODEL, f"-n{workers}", f"--dsbench-concurrency={max(1, workers)}", "--junitxml=own.xml"),
    )

    def slowly(request):
        time.sleep(0.1)
        return solve(request)

    with ModelServer(slowly) as server:
        for number, send in [(signal.SIGINT, os.killpg), (signal.SIGTERM, os.kill), (signal.SIGKILL, os.killpg)]:
            goal = len(server.requests) + rng.randint(3, 5)
            process = start(priced, *options, env=server.env)
            try:
                wait_for(lambda: len(server.requests) >= goal)  # noqa: B023
                time.sleep(rng.uniform(0, 0.12))
                send(process.pid, number)
                code = process.wait(60)
            finally:
                process.kill()
            server.wait_until_idle()
            answered = len(list(folder.glob("tasks/*/*/episode.json")))
            if number != signal.SIGKILL:
                assert code == pytest.ExitCode.INTERRUPTED
                assert len(server.requests) == len(list(folder.glob("tasks/*/*/submission.txt")))
                assert len(cases(folder / "junit.xml")) == len(verdicts(folder)) > 0
                assert cases(priced.path / "own.xml") == cases(folder / "junit.xml")
                assert "incomplete" in (folder / "summary.md").read_text()
        assert answered < QUESTIONS
        with (folder / "results.jsonl").open("a") as file:
            file.write('{"suite": "analysis", "task": "c06-q0')
        before = len(server.requests)
        run = finish(priced, *options, env=server.env)

    assert len(server.requests) - before == QUESTIONS - answered
    assert before - answered <= max(1, workers), "only a request that SIGKILL cut off may be sent again"
    assert verdicts(folder) == unbroken
    assert len(cases(folder / "junit.xml")) == len(cases(priced.path / "own.xml")) == QUESTIONS
    assert "8 failed, 16 passed" in run.output
    assert properties(run.junit)["analysis.complete"] == "true"


@pytest.mark.slow
def test_a_full_disk_stops_the_run_and_wastes_no_answer(priced, unbroken):
    # A limit on the size of files makes writes fail part-way, as a full disk does, and needs no mount.
    priced.write("small_disk.py", "import resource\nresource.setrlimit(resource.RLIMIT_FSIZE, (4000, 4000))\n")
    with ModelServer(solve) as server:
        stopped = finish(
            priced,
            *MODEL,
            "-p",
            "small_disk",
            "--dsbench-concurrency=2",
            env=server.env | {"PYTHONDONTWRITEBYTECODE": "1"},
        )
        assert stopped.code == pytest.ExitCode.INTERRUPTED
        assert stopped.output.count("cannot be written") == 1
        assert "Traceback" not in stopped.output
        assert 0 < len(verdicts(stopped.folder)) < len(server.requests) < QUESTIONS
        run = finish(priced, *MODEL, env=server.env)
    assert len(server.requests) == QUESTIONS
    assert verdicts(run.folder) == unbroken


def test_a_judges_outage_is_graded_again_without_asking_the_agent(quiz):
    quiz.write("agents/judge.yaml", PRICED_MODEL)
    write_agent(quiz, before="return 'It is 202 or perhaps 204 or 206 or 208.'")
    options = ("--agent=solver", *MODEL[1:], "--dsbench-judge=judge", "-k", "c01")
    with ModelServer(lambda request: refuse(500, "Down.")) as server:
        assert set(finish(quiz, *options, env=server.env).statuses.values()) == {"judge_error"}
        server.script = lambda request: "False"
        run = finish(quiz, *options[:-2], env=server.env)
    assert list(run.statuses.values()) == ["wrong_answer"] * 4, "the run's own selection holds without -k"
    assert len(calls(quiz)) == 4


@pytest.mark.slow
def test_the_cap_spans_sittings_and_starts_no_episode_that_it_cannot_finish(priced):
    priced.write("agents/priced.yaml", PRICED_MODEL.replace("direct", "tools"))

    def two_turns(request):
        return call("answer", answer=solve(request)) if request.results else call("no_such_tool")

    options = (*MODEL, "-k", "c01", "--dsbench-concurrency=1")
    with ModelServer(two_turns) as server:
        capped = finish(priced, *options, "--dsbench-max-cost=3", "--dsbench-fail-under=analysis:0", env=server.env)
        assert capped.code == pytest.ExitCode.INTERRUPTED
        assert capped.statuses == {"c01-q01": "passed"}
        assert capped.output.count("the run has spent $2") == 1

        assert finish(priced, *options, "--dsbench-max-cost=3", env=server.env).code == pytest.ExitCode.INTERRUPTED
        assert len(server.requests) == 2
        run = finish(priced, *options, env=server.env)
    assert len(server.requests) == 8
    assert [result["usage"]["cost"] for result in run.results.values()] == pytest.approx([2, 2, 2, 2])
    assert float(properties(run.junit)["cost"]) == pytest.approx(8)
    assert "gate" not in properties(run.junit), "an earlier sitting's gate is not this one's"


@pytest.mark.slow
def test_a_fatal_error_stops_all_workers_with_one_message(priced, unbroken):
    def quota(request):
        return solve(request) if len(server.requests) < 6 else refuse(401, "The key was revoked.")

    with ModelServer(quota) as server:
        stopped = finish(priced, *MODEL, "-n2", "--dsbench-concurrency=2", env=server.env)
        assert stopped.code == pytest.ExitCode.INTERRUPTED
        assert stopped.output.count("The key was revoked") == 1
        assert len(server.requests) <= 7
        sent, answered = len(server.requests), len(list(stopped.folder.glob("tasks/*/*/submission.txt")))
        server.script = solve
        run = finish(priced, *MODEL, env=server.env)
    assert len(server.requests) - sent == QUESTIONS - answered
    assert verdicts(run.folder) == unbroken


def test_a_killed_worker_leaves_an_error_and_whole_reports(quiz, unbroken):
    write_agent(quiz, before="if number == 110 and not os.environ.get('MENDED'): os.kill(os.getpid(), 9)")
    # This worker dies after its task's result, which must stand.
    quiz.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture
        def agent(agent, task):
            yield agent
            if task.id == "c05-q01":
                os.kill(os.getpid(), 9)
        """,
    )
    run = quiz.pytest("--agent=solver", "-n2", "--junitxml=own.xml", "--reruns=2", data="quiz", out=False)
    (folder,) = (quiz.path / "reports" / "solver").iterdir()
    assert run.code == pytest.ExitCode.TESTS_FAILED
    assert verdicts(folder) == unbroken | {
        "c03-q02": ("worker_lost", None, "the pytest worker died while it had this task")
    }
    for path in (folder / "junit.xml", quiz.path / "own.xml"):
        (suite,) = JUnitXml.fromfile(str(path))
        assert (suite.tests, suite.failures, suite.errors, len(set(cases(path)))) == (24, 8, 1, 24)
    assert "incomplete: 1 of 24" in run.output

    quiz.pytest("--agent=solver", "--dsbench-resume", data="quiz", out=False, env={"MENDED": "1"})
    assert verdicts(folder) == unbroken
    assert len(calls(quiz)) == QUESTIONS + 1


def test_resume_refuses_another_set_up_and_names_every_difference(quiz, whole_run):
    shutil.copytree(whole_run.folder, quiz.path / "run")
    write_agent(quiz, before="number += 0")
    quiz.write("quiz/data_analysis/data/00000001/question1.txt", "What is twice 101, really?")
    changed = ("--dsbench-max-turns=3", "--dsbench-network", "--dsbench-memory=999")
    run = finish(quiz, "--agent=solver", "--dsbench-data=quiz", "--dsbench-resume=run", *changed)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    for part in (
        "agent.identity is solver.py@",
        "analysis.data is",
        "network",
        "memory",
        "max_turns is not set in that run, but 3",
    ):
        assert part in run.output
    assert not calls(quiz)
    assert (quiz.path / "run/results.jsonl").read_text() == (whole_run.folder / "results.jsonl").read_text()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--dsbench-resume"], "holds no run to resume"),
        (["--dsbench-resume=typo"], "it does not exist"),
        (["--dsbench-resume=run", "--dsbench-epochs=2"], "--dsbench-epochs is not set in that run, but 2 now"),
        (["--dsbench-out=run", "-n2"], "already holds a run"),
    ],
)
def test_resume_never_starts_a_run_by_mistake(quiz, whole_run, options, message):
    shutil.copytree(whole_run.folder, quiz.path / "run")
    run = finish(quiz, "--agent=solver", "--dsbench-data=quiz", *options)
    assert (run.code, run.output.count(message)) == (pytest.ExitCode.USAGE_ERROR, 1)
    assert not calls(quiz)


def test_a_run_that_is_still_going_cannot_be_resumed(quiz):
    write_agent(quiz, before="__import__('time').sleep(100)")
    options = ("--agent=solver", *MODEL[1:])
    process = start(quiz, *options)
    try:
        wait_for(lambda: calls(quiz))
        assert "still writing" in finish(quiz, *options).output
        process.terminate()
        assert process.wait(30) == pytest.ExitCode.INTERRUPTED
    finally:
        process.kill()
    assert verdicts(quiz.path / "run") == {}


def test_replaying_a_run_keeps_epochs_failures_and_outages_apart(quiz):
    write_agent(
        quiz,
        before="""tries = open("calls").read().count(episode.task.id)
    if number == 101 and tries == 2: return "0"
    if number == 103: return None
    if number == 104: raise OSError("no route")""",
    )
    first = quiz.pytest("--agent=solver", "-k", "c01", "--dsbench-epochs=2", data="quiz")
    assert list(first.statuses.values()) == [
        *("passed", "wrong_answer", "wrong_answer", "wrong_answer"),
        *("no_answer", "no_answer", "agent_error", "agent_error"),
    ]
    assert float(properties(first.junit)["analysis.pass@2"]) == pytest.approx(1 / 3)
    shutil.rmtree(first.folder / "tasks/analysis/c01-q02@2")

    again = quiz.pytest(f"--agent=replay:{first.folder}", data="quiz")
    assert again.statuses == first.statuses | {"c01-q02@2": "data_error"}
    assert len(calls(quiz)) == 8
    assert "What is twice 101?" in (again.folder / "report.html").read_text()
