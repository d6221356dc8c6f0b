"""Pickles what the checker gives a solution. The checker loads no pickle but its own.

Functions and classes that the tests define cannot be imported there, so they go by value, with the globals that
they name and no others.
"""

import builtins
import marshal
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from importlib import import_module
from io import BytesIO
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

_HEAP_TYPE = 1 << 9
_COPIED_BYTES = 1000
"""NumPy unpickles a larger array as a view of the pickle, which cannot be resized."""


def pickled(value: object, number_of: Callable[[object], int | None] = lambda value: None) -> bytes:
    """``number_of`` knows the objects that live in the solution's process already."""
    _Pickler(file := BytesIO(), number_of).dump(value)
    return file.getvalue()


def unpickled(data: bytes, numbered: Callable[[int], object] = lambda number: None) -> Any:
    class Unpickler(pickle.Unpickler):
        def persistent_load(self, key: Any) -> object:
            if key == "nan":
                return sys.modules["numpy"].nan
            return _MAKERS[key] if isinstance(key, str) else numbered(key)

    return Unpickler(BytesIO(data)).load()


class _Pickler(pickle.Pickler):
    def __init__(self, file: BytesIO, number_of: Callable[[object], int | None]) -> None:
        super().__init__(file, protocol=4)
        self._number_of, self._numpy = number_of, sys.modules.get("numpy")
        self._names = {id(maker): name for name, maker in _MAKERS.items()}
        if self._numpy:
            self._names[id(self._numpy.nan)] = "nan"

    def persistent_id(self, value: object) -> object:
        return self._names.get(id(value)) or self._number_of(value)

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if kind is FunctionType and not _is_importable(value):
            return _function_parts(value)
        if isinstance(value, type) and value.__flags__ & _HEAP_TYPE and not _is_importable(value):
            return _class_parts(value)
        if kind in _REDUCERS:
            return _REDUCERS[kind](value)
        if isinstance(value, ModuleType):
            return import_module, (value.__name__,)
        if self._numpy and kind is self._numpy.ndarray and value.nbytes > _COPIED_BYTES and not value.dtype.hasobject:
            return _own_array, (pickle.dumps(value, 4),)
        if self._numpy and isinstance(value, self._numpy.dtype) and value.isbuiltin == 1:
            return self._numpy.dtype, (value.char,)  # The very object, where a pickle would give a copy.
        return NotImplemented


def _is_importable(value: Any) -> bool:
    found: Any = sys.modules.get(value.__module__)
    for name in value.__qualname__.split("."):
        found = getattr(found, name, None)
    return found is value


def _function_parts(function: FunctionType) -> tuple[Any, ...]:
    cells = {}
    for place, cell in enumerate(function.__closure__ or ()):
        with suppress(ValueError):
            cells[place] = cell.cell_contents
    named = {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}
    state = named, cells, function.__defaults__, function.__kwdefaults__, vars(function)
    return _new_function, (function.__code__,), state, None, None, _fill_function


def _names(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names(constant)


def _new_function(code: CodeType) -> FunctionType:
    return FunctionType(code, {"__builtins__": builtins}, closure=tuple(CellType() for _ in code.co_freevars))


def _fill_function(function: Any, state: tuple[Any, ...]) -> None:
    named, cells, function.__defaults__, function.__kwdefaults__, attributes = state
    function.__globals__.update(named)
    vars(function).update(attributes)
    for place, value in cells.items():
        function.__closure__[place].cell_contents = value


def _class_parts(kind: type) -> tuple[Any, ...]:
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return import_module("collections").namedtuple, (kind.__name__, kind._fields)
    members = {name: member for name, member in vars(kind).items() if name not in _MADE_WITH_A_CLASS}
    return type(kind), (kind.__name__, kind.__bases__, {}), members, None, None, _fill_class


def _fill_class(kind: type, members: dict[str, Any]) -> None:
    for name, member in members.items():
        setattr(kind, name, member)


def _own_array(data: bytes) -> object:
    return pickle.loads(data).copy("K")


_MADE_WITH_A_CLASS = ("__dict__", "__weakref__", "_abc_impl", "__dataclass_fields__", "__dataclass_params__")
_REDUCERS: dict[type, Callable[[Any], tuple[Any, ...]]] = {
    CodeType: lambda code: (marshal.loads, (marshal.dumps(code),)),
    property: lambda member: (property, (member.fget, member.fset, member.fdel)),
    staticmethod: lambda member: (staticmethod, (member.__func__,)),
    classmethod: lambda member: (classmethod, (member.__func__,)),
}
_MAKERS = {maker.__name__: maker for maker in (_new_function, _fill_function, _fill_class, _own_array)}
