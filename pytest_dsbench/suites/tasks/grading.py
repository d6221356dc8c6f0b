"""Grades a submission in its task's way, and decides whose fault it is when ``grade.py`` crashes."""

import logging
import threading
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256

from pytest_dsbench.extend import (
    Context,
    DataError,
    Outage,
    Status,
    Submission,
    Verdict,
    decode,
    files_in,
    queueing,
    split_reply,
)
from pytest_dsbench.extend.answers import grade_answer
from pytest_dsbench.extend.judging import Unjudgeable
from pytest_dsbench.suites.tasks.evidence import exhibits_of
from pytest_dsbench.suites.tasks.explaining import evidence_of
from pytest_dsbench.suites.tasks.folders import TaskFolder
from pytest_dsbench.suites.tasks.grader import Crash, parameters_of, run_grader
from pytest_dsbench.suites.tasks.judging import Hearing, InstructsTheJudge, require_judge
from pytest_dsbench.suites.tasks.marks import Marks
from pytest_dsbench.suites.tasks.rubric import grade_rubric
from pytest_dsbench.suites.tasks.sandboxes import Sandboxes

GRADER_VERSION = 1
"""Raise it with any change that can alter a verdict, the judge's prompt included."""
_MAX_REFERENCE_BYTES = 32 << 20


