"""The protocols of a benchmark and of its judge."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, Literal, Protocol

from pytest_dsbench.core.records import (
    Brief,
    Completion,
    EpisodeLimits,
    Figure,
    Progress,
    Result,
    Submission,
    Task,
    Verdict,
)
from pytest_dsbench.core.sandbox import Backend, Layer, Sandbox, SandboxSpec
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.util.slots import Slots


class Judge(Protocol):
    """A model that a suite may consult while grading."""

    @property
    def identity(self) -> str:
        """Changes whenever its verdicts could. It holds no key and no local path."""

    def check(self) -> None:
        """Raise an ``Outage`` if the model cannot be used. Called once, before any task."""

    def highest_cost(self, system: str, user: str) -> float:
        """What ``complete`` could cost, in dollars."""

    def complete(self, system: str, user: str) -> Completion:
        """One whole reply, or an ``Outage``."""


@dataclass(frozen=True)
class Context:
    """What a suite is built from."""

    settings: Settings
    backend: Callable[[], Backend]
    """Chooses the sandbox level on first call, so suites that run no code need none."""
    graders: Slots
    """To be held for all heavy work on the host, or in a grader's sandbox."""
    judge: Judge | None = None


class Suite(Protocol):
    """A benchmark. Constructing one is cheap. ``brief`` and ``grade`` may run in many threads."""

    name: ClassVar[str]
    limits: ClassVar[EpisodeLimits]
    markers: ClassVar[Mapping[str, str]]
    """Every name in a task's ``marks``, with its meaning."""
    breakdowns: ClassVar[Sequence[str]]
    """The tags by which reports split the score."""
    published: ClassVar[Mapping[str, float]]
    """Scores from the benchmark's authors, from 0 to 1, by model."""
    long_running: ClassVar[bool]
    layers: ClassVar[Sequence[Layer]]
    """All that its sandboxes may use."""

    def __init__(self, context: Context) -> None: ...

    def tasks(self) -> Sequence[Task]:
        """Every task, without downloading. Empty if the data folder lacks this suite."""

    def identity(self) -> Mapping[str, str]:
        """What a score depends on: at least ``data`` and ``grader``, and free of local paths."""

    def origin(self) -> Literal["benchmark", "starter", "custom"]:
        """Whether scores on this data are the benchmark's."""

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        """Download and build what grading these tasks needs; with ``inputs``, also what agents need.

        Every process calls it, so it must be quick the second time and safe beside other runs.
        It raises only for what would spoil the whole selection.
        """

    def complete(self, tasks: Sequence[Task], progress: Progress) -> Sequence[str]:
        """After ``prepare``, also get what would be fetched on demand. Gives what is still missing."""

    def workspace(self, task: Task) -> SandboxSpec:
        """The agent's sandbox. It is asked of every task, so it reads no input and never raises.

        A suite that runs no code gives a spec without layers.
        """

    def check(self, task: Task) -> None:
        """Raise an ``Outage`` if no answer could be graded now. It runs where the graders are, before the episode."""

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        """Raises an ``Outage`` if an input is missing or damaged."""

    def reference(self, task: Task) -> Submission: ...

    def grade(self, task: Task, submission: Submission) -> Verdict: ...

    def close(self) -> None: ...

    @staticmethod
    def batch(task: Task) -> int:
        """Tasks with the same number share a costly start, so they are run together. Low numbers go first."""

    @staticmethod
    def figures(results: Sequence[Result]) -> Sequence[Figure]:
        """Further numbers for the summary, from this suite's graded results alone."""
