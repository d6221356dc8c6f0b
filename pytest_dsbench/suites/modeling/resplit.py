"""Pools a task's training and test rows, and splits them anew: the last fifth of its times is the test set."""

import csv
import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.modeling.cells import Column
from pytest_dsbench.suites.modeling.competitions import Competition
from pytest_dsbench.suites.modeling.editions import Repair
from pytest_dsbench.suites.modeling.files import TEST, TRAIN, Files
from pytest_dsbench.suites.modeling.formulas import Values
from pytest_dsbench.suites.modeling.inputs import follow_test, open_table, read_columns
from pytest_dsbench.suites.modeling.scoring import Answers
from pytest_dsbench.suites.modeling.sheet import Malformed, shown

_TEST_SHARE = 0.2
"""As in the official split."""
_ROWS_AT_ONCE = 50_000

Table = dict[str, Column]


def split_by_time(competition: Competition, repair: Repair, source: Files, target: Files) -> tuple[float, str]:
    """Write the new files. Gives their baseline, and what the prompt must say of them."""
    table, dropped = _pooled(competition, repair, source)
    with _blaming(f"{source.inputs}, with {TRAIN} and then {TEST} as one table,"):
        times = _ranks([_times(table[name]) for name in repair.time])
        labels = pd.DataFrame({name: table[name].numbers() for name in competition.targets})
        first_test_time = round((times.max() + 1) * (1 - _TEST_SHARE))
        if first_test_time > times.max():
            raise Malformed(f"has too few values of {' and '.join(repair.time)} to be split by them")
    series = _ranks([np.zeros(len(times)), *(_codes(table[name]) for name in repair.series)])
    order = np.lexsort((series, table[competition.id_column].numbers_or_nan(), times))
    train, test = np.split(order, [np.count_nonzero(times < first_test_time)])

    features = [name for name in table if name not in competition.targets]
    _save(target.inputs / TRAIN, table, list(table), train)
    _save(target.inputs / TEST, table, features, test)
    _save(target.answers, table, [competition.id_column, *competition.targets], test)

    ids = table[competition.id_column].cells.take(test)
    guesses = _trivial_guesses(labels.iloc[train], series[train], series[test])
    with _blaming(f"A trivial forecast for {source.inputs}"):
        baseline = _best_score(competition, Answers(competition, target.answers), ids, guesses)
    if baseline == competition.best:
        raise DataError(f"{source.inputs} leaves nothing to forecast: a trivial forecast is perfect")
    return baseline, _note(table, repair, (train[0], train[-1]), (test[0], test[-1]), dropped)


def _pooled(competition: Competition, repair: Repair, source: Files) -> tuple[Table, list[str]]:
    """All rows with their labels, and the names of the columns that only the training rows have.

    Those are dropped: the old test rows lack them, and some give the label away, as ``casual`` and ``registered`` do.
    """
    answers = Answers(competition, source.answers)
    answers.check()
    follow_test(competition, source, answers)
    id_name = competition.id_column
    test = _read(source.inputs / TEST, competition, [*repair.time, *repair.series])
    test = {name: column for name, column in test.items() if name not in competition.targets}
    test |= dict(zip(competition.targets, answers.targets, strict=True))
    train = _read(source.inputs / TRAIN, competition, [name for name in test if name != id_name or name in repair.time])
    table = {}
    if id_name not in train:  # As on Kaggle in demand-forecasting-kernels-only. All rows are then numbered anew.
        count = len(test.pop(id_name).cells) + len(train[repair.time[0]].cells)
        table[id_name] = Column(id_name, pa.array(np.arange(count)).cast(pa.string()))
    for name in list(test):  # Column by column, as the largest task has six million rows.
        cells = pa.concat_arrays([train.pop(name).cells, test.pop(name).cells])
        table[name] = Column(name, cells)
    ids = table[id_name].trimmed()
    if len(ids.unique()) < len(ids):
        raise DataError(f"{source.inputs} has a {id_name} in more than one row of {TRAIN} and {TEST}")
    return table, list(train)


