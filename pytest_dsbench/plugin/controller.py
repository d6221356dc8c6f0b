"""The process that the user started: prepares the run, keeps its journal and writes the reports."""

import math
import os
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import Outage, SettingsError, Status
from pytest_dsbench.engine.agent_calls import ends_itself
from pytest_dsbench.engine.budget import INTERRUPTED
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry, error_result, in_starting_order
from pytest_dsbench.engine.estimate import estimate
from pytest_dsbench.engine.fingerprint import describe_run, fingerprint
from pytest_dsbench.engine.resuming import FIXTURE_LABEL, check_same
from pytest_dsbench.plugin.ahead import Ahead
from pytest_dsbench.plugin.collection import Collection
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, Interrupts
from pytest_dsbench.plugin.other_plugins import check_ids
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.plugin.runner import put_result
from pytest_dsbench.plugin.state import FAILED_ENOUGH, MAIN, WORKER_DIED, SharedState
from pytest_dsbench.reports.gates import Gates
from pytest_dsbench.reports.junit import complete_junit
from pytest_dsbench.reports.reports import write_reports
from pytest_dsbench.reports.scores import SuiteScore, suite_scores
from pytest_dsbench.store.folder import Key, Run, RunInfo
from pytest_dsbench.store.journal import agent_folder, new_run_folder, refuse_used
from pytest_dsbench.util.secrets import redact


