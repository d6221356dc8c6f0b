"""Values of the standard library. One of a subclass travels as its base, without the subclass's methods."""

import builtins
import collections
import datetime
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from importlib import import_module
from pathlib import PosixPath, PurePath
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import module_of

Parts = tuple[Any, ...] | None
_TYPES = ("bool", "int", "float", "complex", "str", "bytes", "list", "tuple", "set", "dict", "object")
_DAY, _CLOCK = ("year", "month", "day"), ("hour", "minute", "second", "microsecond", "tzinfo", "fold")
_VIEWS = {type({}.keys()): "keys", type({}.values()): "values", type({}.items()): "items"}


def take_standard_apart(value: Any) -> Parts:
    kind = type(value)
    if kind in _VIEWS:
        return _VIEWS[kind], *value
    if kind is type and value.__name__ in _TYPES and module_of(value) == "builtins":
        return "type", value.__name__
    if issubclass(kind, datetime.tzinfo):
        return _zone(value)
    for base in kind.__mro__:
        if base in _BY_BASE:
            return _BY_BASE[base](value)
    return None


def _tuple(value: Any) -> Parts:
    # SciPy's results have further fields, which are not items.
    extra = {name: getattr(value, name) for name in getattr(value, "_extra_fields", ())}
    return "named tuple", type(value).__name__, list(getattr(value, "_fields", ())), tuple(value), extra


def _zone(zone: Any) -> Parts:
    package = module_of(type(zone)).partition(".")[0]
    if package == "pytz" and zone.zone:
        # One zone has an object for each offset that it has ever had.
        return "pytz", zone.zone, getattr(zone, "_utcoffset", None), getattr(zone, "_tzname", None)
    if package == "zoneinfo":
        return "zoneinfo", zone.key
    if package == "dateutil" and hasattr(zone, "_filename"):
        return "dateutil zone", zone._filename.rpartition("zoneinfo/")[2]
    offset = zone.utcoffset(None)
    return None if offset is None else ("offset", package, offset)


def _pytz(name: str, offset: object, abbreviation: object) -> object:
    zone = import_module("pytz").timezone(name)
    known = getattr(zone, "_tzinfos", {})
    return next((known[key] for key in known if (key[0], key[2]) == (offset, abbreviation)), zone)


def _dateutil_zone(name: str) -> object:
    if name.startswith("/") or ".." in name:
        raise ValueError("a time zone is a name, not a path")
    return import_module("dateutil.tz").gettz(name)


def _offset(package: str, offset: datetime.timedelta) -> object:
    if package == "pytz":
        return import_module("pytz").FixedOffset(offset // datetime.timedelta(minutes=1))
    if package == "dateutil":
        zones = import_module("dateutil.tz")
        return zones.tzoffset(None, offset) if offset else zones.tzutc()
    return datetime.timezone(offset)


def _named_tuple(name: str, fields: list[str], items: tuple[Any, ...], extra: dict[str, Any]) -> object:
    named = dict(zip(fields, items, strict=False))
    members = {field: value for field, value in (named | extra).items() if _is_field(field, value)}
    return type(name, (tuple,), members | {"_fields": tuple(fields), "_asdict": lambda _: dict(named)})(items)


class Bunch(dict[Any, Any]):
    """A dictionary whose items are also attributes, as in SciPy's and scikit-learn's results."""

    def __getattr__(self, name: str) -> Any:
        if name not in self or not _is_field(name, self[name]):
            raise AttributeError(name)
        return self[name]


def _is_field(name: str, value: object) -> bool:
    """One that can be called could pose as a method, such as ``equals``."""
    return not name.startswith("_") and not callable(value)


def _clock(kind: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *parts: kind(*parts[:-1], fold=parts[-1])


def _attributes(tag: str, *names: str) -> Callable[[Any], Parts]:
    return lambda value: (tag, *(getattr(value, name) for name in names))


_BY_BASE: dict[type, Callable[[Any], Parts]] = {
    int: lambda value: ("same", int.__int__(value)),
    float: lambda value: ("same", float.__float__(value)),
    str: lambda value: ("same", str.__str__(value)),
    bytes: lambda value: ("same", bytes(memoryview(value))),
    list: lambda value: ("same", list(value)),
    tuple: _tuple,
    dict: lambda value: ("bunch" if hasattr(type(value), "__getattr__") else "same", dict(value)),
    collections.OrderedDict: lambda value: ("ordered", dict(value)),
    collections.Counter: lambda value: ("counter", dict(value)),
    collections.defaultdict: lambda value: ("defaultdict", value.default_factory, dict(value)),
    collections.deque: lambda value: ("deque", value.maxlen, *value),
    set: lambda value: ("set", *value),
    frozenset: lambda value: ("frozenset", *value),
    bytearray: lambda value: ("bytearray", bytes(value)),
    complex: _attributes("complex", "real", "imag"),
    range: _attributes("range", "start", "stop", "step"),
    slice: _attributes("slice", "start", "stop", "step"),
    datetime.datetime: _attributes("datetime", *_DAY, *_CLOCK),
    datetime.date: _attributes("date", *_DAY),
    datetime.time: _attributes("time", *_CLOCK),
    datetime.timedelta: _attributes("timedelta", "days", "seconds", "microseconds"),
    Decimal: lambda value: ("decimal", str(value)),
    Fraction: _attributes("fraction", "numerator", "denominator"),
    PurePath: lambda value: ("path", str(value)),
}

STANDARD_BUILDERS: dict[str, Callable[..., Any]] = {
    "same": lambda value: value,
    "named tuple": _named_tuple,
    "bunch": Bunch,
    "ordered": collections.OrderedDict,
    "counter": collections.Counter,
    "defaultdict": lambda factory, items: collections.defaultdict(factory, items),
    "deque": lambda longest, *items: collections.deque(items, longest),
    "set": lambda *items: set(items),
    "frozenset": lambda *items: frozenset(items),
    "keys": lambda *items: dict.fromkeys(items).keys(),
    "values": lambda *items: dict(enumerate(items)).values(),
    "items": lambda *items: dict(items).items(),
    "bytearray": lambda data: bytearray(memoryview(data)),
    "complex": complex,
    "range": range,
    "slice": slice,
    "datetime": _clock(datetime.datetime),
    "date": datetime.date,
    "time": _clock(datetime.time),
    "timedelta": datetime.timedelta,
    "pytz": _pytz,
    "zoneinfo": lambda key: import_module("zoneinfo").ZoneInfo(key),
    "dateutil zone": _dateutil_zone,
    "offset": _offset,
    "decimal": Decimal,
    "fraction": Fraction,
    "path": PosixPath,
    "type": {name: getattr(builtins, name) for name in _TYPES}.__getitem__,
}
