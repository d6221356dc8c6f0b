"""Writes and reads values. See the package for the format."""

import json
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from pytest_dsbench.suites.ds1000.inside.data.arrays import ARRAY_BUILDERS, take_array_apart, without_mask
from pytest_dsbench.suites.ds1000.inside.data.figures import (
    FIGURE_BUILDERS,
    blank,
    fill,
    stand_in,
    state_of,
    travels_as,
)
from pytest_dsbench.suites.ds1000.inside.data.standard import STANDARD_BUILDERS, take_standard_apart
from pytest_dsbench.suites.ds1000.inside.data.tables import TABLE_BUILDERS, take_table_apart

_PLAIN = frozenset({type(None), bool, int, float, str})
_TEXT = frozenset({str})
_BUILDERS: dict[str, Callable[..., Any]] = STANDARD_BUILDERS | ARRAY_BUILDERS | TABLE_BUILDERS | FIGURE_BUILDERS
_DEEPEST = 12_000
"""A figure is a graph, and following it goes deep."""
_UNFINISHED = object()


class Unreadable(Exception):
    """A message does not hold a value."""


def dumps(value: object, keep: Callable[[object], list[Any]]) -> tuple[bytes, bytes]:
    """Gives JSON and bytes. What is not data is passed to ``keep``, which gives the parts of a reference to it."""
    writer = _Writer(keep)
    with _room():
        return json.dumps(writer.write(value), check_circular=False).encode(), bytes(writer.blob)


def loads(text: bytes, blob: bytes, refer: Callable[..., object], *, masks: bool) -> Any:
    """``refer`` is given the tag and parts of each reference. Without ``masks``, a masked cell is read as NaN."""
    try:
        with _room():
            return _Reader(blob, refer, masks).read(json.loads(text, parse_constant=float))
    except MemoryError:
        raise
    except Exception as error:
        raise Unreadable(f"{type(error).__name__}: {error}") from None


@contextmanager
def _room() -> Iterator[None]:
    depth, digits = sys.getrecursionlimit(), sys.get_int_max_str_digits()
    sys.setrecursionlimit(_DEEPEST)
    sys.set_int_max_str_digits(0)
    try:
        yield
    finally:
        sys.setrecursionlimit(depth)
        sys.set_int_max_str_digits(digits)


class _Writer:
    def __init__(self, keep: Callable[[object], list[Any]]) -> None:
        self.blob = bytearray()
        self._keep = keep
        self._numbers: dict[int, int] = {}
        self._written: list[object] = []
        """Keeps temporary values alive, so that no id is used twice."""
        self._names: dict[tuple[str, ...], int] = {}
        self._in_figure = 0
        # `x is np.nan` and `[np.nan] == [np.nan]` depend on this very object.
        self._nan = getattr(sys.modules.get("numpy"), "nan", _UNFINISHED)

    def write(self, value: Any) -> Any:
        kind: type = type(value)
        if kind in _PLAIN:
            return ["nan"] if value is self._nan else value
        if kind is tuple:  # Not numbered: one may be met again before it is finished.
            return self._node("tuple", value)
        if kind is bytes:
            self.blob += value
            return ["bytes", len(self.blob) - len(value), len(self.blob)]
        if id(value) in self._numbers:
            return ["again", self._numbers[id(value)]]
        self._numbers[id(value)] = len(self._written)
        self._written.append(value)
        if kind is list:
            return self._node("list", value)
        if kind is dict:
            return self._dict(value)
        if base := travels_as(kind):
            self._in_figure += 1
            node = ["part", base.__module__, base.__qualname__, self.write(state_of(value))]
            self._in_figure -= 1
            return node
        for take_apart in (take_array_apart, take_table_apart, stand_in, take_standard_apart):
            if parts := take_apart(value):
                return self._node(parts[0], parts[1:])
        return ["callback" if self._in_figure else "object", *self._keep(value)]

    def _dict(self, value: dict[Any, Any]) -> list[Any]:
        """A figure's hundreds of parts share a few sets of attribute names, so each set is spelled once."""
        keys = tuple(value)
        if not _TEXT.issuperset(map(type, keys)):
            return ["dict", self._node("tuple", keys), self._node("tuple", value.values())]
        names = self._names.get(keys, keys)
        self._names.setdefault(keys, len(self._names))
        node = self._node("named", value.values())
        node.append(names)
        return node

    def _node(self, tag: str, parts: Any) -> list[Any]:
        nan = self._nan
        return [tag, *[part if type(part) in _PLAIN and part is not nan else self.write(part) for part in parts]]


class _Reader:
    def __init__(self, blob: bytes, refer: Callable[..., object], masks: bool) -> None:
        self._blob, self._refer, self._masks = blob, refer, masks
        self._values: list[Any] = []
        self._names: list[list[str]] = []

    def read(self, node: Any) -> Any:
        if type(node) is not list:
            return node
        tag = node[0]
        if tag == "tuple":
            return tuple(self._parts(node))
        if tag == "again":
            if self._values[node[1]] is _UNFINISHED:
                raise ValueError("a value is a part of itself")
            return self._values[node[1]]
        if tag == "bytes":
            return self._blob[node[1] : node[2]]
        if tag == "nan":
            return getattr(sys.modules.get("numpy"), "nan", float("nan"))
        return self._numbered(tag, node)

    def _numbered(self, tag: str, node: list[Any]) -> Any:
        value: Any
        if tag == "list":
            self._values.append(value := [])
            value += self._parts(node)
        elif tag == "named":
            self._values.append(value := {})
            if type(names := node.pop()) is list:
                self._names.append(names)
            value.update(zip(names if type(names) is list else self._names[names], self._parts(node), strict=True))
        elif tag == "dict":
            self._values.append(value := {})
            value.update(zip(self.read(node[1]), self.read(node[2]), strict=True))
        elif tag == "part":
            self._values.append(value := blank(node[1], node[2]))
            fill(value, self.read(node[3]))
        elif tag in ("object", "callback"):
            self._values.append(value := self._refer(*node))
        else:
            number = len(self._values)
            self._values.append(_UNFINISHED)
            value = _BUILDERS[tag](*self._parts(node))
            if tag in ("masked array", "masked") and not self._masks:
                value = without_mask(value)
            self._values[number] = value
        return value

    def _parts(self, node: Sequence[Any]) -> list[Any]:
        return [self.read(part) if type(part) is list else part for part in node[1:]]
