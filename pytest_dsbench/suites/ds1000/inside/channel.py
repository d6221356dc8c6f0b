"""The pipes between the checker and the solution's process. A message is two runs of bytes."""

import os
import select
import struct

_HEADER = struct.Struct("!8sQQ")
_MARK = b"dsbench\0"


class Garbled(Exception):
    """Something other than a message came."""


class Channel:
    def __init__(self, incoming: int, outgoing: int, ended: int | None = None) -> None:
        """``ended`` becomes readable when the other process ends. Its children may keep the pipe open after that."""
        self._incoming, self._outgoing = incoming, outgoing
        self._watched = [incoming] if ended is None else [incoming, ended]

    def send(self, text: bytes, blob: bytes = b"") -> None:
        data = memoryview(_HEADER.pack(_MARK, len(text), len(blob)) + text + blob)
        while data:
            data = data[os.write(self._outgoing, data) :]

    def receive(self) -> tuple[bytes, bytes]:
        """Raises ``EOFError`` if the other side has gone."""
        if self._exactly(1) != _MARK[:1]:
            raise Garbled
        mark, text_size, blob_size = _HEADER.unpack(_MARK[:1] + self._exactly(_HEADER.size - 1))
        if mark != _MARK:
            raise Garbled
        return self._exactly(text_size), self._exactly(blob_size)

    def forget(self) -> None:
        """Its descriptors' numbers will serve the next job, which nothing left over from this one may reach."""
        del self._incoming, self._outgoing, self._watched

    def _exactly(self, size: int) -> bytes:
        parts = []
        while size:
            is_ready = self._incoming in select.select(self._watched, [], [])[0]
            parts.append(os.read(self._incoming, min(size, 1 << 16)) if is_ready else b"")
            if not parts[-1]:
                raise EOFError
            size -= len(parts[-1])
        return b"".join(parts)