def _read(path: Path, competition: Competition, needed: Sequence[str]) -> Table:
    """A file's columns. The id and those that are needed get our spellings of their names."""
    with _blaming(str(path)):
        sheet = open_table(path, competition)
        names = list(sheet.header)
        for name in (competition.id_column, *needed):
            place = sheet.find(name)
            if place is not None:
                names[place] = name
            elif name in needed:
                raise Malformed(f"has no column {shown(name)}")
        columns = read_columns(path, sheet, range(len(names)))
    return {name: Column(name, cells) for name, cells in zip(names, columns, strict=True)}


def _times(column: Column) -> Values:
    """Numbers in the order of time. A date such as 01/02/2020 is refused, as it could be either of two days."""
    numbers = column.numbers_or_nan()
    if np.isfinite(numbers).all():
        return numbers
    if np.isfinite(numbers).mean() > 0.5:
        column.refuse(~np.isfinite(numbers), "is not a number")
    times = pd.to_datetime(column.trimmed().to_pandas(), format="ISO8601", errors="coerce", utc=True)
    if times.isna().any():
        column.refuse(times.isna().to_numpy(), "is not a time such as 2020-01-31 or 2020-01-31 18:00:00")
    return np.asarray(times.astype("int64"))


def _codes(column: Column) -> Values:
    return np.asarray(column.trimmed().dictionary_encode().indices)


def _ranks(keys: Sequence[Values]) -> Values:
    """For each row, the place of its keys among all distinct ones, in ascending order."""
    return np.asarray(pd.DataFrame(dict(enumerate(keys))).groupby(list(range(len(keys)))).ngroup())


def _trivial_guesses(labels: pd.DataFrame, train_series: Values, test_series: Values) -> Iterator[pd.DataFrame]:
    """Each series' last value, then its median. ``labels`` are in the order of time."""
    by_series = labels.groupby(train_series)
    for_new_series = labels.quantile(0.5, interpolation="lower")  # Never a mean of two, which is no class label.
    for guess in (by_series.last(), by_series.quantile(0.5, interpolation="lower")):
        yield guess.reindex(test_series).fillna(for_new_series)


def _best_score(competition: Competition, answers: Answers, ids: pa.Array, guesses: Iterator[pd.DataFrame]) -> float:
    """Each guess is scored as a submission is, so that handing it in earns exactly nothing."""
    scores = []
    for guess in guesses:
        cells = {competition.id_column: ids} | {name: pa.array(guess[name].to_numpy()) for name in competition.targets}
        file = io.StringIO()
        _write(file, cells, np.arange(len(ids)))
        scores.append(answers.score(file.getvalue().encode()))
    return min(scores, key=lambda score: abs(score - competition.best))


def _note(table: Table, repair: Repair, train: tuple[int, int], test: tuple[int, int], dropped: Sequence[str]) -> str:
    """``train`` and ``test`` are the first and the last row of each."""

    def span(rows: tuple[int, int]) -> str:
        return " to ".join("/".join(table[name].cells[row].as_py() for name in repair.time) for row in rows)

    note = (
        f"The split is by {'/'.join(repair.time)}: {TRAIN} runs from {span(train)}, and {TEST} from {span(test)}. "
        "The periods in the description do not apply, and there is no sample submission."
    )
    if dropped:
        note += f" The columns {', '.join(dropped)} are left out."
    return note


def _save(path: Path, table: Table, names: Sequence[str], rows: Values) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        _write(file, {name: table[name].cells for name in names}, rows)
    path.chmod(0o644)  # Root's sandboxes run as another user, whatever the umask was.


def _write(file: TextIO, cells: Mapping[str, pa.Array], rows: Values) -> None:
    """Arrow's own writer would put every cell in quotes, as all are text."""
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(cells)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        part = rows[start : start + _ROWS_AT_ONCE]
        writer.writerows(zip(*(column.take(part).to_pylist() for column in cells.values()), strict=True))


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except Malformed as problem:
        raise DataError(f"{subject} {problem}, so the verified edition cannot split this task anew") from None
