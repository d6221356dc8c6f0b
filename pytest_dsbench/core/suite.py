"""The base class of a benchmark, what it is built from, and the protocol of its judge."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, Protocol

from pytest_dsbench.core.records import (
    Brief,
    Completion,
    EpisodeLimits,
    Image,
    Metric,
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
    """A model that a suite may consult while grading. ``--dsbench-judge`` names it."""

    @property
    def identity(self) -> str:
        """Changes whenever its verdicts could. It holds no key and no local path."""

    def check(self) -> None:
        """Raise an ``Outage`` if the model cannot be used. Called once, before any task."""

    def complete(self, system: str, user: str, images: Sequence[Image] = ()) -> Completion:
        """One whole reply, or an ``Outage``, also if the model takes no images. It counts against the cost cap."""


@dataclass(frozen=True)
class Context:
    """What a suite is built from."""

    settings: Settings
    """The run's ``--dsbench-`` options, with underscores."""
    backend: Callable[[], Backend]
    """Chooses the sandbox backend on first call, so suites that run no code need none."""
    graders: Slots
    """Hold ``graders.take()`` for work in a grader's sandbox, and ``graders.local.take()`` for heavy work here."""
    judge: Judge | None = None
    """The run's judge, if the suite ``uses_judge`` and the user has named one."""
    data: Path | None = None
    """The suite's ``folder`` in the user's ``--dsbench-data`` folder, where it may be missing. Else ``None``."""
    cache: Path = Path()
    """The suite's ``folder`` in the cache, for what it downloads. It may not exist yet."""
    options: Mapping[str, str] = field(default_factory=dict)
    """The suite's ``options``, with the user's values."""
    is_training: bool = False
    """Whether its verdicts are a trainer's rewards, which a policy will exploit, and not a measurement."""


def reference_findings(verdicts: Sequence[Verdict]) -> dict[str, str]:
    """What repeated verdicts on a gold answer say of its task."""
    failures = [verdict.message for verdict in verdicts if not verdict.reward]
    if len(failures) == len(verdicts):
        return {"reference_fails": failures[0]}
    return {"flaky_reference": f"{len(failures)} of {len(verdicts)} runs fail: {failures[0]}"} if failures else {}


