"""The controller's account of pytest's items: who has which, and what is left to run ahead."""

import math
import threading
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial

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
    """What a worker reports once it has collected, by agent. Only one on another host has more than plans."""

    plans: Mapping[str, Plan] = field(default_factory=dict)
    fingerprints: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    sandboxes: Mapping[str, str] = field(default_factory=dict)
    problem: str = ""


class SharedState:
    """Called from any thread. Running an item ahead and reporting it are apart: any two processes may do them.

    Items are known by their node ids, and runs by their agents' names.
    """

    def __init__(self, runs: Mapping[str, Run], entries: Mapping[str, Entry], max_failures: int = 0) -> None:
        self.runs, self._entries = runs, entries
        self.progress: Progress = silent
        self.workers: dict[str, WorkerInfo] = {}
        self.claims: dict[str, str] = {}
        """The worker that has each item that is not run ahead."""
        self.ahead: set[str] = set()
        self._taken: dict[str, str] = {}
        """The worker that has each item that is being run ahead."""
        self._queues: dict[str, deque[Entry]] = {name: deque() for name in runs}
        self._places: dict[Key, int] = {}
        """The order of the tasks, if the agents are to keep in step."""
        self._starting: set[tuple[str, Key]] = set()
        """Of the taken items, those that wait for their admission."""
        self._awaited: set[str] = set()
        self._deaths: Counter[str] = Counter()
        self._gone: set[str] = set()
        self._failures_left = max_failures or math.inf
        self._changed = threading.Condition()

    @property
    def is_stopped(self) -> bool:
        return all(run.stop_reason() for run in self.runs.values())

    def say(self, line: str) -> None:
        self.progress(line)

    def add_worker(self, worker: str, info: WorkerInfo) -> None:
        self.workers[worker] = info

    def run_of(self, agent: str) -> Run:
        return self.runs[agent]

    def result(self, nodeid: str) -> Result | None:
        entry = self._entries[nodeid]
        return self.runs[entry.agent].finished.get(entry.key)

    def unfinished(self, nodeids: Sequence[str]) -> list[str]:
        return [nodeid for nodeid in nodeids if not self.result(nodeid)]

    def stop_reason(self, nodeid: str) -> str | None:
        """Of the item's run."""
        return self.runs[self._entries[nodeid].agent].stop_reason()

    def claim(self, nodeid: str, worker: str) -> Result | bool:
        """Whether this worker is to run the item; or its result, if an earlier invocation has one."""
        with self._changed:
            result = self.result(nodeid)
            if nodeid in self.claims or (self.stop_reason(nodeid) and not result):
                return False
            self.claims[nodeid] = worker
            return result or True

    def run_ahead(self, entries: Sequence[Entry], *, in_step: bool) -> None:
        """With ``in_step``, no agent starts a task until all have started the one before."""
        if in_step:
            # A resume first completes the tasks that some agents have done.
            done = {key for run in self.runs.values() for key in run.finished}
            keys = sorted(dict.fromkeys(entry.key for entry in entries), key=lambda key: key not in done)
            self._places = {key: place for place, key in enumerate(keys)}
            entries = sorted(entries, key=lambda entry: self._places[entry.key])
            for name, run in self.runs.items():
                run.on_admit = partial(self._started, name)
        for entry in entries:
            self._queues[entry.agent].append(entry)
        self.ahead = {entry.nodeid for entry in entries}

    def ids_ahead(self) -> list[str]:
        return list(self.ahead)

    def take(self, worker: str, agent: str) -> Entry | None:
        """The agent's next item to run ahead. None when no more can come, not even from a worker that dies."""
        run, queue = self.runs[agent], self._queues[agent]
        with self._changed:
            while not run.stop_reason() and worker not in self._gone and (queue or self._taken):
                if entry := self._next(queue):
                    queue.remove(entry)
                    self._taken[entry.nodeid] = worker
                    self._starting.add((agent, entry.key))
                    return entry
                self._changed.wait(_POLL_SECONDS)
        return None

    def settle(self, nodeid: str) -> None:
        """Whoever took this item is done with it."""
        with self._changed:
            self._give_back(nodeid)
            result = self.result(nodeid)
            if result and result.status.outcome != "pass":
                self._failures_left -= 1
            self._changed.notify_all()

    def await_result(self, nodeid: str) -> Result | None:
        """None if its run has stopped without one."""
        with self._changed:
            self._awaited.add(nodeid)
            self._changed.notify_all()
            while nodeid in self._taken or not (self.result(nodeid) or self.stop_reason(nodeid)):
                self._changed.wait(_POLL_SECONDS)
            self._awaited.discard(nodeid)
            return self.result(nodeid)

    def is_idle(self) -> bool:
        return not (self._taken or any(run.in_flight for run in self.runs.values()))

    def lose(self, worker: str) -> None:
        """A worker has gone. What it was running ahead goes back in line, and its paid turns stay journaled."""
        with self._changed:
            self._gone.add(worker)
            for nodeid in [nodeid for nodeid, owner in self._taken.items() if owner == worker]:
                self._give_back(nodeid)
                self._deaths[nodeid] += 1
                entry = self._entries[nodeid]
                if self.result(nodeid):
                    continue
                if self._deaths[nodeid] < _MOST_DEATHS:
                    self._queues[entry.agent].appendleft(entry)
                else:
                    self.runs[entry.agent].add_result(error_result(entry, Status.WORKER_LOST, WORKER_DIED))
            self._changed.notify_all()

    def _started(self, agent: str, key: Key) -> None:
        with self._changed:
            self._starting.discard((agent, key))
            self._changed.notify_all()

    def _give_back(self, nodeid: str) -> None:
        entry = self._entries[nodeid]
        self._taken.pop(nodeid, None)
        self._starting.discard((entry.agent, entry.key))

    def _next(self, queue: deque[Entry]) -> Entry | None:
        if self._failures_left <= 0:  # Only what pytest waits for: marks may keep it from counting some failures.
            return next((entry for entry in queue if entry.nodeid in self._awaited), None)
        return queue[0] if queue and not self._is_early(queue[0]) else None

    def _is_early(self, entry: Entry) -> bool:
        """Whether an agent that has not stopped has yet to start an earlier task."""
        if not self._places:
            return False
        waiting = [*self._starting, *((name, queue[0].key) for name, queue in self._queues.items() if queue)]
        place = self._places[entry.key]
        return any(self._places[key] < place and not self.runs[name].stop_reason() for name, key in waiting)
