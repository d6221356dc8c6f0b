"""Episodes of many turns: under a cap, across a stop, and on servers that slow down or fail."""

import json
import os
import random
import signal
import subprocess
import sys
import threading
import time
from collections import Counter

import pytest
from engine.servers import Gate, SharedSpeed, Slots
from model_server import ModelServer, Raw, call, calls, refuse
from runs.kit import asked, run_info, solve, verdicts
from skipping_time import CLOCKS_TIME, SkippingTime, ThreadsSkippingTime

from pytest_dsbench import Bench, Outage
from pytest_dsbench.providers.retries import Retries
from support import Run, properties, wait_for

TALKER = "{model: m, prices: {input: 10, output: 0}}"
RUN = ("--dsbench-data=quiz", "--dsbench-out=run", "--dsbench-resume")


def talk(turns):
    """A model that answers in its ``turns(number)``th turn. Ten turns, with their growing prompt, cost $0.51."""

    def script(request):
        turn = len(request.results)
        is_last = turn + 1 >= turns(asked(request))
        action = ("answer", {"answer": solve(request)}) if is_last else ("think", {})
        return calls(action, usage=(600 + 1000 * turn, 0, 20, 0))

    return script


def price(turns):
    return sum(600 + 1000 * turn for turn in range(turns)) / 1e5


def graded(results):
    return [result for result in results if result.reward is not None]


def finish(project, *arguments, **keywords):
    run = project.pytest(*RUN, *arguments, data=None, out=False, **keywords)
    return Run(run.code, run.output, project.path / "run")


