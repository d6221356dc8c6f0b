"""Finds the task folders in ``tasks/``, and reads what each declares."""

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pytest_dsbench.extend import DECLARED_KEYS, DataError, Declarations, Task, read_task_yaml, read_text
from pytest_dsbench.extend.answers import Expected, parse_expected
from pytest_dsbench.suites.tasks.rubric import Criterion, parse_rubric

SUITE = "tasks"
MAX_FILE_BYTES = 1 << 20
_KEYS = (*DECLARED_KEYS, "answer", "tolerance", "rubric")
_ROLES = {
    "prompt.md": "prompt",
    "prompt.txt": "prompt",
    "task.yaml": "yaml",
    "task.yml": "yaml",
    "grade.py": "grader",
    "solution.sh": "solution",
    "solution.py": "solution",
    "input": "input",
    "private": "private",
}
_MISNAMED = {"inputs": "call it input", "requirements.txt": "list them under packages in task.yaml"}
_NAME = re.compile(r"[A-Za-z0-9][\w.-]{0,99}", re.ASCII)


@dataclass(frozen=True, eq=False)
class TaskFolder:
    """One task. Exactly one of ``expected``, ``rubric`` and a ``grade.py`` grades it."""

    task: Task
    path: Path
    names: Mapping[str, str]
    """Its files' names as they are spelled, by role."""
    declared: Declarations
    expected: Expected | None
    rubric: Sequence[Criterion]

    def file(self, role: str) -> Path | None:
        return self.path / self.names[role] if role in self.names else None

    def prompt(self) -> str:
        path = self.path / self.names["prompt"]
        if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
            raise DataError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB; put data into input/")
        text = read_text(path).strip()
        if not text:
            raise DataError(f"{path} is empty")
        return text


def read_folders(root: Path) -> dict[str, TaskFolder]:
    """By name. A folder whose name starts with ``_`` or ``.`` is left out."""
    folders = {}
    try:
        for entry in sorted(os.scandir(root), key=lambda entry: entry.name):
            if _ROLES.get(entry.name.lower()) == "prompt":
                raise DataError(f"{entry.path} is not read there; a task's folder is {root / 'NAME'}")
            if entry.name.startswith((".", "_")) or not entry.is_dir():
                continue
            names = _names_by_role(entry.path)
            if names or entry.name != "locks":
                folders[entry.name] = _read(root / entry.name, names)
    except OSError as problem:
        raise DataError(f"{problem.filename} cannot be read: {problem.strerror}") from None
    return folders


def _names_by_role(folder: str) -> dict[str, str]:
    names: dict[str, str] = {}
    for name in sorted(os.listdir(folder)):
        if name.lower() in _MISNAMED:
            raise DataError(f"{folder}/{name} is not read; {_MISNAMED[name.lower()]}")
        role = _ROLES.get(name.lower())
        if role and names.setdefault(role, name) != name:
            raise DataError(f"{folder} has both {names[role]} and {name}; keep one")
    return names


def _read(path: Path, names: Mapping[str, str]) -> TaskFolder:
    if "prompt" not in names:
        raise DataError(
            f"{path} has no prompt.md. `dsbench new tasks` writes an example. "
            "If this folder is no task, start its name with _."
        )
    if not _NAME.fullmatch(path.name):
        raise DataError(f"{path} cannot be a task: its name may have up to 100 letters, digits, dots, - and _")
    values: Mapping[str, Any] = {}
    try:
        if "yaml" in names:
            values = read_task_yaml(path / names["yaml"], _KEYS).values
        declared = Declarations.parse(values)
        expected = parse_expected(values.get("answer"), values.get("tolerance"))
        rubric = parse_rubric(values["rubric"]) if "rubric" in values else ()
    except ValueError as problem:
        raise DataError(f"{path / names['yaml']}: {problem}") from None
    ways = {"an answer": expected, "a rubric": rubric, "a grade.py": "grader" in names}
    given = [way for way, is_given in ways.items() if is_given]
    if not given:
        raise DataError(f"{path} cannot be graded: give it a grade.py, or an answer or a rubric in task.yaml")
    if len(given) > 1:
        raise DataError(f"{path} has both {given[0]} and {given[1]}; keep one")
    task = declared.tagged(Task(SUITE, path.name, group=path.name))
    return TaskFolder(task, path, names, declared, expected, rubric)
