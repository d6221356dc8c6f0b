"""One client's episode, run off the event loop and within the server's capacity."""

import asyncio
from collections.abc import Mapping
from concurrent.futures import Future, wait
from contextlib import ExitStack
from functools import partial
from typing import Any, Literal

from pytest_dsbench.core.episode import MAX_ANSWER_CHARACTERS, Episode
from pytest_dsbench.core.errors import EpisodeOver, Outage, SandboxError, Stopped, ToolError
from pytest_dsbench.core.metering import LAST_TURN
from pytest_dsbench.core.records import Result, Task, ToolOutput
from pytest_dsbench.core.tools import checked_arguments, is_path
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.pools import PooledSandbox
from pytest_dsbench.engine.run import Run
from pytest_dsbench.engine.runner import Batch, attempt_of
from pytest_dsbench.engine.tool_environments import GIVE_UP
from pytest_dsbench.util.threads import spawn


class Refusal(Exception):
    """A call that did nothing. ``reason`` is the protocol's word for why."""

    def __init__(self, reason: Literal["not_found", "input_validation", "episode_finished"], message: str) -> None:
        super().__init__(message)
        self.reason = reason


class Capacity:
    """What all sessions share."""

    def __init__(self, engine: Engine, *, max_wait: float) -> None:
        self.run = Run(engine)
        self._sandboxes = engine.pools.sandboxes
        self._max_wait = max_wait

    async def take_sandbox(self, episode: Episode) -> None:
        assert isinstance(episode.sandbox, PooledSandbox)
        try:
            async with asyncio.timeout(self._max_wait):
                await asyncio.wrap_future(episode.sandbox.reserve())
        except TimeoutError:
            raise SandboxError(
                f"all {self._sandboxes.size} sandboxes stayed in use for {self._max_wait:g} seconds. "
                "Run fewer episodes at once, or raise --max-sandboxes or --max-wait."
            ) from None


class Session:
    """Starts to open its episode when it is made. Calls run one at a time, in the order of their arrival."""

    def __init__(self, task: Task, capacity: Capacity) -> None:
        self._runner, self._entry = Batch(capacity.run.engine, capacity.run), Entry(task)
        self._capacity = capacity
        self._stack = ExitStack()
        self._opening = spawn(self._open)
        self._command: Future[ToolOutput] | None = None
        self._turn = asyncio.Lock()
        self._pending: set[asyncio.Task[Any]] = set()
        self._calls = 0
        self._has_sandbox = False
        self._freeing: asyncio.Task[None] | None = None

    async def episode(self) -> Episode:
        return await asyncio.shield(asyncio.wrap_future(self._opening))

    async def call(self, tool: str, arguments: Mapping[str, object]) -> tuple[ToolOutput, Result | None]:
        """The tool's output, and the result if the episode is now over. Raises ``Refusal`` or ``Outage``."""
        work = asyncio.create_task(self._call(tool, arguments))
        self._pending.add(work)
        await asyncio.wait([work])
        self._pending.remove(work)
        if work.cancelled():
            raise Stopped("the session was ended during this call")
        return work.result()

    async def close(self) -> None:
        """Stop whatever is running or waiting, and free the sandbox."""
        for work in self._pending:
            work.cancel()
        await self._free()

    def _open(self) -> Episode:
        self._runner.engine.prepare([self._entry.task])
        return self._stack.enter_context(self._runner.episode(self._entry))

    async def _call(self, tool: str, arguments: Mapping[str, object]) -> tuple[ToolOutput, Result | None]:
        async with self._turn:
            episode = await self.episode()
            if episode.finished:
                raise Refusal("episode_finished", "the episode is over, so this call did nothing")
            try:
                output = await self._use(episode, tool, arguments)
            except Refusal:
                raise
            except Exception as trouble:
                # Nothing that follows an outage may earn a reward.
                episode.abort(Stopped(str(trouble)))
                await self._free()
                raise
            if not episode.finished:
                is_last = episode.calls + 1 == episode.limits.turns
                return ToolOutput(f"{output.text}\n\n{LAST_TURN}", output.images) if is_last else output, None
            await self._free()
            grading = spawn(partial(self._runner.grade, self._entry, attempt_of(episode)))
            return output, await asyncio.wrap_future(grading)

    async def _use(self, episode: Episode, tool: str, arguments: Mapping[str, object]) -> ToolOutput:
        if tool == GIVE_UP:
            return self._give_up(episode, arguments.get("calls"))
        self._calls += 1
        refusal = _refusal(episode, tool, arguments)
        if not refusal and _too_long(episode, tool, arguments):
            raise Refusal("input_validation", f"an answer may have at most {MAX_ANSWER_CHARACTERS:,} characters")
        if not (refusal or self._has_sandbox) and _needs_sandbox(episode, tool):
            await self._capacity.take_sandbox(episode)
            self._has_sandbox = True
        # The episode sees a malformed call too, because it uses up a turn, as it does under pytest.
        self._command = spawn(lambda: _call_tool(episode, tool, arguments))
        output = await asyncio.wrap_future(self._command)
        if refusal and not episode.finished:
            raise Refusal(refusal, output.text.removeprefix("error: "))
        return output

    def _give_up(self, episode: Episode, calls: object) -> ToolOutput:
        """``calls`` is how many the client has made. One that never arrived may have been the answer."""
        if isinstance(calls, int) and calls > self._calls:
            raise Outage(f"only {self._calls} of the client's {calls} calls arrived")
        attempt_of(episode)
        return ToolOutput("The episode is over: it has no answer.")

    async def _free(self) -> None:
        self._freeing = self._freeing or asyncio.create_task(self._free_once())
        await asyncio.shield(self._freeing)

    async def _free_once(self) -> None:
        if not self._has_sandbox:
            self._opening.add_done_callback(lambda _: self._stack.close())
            return
        await asyncio.wrap_future(spawn(self._end_sandbox))

    def _end_sandbox(self) -> None:
        # Closing interrupts a command. It is repeated because the sandbox may still have been starting.
        while self._command and not self._command.done():
            self._opening.result().sandbox.close()
            wait([self._command], timeout=1)
        self._stack.close()


def _call_tool(episode: Episode, tool: str, arguments: Mapping[str, object]) -> ToolOutput:
    try:
        return episode.call_with_images(tool, **arguments)
    except EpisodeOver as limit:
        return ToolOutput(f"The episode is over: {limit}.")


def _refusal(
    episode: Episode, name: str, arguments: Mapping[str, object]
) -> Literal["not_found", "input_validation"] | None:
    tools = {tool.name: tool for tool in episode.tools}
    if name not in tools:
        return "not_found"
    try:
        checked_arguments(tools[name], arguments)
    except ToolError:
        return "input_validation"
    return None


def _is_final(episode: Episode, name: str) -> bool:
    return any(tool.final and tool.name == name for tool in episode.tools)


def _needs_sandbox(episode: Episode, tool: str) -> bool:
    """A final tool needs none, unless the answer is a file in it."""
    return not any(known.final and known.name == tool and not is_path(known) for known in episode.tools)


def _too_long(episode: Episode, tool: str, arguments: Mapping[str, object]) -> bool:
    return _is_final(episode, tool) and any(len(str(value)) > MAX_ANSWER_CHARACTERS for value in arguments.values())
