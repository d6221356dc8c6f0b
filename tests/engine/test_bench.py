"""``Bench`` with many episodes, and with each of its options."""

import asyncio
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path

import pytest
from engine.servers import Gate
from model_server import ModelServer, call, refuse
from runs.kit import run_info, solve

from pytest_dsbench import Bench, Outage
from pytest_dsbench.engine import agent_calls
from pytest_dsbench.store.data import STARTER
from support import Run, properties

RIGHT = "result = df.groupby('branch')['days'].sum()"


def twice(episode):
    return str(2 * int(episode.prompt.split("twice ")[1].split("?")[0]))


def own_children():
    return {child for file in Path("/proc/self/task").glob("*/children") for child in file.read_text().split()}


@pytest.fixture
def model(quiz, monkeypatch):
    """Starts a server with this script, for the quiz's ``priced`` model."""
    monkeypatch.chdir(quiz.path)
    with ModelServer(solve) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        yield server


@pytest.mark.slow
def test_200_threads_share_two_graders():
    before, seen = own_children(), set()
    with Bench(data="starter", graders=2) as bench, ThreadPoolExecutor(200) as pool:
        bench.prepare(bench.tasks("ds1000")[:1])
        answers = [RIGHT if number % 3 else "result = df" for number in range(200)]
        runs = [pool.submit(bench.run, "pandas-000", lambda episode, answer=answer: answer) for answer in answers]
        for run in runs:
            run.result()
            seen |= own_children() - before
    assert [run.result().reward for run in runs] == [answer == RIGHT for answer in answers]
    assert len(seen) == 2
    assert own_children() <= before


def test_score_takes_an_id_and_any_kind_of_answer():
    answers = STARTER / "data_modeling/tasks/ferry-delays/answers.csv"
    with Bench(data="starter") as bench:
        assert bench.score("pandas-000", f"Here:\n```python\n{RIGHT}\n```").reward == 1
        assert bench.score(bench.tasks("ds1000")[0], "result = df").status == "wrong_answer"
        assert bench.score("pandas-000", " ").status == "no_answer"
        assert bench.score("pandas-000", "#" * 1_000_001).status == "invalid"
        assert [bench.score("ferry-delays", given).reward for given in (answers, answers.read_bytes())] == [1, 1]
        with pytest.raises(Outage, match="Did you mean pandas-000"):
            bench.score("panda-000", RIGHT)
        with pytest.raises(TypeError, match="not NoneType"):
            bench.score("pandas-000", None)


def test_run_many_yields_results_as_they_end_with_their_epochs(quiz):
    first_seen = threading.Event()

    async def agent(episode):
        while episode.task.id != "c02-q01" and not first_seen.is_set():
            await asyncio.sleep(0.01)
        return twice(episode)

    with Bench(data=quiz.path / "quiz", epochs=2) as bench:
        results = bench.run_many(bench.tasks()[:8], agent, concurrency=16)
        first = next(results)
        first_seen.set()
        names = {result.name: result.reward for result in (first, *results)}
    assert first.task == "c02-q01"
    assert names == {f"c0{c}-q0{q}{epoch}": 1 for c in (1, 2) for q in range(1, 5) for epoch in ("", "@2")}


def test_leaving_the_loop_ends_the_spending(model):
    gate = model.script = Gate(solve, free=5)
    with Bench(data="quiz") as bench:
        results = bench.run_many(bench.tasks(), "priced", concurrency=10)
        assert len(list(islice(results, 5))) == 5
        results.close()
        gate.open.set()
        assert bench.run("c01-q01", "priced").reward == 1
        time.sleep(0.5)
    assert len(model.requests) <= 16


def test_max_cost_holds_for_run_and_run_many(model):
    with Bench(data="quiz", max_cost=15, agent="priced") as bench:
        assert bench.run("c01-q01").reward == 1
        results = list(bench.run_many(bench.tasks(), concurrency=200))
        assert "--dsbench-max-cost" in bench.run("c01-q01").message
    assert len(model.requests) == 15
    assert [result.status for result in results if result.reward is None] == ["stopped"] * 226


def test_near_the_cap_episodes_are_finished_before_others_begin(model, quiz):
    quiz.write("agents/talker.yaml", "{model: m, max_tokens: 20, prices: {input: 0, output: 50000}}")
    model.script = lambda request: call("answer", answer=solve(request)) if request.results else call("think")
    with Bench(data="quiz", max_cost=8) as bench:
        results = list(bench.run_many(bench.tasks(), "talker", concurrency=100))
    assert len(model.requests) == 8
    assert any(result.reward is not None for result in results)


def test_a_judge_is_under_the_cap_too(model):
    model.script = lambda request: "False"
    with Bench(data="quiz", max_cost=3, judge="priced") as bench:
        results = list(bench.run_many(bench.tasks()[:20], lambda episode: "Perhaps 1 or 2", concurrency=20))
    assert sorted(result.status for result in results) == ["stopped"] * 17 + ["wrong_answer"] * 3
    assert len(model.requests) == 3


