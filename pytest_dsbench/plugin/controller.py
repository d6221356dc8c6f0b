"""The process that the user started: opens the run once pytest has selected its items, and closes it."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace

import pytest

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import Outage, SettingsError, Status
from pytest_dsbench.engine.budget import INTERRUPTED
from pytest_dsbench.engine.entries import Entry, error_result, in_starting_order
from pytest_dsbench.engine.estimate import estimate
from pytest_dsbench.engine.resuming import FIXTURE_LABEL, resume_notes
from pytest_dsbench.engine.run import Outcome
from pytest_dsbench.plugin.background import BackgroundEpisodes
from pytest_dsbench.plugin.collection import Collection
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, Interrupts
from pytest_dsbench.plugin.other_plugins import check_ids
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.plugin.protocol import put_result
from pytest_dsbench.plugin.state import FAILED_ENOUGH, WORKER_DIED, SharedState
from pytest_dsbench.reports.junit import complete_junit
from pytest_dsbench.store.folder import Key, RunInfo
from pytest_dsbench.util.secrets import redact


class Controller:
    def __init__(
        self,
        config: pytest.Config,
        state: SharedState,
        agent: LoadedAgent,
        collection: Collection,
        background: BackgroundEpisodes,
        interrupts: Interrupts,
    ) -> None:
        self.state, self.run, self.engine, self.agent = state, state.run, state.run.engine, agent
        self.entries = collection.entries
        self.notes: list[str] = []
        """For the header."""
        self.on_begin: Callable[[], None] = lambda: None
        self.selected: list[Key] = []
        """The items of this invocation."""
        self.outcome: Outcome | None = None
        """Once the run has ended."""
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
        try:
            check_ids(nodeids, self.entries)
            if entries := self._entries_of(nodeids):
                self._prepare(entries)
                self.run.open(self._config.invocation_params.dir)
                self.selected = [entry.key for entry in entries]
                self._start()
            else:
                for note in self.agent.notes:  # They may say why nothing is selected.
                    self.state.say(note)
        except Outage as problem:
            raise pytest.UsageError(redact(str(problem))) from None

    @pytest.hookimpl(optionalhook=True)
    def pytest_handlecrashitem(self, crashitem: str, report: pytest.TestReport) -> None:
        if entry := self.entries.get(crashitem):
            # A worker can die between a task's result and the end of its teardown. The result stands.
            lost = error_result(entry, Status.WORKER_LOST, WORKER_DIED)
            result = self.run.finished.get(entry.key) or self.run.add_result(lost)
            report.outcome = "passed" if result.status.outcome == "pass" else "failed"
            put_result(report, result)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if report.failed and report.nodeid in self.entries:
            self._failed_tasks += 1
        if report.failed and not hasattr(report, "wasxfail"):
            self._failed_items += 1
        if self.state.ahead and self._failed_items >= (self._config.option.maxfail or math.inf):
            self.run.stop(FAILED_ENOUGH)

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
        if outcome := self.run.close():
            unwritten = self._complete_users_junit(outcome) or outcome.unwritten or unwritten
            self.outcome = replace(outcome, unwritten=unwritten)
            session.exitstatus = self._exit_status(session, self.outcome)

    def _start(self) -> None:
        entries = [entry for entry in self._entries_of(self._plan.ahead) if entry.key not in self.run.finished]
        # pytest counts failures in the order of its items.
        self.state.run_ahead(entries if self._config.option.maxfail else in_starting_order(entries))
        # Local workers run a user's agent, which may crash its process. The built-in ones are run here.
        if entries and self.state.workers and self._runs_tasks_here() and not self.agent.declared.runs_on_host:
            self._background.start()
        self.on_begin()

    def _wind_down(self) -> None:
        """Start nothing more, and let the replies that are about to come be journaled."""
        if self.state.unfinished(self.selected):
            self.run.stop(INTERRUPTED if self._interrupts.arrived or not self.state.ahead else FAILED_ENOUGH)
            deadline = time.monotonic() + GRACE_SECONDS + 0.5
            with suppress(KeyboardInterrupt):
                while not self.state.is_idle() and time.monotonic() < deadline:
                    time.sleep(0.02)

    def _complete_users_junit(self, outcome: Outcome) -> str:
        """Gives the reason, if the file cannot be written."""
        if chosen := getattr(self._config.option, "xmlpath", None):
            path = self._config.invocation_params.dir / os.path.expanduser(os.path.expandvars(chosen))
            try:
                if path.is_file():
                    prefix = self._config.option.junitprefix or ""
                    complete_junit(path.resolve(), outcome.stored, outcome.scores, prefix)
            except OSError as problem:
                return str(problem)
        return ""

    def _exit_status(self, session: pytest.Session, outcome: Outcome) -> int:
        codes = pytest.ExitCode
        if session.exitstatus not in (codes.OK, codes.TESTS_FAILED):
            return session.exitstatus
        stopped = self.run.stop_reason() not in (None, FAILED_ENOUGH)
        if outcome.unwritten or (stopped and any(score.ungraded for score in outcome.scores)):
            return codes.INTERRUPTED
        if self.run.gates:
            own_tests_pass = session.testsfailed <= self._failed_tasks
            gates_pass = all(gate.passed for gate in outcome.stored.info.gates)
            return codes.OK if own_tests_pass and gates_pass else codes.TESTS_FAILED
        return session.exitstatus

    def _prepare(self, entries: Sequence[Entry]) -> None:
        engine, say = self.engine, self.state.say
        planned = self._entries_of(self._plan.shards)
        self._say_header(self.run.include(self._acting_agent, entries, planned, self._other_hosts_backend(entries)))
        episodes = [entry.task for entry in entries if entry.key not in self.run.finished]
        tasks = list(dict.fromkeys(episodes)) if self._runs_tasks_here() else []
        if tasks:
            self.agent.check()
            self.run.check_served(self.agent.served_as)
        for note in self.agent.notes:  # The check can add some.
            say(note)
        if tasks:
            engine.check_judge(tasks)
            engine.prepare(tasks, say, inputs=self._plan.needs_inputs)
            if cost := estimate(engine, self.agent, episodes):
                say(cost)

    def _say_header(self, info: RunInfo) -> None:
        say = self.state.say
        say(f"agent {info.agent}, sandbox {info.fingerprint['sandbox']}{self._pace()}")
        for name, selection in info.suites.items():
            facts = ", ".join(f"{key} {value}" for key, value in self.engine.suites[name].identity().items())
            epochs = f" in {selection.epochs} epochs" if selection.epochs > 1 else ""
            count = len(selection.tasks)
            say(f"{name}, {count} {'task' if count == 1 else 'tasks'}{epochs}: {facts}")
        notes = [*self.notes, *self.run.gates.check(info)]
        if self.run.resumed:
            notes += resume_notes(self.run.resumed, self.agent.declared.resumes and not self._plan.wraps_agent)
        for note in notes:
            say(note)

    def _pace(self) -> str:
        if obstacle := self._plan.obstacle:
            self.notes.append(f"items that use {obstacle} run one at a time in each worker; -n sets the workers")
        if not self._plan.ahead:
            return ""
        graders = f", {self.engine.pools.graders.size} graders" if self._runs_tasks_here() else ""
        return f", concurrency {self.engine.settings.concurrency or 'auto'}{graders}"

    @property
    def _plan(self) -> Plan:
        return next((info.plan for info in self.state.workers.values()), self._collection.plan)

    @property
    def _acting_agent(self) -> LoadedAgent:
        identity = self._plan.agent_identity
        if not identity:
            return self.agent
        return replace(self.agent, label=FIXTURE_LABEL, identity=identity, settings={}, original=None)

    def _other_hosts_backend(self, entries: Sequence[Entry]) -> str:
        """The sandbox backend of the workers on other hosts, if there are any. All hosts must use the same."""
        backends = {info.sandbox: worker for worker, info in self.state.workers.items() if info.sandbox}
        if backends and self._runs_tasks_here():
            backends[self.engine.backend_name({entry.task.suite for entry in entries})] = "this host"
        if len(backends) > 1:
            found = ", ".join(f"{backend} on {place}" for backend, place in backends.items())
            raise SettingsError(f"The hosts would use different sandboxes: {found}. Choose one with --dsbench-sandbox.")
        return next(iter(backends), "")

    def _runs_tasks_here(self) -> bool:
        workers = self.state.workers.values()
        return not workers or not all(info.sandbox for info in workers)

    def _entries_of(self, nodeids: Iterable[str]) -> list[Entry]:
        return [self.entries[nodeid] for nodeid in nodeids if nodeid in self.entries]
