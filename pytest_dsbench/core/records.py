"""The records that pass between the parts."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

from pytest_dsbench.core.errors import Status

Scalar = str | int | float | bool
Step = Mapping[str, Any]
"""A line of an episode's journal: a paid reply, or the result of a tool that one called."""
PART = "part."
"""Starts the name of a verdict's detail that is one part of its reward, from 0 to 1. Reports list these."""
Progress = Callable[[str], None]
"""Shows the user one line about slow set-up work."""


@dataclass(frozen=True)
class Task:
    """What anyone may know of a task. It never holds an answer.

    Attributes:
        suite: The name of its suite.
        id: Unique, and fit to be a folder's name.
        tags: Facts that its result keeps, and that reports can split the score by.
        marks: The pytest markers of its item.
        group: Tasks of one group are not independent: sibling problems, or one challenge's questions.
        keywords: Further words by which ``-k`` selects it.

    Example:
        >>> [task.id for task in bench.tasks() if task.tags.get("library") == "Pandas"]
    """

    suite: str
    id: str
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    marks: tuple[str, ...] = ()
    group: str = ""
    keywords: tuple[str, ...] = ()


@dataclass(frozen=True)
class Submission:
    """An agent's answer: text or the bytes of a file, and the files that it left in ``output/``."""

    content: str | bytes
    is_reply: bool = False
    """True for free text in which the answer must still be found, False for a final tool's argument."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False, hash=False)
    """By their paths in ``output/``. Only a ``SandboxSpec`` that ``has_output`` gives any."""


@dataclass(frozen=True)
class Tool:
    """``run`` returns text or a ``ToolOutput`` for the agent, or a ``Submission`` that ends the episode."""

    name: str
    description: str
    parameters: Mapping[str, Any]
    """The JSON Schema of the arguments."""
    run: Callable[..., str | ToolOutput | Submission] = field(repr=False)
    final: bool = False


@dataclass(frozen=True)
class Image:
    name: str
    media_type: str
    data: bytes = field(repr=False)


@dataclass(frozen=True)
class ToolOutput:
    """What a tool gives an agent.

    Attributes:
        text: What ``Episode.call`` returns.
        images: The pictures that go with it, each with a ``name``, a ``media_type`` and its ``data``.
    """

    text: str
    images: tuple[Image, ...] = ()


@dataclass(frozen=True)
class Brief:
    """All that a suite tells an agent about one task.

    One tool must be final. Its first argument is the answer or, if it has ``path`` in its name, the answer's file.

    Example:
        >>> Brief("What is 2 + 2?", [answer], instructions={"tools": "Call answer.", "direct": "Reply with a number."})
    """

    prompt: str
    tools: Sequence[Tool] = ()
    images: Sequence[Image] = ()
    instructions: Mapping[str, str] = field(default_factory=dict)
    """System prompts by mode: ``tools``, and ``direct`` where one completion can answer the task."""
    fit: Callable[[int], str] | None = None
    """Gives the prompt in at most that many characters, where part of it can be shortened."""
    details: Callable[[int | None], Mapping[str, Scalar]] = lambda limit: {}
    """Facts for the result, such as what the prompt lacks, if it is ``fit(limit)``; or for ``None``, as it stands."""
    fallback: Brief | None = None
    """The same task for a model that this brief does not suit."""
    question: str = ""
    """The prompt's end, if all before it is the same for the task's whole group. Providers are asked to cache that."""


@dataclass(frozen=True)
class EpisodeLimits:
    turns: int
    tokens: int
    seconds: float
    tool_output: int
    """Characters of one tool result."""

    def describe(self) -> str:
        """Tells an agent its limits. It is the same for every turn and task, so that providers can cache it."""
        return (
            f"Your limits for this task are {self.turns:,} turn{'' if self.turns == 1 else 's'}, "
            f"{self.tokens:,} tokens (the input and output of all turns together) "
            f"and {self.seconds:,.10g} seconds for running commands and code, which your own replies do not use up. "
            "An answer that is not handed in within them earns nothing."
        )


@dataclass(frozen=True)
class Usage:
    """What model calls consumed. ``None`` is unknown, and makes any sum unknown."""

    input_tokens: int | None = None
    cached_tokens: int | None = None
    output_tokens: int | None = None
    reasoning_tokens: int | None = None
    cost: float | None = None

    def __add__(self, other: Usage) -> Usage:
        pairs = ((getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return Usage(*(None if a is None or b is None else a + b for a, b in pairs))


@dataclass(frozen=True)
class Verdict:
    """A grader's word on one submission.

    ``reward`` runs from 0 to 1. It is above 0 for a pass, and ``None`` exactly for errors.

    Example:
        >>> Verdict(Status.PASSED, "within the tolerance", reward=1.0, details={"error": 0.002})
    """

    status: Status
    message: str
    reward: float | None = 0.0
    details: Mapping[str, Scalar] = field(default_factory=dict)
    """Further JUnit properties."""
    log: str = ""
    judge_usage: Usage | None = None
    picture: str = field(default="", repr=False)
    """What a plotting answer drew: a PNG file in base64."""


@dataclass(frozen=True)
class Attempt:
    """A finished episode, not yet graded: it has a submission, or a verdict that says why not."""

    submission: Submission | None
    verdict: Verdict | None
    transcript: Sequence[Mapping[str, Any]] = ()
    usage: Usage | None = None
    turns: int = 0
    seconds: float = 0.0
    details: Mapping[str, Scalar] = field(default_factory=dict)
    """Facts about the episode that its result keeps."""
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)
    """Those of the agent's that are kept with the task, by name."""
    model_seconds: float = 0.0