def test_a_refused_key_stops_one_batch_and_not_the_next(model):
    model.script = lambda request: refuse(401, "The key was revoked.")
    with Bench(data="quiz") as bench:
        results = list(bench.run_many(bench.tasks(), "priced", concurrency=4))
        assert len(model.requests) <= 8
        model.script = solve
        assert [result.reward for result in bench.run_many(["c01-q01"], "priced", concurrency=4)] == [1]
    assert len(results) == 240
    assert all(result.reward is None and "revoked" in result.message for result in results)


def test_sample_and_shard_choose_what_pytest_does(quiz):
    run = quiz.pytest("--agent=reference", "--dsbench-sample=9", "--dsbench-seed=4", "--dsbench-shard=2/3", data="quiz")
    with Bench(data=quiz.path / "quiz", sample=9, seed=4, shard="2/3") as bench:
        assert [task.id for task in bench.tasks()] == sorted(run.results)
    assert len(run.results) == 3


def test_out_resume_and_gates(model, quiz):
    options = {"data": "quiz", "out": "run", "resume": "latest", "agent": "priced"}
    with Bench(**options, max_cost=5) as bench:
        assert sum(result.reward is not None for result in bench.run_many(bench.tasks()[:12])) == 5
    with pytest.raises(AssertionError, match=r"analysis: the score 0\.6667 is under 0\.9"):  # noqa: PT012, SIM117
        with Bench(**options, fail_under="analysis:0.9") as bench:
            assert len(list(bench.run_many(bench.tasks()[:12]))) == 12
            with pytest.raises(Outage, match="holds one agent"):
                bench.run("c09-q01", twice)
    run = Run(0, "", quiz.path / "run")
    assert (len(model.requests), len(run.results), run_info(run.folder)["agent"]) == (12, 12, "priced")
    assert (properties(run.junit)["gate"], properties(run.junit)["analysis.complete"]) == ("failed", "true")
    with Bench(data="quiz", baseline="run") as bench:
        assert [bench.run(task, twice).reward for task in bench.tasks()[:12]] == [1] * 12


@pytest.mark.slow
def test_waiting_for_a_sandbox_is_not_the_agents_time():
    inside, most = set(), []

    async def agent(episode):
        await episode.acall("bash", command="true")
        inside.add(episode.task.id)
        most.append(len(inside))
        await asyncio.sleep(1.2)
        inside.remove(episode.task.id)
        return "1 / 0"

    with Bench(data="starter", max_sandboxes=1, max_seconds=3) as bench:
        results = list(bench.run_many(bench.tasks("ds1000")[:6], agent, concurrency=6))
    assert [result.status in ("runtime_error", "invalid") for result in results] == [True] * 6
    assert max(most) == 1


def test_a_batch_that_is_stepped_together_does_not_wait_for_itself():
    with Bench(data="starter", memory=1_000_000) as bench:
        bench.pools.sandboxes.size = 1
        with bench.episode("pandas-000") as one, bench.episode("pandas-001") as other:
            assert [episode.call("bash", command="echo up") for episode in (one, other)] == ["up\n"] * 2


def computing(seconds):
    def agent(episode):
        started = time.thread_time()
        while time.thread_time() - started < seconds:
            sum(range(2000))
        return twice(episode)

    return agent


async def blocking(episode):
    await asyncio.sleep(0.3)
    time.sleep(0.1)
    return twice(episode)


def polling(episode):
    end = time.monotonic() + 2.7  # Not a count of naps, which a busy machine stretches until they pass for a hang.
    while time.monotonic() < end:
        time.sleep(0.001)
    return twice(episode)


def statuses_together(quiz, agent, count):
    with Bench(data=quiz.path / "quiz", max_seconds=2) as bench:
        return [result.status for result in bench.run_many(bench.tasks()[:count], agent, concurrency=count)]


@pytest.mark.parametrize(
    ("agent", "count"),
    [(computing(0.7), 6), (blocking, 40), (polling, 20)],
    ids=["a few compute", "coroutines block", "many poll"],
)
@pytest.mark.slow
def test_agents_that_share_an_interpreter_get_the_verdict_that_they_would_alone(quiz, agent, count):
    assert statuses_together(quiz, agent, count) == ["passed"] * count


@pytest.mark.slow
def test_many_agents_that_compute_are_not_charged_for_each_other(quiz, monkeypatch):
    """An episode pays for a few waits for the interpreter at its two ends, so these are kept short."""
    monkeypatch.setattr(agent_calls, "_LIMITS_OF_WAITING", 60)  # With short turns, more of the waiting is noticed.
    usual = sys.getswitchinterval()
    sys.setswitchinterval(usual / 10)
    try:
        assert statuses_together(quiz, computing(0.15), 30) == ["passed"] * 30
    finally:
        sys.setswitchinterval(usual)
