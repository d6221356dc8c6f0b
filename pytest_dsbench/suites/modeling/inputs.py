"""Looks at a task's input files: describes them for the prompt, and makes sure that they hold no labels."""

import filecmp
from collections.abc import Sequence
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.modeling.cells import Column
from pytest_dsbench.suites.modeling.competitions import Competition
from pytest_dsbench.suites.modeling.files import TEST, TRAIN, Files
from pytest_dsbench.suites.modeling.join import rows_by_id
from pytest_dsbench.suites.modeling.scoring import Answers
from pytest_dsbench.suites.modeling.sheet import Malformed, Sheet, shown

MAX_READ_BYTES = 64 << 20
"""A larger file is streamed, so that sixteen workers stay small. Its first line must be its header."""
_SHOWN_COLUMNS = 40


def check_inputs(competition: Competition, files: Files, answers: Answers) -> None:
    answers.check()
    for name in (TEST,) if competition.folder else (TEST, TRAIN):
        if not (files.inputs / name).is_file():
            raise DataError(f"{files.inputs / name} is missing; the agent needs it")
    for path in files.input_files().values():
        if files.answers.resolve().is_relative_to(path.resolve()) or filecmp.cmp(path, files.answers, shallow=False):
            raise DataError(f"{path} would show the answers to the agent; take it out of {files.inputs}")
    if not competition.folder:  # An own task's were checked as its answers were read.
        follow_test(competition, files, answers)


def follow_test(competition: Competition, files: Files, answers: Answers) -> None:
    """Put the answers in the order of ``test.csv``, in which a submission without ids is read."""
    test = files.inputs / TEST
    try:
        sheet = open_table(test, competition)
        if (id_place := sheet.find(competition.id_column)) is None:
            raise Malformed(f"has no column {shown(competition.id_column)}")
        targets = [place for name in competition.targets if (place := sheet.find(name)) is not None]
        ids, *columns = read_columns(test, sheet, [id_place, *targets])
        for place, cells in zip(targets, columns, strict=True):
            if len(cells.unique()) > 1:  # One value throughout is a placeholder.
                raise Malformed(f"would show the answers to the agent; drop its column {shown(sheet.header[place])}")
    except Malformed as problem:
        raise DataError(f"{test} {problem}") from None
    try:
        answers.reorder(rows_by_id(Column(competition.id_column, ids, sheet.delimiter), answers.ids))
    except Malformed as problem:
        raise DataError(f"{files.answers} {problem}") from None


def describe(path: Path, competition: Competition) -> str:
    """A file's size and, for a table, its rows and columns."""
    if path.is_dir():
        return f"a folder of {sum(1 for _ in path.iterdir()):,} entries"
    size = path.stat().st_size
    facts = f"{size / 1e6:,.1f} MB" if size >= 100_000 else f"{size / 1e3:.1f} kB"
    if path.suffix.lower() != ".csv":
        return facts
    try:
        sheet = open_table(path, competition)
        rows = len(read_columns(path, sheet, range(min(len(sheet.header), 2)))[0])
    except Malformed:
        return facts
    delimiter = "" if sheet.delimiter == "," else f", separated by {sheet.delimiter!r}"
    return f"{facts}, {rows:,} rows, {len(sheet.header):,} columns{delimiter}: {abridged(sheet.header)}"


def abridged(names: list[str]) -> str:
    if len(names) > _SHOWN_COLUMNS:
        names = [*names[: _SHOWN_COLUMNS - 10], "...", *names[-5:]]
    return ", ".join(names)


def open_table(path: Path, competition: Competition) -> Sheet:
    """The file, or the start of a large one."""
    try:
        with path.open("rb") as file:
            # To the end of a line, so that no character is cut in two.
            data = file.read(1 << 20) + file.readline(MAX_READ_BYTES) if is_large(path) else file.read()
        return Sheet(data, [competition.id_column])
    except OSError as problem:
        raise DataError(f"{path} cannot be read: {problem.strerror}") from None


def is_large(path: Path) -> bool:
    return path.stat().st_size > MAX_READ_BYTES


def read_columns(path: Path, sheet: Sheet, places: Sequence[int]) -> list[pa.Array]:
    if not is_large(path):
        return sheet.read(places)
    names = [f"f{place}" for place in places]
    try:
        table = pyarrow.csv.open_csv(
            path,
            pyarrow.csv.ReadOptions(autogenerate_column_names=True, use_threads=False, block_size=2 << 20),
            pyarrow.csv.ParseOptions(delimiter=sheet.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
        ).read_all()
    except pa.ArrowInvalid as problem:
        raise Malformed(f"cannot be read as CSV: {problem}") from None
    return [column.combine_chunks() for column in table.slice(1).columns]
