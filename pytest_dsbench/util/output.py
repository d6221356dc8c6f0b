"""Keeps apart what threads print."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from io import StringIO
from typing import Any

_KEPT_CHARACTERS = 100_000
_buffer: ContextVar[StringIO | None] = ContextVar("output", default=None)


class _Router:
    def __init__(self, stream: Any) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        buffer = _buffer.get()
        if buffer is None:
            self._stream.write(text)
        else:
            buffer.write(text[: max(0, _KEPT_CHARACTERS - buffer.tell())])
        return len(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def routed() -> Iterator[None]:
    """Let ``captured`` take effect."""
    streams = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = map(_Router, streams)
    try:
        yield
    finally:
        sys.stdout, sys.stderr = streams


@contextmanager
def captured() -> Iterator[StringIO]:
    """The start of what this thread prints, with the tasks and threads that inherit its context."""
    token = _buffer.set(buffer := StringIO())
    try:
        yield buffer
    finally:
        _buffer.reset(token)
