"""A worker's line to the controller. They share no disk, and may share no machine."""

import io
import itertools
import pickle
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import Any

from pytest_dsbench.core.errors import Outage, Status
from pytest_dsbench.core.records import Attempt, Result, Submission, Task, Usage, Verdict
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.plugin.plan import Plan
from pytest_dsbench.plugin.state import SharedState, WorkerInfo
from pytest_dsbench.util.threads import spawn

_RECORDS = {
    kind.__name__: kind for kind in (WorkerInfo, Attempt, Plan, Result, Status, Submission, Task, Usage, Verdict)
}


class Line:
    """The controller's end: answers the ``Remote`` on the other end of an execnet channel."""

    def __init__(self, state: SharedState, engine: Engine, channel: Any) -> None:
        account = self._account = state.account
        quick: list[Callable[..., object]] = [state.say, state.add_worker, state.unfinished, state.claim]
        quick += [state.keys_ahead, state.end_episode, state.add_result, state.settle, state.stop]
        quick += [account.stop_reason, account.cap_reason, account.spend, self.release]
        slow: list[Callable[..., object]] = [state.take, state.await_result, state.begin_episode, self.reserve]
        slow += [engine.check_grader, engine.grade_submission]
        self._methods = {method.__name__: method for method in quick + slow}
        self._slow = {method.__name__ for method in slow}
        self._reservations: set[int] = set()
        self._closed = False
        self._channel = channel
        self._sending = threading.Lock()
        channel.setcallback(self._receive)

    def reserve(self, cost: float, begun: bool = False) -> int:
        self._reservations.add(reservation := self._account.reserve(cost, begun))
        if self._closed:
            self.release(reservation)
        return reservation

    def release(self, reservation: int) -> None:
        self._reservations.discard(reservation)
        self._account.release(reservation)

    def close(self) -> None:
        self._closed = True
        for reservation in self._reservations.copy():
            self.release(reservation)
        with suppress(OSError):
            self._channel.close()

    def _receive(self, request: bytes) -> None:
        number, method, arguments = _Unpickler(io.BytesIO(request)).load()
        if method in self._slow:  # This thread also receives all else that the worker says.
            spawn(partial(self._answer, number, method, arguments))
        else:
            self._answer(number, method, arguments)

    def _answer(self, number: int, method: str, arguments: tuple[object, ...]) -> None:
        reply: tuple[int, object, str | None]
        try:
            reply = number, self._methods[method](*arguments), None
        except Exception as problem:
            reply = number, None, repr(problem)
        with self._sending, suppress(OSError):
            self._channel.send(pickle.dumps(reply))


class Remote:
    """The worker's end. It has the methods that ``Line`` lists, for any number of threads at once."""

    def __init__(self, channel: Any, on_loss: Callable[[], None]) -> None:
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
            self._replies.pop(number).set_exception(Outage(f"the controller could not record this task: {problem}"))
        else:
            self._replies.pop(number).set_result(value)


class _Unpickler(pickle.Unpickler):
    """Another host's message can hold records, but no code."""

    def find_class(self, module: str, name: str) -> type:
        return _RECORDS[name]
