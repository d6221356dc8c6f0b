"""The fixtures of a benchmark item. A ``conftest.py`` can replace or wrap the public ones."""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import replace

import pytest

from pytest_dsbench.core.agent import Agent
from pytest_dsbench.core.records import Result, Task
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.plugin.collection import entry_of
from pytest_dsbench.plugin.protocol import PROTOCOL
from pytest_dsbench.reports.junit import headline


@pytest.fixture
def task(request: pytest.FixtureRequest) -> Task:
    """The task of this item: its id, suite and tags."""
    if entry := entry_of(request.node):
        return entry.task
    pytest.fail("only benchmark items have a task", pytrace=False)


@pytest.fixture
def agent(request: pytest.FixtureRequest) -> Agent:
    """The callable that ``--agent`` names; in a sweep, this item's. It takes an episode."""
    return request.config.stash[PROTOCOL].member_of(request.node).agent.play


@pytest.fixture
def sandbox(request: pytest.FixtureRequest, task: Task) -> Iterator[Sandbox]:
    """The agent's sandbox for this task. It starts on first use."""
    protocol = request.config.stash[PROTOCOL]
    protocol.prepare(request.node)
    with closing(protocol.member_of(request.node).engine.sandbox(task)) as lazy:
        yield lazy


@pytest.fixture
def _dsbench_result(
    request: pytest.FixtureRequest, _dsbench_entry: Entry, task: Task, agent: Agent, sandbox: Sandbox
) -> Result:
    # JUnit calls whatever a test's body raises a failure, so an outage must be raised from here.
    result = request.config.stash[PROTOCOL].run(request.node, replace(_dsbench_entry, task=task), agent, sandbox)
    if result.status.outcome == "error":
        pytest.fail(headline(result), pytrace=False)
    return result
