"""Runs items ahead of pytest, in the background of one process."""

import warnings
from collections.abc import Generator
from concurrent.futures import Future
from contextlib import ExitStack, suppress
from functools import partial

import pytest

from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.records import Result
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.pipeline import Pipeline
from pytest_dsbench.plugin.internals import stop_capturing
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, InterruptibleRunner
from pytest_dsbench.plugin.state import MAIN, SharedState
from pytest_dsbench.util.output import routed


class BackgroundEpisodes:
    def __init__(
        self, config: pytest.Config, runner: InterruptibleRunner, agent: DeclaredAgent, state: SharedState, worker: str
    ) -> None:
        self._config, self._runner, self._state, self._worker = config, runner, state, worker
        concurrency = runner.engine.settings.concurrency
        self._pipeline = Pipeline(runner, agent, concurrency, partial(state.take, worker), self._settle)
        if config.getoption("maxfail"):  # No episode starts on the hope that those which await their grade will pass.
            self._pipeline.backlog = lambda: 0
        self._feeding: Future[None] | None = None
        self._cleanup = ExitStack()
        config.add_cleanup(self._cleanup.close)

    @property
    def started(self) -> bool:
        return self._feeding is not None

    def start(self) -> None:
        """Call it after this process has run the user's tests and fixtures, which may patch what threads share."""
        self._lift_warning_filters()
        # pytest would give what an episode prints to whichever item it is reporting. It goes to the transcript.
        if stop_capturing(self._config):
            self._cleanup.enter_context(routed())
        self._feeding = self._pipeline.start()

    @pytest.hookimpl(wrapper=True)
    def pytest_runtestloop(self, session: pytest.Session) -> Generator[None, object, object]:
        """A worker that has reported its items may still be running other workers'."""
        outcome = yield
        if self._feeding and self._worker != MAIN and not (session.shouldfail or session.shouldstop):
            self._feeding.result()
        return outcome

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self) -> None:
        if self._worker != MAIN and self._runner.interrupts.arrived:  # The controller has had its own wait by now.
            with suppress(KeyboardInterrupt):
                self._pipeline.wait(GRACE_SECONDS)
        self._runner.close()

    def _settle(self, entry: Entry, result: Result | None) -> None:
        if result is None:
            self._runner.stop(self._runner.stop_reason() or f"the episode of {entry.name} could not be recorded")
        self._state.settle(entry.key)

    def _lift_warning_filters(self) -> None:
        """A project's ``filterwarnings = error`` is for its own tests, but pytest would apply it to every thread."""
        for filters in (self._config.getini("filterwarnings"), self._config.known_args_namespace.pythonwarnings or []):
            self._cleanup.callback(filters.extend, filters.copy())
            filters.clear()
        self._cleanup.enter_context(warnings.catch_warnings(action="default"))
        warnings.simplefilter("ignore", ResourceWarning)
