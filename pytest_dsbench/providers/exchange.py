"""One HTTP request and its response, on a connection that may be no socket."""

import json
from collections.abc import Callable
from http import HTTPStatus
from http.client import HTTPException, parse_headers
from typing import BinaryIO
from urllib.parse import parse_qsl

MAX_REQUEST_BYTES = 64 << 20
_LONGEST_LINE = 1 << 16


class Rejected(Exception):
    """A request that goes no further than the bridge."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange:
    def __init__(self, incoming: BinaryIO, send: Callable[[bytes], None]) -> None:
        self.method = self.path = ""
        self.query: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        self.body = b""
        self._incoming, self._send = incoming, send
        self._begun = False

    def read(self) -> None:
        try:
            self.method, target, _ = self._incoming.readline(_LONGEST_LINE).decode("ascii").split()
            self.headers = {name.lower(): value for name, value in parse_headers(self._incoming).items()}
        except (ValueError, HTTPException):
            raise Rejected(400, "something that is not HTTP") from None
        self.path, _, query = target.partition("?")
        self.query = dict(parse_qsl(query))
        length = self.headers.get("content-length", "0")
        if "transfer-encoding" in self.headers or not length.isdecimal():
            raise Rejected(411, "a request without Content-Length")
        if len(length) > 10 or int(length) > MAX_REQUEST_BYTES:
            raise Rejected(413, f"a request of more than {MAX_REQUEST_BYTES >> 20} MB")
        self.body = self._incoming.read(int(length))

    def keep_alive(self, *, stream: bool) -> None:
        """An empty line means nothing in JSON or among events. Some of Gemini's SDKs would trip over a comment."""
        self._part(200, stream, b"\n")

    def answer(self, data: bytes, *, stream: bool, status: int = 200) -> None:
        self._part(status, stream, data)
        self._send(b"0\r\n\r\n")

    def refuse(self, status: int, body: bytes) -> None:
        """After ``keep_alive`` it is too late for a status. The response then breaks off, and clients ask again."""
        if not self._begun:
            self.answer(body, stream=False, status=status)

    def _part(self, status: int, stream: bool, data: bytes) -> None:
        head = ""
        if not self._begun:
            self._begun = True
            phrase = next((known.phrase for known in HTTPStatus if known == status), "Error")
            head = f"HTTP/1.1 {status} {phrase}\r\nConnection: close\r\nTransfer-Encoding: chunked\r\n"
            head += f"Content-Type: {'text/event-stream' if stream else 'application/json'}\r\n\r\n"
        self._send(b"%s%x\r\n%s\r\n" % (head.encode(), len(data), data))


def error_body(status: int, message: str) -> bytes:
    """In a shape that every provider's SDK reads."""
    error = {"type": "invalid_request_error", "message": message, "code": status}
    return json.dumps({"type": "error", "error": error}).encode()
