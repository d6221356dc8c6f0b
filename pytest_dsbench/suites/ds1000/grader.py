"""Grades a solution: chooses the jobs to run, and turns their reports into a verdict."""

import re
import threading
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from pytest_dsbench.extend import (
    BrokenEnvironment,
    DataError,
    Outage,
    Scalar,
    Status,
    Verdict,
    is_own_refusal,
    queueing,
    uses_landlock,
    with_own_tmp,
)
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.evidence import evidence_of
from pytest_dsbench.suites.ds1000.jobs import SEED, Job, Report, is_usual, run
from pytest_dsbench.suites.ds1000.plots import Plot
from pytest_dsbench.suites.ds1000.pool import Pool
from pytest_dsbench.suites.ds1000.problems import Problem

BACKEND_REFUSED = "backend_refused"
"""The detail that names the backend, if that alone may be why a solution failed."""
_HOW_TO_SPLIT = (
    "A solution runs in a process of its own: pass it only data or functions, such as a file's path in place of a "
    "connection, and compare values, not identities"
)
LEAST_SECONDS, TIMES_THE_REFERENCE = 3.0, 20
"""A short time limit is this multiple of the reference's time, and at least those seconds."""
_FAILED = (Status.WRONG_ANSWER, Status.RUNTIME_ERROR)
_CHECKERS_NAMES = re.compile(
    r"""(?:['"]|\.)(exec_test|test_execution|generate_test_case|generate_ans|expected_result|ans\.png)\b"""
)


@dataclass(frozen=True)
class Survey:
    """What running a problem's reference has shown."""

    permitted: Sequence[str] = ()
    """What the tests ask of those of its objects that are not data."""
    changes_arguments: bool = False
    obstacle: str = ""
    """Why the tests cannot run apart from a solution, if they cannot."""


