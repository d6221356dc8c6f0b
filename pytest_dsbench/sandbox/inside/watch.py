"""Watches one job: gathers its output and holds it to its limits."""

import os
import select
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from pytest_dsbench.sandbox.inside.confine import MEGABYTE
from pytest_dsbench.sandbox.inside.files import used_bytes
from pytest_dsbench.sandbox.inside.processes import (
    cpu_seconds,
    descendants,
    end_descendants,
    is_busy,
    memory_bytes,
)

TICK = 0.05
KEPT_BYTES = 1 << 17
"""Of each end of a stream."""
STARVED_FACTOR = 40
"""A job that has not had its time after this multiple of it is on a machine too busy to grade."""
_SLOW_SECONDS, _SLOW_SHARE, _SLOW_SLEEP_SECONDS = 2.0, 1 / 12, 0.25
"""A job is slow once it has had both those seconds and that share of its limit, or has slept this long."""
Spared = Callable[[], Collection[int]]
"""Gives the processes that are not the job's."""
Pulse = Callable[[float, bool], None]
"""Is told how long the job has waited, and whether it is slow."""


class Stream:
    """Keeps the two ends of what comes through a pipe."""

    def __init__(self, fd: int) -> None:
        os.set_blocking(fd, False)
        self.fd, self.size, self.head, self.tail = fd, 0, b"", b""

    def read(self) -> bool:
        """False if nothing was there."""
        try:
            data = os.read(self.fd, 1 << 16)
        except BlockingIOError:
            return False
        self.size += len(data)
        room = KEPT_BYTES - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:])[-KEPT_BYTES:]
        return bool(data)

    def finish(self) -> bytes:
        while self.read():
            pass
        os.close(self.fd)
        cut = self.size - len(self.head) - len(self.tail)
        return self.head + (f"\n[... {cut:,} bytes cut ...]\n".encode() if cut else b"") + self.tail


class Watch:
    def __init__(self, setup: Mapping[str, Any], seconds: float, spared: Spared, pulse: Pulse) -> None:
        self.limits = {**setup["limits"], "seconds": seconds}
        self.writable, self.shares_disk = setup["writable"], "scratch" in setup
        self.spared, self.pulse = spared, pulse
        self.started = self.sampled = time.monotonic()
        self.charged = self.slept = 0.0
        self.cpu: dict[int, float] = {}
        self.disk_before = used_bytes(self.writable)
        self.next_disk_check = self.started

    @property
    def waited(self) -> float:
        """Seconds for which the job has not been charged."""
        return max(0.0, self.sampled - self.started - self.charged)

    @property
    def is_slow(self) -> bool:
        patience = max(_SLOW_SECONDS, _SLOW_SHARE * self.limits["seconds"])
        return self.charged > patience or self.slept > _SLOW_SLEEP_SECONDS

    def until(self, done: int, streams: Sequence[Stream], exit_code: Callable[[], int]) -> tuple[str | None, int]:
        """Wait for the descriptor ``done`` or a limit, then end what is left. Gives limit and exit code."""
        try:
            if limit := self._wait(done, streams):
                return limit, -9
            code = exit_code()
            return self._crowd(descendants(self.spared())) or self._disk(), code
        finally:
            end_descendants(self.spared())

    def _wait(self, done: int, streams: Sequence[Stream]) -> str | None:
        live = {stream.fd: stream for stream in streams}
        while True:
            ready = select.select([0, done, *live], [], [], max(0, self.sampled + TICK - time.monotonic()))[0]
            if 0 in ready:  # The host says nothing during a job, so it has gone.
                raise EOFError
            if done in ready:
                return None
            for fd in ready:
                if not live[fd].read():
                    del live[fd]
            if sum(stream.size for stream in streams) > self.limits["output_mb"] * MEGABYTE:
                return "output_limit"
            if time.monotonic() >= self.sampled + TICK and (limit := self._sample()):
                return limit

    def _sample(self) -> str | None:
        self.pulse(self.waited, self.is_slow)
        tree = descendants(self.spared())
        if crowd := self._crowd(tree):
            return crowd
        self._charge(tree)
        if self.charged > self.limits["seconds"]:
            return "timeout"
        if self.sampled - self.started > STARVED_FACTOR * self.limits["seconds"] + 60:
            raise OSError("the machine is too busy: a job got almost no CPU time")
        budget = self.limits["memory_mb"] * MEGABYTE
        if memory_bytes(tree, budget) > budget:
            return "memory_limit"
        return self._disk() if self.sampled >= self.next_disk_check else None

    def _charge(self, tree: Collection[int]) -> None:
        """A job pays for the time that it computes or sleeps, never for waiting for a CPU."""
        now = time.monotonic()
        cpu = {pid: cpu_seconds(pid) for pid in tree}
        used = max(0.0, sum(cpu.values()) - sum(self.cpu.values()))
        elapsed = now - self.sampled
        if self._is_busy(tree):
            self.charged += max(min(used, elapsed), used / self.limits["cpus"])
        else:
            self.charged += elapsed
            self.slept += elapsed
        self.cpu, self.sampled = cpu, now

    def _is_busy(self, pids: Collection[int]) -> bool:
        # One look can miss two processes that hand work to each other.
        return any(map(is_busy, [*pids, *pids]))

    def _crowd(self, tree: Collection[int]) -> str | None:
        return "process_limit" if len(tree) > self.limits["processes"] else None

    def _disk(self) -> str | None:
        started = time.monotonic()
        used = used_bytes(self.writable)
        self.next_disk_check = started + 10 * (time.monotonic() - started)
        # A command that finds the disk full must be able to make room.
        full = used >= (self.limits["disk_mb"] - 1) * MEGABYTE and used > self.disk_before
        if not full and self.shares_disk and _no_room(self.writable[0]):
            raise OSError("the host's disk is full")
        return "disk_limit" if full else None


class JobWatch(Watch):
    """Of a warm job. It calls ``on_slow`` once, when the job has turned out to take its time."""

    def __init__(
        self,
        setup: Mapping[str, Any],
        seconds: float,
        spared: Spared,
        pulse: Pulse,
        on_slow: Callable[[], None],
        lasting: Sequence[int],
    ) -> None:
        """``lasting`` are the warm parent and its last checker, if it has one, whose earlier work is not charged."""
        super().__init__(setup, seconds, spared, pulse)
        self._on_slow, self._parent = on_slow, lasting[0]
        self.cpu = {pid: cpu_seconds(pid) for pid in lasting[1:]}

    def _is_busy(self, pids: Collection[int]) -> bool:
        """A job that waits for its parent to get a CPU is not asleep."""
        return super()._is_busy([*pids, self._parent])

    def _charge(self, tree: Collection[int]) -> None:
        was_slow = self.is_slow
        super()._charge(tree)
        if self.is_slow and not was_slow:
            self._on_slow()


def _no_room(folder: str) -> bool:
    space = os.statvfs(folder)
    return space.f_bavail * space.f_frsize < MEGABYTE
