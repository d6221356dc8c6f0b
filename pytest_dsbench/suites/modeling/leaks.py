"""Finds an own task's answers in its inputs, where an agent could copy them."""

import filecmp
import gzip
import io
import sqlite3
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_dsbench.extend import DataError, decode, files_in
from pytest_dsbench.suites.modeling import inputs
from pytest_dsbench.suites.modeling.cells import Column, as_mask
from pytest_dsbench.suites.modeling.competitions import Competition
from pytest_dsbench.suites.modeling.files import TEST, Files
from pytest_dsbench.suites.modeling.formulas import Values
from pytest_dsbench.suites.modeling.join import places_among
from pytest_dsbench.suites.modeling.scoring import Answers
from pytest_dsbench.suites.modeling.sheet import Sheet, column_key, shown
from pytest_dsbench.suites.modeling.twins import MOST_CHANCE, twins_of

_FEATURES_OF_LARGE_FILES = 12
_DELIMITED = (".csv", ".tsv", ".txt")
_DATABASES = (".sqlite", ".sqlite3", ".db")
_FOR_PANDAS = (".parquet", ".feather", ".xlsx", ".xlsm", ".json", ".jsonl")

Table = list[Column]


@dataclass(frozen=True)
class _Pairing:
    """One way to pair a table's rows with the test rows."""

    places: Values
    """For each row, the place of its answer, or -1."""
    columns: Table
    """Those that may hold the answers."""
    how: str = ""
    """Words for the message."""
    strays: int = 0
    """How many rows may be paired by coincidence."""


class _Target:
    """A column of the answers, as numbers. A text label is its place in ``_labels``."""

    def __init__(self, column: Column) -> None:
        self._key, self._values, self._labels = column_key(column.name), column.numbers_or_nan(), None
        if np.isnan(self._values).any():
            encoded = column.trimmed().dictionary_encode()
            self._values, self._labels = np.asarray(encoded.indices), encoded.dictionary
        _, classes, counts = np.unique(self._values, return_inverse=True, return_counts=True)
        self._shares = counts[classes] / len(classes)
        """For each row, the share of all rows that have its answer."""

    def is_shown_by(self, column: Column, numbers: Values, places: Values, strays: int) -> bool:
        """Whether each test row in ``places`` but the strays finds its answer there. Ids alone may overlap."""
        truth, given = self._values, numbers
        if self._labels is not None:
            given = np.asarray(pc.index_in(column.trimmed(), self._labels).fill_null(-1))
        if strays:
            right = _equal(given, truth[places])
            wrong_by_luck = len(places) * (1 - self._shares[places].mean())
            if (~right).sum() > min(strays, wrong_by_luck / 5):
                return False
            given, places = given[right], places[right]
        if not _equal(given[places == places[0]], truth[places[0]]).any():  # This spares most columns the rest.
            return False
        rows, tries = np.unique(places, return_counts=True)
        if len(np.unique(places[_equal(given, truth[places])])) < len(rows):
            return False
        if len(np.unique(truth[rows])) < 2:  # One value throughout is a placeholder.
            return False
        if column_key(column.name) == self._key and len(rows) == len(places) == len(truth):
            return True
        return bool(np.prod(1 - (1 - self._shares[rows]) ** tries) < MOST_CHANCE)


def check_no_leak(competition: Competition, files: Files, answers: Answers) -> None:
    """``answers`` are in the order of ``test.csv``."""
    targets = list(map(_Target, answers.targets))
    features = _features(competition, files)
    for _, path in files_in(files.input_files()):
        if filecmp.cmp(path, files.answers, shallow=False):
            raise DataError(f"{path} would show the answers to the agent; take it out of {files.inputs}")
        for table in _tables(path, competition, list(features)):
            if leak := _leak_in(table, answers, targets, features):
                raise DataError(f"{path} would show the answers to the agent: {leak}; take them out of {files.inputs}")


def _features(competition: Competition, files: Files) -> dict[str, Column]:
    """The columns of ``test.csv`` but its id and targets, by ``column_key``."""
    path = files.inputs / TEST
    sheet = inputs.open_table(path, competition)
    others = {sheet.find(name) for name in (competition.id_column, *competition.targets)}
    places = [place for place in range(len(sheet.header)) if place not in others]
    if inputs.is_large(path):
        places = places[:_FEATURES_OF_LARGE_FILES]
    places.insert(0, sheet.find(competition.id_column) or 0)  # With it, a row whose features are all blank is kept.
    _, *columns = _columns(sheet, places, inputs.read_columns(path, sheet, places))
    return {column_key(column.name): column for column in columns}


