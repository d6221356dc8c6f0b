"""One run: its identity, its folder and journal, what it admits and has spent, its gates and its reports."""

import os
import tempfile
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from pathlib import Path

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import ApiError, SettingsError, Status, Stopped
from pytest_dsbench.core.records import Attempt, Evidence, Result, Step, Usage
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.fingerprint import describe_run, fingerprint, with_items
from pytest_dsbench.engine.resuming import check_same, run_to_resume
from pytest_dsbench.reports.gates import Gates
from pytest_dsbench.reports.reports import write_reports
from pytest_dsbench.reports.scores import SuiteScore, suite_scores
from pytest_dsbench.store.folder import Key, RunInfo, StoredRun, paid_for, read_attempt, read_steps
from pytest_dsbench.store.journal import Journal, agent_folder, new_run_folder


@dataclass(frozen=True)
class Start:
    """An item's admission, with what the journal has of it."""

    ticket: int
    attempt: Attempt | None = None
    """An answer that only awaits its grade."""
    steps: Sequence[Step] = ()
    """The paid turns of an episode that was cut off."""


@dataclass(frozen=True)
class Outcome:
    stored: StoredRun
    scores: list[SuiteScore]
    unwritten: str
    """Why reports are missing, if any are."""


class Run:
    """A front end calls ``resume``, ``include``, ``open`` and ``close``. A ``Runner`` calls the rest, from any thread.

    A run that is never opened keeps nothing, as for a trainer's rewards.
    """

    def __init__(self, engine: Engine, name: str = "") -> None:
        """``name`` is its agent's in a sweep."""
        self.engine, self.account = engine, engine.account
        self.gates = Gates(engine.settings, name)
        self.on_admit: Callable[[Key], None] = lambda key: None
        self.info: RunInfo | None = None
        self.resumed: StoredRun | None = None
        self.finished: dict[Key, Result] = {}
        """The results that stand: those of this invocation, and earlier ones but for errors."""
        self.in_flight: set[int] = set()
        """The tickets of the episodes under way."""
        self.stop, self.stop_reason = self.account.stop, self.account.stop_reason
        self._journal: Journal | None = None
        self._agent: LoadedAgent | None = None
        self._cleanup = ExitStack()
        self._admitting = threading.Lock()
        self._writing = threading.RLock()
        self._changed = threading.Condition()

    @property
    def is_open(self) -> bool:
        return self._journal is not None

    def resume(self, agent: LoadedAgent, root: Path, folder: Path | None = None) -> None:
        """Take over the run in ``folder``, or else any that the settings name. ``root`` holds ``reports``."""
        self._agent = agent
        settings = replace(self.engine.settings, resume=str(folder), out="") if folder else self.engine.settings
        self.resumed = run_to_resume(settings, agent_folder(root, agent.folder_name), self._cleanup)
        for result in self.resumed.results if self.resumed else ():
            if result.reward is not None:
                self.finished[result.suite, result.name] = result
                self.account.learn(result.suite, self._cost(result.usage, result.judge_usage))

    def include(
        self, agent: LoadedAgent, entries: Sequence[Entry], planned: Sequence[Entry] = (), backend: str = ""
    ) -> RunInfo:
        """Make these items part of the run. Refuses an agent or a set-up other than the run's.

        ``planned`` has the items of all shards, if the run is one. ``backend`` is that of the other hosts, if any.
        """
        engine = self.engine

        def parts(suites: Sequence[str]) -> dict[str, str]:
            return fingerprint(engine, agent, suites) | {"sandbox": backend or engine.backend_name(suites)}

        with self._writing:
            known = self.info
            if known and self._agent and self._agent.identity != agent.identity:
                raise SettingsError(f"A run holds one agent, and this one's is {known.agent}. Use another Bench.")
            if self.resumed and not known:
                known = self.resumed.info
                check_same(self.resumed, parts(list(known.suites)))
            suites = [*(known.suites if known else ()), *(entry.task.suite for entry in planned or entries)]
            info = describe_run(engine, agent, entries, planned, parts(list(dict.fromkeys(suites))))
            self.gates.check_baseline(info)
            self._agent = agent
            self._set_info(with_items(known, info) if known else info)
            assert self.info
            return self.info

    def open(self, root: Path | None, out: Path | None = None) -> None:
        """Start the journal. Unless ``out`` or the settings name its folder, it is under ``root``, or temporary."""
        assert self.info
        assert self._agent
        if self.resumed:
            stored = replace(self.resumed, info=self.info)
        else:
            root = root or Path(self._cleanup.enter_context(tempfile.TemporaryDirectory()))
            parent = agent_folder(root, self._agent.folder_name)
            folder, lock = new_run_folder(str(out or self.engine.settings.out), parent)
            self._cleanup.callback(os.close, lock)
            stored = StoredRun(folder, self.info, ())
        self._journal = Journal(stored, self.stop)
        self.account.on_spend = self._journal.add_cost
        self.account.spent += stored.spent

    def close(self) -> Outcome | None:
        """Decide the gates and write the reports, if the run is open. Episodes in flight can write no more."""
        with self._writing:
            journal, self._journal = self._journal, None
        with self._cleanup:
            if not journal:
                return None
            stored = journal.close()
            stored = replace(stored, info=replace(stored.info, gates=self.gates.decide(stored)))
            scores = suite_scores(stored)
            try:
                if stored.info.gates:
                    stored.info.save(stored.folder)
                write_reports(stored, scores)
            except OSError as problem:
                return Outcome(stored, scores, str(problem))
            return Outcome(stored, scores, "")

    def unlock(self) -> None:
        """Let other processes write to the folder. ``close`` does this too."""
        self._cleanup.close()

    def check_served(self, model: str) -> None:
        """Raises if the server names another model than it did earlier in the run."""
        info = self.info
        if not (info and model):
            return
        then = info.agent_settings.get("served_as", model)
        if model != then and not info.is_routed:
            problem = f"The server now reports the model {model}, but this run's replies came from {then}."
            raise ApiError(f"{problem} One score cannot mix the two: bring that back, or start a new run.", fatal=True)

    def admit(self, key: Key, turn_limit: int, resumes: bool, most_in_flight: int | None) -> Start | None:
        """Wait until the cap and the concurrency leave room for an item. None if the run stops instead."""
        journal = self._journal
        attempt = read_attempt(journal.folder, key, unmasked=True) if journal else None
        if attempt and attempt.verdict and attempt.verdict.reward is None:
            attempt = None
        steps = read_steps(journal.folder, key) if journal and resumes and not attempt else []
        paid = self._cost(attempt.usage) if attempt else paid_for(steps)
        with self._admitting:  # One at a time, or several could count on the same room.
            with self._changed:
                while most_in_flight and len(self.in_flight) >= most_in_flight and not self.stop_reason():
                    self._changed.wait(1)
            ticket = self.account.admit(key, turn_limit, paid)
            if ticket is None:
                return None
            self.in_flight.add(ticket)
        self.on_admit(key)
        if journal and not attempt:
            journal.begin_episode(key, steps)
        return Start(ticket, attempt and replace(attempt, transcript=()), steps)

    def add_step(self, key: Key, step: Step) -> None:
        with self._writing:
            if step["kind"] == "reply" and step["reply"]["model"] and self.info:
                self.check_served(step["reply"]["model"])
                self._observe("served_as", self.info.agent_settings.get("served_as", step["reply"]["model"]))
            if self._journal:
                with suppress(Stopped):  # The run is stopping, and the answer may yet find room on the disk.
                    self._journal.add_step(key, step)

    def forget_steps(self, key: Key) -> None:
        """For an episode that starts again."""
        with self._writing:
            if self._journal:
                self._journal.begin_episode(key, ())

    def add_attempt(self, key: Key, attempt: Attempt) -> None:
        """Raises ``Stopped`` if it cannot be stored."""
        with self._writing:
            if self._journal and self.info:
                self._journal.add_attempt(key, attempt)
                lists = self.info.agent_settings.get("server_refuses", ""), attempt.details.get("server_refuses", "")
                if refused := {part for parts in lists for part in str(parts).split(", ") if part}:
                    self._observe("server_refuses", ", ".join(sorted(refused)))

    def end_episode(self, ticket: int) -> None:
        """Make room for another episode, while this one's answer is graded."""
        with self._changed:
            self.in_flight.discard(ticket)
            self._changed.notify_all()

    def add_result(self, result: Result, log: str = "", picture: str = "", evidence: Evidence | None = None) -> Result:
        """Gives the result that stands, which is an error if this one cannot be stored."""
        if result.reward is not None:
            self.account.learn(result.suite, self._cost(result.usage, result.judge_usage))
        with self._writing:
            if self._journal:
                try:
                    result = self._journal.add_result(result, log, picture, evidence)
                except Stopped as full:
                    result = replace(result, status=Status.STOPPED, reward=None, message=str(full))
                self.finished[result.suite, result.name] = result
        return result

    def leave(self, ticket: int) -> None:
        """Give up an item's admission, however it has ended."""
        self.end_episode(ticket)
        self.account.leave(ticket)

    def _cost(self, usage: Usage | None, judge_usage: Usage | None = None) -> float:
        """What this run has paid of an item's usage."""
        if self._agent and self._agent.original:
            usage = None
        return sum(part.cost or 0.0 for part in (usage, judge_usage) if part)

    def _observe(self, name: str, value: str) -> None:
        """Add to the run's set-up what only its server could tell."""
        if self.info and self.info.agent_settings.get(name) != value:
            self._set_info(replace(self.info, agent_settings={**self.info.agent_settings, name: value}))

    def _set_info(self, info: RunInfo) -> None:
        self.info = info
        if self._journal:
            self._journal.set_info(info)
