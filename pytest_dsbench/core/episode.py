"""All that an agent sees. An episode owns its limits, its transcript and its single submission."""

import math
import threading
import time
import weakref
from base64 import b64encode
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Protocol

from pytest_dsbench.core.errors import AgentError, EpisodeOver, Outage, Status, Stopped, ToolError
from pytest_dsbench.core.records import (
    Attempt,
    Brief,
    EpisodeLimits,
    Image,
    Scalar,
    Submission,
    Task,
    Tool,
    Usage,
    Verdict,
)
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.core.tools import checked_arguments
from pytest_dsbench.util.clock import Clock
from pytest_dsbench.util.text import cut_middle, redact, redact_bytes
from pytest_dsbench.util.threads import spawn

MAX_ANSWER_CHARACTERS = 1_000_000
SUBMITTED = "Submitted. The episode is over."
ALREADY_OVER = "error: the episode is over; this call did nothing."
_DEEPEST_RECORD = 20
_LARGEST_KEPT_IMAGE = 2 << 20


class Budget(Protocol):
    """The run's side of an episode, shared by all episodes."""

    def reserve(self, cost: float) -> int:
        """Wait until a request that may cost this much fits under the cap. Gives a number for ``release``."""

    def release(self, reservation: int) -> None: ...

    def spend(self, cost: float | None) -> None: ...

    def stop_reason(self) -> str | None: ...


class MeteredModel(Protocol):
    """The run's model, held to one episode's limits and written to its transcript."""

    @property
    def name(self) -> str: ...

    @property
    def base_url(self) -> str:
        """For a framework's own client. It speaks the provider's protocol, and lasts as long as the episode."""

    @property
    def api_key(self) -> str:
        """A dummy, which works at ``base_url`` alone."""

    def ask(self, prompt: str, *, system: str = "") -> str:
        """One completion."""

    async def aask(self, prompt: str, *, system: str = "") -> str: ...

    def check_last_request(self) -> None:
        """Raises if the server refused the last request that came to ``base_url``."""

    def close(self) -> None: ...


