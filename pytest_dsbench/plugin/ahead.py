"""Runs items ahead of pytest, in the background of one process."""

import warnings
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from pytest_dsbench.core.episode import Agent
from pytest_dsbench.core.records import Result
from pytest_dsbench.engine.budget import INTERRUPTED, Stoppable
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.pipeline import BACKLOG, Pipeline, episode_limit
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, Interrupts
from pytest_dsbench.plugin.state import MAIN, SharedState
from pytest_dsbench.util.output import routed


class Ahead:
    def __init__(
        self, config: pytest.Config, engine: Engine, agent: Agent, state: SharedState, name: str, interrupts: Interrupts
    ) -> None:
        self._config, self._state, self._name, self._interrupts = config, state, name, interrupts
        self._budget = Stoppable(engine.budget, lambda: INTERRUPTED if interrupts.arrived else None)
        # With --maxfail, no episode starts on the hope that those which wait for their grade will pass.
        backlog = 0 if config.getoption("maxfail") else BACKLOG
        limit = episode_limit(engine.settings.concurrency, agent)
        self._pipeline = Pipeline(engine, agent, state, self._budget, limit, backlog)
        self._feeding: Future[None] | None = None
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)

    @property
    def started(self) -> bool:
        return self._feeding is not None

    def start(self) -> None:
        """Only once this process has run all of the user's tests and fixtures, which may patch what threads share."""
        self._lift_warning_filters()
        self._lift_capture()
        self._feeding = self._pipeline.start(partial(self._state.take, self._name), self._settle)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """A worker that has reported its items may still be running other workers'."""
        outcome = yield
        if self._feeding and self._name != MAIN and not (session.shouldfail or session.shouldstop):
            self._feeding.result()
        return outcome

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self._name != MAIN and self._interrupts.arrived:  # The controller has had its own wait by now.
            with suppress(KeyboardInterrupt):
                self._pipeline.wait(GRACE_SECONDS)
        self._pipeline.close()

    def _settle(self, entry: Entry, result: Result | None) -> None:
        if result is None:
            self._state.stop(self._budget.stop_reason() or f"the episode of {entry.name} could not be recorded")
        self._state.settle(entry.key)

    def _lift_warning_filters(self) -> None:
        """A project's ``filterwarnings = error`` is for its own tests, but pytest would apply it to every thread."""
        for filters in (self._config.getini("filterwarnings"), self._config.known_args_namespace.pythonwarnings or []):
            self._cleanup.callback(filters.extend, filters.copy())
            filters.clear()
        self._cleanup.enter_context(warnings.catch_warnings(action="default"))
        warnings.simplefilter("ignore", ResourceWarning)

    def _lift_capture(self) -> None:
        """pytest would give what an episode prints to whichever item it is reporting. It goes to the transcript."""
        capture = self._config.pluginmanager.get_plugin("capturemanager")
        if capture and capture.is_globally_capturing():
            capture.stop_global_capturing()
            capture._method = "no"
            capture.start_global_capturing()
            self._cleanup.enter_context(routed())