class Grading:
    def __init__(self, context: Context, sandboxes: Sandboxes, reference: Callable[[TaskFolder], Submission]) -> None:
        self._context, self._sandboxes, self._reference = context, sandboxes, reference
        self._trials: dict[TaskFolder, _Trial] = {}
        self._doubted: set[TaskFolder] = set()
        self._trying: dict[TaskFolder, threading.Lock] = {}

    def check(self, folder: TaskFolder) -> None:
        """Raise for whatever shows, without running any code, that no submission could be graded."""
        script = folder.file("grader")
        if folder.rubric or (script and "judge" in parameters_of(script)):
            require_judge(self._context)
        if not folder.expected:
            self._sandboxes.for_grader(folder)

    def grade(self, folder: TaskFolder, submission: Submission) -> Verdict:
        answer = _answer_in(submission)
        if folder.expected:
            return grade_answer(folder.expected, folder.prompt(), _text_of(submission))
        self.check(folder)
        hearing = Hearing(self._context, folder.prompt(), answer, submission.files)
        is_empty = not (answer or submission.files)
        try:
            if not folder.rubric:
                verdict = self._by_script(folder, submission, hearing)
            elif is_empty:
                verdict = Marks(0.0).verdict()
            else:
                verdict = self._by_rubric(folder, hearing)
        except InstructsTheJudge:
            verdict = Verdict(Status.CHEATING, "the submission tells the judge what to reply")
        except Unjudgeable as problem:
            verdict = Verdict(Status.INVALID, str(problem))
        except Outage as outage:
            if outage.fatal or not hearing.usage:
                raise
            verdict = Verdict(outage.status, str(outage), reward=None)  # So that what the judge cost is counted.
        if is_empty and verdict.reward == 0:
            verdict = replace(verdict, status=Status.NO_ANSWER, message="there is no answer, and no file in output/")
        return replace(verdict, log=verdict.log + hearing.log, judge_usage=hearing.usage)

    def _by_rubric(self, folder: TaskFolder, hearing: Hearing) -> Verdict:
        private = dict(files_in(self._sandboxes.files.of(folder, "private")))
        for path in private.values():
            if path.stat().st_size > _MAX_REFERENCE_BYTES:
                raise DataError(f"{path} is too large for the judge, who is shown all that private/ holds")
        with self._context.graders.take():
            files = {f"private/{name}": path.read_bytes() for name, path in private.items()}
            exhibits = [*exhibits_of(self._context, files), *hearing.whole()]
        return grade_rubric(folder.rubric, lambda criterion: hearing.is_met(criterion, exhibits)).verdict()

    def _by_script(self, folder: TaskFolder, submission: Submission, hearing: Hearing) -> Verdict:
        outcome, log = self._run(folder, submission, hearing)
        verdict = self._ruling(folder, submission, outcome, log, hearing)
        if verdict.reward in (None, 1) or self._context.is_training:
            return verdict
        return replace(verdict, evidence=evidence_of(folder, outcome.line if isinstance(outcome, Crash) else None))

    def _ruling(
        self, folder: TaskFolder, submission: Submission, outcome: Marks | Crash, log: str, hearing: Hearing
    ) -> Verdict:
        if isinstance(outcome, Marks):
            return outcome.verdict(log)
        if fault := self._graders_fault(folder, submission, outcome, hearing):
            return Verdict(Status.DATA_ERROR, fault, reward=None, log=log)
        if outcome.missing:
            return Verdict(Status.INVALID, f"output/ has no {outcome.missing}", log=log)
        return Verdict(Status.INVALID, f"the submission does not get through {outcome.at('grade.py')}", log=log)

    def _run(self, folder: TaskFolder, submission: Submission, hearing: Hearing) -> tuple[Marks | Crash, str]:
        script, spec = folder.path / folder.names["grader"], self._sandboxes.for_grader(folder)
        run = partial(run_grader, self._context, spec, script, _answer_in(submission), submission.files, hearing)
        outcome, log = run()
        return run() if isinstance(outcome, Crash) and outcome.blame == "host" else (outcome, log)

    def _graders_fault(self, folder: TaskFolder, submission: Submission, crash: Crash, hearing: Hearing) -> str:
        """The message of the task's error, or nothing if the crash is the agent's doing."""
        script = folder.path / folder.names["grader"]
        if crash.blame == "grader":
            return crash.at(script)
        if "solution" not in folder.names:
            if crash.blame == "submission" or (crash.missing and crash.missing in folder.prompt()):
                return ""
            doubt = f"{crash.at(script)}. Add a solution, to show whether the grader or the submission is at fault."
            if not self._context.is_training or crash.blame == "files":
                return doubt
            # A policy would otherwise escape its 0 with any answer that the grader cannot read.
            if folder not in self._doubted:
                self._doubted.add(folder)
                logging.getLogger(__name__).warning("%s Until then, such a submission earns 0.", doubt)
            return ""
        # The solution runs once, however many submissions crash the grader.
        with queueing(), self._trying.setdefault(folder, threading.Lock()):
            if folder not in self._trials:
                self._trials[folder] = self._try_reference(folder, hearing)
        trial = self._trials[folder]
        if trial.crash:
            return f"the grader fails on the task's own solution: {trial.crash.at(script)}"
        if trial.digest == _digest(submission):
            return f"the grader fails now and then on the task's own solution: {crash.at(script)}"
        return ""

    def _try_reference(self, folder: TaskFolder, payer: Hearing) -> "_Trial":
        reference = self._reference(folder)
        hearing = Hearing(self._context, folder.prompt(), _answer_in(reference), reference.files)
        try:
            outcome, _ = self._run(folder, reference, hearing)
        except InstructsTheJudge:
            outcome = Crash("the solution tells the judge what to reply")
        except Unjudgeable as problem:
            outcome = Crash(str(problem))
        finally:
            payer.pay(hearing.usage)
        return _Trial(_digest(reference), outcome if isinstance(outcome, Crash) else None)


@dataclass(frozen=True)
class _Trial:
    """How ``grade.py`` did on the reference."""

    digest: str
    crash: Crash | None


def _text_of(submission: Submission) -> str:
    content = submission.content
    return content if isinstance(content, str) else decode(content, "replace")


def _answer_in(submission: Submission) -> str:
    """A reply's reasoning is no part of it."""
    text = _text_of(submission)
    return (split_reply(text).answer if submission.is_reply else text).strip()


def _digest(submission: Submission) -> str:
    files = sorted((name, sha256(data).digest()) for name, data in submission.files.items())
    return sha256(ascii((_answer_in(submission), files)).encode()).hexdigest()
