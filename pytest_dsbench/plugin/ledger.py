"""What workers tell and ask the controller while a task runs. They share no disk with it."""

import io
import itertools
import pickle
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from pytest_dsbench.core.errors import Outage, Status
from pytest_dsbench.core.records import Attempt, Progress, Result, Submission, Usage, Verdict
from pytest_dsbench.store.folder import Key, Run, read_attempt
from pytest_dsbench.store.journal import Journal


@dataclass(frozen=True)
class Arrival:
    """A worker's word, once it has collected. Only one on another host has a fingerprint of its own."""

    planned: Sequence[str] = ()
    """The node ids of all shards, if the run is one."""
    fingerprint: Mapping[str, str] = field(default_factory=dict)
    sandbox: str = ""
    problem: str = ""


class Ledger:
    """The controller's. Workers call it from xdist's receiving threads, and wait for each call."""

    journal: Journal

    def __init__(self, max_cost: float | None) -> None:
        self.progress: Progress = lambda line: None
        self.arrivals: dict[str, Arrival] = {}
        self.claims: dict[str, str] = {}
        """The worker that has each item, by node id."""
        self.finished: dict[Key, Result] = {}
        """The results that stand: those of this sitting, and earlier ones but for errors."""
        self._max_cost = max_cost
        self._stop_reason: str | None = None
        self._playing: set[Key] = set()
        self._changed = threading.Condition()

    def take_over(self, run: Run) -> None:
        self.finished = {(result.suite, result.name): result for result in run.results if result.reward is not None}

    def open(self, journal: Journal) -> None:
        self.journal = journal
        self._check_spend()

    def say(self, line: str) -> None:
        self.progress(line)

    def arrive(self, worker: str, arrival: Arrival) -> None:
        self.arrivals[worker] = arrival

    def unfinished(self, keys: Sequence[Key]) -> list[Key]:
        return [key for key in keys if key not in self.finished]

    def claim(self, nodeid: str, key: Key, worker: str) -> Result | bool:
        """Whether this worker is to run the item; or its result, if an earlier sitting has one."""
        with self._changed:
            if nodeid in self.claims or (self._stop_reason and key not in self.finished):
                return False
            self.claims[nodeid] = worker
            return self.finished.get(key, True)

    def begin_episode(self, key: Key) -> Attempt | None:
        """Gives the journaled attempt instead, if one awaits its grade."""
        attempt = read_attempt(self.journal.folder, key)
        if attempt and not (attempt.verdict and attempt.verdict.reward is None):
            return replace(attempt, transcript=())
        with self._changed:
            self._playing.add(key)
        return None

    def end_episode(self, key: Key, attempt: Attempt | None) -> None:
        if attempt:
            self.journal.add_attempt(key, attempt)
        with self._changed:
            self._playing.discard(key)
            self._changed.notify_all()

    def await_episodes(self, seconds: float) -> None:
        with self._changed:
            self._changed.wait_for(lambda: not self._playing, seconds)

    def add_result(self, result: Result, log: str = "") -> None:
        self.journal.add_result(result, log)
        self.finished[result.suite, result.name] = result
        self.end_episode((result.suite, result.name), None)

    def spend(self, cost: float | None) -> None:
        if cost:
            self.journal.add_cost(cost)
            self._check_spend()
        elif cost is None and self._max_cost is not None:
            self.stop("--dsbench-max-cost cannot be kept, because a reply's cost is unknown")

    def stop_reason(self) -> str | None:
        return self._stop_reason

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason

    def _check_spend(self) -> None:
        if self._max_cost is not None and (spent := self.journal.spent) >= self._max_cost - 1e-12:
            self.stop(f"the run has spent ${spent:.4f}, and --dsbench-max-cost is ${self._max_cost:g}")


def serve(ledger: Ledger, channel: Any) -> None:
    """Answer the ``RemoteLedger`` on the other end of an execnet channel."""

    def answer(request: bytes) -> None:
        number, method, arguments = _Unpickler(io.BytesIO(request)).load()
        reply: tuple[int, object, str | None]
        try:
            reply = number, getattr(ledger, method)(*arguments), None
        except Exception as problem:
            reply = number, None, repr(problem)
        if not channel.isclosed():
            channel.send(pickle.dumps(reply))

    channel.setcallback(answer)


class RemoteLedger:
    """Has the methods of the controller's ``Ledger``."""

    def __init__(self, channel: Any, on_loss: Callable[[], None]) -> None:
        self._channel = channel
        self._lock = threading.Lock()
        self._numbers = itertools.count()
        self._replies: queue.SimpleQueue[bytes] = queue.SimpleQueue()

        def receive(reply: bytes) -> None:
            self._replies.put(reply)
            if not reply:
                on_loss()

        channel.setcallback(receive, endmarker=b"")

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
        with self._lock:
            number = next(self._numbers)
            try:
                # Pickled, because execnet's own encoding dies on a lone surrogate.
                self._channel.send(pickle.dumps((number, method, arguments)))
            except OSError:
                raise KeyboardInterrupt from None
            # A signal can have made an earlier call leave without its reply.
            while reply := self._replies.get():
                answered, value, problem = pickle.loads(reply)
                if answered == number and problem:
                    raise Outage(f"the controller could not record this task: {problem}")
                if answered == number:
                    return value
            self._replies.put(b"")
            raise KeyboardInterrupt  # The controller is gone, so nothing more can be kept.


class _Unpickler(pickle.Unpickler):
    """Another host's message can hold records, but no code."""

    def find_class(self, module: str, name: str) -> type:
        return {kind.__name__: kind for kind in (Arrival, Attempt, Result, Status, Submission, Usage, Verdict)}[name]
