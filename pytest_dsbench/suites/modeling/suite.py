"""The modeling suite: lists competitions, briefs an agent on one, and scores its submission."""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from pytest_dsbench.extend import (
    Brief,
    Context,
    DataError,
    Declarations,
    EpisodeLimits,
    Layer,
    Limits,
    LockFile,
    Metric,
    Outage,
    Progress,
    Result,
    Sandbox,
    SandboxSpec,
    Submission,
    Suite,
    Task,
    Verdict,
    added_layers,
    bash_tool,
    data_folder,
    digest_of,
    file_tools,
    read_text,
    requirements_in,
    tool,
)
from pytest_dsbench.extend.libraries import BASE, PACKAGES, check_system_libraries
from pytest_dsbench.suites.modeling import editions, grading, seals, source
from pytest_dsbench.suites.modeling.competitions import SUITE, Competition, benchmark
from pytest_dsbench.suites.modeling.files import TEST, Files, checksum, competitions_in, files_of
from pytest_dsbench.suites.modeling.grading import MAX_SUBMISSION_BYTES
from pytest_dsbench.suites.modeling.splits import Split, Splits

if TYPE_CHECKING:
    from pytest_dsbench.suites.modeling.scoring import Answers

GRADER_VERSION = 2
"""Raise it with any change that can alter a verdict."""
LIMITS = Limits(seconds=900, cpus=2, memory_mb=2048, disk_mb=2048, processes=256)

_INSTRUCTIONS = {
    "tools": (
        "You are a data scientist in a prediction competition. Use the tools to study the data, train a model and "
        "write its predictions to a CSV file. Check the file, then call answer once with its path."
    )
}