def _leak_in(table: Table, answers: Answers, targets: Sequence[_Target], features: Mapping[str, Column]) -> str | None:
    if not table or not len(table[0].cells):
        return None
    for pairing in chain(_pairings_by_id(table, answers), _pairings_by_features(table, features)):
        places = pairing.places
        for column in pairing.columns:
            # Test rows may stand in the training table without their labels.
            rows = np.flatnonzero((places >= 0) & as_mask(pc.not_equal(column.trimmed(), "")))
            if len(rows) < 2:
                continue
            paired = replace(column, cells=column.cells.take(rows))
            numbers = paired.numbers_or_nan()
            if any(target.is_shown_by(paired, numbers, places[rows], pairing.strays) for target in targets):
                count = len(np.unique(places[rows]))
                return f"its column {shown(column.name)} has those of {count:,} test rows{pairing.how}"
    return None


def _pairings_by_id(table: Table, answers: Answers) -> Iterator[_Pairing]:
    named = [column for column in table if column_key(column.name) == column_key(answers.ids.name)]
    for ids in named or table[:2]:  # An id of another name comes first, or after a row counter.
        yield _Pairing(places_among(answers.ids, ids), table)
    if not named and len(table[0].cells) == len(answers):
        yield _Pairing(np.arange(len(answers)), table)


def _pairings_by_features(table: Table, features: Mapping[str, Column]) -> Iterator[_Pairing]:
    others = [column for column in table if column_key(column.name) not in features]
    how = ", which have the same features there"
    for twins in twins_of(features, table):
        if twins.are_too_many():
            yield _Pairing(twins.places, others, how, twins.most_strays())
        else:
            yield _Pairing(twins.places, list(filter(twins.cannot_all_agree, others)), how)
        if (places := twins.places_in_order()) is not None:
            yield _Pairing(places, others, how)


def _equal(given: Values, truth: Values) -> Values:
    """Within what a 32-bit float keeps."""
    return np.isclose(given, truth, rtol=1e-7, atol=0)


def _tables(path: Path, competition: Competition, features: Sequence[str]) -> list[Table]:
    """The tables in a file. A large one is read only if it is CSV, and then only its id, targets and first features."""
    tables: list[Table] = []
    names = [competition.id_column, *competition.targets]
    # Each reader has errors of its own, and an input that is no table is no fault.
    with suppress(Exception):
        if inputs.is_large(path):
            if path.suffix.lower() in _DELIMITED:
                sheet = inputs.open_table(path, competition)
                wanted = [*names, *features[:_FEATURES_OF_LARGE_FILES]]
                places = [place for name in wanted if (place := sheet.find(name)) is not None]
                tables.append(_columns(sheet, places, inputs.read_columns(path, sheet, places) if places else []))
        elif path.suffix.lower() in _DATABASES:
            tables += _database_tables(path)
        elif path.suffix.lower() in (".gz", ".zip", *_DELIMITED, *_FOR_PANDAS):
            for name, data in _unpacked(path):
                with suppress(Exception):
                    tables += _tables_in(Path(name).suffix.lower(), data, names)
    return tables


def _unpacked(path: Path) -> Iterator[tuple[str, bytes]]:
    if path.suffix.lower() == ".gz":
        with gzip.open(path) as file:
            yield path.stem, file.read(inputs.MAX_READ_BYTES)
    elif path.suffix.lower() == ".zip":
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                if member.file_size <= inputs.MAX_READ_BYTES:
                    yield member.filename, archive.read(member)
    else:
        yield path.name, path.read_bytes()


def _tables_in(ending: str, data: bytes, names: list[str]) -> list[Table]:
    if ending in _DELIMITED:
        sheet = Sheet(decode(data, "replace").encode(), names)  # Ids and numbers read alike in every code page.
        places = list(range(len(sheet.header)))
        return [_columns(sheet, places, sheet.read(places))]
    if ending not in _FOR_PANDAS:
        return []
    import pandas as pd

    file = io.BytesIO(data)
    if ending == ".parquet":
        frames = [pd.read_parquet(file).reset_index()]
    elif ending == ".feather":
        frames = [pd.read_feather(file)]
    elif ending in (".json", ".jsonl"):
        frames = [pd.read_json(file, lines=ending == ".jsonl", dtype=False)]
    else:
        frames = list(pd.read_excel(file, sheet_name=None, engine="openpyxl").values())
    return list(map(_frame_columns, frames))


def _database_tables(path: Path) -> Iterator[Table]:
    import pandas as pd

    with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as database:
        for (name,) in database.execute("SELECT quote(name) FROM sqlite_master WHERE type = 'table'").fetchall():
            yield _frame_columns(pd.read_sql(f"SELECT * FROM {name}", database))


def _columns(sheet: Sheet, places: list[int], cells: list[pa.Array]) -> Table:
    return [Column(sheet.header[place], own, sheet.delimiter) for place, own in zip(places, cells, strict=True)]


def _frame_columns(frame: Any) -> Table:
    texts = frame.astype(object).where(frame.notna(), "")
    return [Column(str(name), pa.array(list(map(str, cells)), pa.string())) for name, cells in texts.items()]
