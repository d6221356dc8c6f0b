"""Carries the connections to one loopback port over the worker's stream, while a job runs.

A frame with ``connection`` holds that connection's next bytes, and an empty one ends it. ``stop`` ends the job.
"""

import os
import select
import socket
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from itertools import count
from typing import Any

from pytest_dsbench.sandbox.inside.confine import MEGABYTE
from pytest_dsbench.sandbox.inside.watch import Pulse, Spared, Stream, Watch
from pytest_dsbench.sandbox.inside.wire import unpack

MOST_CONNECTIONS = 64
TICK = 0.25
"""Such jobs mostly wait, and there may be hundreds."""

Send = Callable[[Mapping[str, Any], bytes], None]


class Tunnel:
    def __init__(self, send: Send) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self._send = send
        self._numbers = count()
        self._sockets: dict[int, socket.socket] = {}
        self._unsent: dict[int, bytearray] = {}
        self._ending: set[int] = set()

    def readers(self) -> list[int]:
        accepting = [self.listener.fileno()] * (len(self._sockets) < MOST_CONNECTIONS)
        return accepting + [link.fileno() for link in self._sockets.values()]

    def writers(self) -> list[int]:
        return [link.fileno() for number, link in self._sockets.items() if self._unsent[number]]

    def from_host(self, number: int, data: bytes) -> None:
        if number in self._sockets:
            self._unsent[number] += data
            if not data:
                self._ending.add(number)

    def serve(self, readable: Collection[int], writable: Collection[int]) -> None:
        for number, link in list(self._sockets.items()):
            try:
                if link.fileno() in writable:
                    del self._unsent[number][: link.send(self._unsent[number])]
                data = link.recv(1 << 18) if link.fileno() in readable else None
            except BlockingIOError:
                continue
            except OSError:
                data = b""
            if data:
                self._send({"connection": number}, data)
            if data == b"" or (number in self._ending and not self._unsent[number]):
                self._drop(number)
                self._send({"connection": number}, b"")
        if self.listener.fileno() in readable:
            number, link = next(self._numbers), self.listener.accept()[0]
            link.setblocking(False)
            self._sockets[number], self._unsent[number] = link, bytearray()

    def drop_all(self) -> None:
        for number in list(self._sockets):
            self._drop(number)

    def _drop(self, number: int) -> None:
        self._sockets.pop(number).close()
        del self._unsent[number]
        self._ending.discard(number)


class TunnelWatch(Watch):
    """The host keeps the time, because only it knows which waits for the model are the job's own."""

    def __init__(self, setup: Mapping[str, Any], spared: Spared, pulse: Pulse, tunnel: Tunnel) -> None:
        super().__init__(setup, float("inf"), spared, pulse)
        self._tunnel = tunnel

    def _wait(self, done: int, streams: Sequence[Stream]) -> str | None:
        live, tunnel = {stream.fd: stream for stream in streams}, self._tunnel
        while True:
            pause = max(0, self.sampled + TICK - time.monotonic())
            ready, writable, _ = select.select([0, done, *live, *tunnel.readers()], tunnel.writers(), [], pause)
            if done in ready:
                return None
            if 0 in ready:
                frame, data = unpack(lambda size: os.read(0, size))
                if "stop" in frame:
                    return "timeout"
                tunnel.from_host(frame["connection"], data)
            tunnel.serve(ready, writable)
            for fd in live.keys() & ready:
                if not live[fd].read():
                    del live[fd]
            if sum(stream.size for stream in streams) > self.limits["output_mb"] * MEGABYTE:
                return "output_limit"
            if time.monotonic() >= self.sampled + TICK and (limit := self._sample()):
                return limit
