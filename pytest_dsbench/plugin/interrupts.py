"""Makes SIGTERM end a run as Ctrl-C does, and lets neither throw away a reply that is about to come."""

import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import pytest

from pytest_dsbench.engine.budget import INTERRUPTED
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.run import Run
from pytest_dsbench.engine.runner import Runner

GRACE_SECONDS = 3.0
"""Well under the time that CI systems leave between SIGTERM and SIGKILL."""
_ECHO_SECONDS = 1.0
"""One interruption can arrive twice: for the process, and for its group."""


class Interrupts:
    def __init__(self, config: pytest.Config) -> None:
        self.patient = False
        """While true, the first signal takes effect only after the grace period."""
        self.is_for_whole_run: Callable[[], bool] = lambda: True
        """In a worker, asks whether the controller was interrupted too."""
        self._first: float | None = None
        self._in_task = False
        self._pid = os.getpid()
        self._timer = threading.Timer(GRACE_SECONDS, self._send)
        self._timer.daemon = True
        self._previous = {}
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._handle) for number in (signal.SIGINT, signal.SIGTERM)}
        config.add_cleanup(self._restore)

    @property
    def arrived(self) -> bool:
        return self._first is not None

    def check(self) -> None:
        """Stop deferring, and raise an interruption that has had to wait."""
        self.patient = False
        if self.arrived:
            self._timer.cancel()
            raise KeyboardInterrupt

    @contextmanager
    def task(self, *, patient: bool) -> Iterator[None]:
        """Around an episode in the foreground. An interruption that it deferred or swallowed is raised at its end."""
        self._in_task, self.patient = True, patient
        try:
            yield
        finally:
            self._in_task = False
        self.check()

    def abandon_task(self) -> None:
        """From any thread."""
        if self._in_task:
            self.patient = False
            self._send()

    def _handle(self, number: int, frame: object) -> None:
        is_forked = os.getpid() != self._pid  # By an agent.
        if is_forked or (number == signal.SIGTERM and not self.arrived and not self.is_for_whole_run()):
            signal.signal(number, signal.SIG_DFL)
            signal.raise_signal(number)
        if self._first is None:
            self._first = time.monotonic()
            if self.patient:
                if self._in_task:
                    self._timer.start()
                return
        elif time.monotonic() - self._first < _ECHO_SECONDS:
            return
        self.check()

    def _send(self) -> None:
        if self._previous:
            signal.pthread_kill(threading.main_thread().ident or 0, signal.SIGINT)

    def _restore(self) -> None:
        self._timer.cancel()
        for number, handler in self._previous.items():
            signal.signal(number, handler)


class InterruptibleRunner(Runner):
    """Gives no episode another turn once this process has been interrupted."""

    def __init__(self, engine: Engine, run: Run, interrupts: Interrupts) -> None:
        super().__init__(engine, run)
        self.interrupts = interrupts

    def stop_reason(self) -> str | None:
        return INTERRUPTED if self.interrupts.arrived else super().stop_reason()
