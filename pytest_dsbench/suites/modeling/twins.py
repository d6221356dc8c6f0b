"""Pairs a table's rows with the test rows by their features, and tells whether such twins are natural.

Sound data has twins too, wherever few feature values are possible. But then a row has its twin in its own file
about as often as in the other, and twins across the files share a label no more often than those within one.
"""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from scipy import stats

from pytest_dsbench.suites.modeling.cells import MISSING, Column, as_mask
from pytest_dsbench.suites.modeling.formulas import Values
from pytest_dsbench.suites.modeling.sheet import column_key

MOST_CHANCE = 1e-4
"""A likeness to the answers is taken for a leak, unless luck would give it more often."""
_EXCESS = 3
"""How many times the natural number of twins is too many, however the rows were drawn."""
_NEARLY_ALL = 0.9
_FEWEST_ROWS = 5


class Twins:
    """``test`` and ``table`` have a number for each row, which is the same where the features are."""

    def __init__(self, test: Values, table: Values) -> None:
        self._test, self._table = test, table
        size = max(test.max(), table.max()) + 1
        in_test, in_table = np.bincount(test, minlength=size), np.bincount(table, minlength=size)
        place_of = np.full(size, -1)
        place_of[test] = np.arange(len(test))
        self.places = np.where((in_test == 1) & (in_table == 1), place_of, -1)[table]
        """For each row of the table, its twin among the test rows if neither has another, or -1."""
        self._across = int((self.places >= 0).sum())
        rows = np.flatnonzero(((in_test == 0) & (in_table == 2))[table])
        self._within_table = rows[np.argsort(table[rows])].reshape(-1, 2)
        ratio = len(test) / len(table)
        # The test rows' own twins matter where the table's duplicates were dropped.
        self._natural = max(2 * len(self._within_table) * ratio, 2 * int((in_test == 2).sum()) / ratio)
        """How many twins across the files those within each lead one to expect."""
        self._share_absent = float((in_table[test] == 0).mean())

    def most_strays(self) -> int:
        """How many twins may be natural, and so have other labels, in a copy of only some of the test rows."""
        return int(stats.poisson.ppf(0.999, self._natural * self._share_absent))

    def are_too_many(self) -> bool:
        """Whether there are more twins across the files than those within each account for."""
        if self._across < max(_EXCESS * self._natural, _FEWEST_ROWS):
            return False
        if self._across >= _NEARLY_ALL * len(self._test):
            return True
        chance_of_crossing = 2 * len(self._test) / (2 * len(self._test) + len(self._table))
        pairs = self._across + len(self._within_table)
        return bool(stats.binom.sf(self._across - 1, pairs, chance_of_crossing) < MOST_CHANCE)

    def cannot_all_agree(self, column: Column) -> bool:
        """Whether the table's own twins differ in this column too often for all those across the files to agree."""
        first, second = (column.cells.take(rows) for rows in self._within_table.T)
        differing = int(as_mask(pc.not_equal(first, second)).sum())
        if not differing or not self._across:
            return False
        pairs = self._across + len(self._within_table)
        return bool(stats.hypergeom.pmf(0, pairs, differing, self._across) < MOST_CHANCE)

    def places_in_order(self) -> Values | None:
        """Like ``places``, if the table has all test rows in their order, and only once: it is no regular cycle."""
        # As text, because a search for a run of numbers could take the product of their lengths.
        test, table = (f",{','.join(map(str, rows.tolist()))}," for rows in (self._test, self._table))
        found = table.find(test)
        if found < 0 or table.find(test, found + 1) >= 0 or len(self._test) < _FEWEST_ROWS:
            return None
        start = table.count(",", 0, found)
        places = np.full(len(self._table), -1)
        places[start : start + len(self._test)] = np.arange(len(self._test))
        return places


def twins_of(features: Mapping[str, Column], table: Sequence[Column]) -> list[Twins]:
    """By all the columns that the table shares with ``test.csv``, and by those alone that seem unchanged.

    A raw copy may have a column in another form, or a row counter of its own. ``features`` are by ``column_key``.
    """
    shared = [(features[key], column) for column in table if (key := column_key(column.name)) in features]
    if not shared:
        return []
    rows = len(shared[0][0].cells)
    every, unchanged = [], []
    for test_column, table_column in shared:
        codes = _codes(test_column, table_column)
        every.append(codes)
        if np.isin(codes[:rows], codes[rows:]).mean() >= _NEARLY_ALL and not _is_counter(test_column):
            unchanged.append(codes)
    choices = [every, unchanged] if 0 < len(unchanged) < len(every) else [every]
    return [Twins(*np.split(_combined(columns), [rows])) for columns in choices]


def _codes(first: Column, second: Column) -> Values:
    """A number for each cell of both, which is the same where the values are, however a program saved them."""
    texts = pa.concat_arrays([first.trimmed(), second.trimmed()])
    numbers = np.concatenate([first.numbers_or_nan(), second.numbers_or_nan()])
    with np.errstate(over="ignore"):
        numbers = np.where(numbers == np.floor(numbers), numbers, numbers.astype(np.float32))
    number_codes, distinct = pd.factorize(numbers)
    is_missing = as_mask(pc.is_in(texts, pa.array(sorted(MISSING))))
    if not (np.isnan(numbers) & ~is_missing).any():
        return np.asarray(number_codes + 1)
    texts = pc.replace_substring_regex(texts, r"[ T]00:00:00$", "")
    text_codes = len(distinct) + np.asarray(texts.dictionary_encode().indices)
    return np.asarray(np.where(np.isnan(numbers) & ~is_missing, text_codes, number_codes) + 1)


def _combined(columns: Sequence[Values]) -> Values:
    rows = np.zeros(len(columns[0]), np.int64)
    for codes in columns:
        rows = pd.factorize(rows * (int(codes.max()) + 1) + codes)[0]
    return rows


def _is_counter(column: Column) -> bool:
    return bool((np.diff(column.numbers_or_nan()) == 1).all())
