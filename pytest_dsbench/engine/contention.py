"""Keeps Python agents that share one interpreter, or one event loop, from being charged for each other's work."""

import threading
import time
from collections.abc import Awaitable, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import Any

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.util.threads import once

_BEAT_SECONDS = 0.02
_LATE_SECONDS = 0.002
"""A thread that must ask another for the interpreter waits 5 ms at least."""
_threads: dict[Episode, Callable[[], float]] = {}
"""For each, what reads the CPU time of its agent's thread."""
_coroutines: set[Episode] = set()


@contextmanager
def sharing_interpreter(episode: Episode) -> Iterator[None]:
    """While the interpreter is contended, charge the agent on this thread for its own CPU time alone."""
    if hasattr(time, "pthread_getcpuclockid"):
        _start_heartbeat()
        _threads[episode] = partial(time.clock_gettime, time.pthread_getcpuclockid(threading.get_ident()))
    try:
        yield
    finally:
        _threads.pop(episode, None)


class SharingLoop:
    """Awaits an agent's coroutine, and takes the time of each of its steps off the other coroutines' clocks."""

    def __init__(self, reply: Awaitable[object], episode: Episode) -> None:
        self._steps, self._episode = reply.__await__(), episode

    def __await__(self) -> Generator[Any, Any, object]:
        _coroutines.add(self._episode)
        step: Callable[[], object] = partial(self._steps.send, None)
        try:
            while True:
                awaited = self._timed(step)
                try:
                    step = partial(self._steps.send, (yield awaited))
                except BaseException as error:
                    step = partial(self._steps.throw, error)
        except StopIteration as end:
            return end.value
        finally:
            _coroutines.discard(self._episode)

    def _timed(self, step: Callable[[], object]) -> object:
        started = time.monotonic()
        try:
            return step()
        finally:
            seconds = time.monotonic() - started
            if seconds > _LATE_SECONDS:
                for other in _coroutines - {self._episode}:
                    _forgive(other, seconds)


def _forgive(episode: Episode, seconds: float) -> None:
    if not (episode.clock.is_paused or episode.is_in_call):
        episode.clock.exclude(seconds)


@once
def _start_heartbeat() -> None:
    threading.Thread(target=_beat, daemon=True).start()


def _beat() -> None:
    """Whatever makes this thread wake late has held up the agents' threads too."""
    last = time.monotonic()
    cpu_seconds: dict[Episode, float] = {}
    while True:
        time.sleep(_BEAT_SECONDS)
        now, before, cpu_seconds = time.monotonic(), cpu_seconds, {}
        for episode, read in _threads.copy().items():
            with suppress(OSError):  # Its thread has just ended.
                cpu_seconds[episode] = read()
        if now - last > _BEAT_SECONDS + _LATE_SECONDS:
            for episode, own in cpu_seconds.items():
                present = min(now - last, episode.clock.seconds)
                _forgive(episode, max(0.0, present - (own - before.get(episode, own))))
        last = now
