"""The tasks suite: lists the folders in a data folder's ``tasks/``, briefs an agent on one, and grades its work."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pytest_dsbench.extend import (
    Brief,
    Context,
    DataError,
    EpisodeLimits,
    Layer,
    Outage,
    Progress,
    Result,
    Sandbox,
    SandboxSpec,
    Submission,
    Suite,
    Task,
    Verdict,
)
from pytest_dsbench.suites.tasks.libraries import DEFAULT
from pytest_dsbench.suites.tasks.prompt import PROMPT_VERSION, brief_for

if TYPE_CHECKING:  # Every run constructs this suite, and most have none of its tasks.
    from pytest_dsbench.suites.tasks.folders import TaskFolder
    from pytest_dsbench.suites.tasks.grading import Grading
    from pytest_dsbench.suites.tasks.sandboxes import Sandboxes


class Tasks(Suite):
    name: ClassVar[str] = "tasks"
    title: ClassVar[str] = "Tasks"
    order: ClassVar[int] = 4
    limits: ClassVar[EpisodeLimits] = EpisodeLimits(turns=50, tokens=2_000_000, seconds=3600, tool_output=16_000)
    uses_judge: ClassVar[bool] = True
    layers: ClassVar[Sequence[Layer]] = DEFAULT

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._prepared: set[tuple[Layer, ...]] = set()

    def tasks(self) -> Sequence[Task]:
        return [folder.task for folder in self._folders.values()]

    def origin(self) -> Literal["custom"]:
        return "custom"

    def identity(self) -> Mapping[str, str]:
        from pytest_dsbench.suites.tasks.grading import GRADER_VERSION

        layers = {layer.key for folder in self._folders.values() for layer in self._sandboxes.libraries.layers(folder)}
        grader = f"v{GRADER_VERSION} timeout={self.context.settings.grade_timeout}"
        if self.context.judge:
            grader += f" judge={self.context.judge.identity}"
        return {
            "data": f"custom@{self._digest[:12]}",
            "prompt": f"v{PROMPT_VERSION}",
            "environment": f"python3.11-{sha256(' '.join(sorted(layers)).encode()).hexdigest()[:12]}",
            "grader": grader,
        }

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        folders = [self._folder(task) for task in tasks]
        run_code = [folder for folder in folders if inputs or not folder.expected or "solution" in folder.names]
        needed = dict.fromkeys(map(self._sandboxes.libraries.layers, run_code))
        if self.context.judge and any(not folder.expected for folder in folders):
            needed[DEFAULT] = None  # It opens the files that the judge is shown.
        for layers in needed:
            if layers not in self._prepared:
                self.context.backend().prepare(layers, progress)
                self._prepared.add(layers)

    def workspace(self, task: Task) -> SandboxSpec:
        try:
            return self._sandboxes.for_agent(self._folder(task))
        except (Outage, OSError):  # ``brief`` reports it.
            return SandboxSpec(layers=DEFAULT, has_output=True)

    def limits_for(self, task: Task) -> EpisodeLimits:
        folder = self._folders.get(task.id)
        return folder.declared.episode_limits(self.limits) if folder else self.limits

    def needs_tools(self) -> bool:
        return True

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        folder, libraries = self._folder(task), self._sandboxes.libraries
        about = f"`python` has {libraries.describe(folder)}."
        if not self.context.settings.network:
            about += " There is no network, so nothing can be installed."
        inputs = self._sandboxes.files.inputs(folder)
        return brief_for(folder.prompt(), inputs, sandbox, about, has_recalc=libraries.has_recalc(folder))

    def check(self, task: Task) -> None:
        self._grading.check(self._folder(task))

    def question(self, task: Task) -> str:
        return self._folder(task).prompt()

    def reference(self, task: Task) -> Submission:
        """It is how users try out their tasks, so it finds what would stop an agent there."""
        from pytest_dsbench.suites.tasks.solution import run_solution

        folder = self._folder(task)
        spec, script = self._sandboxes.for_solution(folder), folder.file("solution")
        if not (script or folder.expected):
            raise DataError(f"{folder.path} has no solution.sh or solution.py, so there is no reference to submit")
        submission = run_solution(self.context, spec, script) if script else Submission("")
        if folder.expected and not submission.content:
            return replace(submission, content=folder.expected.text)
        return submission

    def grade(self, task: Task, submission: Submission) -> Verdict:
        return self._grading.grade(self._folder(task), submission)

    def audit(self, task: Task, repeats: int) -> Mapping[str, str]:
        from pytest_dsbench.suites.tasks.audit import audit

        self.check(task)
        return audit(self, self._folder(task), self._sandboxes.files, repeats)

    def write_locks(self, *, upgrade: bool) -> Sequence[Path]:
        own = [folder for folder in self._folders.values() if folder.declared.packages]
        locks = {lock.path: lock for lock in (self._sandboxes.libraries.lock_file(folder) for folder in own)}
        return [lock.write(upgrade=upgrade) for lock in locks.values()]

    @classmethod
    def write_example(cls, folder: Path, name: str | None) -> Path:
        from pytest_dsbench.suites.tasks.example import write_example

        return write_example(folder, name)

    @classmethod
    def breakdowns_for(cls, results: Sequence[Result]) -> Sequence[str]:
        return sorted({tag for result in results for tag in result.tags})

    @cached_property
    def _folders(self) -> Mapping[str, "TaskFolder"]:
        root = self.context.data
        if root is None or not root.is_dir():
            return {}
        from pytest_dsbench.suites.tasks.folders import read_folders

        return read_folders(root)

    @cached_property
    def _sandboxes(self) -> "Sandboxes":
        from pytest_dsbench.suites.tasks.sandboxes import Sandboxes

        return Sandboxes(self.context, self.context.data or self.context.cache)

    @cached_property
    def _grading(self) -> "Grading":
        from pytest_dsbench.suites.tasks.grading import Grading

        return Grading(self.context, self._sandboxes, lambda folder: self.reference(folder.task))

    @cached_property
    def _digest(self) -> str:
        return self._sandboxes.files.digest(self._folders)

    def _folder(self, task: Task) -> "TaskFolder":
        if task.id not in self._folders:
            raise DataError(f"{self.context.data} has no task {task.id}")
        return self._folders[task.id]
