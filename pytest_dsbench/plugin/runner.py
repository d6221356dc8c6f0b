"""Runs benchmark items, in whichever process has them, and hands each result to the ledger."""

import warnings
from collections.abc import Generator
from dataclasses import dataclass

import pytest
from _pytest.runner import pytest_runtest_protocol as run_once

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.agents.stored import Replay
from pytest_dsbench.core.episode import Agent
from pytest_dsbench.core.errors import Outage, Status
from pytest_dsbench.core.records import Attempt, Result, Task, Verdict
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.engine.engine import Engine, reads_inputs, result_of
from pytest_dsbench.plugin.collection import Entry, entry_of
from pytest_dsbench.plugin.interrupts import INTERRUPTED, Interrupts
from pytest_dsbench.plugin.ledger import Ledger
from pytest_dsbench.reports.junit import case_properties, headline
from pytest_dsbench.util.text import redact

RUNNER = pytest.StashKey["Runner"]()
_RESULT = pytest.StashKey[Result]()


class Runner:
    def __init__(self, engine: Engine, agent: LoadedAgent, ledger: Ledger, worker: str, interrupts: Interrupts) -> None:
        self.engine, self.agent, self.ledger, self.worker = engine, agent, ledger, worker
        self._interrupts = interrupts
        self._prepared = False
        engine.on_fatal = ledger.stop

    def unfinished_tasks(self, session: pytest.Session) -> list[Task]:
        tasks = {entry.key: entry.task for entry in map(entry_of, session.items) if entry}
        return list(dict.fromkeys(tasks[key] for key in self.ledger.unfinished(list(tasks))))

    def prepare(self, session: pytest.Session) -> None:
        """This host is ready by now, but each process must find that out for itself."""
        if not self._prepared:
            self.engine.prepare(self.unfinished_tasks(session), inputs=reads_inputs(self.agent.play))
            self._prepared = True

    def run(self, item: pytest.Item, entry: Entry, agent: Agent, sandbox: Sandbox) -> Result:
        if _RESULT in item.stash:  # A plugin is trying the item again.
            return item.stash[_RESULT]
        # A project's `filterwarnings = error` is for its own tests.
        with self._interrupts.task(), warnings.catch_warnings(action="default"):
            warnings.simplefilter("ignore", ResourceWarning)
            self.prepare(item.session)
            attempt = self.ledger.begin_episode(entry.key) or self._play(entry, agent, sandbox)
            verdict, seconds = self.engine.judge(entry.task, attempt)
            self._interrupts.check()
            self._interrupts.patient = True
            if verdict.judge_usage:
                self.ledger.spend(verdict.judge_usage.cost)
            result = item.stash[_RESULT] = result_of(entry.task, attempt, verdict, seconds, entry.epoch)
            self.ledger.add_result(result, redact(verdict.log))
            self._interrupts.check()
        return result

    def _play(self, entry: Entry, agent: Agent, sandbox: Sandbox) -> Attempt:
        if isinstance(self.agent.play, Replay):
            self.agent.play.epoch = entry.epoch
        attempt = None
        try:
            played = self.engine.play(entry.task, agent, sandbox, _Budget(self.ledger, self._interrupts))
            if not self._interrupts.patient:
                self._interrupts.check()  # The agent may have swallowed an interruption.
            self._interrupts.patient, attempt = True, played
        finally:
            self.ledger.end_episode(entry.key, attempt)
        self._interrupts.check()
        return played

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Once for each task, ahead of any plugin that would rerun it."""
        if not (entry := entry_of(item)):
            return None
        self._interrupts.check()
        claim = self.ledger.claim(item.nodeid, entry.key, self.worker)
        if claim is True:
            return run_once(item, nextitem)
        if claim:
            _repeat(item, claim)
        item.session._setupstate.teardown_exact(nextitem)
        return True

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        if call.excinfo and _RESULT in item.stash:
            # The result's headline takes its place, and pytest would spend milliseconds on sifting it.
            call.excinfo.traceback = call.excinfo.traceback[-1:]
        report = yield
        entry = entry_of(item)
        if entry is None or (report.when != "call" and report.passed) or (report.skipped and _RESULT not in item.stash):
            return report
        if report.when == "teardown":
            # JUnit would list the task twice, and its result stands whatever became of a fixture.
            report.sections.append(("error in teardown", redact(str(call.excinfo and call.excinfo.exconly()))))
            report.outcome, report.longrepr = "passed", None
            return report
        if _RESULT not in item.stash:
            item.stash[_RESULT] = _fixture_error(entry, call)
            self.ledger.add_result(item.stash[_RESULT])
        put_result(report, item.stash[_RESULT])
        item.user_properties = list(report.user_properties)
        return report


@dataclass(frozen=True)
class _Budget:
    ledger: Ledger
    interrupts: Interrupts

    def spend(self, cost: float | None) -> None:
        self.ledger.spend(cost)

    def stop_reason(self) -> str | None:
        """Asked before each request to a model, whose reply is worth a short wait.

        Other agents get none: Ctrl-C also hits their child processes, which could spoil their answer.
        """
        if self.interrupts.arrived:
            return INTERRUPTED
        self.interrupts.patient = True
        return self.ledger.stop_reason()


def error_result(entry: Entry, status: Status, message: str) -> Result:
    """For a task whose episode left nothing behind."""
    verdict = Verdict(status, message, reward=None)
    return result_of(entry.task, Attempt(None, verdict), verdict, 0.0, entry.epoch)


def put_result(report: pytest.TestReport, result: Result) -> None:
    report.user_properties += case_properties(result).items()
    if not report.skipped:
        report.longrepr = headline(result) if report.failed else None
    report.dsbench_graded = True  # type: ignore[attr-defined]


def _repeat(item: pytest.Item, result: Result) -> None:
    """Report the result of an earlier sitting, with no fixture set up."""
    item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
    for when in ("setup", "call", "teardown"):
        report = pytest.TestReport(item.nodeid, item.location, {}, "passed", None, when)
        if when == "call":
            report.outcome = "passed" if result.status.outcome == "pass" else "failed"
            put_result(report, result)
        item.ihook.pytest_runtest_logreport(report=report)
    item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)


def _fixture_error(entry: Entry, call: pytest.CallInfo[None]) -> Result:
    error = call.excinfo.value if call.excinfo else None
    if isinstance(error, Outage):
        return error_result(entry, error.status, str(error))
    return error_result(entry, Status.INTERNAL_ERROR, f"a fixture raised {error!r}")
