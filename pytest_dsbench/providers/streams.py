"""Receives one answer from a server, streamed or not, and notices when it stalls."""

import json
import re
import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import wait
from contextlib import closing
from dataclasses import dataclass

from pytest_dsbench.providers.dialects import MALFORMED, Dialect, Json, Reply
from pytest_dsbench.providers.errors import Kind, RequestError, classify
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import spawn

MAX_REPLY_BYTES = 64 << 20
_STREAM = re.compile(rb"\s*(data|event|id|retry|):")
_BETWEEN_EVENTS = re.compile(rb"\r\n\r\n|\n\n")

Chunks = Generator[bytes, None, None]


@dataclass(frozen=True)
class Patience:
    """How long to wait for a reply: ``seconds``, and as long again each time that ``goes_on``, up to ``rounds``."""

    seconds: float
    rounds: int = 1
    goes_on: Callable[[bool], bool] = lambda is_streaming: False


def receive(request: Callable[[], Chunks], data: bytearray, patience: Patience, stall_seconds: float) -> None:
    """Put the body into ``data``, where a part of it stays if this raises. Only a stream that has begun can stall."""
    abandoned, seconds, rounds = threading.Event(), patience.seconds, 1
    deadline, stalled = time.monotonic() + seconds, float("inf")
    silent = RequestError(Kind.SILENT, f"no reply within {seconds:g} seconds")

    def read() -> None:
        nonlocal stalled
        with closing(request()) as chunks:
            for chunk in chunks:
                data.extend(chunk)
                if stalled < float("inf") or (b"data:" in chunk and is_stream(data)):
                    stalled = time.monotonic() + stall_seconds
                if abandoned.is_set():
                    return
                if len(data) > MAX_REPLY_BYTES:
                    raise RequestError(Kind.REQUEST, f"the reply is larger than {MAX_REPLY_BYTES >> 20} MB")

    # HTTP libraries have one timeout for every read, and a gateway's blanks would reset it.
    reading = spawn(read)
    try:
        while not wait([reading], min(min(deadline, stalled) - time.monotonic(), stall_seconds)).done:
            if time.monotonic() >= deadline:
                if rounds == patience.rounds or not patience.goes_on(stalled < float("inf")):
                    raise silent
                deadline, rounds = deadline + seconds, rounds + 1
            if time.monotonic() >= stalled:
                raise RequestError(Kind.SILENT, f"the reply stalled for {stall_seconds:g} seconds")
    finally:
        abandoned.set()
    if (error := reading.exception()) is None:
        return
    if isinstance(error, RequestError):
        raise error
    if "ReadTimeout" in type(error).__name__:
        raise silent
    cause: BaseException = error
    while inner := cause.__cause__ or cause.__context__:  # The outer ones repeat the address, and name objects.
        cause = inner
    raise RequestError(Kind.UNREACHABLE, f"the connection failed: {one_line(str(cause) or repr(cause))}")


def is_stream(data: bytes | bytearray) -> bool:
    return bool(_STREAM.match(data))


def events(data: bytes) -> Iterator[tuple[bytes, Json | None]]:
    """Each server-sent event, with its JSON if it has any."""
    for block in _BETWEEN_EVENTS.split(data):
        payload = b"\n".join(line[5:] for line in block.splitlines() if line.startswith(b"data:")).strip()
        yield block, None if payload in (b"", b"[DONE]") else _object(payload)


def decode(data: bytes, dialect: Dialect) -> Reply:
    """Raises a ``RequestError`` unless ``data`` is one whole reply."""
    try:
        body = dialect.gather([event for _, event in events(data) if event]) if is_stream(data) else _object(data)
        if body is None:
            raise RequestError(Kind.TRANSIENT, "the reply broke off before its end")
        return dialect.read(body)
    except MALFORMED:
        said = one_line(data[:2000].decode(errors="replace"), 100)
        raise RequestError(Kind.TRANSIENT, f"the answer is not a completion: {said}") from None


def _object(data: bytes) -> Json:
    text = data.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise RequestError(Kind.TRANSIENT, f"the answer is not a JSON object: {one_line(text, 100) or 'it is empty'}")
    choices = body.get("choices")
    for part in (body, body.get("response"), *(choices[:1] if isinstance(choices, list) else ())):
        if isinstance(part, dict) and part.get("error"):
            raise classify(200, {"error": part["error"]}, {})
    if body.get("type") == "error":
        raise classify(200, {"error": body}, {})
    return body
