"""The DS-1000 suite: lists problems, briefs an agent on one, and grades its code."""

import logging
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cached_property, partial
from hashlib import sha256
from pathlib import Path
from typing import Any, ClassVar, Literal

from pytest_dsbench.extend import (
    Brief,
    Context,
    DataError,
    EpisodeLimits,
    Layer,
    Limits,
    Metric,
    Outage,
    Progress,
    Result,
    Sandbox,
    SandboxError,
    SandboxSpec,
    Status,
    Submission,
    Suite,
    Task,
    Verdict,
    bash_tool,
    data_folder,
    requirements_in,
    tool,
)
from pytest_dsbench.suites.ds1000 import audit, editions, example, extract, recorded, source, strictness
from pytest_dsbench.suites.ds1000.environments import Environments
from pytest_dsbench.suites.ds1000.folders import read_all, with_checker
from pytest_dsbench.suites.ds1000.grader import BACKEND_REFUSED, Grader
from pytest_dsbench.suites.ds1000.instructions import instructions_for
from pytest_dsbench.suites.ds1000.jobs import SEED
from pytest_dsbench.suites.ds1000.libraries import LAYERS, absent_for, in_order, layers_for
from pytest_dsbench.suites.ds1000.plots import Plot, known_plots
from pytest_dsbench.suites.ds1000.problems import INDEX, SUITE, Problem, batch_of, digest
from pytest_dsbench.suites.ds1000.syntax import parse

GRADER_VERSION = 3
"""Raise it with any change that can alter a verdict."""

_PACKAGES_UNUSED = (
    "--dsbench-packages does not apply to DS-1000's problems, whose libraries are pinned. "
    "It applies to modeling, and to your own coding tasks."
)


