"""Stands before the SDK's application, which checks no token, limits no request and waits long for lost clients."""

import asyncio
import hmac
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from ipaddress import ip_address
from typing import Any

from fastapi import HTTPException, Request
from fastapi.responses import JSONResponse, Response
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from pytest_dsbench.server.batch import Route
from pytest_dsbench.util.text import one_line

MAX_REQUEST_BYTES = 4 << 20
MAX_BATCH_BYTES = 128 << 20
ADMITTED = "dsbench.admitted"
"""The key in a request's state that says whether its connection may do without a token."""
_OTHER_USER = "This server answers only the user who started it. To let others in, start it with DSBENCH_TOKEN set."
_SERVER_ROUTES = frozenset(
    {"health", "version", "list_environments", "create_session", "create", "ping", "delete", "delete_session"}
)


def is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


@dataclass
class _Presence:
    """How recently a session's client was heard from."""

    requests: int = 0
    seen: float = 0.0


class Gate:
    def __init__(
        self, app: ASGIApp, names: Sequence[str], batches: Mapping[str, Route], *, token: str, idle_seconds: float
    ) -> None:
        self._batches = batches
        self._app = app
        self._names = names
        self._token = token.encode()
        self._idle_seconds = idle_seconds
        self._clients: dict[str, _Presence] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        request = Request(scope, receive)
        try:
            self._admit(request)
            if route := self._batches.get(scope["path"].rstrip("/")):
                await (await _batch(route, request))(scope, receive, send)
                return
            path, body = self._route(request), await _read(request, MAX_REQUEST_BYTES)
            if path == "/create":
                body = self._creation(request, body)
        except HTTPException as refusal:
            await JSONResponse({"detail": refusal.detail}, refusal.status_code)(scope, receive, send)
        except ClientDisconnect:
            pass
        else:
            # No episode uses a client's secrets, so they go no further.
            headers = [(name, value) for name, value in scope["headers"] if name != b"x-secrets"]
            with self._present(request.headers.get("x-session-id", "").strip(), path):
                await self._app({**scope, "path": path, "headers": headers}, _replay(body, receive), send)

    async def end_idle_sessions(self) -> None:
        """Runs for as long as the server does."""
        async with asyncio.TaskGroup() as endings:
            while True:
                await asyncio.sleep(min(1.0, self._idle_seconds / 2))
                for session, client in list(self._clients.items()):
                    if not client.requests and time.monotonic() - client.seen > self._idle_seconds:
                        del self._clients[session]
                        endings.create_task(self._end(session))

    def _admit(self, request: Request) -> None:
        headers = request.headers
        if request.scope["path"] == "/health":
            return
        if self._token:
            offered = (headers.get("x-api-key", ""), headers.get("authorization", "").removeprefix("Bearer "))
            if not any(hmac.compare_digest(token.encode("latin-1"), self._token) for token in offered):
                raise HTTPException(401, "The token is missing or wrong. Give dsbench serve's token as the API key.")
        elif not request.scope["state"].get(ADMITTED):
            raise HTTPException(403, _OTHER_USER)
        elif not is_loopback(_host_name(headers.get("host", "localhost"))):
            # Otherwise a web page could run commands here, by pointing its own name at this machine.
            raise HTTPException(403, "Without a token, this server answers only to localhost and loopback addresses.")

    def _route(self, request: Request) -> str:
        """The path, with its environment. The SDK would give any client that puts none there the first one."""
        path: str = request.scope["path"]
        first, _, rest = path.strip("/").partition("/")
        if first in _SERVER_ROUTES and not rest:
            return f"/{first}"
        return f"/{self._known(first)}/{rest}" if rest else f"/{self._deployment(request)}/{first or 'tools'}"

    def _creation(self, request: Request, body: bytes) -> bytes:
        try:
            wish = json.loads(body)
        except (ValueError, RecursionError):
            wish = None
        if not isinstance(wish, dict):
            raise HTTPException(400, "The request is not a JSON object.")
        if wish.get("toolset_name") is not None:
            # They would replace the benchmark's tools, and one of them searches the web.
            raise HTTPException(400, "This server offers the benchmark's own tools, and no toolset.")
        name = self._known(str(wish["env_name"])) if wish.get("env_name") else self._deployment(request)
        return json.dumps({**wish, "env_name": name}).encode()

    def _deployment(self, request: Request) -> str:
        return self._known(request.headers.get("x-deployment", self._names[0]).rpartition("/")[2])

    def _known(self, name: str) -> str:
        if name.lower() not in map(str.lower, self._names):
            raise HTTPException(404, f"There is no environment {one_line(name, 100)}. Use {', '.join(self._names)}.")
        return name.lower()

    @contextmanager
    def _present(self, session: str, path: str) -> Iterator[None]:
        if path == "/create":
            self._clients.setdefault(session, _Presence())
        client = (self._clients.pop if path == "/delete" else self._clients.get)(session, None) or _Presence()
        client.requests += 1
        try:
            yield
        finally:
            client.requests -= 1
            client.seen = time.monotonic()

    async def _end(self, session: str) -> None:
        """Send the request that the client never did."""
        headers = [(b"x-session-id", session.encode("latin-1"))]
        scope = {"type": "http", "method": "POST", "path": "/delete", "query_string": b"", "headers": headers}
        await self._app(scope, _replay(b"", asyncio.Queue[Message]().get), _discard)


def _host_name(header: str) -> str:
    return header[1:].partition("]")[0] if header.startswith("[") else header.partition(":")[0]


async def _batch(route: Route, request: Request) -> Response:
    if request.method != "POST":
        raise HTTPException(405, "This route takes POST.")
    # A web page can send other types to this machine without asking it first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise HTTPException(415, "Send JSON, with the header Content-Type: application/json.")
    work = asyncio.ensure_future(route(await _read(request, MAX_BATCH_BYTES)))
    leaving = asyncio.ensure_future(request.receive())
    try:
        if work not in (await asyncio.wait([work, leaving], return_when=asyncio.FIRST_COMPLETED))[0]:
            raise ClientDisconnect
    finally:
        work.cancel()
        leaving.cancel()
    return Response(json.dumps(work.result()), media_type="application/json")


async def _read(request: Request, limit: int) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise HTTPException(413, f"The request is too large. The limit is {limit >> 20} MiB.")
    return bytes(body)


def _replay(body: bytes, receive: Receive) -> Receive:
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return replay


async def _discard(message: Any) -> None:
    """A ``Send`` with no client behind it."""
