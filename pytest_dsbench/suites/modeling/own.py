"""A user's own tasks: ``data_modeling/tasks/NAME/`` with ``task.yaml``, ``input/`` and ``answers.csv``."""

import re
from pathlib import Path

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.modeling.competitions import Competition, benchmark

FILE_NAMES = ("task.yaml", "task.yml")


def own_tasks(root: Path) -> dict[str, Competition]:
    if stray := sorted(path for folder in (root.parent, root) for path in folder.glob("*.y*ml")):
        raise DataError(f"{stray[0]} is not read there; a task's file is {root}/NAME/{FILE_NAMES[0]}")
    folders = sorted(path for path in root.glob("*") if path.is_dir() and not path.name.startswith((".", "_")))
    return {folder.name: _read(folder) for folder in folders}


def _read(folder: Path) -> Competition:
    from pytest_dsbench.suites.modeling.task_file import read_task_file  # pydantic is slow to import.

    files = [path for path in folder.iterdir() if path.name.lower() in FILE_NAMES]
    if len(files) != 1:
        raise DataError(f"{folder} must hold exactly one {FILE_NAMES[0]}")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", folder.name, re.ASCII):
        raise DataError(f"{folder}: a task's name may hold only letters, digits, dots, hyphens and underscores")
    if folder.name.lower() in benchmark():
        raise DataError(f"{folder}: that is the name of one of the benchmark's tasks; choose another")
    try:
        given, declared = read_task_file(files[0])
    except ValueError as problem:
        raise DataError(f"{files[0]}: {problem}") from None
    facts = given.metric, given.id, given.target, given.baseline, given.goal
    return Competition(folder.name, *facts, folder=folder, description=given.description, declared=declared)
