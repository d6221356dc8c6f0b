"""The host's end of ``inside/tunnel.py``: gives each connection to a ``Service``, on a thread of its own."""

import io
import queue
import threading
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any

from pytest_dsbench.core.sandbox import Link, Service
from pytest_dsbench.sandbox.inside.wire import pack
from pytest_dsbench.util.threads import background

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

MOST_BYTES = 256 << 20
"""That the connections being served may have sent together. The host holds them in memory."""
MOST_SERVED = 256


class Tunnel:
    def __init__(self, link: Link, service: Service) -> None:
        self._link, self._service = link, service
        self._connections: dict[int, _Incoming] = {}
        self._served: set[_Incoming] = set()
        self._closed = False
        self._sending = threading.Lock()

    def hear(self, message: Mapping[str, Any], data: bytes) -> None:
        """Takes each of the worker's frames and pulses. It never blocks, or both sides could wait to write."""
        if "connection" in message:
            self._receive(message["connection"], data)
        elif self._service.is_over():
            background(partial(self._send, {"stop": True}, b""))

    def close(self) -> None:
        """From here on, the link is free for other requests."""
        with self._sending:
            self._closed = True
        for incoming in self._connections.values():
            incoming.parts.put(b"")

    def _receive(self, number: int, data: bytes) -> None:
        served = self._served.copy()
        if number not in self._connections and data:
            incoming = self._connections[number] = _Incoming()
            if len(served) < MOST_SERVED:
                served.add(incoming)
                self._served.add(incoming)
                background(partial(self._serve, number, incoming))
        if (known := self._connections.get(number)) in served:
            known.size += len(data)
            known.parts.put(data if sum(other.size for other in served) <= MOST_BYTES else b"")
        if not data:
            self._connections.pop(number, None)

    def _serve(self, number: int, incoming: "_Incoming") -> None:
        def write(data: bytes) -> None:
            if data:
                self._send({"connection": number}, data)

        try:
            self._service.serve(io.BufferedReader(incoming), write)
        finally:
            self._served.discard(incoming)
            self._send({"connection": number}, b"")

    def _send(self, message: Mapping[str, Any], data: bytes) -> None:
        with self._sending, suppress(OSError, ValueError):  # The reading side reports a broken link.
            if not self._closed:
                self._link.send(pack(message, data))


class _Incoming(io.RawIOBase):
    def __init__(self) -> None:
        self.parts: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.size = 0
        self._part = io.BytesIO()
        self._ended = False

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "WriteableBuffer") -> int:
        while not (count := self._part.readinto(buffer)) and not self._ended:
            data = self.parts.get()
            self._part, self._ended = io.BytesIO(data), not data
        return count
