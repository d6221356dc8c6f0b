"""Lets one thread close a pipe or socket that others are using."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager


class Handle:
    """Puts off ``free`` until the last user has left. A freed descriptor's number goes to the next file that opens."""

    def __init__(self, free: Callable[[], object]) -> None:
        self._free = free
        self._users = 0
        self._closed = False
        self._lock = threading.RLock()

    @contextmanager
    def use(self) -> Iterator[None]:
        with self._lock:
            if self._closed:
                raise BrokenPipeError("the link is closed")
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                self._free_if_unused()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            self._free_if_unused()

    def _free_if_unused(self) -> None:
        if self._closed and not self._users:
            self._free()
