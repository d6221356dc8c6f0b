"""Threads that never keep the process from ending."""

import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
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
