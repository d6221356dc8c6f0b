"""Threads that never keep the process from ending, and values that threads make only once."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import TypeVar

T = TypeVar("T")


def spawn(function: Callable[[], T]) -> Future[T]:
    """Run ``function`` on a thread of its own, with the caller's context variables.

    An executor would wait at exit for an agent that hangs, or for a reply that is minutes away.
    """
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(function())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future


def once(make: Callable[[], T]) -> Callable[[], T]:
    """With ``functools.cache`` alone, threads that come at the same time would each make their own."""
    made, making = cache(make), threading.Lock()

    def get() -> T:
        with making:
            return made()

    return get
