"""The controller's account of a run: who has which item, and what is left to run ahead."""

import math
from collections import Counter, deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Progress, Result
from pytest_dsbench.engine.budget import Account
from pytest_dsbench.engine.entries import Entry, error_result
from pytest_dsbench.engine.state import RunState
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.store.folder import Key

MAIN = "main"
"""The controller's name, among the workers'."""
FAILED_ENOUGH = "pytest has reached its limit of failures"
WORKER_DIED = "the pytest worker died while it had this task"
_MOST_DEATHS = 2
"""A task that was in flight at this many may be their cause."""


@dataclass(frozen=True)
class WorkerInfo:
    """What a worker reports once it has collected. Only one on another host has a fingerprint of its own."""

    plan: Plan = field(default_factory=Plan)
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    sandbox: str = ""
    problem: str = ""


class SharedState(RunState):
    """Called from any thread. Running an item ahead and reporting it are apart: any two processes may do them."""

    def __init__(self, account: Account, concurrency: int | None = None, max_failures: int = 0) -> None:
        super().__init__(account, concurrency)
        self.progress: Progress = lambda line: None
        self.workers: dict[str, WorkerInfo] = {}
        self.claims: dict[str, str] = {}
        """The worker that has each item that is not run ahead, by node id."""
        self.ahead: set[Key] = set()
        self._queue: deque[Entry] = deque()
        self._running: dict[Key, tuple[Entry, str]] = {}
        self._awaited: set[Key] = set()
        self._deaths: Counter[Key] = Counter()
        self._gone: set[str] = set()
        self._failures_left = max_failures or math.inf

    @property
    def grading(self) -> int:
        """How many answers of the items that are run ahead await their grade."""
        with self._changed:
            return len(self._running.keys() - self.in_flight)

    def say(self, line: str) -> None:
        self.progress(line)

    def add_worker(self, worker: str, info: WorkerInfo) -> None:
        self.workers[worker] = info

    def unfinished(self, keys: Sequence[Key]) -> list[Key]:
        return [key for key in keys if key not in self.finished]

    def stop(self, reason: str) -> None:
        self.account.stop(reason)
        with self._changed:
            self._changed.notify_all()

    def stop_reason(self) -> str | None:
        return self.account.stop_reason()

    def claim(self, nodeid: str, key: Key, worker: str) -> Result | bool:
        """Whether this worker is to run the item; or its result, if an earlier invocation has one."""
        with self._changed:
            if nodeid in self.claims or (self.stop_reason() and key not in self.finished):
                return False
            self.claims[nodeid] = worker
            return self.finished.get(key, True)

    def run_ahead(self, entries: Iterable[Entry]) -> None:
        self._queue.extend(entries)
        self.ahead = {entry.key for entry in self._queue}

    def keys_ahead(self) -> list[Key]:
        return list(self.ahead)

    def take(self, worker: str) -> Entry | None:
        """The next item to run ahead, once the run has room for it. None when no more can come."""
        with self._changed:
            while not self.stop_reason() and worker not in self._gone and (self._queue or self._running):
                if self._has_room() and (entry := self._next()):
                    self._queue.remove(entry)
                    self._running[entry.key] = entry, worker
                    self.in_flight.add(entry.key)
                    return entry
                self._changed.wait()
        return None

    def settle(self, key: Key) -> None:
        """Whoever took this item is done with it."""
        with self._changed:
            self._running.pop(key, None)
            self._failures_left -= key in self.finished and self.finished[key].status.outcome != "pass"
            self._changed.notify_all()

    def await_result(self, key: Key) -> Result | None:
        """None if the run has stopped without one."""
        with self._changed:
            self._awaited.add(key)
            self._changed.notify_all()
            while key in self._running or not (key in self.finished or self.stop_reason()):
                self._changed.wait(1)  # Not every stop passes through the shared state.
            self._awaited.discard(key)
            return self.finished.get(key)

    def await_episodes(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self.in_flight and not self._running, seconds)

    def lose(self, worker: str, inline: Iterable[Key]) -> None:
        """A worker has gone. What it was running ahead goes back in line, and its answers stay journaled."""
        with self._changed:
            self._gone.add(worker)
            self.in_flight.difference_update(inline)
            for key, (entry, owner) in list(self._running.items()):
                if owner != worker:
                    continue
                del self._running[key]
                self.in_flight.discard(key)
                self._deaths[key] += 1
                if key not in self.finished and self._deaths[key] < _MOST_DEATHS:
                    self._queue.appendleft(entry)
                elif key not in self.finished:
                    self.add_result(error_result(entry, Status.WORKER_LOST, WORKER_DIED))
            self._changed.notify_all()

    def _next(self) -> Entry | None:
        """After ``--maxfail`` failures, only what pytest waits for: marks may keep it from counting some of them."""
        return next((entry for entry in self._queue if self._failures_left > 0 or entry.key in self._awaited), None)
