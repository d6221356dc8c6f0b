"""The routes that keep no state, so that any server with the same options can answer any request."""

import asyncio
import json
import logging
import threading
from collections.abc import Awaitable, Callable, Sequence
from itertools import takewhile
from typing import Any, Literal, TypeVar

import msgspec
from fastapi import HTTPException

from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.engine.answers import TaskNames, prompt_of, rewards_of
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.run import Run
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import spawn

MOST_IN_A_BATCH = 4096
Route = Callable[[bytes], Awaitable[dict[str, Any]]]
_Request = TypeVar("_Request")
_Result = TypeVar("_Result")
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
        self._tasks = TaskNames(tasks, run.engine)
        self.routes: dict[str, Route] = {"/rewards": self._rewards, "/prompts": self._prompts}

    async def _rewards(self, body: bytes) -> dict[str, Any]:
        request = parse(body, _Rewards)
        require_tests(self._engine, request.tests)
        tasks = self._known([answer.task for answer in request.answers])
        answers = zip(tasks, [answer.answer for answer in request.answers], strict=True)
        has_left = threading.Event()
        wanted = takewhile(lambda _: not has_left.is_set(), answers)
        try:
            rewards = await in_thread(lambda: rewards_of(self._run, wanted))
        finally:
            has_left.set()
        return {"tests": self._engine.settings.tests, "rewards": rewards}

    async def _prompts(self, body: bytes) -> dict[str, Any]:
        tasks = self._known(parse(body, _Prompts).tasks)
        return {"prompts": await in_thread(lambda: [prompt_of(self._engine, task) for task in tasks])}

    def _known(self, names: Sequence[str]) -> list[Task]:
        if len(names) > MOST_IN_A_BATCH:
            raise HTTPException(413, f"The batch is too large. The limit is {MOST_IN_A_BATCH:,}.")
        try:
            return [self._tasks.find(name) for name in names]
        except SettingsError as problem:
            raise HTTPException(404, str(problem)) from None


async def in_thread(work: Callable[[], _Result]) -> _Result:
    """Do a request's work. An outage's message may quote an answer, so only the log has it."""
    try:
        return await asyncio.wrap_future(spawn(work))
    except SettingsError as problem:
        raise HTTPException(400, one_line(str(problem))) from None
    except Outage as outage:
        _log.error("%s: %s", outage.status, one_line(str(outage)))
        raise HTTPException(500, f"{outage.status}: the server's log says why.") from None


def require_tests(engine: Engine, tests: str | None) -> None:
    if tests not in (None, engine.settings.tests):
        raise HTTPException(409, f"This server has --tests={engine.settings.tests}, not {tests}.")


def parse(body: bytes, kind: type[_Request]) -> _Request:
    try:
        return msgspec.convert(json.loads(body), kind)  # A model's text may hold half a surrogate pair.
    except (ValueError, RecursionError) as problem:
        raise HTTPException(422, one_line(f"The request is malformed. {problem}")) from None
