"""Hundreds of episodes at once, through real pytest runs."""

import json
import os
import pty
import re
import signal
import subprocess
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pytest
from engine.servers import Gate, Slots
from model_server import ModelServer
from runs.kit import asked, run_info, solve, verdicts, write_agent

from support import Run, properties, wait_for

RUN = ("--dsbench-data=quiz", "--dsbench-out=run", "--dsbench-resume")
RIGHT = {
    f"c{(number - 97) // 4:02}-q{(number - 97) % 4 + 1:02}": "passed" if number % 3 else "wrong_answer"
    for number in range(101, 341)
}
CLIENT = """
import json, os, urllib.request

def agent(episode):
    body = json.dumps({"model": str(os.getpid()), "messages": [{"role": "user", "content": episode.prompt}]})
    with urllib.request.urlopen(os.environ["OPENAI_BASE_URL"] + "/chat/completions", body.encode()) as reply:
        return json.load(reply)["choices"][0]["message"]["content"]
"""


def finish(project, *arguments, **keywords):
    run = project.pytest(*RUN, *arguments, data=None, out=False, **keywords)
    return Run(run.code, run.output, project.path / "run")


def children(pid):
    return [int(child) for file in Path(f"/proc/{pid}/task").glob("*/children") for child in file.read_text().split()]


def command_of(pid):
    return Path(f"/proc/{pid}/cmdline").read_bytes()


def has_warm_parent(pid):
    return any(b"\0-P\0-c\0" in command_of(child) or has_warm_parent(child) for child in children(pid))


@pytest.mark.parametrize(
    ("agent", "where"),
    [
        ("priced", "-n0"),
        ("priced", "-n16"),
        ("client", "-n2"),
        pytest.param("priced", "--tx=2*popen//chdir=.", marks=pytest.mark.full),
    ],
)
@pytest.mark.slow
def test_the_concurrency_is_reached_and_kept_in_the_whole_run(quiz, agent, where):
    quiz.write("agents/client.py", CLIENT)
    gate = Gate(solve, opens_at=200)
    with ModelServer(gate) as server:
        options = ("--dsbench-concurrency=200", "--junitxml=own.xml", "--dsbench-fail-under=analysis:0.6")
        run = finish(quiz, f"--agent={agent}", where, *options, env=server.env)
    assert (gate.most, len(server.requests), run.code) == (200, 240, 0)
    assert run.statuses == RIGHT
    assert "80 failed, 160 passed" in run.output
    assert (quiz.path / "own.xml").read_text().count("<testcase ") == 240
    assert "FAILED" not in run.output
    lines = [line for line in run.output.splitlines() if not re.match(r"\[\d+/240] ", line)]  # Progress, by the clock.
    assert len(lines) < 35, "the ending is short"
    assert ("2 workers will do for -n 16" in run.output) == (where == "-n16")


@pytest.mark.slow
def test_auto_fills_a_server_that_refuses_and_loses_no_task(quiz):
    slots = Slots(solve, 60, 1.5, expects=48, retry_after=0)
    with ModelServer(slots) as server:
        run = finish(quiz, "--agent=priced", env=server.env)
    assert run.statuses == RIGHT
    assert slots.most >= 48
    # If all replies come at once, the 104 tasks that do not fit may each be refused before the first refusal is heard.
    # A client that does not fall back gets about 250. test_limits.py has the rate, on a simulated clock.
    assert slots.refused <= 150


@pytest.mark.parametrize("option", [(), ("--dsbench-concurrency=24",)], ids=["auto", "fixed"])
@pytest.mark.slow
def test_a_servers_queue_is_not_the_agents_time(quiz, option):
    quiz.write("agents/queued.yaml", "{model: m, mode: direct, retries: 0, request_timeout: 3}")
    slots = Slots(solve, 1, 0.4, queues=True)
    with ModelServer(slots) as server:
        run = finish(quiz, "--agent=queued", "--dsbench-sample=24", "--dsbench-max-seconds=3", *option, env=server.env)
    assert slots.most * 0.4 > 3, "some requests were there for longer than their limits"
    assert len(run.results) == len(server.requests) == 24
    assert run.statuses.items() <= RIGHT.items()


