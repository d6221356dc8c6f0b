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
from pytest_dsbench.engine.run import Start
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.plugin.state import SharedState, WorkerInfo
from pytest_dsbench.util.threads import spawn

_RECORDS = {
    kind.__name__: kind
    for kind in (WorkerInfo, Attempt, Evidence, Plan, Result, Status, Submission, Task, Usage, Verdict)
}


class WorkerChannel:
    """The controller's end: answers the ``ControllerProxy`` on the other end of an execnet channel."""

    def __init__(self, state: SharedState, channel: Any) -> None:
        run = self._run = state.run
        quick: list[Callable[..., object]] = [state.say, state.add_worker, state.unfinished, state.claim, state.settle]
        quick += [state.keys_ahead, run.add_step, run.add_attempt, run.end_episode, run.add_result, self.leave]
        quick += [run.stop, run.stop_reason, run.account.spend, self.release]
        slow: list[Callable[..., object]] = [state.take, state.await_result, self.admit, self.reserve]
        slow += [run.engine.check_grader, run.engine.grade_submission]
        self._methods = {method.__name__: method for method in quick + slow}
        self._slow = {method.__name__ for method in slow}
        # What the worker holds, and would keep from the others for ever if it died.
        self._tickets: set[int] = set()
        self._reservations: set[int] = set()
        self._closed = False
        self._channel = channel
        self._sending = threading.Lock()
        channel.setcallback(self._receive)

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

    def close(self) -> None:
        self._closed = True
        for ticket in self._tickets.copy():
            self.leave(ticket)
        for reservation in self._reservations.copy():
            self.release(reservation)
        with suppress(OSError):
            self._channel.close()

    def _receive(self, request: bytes) -> None:
        try:
            number, method, arguments = _Unpickler(io.BytesIO(request)).load()
            if method in self._slow:  # This thread also receives all else that the worker says.
                spawn(partial(self._answer, number, method, arguments))
            else:
                self._answer(number, method, arguments)
        except Exception as problem:
            self._run.stop(f"the controller could not answer a worker: {problem!r}")
            self.close()

    def _answer(self, number: int, method: str, arguments: tuple[object, ...]) -> None:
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
    """The worker's end. It stands for the shared state, its run and their account, for any number of threads."""

    def __init__(self, channel: Any, on_loss: Callable[[], None]) -> None:
        self.run = self.account = self
        self._channel, self._on_loss = channel, on_loss
        self._numbers = itertools.count()
        self._replies: dict[int, Future[Any]] = {}
        self._lost = False
        self._sending = threading.Lock()
        channel.setcallback(self._receive, endmarker=b"")

    def __getattr__(self, method: str) -> Callable[..., Any]:
        return partial(self._call, method)

    def _call(self, method: str, *arguments: object) -> Any:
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


class _Unpickler(pickle.Unpickler):
    """Another host's message can hold records, but no code."""

    def find_class(self, module: str, name: str) -> type:
        return _RECORDS[name]
