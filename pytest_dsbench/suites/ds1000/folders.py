"""A user's own coding tasks: ``ds1000/tasks/NAME/`` with a prompt, a solution and plain test functions."""

import re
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
_KEYS = ("packages", "tags")


def read_all(suite_folder: Path) -> dict[str, Problem]:
    """The problems of the JSON Lines file, and then the task folders."""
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


def _read_folders(suite_folder: Path) -> dict[str, Problem]:
    root = suite_folder / TASKS
    for pattern in ("prompt.*", "*/prompt.*"):
        if stray := [path for path in sorted(suite_folder.glob(pattern)) if not _is_left_out(path.parent)]:
            raise DataError(f"{stray[0]} is not read there; a task's folder is {root / 'NAME'}")
    folders = sorted(path for path in root.glob("*") if path.is_dir() and not _is_left_out(path))
    return {folder.name: _problem(folder, suite_folder) for folder in folders}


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
    prompt, reference = _text(files["prompt.md"]), _python(files["solution.py"])
    tests = checker_for(files["test.py"], _python(files["test.py"]), reference)
    task = declared.tagged(Task(SUITE, folder.name, group=folder.name))
    return Problem(task, prompt, reference, tests, str(folder), inputs, packages=declared.packages, is_folder=True)


def _files(folder: Path) -> dict[str, Path]:
    """By their usual names."""
    files, entries = {}, sorted(folder.iterdir())
    for usual, pattern in _NAMES.items():
        found = [path for path in entries if re.fullmatch(pattern, path.name, re.IGNORECASE)]
        if len(found) > 1:
            raise DataError(f"{folder} has both {found[0].name} and {found[1].name}; keep one")
        if found:
            files[usual] = found[0]
        elif usual not in ("task.yaml", "input"):
            raise DataError(f"{folder} has no {usual}. `dsbench new ds1000` writes a task with all its files.")
    for path in entries:
        if path.name.lower() == "requirements.txt":
            raise DataError(f"{path} is not read; list them under packages in task.yaml")
        if path.name.lower() == "inputs":
            raise DataError(f"{path} is not read; call it input")
    return files


def _text(path: Path) -> str:
    if path.is_file() and path.stat().st_size > MAX_FILE_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_FILE_BYTES >> 20} MB; put data into input/")
    text = read_text(path)
    if not text.strip():
        raise DataError(f"{path} is empty")
    return text.rstrip() + "\n"


def _python(path: Path) -> str:
    source = _text(path)
    try:
        compile_quietly(source)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise DataError(f"{path}:{line}: not valid Python: {cause}") from None
    return source
