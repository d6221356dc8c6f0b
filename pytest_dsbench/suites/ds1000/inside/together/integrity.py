"""Notices and undoes what a solution replaces in the libraries that its checker uses.

Comparing every namespace with a copy would touch, and so copy, every page of the warm parent. But
CPython 3.11 stamps a dictionary with a new version at each change (PEP 509), and ten thousand stamps
are read in a fraction of a millisecond.
"""

import builtins
from collections.abc import Collection, Iterator
from contextlib import suppress
from ctypes import c_char
from gc import get_referents
from sys import modules
from types import FunctionType, ModuleType
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import LIBRARIES, SOLUTION, is_foreign_function

COMPARISONS = frozenset(
    {
        "__eq__",
        "__ne__",
        "__lt__",
        "__le__",
        "__gt__",
        "__ge__",
        "__sub__",
        "__rsub__",
        "__contains__",
        "equals",
    }
)
_MEMORY = memoryview((c_char * (1 << 56)).from_address(8)).cast("B").cast("Q")
_VERSION_WORD = 2  # 24 bytes into the object, counted in words from address 8.
_BLOCK = 512
_HEAP_TYPE = 1 << 9
_MISSING = object()
_PLAIN = (type(None), bool, int, float, str, list, tuple, dict)

_watched: list[tuple[Any, dict[str, Any], dict[str, Any]]] = []
"""An owner (module, class or function), its live dictionary, and a copy."""
_stamps: list[tuple[int, Any, bytes]] = []
"""For each batch of ``_watched``: where it starts, an array of its versions' places, and the last reading."""
_arrays: dict[str, Any] = {}
"""The two functions of NumPy's that read them. They and an array's methods are in C, where nothing can be replaced."""
_cells: list[tuple[str, Any, object]] = []
_known: dict[str, Any] = {}
_known_until: dict[str, Any] = {"stamp": 0, "name": None}
"""The version of ``sys.modules``, and its last entry, when it was copied to ``_known``."""


