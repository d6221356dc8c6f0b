"""A slow answer holds up no other answer, and no other caller."""

import asyncio
import json
import threading

import pytest
from extending.test_rules import install  # noqa: F401  (A fixture.)

from pytest_dsbench import Bench, RewardFunction, ToolEnvironments
from pytest_dsbench.engine.run import Run
from pytest_dsbench.extend import Status, Verdict
from pytest_dsbench.server.batch import Batches

SLOW = ["slow"] * 150


@pytest.fixture
def bench(install):  # noqa: F811
    """In training, its slow answers pass only if a quick one is graded while they wait."""
    quick_is_graded = threading.Event()

    def grade(self, task, submission):
        if submission.content == "quick":
            quick_is_graded.set()
        if self.context.is_training and quick_is_graded.wait(20):
            return Verdict(Status.PASSED, "right", 1.0)
        return Verdict(Status.WRONG_ANSWER, "late")

    install(grade=grade)
    with Bench(data="starter", graders=1) as bench:
        yield bench


def test_in_a_reward_functions_batch(bench):
    (task,) = bench.tasks("sums")
    assert set(RewardFunction(bench)(completions=[*SLOW, "quick"], task=[task.id] * 151)) == {1}
    assert bench.score(task, "quick").reward == 0


def test_among_a_servers_callers(bench):
    (task,) = bench.tasks("sums")
    route = Batches(Run(bench.for_training()), [task]).routes["/rewards"]

    async def ask(texts, pause):
        await asyncio.sleep(pause)
        reply = await route(json.dumps({"answers": [{"task": task.id, "answer": text} for text in texts]}).encode())
        return {grade["reward"] for grade in reply["rewards"]}

    async def both():
        return await asyncio.gather(ask(SLOW, 0), ask(["quick"], 0.2))

    assert asyncio.run(both()) == [{1}, {1}]


def test_among_rollouts(bench):
    environments = ToolEnvironments(bench, "sums")
    (row,), batch = environments.rows(bench.tasks("sums")), [environments() for _ in range(151)]
    for environment, text in zip(batch, [*SLOW, "quick"], strict=True):
        environment.reset(**row)
        asyncio.run(environment.answer(content=text))
    assert {environment.get_reward() for environment in batch} == {1}