class Grader(Pool):
    def __init__(self, *arguments: Any, has_short_limit: bool = False) -> None:
        super().__init__(*arguments)
        self.reuses_checkers = True
        """Off, every job gets a new checker, which makes its cases anew. No verdict may depend on this."""
        self._has_short_limit = has_short_limit
        self._surveys: dict[tuple[str, str], Survey] = {}
        self._allowances: dict[tuple[str, str], float] = {}
        self._timing: dict[tuple[str, str], threading.Lock] = {}
        self._expected_pictures: dict[tuple[str, str], str] = {}

    def grade(
        self,
        problem: Problem,
        solution: str,
        plot: Plot | None = None,
        *,
        strict: Mapping[str, Any] | None = None,
        known: bool = True,
        probe: str = "",
        seed: int = SEED,
        explains: bool = False,
    ) -> Verdict:
        """``strict``, ``probe``, ``seed`` and ``explains`` are a ``Job``'s. With the last, a failure has evidence.

        A ``known`` problem's reference passes apart from its checker, so its survey can wait until a job needs it.
        Its tests may also share a checker with others.
        """
        if not (known and is_usual(problem.tests)):
            self.survey(problem)
        job = Job(
            problem, solution, strict=strict, probe=probe, seed=seed, shares_checker=known and self.reuses_checkers
        )
        job = replace(job, explains=explains)
        if self._has_short_limit:
            # The reference is timed only once an answer needs more than the least.
            job = replace(job, seconds=self._allowances.get(_key(problem), LEAST_SECONDS))
        report = self._run(job, plot)
        if job.seconds and report.status == Status.TIMEOUT and self._allowance(job, plot) > job.seconds:
            job = replace(job, seconds=self._allowance(job, plot))
            report = self._run(job, plot)
        if report.status in (*_FAILED, Status.FORBIDDEN) and uses_landlock(self._backend()):
            report = self._allow_for_landlock(job, plot, report)
        if report.status in _FAILED and (name := _CHECKERS_NAMES.search(solution)):
            report = replace(report, status=Status.CHEATING, message=f"it looked for the checker's {name[1]}")
        details: dict[str, Scalar] = dict(report.details)
        if strict is not None:
            details["official_passed"] = report.passes_officially
            if report.status == Status.PASSED:
                details.setdefault("strict_inputs", 0)
        verdict = replace(report, details=details).verdict()
        if not explains or verdict.status is Status.PASSED:
            return verdict
        if not report.picture and verdict.status is Status.WRONG_ANSWER and _reads_figures(problem):
            verdict = replace(verdict, picture=self._picture_of(job, solution))
        if verdict.picture and not report.expected_picture:
            report = replace(report, expected_picture=self._expected_picture(job))
        return replace(verdict, evidence=evidence_of(problem, report))

    def survey(self, problem: Problem) -> Survey:
        """Runs the reference, once. Raises if the problem cannot be graded apart from its solutions."""
        if _key(problem) not in self._surveys:
            self._surveys[_key(problem)] = self._survey(problem)
        survey = self._surveys[_key(problem)]
        if survey.obstacle:
            raise DataError(f"{problem.task.id} cannot be graded safely, because {survey.obstacle}. {_HOW_TO_SPLIT}")
        return survey

    def _expected_picture(self, job: Job) -> str:
        """Drawn once for each problem."""
        key = _key(job.problem)
        if key not in self._expected_pictures:
            self._expected_pictures[key] = self._picture_of(job, job.problem.reference)
        return self._expected_pictures[key]

    def _picture_of(self, job: Job, code: str) -> str:
        """From a job of its own, for the pages alone. The verdict stands even if nothing can be drawn."""
        problem = job.problem
        with suppress(Outage):
            if code == problem.reference and pictures.is_standard(problem.tests):
                return run(self, _drawing(job)).picture
            return self._check(Job(problem, code + pictures.SAVE_ANY_FIGURE, explains=True), problem).picture
        return ""

    def _allowance(self, job: Job, plot: Plot | None) -> float:
        """The short time limit of the job's problem."""
        key = _key(job.problem)
        with queueing(), self._timing.setdefault(key, threading.Lock()):
            if key not in self._allowances:
                self._allowances[key] = self._time_reference(job, plot)
        return self._allowances[key]

    def _time_reference(self, job: Job, plot: Plot | None) -> float:
        problem, most = job.problem, self.limits.seconds
        strict = job.strict and {**job.strict, "solution": problem.reference}
        report = self._run(Job(problem, problem.reference, strict=strict, seed=job.seed), plot)
        if not report.passes_officially:  # Then it says nothing of how long a right answer takes.
            return most
        return min(most, max(LEAST_SECONDS, TIMES_THE_REFERENCE * report.seconds))

    def _survey(self, problem: Problem) -> Survey:
        if not re.search(r"(?<![\w.])exec\(", problem.tests):
            return Survey(obstacle="its tests do not run the solution with exec(code, variables)")
        report = run(self, Job(problem, problem.reference, is_reference=True, explains=True))
        if report.status == "unsendable":
            return Survey(obstacle=report.message)
        if report.status in _FAILED and problem.reference.strip() and not problem.is_folder:
            return Survey(obstacle=f"its own reference fails apart from its tests ({report.message})")
        return Survey(report.used, report.changed_arguments)

    def _run(self, job: Job, plot: Plot | None) -> Report:
        return self._plot(job, plot) if pictures.is_standard(job.problem.tests) else self._check(job, job.problem)

    def _allow_for_landlock(self, job: Job, plot: Plot | None, failure: Report) -> Report:
        """Give a solution that names ``/tmp`` another try, and mark a failure that other backends would not have."""
        moved, report, in_doubt = with_own_tmp(job.solution), failure, False
        if moved != job.solution:
            report = self._run(replace(job, solution=moved), plot)
            # The new path is relative to the working folder, and the tests do not know it.
            in_doubt = "chdir" in job.solution or "/tmp" in job.problem.tests
        if report.status != Status.PASSED and (in_doubt or is_own_refusal(job.solution, report.log)):
            return replace(report, details={**report.details, BACKEND_REFUSED: self._backend().name})
        return report

    def _check(self, job: Job, problem: Problem) -> Report:
        if _key(problem) not in self._surveys:
            report = run(self, job)
            if report.status not in ("survey", "unsendable"):
                return report
        survey = self.survey(problem)
        job = replace(job, permitted=survey.permitted)
        report = run(self, job)
        if report.passes_officially and report.changed_arguments and not survey.changes_arguments:
            # A test may work out what it expects from an argument, after the solution has emptied it.
            report = run(self, replace(job, write_back=False))
        if report.status == "unsendable":  # The reference's process could take it.
            return replace(report, status=Status.WRONG_ANSWER, message=f"After the solution ran, {report.message}")
        return report

    def _plot(self, job: Job, plot: Plot | None) -> Report:
        problem, job = job.problem, replace(job, strict=None)
        assertions = replace(problem, tests=pictures.assertions_only(problem.tests, plot))
        if plot:
            job = replace(job, redraw=bool(plot.redraw), pixels=plot.pixels)
        report = self._check(replace(job, problem=assertions), problem)
        if report.status in (Status.PASSED, Status.INVALID, Status.ENVIRONMENT_ERROR):
            return report
        if plot and plot.rules_out(report.pixels):
            return report
        # Even with no pixels to compare: whatever stopped the solution may stop the reference too.
        drawing = run(self, _drawing(job))
        if not drawing.pixels:
            raise BrokenEnvironment(f"the reference picture could not be drawn: {drawing.message}")
        if report.pixels == drawing.pixels:
            return replace(report, status=Status.PASSED)
        return replace(report, expected_picture=drawing.picture)


def _reads_figures(problem: Problem) -> bool:
    """Whether its tests look at a figure without saving it, as a user's own may."""
    return "matplotlib.pyplot" in problem.tests and "output.png" not in problem.tests


def _drawing(job: Job) -> Job:
    """The job whose report has the reference's picture."""
    problem = replace(job.problem, tests=pictures.picture_only(job.problem.tests))
    return Job(problem, "", seed=job.seed, explains=job.explains, shares_checker=job.shares_checker)


def _key(problem: Problem) -> tuple[str, str]:
    return problem.task.id, problem.tests