class Episode:
    """One try at one task.

    An agent needs ``task``, ``prompt``, ``instructions``, ``images``, ``tools``, ``call`` and ``model``.
    The rest serves the built-in agents and the runner.
    """

    def __init__(
        self,
        task: Task,
        brief: Brief | Outage,
        sandbox: Sandbox,
        limits: EpisodeLimits,
        budget: Budget | None = None,
        imposed: Mapping[str, Any] | None = None,
        epoch: int = 1,
        model: "Callable[[Episode], MeteredModel] | None" = None,
    ) -> None:
        """``imposed`` are the limits that the user set for the run, which an agent's own do not replace."""
        self._imposed = imposed or {}
        self.task = task
        self.epoch = epoch
        self.clock = Clock()
        self.sandbox = sandbox
        self.limits = replace(limits, **self._imposed)
        self.fatal = ""
        """The message of an outage that must stop the run, even if the agent swallowed it."""
        self.files: dict[str, bytes] = {}
        """To be kept with the task, by name."""
        self.on_new_limits: Callable[[], None] = lambda: None
        self.details: dict[str, Scalar] = dict(brief.details(None)) if isinstance(brief, Brief) else {}
        """Facts for the result and its JUnit properties."""
        self._brief = brief
        # Weakly, because it leads to the suites and their answers. The caller keeps it alive.
        self._budget = weakref.ref(budget) if budget else lambda: None
        self._lock = threading.RLock()
        self._counting = threading.RLock()  # Apart, because requests go on while a tool runs.
        self._open_model = model
        self._model: MeteredModel | None = None
        self._waits = 0
        self._transcript: list[dict[str, Any]] = []
        self._usage: Usage | None = None
        self._tokens = self._turns = self._calls = 0
        self._ending: Submission | Verdict | None = None
        if isinstance(brief, Brief) and brief.prompt:
            self.record("prompt", text=brief.prompt, **_shown(brief.images))

    @property
    def brief(self) -> Brief:
        # A missing input is an error only for agents that look at inputs.
        if isinstance(self._brief, Outage):
            self.abort(self._brief)
            raise self._brief
        return self._brief

    @property
    def prompt(self) -> str:
        return self.brief.prompt

    @property
    def instructions(self) -> str:
        """The suite's system prompt for an agent that uses the tools."""
        return self.brief.instructions.get("tools", "")

    @property
    def model(self) -> MeteredModel:
        if not self._open_model:
            raise AgentError("episode.model needs a model: name one with --dsbench-model", fatal=True)
        with self._counting:
            self._model = self._model or self._open_model(self)
            return self._model

    @property
    def is_waiting(self) -> bool:
        return bool(self._waits)

    @property
    def images(self) -> Sequence[Image]:
        return self.brief.images

    @property
    def tools(self) -> Sequence[Tool]:
        return self.brief.tools

    @property
    def finished(self) -> bool:
        return self._ending is not None

    @property
    def seconds_left(self) -> float:
        return self.limits.seconds + self.clock.starved - self.clock.seconds

    def call(self, tool: str, /, **arguments: object) -> str:
        """Use a tool. Misuse comes back as text that starts with ``error:``."""
        with self._lock, self.clock.current():
            if self.finished:
                return ALREADY_OVER
            self.record("tool_call", name=tool, arguments=arguments)
            output = "error: the episode ended during this call."
            try:
                self.check_time()
                # An agent that does not announce its turns takes one with each call.
                if not self._turns and self._calls >= self.limits.turns:
                    self.fail(Status.TURN_LIMIT, f"no answer within {self.limits.turns} tool calls")
                self._calls += 1
                output = self._run(tool, arguments)
            except ToolError as misuse:
                output = f"error: {misuse}"
            except Outage as outage:
                self.abort(outage)
                raise
            finally:
                output = cut_middle(redact(output), self.limits.tool_output)
                self.record("tool_result", name=tool, text=output)
            return output

    async def acall(self, tool: str, /, **arguments: object) -> str:
        """``call`` for an ``async`` agent. Other episodes go on meanwhile."""
        import asyncio

        return await asyncio.wrap_future(spawn(lambda: self.call(tool, **arguments)))

    def decline(self, tool: str, arguments: Mapping[str, object], why: str) -> str:
        """Record a model's tool call that is not made, with ``why`` as its result."""
        self.record("tool_call", name=tool, arguments=arguments)
        self.record("tool_result", name=tool, text=why)
        return why

    def prefer_limits(self, limits: Mapping[str, Any]) -> None:
        """Replace the suite's defaults with the agent's own."""
        self.limits = replace(self.limits, **{**limits, **self._imposed})
        self.on_new_limits()

    def use_fallback(self) -> None:
        """Replace the brief with its fallback, before the first turn."""
        assert self.brief.fallback
        self._brief = self.brief.fallback
        self.details.update(self._brief.details(None))

    def restate(self, system: str, prompt: str, images: Sequence[Image]) -> None:
        """Have the transcript open with what the model is really given."""
        later = [event for event in self._transcript if event["kind"] not in ("system", "prompt")]
        opening = [{"kind": "system", "time": 0.0, "text": system}] if system else []
        opening.append({"kind": "prompt", "time": 0.0, "text": prompt, **_shown(images)})
        self._transcript = [*_plain(opening), *later]

    def submit(self, submission: Submission) -> None:
        """End the episode with this answer, unless it has ended already."""
        with self._lock:
            if self.finished:
                return
            self.check_time()
            content = submission.content
            if isinstance(content, str) and len(content) > MAX_ANSWER_CHARACTERS:
                self.fail(Status.INVALID, f"the answer is longer than {MAX_ANSWER_CHARACTERS:,} characters")
            safe = redact(content) if isinstance(content, str) else redact_bytes(content)
            self._ending = replace(submission, content=safe)

    def begin_turn(self) -> None:
        """Call before each model request. Raises if there must be none."""
        self.check_time()
        with self._counting:
            if self._turns >= self.limits.turns:
                self.fail(Status.TURN_LIMIT, f"no answer within {self.limits.turns} turns")
            if self._tokens >= self.limits.tokens:
                self.fail(Status.TOKEN_LIMIT, f"no answer within {self.limits.tokens:,} tokens")
            self.check_stop()
            self._turns += 1

    def cancel_turn(self) -> None:
        """Give back a turn that brought no reply."""
        with self._counting:
            self._turns -= 1

    def check_going(self) -> None:
        """Raises if the episode has ended, or the run is ending early."""
        if self.finished:
            raise EpisodeOver(Status.STOPPED, "the episode is over")
        self.check_stop()

    def check_stop(self) -> None:
        """Raises if the run is ending early."""
        if (budget := self._budget()) and (reason := budget.stop_reason()):
            raise Stopped(reason)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Hold off the alarm during a wait that has its own time limit, and may yet be excused."""
        with self._counting:
            self._waits += 1
        try:
            with self.clock.current():
                yield
        finally:
            with self._counting:
                self._waits -= 1

    @contextmanager
    def reserving(self, cost: float) -> Iterator[None]:
        """Around a model request that may cost this much, and the ``spend`` that follows it."""
        if not (budget := self._budget()):
            yield
            return
        with self.clock.paused():
            reservation = budget.reserve(cost)
        try:
            yield
        finally:
            budget.release(reservation)

    def spend(self, usage: Usage) -> None:
        """Count one model reply, also one that came too late."""
        with self._counting:
            self._usage = usage if self._usage is None else self._usage + usage
            self._tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
        if budget := self._budget():
            budget.spend(usage.cost)

    def excuse(self, seconds: float) -> None:
        """Give back time that was lost to something other than the agent, such as a rate limit."""
        self.clock.exclude(seconds)

    def record(self, kind: str, **content: object) -> None:
        """Add an event to the transcript, as plain JSON with no key in it."""
        event = {"kind": kind, "time": round(time.monotonic() - self.clock.started, 3), **content}
        self._transcript.append(_plain(event))

    def fail(self, status: Status, message: str) -> NoReturn:
        """End the episode as the agent's failure."""
        self._end(Verdict(status, message))
        raise EpisodeOver(status, message)

    def time_out(self) -> NoReturn:
        self.fail(Status.TIMEOUT, f"no answer within the episode's {self.limits.seconds:g} seconds")

    def abort(self, outage: Outage) -> None:
        """End the episode as an error. It stays one, whatever the agent does with the exception."""
        if outage.fatal:
            self.fatal = self.fatal or str(outage)
        self._end(Verdict(outage.status, str(outage), reward=None))

    def check_model(self) -> None:
        """After an agent has given up: raises if that was because its model's server refused a request."""
        if self._model and not self.finished:
            self._model.check_last_request()

    def close(self) -> None:
        """Wait for the model's requests that are under way, and take its address away."""
        if self._model:
            self._model.close()

    def attempt(self) -> Attempt:
        """End the episode, if nothing else has, and say what came of it."""
        self.close()
        self._end(Verdict(Status.NO_ANSWER, "the agent ended without an answer"))
        ending = self._ending
        return Attempt(
            submission=ending if isinstance(ending, Submission) else None,
            verdict=ending if isinstance(ending, Verdict) else None,
            transcript=tuple(self._transcript),
            usage=self._usage,
            turns=self._turns or self._calls,
            seconds=self.clock.seconds,
            details=dict(self.details),
            files={name: redact_bytes(data) for name, data in self.files.items()},
        )

    def _end(self, verdict: Verdict) -> None:
        if not self.finished:
            self._ending = replace(verdict, message=redact(verdict.message))

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            self.time_out()

    def _run(self, name: str, arguments: Mapping[str, object]) -> str:
        tools = {tool.name: tool for tool in self.tools}
        if name not in tools:
            raise ToolError(f"there is no tool {name!r}; the tools are {', '.join(tools)}")
        output = tools[name].run(**checked_arguments(tools[name], arguments))
        if isinstance(output, str):
            return output
        self.submit(output)
        return SUBMITTED


Agent = Callable[[Episode], str | Awaitable[str | None] | None]
"""Ends an episode by calling its final tool, or by returning its reply."""


def _shown(images: Sequence[Image]) -> dict[str, list[str]]:
    """A prompt event's fields for its images, which reports show."""
    urls = [
        f"data:{image.media_type};base64,{b64encode(image.data).decode()}" * (len(image.data) <= _LARGEST_KEPT_IMAGE)
        for image in images
    ]
    return {"images": [image.name for image in images], **({"image_urls": urls} if urls else {})}


def _plain(value: object, depth: int = 0) -> Any:
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if depth > _DEEPEST_RECORD:
        return "..."
    if isinstance(value, Mapping):
        return {redact(str(key)): _plain(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, depth + 1) for inner in value]
    return redact(str(value) if isinstance(value, str) else repr(value))
