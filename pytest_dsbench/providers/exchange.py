"""One HTTP request and its response, on a connection that may be no socket."""

import json
from collections.abc import Callable
from io import BufferedIOBase
from urllib.parse import parse_qsl

import h11

MAX_REQUEST_BYTES = 64 << 20


class Rejected(Exception):
    """A request that goes no further than the bridge."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class Exchange:
    def __init__(self, incoming: BufferedIOBase, send: Callable[[bytes], None]) -> None:
        self.method = self.path = ""
        self.query: dict[str, str] = {}
        self.headers: dict[str, str] = {}
        self.body = bytearray()
        self._incoming, self._send = incoming, send
        self._http = h11.Connection(h11.SERVER)

    def read(self) -> None:
        while not isinstance(event := self._next_event(), h11.EndOfMessage):
            if isinstance(event, h11.Request):
                self.method = event.method.decode()
                self.path, _, query = event.target.decode().partition("?")
                self.query = dict(parse_qsl(query))
                self.headers = {name.decode(): value.decode("latin-1") for name, value in event.headers}
            elif isinstance(event, h11.Data):
                self.body += event.data
            else:
                raise Rejected(400, "a connection without a request")
            if max(len(self.body), int(self.headers.get("content-length", 0))) > MAX_REQUEST_BYTES:
                raise Rejected(413, f"a request of more than {MAX_REQUEST_BYTES >> 20} MB")

    def keep_alive(self, *, stream: bool) -> None:
        """An empty line means nothing in JSON or among events. Some of Gemini's SDKs would trip over a comment."""
        self._part(200, stream, b"\n")

    def answer(self, data: bytes, *, stream: bool, status: int = 200) -> None:
        self._part(status, stream, b"" if self.method == "HEAD" else data)
        self._send(self._http.send(h11.EndOfMessage()))

    def refuse(self, status: int, body: bytes) -> None:
        """After ``keep_alive`` it is too late for a status. The response then breaks off, and clients ask again."""
        if self._http.our_state in (h11.IDLE, h11.SEND_RESPONSE):
            self.answer(body, stream=False, status=status)

    def _next_event(self) -> object:
        try:
            while (event := self._http.next_event()) is h11.NEED_DATA:
                self._http.receive_data(self._incoming.read1(1 << 16))
        except h11.RemoteProtocolError:
            raise Rejected(400, "something that is not HTTP") from None
        return event

    def _part(self, status: int, stream: bool, data: bytes) -> None:
        head = b""
        if self._http.our_state is not h11.SEND_BODY:
            headers = [("Connection", "close"), ("Content-Type", "text/event-stream" if stream else "application/json")]
            head = self._http.send(h11.Response(status_code=status, headers=headers))
        self._send(head + self._http.send(h11.Data(data)) if data else head)


def error_body(status: int, message: str) -> bytes:
    """In a shape that every provider's SDK reads."""
    error = {"type": "invalid_request_error", "message": message, "code": status}
    return json.dumps({"type": "error", "error": error}).encode()
