"""Reads answers that were made elsewhere: JSON Lines, a table of tasks and answers, or submitted files."""

import csv
import io
import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.records import Submission
from pytest_dsbench.core.suite import Suite
from pytest_dsbench.store.data import json_objects, read_text

Entry = tuple[str, str, Sequence[Submission | Path]]
"""A place in a file, the id of its task, and the answer or its file for each epoch."""

_TASK_KEYS = ("task", "task_id")
_ANSWER_KEYS = ("answer", "code", "completion", "response")
_TABLES = (".csv", ".tsv")
_MOST_TITLE_LINES = 10
_EXAMPLE = '{"task": "ID", "answer": "TEXT"}'


def entries(path: Path, suites: Mapping[str, Suite], ids: Collection[str]) -> Iterator[Entry]:
    """``ids`` are the tasks', in lower case."""
    if path.is_dir():
        files = (file for file in sorted(path.iterdir()) if file.suffix.lower() == ".csv" and file.is_file())
        yield from ((str(file), file.stem, [file]) for file in files if not file.name.startswith("."))
        # A folder with a task's name holds its output files.
        folders = (folder for folder in sorted(path.iterdir()) if folder.name.lower() in ids and folder.is_dir())
        yield from ((str(folder), folder.name, [folder]) for folder in folders)
    elif path.suffix.lower() not in _TABLES:
        yield from (_entry(where, record, suites) for where, record in json_objects(path))
    elif path.stem.lower() in ids:
        yield str(path), path.stem, [path]
    else:
        yield from (_entry(where, record, suites) for where, record in _rows(path))


def _entry(where: str, given: Mapping[str, Any], suites: Mapping[str, Suite]) -> Entry:
    record = {_key(key): value for key, value in given.items()}
    task = next((record[key] for key in _TASK_KEYS if key in record), None)
    key = next((key for key in _ANSWER_KEYS if key in record), None)
    if task is not None and key:
        if not str(task).strip():
            raise DataError(f"{where}: this answer names no task")
        return where, str(task), [Submission(_text(where, key, record[key]), is_reply=True)]
    samples = [record]
    if isinstance(code := record.get("code"), list) and len(code) > 1:  # As DS-1000's scripts write several samples.
        samples = [record | {"code": one} for one in code]
    for suite in suites.values():
        try:
            found = [answer for sample in samples if (answer := suite.recorded_answer(sample))]
        except ValueError as problem:
            raise DataError(f"{where}: {problem}") from None
        if found:
            return where, found[0][0], [Submission(reply, is_reply=True) for _, reply in found]
    raise DataError(f'{where}: a line needs "task" and "answer", as in {_EXAMPLE}, or a benchmark\'s own format')


def _text(where: str, key: str, answer: object) -> str:
    if isinstance(answer, list):  # As samplers write it.
        if len(answer) != 1:
            raise DataError(f'{where}: "{key}" is a list of {len(answer)}; write one answer as text, as in {_EXAMPLE}')
        answer = answer[0]
    if answer is None:
        raise DataError(f'{where}: "{key}" is null; leave the line out if there is no answer')
    return answer if isinstance(answer, str) else json.dumps(answer)


def _rows(path: Path) -> Iterator[tuple[str, dict[str, str]]]:
    text = read_text(path)
    csv.field_size_limit(max(csv.field_size_limit(), len(text)))
    titles, delimiter, header = _header(path, text)
    rows = csv.reader(io.StringIO(text.split("\n", titles)[-1]), delimiter=delimiter, strict=True)
    line = titles + 1
    try:
        for number, row in enumerate(rows):
            if any(map(str.strip, row[len(header) :])):
                raise csv.Error("it has more cells than the header")
            if number and any(map(str.strip, row)):
                yield f"{path}:{line}", dict(zip(header, row, strict=False))
            line = titles + rows.line_num + 1
    except csv.Error as problem:
        raise DataError(f'{path}:{line}: {problem}; put the answer in quotes, and write a quote in it as ""') from None


def _header(path: Path, text: str) -> tuple[int, str, list[str]]:
    """How many lines stand above it, its delimiter, and its names."""
    for number, line in enumerate(text.split("\n", _MOST_TITLE_LINES)[:_MOST_TITLE_LINES]):
        for delimiter in ",;\t|":
            names = [_key(name).strip('"') for name in line.split(delimiter)]
            if {*names} & {*_TASK_KEYS} and {*names} & {*_ANSWER_KEYS}:
                return number, delimiter, names
    raise DataError(
        f"{path}:1: a table of answers needs the columns task and answer. "
        "If this is one task's submission, name the file after that task: ID.csv"
    )


def _key(name: str) -> str:
    return "_".join(name.lower().split())
