"""The route behind ``ToolEnvironments``. It passes each request on to a suite's ``Rollouts``."""

import asyncio
import time
from collections.abc import Sequence
from functools import partial
from typing import Any, Literal

import msgspec
from fastapi import HTTPException

from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.rollouts import Rollouts
from pytest_dsbench.server.batch import in_thread, parse, require_tests
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import background


class _Request(msgspec.Struct, forbid_unknown_fields=True):
    suite: str
    action: Literal["tools", "describe", "open", "call", "finish", "drop", "ping"]
    tests: Literal["official", "strict"] | None = None
    task: str = ""
    tasks: list[str] = []
    key: str = ""
    keys: list[str] = []
    tool: str = ""
    arguments: dict[str, Any] = {}


class RolloutRoute:
    def __init__(self, engine: Engine, suites: Sequence[str], idle_seconds: float) -> None:
        self._engine, self._idle_seconds = engine, idle_seconds
        self._suites = {suite: Rollouts(engine, suite) for suite in suites}
        self._heard: dict[tuple[str, str], float] = {}
        """When each rollout's client was last heard from, by suite and key."""

    async def __call__(self, body: bytes) -> dict[str, Any]:
        request = parse(body, _Request)
        require_tests(self._engine, request.tests)
        if request.suite not in self._suites:
            raise HTTPException(404, f"This server has {', '.join(self._suites)}, not {one_line(request.suite, 100)}.")
        for key in (request.key, *request.keys):
            if (request.suite, key) in self._heard:
                self._heard[request.suite, key] = time.monotonic()
        return {"result": await in_thread(lambda: self._answer(request))}

    async def end_idle(self) -> None:
        """Runs for as long as the server does."""
        while True:
            await asyncio.sleep(min(1.0, self._idle_seconds / 2))
            for (suite, key), heard in self._heard.copy().items():
                if time.monotonic() - heard > self._idle_seconds:
                    background(partial(self._drop, suite, key))

    def _answer(self, request: _Request) -> object:
        rollouts = self._suites[request.suite]
        match request.action:
            case "tools":
                return rollouts.tools()
            case "describe":
                return rollouts.describe(request.tasks)
            case "open":
                opened = rollouts.open(request.task)
                self._heard[request.suite, opened["key"]] = time.monotonic()
                return {**opened, "idle_timeout": self._idle_seconds}
            case "call":
                return rollouts.call(request.key, request.tool, request.arguments)
            case "finish":
                self._heard.pop((request.suite, request.key), None)
                return rollouts.finish(request.key)
            case "drop":
                for key in request.keys:
                    self._drop(request.suite, key)
        return None

    def _drop(self, suite: str, key: str) -> None:
        self._heard.pop((suite, key), None)
        self._suites[suite].drop(key)
