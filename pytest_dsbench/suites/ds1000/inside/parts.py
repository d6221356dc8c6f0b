"""Takes a test's input apart into arrays, and builds an input of the same types and shapes from changed ones."""

import sys
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import module_of


@dataclass(frozen=True, eq=False)
class Part:
    """An array, a table's column, a list or a single value."""

    variable: str
    column: str
    values: Any
    is_parameter: bool = False
    """True for a number or a string that is a whole variable, or one of a tuple's."""


_Change = Callable[[str, Any, bool], Any]
"""From a column's name, its values and whether they are a parameter, to new values or ``None``."""


def parts_of(test_input: object, variables: Sequence[str]) -> list[Part]:
    """``variables`` are the names that the input is unpacked to."""
    parts: list[Part] = []
    for variable, value in _variables(test_input, variables):
        found: list[tuple[str, Any, bool]] = []
        _rebuild(value, lambda *facts: found.append(facts), top=True)  # noqa: B023
        parts += [Part(variable, *facts) for facts in found]
    return parts


def with_values(test_input: object, variables: Sequence[str], values: Sequence[Any]) -> object:
    """A copy with ``values`` in the places of its parts. ``None`` leaves a part as it is."""
    remaining = iter(values)
    built = [_rebuild(value, lambda *_: next(remaining), top=True) for _, value in _variables(test_input, variables)]
    return deepcopy(tuple(built) if _is_unpacked(test_input, variables) else built[0])


def named(test_input: object, variables: Sequence[str]) -> dict[str, object]:
    return dict(_variables(test_input, variables))


def _is_unpacked(test_input: object, variables: Sequence[str]) -> bool:
    return type(test_input) is tuple and len(test_input) == len(variables) > 1


def _variables(test_input: Any, variables: Sequence[str]) -> Iterator[tuple[str, Any]]:
    if _is_unpacked(test_input, variables):
        return zip(variables, test_input, strict=True)
    return iter([(variables[0] if len(variables) == 1 else "test_input", test_input)])


def _rebuild(value: Any, change: _Change, *, top: bool = False) -> Any:
    numpy = sys.modules["numpy"]
    package = module_of(type(value)).partition(".")[0]
    if type(value) in (int, float, str) or isinstance(value, numpy.number):
        values = change("", numpy.array([value], dtype=object if type(value) is str else None), top)
        return value if values is None else type(value)(values[0])
    if type(value) is tuple:
        return tuple(_rebuild(item, change, top=top) for item in value)
    if type(value) is dict:
        return {key: _rebuild(item, change) for key, item in value.items()}
    if type(value) is list:
        return _list(value, change)
    if type(value) in (numpy.ndarray, numpy.matrix) and value.ndim:
        return _array(value, change)
    if package == "pandas":
        return _table(value, change)
    if package == "scipy" and hasattr(value, "tocsr"):
        return _sparse(value, change)
    if package in ("torch", "tensorflow") and hasattr(value, "numpy") and len(value.shape):
        return _tensor(value, change, package)
    return value


def _list(items: list[Any], change: _Change) -> list[Any]:
    numpy = sys.modules["numpy"]
    rows = items if items and all(type(item) is list and len(item) == len(items[0]) for item in items) else [items]
    kinds = {type(cell) for row in rows for cell in row}
    if kinds not in ({int}, {float}, {int, float}, {bool}, {str}, {bytes}):
        return [_rebuild(item, change) for item in items]
    values = change("", numpy.array(items, dtype=object if kinds <= {str, bytes} else None), False)
    return items if values is None else list(values.tolist())


def _array(array: Any, change: _Change) -> Any:
    numpy = sys.modules["numpy"]
    changed = array.copy(order="K")
    if array.dtype.kind == "O" and all(isinstance(cell, numpy.ndarray) for cell in array.flat):
        for place in numpy.ndindex(array.shape):
            changed[place] = _rebuild(array[place], change)
        return changed
    values = change("", numpy.asarray(array, dtype=object if array.dtype.kind == "U" else None), False)
    if values is not None:
        changed[...] = values
    return changed


def _table(table: Any, change: _Change) -> Any:
    pandas = sys.modules["pandas"]
    if isinstance(table, pandas.Series):
        return _column(table, change)
    if not isinstance(table, pandas.DataFrame):
        return table
    changed = table.copy()
    for place, (_, column) in enumerate(table.items()):
        if (new := _column(column, change)) is not column:
            changed.isetitem(place, new)
    return changed.copy()  # Which joins columns of one type again, so that `values` is a view if it was one.


def _column(column: Any, change: _Change) -> Any:
    if column.dtype == object and any(type(cell) is list for cell in column):
        return column.map(lambda cell: _rebuild(cell, change))
    values = change(str(column.name), column.to_numpy(), False)
    return column if values is None else type(column)(values, column.index, column.dtype, column.name)


def _sparse(matrix: Any, change: _Change) -> Any:
    changed = matrix.copy() if matrix.format in ("csr", "csc", "coo") else matrix.tocsr()
    values = change("", changed.data, False)
    if values is None:
        return matrix
    changed.data = values
    return changed.asformat(matrix.format)


def _tensor(tensor: Any, change: _Change, package: str) -> Any:
    library = sys.modules[package]
    values = change("", (tensor.detach() if package == "torch" else tensor).numpy(), False)
    if values is None:
        return tensor
    if package == "torch":
        return library.tensor(values, dtype=tensor.dtype, requires_grad=tensor.requires_grad)
    return (library.Variable if isinstance(tensor, library.Variable) else library.constant)(values, dtype=tensor.dtype)
