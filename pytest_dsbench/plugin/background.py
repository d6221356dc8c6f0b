"""Runs items ahead of pytest, in the background of one process."""

import time
import warnings
from collections.abc import Collection, Generator, Mapping
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from pytest_dsbench.core.records import Result
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.pipeline import BACKLOG, Pipeline
from pytest_dsbench.engine.sweep import Member
from pytest_dsbench.plugin.internals import stop_capturing
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, InterruptibleRunner
from pytest_dsbench.plugin.state import MAIN, SharedState
from pytest_dsbench.util.output import routed


class BackgroundEpisodes:
    """Has a pipeline for each agent that this process may run ahead."""

    def __init__(
        self,
        config: pytest.Config,
        members: Collection[Member],
        runners: Mapping[str, InterruptibleRunner],
        state: SharedState,
        worker: str,
    ) -> None:
        self._config, self._members, self._runners, self._state, self._worker = config, members, runners, state, worker
        self._pipelines = {member.name: self._pipeline(member) for member in members}
        self._feeding: list[Future[None]] = []
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)

    @property
    def started(self) -> bool:
        return bool(self._feeding)

    def start(self, agents: Collection[str] | None = None) -> None:
        """Call it after this process has run the user's tests and fixtures, which may patch what threads share."""
        self._lift_warning_filters()
        # pytest would give what an episode prints to whichever item it is reporting. It goes to the transcript.
        if stop_capturing(self._config):
            self._cleanup.enter_context(routed())
        self._feeding = [self._pipelines[name].start() for name in agents or self._pipelines]

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """A worker that has reported its items may still be running other workers'."""
        outcome = yield
        if self._worker != MAIN and not (session.shouldfail or session.shouldstop):
            for feeding in self._feeding:
                feeding.result()
        return outcome

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        is_interrupted = any(runner.interrupts.arrived for runner in self._runners.values())
        if self._worker != MAIN and is_interrupted:  # The controller has had its own wait by now.
            deadline = time.monotonic() + GRACE_SECONDS
            with suppress(KeyboardInterrupt):
                for pipeline in self._pipelines.values():
                    pipeline.wait(deadline - time.monotonic())
        for runner in self._runners.values():
            runner.close()

    def _pipeline(self, member: Member) -> Pipeline:
        agent, concurrency = member.agent.declared, member.engine.settings.concurrency
        take = partial(self._state.take, self._worker, member.name)
        pipeline = Pipeline(self._runners[member.name], agent, concurrency, take, self._settle)
        # No episode starts on the hope that those which await their grade will pass.
        backlog = 0 if self._config.getoption("maxfail") else BACKLOG // len(self._members)
        pipeline.backlog = lambda: backlog
        if concurrency is None and not member.agent.concurrent:  # In a sweep. Its code may not be fit for more.
            pipeline.limit = lambda: 1
        elif agent.needs_sandbox and not isinstance(concurrency, int):  # Each program's own limit fills the machine.
            alone, programs = pipeline.limit, sum(other.agent.declared.needs_sandbox for other in self._members)
            pipeline.limit = lambda: max(1, alone() // programs)
        return pipeline

    def _settle(self, entry: Entry, result: Result | None) -> None:
        if result is None:
            runner = self._runners[entry.agent]
            runner.stop(runner.stop_reason() or f"the episode of {entry.name} could not be recorded")
        self._state.settle(entry.nodeid)

    def _lift_warning_filters(self) -> None:
        """A project's ``filterwarnings = error`` is for its own tests, but pytest would apply it to every thread."""
        for filters in (self._config.getini("filterwarnings"), self._config.known_args_namespace.pythonwarnings or []):
            self._cleanup.callback(filters.extend, filters.copy())
            filters.clear()
        self._cleanup.enter_context(warnings.catch_warnings(action="default"))
        warnings.simplefilter("ignore", ResourceWarning)
