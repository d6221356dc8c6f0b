"""A part to train on and a part to hold out. They depend on the tasks and the seed alone."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import sha256

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.core.registry import SUITES


@dataclass(frozen=True)
class Split:
    """Two parts of one suite that share no group of related tasks."""

    train: Sequence[Task]
    held_out: Sequence[Task]
    label: str
    """To be shown beside any score on either part."""


def split(tasks: Sequence[Task], held_out: float, seed: int) -> Split:
    """Of one suite's tasks. Each value of its first breakdown is held out in about the same share."""
    if not (isinstance(held_out, float) and 0 < held_out < 1):
        raise SettingsError(f"The held-out share {held_out!r} is not valid: give one between 0 and 1, such as 0.2.")
    if type(seed) is not int or seed < 0:
        raise SettingsError(f"The split's seed {seed!r} is not valid: give a whole number.")
    by_name = defaultdict(list)
    for task in sorted(tasks, key=lambda task: task.id):
        by_name[task.group or task.id].append(task)
    if len(by_name) < 2:
        raise SettingsError(f"A split needs two groups of related tasks, and this data has {len(by_name)}.")
    groups = [by_name[name] for name in sorted(by_name, key=lambda name: sha256(f"{seed} {name}".encode()).digest())]
    tag = next(iter(SUITES[tasks[0].suite].breakdowns), "")
    strata = defaultdict(list)
    for group in groups:
        strata[group[0].tags.get(tag, "")].append(group)

    chosen: list[list[Task]] = []
    owed = 0.0  # What rounding leaves in one stratum is made up in the next.
    for stratum in strata.values():
        owed += held_out * sum(map(len, stratum))
        for group in stratum:
            if owed < len(group) / 2:
                break
            chosen.append(group)
            owed -= len(group)
    held = {task for group in chosen[: len(groups) - 1] or groups[:1] for task in group}
    label = f"{len(held)} of {len(tasks)} tasks held out with seed {seed}: not the benchmark's score"
    return Split([task for task in tasks if task not in held], [task for task in tasks if task in held], label)