@pytest.fixture
def server(quiz, monkeypatch):
    quiz.write("agents/talker.yaml", TALKER)
    monkeypatch.chdir(quiz.path)
    with ModelServer(talk(lambda number: 10)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


def test_a_cap_buys_whole_episodes_and_a_higher_one_buys_more(server, quiz):
    for cap, affordable in ((10, 19), (20, 39)):
        with Bench(data="quiz", out="run", resume="latest", max_cost=cap) as bench:
            results = list(bench.run_many(bench.tasks()[:200], "talker", concurrency=200))
        assert len(graded(results)) == affordable
        assert len(server.requests) == 10 * affordable
        assert float(properties(Run(0, "", quiz.path / "run").junit)["cost"]) == pytest.approx(0.51 * affordable)


@pytest.mark.parametrize("lengths", [(1, 10), (1, 1, 1, 1, 1, 1, 1, 1, 15), (2, 4, 6, 8, 12)])
def test_a_cap_is_not_misled_by_the_episodes_that_end_first(server, lengths):
    turns = {number: random.Random(number).choice(lengths) for number in range(101, 341)}
    costs = [price(count) for count in turns.values()]
    cap = round(sum(costs[:60]), 4)
    server.script = talk(turns.get)
    with Bench(data="quiz", max_cost=cap) as bench:
        results = list(bench.run_many(bench.tasks(), "talker", concurrency=200))
    billed = sum(600 + 1000 * len(request.results) for request in server.requests) / 1e5
    assert len(graded(results)) >= 0.8 * 60
    assert billed <= 1.03 * cap


def test_a_cap_that_is_far_off_holds_no_episode_back(server):
    gate = server.script = Gate(talk(lambda number: 2), free=1, opens_at=100)
    with Bench(data="quiz", max_cost=1000) as bench:
        assert len(graded(bench.run_many(bench.tasks()[:100], "talker", concurrency=100))) == 100
    assert gate.most == 100


@pytest.mark.parametrize("workers", ["-n0", pytest.param("--tx=2*popen//chdir=.", marks=pytest.mark.full)])
def test_sigterm_throws_no_paid_turn_away(server, quiz, workers):
    gate = server.script = Gate(server.script, free=780)
    options = ("--agent=talker", "--dsbench-sample=100", "--dsbench-concurrency=100", workers)

    def each_episode_has_ended_or_is_held():
        ended = sum(len(request.results) == 9 for request in gate.answered)
        return len(gate.answered) == 780 and ended + gate.held == 100

    process = quiz.start("pytest", *RUN, *options, env=server.env)
    try:
        wait_for(each_episode_has_ended_or_is_held, 600)
        process.terminate()
        process.communicate(timeout=60)
    finally:
        process.kill()
        under_way = gate.held
        gate.open.set()
    run = finish(quiz, *options, env=server.env)
    assert 1000 <= len(server.requests) <= 1000 + under_way
    assert "episodes that were cut off go on after their" in run.output
    assert {(r["turns"], round(r["usage"]["cost"], 6)) for r in run.results.values()} == {(10, 0.51)}
    assert float(properties(run.junit)["cost"]) == pytest.approx(51)
    assert not list(run.folder.glob("tasks/*/*/steps.jsonl"))


def test_an_outage_resumes_in_its_turn_and_is_not_counted_twice(server, quiz):
    quiz.write("agents/talker.yaml", TALKER.replace("m,", "m, retries: 0,"))
    works = server.script
    server.script = lambda request: refuse(500, "Down.") if len(request.results) == 6 else works(request)
    options = {"data": "quiz", "out": "run", "resume": "latest", "agent": "talker"}
    with Bench(**options) as bench:
        assert bench.run("c01-q01").status == "api_error"
    server.script = works
    with Bench(**options) as bench:
        result = bench.run("c01-q01")
    assert (result.status, result.turns, result.usage.cost) == ("passed", 10, pytest.approx(0.51))
    assert [len(request.results) for request in server.requests] == [*range(7), *range(6, 10)]
    assert server.requests[6].body == server.requests[7].body


def test_a_conversation_that_the_server_filters_starts_again(server):
    works = server.script
    filtered = refuse(400, "Flagged.", code="content_filter")
    server.script = lambda request: filtered if len(request.results) == 2 else works(request)
    for status in ("api_error", "passed"):
        with Bench(data="quiz", out="run", resume="latest") as bench:
            assert bench.run("c01-q01", "talker").status == status
        server.script = works
    assert len(server.requests) == 3 + 10


def test_a_python_agent_starts_again_and_the_run_says_what_that_cost(server, quiz):
    quiz.write(
        "agents/asker.py",
        """
        import os

        def agent(episode):
            answer = episode.model.ask(episode.prompt)
            if not os.environ.get("MENDED"):
                os.kill(os.getpid(), 9)
            return answer
        """,
    )
    server.script = solve
    options = ("--agent=asker", "--dsbench-model=priced", "dsbench/analysis::test_task[c01-q01]")
    finish(quiz, *options, env=server.env)
    run = finish(quiz, *options, env=server.env | {"MENDED": "1"})
    assert "start again, and their 1 paid turns ($1.0000) are lost" in run.output
    assert "cost $2.0000, of which $1.0000 for episodes that were cut off" in run.output


@pytest.mark.parametrize("concurrency", ["auto", pytest.param(80, marks=pytest.mark.full)])
@pytest.mark.slow
def test_a_server_that_slows_under_load_causes_no_timeout(server, concurrency, monkeypatch):
    """A request counts a hundredfold on its episode's clocks. Alone, its two replies take 10 of its 40 seconds."""
    clocks, run = ThreadsSkippingTime(), Retries.run

    def run_a_hundredfold(retries, send):
        started = time.monotonic()
        reply = run(retries, send)
        clocks.skip(99 * (time.monotonic() - started))
        return reply

    monkeypatch.setattr(CLOCKS_TIME, clocks)
    monkeypatch.setattr(Retries, "run", run_a_hundredfold)
    server.script = SharedSpeed(talk(lambda number: 2), 0.05)
    with Bench(data="quiz", max_seconds=40) as bench:
        results = list(bench.run_many(bench.tasks()[:80], "talker", concurrency=concurrency))
    assert {result.status for result in results} == {"passed", "wrong_answer"}
    assert max(result.model_seconds for result in results) > 40


def test_waiting_for_a_model_or_a_trainer_is_not_the_episodes_time(server, monkeypatch):
    monkeypatch.setattr(CLOCKS_TIME, clocks := SkippingTime())

    def slowly(request):
        clocks.skip(120)
        return solve(request)

    server.script = slowly
    with Bench(data="quiz", max_seconds=100, model="priced") as bench:
        result = bench.run("c01-q01", lambda episode: episode.model.ask(episode.prompt))
        assert (result.status, result.agent_seconds < 100 < result.model_seconds) == ("passed", True)
        with bench.episode("c01-q01") as episode:
            clocks.skip(120)
            episode.call("answer", answer="202")
            assert bench.grade(episode).status == "passed"


@pytest.mark.slow
def test_after_an_outage_the_server_is_as_full_as_before(server):
    works, outage = talk(lambda number: 3), []
    before, after = Slots(works, 1000, 0.5), Slots(works, 1000, 0.5)

    def script(request):
        if len(before.spans) < 80:
            return before(request)
        if not outage:
            outage.append(time.monotonic() + 3)
        if time.monotonic() < outage[0]:
            return refuse(503, "Restarting.")
        after.expects = 0.8 * min(64, before.most)
        return after(request) if len(after.spans) + after.present < 200 else works(request)

    server.script = script
    with Bench(data="quiz") as bench:
        assert len(graded(bench.run_many(bench.tasks(), "talker"))) == 240
    assert after.most >= 0.8 * min(64, before.most)


@pytest.mark.slow
def test_random_failures_do_not_throttle_a_run(server):
    slots, rng = Slots(solve, 1000, 1, expects=48), random.Random(0)
    refused = Counter()

    def script(request):
        if rng.random() >= 0.3 or refused[request.prompt] >= 4:  # Past its retries, a task is rightly an error.
            return slots(request)
        refused[request.prompt] += 1
        return refuse(rng.choice([500, 502, 429]), "Oops.")

    server.script = script
    with Bench(data="quiz", epochs=2) as bench:
        assert len(graded(bench.run_many(bench.tasks()[:200], "priced"))) == 400
    assert slots.most >= 48
    assert refused.total() > 100


def streamed(request, *, breaks):
    def event(**fields):
        return b"data: " + json.dumps({"model": "m", **fields}).encode() + b"\n\n"

    yield event(choices=[{"index": 0, "delta": {"content": solve(request)}}])
    if not breaks:
        yield event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}])
        yield event(choices=[], usage={"prompt_tokens": 100, "completion_tokens": 400})
        yield b"data: [DONE]\n\n"