class Controller:
    def __init__(
        self,
        config: pytest.Config,
        engine: Engine,
        agent: LoadedAgent,
        collection: Collection,
        resumed: Run | None,
        interrupts: Interrupts,
    ) -> None:
        self.engine, self.agent, self.entries, self.resumed = engine, agent, collection.entries, resumed
        concurrency = engine.settings.concurrency
        self.state = SharedState(
            engine.account, concurrency if isinstance(concurrency, int) else None, config.option.maxfail or 0
        )
        self.ahead = Ahead(config, engine, agent.play, self.state, MAIN, interrupts)
        self.notes: list[str] = []
        """For the header."""
        self.on_begin: Callable[[], None] = lambda: None
        if resumed:
            self.state.take_over(resumed)
        elif engine.settings.out and not config.option.collectonly:
            refuse_used(Path(engine.settings.out).expanduser())
        self.selected: list[Key] = []
        """The items of this invocation."""
        self.run: Run | None = None
        """Once it has ended."""
        self.scores: list[SuiteScore] = []
        self.unwritten = ""
        """Why reports are missing, if any are."""
        self._config, self._collection, self._interrupts = config, collection, interrupts
        self._gates = Gates(engine.settings)
        self._failed_reports = self._all_failed_reports = 0

    @property
    def is_only_waiting(self) -> bool:
        """Whether this process will run no test or episode in its foreground."""
        return self.ahead.started or bool(self.state.workers)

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
                self.state.open(self._prepare(entries))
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
            if entry.key not in self.state.finished:
                lost = error_result(entry, Status.WORKER_LOST, WORKER_DIED)
                self.state.add_result(lost)
            result = self.state.finished[entry.key]
            report.outcome = "passed" if result.status.outcome == "pass" else "failed"
            put_result(report, result)

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self._failed_reports += report.failed and report.nodeid in self.entries
        self._all_failed_reports += report.failed and not hasattr(report, "wasxfail")
        if self.state.ahead and self._all_failed_reports >= (self._config.option.maxfail or math.inf):
            self.state.stop(FAILED_ENOUGH)

    @pytest.hookimpl(wrapper=True, trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Generator[None]:
        self._interrupts.patient = True
        if self.state.ahead or session.exitstatus == pytest.ExitCode.INTERRUPTED:
            self._wind_down()
        try:
            yield
        except OSError as problem:  # pytest could not write the user's JUnit file.
            if not self.selected:
                raise
            self.unwritten = str(problem)
        if self.selected:
            run = self.state.close()
            self.run = replace(run, info=replace(run.info, gates=self._gates.decide(run)))
            self.scores = suite_scores(self.run)
            self._write_reports(self.run)
            session.exitstatus = self._exit_status(session, self.run)

    def _start(self) -> None:
        entries = [entry for entry in self._entries_of(self._plan.ahead) if entry.key not in self.state.finished]
        # pytest counts failures in the order of its items.
        self.state.run_ahead(entries if self._config.option.maxfail else in_starting_order(entries))
        # Local workers run a user's agent, which may crash its process. The built-in ones are run here.
        if entries and self.state.workers and self._runs_tasks_here() and ends_itself(self.agent.play):
            self.ahead.start()
        self.on_begin()

    def _wind_down(self) -> None:
        """Start nothing more, and let the replies that are about to come be journaled."""
        if self.state.unfinished(self.selected):
            self.state.stop(INTERRUPTED if self._interrupts.arrived or not self.state.ahead else FAILED_ENOUGH)
            with suppress(KeyboardInterrupt):
                self.state.await_episodes(GRACE_SECONDS + 0.5)

    def _write_reports(self, run: Run) -> None:
        try:
            if run.info.gates:
                run.info.save(run.folder)
            write_reports(run, self.scores)
        except OSError as problem:
            self.unwritten = str(problem)
        if chosen := getattr(self._config.option, "xmlpath", None):
            path = self._config.invocation_params.dir / os.path.expanduser(os.path.expandvars(chosen))
            try:
                if path.is_file():
                    complete_junit(path.resolve(), run, self.scores, self._config.option.junitprefix or "")
            except OSError as problem:
                self.unwritten = str(problem)

    def _exit_status(self, session: pytest.Session, run: Run) -> int:
        codes = pytest.ExitCode
        if session.exitstatus not in (codes.OK, codes.TESTS_FAILED):
            return session.exitstatus
        stopped = self.state.stop_reason() not in (None, FAILED_ENOUGH)
        if self.unwritten or (stopped and any(score.ungraded for score in self.scores)):
            return codes.INTERRUPTED
        if self._gates:
            own_tests_pass = session.testsfailed <= self._failed_reports
            return codes.OK if own_tests_pass and all(gate.passed for gate in run.info.gates) else codes.TESTS_FAILED
        return session.exitstatus

    def _prepare(self, entries: Sequence[Entry]) -> Run:
        engine, say = self.engine, self.state.say
        info = self._describe(entries)
        say(f"agent {info.agent}, sandbox {info.fingerprint['sandbox']}{self._pace()}")
        for name, selection in info.suites.items():
            facts = ", ".join(f"{key} {value}" for key, value in engine.suites[name].identity().items())
            epochs = f" in {selection.epochs} epochs" if selection.epochs > 1 else ""
            count = len(selection.tasks)
            say(f"{name}, {count} {'task' if count == 1 else 'tasks'}{epochs}: {facts}")
        for note in (*self.notes, *self._gates.check(info)):
            say(note)
        if self.resumed:
            say(f"resuming {self.resumed.folder}: {len(self.state.finished)} of {len(info.items)} results stand")
        tasks = list(dict.fromkeys(entry.task for entry in entries if entry.key not in self.state.finished))
        if tasks and self._runs_tasks_here():
            self.agent.check()
        for note in self.agent.notes:  # The check can add some.
            say(note)
        if tasks and self._runs_tasks_here():
            engine.check_judge(tasks)
            engine.prepare(tasks, say, inputs=self._plan.needs_inputs)
            episodes = [entry.task for entry in entries if entry.key not in self.state.finished]
            if cost := estimate(engine, self.agent, episodes):
                say(cost)
        if self.resumed:
            return replace(self.resumed, info=info)
        parent = agent_folder(self._config.invocation_params.dir, info.agent)
        folder, lock = new_run_folder(engine.settings.out, parent)
        self._config.add_cleanup(partial(os.close, lock))
        return Run(folder, info, ())

    def _describe(self, entries: Sequence[Entry]) -> RunInfo:
        if resumed := self.resumed:
            check_same(resumed, self._fingerprint(list(resumed.info.suites)))
            return replace(resumed.info, gates=())
        planned = self._entries_of(self._plan.shards)
        suites = list(dict.fromkeys(entry.task.suite for entry in planned or entries))
        return describe_run(self.engine, self._acting_agent, entries, planned, self._fingerprint(suites))

    def _pace(self) -> str:
        if obstacle := self._plan.obstacle:
            self.notes.append(f"items that use {obstacle} run one at a time in each worker; -n sets the workers")
        if not self._plan.ahead:
            return ""
        graders = f", {self.engine.pools.graders.size} graders" * self._runs_tasks_here()
        return f", concurrency {self.engine.settings.concurrency or 'auto'}{graders}"

    @property
    def _plan(self) -> Plan:
        return next((info.plan for info in self.state.workers.values()), self._collection.plan)

    @property
    def _acting_agent(self) -> LoadedAgent:
        identity = self._plan.agent_identity
        return replace(self.agent, label=FIXTURE_LABEL, identity=identity, settings={}) if identity else self.agent

    def _fingerprint(self, suites: Sequence[str]) -> dict[str, str]:
        backends = {info.sandbox: worker for worker, info in self.state.workers.items() if info.sandbox}
        if self._runs_tasks_here():
            tasks = (task for name in suites for task in self.engine.tasks(name))
            backends[self.engine.backend_name(tasks)] = "this host"
        if len(backends) > 1:
            found = ", ".join(f"{backend} on {place}" for backend, place in backends.items())
            raise SettingsError(f"The hosts would use different sandboxes: {found}. Choose one with --dsbench-sandbox.")
        return fingerprint(self.engine, self._acting_agent.identity, suites) | {"sandbox": next(iter(backends))}

    def _runs_tasks_here(self) -> bool:
        workers = self.state.workers.values()
        return not workers or not all(info.sandbox for info in workers)

    def _entries_of(self, nodeids: Iterable[str]) -> list[Entry]:
        return [self.entries[nodeid] for nodeid in nodeids if nodeid in self.entries]
