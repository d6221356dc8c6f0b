"""Threads that never keep the process from ending and never fail in silence, and values that are made only once."""

import contextvars
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import contextmanager
from functools import cache
from typing import TypeVar

T = TypeVar("T")
Supervisor = Callable[[BaseException], None]
_STALL_SECONDS, _MOST_SIDE_BY_SIDE = 0.5, 512
_supervisor: contextvars.ContextVar[Supervisor] = contextvars.ContextVar("supervisor")


@contextmanager
def supervised(supervisor: Supervisor) -> Iterator[None]:
    """Tell ``supervisor`` if a thread that descends from this block cannot start, or fails in the ``background``."""
    token = _supervisor.set(supervisor)
    try:
        yield
    finally:
        _supervisor.reset(token)


def spawn(function: Callable[[], T]) -> Future[T]:
    """Run ``function`` on a thread of its own, with the caller's context variables. The caller reads the future.

    An executor would wait at exit for an agent that hangs, or for a reply that is minutes away.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    try:
        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    except RuntimeError as error:
        _report(error)
        raise
    return future


def background(function: Callable[[], object]) -> Future[None]:
    """``spawn`` for work whose outcome nobody reads."""

    def run() -> None:
        try:
            function()
        except BaseException as error:
            _report(error)

    return spawn(run)


def side_by_side(jobs: Iterable[Callable[[], T]], width: int) -> list[T]:
    """Run jobs ``width`` at a time, and give their results in order. A job is taken only when it can start.

    While none ends, more are started, so that quick ones do not wait for endless ones.
    """
    started: list[Future[T]] = []
    running: set[Future[T]] = set()
    room = width
    for job in jobs:
        started.append(spawn(job))
        running.add(started[-1])
        while len(running) >= room:
            ended, running = wait(running, _STALL_SECONDS, FIRST_COMPLETED)
            if not ended and room < _MOST_SIDE_BY_SIDE:
                room += width
    return [future.result() for future in started]


def once(make: Callable[[], T]) -> Callable[[], T]:
    """Cache what ``make`` gives. With ``functools.cache`` alone, threads that come together would each make one."""
    made, making = cache(make), threading.Lock()

    def get() -> T:
        with making:
            return made()

    return get


def _report(error: BaseException) -> None:
    if supervisor := _supervisor.get(None):
        supervisor(error)
    else:
        sys.excepthook(type(error), error, error.__traceback__)