@pytest.mark.parametrize(
    "blow",
    [
        pytest.param("ctrl-c", marks=pytest.mark.full),
        "sigkill",
        "model's worker",
        pytest.param("agent's worker", marks=pytest.mark.full),
    ],
)
@pytest.mark.slow
def test_a_run_with_200_in_flight_resumes_and_asks_nothing_twice(quiz, blow):
    quiz.write("agents/client.py", CLIENT)
    options = ("--agent=client" if blow == "agent's worker" else "--agent=priced", "--dsbench-concurrency=200")
    options += ("-n2",) * blow.endswith("worker")
    gate = Gate(solve, free=30)
    with ModelServer(gate) as server:
        command = [sys.executable, "-m", "pytest", *RUN, *options]
        process = subprocess.Popen(command, cwd=quiz.path, env=quiz.env | server.env, start_new_session=True)
        try:
            wait_for(lambda: gate.held == 200 and len(gate.answered) == 30)
            answered = set(map(asked, gate.answered))
            if blow.endswith("worker"):
                asker = server.requests[-1].body["model"]
                os.kill(int(asker) if asker.isdecimal() else children(process.pid)[0], signal.SIGKILL)
                gate.open.set()
                assert process.wait(120) == pytest.ExitCode.TESTS_FAILED
                assert Run(0, "", quiz.path / "run").statuses == RIGHT, "what it had in flight is run again"
            else:
                os.killpg(process.pid, signal.SIGINT if blow == "ctrl-c" else signal.SIGKILL)
                assert process.wait(60) == (pytest.ExitCode.INTERRUPTED if blow == "ctrl-c" else -9)
                assert len(verdicts(quiz.path / "run")) <= 30
        finally:
            process.kill()
            gate.open.set()
        run = finish(quiz, *options, env=server.env)
    assert run.statuses == RIGHT
    assert len(verdicts(run.folder)) == 240
    times = Counter(map(asked, server.requests))
    assert {times[number] for number in answered} == {1}
    assert max(times.values()) == (1 if blow == "model's worker" else 2)


def test_replies_that_come_just_after_ctrl_c_are_kept(quiz):
    # The grace ends with the last reply, which a busy machine may need longer to store.
    quiz.write("conftest.py", "from pytest_dsbench.plugin import controller\ncontroller.GRACE_SECONDS *= 10")
    gate = Gate(solve)
    with ModelServer(gate) as server:
        process = quiz.start("pytest", *RUN, "--agent=priced", "--dsbench-concurrency=20", env=server.env)
        try:
            wait_for(lambda: gate.held == 20)
            process.send_signal(signal.SIGINT)
            gate.open.set()
            assert process.wait(60) == pytest.ExitCode.INTERRUPTED
        finally:
            process.kill()
    assert len(list(quiz.path.glob("run/tasks/*/*/submission.txt"))) == len(server.requests) < 240


@pytest.mark.parametrize("workers", ["-n0", "-n2"])
@pytest.mark.slow
def test_x_stops_the_spending_and_skip_marks_are_never_paid_for(quiz, workers):
    quiz.write(
        "conftest.py",
        """
        import pytest

        def pytest_collection_modifyitems(items):
            for item in items[:4]:
                item.add_marker(pytest.mark.skipif("True", reason="not these"))
            items[4].add_marker(pytest.mark.xfail)
        """,
    )
    # Without the gate, a later wrong answer could stop the run before c02-q04 is asked.
    with ModelServer(Gate(solve, opens_at=10)) as server:
        run = finish(quiz, "--agent=priced", workers, "-x", "--dsbench-concurrency=10", env=server.env)
    assert sorted(map(asked, server.requests))[:10] == list(range(105, 115))
    assert len(run.results) == len(server.requests) <= 24
    assert re.search(r"\d failed, \d+ passed, 4 skipped, 1 xfailed", run.output)
    assert "FAILED dsbench/analysis::test_task[c02-q04] wrong_answer" in run.output
    assert run.code == (pytest.ExitCode.TESTS_FAILED if workers == "-n0" else pytest.ExitCode.INTERRUPTED)


@pytest.mark.parametrize("where", ["-n0", pytest.param("--tx=2*popen//chdir=.", marks=pytest.mark.full)])
@pytest.mark.slow
def test_the_cap_counts_requests_under_way(quiz, where):
    quiz.write("agents/m.yaml", "{model: m, mode: direct, max_tokens: 20, prices: {input: 0, output: 50000}}")
    slots = Slots(solve, 240, 1)
    with ModelServer(slots) as server:
        run = finish(quiz, "--agent=m", where, "--dsbench-concurrency=200", "--dsbench-max-cost=50", env=server.env)
    assert (len(server.requests), float(properties(run.junit)["cost"])) == (50, pytest.approx(50))
    assert slots.most > 10
    assert len(run.results) == 50
    assert run.statuses.items() <= RIGHT.items()
    assert run.code == pytest.ExitCode.INTERRUPTED


def test_a_users_fixtures_keep_their_meaning(quiz):
    write_agent(quiz, before="assert os.environ.get('TASK', 'none') == (episode.task.id if number % 2 else 'none')")
    quiz.write(
        "conftest.py",
        """
        import os, pytest

        @pytest.fixture
        def patched(monkeypatch, task):
            monkeypatch.setenv("TASK", task.id)
            yield
            assert open("calls").read().split()[-1] == task.id
            open("teardowns", "a").write("x")

        def pytest_collection_modifyitems(items, session):
            for item in items[::2]:
                item.fixturenames = ["patched", *item.fixturenames]
        """,
    )
    run = finish(quiz, "--agent=solver", "--dsbench-concurrency=50")
    assert run.statuses == RIGHT
    assert (quiz.path / "teardowns").read_text() == "x" * 120
    assert "items that use the fixture patched run one at a time" in run.output


