"""Values of pandas, from version 1.5 on, and of polars."""

import sys
from collections.abc import Callable
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from typing import Any

from pytest_dsbench.suites.ds1000.inside.data.arrays import checked
from pytest_dsbench.suites.ds1000.inside.data.standard import Parts
from pytest_dsbench.suites.ds1000.inside.origin import module_of


def take_table_apart(value: Any) -> Parts:
    packages = {module_of(base).partition(".")[0] for base in type(value).__mro__}
    if "pandas" in packages:
        pandas = sys.modules["pandas"]
        return _container(pandas, value) or _column(pandas, value) or _scalar(pandas, value)
    return _polars(sys.modules["polars"], value) if "polars" in packages else None


def _container(pandas: Any, value: Any) -> Parts:
    if isinstance(value, pandas.DataFrame):
        columns = [_plain(value._get_column_array(place)) for place in range(value.shape[1])]
        return "frame", value.index, value.columns, *columns
    if isinstance(value, pandas.Series):
        return "series", value.index, value.name, _plain(value._values)
    if isinstance(value, pandas.RangeIndex):
        return "range index", value.name, value.start, value.stop, value.step
    if isinstance(value, pandas.MultiIndex):
        return "multi-index", list(value.names), list(value.levels), list(value.codes)
    if isinstance(value, pandas.Index):
        is_regular = isinstance(value, pandas.DatetimeIndex | pandas.TimedeltaIndex)
        return "index", value.name, _plain(value._values), value.freqstr if is_regular else None
    return None


def _plain(cells: Any) -> Any:
    """Dates and durations without a zone are NumPy's."""
    is_numpy = isinstance(cells.dtype, sys.modules["numpy"].dtype)
    return getattr(cells, "_ndarray", cells) if is_numpy else cells


def _column(pandas: Any, value: Any) -> Parts:
    if isinstance(value, pandas.api.extensions.ExtensionDtype):
        return _dtype(pandas, value)
    if not isinstance(value, pandas.api.extensions.ExtensionArray):
        return None
    if isinstance(value, pandas.Categorical):
        return "categorical", value.codes, value.dtype
    if isinstance(value, pandas.arrays.SparseArray):
        return "sparse column", value.to_dense(), value.dtype, value.kind
    if isinstance(value.dtype, pandas.DatetimeTZDtype):
        return "zoned column", value._ndarray, value.dtype.tz
    if hasattr(value.dtype, "numpy_dtype") and hasattr(value, "_ndarray"):
        return "column", value._ndarray, value._ndarray.dtype
    return "column", list(value), value.dtype


def _dtype(pandas: Any, dtype: Any) -> Parts:
    if isinstance(dtype, pandas.CategoricalDtype):
        return "category type", dtype.categories, dtype.ordered
    if isinstance(dtype, pandas.SparseDtype):
        return "sparse type", dtype.subtype, dtype.fill_value
    if isinstance(dtype, pandas.StringDtype):
        return "string type", dtype.storage, dtype.na_value is pandas.NA
    return "column type", str(dtype)


def _scalar(pandas: Any, value: Any) -> Parts:
    if value is pandas.NaT:
        return ("NaT",)
    if value is pandas.NA:
        return ("NA",)
    if isinstance(value, pandas.Timestamp):
        return "timestamp", value.to_datetime64(), value.tz
    if isinstance(value, pandas.Timedelta):
        return "duration", value.to_timedelta64()
    if isinstance(value, pandas.Period):
        return "period", value.ordinal, value.freqstr
    if isinstance(value, pandas.Interval):
        return "interval", value.left, value.right, value.closed
    return None


def _polars(polars: Any, value: Any) -> Parts:
    if isinstance(value, polars.Series):
        return "polars series", value.to_frame()
    if isinstance(value, polars.LazyFrame):
        return "polars query", value.collect()
    return ("polars frame", value.write_ipc(None).getvalue()) if isinstance(value, polars.DataFrame) else None


def _cells(cells: Any) -> Any:
    return cells if issubclass(type(cells), _pandas().api.extensions.ExtensionArray) else checked(cells)


def _frame(index: Any, labels: Any, *columns: Any) -> Any:
    pandas = _pandas()
    rows = pandas.RangeIndex(len(index))
    # Given an array of objects, pandas would guess a better type.
    kept = [pandas.Series(cells, rows, object) if _cells(cells).dtype == object else cells for cells in columns]
    frame = pandas.DataFrame(dict(enumerate(kept)), rows)
    frame.index, frame.columns = index, labels
    return frame


def _series(index: Any, name: object, cells: Any) -> Any:
    return _pandas().Series(_cells(cells), index, cells.dtype, name)


def _index(name: object, cells: Any, frequency: str | None) -> Any:
    index = _pandas().Index(_cells(cells), cells.dtype, name=name, tupleize_cols=False)
    if frequency:
        with suppress(ValueError):  # Some have no name that pandas can read.
            index.freq = frequency
    return index


def _string_type(storage: str, has_na: bool) -> Any:
    return _pandas().StringDtype(storage) if has_na else _pandas().StringDtype(storage, import_module("numpy").nan)


def _timestamp(moment: Any, zone: Any) -> Any:
    stamp = _pandas().Timestamp(moment)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _zoned_column(moments: Any, zone: Any) -> Any:
    return _pandas().DatetimeIndex(checked(moments)).tz_localize("UTC").tz_convert(zone).array


def _polars_frame(data: bytes) -> Any:
    return import_module("polars").read_ipc(BytesIO(data))


def _from_polars_frame(convert: Callable[[Any], Any]) -> Callable[[Any], Any]:
    def build(frame: Any) -> Any:
        if type(frame) is not import_module("polars").DataFrame:
            raise TypeError("a part is not a frame")
        return convert(frame)

    return build


def _pandas() -> Any:
    return import_module("pandas")


TABLE_BUILDERS: dict[str, Callable[..., Any]] = {
    "frame": _frame,
    "series": _series,
    "index": _index,
    "range index": lambda name, start, stop, step: _pandas().RangeIndex(start, stop, step, name=name),
    "multi-index": lambda names, levels, codes: _pandas().MultiIndex(levels, codes, names=names),
    "column": lambda cells, dtype: _pandas().array(cells, dtype),
    "categorical": lambda codes, dtype: _pandas().Categorical.from_codes(checked(codes), dtype=dtype),
    "sparse column": lambda cells, dtype, kind: _pandas().arrays.SparseArray(checked(cells), kind=kind, dtype=dtype),
    "zoned column": _zoned_column,
    "column type": lambda name: _pandas().api.types.pandas_dtype(name),
    "category type": lambda categories, ordered: _pandas().CategoricalDtype(categories, ordered),
    "sparse type": lambda dtype, fill: _pandas().SparseDtype(dtype, fill),
    "string type": _string_type,
    "NaT": lambda: _pandas().NaT,
    "NA": lambda: _pandas().NA,
    "timestamp": _timestamp,
    "duration": lambda duration: _pandas().Timedelta(duration),
    "period": lambda ordinal, frequency: _pandas().Period(ordinal=ordinal, freq=frequency),
    "interval": lambda left, right, closed: _pandas().Interval(left, right, closed),
    "polars frame": _polars_frame,
    "polars series": _from_polars_frame(lambda frame: frame.to_series()),
    "polars query": _from_polars_frame(lambda frame: frame.lazy()),
}
