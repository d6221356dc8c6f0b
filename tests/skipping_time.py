"""Lets a test spend minutes of an episode's time at once, so that its limit can be far above any stall."""

import threading
import time

CLOCKS_TIME = "pytest_dsbench.util.clock.time"
"""What to replace with a ``SkippingTime``."""


class SkippingTime:
    """Stands for the ``time`` module."""

    _skipped = 0.0

    def monotonic(self):
        return time.monotonic() + self._skipped

    def skip(self, seconds):
        self._skipped += seconds


class ThreadsSkippingTime(SkippingTime, threading.local):
    """A skip is seen only by the thread that makes it."""
