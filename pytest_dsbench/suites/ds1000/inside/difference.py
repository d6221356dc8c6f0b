"""Says how a result differs from the expected one: the first type, shape, label or cell that does."""

import re
import sys
from collections.abc import Iterable, Mapping
from contextlib import suppress
from numbers import Number
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import module_of

_ROUNDING = 1e-5
_MOST_LABELS = 8
_LONG_FLOAT = re.compile(r"-?\d{1,6}\.\d{7,}(e[-+]\d+)?")
EQUAL = "result has the expected values, but not a property that the tests check, such as being a copy"


def describe(actual: object, expected: object) -> str:
    """One line. Tests may overlook rounding, types and labels, so a plain difference in value is named before those."""
    with suppress(Exception):
        found = _in_values(actual, expected, "result") or _find(actual, expected, "result", _ROUNDING)
        found = found or _find(actual, expected, "result", 0.0)
        return found or _other_type(actual, expected, "result") or EQUAL
    return _unequal(actual, expected, "result")


def agrees(actual: object, expected: object) -> bool:
    """Whether shapes, labels and values are equal, but for rounding."""
    try:
        return not _find(actual, expected, "result", _ROUNDING)
    except Exception:
        return False


def show(value: object, limit: int = 120) -> str:
    """A value on one line."""
    try:
        text = re.sub(r"\s*\n\s*", " ", _text(value, limit))
    except Exception:
        text = f"<{type(value).__name__}>"
    return text if len(text) <= limit else f"{text[: limit - 3]}..."


def as_array(value: Any) -> Any:
    """The NumPy array of a number, a table, a tensor, a sparse matrix or an even list. ``None`` for the rest."""
    numpy = sys.modules["numpy"]
    package = module_of(type(value)).partition(".")[0]
    with suppress(Exception):
        if isinstance(value, numpy.ma.MaskedArray):
            return value
        if package == "torch":
            return value.detach().numpy()
        if package == "tensorflow":
            return numpy.asarray(value.numpy())
        if package == "scipy":
            return value.toarray()
        if isinstance(value, numpy.ndarray | numpy.generic | Number) or _is_pandas(
            value, "DataFrame", "Series", "Index"
        ):
            return numpy.asarray(value)
        if isinstance(value, list | tuple) and all(isinstance(item, list | tuple | Number | str) for item in value):
            return numpy.array(value, dtype=object)
    return None


