"""A Python agent that calls a model with its own client is not charged for the wait."""

import asyncio
import gc
import json
import time
from concurrent.futures import ThreadPoolExecutor
from urllib.request import Request, urlopen

import pytest
from model_server import ModelServer
from runs.kit import solve

from pytest_dsbench import Bench
from support import wait_for


@pytest.fixture
def _no_garbage_collection():
    """Among all that earlier tests have loaded, one collection can use up an episode's half second."""
    gc.disable()
    yield
    gc.enable()


@pytest.mark.usefixtures("_no_garbage_collection")
def test_a_slow_server_changes_no_verdict_and_a_hang_is_an_error(quiz):
    episodes = {}

    def ask(episode):
        episodes[name := str(id(episode))] = episode
        body = {"model": name, "messages": [{"role": "user", "content": episode.prompt}]}
        with urlopen(Request(f"{server.url}/chat/completions", json.dumps(body).encode())) as response:
            return json.load(response)["choices"][0]["message"]["content"]

    def slowly(request):
        """Not a sleep, because the part of it for which the whole process is stalled counts as no waiting."""
        wait_for(lambda: episodes[request.body["model"]].idle_seconds > 1)
        return solve(request)

    async def on_the_loop(episode):
        return await asyncio.to_thread(ask, episode)

    def swallowing(episode):
        while not server.closing.is_set():
            try:
                server.closing.wait(60)
            except Exception:
                continue

    def computing(episode):
        reply, started = ask(episode), time.thread_time()
        while time.thread_time() - started < 0.8:
            pass
        return reply

    agents = [lambda episode: ask(episode), on_the_loop, computing]
    with (
        ModelServer(slowly) as server,
        Bench(data=quiz.path / "quiz", max_seconds=0.5) as bench,
        ThreadPoolExecutor(4) as pool,
    ):
        others = pool.map(lambda agent: next(bench.run_many(["c01-q01"], agent)), agents)
        hung = bench.run("c01-q01", swallowing)
        plain, awaited, busy = others
    for result in (plain, awaited):
        assert (result.status, result.agent_seconds < 0.5 < result.model_seconds) == ("passed", True)
    assert (busy.status, busy.reward) == ("timeout", 0)
    assert (hung.status, hung.reward) == ("agent_error", None)
    assert all(words in hung.message for words in ("episode.model", "--dsbench-max-seconds"))


def test_a_wait_does_not_excuse_a_slow_command():
    def agent(episode):
        time.sleep(2)
        episode.call("bash", command="sleep 1.2")
        return "result = df"

    with Bench(data="starter", max_seconds=1) as bench:
        result = bench.run("pandas-000", agent)
    assert (result.status, result.reward) == ("timeout", 0)