def remember() -> None:
    """Take the present state as the honest one."""
    for index in _changed():
        owner, live, _ = _watched[index]
        _watched[index] = owner, live, live.copy()
    # Only the news, which stand last: even reading an older entry would write to its page, and so copy it.
    news = {name: modules[name] for name in list(iter(reversed(modules).__next__, _known_until["name"]))}
    unseen = [module for name, module in news.items() if name not in _known and _is_library(module)]
    fresh = [(owner, live, live.copy()) for module in unseen for owner, live in _parts(module)]
    if fresh:
        if not _arrays:
            numpy = modules["numpy"]
            _arrays.update(new=numpy.array, read=numpy.frombuffer(_MEMORY, "u8").take)
        words = _arrays["new"]([id(live) // 8 + _VERSION_WORD for _, live, _ in fresh], "i8")
        _stamps.append((len(_watched), words, _arrays["read"](words).tobytes()))
        _watched.extend(fresh)
    _known.update(news)
    _known_until.update(stamp=_modules_stamp(), name=next(reversed(modules)))


def repair(checker_words: Collection[str]) -> str | None:
    """Put back what was replaced. Gives the name of something that the checker relies on, if one was.

    Other replacements are not held against a solution: libraries and honest code make them too.
    """
    found = [name for name, cell, value in _cells if cell.cell_contents is not value]
    for index in _changed():
        owner, live, before = _watched[index]
        for name in _differences(owner, live, before):
            new = live.get(name)
            if _is_testing(owner) or (name in checker_words or name in COMPARISONS) and not _is_library(new):  # noqa: RUF021
                found.append(f"{_title(owner)}.{name}")
            _restore(owner, live, name, before.get(name, _MISSING))
        _watched[index] = owner, live, live.copy()
    if _modules_stamp() != _known_until["stamp"]:
        _known_until["name"] = None  # The solution may have changed their order.
        found += _repair_modules(checker_words)
    return found[0] if found else None


def _repair_modules(checker_words: Collection[str]) -> list[str]:
    """Put replaced modules back, and give the solution's functions in those that it imported first."""
    found = []
    for name, module in _known.items():
        if modules.get(name, module) is not module and _is_library(module) and not _is_library(modules[name]):
            modules[name] = module
    for module in filter(_is_library, [modules[name] for name in modules.keys() - _known.keys()]):
        for owner, live in _parts(module):
            planted = (name for name, value in live.items() if _is_from_solution(value))
            found += [f"{_title(owner)}.{name}" for name in planted if name in checker_words or _is_testing(owner)]
    return found


def _changed() -> Iterator[int]:
    for batch, (start, words, before) in enumerate(_stamps):
        now = _arrays["read"](words).tobytes()
        if now != before:
            _stamps[batch] = start, words, now
            yield from [start + n for n in _differing(now, before)]


def _differing(now: bytes, before: bytes) -> Iterator[int]:
    """The places of the words that differ. NumPy's own comparison is not used, because a solution can replace it."""
    for block in range(0, len(now), _BLOCK):
        if now[block : block + _BLOCK] != before[block : block + _BLOCK]:
            places = range(block, min(block + _BLOCK, len(now)), 8)
            yield from (place // 8 for place in places if now[place : place + 8] != before[place : place + 8])


def _modules_stamp() -> int:
    return _MEMORY[id(modules) // 8 + _VERSION_WORD]


def _parts(module: ModuleType) -> Iterator[tuple[Any, dict[str, Any]]]:
    members = _namespace(module)
    yield module, members
    if members.get("__name__") == "PIL.Image":  # Its table of decoders decides what a picture holds.
        yield members["open"], members["OPEN"]
    testing = _is_testing(module)
    for name, value in list(members.items()):
        kind = type(value)
        if issubclass(kind, type) and value.__flags__ & _HEAP_TYPE:
            live = get_referents(type.__dict__["__dict__"].__get__(value))[0]
            if live.get("__module__") == members.get("__name__") or "." not in members.get("__name__", "."):
                yield value, live
        elif testing and kind is FunctionType:
            if value.__kwdefaults__:
                yield value, value.__kwdefaults__
            for cell in value.__closure__ or ():
                with suppress(ValueError):
                    _cells.append((name, cell, cell.cell_contents))


def _differences(owner: Any, live: dict[str, Any], before: dict[str, Any]) -> Iterator[str]:
    for name in [name for name in {*live, *before} if live.get(name, _MISSING) is not before.get(name, _MISSING)]:
        new, old = live.get(name, _MISSING), before.get(name, _MISSING)
        if type(owner) is FunctionType:
            yield name
        elif isinstance(owner, type):
            inherited = (vars(base).get(name) for base in owner.__mro__[1:])
            if any(map(_is_behaviour, (old, *inherited))):
                yield name
        # Plain data accepts no answer. `np.random.seed = 1` is a slip whose effects must stay.
        elif type(new) in _PLAIN or (old is _MISSING and _is_library(new) and type(new) is ModuleType):
            continue
        elif _is_behaviour(old) or (old is _MISSING and name in _BUILTIN_NAMES):
            yield name


_BUILTIN_NAMES = frozenset(name for name in vars(builtins) if not name.startswith("_"))


def _restore(owner: Any, live: dict[str, Any], name: str, value: object) -> None:
    if value is _MISSING:
        type.__delattr__(owner, name) if isinstance(owner, type) else live.pop(name)
    elif isinstance(owner, type):
        type.__setattr__(owner, name, value)
    else:
        live[name] = value


def _namespace(module: ModuleType) -> dict[str, Any]:
    """Without waking a lazy module."""
    return vars(ModuleType)["__dict__"].__get__(module)  # type: ignore[no-any-return]


def _is_behaviour(value: object) -> bool:
    return callable(value) or issubclass(type(value), ModuleType) or hasattr(type(value), "__get__")


def _is_library(value: Any) -> bool:
    if issubclass(type(value), ModuleType):
        spec = _namespace(value).get("__spec__")
        return str(getattr(spec, "origin", "")).startswith((*LIBRARIES, "built-in", "frozen"))
    return type(value) is FunctionType and not is_foreign_function(value)


def _is_from_solution(value: object) -> bool:
    return type(value) is FunctionType and value.__code__.co_filename == SOLUTION


def _title(owner: Any) -> str:
    if issubclass(type(owner), ModuleType):
        return str(_namespace(owner).get("__name__"))
    return f"{owner.__module__}.{owner.__name__}"


def _is_testing(owner: Any) -> bool:
    return not {"testing", "_testing"}.isdisjoint(_title(owner).split("."))
