"""Pairs a submission's rows with the answers' by id."""

from collections.abc import Callable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from pytest_dsbench.suites.modeling.cells import Column
from pytest_dsbench.suites.modeling.formulas import Values
from pytest_dsbench.suites.modeling.sheet import Malformed, shown

_EXACT_BELOW = 2.0**53


def rows_by_id(expected: Column, given: Column) -> Values:
    """For each expected id, the row of ``given`` that has it."""
    count = len(expected.cells)
    places = places_among(expected, given)
    side = "few" if len(places) < count else "many"
    size = f"too {side} rows: {len(places):,}, where test.csv has {count:,}"
    rows = "" if len(places) == count else f"; it also has {size}"
    if (unknown := places < 0).any():
        first = given.cells[int(unknown.argmax())].as_py()
        raise Malformed(
            f"has ids that are not those of test.csv: {unknown.sum():,} in the column {shown(given.name)} are "
            f"unknown, such as {shown(first)}{rows}"
        )
    uses = np.bincount(places, minlength=count)
    if uses.max() > 1:
        twice = int(uses.argmax())
        raise Malformed(f"has repeated ids: {shown(expected.cells[twice].as_py())} is in {uses[twice]:,} rows{rows}")
    if len(places) < count:
        raise Malformed(f"has {size}; the id {shown(expected.cells[int(uses.argmin())].as_py())} is missing")
    order = np.empty(count, np.int64)
    order[places] = np.arange(count)
    return order


def holds_the_ids(expected: Column, given: Column) -> bool:
    """Whether a column of another name is the id. A row counter is not, even where the ids are 0 to n."""
    numbers = given.numbers_or_nan()
    if numbers[0] in (0, 1) and (np.diff(numbers) == 1).all():
        return False
    try:
        rows_by_id(expected, given)
    except Malformed:
        return False
    return True


def places_among(expected: Column, given: Column) -> Values:
    """Where each given id stands among the expected ones, or -1."""
    best = None
    for wanted, found in _spellings(expected, given):
        places = np.asarray(pc.index_in(found, wanted).fill_null(-1).to_numpy())
        if best is None or (places >= 0).sum() > (best >= 0).sum():
            best = places
        if (best >= 0).all():
            break
    assert best is not None
    return best


def _spellings(expected: Column, given: Column) -> Iterator[tuple[pa.Array, pa.Array]]:
    """Ids as text; then, since pandas rewrites them, ``7.0`` as 7 and a time in any ISO form."""
    yield expected.trimmed(), given.trimmed()
    readers: tuple[Callable[[Column], pa.Array], ...] = (_as_numbers, _as_times)
    for read in readers:
        wanted = read(expected)
        if not wanted.null_count and len(pc.unique(wanted)) == len(wanted):
            yield wanted, read(given)
            return


def _as_numbers(column: Column) -> pa.Array:
    numbers = column.numbers_or_nan()
    return pa.array(numbers, mask=~(np.abs(numbers) < _EXACT_BELOW))


def _as_times(column: Column) -> pa.Array:
    try:
        return pc.cast(column.trimmed(), pa.timestamp("us"))
    except pa.ArrowInvalid:
        return pa.nulls(len(column.cells), pa.timestamp("us"))
