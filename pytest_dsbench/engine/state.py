"""Where a run stands: what is finished, what is in flight, and the journal that keeps both."""

import threading
from dataclasses import replace
from typing import Protocol

from pytest_dsbench.core.records import Attempt, Result
from pytest_dsbench.engine.budget import Account
from pytest_dsbench.store.folder import Key, Run, read_attempt
from pytest_dsbench.store.journal import Journal


class Recorder(Protocol):
    """Told of each item by whichever thread or process runs it."""

    def begin_episode(self, key: Key) -> Attempt | None:
        """Gives the journaled attempt instead, if one awaits its grade."""

    def end_episode(self, key: Key, attempt: Attempt | None) -> None: ...

    def add_result(self, result: Result, log: str = "", picture: str = "") -> None: ...


class RunState:
    """A ``Recorder``. Until it has a journal, and once that is closed, it keeps nothing."""

    def __init__(self, account: Account, concurrency: int | None = None) -> None:
        self.account = account
        self.journal: Journal | None = None
        self.finished: dict[Key, Result] = {}
        """The results that stand: those of this invocation, and earlier ones but for errors."""
        self.in_flight: set[Key] = set()
        self._concurrency = concurrency
        self._changed = threading.Condition()
        self._writing = threading.Lock()

    def take_over(self, run: Run) -> None:
        self.finished = {(result.suite, result.name): result for result in run.results if result.reward is not None}

    def open(self, run: Run) -> None:
        self.journal = Journal(run, self.account.stop)
        self.account.on_spend = self.journal.add_cost
        self.account.carry_over(run.spent)

    def close(self) -> Run:
        """Episodes that are still in flight can write no more."""
        with self._writing:
            assert self.journal
            journal, self.journal = self.journal, None
            self.account.on_spend = lambda cost: None
            return journal.close()

    def begin_episode(self, key: Key) -> Attempt | None:
        journal = self.journal
        attempt = read_attempt(journal.folder, key, unmasked=True) if journal else None
        if attempt and not (attempt.verdict and attempt.verdict.reward is None):
            self.end_episode(key, None)
            return replace(attempt, transcript=())
        with self._changed:
            self._changed.wait_for(lambda: key in self.in_flight or key in self.finished or self._has_room())
            if key not in self.finished:  # As it is if its worker died during the wait.
                self.in_flight.add(key)
        return None

    def end_episode(self, key: Key, attempt: Attempt | None) -> None:
        with self._writing:
            if attempt and self.journal:
                self.journal.add_attempt(key, attempt)
        with self._changed:
            self.in_flight.discard(key)
            self._changed.notify_all()

    def add_result(self, result: Result, log: str = "", picture: str = "") -> None:
        key = result.suite, result.name
        with self._writing:
            if self.journal:
                self.journal.add_result(result, log, picture)
                self.finished[key] = result
        self.end_episode(key, None)

    def _has_room(self) -> bool:
        return self._concurrency is None or len(self.in_flight) < self._concurrency
