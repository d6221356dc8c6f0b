"""The unit of a run, and the record of how one ended."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Attempt, Result, Task, Verdict, item_name
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.store.folder import Key
from pytest_dsbench.util.text import one_line


@dataclass(frozen=True)
class Entry:
    """One item: a task, which repeat of it, and in a sweep, the name of its agent."""

    task: Task
    epoch: int = 1
    agent: str = ""

    @property
    def name(self) -> str:
        return item_name(self.task.id, self.epoch)

    @property
    def key(self) -> Key:
        return self.task.suite, self.name

    @property
    def is_long(self) -> bool:
        return SUITES[self.task.suite].long_running

    @property
    def batch(self) -> int:
        return SUITES[self.task.suite].batch(self.task)

    @property
    def parameter_id(self) -> str:
        """No task's id has a slash."""
        return f"{self.agent}/{self.name}" if self.agent else self.name

    @property
    def nodeid(self) -> str:
        return f"dsbench/{self.task.suite}::test_task[{self.parameter_id}]"


def in_starting_order(entries: Iterable[Entry]) -> Sequence[Entry]:
    """Long tasks first, then batch by batch.

    One task of each batch goes ahead, so that the graders know all that is coming and do not load the same libraries.
    """
    ordered = sorted(entries, key=lambda entry: (not entry.is_long, entry.batch))
    leading = {entry.batch: entry.key for entry in reversed(ordered) if not entry.is_long}.values()
    return sorted(ordered, key=lambda entry: (not entry.is_long, entry.key not in leading))


def result_of(task: Task, attempt: Attempt, verdict: Verdict, grade_seconds: float, epoch: int = 1) -> Result:
    details = {**attempt.details, **verdict.details}
    return Result(
        suite=task.suite,
        task=task.id,
        epoch=epoch,
        group=task.group or task.id,
        tags={key: one_line(value) for key, value in task.tags.items()},
        status=verdict.status,
        reward=verdict.reward,
        message=one_line(verdict.message),
        details={key: one_line(value) if isinstance(value, str) else value for key, value in details.items()},
        usage=attempt.usage,
        judge_usage=verdict.judge_usage,
        turns=attempt.turns,
        agent_seconds=round(attempt.seconds, 3),
        model_seconds=round(attempt.model_seconds, 3),
        grade_seconds=round(grade_seconds, 3),
    )


def error_result(entry: Entry, status: Status, message: str) -> Result:
    """For a task whose episode left nothing behind."""
    verdict = Verdict(status, message, reward=None)
    return result_of(entry.task, Attempt(None, verdict), verdict, 0.0, entry.epoch)
