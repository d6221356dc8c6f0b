"""Puts the server together and runs it."""

import asyncio
import logging
import os
import signal
import socket
from collections.abc import Sequence
from dataclasses import dataclass, field

import uvicorn
from fastapi import Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from openreward.environments import Server
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.splits import Split, split
from pytest_dsbench.server.batch import Batches, Route
from pytest_dsbench.server.environments import environment_for
from pytest_dsbench.server.gate import ADMITTED, Gate, is_loopback
from pytest_dsbench.server.rollouts import RolloutRoute
from pytest_dsbench.server.session import Capacity
from pytest_dsbench.util.peers import UNCHECKED, PeerCheck, own_user_check
from pytest_dsbench.util.text import one_line

# Longer than clients keep a connection, because they repeat a call whose connection closes.
_KEEP_ALIVE_SECONDS = 60


@dataclass(frozen=True)
class Options:
    host: str
    port: int
    token: str = field(repr=False)
    max_wait: float
    idle_timeout: float
    held_out: float | None
    split_seed: int


def serve(engine: Engine, suites: Sequence[str], options: Options, say: Progress) -> None:
    """Serve ``suites``, or all that the data has, until a signal ends the process."""
    _require_token(engine, options)
    offered = [suite for suite in dict.fromkeys(suites or engine.suites) if engine.tasks(suite)]
    if missing := [suite for suite in suites or engine.suites if suite not in offered and (suites or not offered)]:
        raise SettingsError(f"This data has no tasks of {' or '.join(missing)}.")
    with _bind(options) as listener:
        tasks = [task for suite in offered for task in engine.tasks(suite)]
        engine.check_judge(tasks)
        backend = engine.backend_name(offered)
        capacity = Capacity(engine, max_wait=options.max_wait)
        splits = _splits(engine, offered, options, say)
        environments = [environment_for(engine, suite, capacity, splits.get(suite), say) for suite in offered]

        # Not Server.run, which asks PyPI for updates and may export metrics.
        app = Server(environments, return_errors="none").app
        app.add_exception_handler(RequestValidationError, _malformed)
        names = [environment.name() for environment in environments]
        rollouts = RolloutRoute(engine, offered, options.idle_timeout)
        routes: dict[str, Route] = {**Batches(capacity.run, tasks).routes, "/rollouts": rollouts}
        gate = Gate(app, names, routes, token=options.token, idle_seconds=options.idle_timeout)

        logging.basicConfig(format="%(asctime)s %(message)s")
        listener.listen()
        host = f"[{options.host}]" if ":" in options.host else options.host
        say(", ".join(f"{environment.name()}: {len(environment.tasks)} tasks" for environment in environments))
        say(f"Sandbox: {backend}, at most {engine.pools.sandboxes.size} for agents. Tests: {engine.settings.tests}")
        admits = None if options.token else own_user_check()
        if not (admits or options.token):
            say(f"{UNCHECKED} Set DSBENCH_TOKEN to keep them out.")
        # After shutting down, uvicorn raises its signal again. That must not wait for a grader's thread.
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        say(f"Serving on http://{host}:{listener.getsockname()[1]}")
        _Uvicorn(gate, rollouts, engine, admits).run([listener])


def _protocol(admits: PeerCheck | None) -> type[asyncio.Protocol]:
    """uvicorn's HTTP, which also tells the gate whether ``admits`` accepts the connection."""

    # The gate cannot ask for itself: a request's client address can come from its X-Forwarded-For header.
    class Protocol(HttpToolsProtocol):
        def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
            super().connection_made(transport)
            admitted = admits is None or bool(self.client and self.server and admits(self.client, self.server))
            self.app_state = {**self.app_state, ADMITTED: admitted}

    return Protocol


class _Uvicorn(uvicorn.Server):
    def __init__(self, gate: Gate, rollouts: RolloutRoute, engine: Engine, admits: PeerCheck | None) -> None:
        config = uvicorn.Config(
            gate,
            http=_protocol(admits),
            ws="none",
            log_level="warning",
            timeout_keep_alive=_KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=2,
        )
        super().__init__(config)
        self._gate, self._rollouts = gate, rollouts
        self._engine = engine

    async def main_loop(self) -> None:
        watchers = [asyncio.create_task(end) for end in (self._gate.end_idle_sessions(), self._rollouts.end_idle())]
        await super().main_loop()
        for watcher in watchers:
            watcher.cancel()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        await super().shutdown(sockets)
        self._engine.close()


def _splits(engine: Engine, suites: Sequence[str], options: Options, say: Progress) -> dict[str, Split]:
    splits: dict[str, Split] = {}
    if options.held_out is None:
        return splits
    for suite in suites:
        try:
            splits[suite] = split(engine.tasks(suite), options.held_out, options.split_seed)
            say(f"{suite}: {splits[suite].label}")
        except SettingsError as problem:
            if suite == suites[-1] and not splits:
                raise
            say(f"{suite} is not split. {problem}")
    return splits


def _require_token(engine: Engine, options: Options) -> None:
    remedy = "Set DSBENCH_TOKEN to a long random text, and give it to clients as their API key."
    if options.token:
        if not (options.token.isascii() and options.token.isprintable()):
            raise SettingsError("The token must be printable ASCII, because it travels in a header.")
    elif not is_loopback(options.host):
        raise SettingsError(f"--host={options.host} needs a token, because clients run commands here. {remedy}")
    elif engine.settings.network:
        raise SettingsError(f"--network needs a token, or an agent could try its answers on this server. {remedy}")


def _bind(options: Options) -> socket.socket:
    # With the protocol named, asyncio turns off Nagle's algorithm, which would hold back small replies.
    listener = socket.socket(socket.AF_INET6 if ":" in options.host else socket.AF_INET, proto=socket.IPPROTO_TCP)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, os.name == "posix")
    try:
        listener.bind((options.host, options.port))
    except (OSError, OverflowError) as problem:
        listener.close()
        raise SettingsError(f"Cannot listen on {options.host}, port {options.port}: {problem}") from None
    return listener


async def _malformed(request: Request, error: Exception) -> JSONResponse:
    """FastAPI's own reply repeats the request, and fails on some."""
    assert isinstance(error, RequestValidationError)
    faults = "; ".join(f"{'.'.join(map(str, fault['loc']))}: {fault['msg']}" for fault in error.errors())
    return JSONResponse({"detail": one_line(f"The request is malformed. {faults}")}, 422)
