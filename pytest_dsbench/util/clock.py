"""Working time: wall time, less the time spent waiting for a model or for things that others are using."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar

_current: ContextVar["Clock | None"] = ContextVar("clock", default=None)


class Clock:
    """A stopwatch that any number of threads may pause. It runs while it has no more pauses than resumptions."""

    def __init__(self) -> None:
        self.started = time.monotonic()
        self._excluded = 0.0
        self._pauses = 0
        self._paused_at = 0.0
        self._lock = threading.RLock()  # A signal handler reads the clock.

    @property
    def seconds(self) -> float:
        with self._lock:
            now = self._paused_at if self.is_paused else time.monotonic()
            return max(0.0, now - self.started - self._excluded)

    @property
    def is_paused(self) -> bool:
        return self._pauses > 0

    def exclude(self, seconds: float) -> None:
        with self._lock:
            self._excluded += seconds

    def stop_at(self, seconds: float) -> None:
        with self._lock:
            self.pause()
            self._excluded = self._paused_at - self.started - seconds

    def pause(self) -> None:
        with self._lock:
            if self._pauses == 0:
                self._paused_at = time.monotonic()
            self._pauses += 1

    def resume(self) -> None:
        with self._lock:
            if self._pauses == 1:
                self._excluded += time.monotonic() - self._paused_at
            self._pauses -= 1

    @contextmanager
    def paused(self) -> Iterator[None]:
        self.pause()
        try:
            yield
        finally:
            self.resume()

    @contextmanager
    def current(self) -> Iterator[None]:
        """Be the clock that ``queueing`` and ``exclude`` act on, in this thread or task."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)


@contextmanager
def queueing() -> Iterator[None]:
    """Stop the clock of the episode or grade that this thread works for, while it waits for something shared."""
    clock = _current.get()
    with clock.paused() if clock else nullcontext():
        yield


def charged() -> float:
    """The seconds on the current clock, if there is one."""
    clock = _current.get()
    return clock.seconds if clock else 0.0


def exclude(seconds: float) -> None:
    """Take time off the current clock, if there is one."""
    if clock := _current.get():
        clock.exclude(seconds)