class Suite(ABC):
    """A benchmark. Subclass it, and name the class in the entry point group ``pytest_dsbench.suites``.

    Every benchmark run imports and constructs every installed suite, so both must be cheap. ``brief`` and ``grade``
    run in many threads. Raise an ``Outage`` for whatever is not the agent's doing: the task then has no score.

    Example:
        >>> class Sums(Suite):
        ...     name = "sums"
        ...     def tasks(self): return [Task("sums", "sum-1")]
        ...     def identity(self): return {"data": "v1", "grader": "v1"}
        ...     def brief(self, task, sandbox):
        ...         answer = tool("answer", "Submit.", Submission, final=True, content=("string", "The sum."))
        ...         return Brief("What is 2 + 2?", [answer])
        ...     def reference(self, task): return Submission("4")
        ...     def grade(self, task, submission):
        ...         if submission.content == "4":
        ...             return Verdict(Status.PASSED, "right", reward=1.0)
        ...         return Verdict(Status.WRONG_ANSWER, "not the sum")
    """

    name: ClassVar[str]
    """The entry point's name. Node ids, the suite's marker, gates and run folders use it."""
    title: ClassVar[str] = ""
    """The name of its environment in ``dsbench serve``, if that is not ``name``."""
    folder: ClassVar[str] = ""
    """Its folder in a data folder and in the cache, if that is not ``name``. No agent may mount it."""
    order: ClassVar[int] = 100
    """Suites are listed by this, and then by name."""
    options: ClassVar[Mapping[str, str]] = {}
    """The defaults of what ``--dsbench-suite-option`` may set. A resumed run must have the same values."""
    limits: ClassVar[EpisodeLimits] = EpisodeLimits(turns=20, tokens=300_000, seconds=1800, tool_output=8000)
    """An episode's limits, unless the task, the agent or the user sets others."""
    markers: ClassVar[Mapping[str, str]] = {}
    """Every name in a task's ``marks``, with its meaning."""
    breakdowns: ClassVar[Sequence[str]] = ()
    """The tags by which reports split the score. Samples are stratified by the first."""
    published: ClassVar[Mapping[str, float]] = {}
    """Scores from the benchmark's authors, from 0 to 1, by model."""
    long_running: ClassVar[bool] = False
    """Whether its tasks take so long that they should start first."""
    uses_judge: ClassVar[bool] = False
    """Whether ``grade`` consults ``context.judge``."""
    uses_sandbox: ClassVar[bool] = False
    """Whether its tools or its grader run code. A ``workspace`` with layers implies it."""
    layers: ClassVar[Sequence[Layer]] = ()
    """All the pinned packages that its sandboxes may use."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abstractmethod
    def tasks(self) -> Sequence[Task]:
        """Every task, without downloading. Empty if the user's data folder lacks this suite."""

    @abstractmethod
    def identity(self) -> Mapping[str, str]:
        """What a score depends on: at least ``data`` and ``grader``, and free of local paths.

        A run is resumed or merged only while this stays the same.
        """

    @abstractmethod
    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        """The prompt and the tools, one of them final. Raises an ``Outage`` if an input is missing or damaged.

        Args:
            task: One of ``tasks``.
            sandbox: The agent's own, as ``workspace`` describes it. It starts when a tool first uses it.
        """

    @abstractmethod
    def reference(self, task: Task) -> Submission:
        """The gold answer, which ``--agent=reference`` submits."""

    @abstractmethod
    def grade(self, task: Task, submission: Submission) -> Verdict:
        """Judge an answer. The agent's sandbox has ended, and the answer may come from an earlier run's journal."""

    def origin(self) -> Literal["benchmark", "starter", "custom"]:
        """Whether scores on this data are the benchmark's. Only then are ``published`` scores shown beside them."""
        return "custom" if self.context.data else "benchmark"

    def left_out(self) -> Mapping[str, str]:
        """Why each task is gone that the official edition has and the run's edition lacks, by id."""
        return {}

    def annotated(self, task: Task, verdict: Verdict) -> Verdict:
        """The verdict, with what reports should say of its task, such as a known fault. It keeps status and reward.

        It is asked of each verdict that has a reward, also where the agent gave no answer, but never in training.
        """
        return verdict

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        """Download and build what grading these tasks needs; with ``inputs``, also what agents need.

        Every process calls it, so it must be quick the second time and safe beside other runs.
        It raises only for what would spoil the whole selection. The default builds ``layers``.
        """
        if self.layers or self.uses_sandbox:
            self.context.backend().prepare(self.layers, progress)

    def prefetch(self, tasks: Sequence[Task], progress: Progress) -> Sequence[str]:
        """For ``dsbench fetch``: after ``prepare``, get what would be fetched on demand. Gives what is missing."""
        return ()

    def workspace(self, task: Task) -> SandboxSpec:
        """The agent's sandbox. It is asked of every task, so it reads no input and never raises."""
        return SandboxSpec(layers=tuple(self.layers))

    def limits_for(self, task: Task) -> EpisodeLimits:
        """An episode's limits, unless the agent or the user sets others. Like ``workspace``, it never raises."""
        return self.limits

    def needs_tools(self) -> bool:
        """Whether one completion can answer none of its tasks, so that ``mode: direct`` leaves them out."""
        return False

    def check(self, task: Task) -> None:  # noqa: B027
        """Raise an ``Outage`` if no answer could be graded now. It runs where the graders are, before the episode."""

    def question(self, task: Task) -> str:
        """The prompt, as far as it needs no input file. Reports show it beside a gold or replayed answer."""
        return ""

    def recorded_answer(self, line: Mapping[str, Any]) -> tuple[str, str] | None:
        """For ``replay:``, the task id and the reply in a JSON line of the benchmark's own format, else ``None``.

        The line's keys are in lower case. Raises ``ValueError`` if it has that format, but is malformed.
        """
        return None

    def audit(self, task: Task, repeats: int) -> Mapping[str, str]:
        """For ``dsbench audit``: each weakness of a task by its name, with the evidence.

        The default grades the gold answer ``repeats`` times, and an empty one.
        """
        found = reference_findings([self.grade(task, self.reference(task)) for _ in range(repeats)])
        if self.grade(task, Submission("")).reward:
            found["accepts_empty"] = "an empty answer earns a reward"
        return found

    def write_locks(self, *, upgrade: bool) -> Sequence[Path]:
        """For ``dsbench lock``: pin the packages of the user's own tasks in the data folder, and give the files."""
        return ()

    def close(self) -> None:  # noqa: B027
        """End whatever the suite has started."""

    @classmethod
    def write_example(cls, folder: Path, name: str | None) -> Path | None:
        """For ``dsbench new``: add a working task to its ``folder`` of a data folder, and give the task's path.

        It overwrites nothing, and raises ``FileExistsError`` if the name is taken. The default has no example.
        """
        return None

    @classmethod
    def private_paths(cls) -> Sequence[Path]:
        """Where it keeps answers outside of ``folder``. No agent may mount them.

        The default is the class's own package, for a suite from another distribution.
        """
        module = sys.modules[cls.__module__]
        if not module.__file__ or cls.__module__.startswith("pytest_dsbench."):
            return ()
        file = Path(module.__file__)
        return [file.parent if module.__package__ else file]

    @staticmethod
    def batch(task: Task) -> int:
        """Tasks with the same number share a costly start, so they are run together. Low numbers go first."""
        return 0

    @staticmethod
    def metrics(results: Sequence[Result]) -> Sequence[Metric]:
        """Further numbers for the summary, from this suite's graded results alone."""
        return ()

    @classmethod
    def breakdowns_for(cls, results: Sequence[Result]) -> Sequence[str]:
        """``breakdowns``, unless the tags depend on the user's data."""
        return cls.breakdowns
