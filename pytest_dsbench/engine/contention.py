"""Charges a Python agent for its tools and its CPU time, and not for its waits.

It may wait for a model that it calls with a client of its own, or for other agents that share its interpreter or
event loop. Neither is its skill, and from outside they cannot be told from any other wait.
"""

import threading
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.util.threads import once

_BEAT_SECONDS = 0.05
_watches: set["_Watch"] = set()


@contextmanager
def charging_cpu_only(episode: Episode, cpu_seconds: Callable[[], float]) -> Iterator[None]:
    """Outside its tools, keep the episode's clock to what ``cpu_seconds`` reads."""
    _start_heartbeat()
    watch = _Watch(episode, cpu_seconds)
    _watches.add(watch)
    try:
        yield
    finally:
        _watches.discard(watch)


def cpu_clock() -> Callable[[], float]:
    """Reads this thread's CPU time from any thread. Where the system cannot, as on macOS, it reads the process's."""
    if not hasattr(time, "pthread_getcpuclockid"):
        return time.process_time
    return partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))


class TimedCoroutine:
    """Awaits an agent's coroutine, and adds up the CPU time of its steps."""

    def __init__(self, reply: Awaitable[object]) -> None:
        self._steps = reply.__await__()
        self._ended_steps = 0.0
        self.cpu_seconds: Callable[[], float] = lambda: self._ended_steps

    def __await__(self) -> Generator[Any, Any, object]:
        step: Callable[[], object] = partial(self._steps.send, None)
        loop_seconds = cpu_clock()
        try:
            while True:
                awaited = self._timed(step, loop_seconds)
                try:
                    step = partial(self._steps.send, (yield awaited))
                except BaseException as error:
                    step = partial(self._steps.throw, error)
        except StopIteration as end:
            return end.value

    def _timed(self, step: Callable[[], object], loop_seconds: Callable[[], float]) -> object:
        """A step may never end, so its time can be read while it runs."""
        between_steps, offset = self.cpu_seconds, self._ended_steps - loop_seconds()
        self.cpu_seconds = lambda: offset + loop_seconds()
        try:
            return step()
        finally:
            self._ended_steps, self.cpu_seconds = self.cpu_seconds(), between_steps


class _Watch:
    def __init__(self, episode: Episode, cpu_seconds: Callable[[], float]) -> None:
        self._episode, self._cpu_seconds = episode, cpu_seconds
        self._last = time.monotonic(), cpu_seconds()

    def forgive_wait(self) -> None:
        """Take the time off the CPU since the last call off the episode's clock."""
        episode, (then, cpu_then) = self._episode, self._last
        now, cpu_now = self._last = time.monotonic(), self._cpu_seconds()
        waited = min(now - then, episode.clock.seconds) - (cpu_now - cpu_then)
        if episode.clock.is_paused or episode.is_in_call:
            return
        episode.cpu_seconds += cpu_now - cpu_then
        episode.clock.exclude(max(0.0, waited))
        # Whatever makes a beat late has held up the agent too, which is no sign that it hangs.
        if waited > _BEAT_SECONDS / 2:
            episode.idle_seconds += min(waited, _BEAT_SECONDS)


@once
def _start_heartbeat() -> None:
    threading.Thread(target=_beat, daemon=True).start()


def _beat() -> None:
    while True:
        time.sleep(_BEAT_SECONDS)
        for watch in _watches.copy():
            with suppress(OSError):  # Its thread has just ended.
                watch.forgive_wait()