def test_a_users_hook_can_still_skip_an_item(quiz):
    quiz.write("picky.py", "import pytest\ndef pytest_runtest_setup(item):\n if 'c01' not in item.name: pytest.skip()")
    with ModelServer(solve) as server:
        run = finish(quiz, "--agent=priced", "-rf", "-p", "picky", "-k", "c01 or c02", env=server.env)
    assert sorted(map(asked, server.requests)) == [101, 102, 103, 104]
    assert run.output.count("FAILED dsbench/analysis::test_task[c01-q02] wrong_answer") == 1


@pytest.mark.parametrize("kind", ["def", "async def"])
@pytest.mark.slow
def test_agents_that_hang_print_or_warn_disturb_no_other(quiz, kind):
    sleep = "await asyncio.sleep" if kind == "async def" else "time.sleep"
    answer = "await episode.acall" if kind == "async def" else "episode.call"
    quiz.write("pytest.ini", "[pytest]\nfilterwarnings = error::UserWarning\n")
    # The limit leaves room for a busy machine. With less patience beyond it, the loop and the hang still end soon.
    quiz.write(
        "conftest.py",
        """
        from pytest_dsbench.engine import agent_calls

        agent_calls._GRACE_SECONDS, agent_calls._LIMITS_OF_WAITING = 0, 2.2
        """,
    )
    quiz.write(
        "agents/odd.py",
        f"""
        import asyncio, re, sys, time, warnings
        arrived = []

        {kind} agent(episode):
            number = int(re.search(r"twice (\\d+)", episode.prompt)[1])
            arrived.append(number)
            while len(arrived) < 240:
                {sleep}(0.2)
            print("I have", number)
            warnings.warn("old")
            if number == 101: {sleep}(600)
            if number == 102: sys.exit(3)
            while number == 103: sum(range(100_000)), {sleep}(0)
            {answer}("answer", answer=str(2 * number + (number % 3 == 0)))
        """,
    )
    run = finish(quiz, "--agent=odd", "--dsbench-concurrency=240", "--dsbench-max-seconds=5")
    assert run.statuses == RIGHT | {"c01-q01": "agent_error", "c01-q02": "agent_error", "c01-q03": "timeout"}
    assert "I have" not in run.output
    assert re.findall(r"I have \d+", (run.folder / "tasks/analysis/c60-q04/episode.json").read_text()) == ["I have 340"]


def test_workers_share_the_controllers_graders(project):
    project.write("agents/plain.py", "def agent(episode): return '1 / 0'")
    options = ("--agent=plain", "--dsbench-data=starter", "-k", "pandas", "-n3", "--dsbench-graders=1")
    process = project.start("pytest", *options, "--dsbench-out=run")
    graders = {}
    while process.poll() is None:
        with suppress(OSError, subprocess.TimeoutExpired):
            graders |= {
                pid: command for pid in children(process.pid) if has_warm_parent(pid) and (command := command_of(pid))
            }
            process.wait(0.1)
    assert [result["reward"] for result in Run(0, "", project.path / "run").results.values()] == [0] * 7
    assert [b"sys.stdin" in command for command in graders.values()] == [False], "one grader, and below no worker"


@pytest.mark.slow
def test_a_conftests_agent_is_not_recorded_as_the_reference(quiz, tmp_path):
    fixture = (
        "import pytest\n@pytest.fixture\ndef agent(): return lambda episode: episode.call('bash', command='echo 202')"
    )
    quiz.write("conftest.py", fixture)
    options = ("--agent=reference", "--dsbench-workbooks=files", "-k", "c01-q01 or c01-q02")
    empty = {"DSBENCH_CACHE": str(tmp_path / "cache")}
    run = finish(quiz, *options, env=empty)
    assert run.statuses == {"c01-q01": "passed", "c01-q02": "wrong_answer"}
    info = run_info(run.folder)
    assert "reference" not in json.dumps([info["agent"], info["fingerprint"], properties(run.junit)])
    assert finish(quiz, *options, env=empty).code == pytest.ExitCode.TESTS_FAILED
    quiz.write("conftest.py", fixture.replace("202", "204"))
    assert "agent.identity is fixture conftest.py@" in finish(quiz, *options, env=empty).output


def test_a_terminal_shows_the_run_as_it_goes(quiz):
    screen, their_end = pty.openpty()
    gate = Gate(solve, free=30)
    with ModelServer(gate) as server:
        command = [sys.executable, "-m", "pytest", *RUN, "--agent=priced", "--dsbench-concurrency=100"]
        env = quiz.env | server.env | {"CI": "", "COLUMNS": "120"}
        process = subprocess.Popen(command, cwd=quiz.path, env=env, stdin=their_end, stdout=their_end)
        os.close(their_end)
        shown = ""
        try:
            while not re.search(r"\r\[30/240] 100 in flight, analysis [\d.]+%, \$30.00, \d+ (s|min) left", shown):
                shown += os.read(screen, 4096).decode()
                assert not gate.answered[30:], shown[-500:]
        finally:
            process.kill()
            gate.open.set()
            os.close(screen)
