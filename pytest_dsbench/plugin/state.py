"""The controller's account of pytest's items: who has which, and what is left to run ahead."""

import math
import threading
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Progress, Result
from pytest_dsbench.engine.engine import silent
from pytest_dsbench.engine.entries import Entry, error_result
from pytest_dsbench.engine.run import Run
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.store.folder import Key

MAIN = "main"
"""The controller's name, among the workers'."""
FAILED_ENOUGH = "pytest has reached its limit of failures"
WORKER_DIED = "the pytest worker died while it had this task"
_MOST_DEATHS = 2
"""A task that was in flight at this many may be their cause."""
_POLL_SECONDS = 0.2
"""The run can stop without a word to those who wait here."""


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker reports once it has collected. Only one on another host has a fingerprint of its own."""

    plan: Plan = field(default_factory=Plan)
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    sandbox: str = ""
    problem: str = ""


class SharedState:
    """Called from any thread. Running an item ahead and reporting it are apart: any two processes may do them."""

    def __init__(self, run: Run, max_failures: int = 0) -> None:
        self.run = run
        self.progress: Progress = silent
        self.workers: dict[str, WorkerInfo] = {}
        self.claims: dict[str, str] = {}
        """The worker that has each item that is not run ahead, by node id."""
        self.ahead: set[Key] = set()
        self.taken: dict[Key, tuple[Entry, str]] = {}
        """The items that are being run ahead, each with its worker."""
        self._queue: deque[Entry] = deque()
        self._awaited: set[Key] = set()
        self._deaths: Counter[Key] = Counter()
        self._gone: set[str] = set()
        self._failures_left = max_failures or math.inf
        self._changed = threading.Condition()

    def say(self, line: str) -> None:
        self.progress(line)

    def add_worker(self, worker: str, info: WorkerInfo) -> None:
        self.workers[worker] = info

    def unfinished(self, keys: Sequence[Key]) -> list[Key]:
        return [key for key in keys if key not in self.run.finished]

    def claim(self, nodeid: str, key: Key, worker: str) -> Result | bool:
        """Whether this worker is to run the item; or its result, if an earlier invocation has one."""
        with self._changed:
            if nodeid in self.claims or (self.run.stop_reason() and key not in self.run.finished):
                return False
            self.claims[nodeid] = worker
            return self.run.finished.get(key, True)

    def run_ahead(self, entries: Iterable[Entry]) -> None:
        self._queue.extend(entries)
        self.ahead = {entry.key for entry in self._queue}

    def keys_ahead(self) -> list[Key]:
        return list(self.ahead)

    def take(self, worker: str) -> Entry | None:
        """The next item to run ahead. None when no more can come, not even from a worker that dies."""
        with self._changed:
            while not self.run.stop_reason() and worker not in self._gone and (self._queue or self.taken):
                if entry := self._next():
                    self._queue.remove(entry)
                    self.taken[entry.key] = entry, worker
                    return entry
                self._changed.wait(_POLL_SECONDS)
        return None

    def settle(self, key: Key) -> None:
        """Whoever took this item is done with it."""
        with self._changed:
            self.taken.pop(key, None)
            result = self.run.finished.get(key)
            if result and result.status.outcome != "pass":
                self._failures_left -= 1
            self._changed.notify_all()

    def await_result(self, key: Key) -> Result | None:
        """None if the run has stopped without one."""
        with self._changed:
            self._awaited.add(key)
            self._changed.notify_all()
            while key in self.taken or not (key in self.run.finished or self.run.stop_reason()):
                self._changed.wait(_POLL_SECONDS)
            self._awaited.discard(key)
            return self.run.finished.get(key)

    def is_idle(self) -> bool:
        return not (self.run.in_flight or self.taken)

    def lose(self, worker: str) -> None:
        """A worker has gone. What it was running ahead goes back in line, and its paid turns stay journaled."""
        with self._changed:
            self._gone.add(worker)
            for key, (entry, owner) in list(self.taken.items()):
                if owner != worker:
                    continue
                del self.taken[key]
                self._deaths[key] += 1
                if key in self.run.finished:
                    continue
                if self._deaths[key] < _MOST_DEATHS:
                    self._queue.appendleft(entry)
                else:
                    self.run.add_result(error_result(entry, Status.WORKER_LOST, WORKER_DIED))
            self._changed.notify_all()

    def _next(self) -> Entry | None:
        """After ``--maxfail`` failures, only what pytest waits for: marks may keep it from counting some of them."""
        return next((entry for entry in self._queue if self._failures_left > 0 or entry.key in self._awaited), None)
