"""The process that the user started: opens the runs once pytest has selected its items, and closes them."""

import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Generator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace

import pytest

from pytest_dsbench.core.errors import Outage, Status
from pytest_dsbench.engine.budget import INTERRUPTED
from pytest_dsbench.engine.entries import Entry, error_result, in_starting_order
from pytest_dsbench.engine.run import Outcome
from pytest_dsbench.engine.sweep import Sweep
from pytest_dsbench.plugin.background import BackgroundEpisodes
from pytest_dsbench.plugin.collection import Collection
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, Interrupts
from pytest_dsbench.plugin.other_plugins import check_ids
from pytest_dsbench.plugin.preparation import Preparation
from pytest_dsbench.plugin.protocol import put_result
from pytest_dsbench.plugin.state import FAILED_ENOUGH, WORKER_DIED, SharedState
from pytest_dsbench.reports.junit import complete_junit
from pytest_dsbench.util.secrets import redact


class Controller:
    def __init__(
        self,
        config: pytest.Config,
        state: SharedState,
        sweep: Sweep,
        collection: Collection,
        background: BackgroundEpisodes,
        interrupts: Interrupts,
    ) -> None:
        self.state, self.sweep, self.entries = state, sweep, collection.entries
        self.notes: list[str] = []
        """For the header."""
        self.on_begin: Callable[[], None] = lambda: None
        self.selected: list[str] = []
        """The node ids of this invocation's items."""
        self.outcomes: dict[str, Outcome] = {}
        """By agent, once the runs have ended."""
        self._config, self._collection, self._background, self._interrupts = config, collection, background, interrupts
        self._failed_tasks = self._failed_items = 0

    @property
    def is_only_waiting(self) -> bool:
        """Whether this process will run no test or episode in its foreground."""
        return self._background.started or bool(self.state.workers)

    @pytest.hookimpl(trylast=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        option = self._config.option
        if not option.collectonly and (option.continue_on_collection_errors or not session.testsfailed):
            self.begin([item.nodeid for item in session.items])

    def begin(self, nodeids: Sequence[str]) -> None:
        """Once the selection is known, and before any task runs."""
        selected = [nodeid for nodeid in nodeids if nodeid in self.entries]
        by_agent = defaultdict(list)
        for entry in map(self.entries.__getitem__, selected):
            by_agent[entry.agent].append(entry)
        try:
            check_ids(nodeids, self.entries)
            preparation = Preparation(self.sweep, self.state, self._collection)
            preparation.prepare(by_agent, self.notes)
            if selected:
                self.sweep.open(by_agent)
                self.selected = selected
                self._start(by_agent, preparation)
        except Outage as problem:
            raise pytest.UsageError(redact(str(problem))) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if entry := self.entries.get(crashitem):
            # A worker can die between a task's result and the end of its teardown. The result stands.
            lost = error_result(entry, Status.WORKER_LOST, WORKER_DIED)
            result = self.state.result(crashitem) or self.sweep.runs[entry.agent].add_result(lost)
            report.outcome = "passed" if result.status.outcome == "pass" else "failed"
            put_result(report, result)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.nodeid in self.entries:
            self._failed_tasks += 1
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed_items += 1
        if self.state.ahead and self._failed_items >= (self._config.option.maxfail or math.inf):
            self.sweep.stop(FAILED_ENOUGH)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._interrupts.patient = True
        if self.state.ahead or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._wind_down()
        unwritten = ""
        try:
            yield
        except OSError as problem:  # pytest could not write the user's JUnit file.
            if not self.selected:
                raise
            unwritten = str(problem)
        outcomes = {name: outcome for name, run in self.sweep.runs.items() if (outcome := run.close())}
        if outcomes:
            refused = self._complete_users_junit(outcomes)
            for name, outcome in outcomes.items():
                self.outcomes[name] = replace(outcome, unwritten=refused or outcome.unwritten or unwritten)
            session.exitstatus = self._exit_status(session)

    def _start(self, selected: Mapping[str, Sequence[Entry]], preparation: Preparation) -> None:
        sweep, option = self.sweep, self._config.option
        ahead = {nodeid for plan in preparation.plans.values() for nodeid in plan.ahead}
        entries = [self.entries[nodeid] for nodeid in self.state.unfinished(self.selected) if nodeid in ahead]
        in_step = bool(sweep.engine.settings.max_cost) and not sweep.has_one_agent
        if in_step:
            for name, own in selected.items():
                run = sweep.runs[name]
                run.account.expect(entry.key for entry in own if entry.key not in run.finished)
        # pytest counts failures in the order of its items.
        self.state.run_ahead(entries if option.maxfail else in_starting_order(entries), in_step=in_step)
        # Local workers run a user's agent, which may crash its process. The built-in ones are run here.
        agents = {entry.agent for entry in entries}
        built_in = [name for name in agents if not sweep.members[name].agent.declared.runs_on_host]
        if built_in and self.state.workers and preparation.runs_tasks_here:
            self._background.start(built_in)
        self.on_begin()

    def _wind_down(self) -> None:
        """Start nothing more, and let the replies that are about to come be journaled."""
        if self.state.unfinished(self.selected):
            self.sweep.stop(INTERRUPTED if self._interrupts.arrived or not self.state.ahead else FAILED_ENOUGH)
            deadline = time.monotonic() + GRACE_SECONDS + 0.5
            with suppress(KeyboardInterrupt):
                while not self.state.is_idle() and time.monotonic() < deadline:
                    time.sleep(0.02)

    def _complete_users_junit(self, outcomes: Mapping[str, Outcome]) -> str:
        """Gives the reason, if the file cannot be written."""
        if chosen := getattr(self._config.option, "xmlpath", None):
            path = self._config.invocation_params.dir / os.path.expanduser(os.path.expandvars(chosen))
            runs = {name: (outcome.stored, outcome.scores) for name, outcome in outcomes.items()}
            try:
                if path.is_file():
                    complete_junit(path.resolve(), runs, self._config.option.junitprefix or "")
            except OSError as problem:
                return str(problem)
        return ""

    def _exit_status(self, session: pytest.Session) -> int:
        codes, runs = pytest.ExitCode, self.sweep.runs
        if session.exitstatus not in (codes.OK, codes.TESTS_FAILED):
            return session.exitstatus
        for name, outcome in self.outcomes.items():
            stopped = runs[name].stop_reason() not in (None, FAILED_ENOUGH)
            if outcome.unwritten or (stopped and any(score.ungraded for score in outcome.scores)):
                return codes.INTERRUPTED
        if any(run.gates for run in runs.values()):
            own_tests_pass = session.testsfailed <= self._failed_tasks
            gates = [gate for outcome in self.outcomes.values() for gate in outcome.stored.info.gates]
            return codes.OK if own_tests_pass and all(gate.passed for gate in gates) else codes.TESTS_FAILED
        return session.exitstatus