def _text(value: Any, limit: int) -> str:
    numpy = sys.modules["numpy"]
    if _is_pandas(value, "DataFrame"):
        head = value.iloc[:limit, :limit]
        columns = (f"{name!r}: {head.iloc[:, place].tolist()}" for place, name in enumerate(head.columns))
        return f"DataFrame({{{', '.join(columns)}}}{_index_text(head)})"
    if _is_pandas(value, "Series"):
        return f"Series({value.iloc[:limit].tolist()}{_index_text(value.iloc[:limit])})"
    if isinstance(value, list | tuple):
        items = ", ".join(show(item, limit) for item in value[: limit // 3])
        return f"[{items}]" if isinstance(value, list) else f"({items})"
    if isinstance(value, numpy.generic):
        return repr(str(value)) if isinstance(value, str) else str(value)
    array = None if isinstance(value, Number) or _is_pandas(value, "Index") else as_array(value)
    if array is None or isinstance(array, numpy.ma.MaskedArray):
        return repr(value)
    cells = repr(array.tolist()) if array.size <= limit and array.dtype.kind != "M" else str(array)
    return f"{type(value).__name__}({cells})"


def _index_text(table: Any) -> str:
    labels = table.index.tolist()
    return "" if labels == list(range(len(labels))) else f", index={labels}"


def _is_pandas(value: object, *names: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, tuple(getattr(pandas, name) for name in names))


def _in_values(actual: Any, expected: Any, where: str) -> str:
    """A difference in the cells, where ``_find`` would stop at the container's type, its labels or a spare axis."""
    with suppress(Exception):
        if _is_pandas(expected, "DataFrame", "Series") and _is_pandas(actual, type(expected).__name__):
            return _under_other_labels(actual, expected, where)
        got, wanted = as_array(actual), as_array(expected)
        if isinstance(actual, list | tuple) and isinstance(expected, list | tuple):
            got = wanted = None
        if got is not None and wanted is not None:
            if got.squeeze().shape != wanted.squeeze().shape:
                return ""
            place = _first_cell(got, wanted.reshape(got.shape), _ROUNDING)
            if place is None:
                return ""
            cell = f"{where}{'.iloc' if _is_pandas(actual, 'DataFrame', 'Series') else ''}{list(place) or ''}"
            found = _unequal(got[place], wanted.reshape(got.shape)[place], cell)
            return found if got.shape == wanted.shape else f"{_find(got, wanted, where, _ROUNDING)}; and {found}"
        ours, theirs = (value if isinstance(value, list | tuple) else as_array(value) for value in (actual, expected))
        if len(ours) != len(theirs):
            return f"{where} has length {len(ours)}, expected {len(theirs)}"
        items = [(*pair, f"{where}[{place}]") for place, pair in enumerate(zip(ours, theirs, strict=True))]
        return _first(_in_values(*item) for item in items) or _first(_find(*item, _ROUNDING) for item in items)
    return ""


def _under_other_labels(actual: Any, expected: Any, where: str) -> str:
    """Tests may ignore the labels or their order, or insist on them. So a wrong cell is named beside them."""
    if actual.shape != expected.shape:
        return ""
    labels, aligned = "", expected
    for axis, (got, wanted) in enumerate(zip(actual.axes, expected.axes, strict=True)):
        if found := _in_labels(got, wanted, "column" if axis else "index", where):
            labels = found
            is_reordered = got.is_unique and wanted.is_unique and got.isin(wanted).all()
            aligned = aligned.reindex(got, axis=axis) if is_reordered else aligned.set_axis(got, axis=axis)
    cell = _in_table(actual, aligned, where, _ROUNDING) if labels else ""
    return f"{cell}; and {labels}" if cell else ""


def _find(actual: Any, expected: Any, where: str, tolerance: float) -> str:
    if _is_pandas(expected, "DataFrame", "Series"):
        same_kind = _is_pandas(actual, type(expected).__name__)
        return _in_table(actual, expected, where, tolerance) if same_kind else _wrong_type(actual, expected, where)
    if isinstance(expected, Mapping) and isinstance(actual, Mapping):
        if actual.keys() != expected.keys():
            return f"{where} has the keys {show(list(actual))}, expected {show(list(expected))}"
        return _first(_find(actual[key], expected[key], f"{where}[{key!r}]", tolerance) for key in expected)
    if isinstance(expected, list | tuple) and isinstance(actual, list | tuple):
        if len(actual) != len(expected):
            return f"{where} has length {len(actual)}, expected {len(expected)}"
        pairs = enumerate(zip(actual, expected, strict=True))
        return _first(_find(got, wanted, f"{where}[{place}]", tolerance) for place, (got, wanted) in pairs)
    if isinstance(expected, str) and isinstance(actual, str):
        return _in_text(str(actual), str(expected), where)
    got, wanted = as_array(actual), as_array(expected)
    if got is not None and wanted is not None:
        if got.shape != wanted.shape:
            return f"{where} has shape {got.shape}, expected {wanted.shape}"
        place = _first_cell(got, wanted, tolerance)
        return "" if place is None else _unequal(got[place], wanted[place], f"{where}{list(place) or ''}")
    if type(actual) is not type(expected):
        return _wrong_type(actual, expected, where)
    return "" if actual is expected or actual == expected else _unequal(actual, expected, where)


def _in_table(actual: Any, expected: Any, where: str, tolerance: float) -> str:
    is_frame = expected.ndim == 2
    if is_frame and (found := _in_labels(actual.columns, expected.columns, "column", where)):
        return found
    if actual.shape != expected.shape:
        return f"{where} has shape {actual.shape}, expected {expected.shape}"
    if found := _in_labels(actual.index, expected.index, "index", where):
        return found
    cells = []
    for column, (got, wanted) in enumerate(zip(_columns(actual), _columns(expected), strict=True)):
        if place := _first_cell(got.to_numpy(), wanted.to_numpy(), tolerance):
            cells.append((place[0], column, got.iloc[place[0]], wanted.iloc[place[0]]))
    if not cells:
        return ""
    row, column, got, wanted = min(cells, key=lambda cell: cell[:2])
    labels = [expected.index[row], expected.columns[column]] if is_frame else [expected.index[row]]
    return _unequal(got, wanted, f"{where}.loc[{', '.join(map(show, labels))}]")


def _columns(table: Any) -> list[Any]:
    return [table] if table.ndim == 1 else [column for _, column in table.items()]


def _in_labels(actual: Any, expected: Any, axis: str, where: str) -> str:
    place = _first_cell(actual.to_numpy(), expected.to_numpy(), 0.0) if len(actual) == len(expected) else (0,)
    if place is None:
        return ""
    if len(actual) == len(expected) > _MOST_LABELS:
        return _unequal(actual[place[0]], expected[place[0]], f"{axis} label {place[0]} of {where}")
    counts = f" ({len(actual)}, not {len(expected)})" if len(actual) != len(expected) else ""
    return f"{where} has the {axis} labels {show(actual.tolist())}, expected {show(expected.tolist())}{counts}"


def _in_text(actual: str, expected: str, where: str) -> str:
    if actual == expected:
        return ""
    pairs = enumerate(zip(actual, expected, strict=False))
    place = next((place for place, (got, wanted) in pairs if got != wanted), min(len(actual), len(expected)))
    start = max(place - 20, 0)
    return _unequal(actual[start:], expected[start:], f"{where}[{start}:]" if start else where)


def _first_cell(actual: Any, expected: Any, tolerance: float) -> tuple[int, ...] | None:
    """Of two arrays with one shape. NaN equals NaN, and a masked cell only a masked one."""
    numpy = sys.modules["numpy"]
    hidden, also_hidden = numpy.ma.getmaskarray(actual), numpy.ma.getmaskarray(expected)
    actual, expected = numpy.asarray(actual), numpy.asarray(expected)
    kinds = {actual.dtype.kind, expected.dtype.kind}
    if kinds <= set("biu"):
        equal = actual == expected
    elif kinds <= set("biufc"):
        # A value that cancels to almost nothing carries the rounding of its neighbours.
        floor = tolerance / 100 * numpy.abs(expected[numpy.isfinite(expected)]).max(initial=0)
        equal = numpy.isclose(actual, expected, rtol=tolerance, atol=floor, equal_nan=True)
    else:
        cells = [_same_cell(got, wanted, tolerance) for got, wanted in zip(actual.flat, expected.flat, strict=True)]
        equal = numpy.array(cells, dtype=bool).reshape(expected.shape)
    wrong = numpy.flatnonzero((hidden != also_hidden) | ~(equal | hidden))
    return tuple(map(int, numpy.unravel_index(wrong[0], expected.shape))) if wrong.size else None


def _same_cell(actual: Any, expected: Any, tolerance: float) -> bool:
    if isinstance(expected, list | tuple | Mapping) or getattr(expected, "ndim", 0) > 0:
        return not _find(actual, expected, "", tolerance)
    if _is_missing(actual) or _is_missing(expected):
        return _is_missing(actual) and _is_missing(expected)
    with suppress(Exception):
        if isinstance(expected, float) and abs(actual - expected) <= tolerance * abs(expected) < float("inf"):
            return True
    with suppress(Exception):
        return not getattr(actual, "ndim", 0) and bool(actual == expected)
    return False


def _is_missing(value: Any) -> bool:
    with suppress(Exception):
        return value is None or type(value).__name__ == "NAType" or bool(value != value)
    return False


def _other_type(actual: Any, expected: Any, where: str) -> str:
    """For values that are equal."""
    if type(actual) is not type(expected):
        return _wrong_type(actual, expected, where)
    if isinstance(expected, list | tuple):
        pairs = enumerate(zip(actual, expected, strict=True))
        return _first(_other_type(got, wanted, f"{where}[{place}]") for place, (got, wanted) in pairs)
    if _is_pandas(expected, "DataFrame", "Series"):
        for axis, got, wanted in zip(("index", "columns"), actual.axes, expected.axes, strict=False):
            if list(got.names) != list(wanted.names):
                return _unequal(list(got.names), list(wanted.names), f"{where}.{axis}.names")
            if got.dtype != wanted.dtype:
                return f"{where}.{axis} has dtype {got.dtype}, expected {wanted.dtype}"
    if _is_pandas(expected, "DataFrame"):
        columns = zip(_columns(actual), _columns(expected), strict=True)
        return _first(_other_type(got, wanted, f"{where}[{wanted.name!r}]") for got, wanted in columns)
    if _is_pandas(expected, "Series", "Index") and actual.name != expected.name:
        return _unequal(actual.name, expected.name, f"{where}.name")
    if hasattr(expected, "dtype") and str(actual.dtype) != str(expected.dtype):
        return f"{where} has dtype {actual.dtype}, expected {expected.dtype}"
    return ""


def _wrong_type(actual: object, expected: object, where: str) -> str:
    got = "None" if actual is None else f"of type {type(actual).__name__}"
    return f"{where} is {got}, expected {'None' if expected is None else type(expected).__name__}"


def _unequal(actual: object, expected: object, where: str) -> str:
    texts = [show(actual), show(expected)]
    short = [f"{float(text):.6g}" if _LONG_FLOAT.fullmatch(text) else text for text in texts]
    with suppress(ValueError):
        if float(short[0]) != float(short[1]):  # Then six digits tell them apart.
            texts = short
    return f"{where} is {texts[0]}, expected {texts[1]}"


def _first(findings: Iterable[str]) -> str:
    return next(filter(None, findings), "")
