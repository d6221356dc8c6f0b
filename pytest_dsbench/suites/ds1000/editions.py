"""What differs between the benchmark as published and its verified edition."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from pytest_dsbench.extend import Task, Verdict, one_line
from pytest_dsbench.suites.ds1000 import repairs
from pytest_dsbench.suites.ds1000.libraries import OFFICIAL, VERIFIED
from pytest_dsbench.suites.ds1000.problems import OFFICIAL_FOLDER, VERIFIED_FOLDER, Problem, indexed_tasks, number_of
from pytest_dsbench.suites.ds1000.repairs import FAULTS, Repair, repairs_of

_VERSION = 2
"""Raise it with any change of code that can alter a verdict in the verified edition alone."""
_MESSAGE_ROOM = 340
"""A result's message is cut at its end, where the note on a known fault stands."""


class Official:
    folder = OFFICIAL_FOLDER
    libraries = OFFICIAL
    is_strict = False
    """Whether the strict tests apply, whatever the settings say."""

    def identity(self) -> Mapping[str, str]:
        return {}

    def tasks(self) -> Sequence[Task]:
        return indexed_tasks(self.folder)

    def left_out(self) -> Mapping[str, str]:
        return {}

    def problem(self, published: Problem) -> Problem:
        return published

    def annotated(self, task: Task, verdict: Verdict) -> Verdict:
        """A failure says if the problem's tests are known to reject right answers."""
        faults = [] if verdict.reward else [repair for repair in repairs_of(number_of(task)) if repair.kind in FAULTS]
        if not faults:
            return verdict
        message = f"{one_line(verdict.message, _MESSAGE_ROOM)} (This problem has a known fault.)"
        return replace(verdict, message=message, details={**verdict.details, "known_fault": _reasons(faults)})


class Verified(Official):
    folder = VERIFIED_FOLDER
    libraries = VERIFIED
    is_strict = True

    def identity(self) -> Mapping[str, str]:
        return {"edition": f"verified v{_VERSION}-{repairs.identity()}"}

    def tasks(self) -> Sequence[Task]:
        left_out = self.left_out()
        kept = [task for task in super().tasks() if task.id not in left_out]
        return [replace(task, marks=(*task.marks, "repaired")) if _mended(task) else task for task in kept]

    def left_out(self) -> Mapping[str, str]:
        found = [(task, repair) for task in super().tasks() for repair in _mended(task)]
        return {task.id: repair.reason.removesuffix(".") for task, repair in found if repair.kind == "dropped"}

    def problem(self, published: Problem) -> Problem:
        return repairs.repaired(published, repairs_of(number_of(published.task)))

    def annotated(self, task: Task, verdict: Verdict) -> Verdict:
        """A result says what was repaired."""
        if not (mended := _mended(task)):
            return verdict
        kinds = ", ".join(dict.fromkeys(repair.kind for repair in mended))
        return replace(verdict, details={**verdict.details, "repair": kinds, "repair_reason": _reasons(mended)})


def _mended(task: Task) -> list[Repair]:
    return [repair for repair in repairs_of(number_of(task)) if not repair.is_adaptation]


def _reasons(found: Sequence[Repair]) -> str:
    return " ".join(repair.reason for repair in found)
