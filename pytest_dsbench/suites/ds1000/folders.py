"""A user's own coding tasks: ``ds1000/tasks/NAME/`` with a prompt, a solution and plain test functions."""

import os
import re
from dataclasses import replace
from functools import lru_cache
from itertools import islice
from pathlib import Path

from pytest_dsbench.extend import DataError, Declarations, Task, read_task_yaml, read_text
from pytest_dsbench.suites.ds1000.declarations import inputs_in
from pytest_dsbench.suites.ds1000.functions import checker_for
from pytest_dsbench.suites.ds1000.problems import SUITE, Problem, read_problems
from pytest_dsbench.suites.ds1000.source import FILE_NAMES
from pytest_dsbench.suites.ds1000.syntax import compile_quietly

TASKS = "tasks"
MAX_FILE_BYTES = 1 << 20
_NAMES = {
    "prompt.md": r"prompt\.(md|txt)",
    "solution.py": r"solution\.py",
    "test.py": r"test(s|_\w+)?\.py",
    "task.yaml": r"task\.ya?ml",
    "input": r"input",
}
_CHECKED_AT_ONCE = 200
"""So many folders have their code checked when they are listed, and the others when they are selected."""
_KEYS = ("packages", "tags")


def read_all(suite_folder: Path) -> dict[str, Problem]:
    """The problems of the JSON Lines file, and then the task folders, which still need ``with_checker``."""
    files = [suite_folder / name for name in FILE_NAMES if (suite_folder / name).exists()]
    folders = _read_folders(suite_folder)
    if len(files) > 1 or (suite_folder.exists() and not files and not folders):
        raise DataError(
            f"{suite_folder} must hold exactly one of {' and '.join(FILE_NAMES)}, or task folders in {TASKS}/"
        )
    lines = read_problems(files[0]) if files else {}
    if both := sorted(lines.keys() & folders.keys()):
        raise DataError(f"{folders[both[0]].where} has the name of the problem at {lines[both[0]].where}")
    return lines | folders


def with_checker(problem: Problem) -> Problem:
    """A task folder's problem as it is graded. Raises if its code is faulty."""
    if not problem.is_folder:
        return problem
    files = _files(Path(problem.where))
    _check_syntax(files["solution.py"], problem.reference)
    _check_syntax(files["test.py"], problem.tests)
    return replace(problem, tests=checker_for(files["test.py"], problem.tests, problem.reference))


def _read_folders(suite_folder: Path) -> dict[str, Problem]:
    root = suite_folder / TASKS
    for pattern in ("prompt.*", "*/prompt.*"):
        if stray := [path for path in sorted(suite_folder.glob(pattern)) if not _is_left_out(path.parent)]:
            raise DataError(f"{stray[0]} is not read there; a task's folder is {root / 'NAME'}")
    folders = sorted((path for path in root.glob("*/") if not _is_left_out(path)), key=str)
    problems = {folder.name: _problem(folder, suite_folder) for folder in folders}
    for problem in islice(problems.values(), _CHECKED_AT_ONCE):
        with_checker(problem)
    return problems


def _is_left_out(folder: Path) -> bool:
    return folder.name.startswith((".", "_")) or folder.name == "input"


def _problem(folder: Path, suite_folder: Path) -> Problem:
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]{0,99}", folder.name, re.ASCII):
        raise DataError(f"{folder} cannot be a task: its name may have up to 100 letters, digits, dots, - and _")
    files = _files(folder)
    where = files.get("task.yaml", folder)
    try:
        declared = Declarations.parse(read_task_yaml(where, _KEYS).values if "task.yaml" in files else {})
        where = folder
        inputs = inputs_in(files["input"], suite_folder) if "input" in files else {}
    except ValueError as problem:
        raise DataError(f"{where}: {problem}") from None
    prompt, reference, tests = (_text(files[name]) for name in ("prompt.md", "solution.py", "test.py"))
    task = declared.tagged(Task(SUITE, folder.name, group=folder.name))
    return Problem(task, prompt, reference, tests, str(folder), inputs, packages=declared.packages, is_folder=True)


def _files(folder: Path) -> dict[str, Path]:
    """By their usual names."""
    files: dict[str, Path] = {}
    for name in sorted(os.listdir(folder)):
        usual = _usual_name(name)
        if usual in files:
            raise DataError(f"{folder} has both {files[usual].name} and {name}; keep one")
        if usual:
            files[usual] = folder / name
        elif name.lower() == "requirements.txt":
            raise DataError(f"{folder / name} is not read; list them under packages in task.yaml")
        elif name.lower() == "inputs":
            raise DataError(f"{folder / name} is not read; call it input")
    for usual in ("prompt.md", "solution.py", "test.py"):
        if usual not in files:
            raise DataError(f"{folder} has no {usual}. `dsbench new ds1000` writes a task with all its files.")
    return files


@lru_cache
def _usual_name(name: str) -> str:
    return next((usual for usual, pattern in _NAMES.items() if re.fullmatch(pattern, name, re.IGNORECASE)), "")


def _text(path: Path) -> str:
    text = read_text(path)
    if len(text) > MAX_FILE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB; put data into input/")
    if not text.strip():
        raise DataError(f"{path} is empty")
    return text.rstrip() + "\n"


def _check_syntax(path: Path, source: str) -> None:
    try:
        compile_quietly(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise DataError(f"{path}:{line}: not valid Python: {cause}") from None
