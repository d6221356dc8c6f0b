"""The routes that keep no state, so that any server with the same options can answer any request."""

import asyncio
import json
import logging
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Literal, TypeVar

import msgspec
from fastapi import HTTPException

from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.engine.answers import TaskNames, prompt_of, reward_of
from pytest_dsbench.engine.run import Run
from pytest_dsbench.util.text import one_line

MOST_IN_A_BATCH = 4096
Route = Callable[[bytes], Awaitable[dict[str, Any]]]
_Request = TypeVar("_Request")
_log = logging.getLogger(__name__)


class _Answer(msgspec.Struct, forbid_unknown_fields=True):
    task: str
    answer: str


class _Rewards(msgspec.Struct, forbid_unknown_fields=True):
    answers: list[_Answer]
    tests: Literal["official", "strict"] | None = None


class _Prompts(msgspec.Struct, forbid_unknown_fields=True):
    tasks: list[str]


class Batches:
    def __init__(self, run: Run, tasks: Sequence[Task]) -> None:
        self._run, self._engine = run, run.engine
        self._tasks = TaskNames(tasks)
        # Enough for graders to keep to their libraries. The rest can still be dropped when their client leaves.
        self._threads = ThreadPoolExecutor(32 * run.engine.pools.graders.size)
        self.routes: dict[str, Route] = {"/rewards": self._rewards, "/prompts": self._prompts}

    async def _rewards(self, body: bytes) -> dict[str, Any]:
        request, tests = _parse(body, _Rewards), self._engine.settings.tests
        if request.tests not in (None, tests):
            raise HTTPException(409, f"This server has --tests={tests}, not {request.tests}.")
        tasks, loop = self._known([answer.task for answer in request.answers]), asyncio.get_running_loop()
        gradings = [
            loop.run_in_executor(self._threads, reward_of, self._run, task, answer.answer)
            for task, answer in zip(tasks, request.answers, strict=True)
        ]
        return {"tests": tests, "rewards": await asyncio.gather(*gradings)}

    async def _prompts(self, body: bytes) -> dict[str, Any]:
        tasks = self._known(_parse(body, _Prompts).tasks)
        try:
            return {"prompts": await asyncio.to_thread(lambda: [prompt_of(self._engine, task) for task in tasks])}
        except SettingsError as problem:
            raise HTTPException(400, one_line(str(problem))) from None
        except Outage as outage:
            _log.error("%s: %s", outage.status, one_line(str(outage)))
            raise HTTPException(500, f"{outage.status}: the server's log says why.") from None

    def _known(self, names: Sequence[str]) -> list[Task]:
        if len(names) > MOST_IN_A_BATCH:
            raise HTTPException(413, f"The batch is too large. The limit is {MOST_IN_A_BATCH:,}.")
        try:
            return [self._tasks.find(name) for name in names]
        except SettingsError as problem:
            raise HTTPException(404, str(problem)) from None


def _parse(body: bytes, kind: type[_Request]) -> _Request:
    try:
        return msgspec.convert(json.loads(body), kind)  # A model's text may hold half a surrogate pair.
    except (ValueError, RecursionError) as problem:
        raise HTTPException(422, one_line(f"The request is malformed. {problem}")) from None