class Modeling(Suite):
    name: ClassVar[str] = SUITE
    title: ClassVar[str] = "DSBenchModeling"
    folder: ClassVar[str] = "data_modeling"
    order: ClassVar[int] = 3
    limits: ClassVar[EpisodeLimits] = EpisodeLimits(turns=50, tokens=2_000_000, seconds=7200, tool_output=16_000)
    breakdowns: ClassVar[Sequence[str]] = ("metric",)
    published: ClassVar[Mapping[str, float]] = {
        "AutoGen with GPT-4": 0.4552,
        "AutoGen with GPT-4o": 0.3474,
        "Code Interpreter with GPT-3.5": 0.0652,
    }
    long_running: ClassVar[bool] = True
    layers: ClassVar[Sequence[Layer]] = (BASE,)

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        data = data_folder(context.settings)
        self._kind, self._root = data.kind, data.root / self.folder
        self._packages = requirements_in(context.settings.packages)
        self._download_problem = ""
        self._environments: dict[tuple[str, ...], tuple[Layer, ...]] = {}
        """By the packages that a task declares."""
        self._ready: set[tuple[Layer, ...]] = set()
        self._without_leak: set[str] = set()
        self._is_verified = context.settings.edition == "verified"

    def tasks(self) -> Sequence[Task]:
        return [competition.task for competition in self._competitions.values()]

    def origin(self) -> Literal["benchmark", "starter", "custom"]:
        if self._kind == "starter":
            return "starter"
        if self._kind == "cache":
            return "benchmark"
        if self._competitions != benchmark():
            return "custom"
        sums = ((self._checksums[name], known.answers_crc) for name, known in benchmark().items())
        return "custom" if any(found and pin and found != pin for found, pin in sums) else "benchmark"

    def identity(self) -> Mapping[str, str]:
        if self.origin() == "benchmark":
            data = f"{source.REPOSITORY}@{source.REVISION[:8]}"
        else:
            data = f"{self.origin()}@{self._digest()[:12]}"
        environments = [self._layers(task) for task in self.tasks() if self._declared(task).packages]
        if not environments or len(environments) < len(self._competitions):
            environments.append(self._usual_layers)
        locks = sha256("".join(layer.key for layers in environments for layer in layers).encode()).hexdigest()
        identity = {"data": data, "environment": f"python3.11-{locks[:12]}", "grader": f"v{GRADER_VERSION}"}
        if self._inputs_digest:
            identity["inputs"] = self._inputs_digest[:12]
        if self._is_verified and not all(competition.folder for competition in self._competitions.values()):
            identity["edition"] = editions.verified_identity()
        if self._packages:
            added = "\n".join(layer.lock for layers in environments for layer in layers[1:])
            pins = dict.fromkeys(re.findall(r"^\S+==\S+", added, re.MULTILINE))
            identity["packages"] = " ".join(pins or self._packages)
        return identity

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        if self._kind == "cache":
            # A new split's answers come out of the old inputs.
            wanted = {self._source_files(task): inputs or self._is_split_anew(task) for task in tasks}
            try:
                source.fetch(self._root, wanted, progress)
            except DataError as problem:
                if not any(source.is_fetched(files, inputs=given) for files, given in wanted.items()):
                    raise
                self._download_problem = f" {problem}"
                progress(f"modeling tasks that are not in the cache will be errors. {problem}")
        for task in filter(self._is_split_anew, tasks):
            with suppress(DataError):  # It is that task's error alone.
                self._splits.made(self._competition(task), progress)
        for layers in map(self._layers, tasks if inputs else ()):
            if layers not in self._ready:
                backend = self.context.backend()
                backend.prepare(layers, progress)
                check_system_libraries(backend, layers)
                self._ready.add(layers)

    def prefetch(self, tasks: Sequence[Task], progress: Progress) -> Sequence[str]:
        needed = [(files.answers, files.inputs / TEST) for files in map(self._source_files, tasks)]
        gaps = [f"{path} is missing" for paths in needed for path in paths if not path.is_file()]
        for task, paths in zip(tasks, needed, strict=True):
            try:
                if all(path.is_file() for path in paths):
                    self._split(task)
            except DataError as problem:
                gaps.append(str(problem))
        return gaps

    def workspace(self, task: Task) -> SandboxSpec:
        spec = SandboxSpec(layers=(BASE,), limits=self._declared(task).sandbox_limits(LIMITS))
        with suppress(Outage):  # ``prepare`` and ``brief`` report it.
            spec = replace(spec, inputs=self._files(task).input_files(), layers=self._layers(task))
        return spec

    def limits_for(self, task: Task) -> EpisodeLimits:
        return self._declared(task).episode_limits(self.limits)

    def needs_tools(self) -> bool:
        return True

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        from pytest_dsbench.suites.modeling.prompt import write_prompt

        competition, files = self._competition(task), self._files(task)
        with self.context.graders.local.take(SUITE):  # Large tables take seconds, and up to a gigabyte.
            rows, split = len(self._checked_answers(task)), self._split(task)
            prompt = write_prompt(competition, files, rows, sandbox.limits, split.note if split else "")
        network = "" if self.context.settings.network else " There is no network, so nothing can be installed."
        packages = (*(competition.declared.packages or PACKAGES), *self._packages)
        bash = bash_tool(sandbox, f"`python` has {', '.join(packages)}.{network}")
        answer = tool(
            "answer",
            "Hand in your predictions. This ends the episode, and you will not see the score.",
            lambda path_to_submission: Submission(sandbox.read(path_to_submission, MAX_SUBMISSION_BYTES)),
            final=True,
            path_to_submission=("string", "The path of the CSV file."),
        )
        return Brief(prompt, (bash, *file_tools(sandbox), answer), instructions=_INSTRUCTIONS)

    def question(self, task: Task) -> str:
        """The competition's own text, without what the prompt says of the input files."""
        text = self._files(task).text
        return read_text(text) if text else self._competition(task).description

    def reference(self, task: Task) -> Submission:
        """It is how users try out their own tasks, so it finds what would stop an agent there."""
        self._require_answers(task)
        if self._competition(task).folder:
            with self.context.graders.local.take(SUITE):
                self._checked_answers(task)
        return Submission(self._files(task).answers.read_bytes())

    def grade(self, task: Task, submission: Submission) -> Verdict:
        with self.context.graders.local.take(SUITE):
            competition, answers, split = self._competition(task), self._answers(task), self._split(task)
            if split:
                competition = replace(competition, baseline=split.baseline)
            return grading.grade(competition, answers, submission)

    def annotated(self, task: Task, verdict: Verdict) -> Verdict:
        if repair := editions.repairs().get(task.id):
            add_note = editions.with_repair if self._is_verified else editions.with_known_fault
            verdict = add_note(verdict, repair)
        script_score = editions.script_scores(self.context.settings.edition).get(task.id)
        if script_score is None or checksum(self._source_files(task).answers) != benchmark()[task.id].answers_crc:
            return verdict
        return editions.with_script_score(verdict, benchmark()[task.id], script_score)

    def write_locks(self, *, upgrade: bool) -> Sequence[Path]:
        locks = {lock.path: lock for lock in map(self._lock_file, self.tasks()) if lock}
        return [lock.write(upgrade=upgrade) for lock in locks.values()]

    @classmethod
    def breakdowns_for(cls, results: Sequence[Result]) -> Sequence[str]:
        """A user's own tags too."""
        found = {tag for result in results for tag in result.tags}
        return [*cls.breakdowns, *sorted(found - {*cls.breakdowns})]

    @classmethod
    def write_example(cls, folder: Path, name: str | None) -> Path:
        from pytest_dsbench.suites.modeling.example import write_example

        return write_example(folder, name)

    @staticmethod
    def metrics(results: Sequence[Result]) -> Sequence[Metric]:
        return [*grading.figures(results), *editions.script_figures(results)]

    @cached_property
    def _competitions(self) -> Mapping[str, Competition]:
        return benchmark() if self._kind == "cache" else competitions_in(self._root)

    @cached_property
    def _checksums(self) -> Mapping[str, str]:
        return {name: checksum(files_of(self._root, known).answers) for name, known in self._competitions.items()}

    @cached_property
    def _usual_layers(self) -> tuple[Layer, ...]:
        return (BASE, *added_layers(BASE, self._packages))

    @cached_property
    def _inputs_digest(self) -> str:
        """Task by task, so that a change to one has only that one read again. Empty for an unchanged download."""
        parts = []
        for name, competition in sorted(self._competitions.items()):
            files = files_of(self._root, competition)
            digests = seals.changes(self._root, files) if self._kind == "cache" else [digest_of(files.all_given())]
            parts += [f"{name} {digest}" for digest in digests]
        if self._kind == "cache" and not parts:
            return ""
        return sha256("".join(parts).encode()).hexdigest()

    @cached_property
    def _splits(self) -> Splits:
        return Splits(self._root, self.context.cache)

    def _digest(self) -> str:
        """Of each task's definition, its answers, and the names and sizes of its inputs."""
        total = sha256()
        for name, competition in self._competitions.items():
            inputs = files_of(self._root, competition).input_files()
            sizes = {file: path.stat().st_size for file, path in inputs.items() if path.is_file()}
            facts = (replace(competition, folder=None), competition.description, self._checksums[name], sizes)
            total.update(ascii(facts).encode())
            if competition.declared != Declarations():
                total.update(ascii(competition.declared).encode())
        return total.hexdigest()

    def _declared(self, task: Task) -> Declarations:
        competition = self._competitions.get(task.id)
        return competition.declared if competition else Declarations()

    def _lock_file(self, task: Task) -> LockFile | None:
        packages = self._declared(task).packages
        return LockFile(self._root, packages, str(self._competition(task).folder)) if packages else None

    def _layers(self, task: Task) -> tuple[Layer, ...]:
        """A task's own packages are its whole environment. The first call may need a package index."""
        lock = self._lock_file(task)
        if not lock:
            return self._usual_layers
        packages = self._declared(task).packages
        if packages not in self._environments:
            own = lock.layer("modeling-own")
            self._environments[packages] = (own, *added_layers(own, self._packages))
        return self._environments[packages]

    def _competition(self, task: Task) -> Competition:
        if task.id not in self._competitions:
            raise DataError(f"{self._root} has no task {task.id}")
        return self._competitions[task.id]

    def _source_files(self, task: Task) -> Files:
        return files_of(self._root, self._competition(task))

    def _files(self, task: Task) -> Files:
        """Those of the run's edition."""
        return self._splits.files(self._competition(task)) if self._is_split_anew(task) else self._source_files(task)

    def _is_split_anew(self, task: Task) -> bool:
        return self._is_verified and task.id in editions.repairs()  # No task of a user's may have such a name.

    def _split(self, task: Task) -> Split | None:
        """The task's new split, if the run's edition has one. The first call may have to make it."""
        return self._splits.made(self._competition(task)) if self._is_split_anew(task) else None

    def _require_answers(self, task: Task) -> None:
        if not (path := self._source_files(task).answers).is_file():
            raise DataError(f"{path} is missing, so this task cannot be scored.{self._download_problem}")
        self._split(task)

    def _checked_answers(self, task: Task) -> "Answers":
        """The answers, once the inputs are known to fit them and not to give them away."""
        from pytest_dsbench.suites.modeling.inputs import check_inputs
        from pytest_dsbench.suites.modeling.leaks import check_no_leak

        competition, files, answers = self._competition(task), self._files(task), self._answers(task)
        check_inputs(competition, files, answers)
        if competition.folder and task.id not in self._without_leak:
            check_no_leak(competition, files, answers)
            self._without_leak.add(task.id)
        return answers

    def _answers(self, task: Task) -> "Answers":
        """Read anew each time, so that no labels stay in memory while an agent runs."""
        from pytest_dsbench.suites.modeling.inputs import follow_test
        from pytest_dsbench.suites.modeling.scoring import Answers

        self._require_answers(task)
        competition, files = self._competition(task), self._files(task)
        answers = Answers(competition, files.answers)
        if competition.folder and (files.inputs / TEST).is_file():  # The benchmark's are in that order already.
            follow_test(competition, files, answers)
        return answers
