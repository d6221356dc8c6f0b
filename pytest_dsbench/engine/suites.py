"""Builds the installed suites, and holds what they give to the rules that run folders and scores rely on."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace

from pytest_dsbench.core.errors import DataError, SettingsError
from pytest_dsbench.core.records import Scalar, Task, Verdict
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.sandbox import Backend
from pytest_dsbench.core.settings import Settings, cache_dir, suite_options
from pytest_dsbench.core.suite import Context, Judge, Suite
from pytest_dsbench.store.data import data_folder, folder_of
from pytest_dsbench.util.slots import Slots
from pytest_dsbench.util.text import suggestion

_UNFIT_ID = re.compile(r"^\.{0,2}$|[/\\\0]|@\d+$")


def build_suites(
    settings: Settings,
    backend: Callable[[], Backend],
    graders: Slots,
    judge: Judge | None,
    *,
    is_training: bool = False,
) -> dict[str, Suite]:
    given, data, cache = suite_options(settings.suite_option), data_folder(settings), cache_dir() / "data"
    known = [f"{name}.{option}" for name, suite in SUITES.items() for option in suite.options]
    for key in (f"{name}.{option}" for name, options in given.items() for option in options):
        if key not in known:
            raise SettingsError(f"No installed suite has the option {key}.{suggestion(key, known)}")
    suites = {}
    for name, suite in SUITES.items():
        context = Context(
            settings,
            backend,
            graders,
            judge=judge if suite.uses_judge else None,
            data=data.root / folder_of(suite) if data.kind == "folder" else None,
            cache=cache / folder_of(suite),
            options={**suite.options, **given.get(name, {})},
            is_training=is_training,
        )
        suites[name] = suite(context)
        suites[name].context = context  # Also if its own __init__ does not pass that on.
    return suites


def checked_tasks(suite: Suite) -> Sequence[Task]:
    tasks = suite.tasks()
    counts = Counter(task.id for task in tasks)
    for task in tasks:
        if task.suite != suite.name:
            raise DataError(f"The suite {suite.name} lists {task.id} as a task of {task.suite}.")
        if counts[task.id] > 1:
            raise DataError(f"The suite {suite.name} lists the task {task.id} twice.")
        if _UNFIT_ID.search(task.id):
            raise DataError(f"{task.id!r} in {suite.name} cannot be a task's id, which also names its folder.")
    return tasks


def checked_verdict(verdict: Verdict) -> Verdict:
    """With plain Python values in place of NumPy's. Raises if it cannot be recorded, or if its reward belies it."""
    for name in ("message", "log", "picture"):
        if not isinstance(getattr(verdict, name), str):
            raise TypeError(f"a verdict's {name} must be text, not {type(getattr(verdict, name)).__name__}")
    outcome, reward = verdict.status.outcome, None if verdict.reward is None else float(verdict.reward)
    if outcome == "error":
        reward = None
    elif reward is None or not 0 <= reward <= 1 or (outcome == "pass" and not reward):
        raise ValueError(f"the reward {reward} does not go with the status {verdict.status}")
    return replace(verdict, reward=reward, details={key: _scalar(value) for key, value in verdict.details.items()})


def _scalar(value: object) -> Scalar:
    plain = value.tolist() if hasattr(value, "tolist") else value
    return plain if isinstance(plain, Scalar) else str(plain)
