"""Presents each suite as an environment class of the ``openreward`` SDK."""

import json
import logging
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from fastapi import HTTPException
from openreward.environments import (
    Environment,
    ImageBlock,
    ListToolsOutput,
    Message,
    RunToolError,
    RunToolOutput,
    RunToolSuccess,
    TextBlock,
    ToolOutput,
    ToolSpec,
)
from openreward.environments.reconnect import CHUNK_SIZE

from pytest_dsbench.core.errors import Outage, SettingsError, Status
from pytest_dsbench.core.records import Image, Progress, Result, Task, Tool
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.rollouts import typical_brief
from pytest_dsbench.engine.splits import Split
from pytest_dsbench.server.session import Capacity, Refusal, Session
from pytest_dsbench.util.text import one_line, suggestion

_log = logging.getLogger(__name__)


class SuiteEnvironment(Environment):  # type: ignore[misc]
    """The SDK makes one instance for each session. ``environment_for`` makes one subclass for each suite."""

    capacity: ClassVar[Capacity]
    tasks: ClassVar[Mapping[str, Task]]
    tools: ClassVar[Sequence[Tool]]
    split: ClassVar[Split | None]

    def __init__(self, task_spec: Mapping[str, Any], secrets: Mapping[str, str]) -> None:
        super().__init__(task_spec)
        wanted = task_spec.get("id")
        if not isinstance(wanted, str):
            raise HTTPException(400, f'A task spec needs an id, as in {{"id": "{next(iter(self.tasks))}"}}.')
        if wanted not in self.tasks:
            wanted = one_line(wanted, 100)
            try:
                self.capacity.run.engine.refuse_left_out(wanted)
            except SettingsError as problem:
                raise HTTPException(404, str(problem)) from None
            raise HTTPException(404, f"{self.name()} has no task {wanted}.{suggestion(wanted, list(self.tasks))}")
        self._task = self.tasks[wanted]
        self._session = Session(self._task, self.capacity)

    @classmethod
    def list_splits(cls) -> list[str]:
        return ["test", "train", "held_out"] if cls.split else ["test"]

    @classmethod
    def list_tasks(cls, split: str) -> list[dict[str, Any]]:
        tasks, note = cls.tasks.values(), {}
        if cls.split and split != "test":
            tasks, note = getattr(cls.split, split), {"note": cls.split.label}
        return [{"id": task.id, "suite": task.suite, "tags": dict(task.tags), **note} for task in tasks]

    @classmethod
    def list_tools(cls) -> ListToolsOutput:
        return _listed(cls.tools)

    async def list_task_tools(self) -> ListToolsOutput:
        """What this task has beyond the suite's tools: ``bash``, where its data is given as files."""
        try:
            episode = await self._session.episode()
        except Exception as trouble:
            raise HTTPException(500, self._report(trouble)) from None
        shared = {tool.name for tool in self.tools}
        return _listed([tool for tool in episode.tools if tool.name not in shared])

    async def setup(self) -> None:
        try:
            await self._session.episode()
        except Exception as trouble:
            # Clients repeat a request that gets 502 to 504, but not one that gets 500.
            raise HTTPException(500, self._report(trouble)) from None

    async def teardown(self) -> None:
        await self._session.close()

    async def get_prompt(self) -> list[Any]:
        episode = await self._session.episode()
        # One block, because many clients read only the first.
        text = "\n\n".join([episode.instructions, episode.prompt])
        return [TextBlock(text=text), *_images(episode.images)]

    async def get_messages(self) -> list[Message]:
        episode = await self._session.episode()
        user = Message(role="user", blocks=[TextBlock(text=episode.prompt), *_images(episode.images)])
        return [Message(role="system", blocks=[TextBlock(text=episode.instructions)]), user]

    async def _call_tool(self, name: str, input: Mapping[str, object]) -> RunToolOutput:
        """Replaces the SDK's dispatch to decorated methods: the episode has the tools, and checks their use."""
        try:
            shown, result = await self._session.call(name, input)
        except Refusal as refusal:
            return _Reply(RunToolError(reason=refusal.reason, error=one_line(str(refusal))))
        except Exception as trouble:
            raise RuntimeError(self._report(trouble)) from None
        blocks = [TextBlock(text=shown.text), *_images(shown.images)]
        output = self._final(shown.text, result) if result else ToolOutput(blocks=blocks)
        return _Reply(RunToolSuccess(output=output))

    def _final(self, text: str, result: Result) -> ToolOutput:
        # A grader's message may quote the gold answer, so no client sees it.
        if result.reward is None:
            _log.error("%s: %s: %s", self._task.id, result.status, result.message)
            raise RuntimeError(f"{result.status}: the answer could not be graded. The server's log says why.")
        metadata = {"status": result.status.value}
        return ToolOutput(blocks=[TextBlock(text=text)], metadata=metadata, reward=result.reward, finished=True)

    def _report(self, trouble: Exception) -> str:
        """Log an outage or a bug, and give what the client may know of it."""
        if isinstance(trouble, Outage):
            message = f"{trouble.status}: {one_line(str(trouble))}"
            _log.error("%s: %s", self._task.id, message)
            return message
        _log.error("%s: %s", self._task.id, Status.INTERNAL_ERROR, exc_info=trouble)
        return f"{Status.INTERNAL_ERROR}: the server's log says why."


class _Reply(RunToolOutput):  # type: ignore[misc]
    """The SDK sends a reply in chunks, and its client strips white space from the start of each."""

    def model_dump_json(self, **options: object) -> str:
        text = json.dumps(self.model_dump(), separators=(",", ":"))
        start = CHUNK_SIZE
        while start < len(text):
            if text[start] == " ":
                text = f"{text[:start]}\\u0020{text[start + 1 :]}"
            start += CHUNK_SIZE
        return text


def environment_for(
    engine: Engine, suite: str, capacity: Capacity, split: Split | None, progress: Progress
) -> type[SuiteEnvironment]:
    members = {
        "capacity": capacity,
        "split": split,
        "tasks": {task.id: task for task in engine.tasks(suite)},
        "tools": typical_brief(engine, suite, progress).tools,
    }
    return type(engine.suites[suite].title or suite, (SuiteEnvironment,), members)


def _listed(tools: Sequence[Tool]) -> ListToolsOutput:
    specs = [ToolSpec(name=t.name, description=t.description, input_schema=t.parameters) for t in tools]
    return ListToolsOutput(tools=specs)


def _images(images: Sequence[Image]) -> list[ImageBlock]:
    return [ImageBlock(data=b64encode(image.data).decode(), mimeType=image.media_type) for image in images]
