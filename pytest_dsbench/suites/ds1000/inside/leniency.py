"""Lets the verified edition's tests overlook what a question does not ask for, such as rounding or an axis's name.

A result that a problem's own comparison rejects is given those aspects of the expected value, and compared again.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from numbers import Number, Real
from typing import Any

from pytest_dsbench.suites.ds1000.inside.cases import copied
from pytest_dsbench.suites.ds1000.inside.difference import as_array

USUALLY_IGNORED = frozenset({"rounding", "names", "storage"})
"""``storage`` is a number's width, a time's unit, ``str`` against ``object``, and ``None`` against NaN in a table."""
_SINGLE_ROUNDING, _DOUBLE_ROUNDING = 1e-6, 1e-10


def lenient(compare: Callable[..., Any], ignored: Collection[str]) -> Callable[..., Any]:
    def passes_conformed(result: object, expected: object) -> bool:
        # An expected value may be a list of alternatives.
        for model in [expected, *(expected[:8] if isinstance(expected, list | tuple) else ())]:
            with suppress(Exception):
                candidate = conformed(result, model, ignored)
                if candidate is not result and compare(copied(candidate), copied(expected)):
                    return True
        return False

    def exec_test(result: object, expected: object) -> Any:
        before = copied(result), copied(expected)  # A comparison may change them.
        try:
            return compare(result, expected) or passes_conformed(*before)
        except Exception:
            if passes_conformed(*before):
                return True
            raise

    return exec_test


def conformed(result: Any, expected: Any, ignored: Collection[str]) -> Any:
    """``result``, as much like ``expected`` as the ``ignored`` aspects allow."""
    pandas = sys.modules["pandas"]
    if isinstance(expected, pandas.DataFrame | pandas.Series):
        return _table(result, expected, ignored)
    if type(expected) is dict and type(result) is dict and result.keys() == expected.keys():
        return {key: conformed(result[key], expected[key], ignored) for key in result}
    if isinstance(expected, list | tuple) and isinstance(result, list | tuple) and len(result) == len(expected):
        items = list(result)
        if "row_order" in ignored and as_array(expected) is not None:
            items = [items[place] for place in _matching_order(items, expected)]
        kind = type(expected if "container" in ignored else result)
        return kind(conformed(got, wanted, ignored) for got, wanted in zip(items, expected, strict=True))
    return _array(result, expected, ignored)


def _array(result: Any, expected: Any, ignored: Collection[str]) -> Any:
    """Also a number, a tensor or a sparse matrix."""
    numpy = sys.modules["numpy"]
    got, wanted = as_array(result), as_array(expected)
    if got is None or wanted is None or numpy.ma.isMaskedArray(got):
        return result
    if type(result) is type(expected) and got.dtype == wanted.dtype and _is_identical(got, wanted):
        return result  # It has failed for something else, such as its layout or a sparse matrix's stored zeros.
    if isinstance(result, list | tuple) and all(isinstance(cell, Number) for cell in got.flat):
        got = numpy.array(result)
    if "shape" in ignored and got.squeeze().shape == wanted.squeeze().shape:
        got = got.reshape(wanted.shape)
    if got.shape != wanted.shape:
        return result
    if "row_order" in ignored and got.ndim:
        got = got[_matching_order(got.tolist(), wanted.tolist())]
    if not _same_cells(got, wanted, ignored):
        return result
    is_alike = type(result) is type(expected) or "container" in ignored
    if is_alike and ("dtype" in ignored or got.dtype == wanted.dtype):
        return expected
    if is_alike and "storage" in ignored and got.dtype.kind == wanted.dtype.kind:
        return expected
    cells = wanted if "dtype" in ignored else wanted.astype(got.dtype)
    if isinstance(result, list | float | complex):
        return cells.tolist()
    return cells if is_alike or isinstance(result, numpy.ndarray) else result


def _table(result: Any, expected: Any, ignored: Collection[str]) -> Any:
    pandas = sys.modules["pandas"]
    if type(result) is not type(expected) and "container" in ignored:
        result = _as_table(result, expected)
    if type(result) is not type(expected) or result.shape != expected.shape:
        return result
    if isinstance(expected, pandas.Series):
        column = _table(result.to_frame(0), expected.to_frame(0), ignored)[0]
        return column.rename(expected.name if "names" in ignored else result.name)
    table = result.copy()
    if "column_order" in ignored:
        table = table.iloc[:, _matching_order(table.columns.tolist(), expected.columns.tolist())]
    if "row_order" in ignored:
        rows = (list(one.itertuples(index="index" not in ignored, name=None)) for one in (table, expected))
        table = table.iloc[_matching_order(*rows)]
    table.index = expected.index if "index" in ignored else _labels(table.index, expected.index, ignored)
    is_unlabelled = "column_labels" in ignored
    table.columns = expected.columns if is_unlabelled else _labels(table.columns, expected.columns, ignored)
    for place in range(table.shape[1]):
        got, wanted = table.iloc[:, place], expected.iloc[:, place]
        if _same_type(got.dtype, wanted.dtype, ignored) and _same_cells(_cells(got), _cells(wanted), ignored):
            table.isetitem(place, wanted.set_axis(table.index))
    return table


def _as_table(result: Any, expected: Any) -> Any:
    pandas, numpy = sys.modules["pandas"], sys.modules["numpy"]
    if isinstance(result, pandas.Series):
        return result.to_frame(expected.columns[0])
    if isinstance(result, pandas.DataFrame):
        return result.iloc[:, 0] if result.shape[1] == 1 else result
    return type(expected)(numpy.asarray(result), *expected.axes) if numpy.shape(result) == expected.shape else result


def _labels(got: Any, wanted: Any, ignored: Collection[str]) -> Any:
    is_same = got.nlevels == wanted.nlevels and _same_cells(_cells(got), _cells(wanted), ignored)
    if is_same and (got.dtype == wanted.dtype or "storage" in ignored):
        return wanted if "names" in ignored else wanted.set_names(got.names)
    return got


def _cells(column: Any) -> Any:
    return column.to_numpy() if column.dtype.kind == "f" else column.to_numpy(dtype=object)


def _same_type(got: Any, wanted: Any, ignored: Collection[str]) -> bool:
    if "dtype" in ignored or got == wanted:
        return True
    is_category = "category" in (got.name, wanted.name)
    is_same_zone = str(getattr(got, "tz", "")) == str(getattr(wanted, "tz", ""))
    return "storage" in ignored and got.kind == wanted.kind and is_same_zone and not is_category


def _is_identical(got: Any, wanted: Any) -> bool:
    return got.shape == wanted.shape and _same_cells(got, wanted, ())


def _same_cells(got: Any, wanted: Any, ignored: Collection[str]) -> bool:
    """Of two arrays with one shape."""
    numpy, pandas = sys.modules["numpy"], sys.modules["pandas"]
    if {got.dtype.kind, wanted.dtype.kind} <= set("biu"):
        return bool((got == wanted).all())
    if {got.dtype.kind, wanted.dtype.kind} <= set("biufc"):
        tolerance = _SINGLE_ROUNDING if wanted.dtype in ("float32", "complex64") else _DOUBLE_ROUNDING
        tolerance = tolerance if "rounding" in ignored else 0
        # A value that cancels to almost nothing carries the rounding of its neighbours.
        floor = tolerance / 100 * numpy.abs(wanted[numpy.isfinite(wanted)]).max(initial=0)
        return bool(numpy.isclose(got, wanted, rtol=tolerance, atol=floor, equal_nan=True).all())
    for one, other in zip(got.flat, wanted.flat, strict=True):
        if pandas.isna(one) is True or pandas.isna(other) is True:
            is_same = pandas.isna(one) is pandas.isna(other) and ("storage" in ignored or type(one) is type(other))
        elif isinstance(one, float) and isinstance(other, float):
            is_same = _same_cells(numpy.array(one), numpy.array(other), ignored)
        else:
            is_same = numpy.array_equal(one, other) if isinstance(other, numpy.ndarray) else one == other
        if not is_same:
            return False
    return True


def _matching_order(got: Sequence[Any], wanted: Sequence[Any]) -> list[int]:
    """The places in ``got`` that put it in the order of ``wanted``, if both have the same items."""
    ours, theirs = (sorted(range(len(rows)), key=list(map(_sort_key, rows)).__getitem__) for rows in (got, wanted))
    return [place for _, place in sorted(zip(theirs, ours, strict=True))]


def _sort_key(value: Any) -> str:
    if isinstance(value, list | tuple):
        return "\0".join(map(_sort_key, value))
    if sys.modules["pandas"].isna(value) is True:
        return ""
    return f"{float(value) + 0.0:.9g}" if isinstance(value, Real) else str(value)
