"""All that an agent sees. An episode has a prompt, tools and a single submission."""

import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, Protocol

from pytest_dsbench.core.errors import AgentError, Outage, Status, ToolError
from pytest_dsbench.core.metering import Metered, RunHandle
from pytest_dsbench.core.records import (
    Brief,
    EpisodeLimits,
    Image,
    Scalar,
    Submission,
    Task,
    Tool,
    ToolOutput,
)
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.core.tools import checked_arguments
from pytest_dsbench.core.transcript import Transcript
from pytest_dsbench.util.secrets import hide_keys, redact
from pytest_dsbench.util.text import cut_middle
from pytest_dsbench.util.threads import spawn

MAX_ANSWER_CHARACTERS = 1_000_000
MAX_IMAGE_BYTES = 64 << 20
"""Of all the images that one episode's tools show, which its transcript keeps."""
SUBMITTED = "Submitted. The episode is over."
ALREADY_OVER = "error: the episode is over; this call did nothing."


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
        """One completion without its reasoning. It counts as a turn, and a truncated one ends the episode.

        Args:
            prompt: The user's message.
            system: The system prompt, if any.

        Example:
            >>> episode.model.ask(episode.prompt, system="Be brief.")
        """

    async def aask(self, prompt: str, *, system: str = "") -> str:
        """``ask`` for an ``async`` agent."""

    def check_last_request(self) -> None:
        """Raises if the server refused the last request that came to ``base_url``."""

    def close(self) -> None: ...


