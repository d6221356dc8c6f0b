"""A terminal view for a benchmark, where hundreds of failures are the normal case."""

import os
import shutil
import threading
import time
from collections import defaultdict
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest

from pytest_dsbench.engine.budget import INTERRUPTED
from pytest_dsbench.engine.run import Outcome
from pytest_dsbench.plugin.controller import Controller
from pytest_dsbench.plugin.progress import ProgressLine
from pytest_dsbench.plugin.state import FAILED_ENOUGH
from pytest_dsbench.reports.junit import headline
from pytest_dsbench.reports.scores import SuiteScore
from pytest_dsbench.reports.table import dollars, summary_lines
from pytest_dsbench.util.threads import background

_LIVE_INTERVAL_SECONDS = 0.25
_LOG_INTERVAL_SECONDS = 15
_LONGEST_BREAKDOWN = 8


class Terminal:
    def __init__(self, config: pytest.Config, controller: Controller) -> None:
        self._config = config
        self._controller = controller
        self._state, self._sweep = controller.state, controller.sweep
        self._reporter: Any = None
        self._earlier = set(filter(controller.state.result, controller.entries))
        self._seen: set[str] = set()
        self._progress: ProgressLine | None = None
        self._shown_at = time.monotonic()
        self._progress_on_screen = False
        self._ended = threading.Event()
        self._lock = threading.RLock()

    def pytest_sessionstart(self) -> None:
        self._reporter = self._config.pluginmanager.get_plugin("terminalreporter")
        if self._reporter:
            self._state.progress = lambda line: self._write(f"dsbench: {line}")
            self._controller.on_begin = self._begin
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
        result = self._state.result(report.nodeid)
        # An error's message says what to fix. What stopped the run is said once, at the end.
        is_new_error = result and result.reward is None and report.nodeid not in self._earlier
        if result and is_new_error and not self._is_the_stop(report.nodeid):
            self._write(f"ERROR {report.nodeid} {headline(result)}", red=True)
        self._show_progress()

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_sessionfinish(self) -> Generator[None]:
        with self._lock:
            self._ended.set()
            self._clear_progress()
        return (yield)

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_terminal_summary(self, terminalreporter: Any) -> Generator[None]:
        """Keep wrong answers out of pytest's own lists, unless they were asked for."""
        stats = terminalreporter.stats
        kept = {key: stats[key] for key in ("failed", "error") if key in stats}
        stats.update({key: [report for report in kept[key] if self._needs_listing(report)] for key in kept})
        try:
            return (yield)
        finally:
            stats.update(kept)
            if self._is_terse and self._wants_failures:
                for report in filter(_is_graded, kept.get("failed", ())):
                    self._write(f"FAILED {report.nodeid} {report.longrepr}", yellow=True)
            for name, outcome in self._controller.outcomes.items():
                self._summarize(name, outcome)
            if self._controller.outcomes and self._sweep.folder:
                self._summarize_sweep(self._sweep.folder)

    @property
    def _is_terse(self) -> bool:
        return self._reporter is not None and self._config.get_verbosity() <= 0

    @property
    def _wants_failures(self) -> bool:
        """``-r`` has ``f`` by default, so it counts only if it was given."""
        option = self._config.option
        given = option.reportchars != "fE" or "-rfE" in self._config.invocation_params.args
        return bool(option.maxfail or (given and self._reporter.hasopt("f")))

    def _needs_listing(self, report: pytest.TestReport) -> bool:
        if not _is_graded(report):
            return True
        return not (self._is_terse or self._is_the_stop(report.nodeid))

    def _is_the_stop(self, nodeid: str) -> bool:
        reason, result = self._state.stop_reason(nodeid), self._state.result(nodeid)
        return bool(reason and result and result.reward is None and reason in result.message)

    def _summarize(self, agent: str, outcome: Outcome) -> None:
        run, place = outcome.stored, self._shown(outcome.stored.folder)
        self._reporter.write_sep("=", f"dsbench: {run.info.agent}")
        scores = outcome.scores
        if self._is_terse:
            scores = [_shortened(score, _LONGEST_BREAKDOWN if self._sweep.has_one_agent else 0) for score in scores]
        for line in summary_lines(run, scores):
            self._write(line, red=line.startswith("gate FAILED"), green=line.startswith("gate passed"))
        if outcome.unwritten:
            self._write(f"not every report was written ({outcome.unwritten}). Later: dsbench report {place}", red=True)
        if self._sweep.has_one_agent:
            if reason := self._stop_worth_saying(agent):
                self._write(f"stopped: {reason}", red=True)
            self._say_how_to_finish(place)
            names = ("summary.md", "report.html", "junit.xml", "results.jsonl", "tasks/")
            self._write(f"reports: {place} ({', '.join(name for name in names if (run.folder / name).exists())})")

    def _summarize_sweep(self, folder: Path) -> None:
        outcomes, place = self._controller.outcomes, self._shown(folder)
        self._reporter.write_sep("=", f"dsbench: a sweep of {len(self._sweep.members)} agents")
        stopped = defaultdict(list)
        for name in outcomes:
            if reason := self._stop_worth_saying(name):
                stopped[reason].append(name)
        for reason, names in stopped.items():
            who = "all agents" if len(names) == len(self._sweep.members) else ", ".join(names)
            self._write(f"stopped: {who}: {reason}", red=True)
        if spent := self._sweep.engine.account.cap.spent:
            self._write(f"spent in all: {dollars(spent)}")
        self._say_how_to_finish(place)
        self._write(f"reports: {place}, with a run folder for each agent")
        self._write(f"for a table: dsbench compare {place} --markdown")

    def _stop_worth_saying(self, agent: str) -> str | None:
        reason = self._sweep.runs[agent].stop_reason()
        return None if reason in (INTERRUPTED, FAILED_ENOUGH) else reason

    def _say_how_to_finish(self, place: str) -> None:
        if any(score.ungraded for outcome in self._controller.outcomes.values() for score in outcome.scores):
            self._write(f"to finish the run, repeat the command with --dsbench-resume={place}", yellow=True)

    def _shown(self, folder: Path) -> str:
        here = self._config.invocation_params.dir
        return os.path.relpath(folder, here) if folder.is_relative_to(here) else str(folder)

    def _begin(self) -> None:
        if self._is_terse:
            paces = filter(None, (member.agent.declared.pace for member in self._sweep.members.values()))
            self._progress = ProgressLine(self._state, paces, self._controller.selected)
            self._shown_at = time.monotonic()
            background(self._refresh)

    def _refresh(self) -> None:
        while not self._ended.wait(_LIVE_INTERVAL_SECONDS):
            # While a test or an episode runs in this process's foreground, pytest captures what is written.
            if self._controller.is_only_waiting:
                self._show_progress()

    def _show_progress(self) -> None:
        live = self._reporter.isatty and not os.environ.get("CI")
        with self._lock:
            due = time.monotonic() - self._shown_at >= (_LIVE_INTERVAL_SECONDS / 2 if live else _LOG_INTERVAL_SECONDS)
            if not (due and self._progress) or self._ended.is_set():
                return
            self._shown_at, line = time.monotonic(), self._progress.text()
            if live:  # A line that wrapped could not be written over.
                self._reporter.write(f"\r{line[: shutil.get_terminal_size().columns - 1]}\x1b[K", flush=True)
                self._progress_on_screen = True
            else:
                self._write(line)

    def _clear_progress(self) -> None:
        if self._progress_on_screen:
            self._reporter.write("\r\x1b[K")
            self._progress_on_screen = False

    def _write(self, line: str, **markup: bool) -> None:
        with self._lock:
            self._clear_progress()
            self._reporter.write_line(line, **markup)
            self._reporter.flush()


def _is_graded(report: pytest.TestReport) -> bool:
    return hasattr(report, "dsbench_graded")


def _shortened(score: SuiteScore, longest: int) -> SuiteScore:
    short = {tag: parts for tag, parts in score.breakdowns.items() if len(parts) <= longest}
    return replace(score, breakdowns=short)
