"""A terminal view for a benchmark, where hundreds of failures are the normal case."""

import os
import time
from collections import Counter, defaultdict
from collections.abc import Generator
from typing import Any

import pytest

from pytest_dsbench.core.records import Result
from pytest_dsbench.plugin.controller import Controller
from pytest_dsbench.plugin.interrupts import INTERRUPTED
from pytest_dsbench.reports.junit import headline
from pytest_dsbench.reports.scores import percent
from pytest_dsbench.reports.table import summary_lines
from pytest_dsbench.store.folder import Run

_LOG_INTERVAL_SECONDS = 15
_LINE_WIDTH = 170


class Terminal:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config = config
        self._controller = controller
        self._ledger = controller.ledger
        self._reporter: Any = None
        self._earlier = set(controller.ledger.finished)
        self._seen: set[str] = set()
        self._rewards: dict[str, list[float]] = defaultdict(list)
        self._outcomes: Counter[str] = Counter()
        self._shown_at = time.monotonic()
        self._progress_on_screen = False

    def pytest_sessionstart(self) -> None:
        self._reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if self._reporter:
            self._ledger.progress = lambda line: self._write(f"dsbench: {line}")
            if not self._config.args:
                self._reporter.showfspath = False

    @pytest.hookimpl(wrapper=True)
    def pytest_report_teststatus(self, report: pytest.TestReport) -> Generator[None, Any, Any]:
        category, letter, word = yield
        if self._is_terse and _is_graded(report):
            return ("error" if report.failed and report.when != "call" else category), "", ""
        return category, letter, word

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (self._is_terse and _is_graded(report)) or report.nodeid in self._seen:
            return
        self._seen.add(report.nodeid)
        key = self._controller.entries[report.nodeid].key
        result = self._ledger.finished[key]
        self._outcomes[result.status.outcome] += 1
        if result.reward is not None:
            self._rewards[result.suite].append(result.reward)
        # What stopped the run is said once, at the end.
        if result.status.outcome != "pass" and key not in self._earlier and not self._is_the_stop(result):
            self._show_failure(report.nodeid, result)
        self._show_progress()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        """Each failure has had its line, so keep them out of pytest's own lists."""
        self._clear_progress()
        stats = terminalreporter.stats
        kept = {key: stats[key] for key in ("failed", "error") if key in stats}
        stats.update({key: [report for report in kept[key] if self._needs_listing(report)] for key in kept})
        try:
            return (yield)
        finally:
            stats.update(kept)
            if run := self._controller.run:
                self._summarize(run)

    @property
    def _is_terse(self) -> bool:
        return self._reporter is not None and self._config.get_verbosity() <= 0

    def _needs_listing(self, report: pytest.TestReport) -> bool:
        if not _is_graded(report):
            return True
        result = self._ledger.finished[self._controller.entries[report.nodeid].key]
        return not (self._is_terse or self._is_the_stop(result))

    def _is_the_stop(self, result: Result) -> bool:
        reason = self._ledger.stop_reason()
        return bool(reason and result.reward is None and reason in result.message)

    def _show_failure(self, nodeid: str, result: Result) -> None:
        if result.status.outcome == "error":  # Its message says what to mend, so it is never cut.
            self._write(f"ERROR {nodeid} {headline(result)}", red=True)
        else:
            line = f"FAILED {nodeid} {headline(result)}"
            self._write(line if len(line) <= _LINE_WIDTH else line[: _LINE_WIDTH - 3] + "...", yellow=True)

    def _summarize(self, run: Run) -> None:
        controller = self._controller
        self._reporter.write_sep("=", f"dsbench: {run.info.agent}")
        for line in summary_lines(run, controller.scores):
            self._write(line, red=line.startswith("gate FAILED"), green=line.startswith("gate passed"))
        here = self._config.invocation_params.dir
        place = os.path.relpath(run.folder, here) if run.folder.is_relative_to(here) else run.folder
        if (reason := self._ledger.stop_reason()) and reason != INTERRUPTED:
            self._write(f"stopped: {reason}", red=True)
        if controller.unwritten:
            self._write(
                f"not every report was written ({controller.unwritten}). Later: dsbench report {place}", red=True
            )
        if any(score.ungraded for score in controller.scores):
            self._write(f"to finish the run, repeat the command with --dsbench-resume={place}", yellow=True)
        names = ("summary.md", "report.html", "junit.xml", "results.jsonl", "tasks/")
        self._write(f"reports: {place} ({', '.join(name for name in names if (run.folder / name).exists())})")

    def _show_progress(self) -> None:
        done, total = self._outcomes.total(), self._controller.selected
        live = self._reporter.isatty
        if done < total and time.monotonic() - self._shown_at < (0.05 if live else _LOG_INTERVAL_SECONDS):
            return
        self._shown_at = time.monotonic()
        scores = [f"{suite} {percent(sum(rewards) / len(rewards))}" for suite, rewards in self._rewards.items()]
        line = f"[{done}/{total}] " + ", ".join([*scores, f"{self._outcomes['error']} errors"])
        if live:
            self._reporter.write(f"\r{line}\x1b[K", flush=True)
            self._progress_on_screen = True
        else:
            self._write(line)

    def _clear_progress(self) -> None:
        if self._progress_on_screen:
            self._reporter.write("\r\x1b[K")
            self._progress_on_screen = False

    def _write(self, line: str, **markup: bool) -> None:
        self._clear_progress()
        self._reporter.write_line(line, **markup)
        self._reporter.flush()


def _is_graded(report: pytest.TestReport) -> bool:
    return hasattr(report, "dsbench_graded")
