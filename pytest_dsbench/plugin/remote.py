"""Lets a worker call the controller's run. They share no disk, and may share no machine."""

import io
import itertools
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from pytest_dsbench.core.errors import Outage, Status, outage_of
from pytest_dsbench.core.records import Attempt, Evidence, Result, Submission, Task, Usage, Verdict
from pytest_dsbench.engine.run import Run, Start
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.plugin.state import SharedState, WorkerInfo
from pytest_dsbench.util.threads import spawn

_RECORDS = {
    kind.__name__: kind
    for kind in (WorkerInfo, Attempt, Evidence, Plan, Result, Status, Submission, Task, Usage, Verdict)
}
_Method = tuple[str | None, str]
"""The agent whose run has the method, or None for the shared state; and its name."""
_QUICK = frozenset(
    {"say", "add_worker", "unfinished", "claim", "settle", "ids_ahead", "add_step", "add_attempt", "end_episode"}
    | {"forget_steps", "add_result", "leave", "stop", "stop_reason", "check_served", "spend", "release"}
)
"""The other calls may wait, so each gets a thread."""


class _BorrowedRun:
    """A run's methods for one worker. It knows what the worker holds, which must be given back if that dies."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self._tickets: set[int] = set()
        self._reservations: set[int] = set()
        self.methods: list[Callable[..., object]] = [self.admit, self.leave, self.reserve, self.release]
        self.methods += [run.add_step, run.forget_steps, run.add_attempt, run.end_episode, run.add_result]
        self.methods += [run.check_served, run.stop, run.stop_reason, run.account.spend]
        self.methods += [run.engine.check_grader, run.engine.grade_submission]

    def admit(self, *arguments: Any) -> Start | None:
        if start := self._run.admit(*arguments):
            self._tickets.add(start.ticket)
        return start

    def leave(self, ticket: int) -> None:
        self._tickets.discard(ticket)
        self._run.leave(ticket)

    def reserve(self, ticket: int, cost: float) -> int:
        reservation = self._run.account.reserve(ticket, cost)
        self._reservations.add(reservation)
        return reservation

    def release(self, reservation: int) -> None:
        self._reservations.discard(reservation)
        self._run.account.release(reservation)

    def give_back(self) -> None:
        for ticket in self._tickets.copy():
            self.leave(ticket)
        for reservation in self._reservations.copy():
            self.release(reservation)


class WorkerChannel:
    """The controller's end: answers the ``ControllerProxy`` on the other end of an execnet channel."""

    def __init__(self, state: SharedState, channel: Any) -> None:
        self._state = state
        self._runs = {name: _BorrowedRun(run) for name, run in state.runs.items()}
        shared: list[Callable[..., object]] = [state.say, state.add_worker, state.unfinished, state.claim]
        shared += [state.settle, state.ids_ahead, state.take, state.await_result]
        self._methods: dict[_Method, Callable[..., object]] = {(None, method.__name__): method for method in shared}
        for name, run in self._runs.items():
            self._methods |= {(name, method.__name__): method for method in run.methods}
        self._closed = False
        self._channel = channel
        self._sending = threading.Lock()
        channel.setcallback(self._receive)

    def close(self) -> None:
        self._closed = True
        for run in self._runs.values():
            run.give_back()
        with suppress(OSError):
            self._channel.close()

    def _receive(self, request: bytes) -> None:
        try:
            number, method, arguments = _Unpickler(io.BytesIO(request)).load()
            if method[1] in _QUICK:
                self._answer(number, method, arguments)
            else:  # This thread also receives all else that the worker says.
                spawn(partial(self._answer, number, method, arguments))
        except Exception as problem:
            for run in self._state.runs.values():
                run.stop(f"the controller could not answer a worker: {problem!r}")
            self.close()

    def _answer(self, number: int, method: _Method, arguments: tuple[object, ...]) -> None:
        try:
            reply = pickle.dumps((number, self._methods[method](*arguments), None))
        except Outage as outage:
            reply = pickle.dumps((number, None, (outage.status, str(outage), outage.fatal)))
        except Exception as bug:
            reply = pickle.dumps((number, None, (Status.INTERNAL_ERROR, f"the controller raised {bug!r}", True)))
        with self._sending, suppress(OSError):
            self._channel.send(reply)
        if self._closed:  # The worker went while it waited, perhaps for something that it now holds.
            self.close()


class ControllerProxy:
    """The worker's end. It stands for the shared state, for any number of threads."""

    def __init__(self, channel: Any, on_loss: Callable[[], None]) -> None:
        self._channel, self._on_loss = channel, on_loss
        self._numbers = itertools.count()
        self._replies: dict[int, Future[Any]] = {}
        self._lost = False
        self._sending = threading.Lock()
        channel.setcallback(self._receive, endmarker=b"")

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, (None, method))

    def run_of(self, agent: str) -> "_RunProxy":
        return _RunProxy(agent, self._call)

    def _call(self, method: _Method, *arguments: object) -> Any:
        number = next(self._numbers)
        reply = self._replies[number] = Future()
        # Pickled, because execnet's own encoding dies on a lone surrogate.
        request = pickle.dumps((number, method, arguments))
        with suppress(OSError):
            if not self._lost:
                with self._sending:
                    self._channel.send(request)
                return reply.result()
        raise KeyboardInterrupt  # The controller is gone, so nothing more can be kept.

    def _receive(self, reply: bytes) -> None:
        if not reply:
            self._lost = True
            while self._replies:
                self._replies.popitem()[1].set_exception(ConnectionError())
            self._on_loss()
            return
        number, value, problem = pickle.loads(reply)
        if problem:
            self._replies.pop(number).set_exception(outage_of(*problem))
        else:
            self._replies.pop(number).set_result(value)


class _RunProxy:
    """Stands for one agent's run, its account and its graders."""

    def __init__(self, agent: str, call: Callable[..., Any]) -> None:
        self.account, self._agent, self._call = self, agent, call

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, (self._agent, method))


class _Unpickler(pickle.Unpickler):
    """Another host's message can hold records, but no code."""

    def find_class(self, module: str, name: str) -> type:
        return _RECORDS[name]
