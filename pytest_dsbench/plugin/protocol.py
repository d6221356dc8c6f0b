"""Takes benchmark items through pytest's protocol. An item's episode has been run ahead, or runs in its fixtures."""

import warnings
from collections import defaultdict
from collections.abc import Generator, Mapping
from functools import cached_property

import pytest

from pytest_dsbench.core.agent import Agent, declared
from pytest_dsbench.core.errors import Outage, Status
from pytest_dsbench.core.records import Result, Task
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.engine.entries import Entry, error_result
from pytest_dsbench.engine.sweep import Member
from pytest_dsbench.plugin.background import BackgroundEpisodes
from pytest_dsbench.plugin.collection import Collection, entry_of
from pytest_dsbench.plugin.internals import pass_over, run_once
from pytest_dsbench.plugin.interrupts import InterruptibleRunner
from pytest_dsbench.plugin.state import SharedState
from pytest_dsbench.reports.junit import case_properties, headline
from pytest_dsbench.util.secrets import redact

PROTOCOL = pytest.StashKey["ItemProtocol"]()
_RESULT = pytest.StashKey[Result]()


class ItemProtocol:
    def __init__(
        self,
        members: Mapping[str, Member],
        runners: Mapping[str, InterruptibleRunner],
        collection: Collection,
        state: SharedState,
        worker: str,
        background: BackgroundEpisodes | None,
    ) -> None:
        """Without ``background``, this process only reports the items that others run ahead."""
        self.members, self.state, self.worker = members, state, worker
        self._runners, self._interrupts = runners, next(iter(runners.values())).interrupts
        self._collection, self._background = collection, background
        self._prepared = False

    def member_of(self, item: pytest.Item) -> Member:
        entry = entry_of(item)
        if not entry and len(self.members) > 1:
            pytest.fail("in a sweep, only benchmark items have an agent and a sandbox", pytrace=False)
        return self.members[entry.agent if entry else ""]

    def unfinished_tasks(self, session: pytest.Session) -> dict[str, list[Task]]:
        """For each agent that has any."""
        entries = {entry.nodeid: entry for entry in map(entry_of, session.items) if entry}
        tasks: dict[str, dict[Task, None]] = defaultdict(dict)
        for nodeid in self.state.unfinished(list(entries)):
            tasks[entries[nodeid].agent][entries[nodeid].task] = None
        return {name: list(own) for name, own in tasks.items()}

    def prepare(self, item: pytest.Item) -> None:
        """This host is ready by now, but each process that runs episodes must find that out for itself."""
        if not self._prepared and _RESULT not in item.stash:
            for name, tasks in self.unfinished_tasks(item.session).items():
                if not self._runners[name].stop_reason():
                    self.members[name].engine.prepare(tasks, inputs=self._collection.plans[name].needs_inputs)
            self._prepared = True

    def run(self, item: pytest.Item, entry: Entry, agent: Agent, sandbox: Sandbox) -> Result:
        if _RESULT in item.stash:  # It was run ahead, or a plugin is trying it again.
            return item.stash[_RESULT]
        runner, known = self._runners[entry.agent], declared(agent)
        limit = runner.engine.settings.concurrency
        self.prepare(item)
        # A model's reply is worth a short wait after Ctrl-C. A project's `filterwarnings = error` is for its own tests.
        with self._interrupts.task(patient=not known.runs_on_host), warnings.catch_warnings(action="default"):
            warnings.simplefilter("ignore", ResourceWarning)
            start = runner.admit(entry, known, limit if isinstance(limit, int) else None)
            result = runner.run(entry, known, start, sandbox=sandbox) if start else None
        if result is None:
            stopped = error_result(entry, Status.STOPPED, str(runner.stop_reason()))
            result = self.state.run_of(entry.agent).add_result(stopped)
        item.stash[_RESULT] = result
        return result

    @cached_property
    def _ids_ahead(self) -> set[str]:
        return set(self.state.ids_ahead())

    @pytest.hookimpl(wrapper=True, tryfirst=True, specname="pytest_runtest_protocol")
    def pytest_runtest_protocol_ahead(self, item: pytest.Item) -> Generator[None, object, object]:
        """Waits for the item's result outside all that other plugins wrap around a test."""
        entry = entry_of(item)
        if entry and entry.nodeid in self._ids_ahead:
            self._interrupts.check()
            if self._background and not self._background.started:
                self.prepare(item)
                self._background.start()
            if result := self.state.await_result(entry.nodeid):
                item.stash[_RESULT] = result
        return (yield)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(self, item: pytest.Item, nextitem: pytest.Item | None) -> bool | None:
        """Once for each task, ahead of any plugin that would rerun it."""
        if not (entry := entry_of(item)):
            return None
        self._interrupts.check()
        is_ahead = entry.nodeid in self._ids_ahead
        claim = _RESULT in item.stash if is_ahead else self.state.claim(entry.nodeid, self.worker)
        if claim is True:
            return run_once(item, nextitem)
        if claim:
            _repeat(item, claim)
        pass_over(item, nextitem)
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
            item.stash[_RESULT] = self.state.run_of(entry.agent).add_result(_fixture_error(entry, call))
        result = item.stash[_RESULT]
        if entry.nodeid in self._ids_ahead:
            report.duration = result.seconds
        put_result(report, result)
        item.user_properties = list(report.user_properties)
        return report


def put_result(report: pytest.TestReport, result: Result) -> None:
    report.user_properties += case_properties(result).items()
    if not report.skipped:
        report.longrepr = headline(result) if report.failed else None
    report.dsbench_graded = True  # type: ignore[attr-defined]


def _repeat(item: pytest.Item, result: Result) -> None:
    """Report the result of an earlier invocation, with no fixture set up."""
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