@dataclass(frozen=True)
class Result:
    """How one try at a task ended. It is one line of ``results.jsonl``.

    Attributes:
        suite: The suite's name.
        task: The task's id.
        status: Such as ``passed`` or ``api_error``. Its ``outcome`` is ``pass``, ``failure`` or ``error``.
        reward: From 0 to 1, or ``None`` for an error, which is no wrong answer and must not count as one.
        message: One line that says why. It may quote the gold answer.
        epoch: Which try this is, from 1.
        group: Tasks of one group are not independent.
        tags: The task's.
        details: Further facts from the episode and the grader.
        usage: The agent's tokens and cost, if a model was counted.
        judge_usage: The judge's.
        turns: Model replies, or tool calls for an agent with no counted model.
        agent_seconds: The time of the episode's commands and of the agent's own code.
        grade_seconds: The grader's.
        model_seconds: The time spent waiting for a model, which the episode's limit does not count.

    Example:
        >>> rewards = [result.reward for result in results if result.reward is not None]
    """

    suite: str
    task: str
    status: Status
    reward: float | None
    message: str
    epoch: int = 1
    group: str = ""
    tags: Mapping[str, str] = field(default_factory=dict)
    details: Mapping[str, Scalar] = field(default_factory=dict)
    usage: Usage | None = None
    judge_usage: Usage | None = None
    turns: int = 0
    agent_seconds: float = 0.0
    grade_seconds: float = 0.0
    model_seconds: float = 0.0

    @property
    def name(self) -> str:
        return item_name(self.task, self.epoch)

    @property
    def seconds(self) -> float:
        return self.agent_seconds + self.model_seconds + self.grade_seconds

    def to_json(self) -> dict[str, Any]:
        return {**asdict(self), "status": self.status.value}


def item_name(task_id: str, epoch: int) -> str:
    return task_id if epoch == 1 else f"{task_id}@{epoch}"


@dataclass(frozen=True)
class Metric:
    """A number that a suite reports beside its score. People see ``label`` and ``text``; JUnit has ``value``."""

    key: str
    """Follows ``<suite>.`` in JUnit."""
    label: str
    value: float
    text: str


@dataclass(frozen=True)
class Completion:
    text: str
    usage: Usage