@pytest.mark.slow
def test_a_broken_stream_counts_against_the_cap_at_an_estimate(server, quiz):
    quiz.write("agents/m.yaml", "{model: m, mode: direct, retries: 9, prices: {input: 200, output: 200}}")
    rng = random.Random(0)
    server.script = lambda r: Raw(200, streamed(r, breaks=rng.random() < 0.5), {"Content-Type": "text/event-stream"})
    run = finish(quiz, "--agent=m", "--dsbench-max-cost=10", env=server.env)
    billed, recorded = 0.1 * len(server.requests), float(properties(run.junit)["cost"])
    assert 9 <= billed <= 10.3
    assert recorded == pytest.approx(billed, rel=0.03)
    estimated = float(properties(run.junit)["estimated_cost"])
    assert 0.3 * billed < estimated < 0.7 * billed
    for text in (run.output, (run.folder / "summary.md").read_text()):
        assert f"${estimated:.4f} of the cost is estimated" in text


def test_a_resume_refuses_a_server_that_reports_another_model(server, quiz):
    name = ["m-2026-01"]

    def reply(text):
        choice = {"message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
        return Raw(200, {"model": name[0], "choices": [choice]})

    server.script, server.on_check = lambda request: reply(solve(request)), lambda request: reply("OK")
    options = {"data": "quiz", "out": "run", "resume": "latest", "agent": "talker"}
    with Bench(**options) as bench:
        assert bench.run("c01-q01").reward == 1
        name[0] = "m-2026-06"
        assert bench.run("c01-q03").status == "api_error", "nor may it change within one sitting"
    run = finish(quiz, "--agent=talker", env=server.env)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "reports the model m-2026-06, but this run's replies came from m-2026-01" in run.output
    with pytest.raises(Outage, match="m-2026-06"), Bench(**options) as bench:
        bench.run("c01-q04")
    assert len(server.requests) == 2


def test_what_the_server_refused_is_part_of_the_set_up(server, quiz):
    quiz.write("agents/warm.yaml", "{model: m, mode: direct, temperature: 0.7}")
    refusal = refuse(400, "Unsupported parameter: 'temperature'.", code="unsupported_parameter", param="temperature")
    for folder, refuses in (("taken", False), ("refused", True)):
        server.on_check = lambda request: refusal if refuses and "temperature" in request.body else "OK"  # noqa: B023
        server.script = solve
        with Bench(data="quiz", out=folder) as bench:
            bench.run("c01-q01", "warm")
    assert run_info(quiz.path / "refused")["agent_settings"]["server_refuses"] == "temperature"
    shown = quiz.dsbench("compare", "taken", "refused").output
    assert any("server_refuses" in line and "temperature" in line for line in shown.splitlines())


class Worker:
    """A model that makes a file with commands in three turns, reads it in a fourth, and answers by what it read."""

    def __init__(self, answers):
        self.answers, self.bought, self.lock = answers, Counter(), threading.Lock()

    def __call__(self, request):
        turn, answer = len(request.results), next(text for start, text in self.answers if start in request.prompt)
        with self.lock:
            self.bought[request.prompt, request.body["seed"], turn] += 1
        if turn < 3:
            return call("bash", command=f"echo {turn} >> notes")
        if turn == 3:
            return call("bash", command=f"cat notes; cat > mine.csv <<'END'\n{answer}\nEND")
        answer = answer if request.results[3].split() == ["0", "1", "2"] else "the notes are spoiled"
        if "submit" in request.tools:
            return call("submit", code=answer)
        if "create" in request.tools:
            return call("answer", path_to_submission="mine.csv" if "spoiled" not in answer else "notes")
        return call("answer", answer=answer)


@pytest.mark.parametrize(
    ("sample", "epochs", "kills"),
    [pytest.param(12, 1, 2, marks=pytest.mark.slow), pytest.param(30, 7, 5, marks=pytest.mark.full)],
)
def test_sigkill_among_tool_using_episodes_of_all_suites_loses_no_turn_and_no_file(project, sample, epochs, kills):
    with Bench(data="starter", workbooks="files") as bench:
        pairs = [(bench.suites[task.suite], task) for task in bench.tasks()]
        answers = [(suite.question(task)[-400:], suite.reference(task).content) for suite, task in pairs]
    worker = Worker([(start, text if isinstance(text, str) else text.decode().strip()) for start, text in answers])
    project.write("agents/m.yaml", "{model: m, seed: 1, prices: {input: 100, output: 0}}")
    options = ["--agent=m", "--dsbench-data=starter", "--dsbench-workbooks=files", "--dsbench-resume"]
    options += [f"--dsbench-sample={sample}", f"--dsbench-epochs={epochs}"]
    options += ["--dsbench-concurrency=200", "--dsbench-max-sandboxes=200"]
    rng, turns, cut_off = random.Random(kills), 5 * sample * epochs, Counter()
    with ModelServer(worker) as server:
        project.pytest(*options, "--dsbench-out=whole", data=None, out=False, env=server.env)
        assert sum(worker.bought.values()) == len(worker.bought) == turns
        worker.bought.clear()
        for moment in sorted(rng.sample(range(turns // 5, turns * 9 // 10), kills)):
            command = [sys.executable, "-m", "pytest", *options, "--dsbench-out=run"]
            process = subprocess.Popen(command, cwd=project.path, env=project.env | server.env, start_new_session=True)
            try:
                wait_for(lambda: len(worker.bought) >= moment, 600)  # noqa: B023
            finally:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
            server.wait_until_idle()
            cut_off[moment] = len(worker.bought) - journaled_replies(project.path / "run")
        project.pytest(*options, "--dsbench-out=run", data=None, out=False, env=server.env)
    whole, resumed = (Run(0, "", project.path / name).results for name in ("whole", "run"))
    assert {result["suite"] for result in whole.values()} == {"ds1000", "analysis", "modeling"}
    assert {result["status"] for result in whole.values()} == {"passed"}
    assert verdicts(project.path / "run") == verdicts(project.path / "whole")
    assert all((resumed[name]["turns"], resumed[name]["usage"]) == (5, whole[name]["usage"]) for name in whole)
    assert max(cut_off.values()) <= min(200, sample * epochs), "an episode has one request under way at most"
    assert sum(worker.bought.values()) <= turns + sum(cut_off.values())


def journaled_replies(folder):
    count = 0
    for task in folder.glob("tasks/*/*"):
        if (task / "episode.json").exists():
            count += json.loads((task / "episode.json").read_text())["turns"]
        elif (task / "steps.jsonl").exists():
            count += sum(
                line.startswith('{"kind": "reply"') for line in (task / "steps.jsonl").read_text().split("\n")[:-1]
            )
    return count


def test_a_sweeps_cap_buys_the_same_whole_episodes_for_a_quick_cheap_and_a_slow_dear_model(server, quiz):
    def script(request):
        is_dear = request.body["model"] == "dear"
        time.sleep(0.03 * is_dear)
        return talk(lambda number: 10 if is_dear else 2)(request)

    server.script = script
    quiz.write("agents/pair.yaml", "{prices: {input: 10, output: 0}, sweep: {model: [cheap, dear]}}")
    run = finish(quiz, "--agent=pair", "--dsbench-max-cost=8", env=server.env)
    cheap, dear = (verdicts(run.folder / name) for name in ("pair-cheap", "pair-dear"))
    assert (run.code, cheap, len(dear)) == (pytest.ExitCode.INTERRUPTED, dear, int(8 / (price(2) + price(10))))
    assert len(server.requests) == 12 * len(dear)
