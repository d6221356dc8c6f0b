"""Working time: wall time, less the time spent waiting for things that others are using."""

import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from contextvars import ContextVar
from pathlib import Path

_BEAT_SECONDS, _IDLE_BEAT_SECONDS = 0.02, 0.2
_LATE_SECONDS = 0.001
_current: ContextVar["Clock | None"] = ContextVar("clock", default=None)


class Lag:
    """How long the users of one interpreter or event loop have kept one another from running.

    A heartbeat measures it: whatever holds up the heartbeat holds up every user but the one that is running.
    """

    def __init__(self) -> None:
        self._reading = 0.0, float("inf"), 0  # The total so far, when the next beat is due, and the users.
        self._contention = 0.0, float("inf")  # The total so far, and the last beat.
        self._lock = threading.Lock()

    @property
    def contended(self) -> float:
        """The seconds, sleep included, of the beats that came late."""
        (total, last), now = self._contention, time.monotonic()
        return total + (max(0.0, now - last) if now - self._reading[1] > _LATE_SECONDS else 0.0)

    @property
    def seconds(self) -> float:
        total, due, users = self._reading
        return total + max(0.0, time.monotonic() - due) * (1 - 1 / max(users, 1))

    def beat(self) -> float:
        """Gives the seconds until the next one."""
        with self._lock:
            users = self._reading[2]
            interval = _BEAT_SECONDS if users else _IDLE_BEAT_SECONDS
            self._contention = self.contended, time.monotonic()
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


INTERPRETER = Lag()


class _ThreadWaits:
    """How long this thread waits for a CPU or for the interpreter, by the kernel's counts. Only Linux keeps them.

    The lag alone misses most of the second: its heartbeat sleeps while busy threads take turns, and soon gets one.
    """

    def __init__(self) -> None:
        self._counts = Path(f"/proc/self/task/{threading.get_native_id()}/schedstat")
        self._start = self._read()
        self._seconds = 0.0

    def seconds(self) -> float:
        if (start := self._start) and (now := self._read()):
            wall, contended, own, queued, wakeups = (new - old for old, new in zip(start, now, strict=True))
            # A thread that wants the interpreter wakes once a switch interval to ask for it. One that polls can
            # wake as often, which is no wait unless the interpreter is contended.
            asking = min(wakeups * sys.getswitchinterval(), contended)
            self._seconds = max(0.0, min(queued + asking, wall - own))
        return self._seconds

    def stop(self) -> None:
        self.seconds()
        self._start = ()

    def _read(self) -> tuple[float, ...]:
        with suppress(OSError):
            own, queued, wakeups = map(int, self._counts.read_bytes().split())
            return time.monotonic(), INTERPRETER.contended, own / 1e9, queued / 1e9, wakeups
        return ()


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
        waits = _ThreadWaits()
        earlier = self.starved
        self._hindrances.append(lambda: earlier + waits.seconds())
        try:
            with lag.used(), self.current():
                yield
        finally:
            waits.stop()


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