class Ds1000(Suite):
    name: ClassVar[str] = SUITE
    title: ClassVar[str] = "DS1000"
    order: ClassVar[int] = 1
    limits: ClassVar[EpisodeLimits] = EpisodeLimits(turns=20, tokens=300_000, seconds=1800, tool_output=8000)
    markers: ClassVar[Mapping[str, str]] = {
        "origin": "DS-1000 problems as first asked",
        "surface": "DS-1000 problems with changed wording",
        "semantic": "DS-1000 problems with a changed meaning",
        "difficult_rewrite": "DS-1000 problems that were made harder",
        "asta_validation": "AstaBench's validation split of DS-1000",
        "asta_test": "AstaBench's test split of DS-1000",
        "weak": "DS-1000 problems whose tests pass an answer that solves nothing",
        "weak_under_strict": "DS-1000 problems whose strict tests pass an answer that solves nothing",
        "repaired": "DS-1000 problems in which the verified edition has repaired a fault",
        "accepts_constant": "DS-1000 problems whose tests pass a constant",
        "accepts_empty": "DS-1000 problems whose tests pass an empty, masked, NaN or None result",
        "accepts_input": "DS-1000 problems whose tests pass an unchanged input",
        "accepts_anything": "DS-1000 problems whose tests pass an arbitrary text or number",
    }
    breakdowns: ClassVar[Sequence[str]] = ("library", "perturbation")
    published: ClassVar[Mapping[str, float]] = {"gpt-4-0613": 0.510, "gpt-3.5-turbo-0125": 0.394}
    layers: ClassVar[Sequence[Layer]] = LAYERS

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._settings = context.settings
        data = data_folder(context.settings)
        self._kind, self._folder = data.kind, data.root / SUITE
        self._seconds = context.settings.grade_timeout or Limits().seconds
        self._has_short_limit = context.is_training and not context.settings.grade_timeout
        self._grader = Grader(
            context.backend, self._grading_spec, context.graders, has_short_limit=self._has_short_limit
        )
        self._added_packages = requirements_in(context.settings.packages)
        self._environments = Environments(self._folder, self._added_packages)
        self._ready: dict[str, Problem] = {}
        self._notes = [_PACKAGES_UNUSED] if context.settings.packages else []

    def tasks(self) -> Sequence[Task]:
        if self.origin() == "benchmark":
            return self._edition.tasks()
        return [problem.task for problem in self._problems.values()]

    def left_out(self) -> Mapping[str, str]:
        return self._edition.left_out()

    def origin(self) -> Literal["benchmark", "starter", "custom"]:
        if self._kind == "cache" or self._digest == INDEX["digest"]:
            return "benchmark"
        return "starter" if self._kind == "starter" else "custom"

    def identity(self) -> Mapping[str, str]:
        settings = self._settings
        known = self.origin() == "benchmark"
        # Each problem's own, as two lock files may swap their contents.
        own = [] if known else [layer for problem in self._problems.values() for layer in self._own_layers(problem)]
        locks = sha256("".join(layer.key for layer in (*self._edition.libraries.layers, *own)).encode()).hexdigest()
        strict = {"strict": strictness.identity(settings.test_seed)} if self._is_strict else {}
        timeout = "short" if self._has_short_limit else f"{self._seconds:g}"
        return {
            **strict,
            **self._edition.identity(),
            "data": f"{source.REPOSITORY}@{source.REVISION[:8]}" if known else f"{self.origin()}@{self._digest[:12]}",
            "environment": f"python3.11-{locks[:12]}",
            "grader": f"v{GRADER_VERSION} extract={settings.extract} seed={SEED} timeout={timeout}",
        }

    def prepare(self, tasks: Sequence[Task], progress: Progress, *, inputs: bool) -> None:
        if self._kind == "cache":
            source.fetch_problems(self._folder, progress)
        problems = [self._problem(task) for task in tasks]
        if self.origin() == "custom":
            for problem in problems:
                _check_syntax(problem)
        elif self._notes:
            progress(note := self._notes.pop())
            logging.getLogger(__package__).warning(note)  # Plain Python shows no progress.
        if self._kind == "cache":
            for table in sorted({table for problem in problems for table in source.tables_in(problem.tests)}):
                try:
                    source.fetch_table(self._folder, table, progress)
                except DataError as problem:
                    progress(f"problems that load {table} will be errors. {problem}")
        self._grader.provide({layer for problem in problems for layer in layers_for(problem)}, progress)

    def prefetch(self, tasks: Sequence[Task], progress: Progress) -> Sequence[str]:
        importable = {layer for task in tasks for layer in absent_for(self._problem(task), ()).values()}
        self._grader.provide(importable, progress)
        missing = {table for task in tasks for table in self._missing_tables(self._problem(task).tests)}
        return [f"{self._folder / table} is missing" for table in sorted(missing)]

    def workspace(self, task: Task) -> SandboxSpec:
        # Until the problems are fetched, the library is all that is known.
        spec = replace(self._common_spec(), layers=(self._edition.libraries.base,))
        if self._kind != "cache" or self._folder.exists():
            with suppress(Outage):  # ``prepare`` reports it.
                problem = self._problem(task)
                spec = replace(spec, layers=in_order(layers_for(problem)), inputs={**spec.inputs, **problem.inputs})
        return spec

    def check(self, task: Task) -> None:
        self._grader.warm(self._problem(task))
        if self.origin() == "custom":
            self._grader.survey(self._problem(task))

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        problem = self._problem(task)
        self._require_tables(problem.tests)
        submit = tool(
            "submit",
            "Hand in your code. This ends the episode, and you will not see the outcome.",
            lambda code: Submission(code),
            final=True,
            code=(
                "string",
                "The whole module." if problem.is_folder else "Only the code that follows the question's own.",
            ),
        )
        bash = bash_tool(sandbox, "`python` has the question's libraries, at the versions used for grading.")
        added = self._added_packages if self.origin() == "custom" else ()
        return Brief(problem.prompt, (bash, submit), instructions=instructions_for(problem, added))

    def question(self, task: Task) -> str:
        return self._problem(task).prompt

    def reference(self, task: Task) -> Submission:
        return Submission(self._problem(task).reference)

    def grade(self, task: Task, submission: Submission) -> Verdict:
        problem = self._problem(task)
        self._require_tables(problem.tests)
        code = (
            submission.content if isinstance(submission.content, str) else submission.content.decode(errors="replace")
        )
        if self._settings.extract == "robust":
            code = extract.robust(code, problem.prompt, problem.template)
        elif submission.is_reply:
            code = extract.official(code)
        verdict = self._grade(problem, code)
        if verdict.status is Status.FORBIDDEN and self._kind == "cache" and (missing := self._missing_tables(code)):
            # Whether a table is cached must not decide a verdict.
            for table in missing:
                source.fetch_table(self._folder, table, lambda line: None)
            verdict = self._grade(problem, code)
        # Only in a measured run. In training, a policy could provoke the error to escape its penalty.
        if not self.context.is_training and BACKEND_REFUSED in verdict.details:
            raise SandboxError(
                f"the {verdict.details[BACKEND_REFUSED]} sandbox refused what others allow, so this answer has no "
                f"grade. Use --dsbench-sandbox=bwrap or docker. {verdict.message}"
            )
        if problem.is_verified:  # Its libraries and tests are not the official ones.
            verdict = replace(verdict, details={k: v for k, v in verdict.details.items() if k != "official_passed"})
        return replace(verdict, log=f"--- graded code\n{code}\n--- output\n{verdict.log}")

    def annotated(self, task: Task, verdict: Verdict) -> Verdict:
        return self._edition.annotated(task, verdict) if self.origin() == "benchmark" else verdict

    def audit(self, task: Task, repeats: int) -> Mapping[str, str]:
        problem = self._problem(task)
        self._require_tables(problem.tests)
        return audit.findings(problem, partial(self._grade, problem), repeats, is_strict=self._is_strict)

    def close(self) -> None:
        self._grader.close()

    @staticmethod
    def batch(task: Task) -> int:
        return batch_of(task)

    @staticmethod
    def metrics(results: Sequence[Result]) -> Sequence[Metric]:
        return strictness.both_scores(results)

    @classmethod
    def breakdowns_for(cls, results: Sequence[Result]) -> Sequence[str]:
        """A user's own tags too."""
        found = {tag for result in results for tag in result.tags}
        return [*cls.breakdowns, *sorted(found - {*cls.breakdowns, "asta_split"})]

    @classmethod
    def write_example(cls, folder: Path, name: str | None) -> Path:
        return example.write_example(folder, name)

    def write_locks(self, *, upgrade: bool) -> Sequence[Path]:
        problems = self._problems.values() if self.origin() == "custom" else ()
        locks = {lock.path: lock for lock in map(self._environments.lock_file, problems) if lock}
        return [lock.write(upgrade=upgrade) for lock in locks.values()]

    def recorded_answer(self, line: Mapping[str, Any]) -> tuple[str, str] | None:
        return recorded.answer_in(line, self._ids_by_number)

    @cached_property
    def _edition(self) -> editions.Official:
        """Other data than the benchmark's is the same in both."""
        is_verified = self._settings.edition == "verified" and self.origin() == "benchmark"
        return editions.Verified() if is_verified else editions.Official()

    @property
    def _is_strict(self) -> bool:
        return self._settings.tests == "strict" or self._edition.is_strict

    @cached_property
    def _ids_by_number(self) -> dict[int, str]:
        return recorded.ids_by_number(self.tasks())

    @cached_property
    def _problems(self) -> dict[str, Problem]:
        return read_all(self._folder)

    @cached_property
    def _digest(self) -> str:
        return digest(self._problems.values())

    def _grade(self, problem: Problem, code: str, *, probe: str = "", seed: int = SEED) -> Verdict:
        settings, origin = self._settings, self.origin()
        strict = None
        if self._is_strict:
            strict = strictness.options_for(problem, code, settings.test_seed, is_benchmark=origin == "benchmark")
        plot = self._plot(problem) if seed == SEED else None
        return self._grader.grade(problem, code, plot, strict=strict, known=origin != "custom", probe=probe, seed=seed)

    def _plot(self, problem: Problem) -> Plot | None:
        """What is known holds for the benchmark's own problems and tables alone."""
        plot = known_plots(self._edition.folder).get(problem.task.id) if self._digest == INDEX["digest"] else None
        return plot if plot and source.has_pinned_tables(self._folder, problem.tests) else None

    def _problem(self, task: Task) -> Problem:
        if task.id not in self._problems:
            raise DataError(f"{self._folder} has no problem {task.id}")
        if task.id not in self._ready:
            problem = self._edition.problem(self._problems[task.id])
            self._ready[task.id] = replace(with_checker(problem), environment=self._own_layers(problem))
        return self._ready[task.id]

    def _own_layers(self, problem: Problem) -> tuple[Layer, ...]:
        return self._environments.of(problem) if self.origin() == "custom" else ()

    def _common_spec(self) -> SandboxSpec:
        folders = {name: self._folder / name for name in (source.SEABORN, source.SKLEARN)}
        inputs = {name: path for name, path in folders.items() if path.is_dir()}
        variables = {"SEABORN_DATA": source.SEABORN, "SCIKIT_LEARN_DATA": source.SKLEARN}
        env = {variable: f"$INPUT/{name}" for variable, name in variables.items() if name in inputs}
        return SandboxSpec(inputs=inputs, env=env | {"NPY_DISABLE_CPU_FEATURES": self._edition.libraries.avx512})

    def _grading_spec(self) -> SandboxSpec:
        limits = replace(Limits().under(self._settings), seconds=self._seconds, cpus=1)
        return replace(self._common_spec(), limits=limits)

    def _missing_tables(self, code: str) -> list[str]:
        return [table for table in source.tables_in(code) if not (self._folder / table).is_file()]

    def _require_tables(self, code: str) -> None:
        if missing := self._missing_tables(code):
            raise DataError(f"{self._folder / missing[0]} is missing; this problem loads it")


def _check_syntax(problem: Problem) -> None:
    try:
        parse(problem.tests)
    except (SyntaxError, ValueError) as error:
        raise DataError(f"{problem.where}: code_context is not valid Python: {error}") from None
