"""Working time: wall time, less the time spent waiting for things that others are using."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

_BEAT_SECONDS, _IDLE_BEAT_SECONDS = 0.02, 0.2
_current: ContextVar["Clock | None"] = ContextVar("clock", default=None)


class Lag:
    """How long the users of one interpreter or event loop have kept one another from running.

    A heartbeat measures it: whatever holds up the heartbeat holds up every user but the one that is running.
    """

    def __init__(self) -> None:
        self._reading = 0.0, float("inf"), 0  # The total so far, when the next beat is due, and the users.
        self._lock = threading.Lock()

    @property
    def seconds(self) -> float:
        total, due, users = self._reading
        return total + max(0.0, time.monotonic() - due) * (1 - 1 / max(users, 1))

    def beat(self) -> float:
        """Gives the seconds until the next one."""
        with self._lock:
            users = self._reading[2]
            interval = _BEAT_SECONDS if users else _IDLE_BEAT_SECONDS
            self._reading = self.seconds, time.monotonic() + interval, users
        return interval

    @contextmanager
    def used(self) -> Iterator[None]:
        self._add_users(1)
        try:
            yield
        finally:
            self._add_users(-1)

    def _add_users(self, count: int) -> None:
        with self._lock:
            _, due, users = self._reading
            self._reading = self.seconds, max(due, time.monotonic()), users + count


class Clock:
    def __init__(self) -> None:
        self.started = time.monotonic()
        self._excluded = 0.0
        self._pauses, self._paused_at = 0, 0.0
        self._hindrances: list[Callable[[], float]] = []
        self._lock = threading.RLock()  # A signal handler reads the clock.

    @property
    def seconds(self) -> float:
        with self._lock:
            now = self._paused_at if self._pauses else time.monotonic()
            return max(0.0, now - self.started - self._excluded)

    @property
    def starved(self) -> float:
        """About how long the timed code could have run, but for a busy CPU, interpreter or event loop."""
        return max((seconds() for seconds in self._hindrances), default=0.0)

    def exclude(self, seconds: float) -> None:
        with self._lock:
            self._excluded += seconds

    @contextmanager
    def paused(self) -> Iterator[None]:
        with self._lock:
            if not self._pauses:
                self._paused_at = time.monotonic()
            self._pauses += 1
        try:
            yield
        finally:
            with self._lock:
                if self._pauses == 1:
                    self._excluded += time.monotonic() - self._paused_at
                self._pauses -= 1

    @contextmanager
    def current(self) -> Iterator[None]:
        """Be the clock that ``queueing`` and ``exclude`` act on, in this thread or task."""
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def suffer(self, lag: Lag) -> None:
        """Count this lag from now on."""
        before = lag.seconds
        self._hindrances.append(lambda: lag.seconds - before)

    @contextmanager
    def running(self, lag: Lag) -> Iterator[None]:
        """Run the timed code on this thread, as one of the users of ``lag``."""
        thread = threading.get_native_id()
        before = latest = _run_queue_seconds(thread)

        def waited() -> float:
            nonlocal latest
            latest = max(latest, _run_queue_seconds(thread))  # The count ends with the thread.
            return latest - before

        self._hindrances.append(waited)
        try:
            with lag.used(), self.current():
                yield
        finally:
            waited()


@contextmanager
def queueing() -> Iterator[None]:
    """Stop the current clock, if there is one."""
    clock = _current.get()
    with clock.paused() if clock else nullcontext():
        yield


def exclude(seconds: float) -> None:
    """Take time off the current clock, if there is one."""
    if clock := _current.get():
        clock.exclude(seconds)


def _run_queue_seconds(thread: int) -> float:
    with suppress(OSError):  # Only Linux keeps count.
        return int(Path(f"/proc/self/task/{thread}/schedstat").read_bytes().split()[1]) / 1e9
    return 0.0