class Episode(Metered):
    """One try at one task. An agent is a function that takes one, and calls its final tool or returns a reply.

    Attributes:
        task: The task's id, suite and tags.
        epoch: Which try at the task this is, from 1.

    Example:
        >>> def agent(episode):
        ...     files = episode.call("bash", command="ls input")
        ...     return episode.model.ask(f"{episode.prompt}\\n\\nThe files are:\\n{files}")
    """

    def __init__(
        self,
        task: Task,
        brief: Brief | Outage,
        sandbox: Sandbox,
        limits: EpisodeLimits,
        run: RunHandle | None = None,
        overrides: Mapping[str, Any] | None = None,
        epoch: int = 1,
        *,
        driven: bool = False,
    ) -> None:
        """The clock of a ``driven`` episode runs only during its calls, and not while a trainer thinks of the next."""
        super().__init__(limits, run, overrides or {})
        self.task = task
        self.epoch = epoch
        self.sandbox = sandbox
        self.metered_model: MeteredModel | None = None
        self.transcript = Transcript(self.clock.started)
        self.calls = 0
        self.is_in_call = False
        self.cpu_seconds = 0.0
        """What a Python agent's own code has computed."""
        self.idle_seconds = 0.0
        """What a Python agent has waited outside its tools and ``model``, such as for a client of its own."""
        self.files: dict[str, bytes] = {}
        """To be kept with the task, by name."""
        self.details: dict[str, Scalar] = dict(brief.details(None)) if isinstance(brief, Brief) else {}
        """Facts for the result and its JUnit properties."""
        self._brief = brief
        self._driven = driven
        self._image_bytes = 0
        self._lock = threading.RLock()
        if isinstance(brief, Brief) and brief.prompt:
            self.transcript.set_opening("", brief.prompt, brief.images)
        if driven:
            self.clock.pause()

    @property
    def brief(self) -> Brief:
        # A missing input is an error only for agents that look at inputs.
        if isinstance(self._brief, Outage):
            self.abort(self._brief)
            raise self._brief
        return self._brief

    @brief.setter
    def brief(self, brief: Brief) -> None:
        self._brief = brief
        self.details.update(brief.details(None))

    @property
    def prompt(self) -> str:
        """The task, as a model should be given it."""
        return self.brief.prompt

    @property
    def instructions(self) -> str:
        """The suite's system prompt for an agent that uses the tools, and the episode's limits."""
        return "\n".join(filter(None, [self.brief.instructions.get("tools"), self.limits.describe()]))

    @property
    def model(self) -> MeteredModel:
        """The model that ``--dsbench-model`` names. Its turns, tokens and cost are counted."""
        if not self.metered_model:
            raise AgentError("episode.model needs a model: name one with --dsbench-model", fatal=True)
        return self.metered_model

    @property
    def images(self) -> Sequence[Image]:
        """The pictures that go with the prompt, each with a ``name``, a ``media_type`` and its ``data``."""
        return self.brief.images

    @property
    def tools(self) -> Sequence[Tool]:
        """Each has a ``name``, a ``description`` and ``parameters`` in JSON Schema. The ``final`` one submits."""
        return self.brief.tools

    def call(self, tool: str, /, **arguments: object) -> str:
        """Use a tool.

        Args:
            tool: The name of one of ``tools``.
            arguments: As its ``parameters`` describe them.

        Returns:
            The tool's output. Misuse comes back as text that starts with ``error:``.

        Raises:
            EpisodeOver: The episode has reached a limit. Let it pass.
            Outage: The sandbox or an input is broken. The task is an error even if this is caught.

        Example:
            >>> episode.call("bash", command="python -c 'print(6 * 7)'")
        """
        return self.call_with_images(tool, **arguments).text

    def call_with_images(self, tool: str, /, **arguments: object) -> ToolOutput:
        """``call``, for an agent whose model takes images. The result has ``text`` and ``images``.

        Args:
            tool: The name of one of ``tools``.
            arguments: As its ``parameters`` describe them.

        Example:
            >>> [chart] = episode.call_with_images("view", path="chart.png").images
        """
        with self._lock, self.in_call():
            if self.finished:
                return ToolOutput(ALREADY_OVER)
            self.record("tool_call", name=tool, arguments=arguments)
            output = ToolOutput("error: the episode ended during this call.")
            try:
                self.check_time()
                # An agent that does not announce its turns takes one with each call.
                if not self.turns and self.calls >= self.limits.turns:
                    self.fail(Status.TURN_LIMIT, f"no answer within {self.limits.turns} tool calls")
                self.calls += 1
                output = self._use(tool, arguments)
            except ToolError as misuse:
                output = ToolOutput(f"error: {misuse}")
            except Outage as outage:
                self.abort(outage)
                raise
            except Exception as bug:
                broken = Outage(f"the tool {tool} raised {bug!r}")
                self.abort(broken)
                raise broken from None  # Its traceback leads to the suite and its answers.
            finally:
                # Masked before it is cut, so that no half of a key is left.
                recorded = cut_middle(redact(output.text), self.limits.tool_output)
                self.transcript.add_result(tool, ToolOutput(recorded, output.images))
            return ToolOutput(cut_middle(hide_keys(output.text), self.limits.tool_output), output.images)

    async def acall(self, tool: str, /, **arguments: object) -> str:
        """``call`` for an ``async`` agent. Other episodes go on meanwhile."""
        return (await self.acall_with_images(tool, **arguments)).text

    async def acall_with_images(self, tool: str, /, **arguments: object) -> ToolOutput:
        """``call_with_images`` for an ``async`` agent."""
        import asyncio

        return await asyncio.wrap_future(spawn(lambda: self.call_with_images(tool, **arguments)))

    def submit(self, submission: Submission) -> None:
        """End the episode with this answer and the files in ``output/``, unless it has ended already."""
        try:
            self._submit(submission)
        except ToolError as problem:
            self.fail(Status.INVALID, str(problem))

    def record(self, kind: str, **content: object) -> None:
        """Add an event to the transcript, as plain JSON with no key in it."""
        self.transcript.add(kind, content)

    def _submit(self, submission: Submission) -> None:
        """Raises ``ToolError`` if the files cannot be taken, which an agent that called a tool can still put right."""
        with self._lock:
            if self.finished:
                return
            self.check_time()
            content = submission.content
            if isinstance(content, str) and len(content) > MAX_ANSWER_CHARACTERS:
                self.fail(Status.INVALID, f"the answer is longer than {MAX_ANSWER_CHARACTERS:,} characters")
            with self.clock.paused():
                files, skipped = self.sandbox.outputs()
            if skipped:
                self.record("note", text=f"not handed in from output/, as no regular files: {', '.join(skipped[:20])}")
            self.ending = replace(submission, files=files) if files else submission

    @contextmanager
    def in_call(self) -> Iterator[None]:
        # Around a tool or a command, all of whose time counts. Without a docstring, it stays out of the manual.
        if self._driven:
            self.clock.resume()
        was_in_call, self.is_in_call = self.is_in_call, True
        try:
            with self.clock.current():
                yield
        finally:
            self.is_in_call = was_in_call
            if self._driven:
                self.clock.pause()

    def _use(self, name: str, arguments: Mapping[str, object]) -> ToolOutput:
        tools = {tool.name: tool for tool in self.tools}
        if name not in tools:
            raise ToolError(f"there is no tool {name!r}; the tools are {', '.join(tools)}")
        output = tools[name].run(**checked_arguments(tools[name], arguments))
        if isinstance(output, str):
            return ToolOutput(output)
        if isinstance(output, ToolOutput):
            self._image_bytes += sum(len(image.data) for image in output.images)
            if output.images and self._image_bytes > MAX_IMAGE_BYTES:
                raise ToolError(f"this episode has used up its {MAX_IMAGE_BYTES >> 20} MB of images")
            return output
        self._submit(output)
        return ToolOutput(SUBMITTED)
