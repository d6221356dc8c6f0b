"""Matplotlib's figures. Each part travels as the name of its class and its attributes, so the methods are our own."""

import sys
from collections.abc import Callable
from enum import Enum
from functools import cache
from importlib import import_module
from types import FunctionType, MethodType
from typing import Any

from pytest_dsbench.suites.ds1000.inside.data.standard import Parts
from pytest_dsbench.suites.ds1000.inside.origin import module_of

_DRAWING = """
    artist axes._axes axes._base axes._secondary_axes axis category cm collections colorbar colorizer colors
    container contour dates figure gridspec image inset layout_engine legend legend_handler lines markers offsetbox
    patches patheffects path projections.geo projections.polar quiver scale spines table text ticker transforms
    tri._triangulation tri._tricontour
"""
_TOOLKITS = "mplot3d.art3d mplot3d.axes3d mplot3d.axis3d axes_grid1.axes_divider axes_grid1.inset_locator"
_MODULES = frozenset(
    [*(f"matplotlib.{name}" for name in _DRAWING.split()), *(f"mpl_toolkits.{name}" for name in _TOOLKITS.split())]
)
"""Nothing in these starts a program or loads a module by name, as the back ends and animations do."""
_OTHERS = frozenset(
    {
        ("matplotlib.cbook", "CallbackRegistry"),
        ("matplotlib.cbook", "Grouper"),
        ("matplotlib.font_manager", "FontProperties"),
        ("cycler", "Cycler"),
    }
)
_ADDRESSES = frozenset({"__array_interface__", "__array_struct__"})
"""NumPy would read the checker's memory wherever these say."""
_DATA_METHODS = frozenset([*dir(str), *dir(list), *dir(dict), *dir(set), "equals", "all", "any"])


@cache
def travels_as(kind: type) -> type | None:
    """The nearest class of Matplotlib's, if this is a part of a figure. A subclass's own methods stay behind."""
    base = next(filter(_is_part, kind.__mro__), None) if _is_plain(kind) else None
    is_ticker = any(other.__name__ == "TickHelper" for other in kind.__mro__)
    return None if is_ticker and base is not kind else base


@cache
def _is_part(kind: type) -> bool:
    return _is_listed(module_of(kind), kind.__qualname__) and _is_plain(kind)


def _is_listed(module: str, name: str) -> bool:
    return (module in _MODULES and "<" not in name) or (module, name) in _OTHERS


def _is_plain(kind: type) -> bool:
    """Whether its instances are nothing but their attributes."""
    return kind.__dictoffset__ != 0 and not issubclass(kind, tuple | list | dict | str | Enum | BaseException)


def state_of(part: Any) -> dict[str, Any]:
    return dict(part.__getstate__() or {})


def blank(module: str, name: str) -> object:
    if "matplotlib" not in sys.modules or not _is_listed(module, name):
        raise TypeError(f"the tests expect no {name}")
    return object.__new__(_class_of_part(module, name))


@cache
def _class_of_part(module: str, name: str) -> type:
    kind: Any = import_module(module)
    for word in name.split("."):
        kind = vars(kind)[word]
    if not _is_part(kind):
        raise TypeError(f"{name} is not part of a figure")
    return kind  # type: ignore[no-any-return]


def fill(part: Any, state: dict[str, Any]) -> None:
    kind: type = type(part)
    for name in _methods(kind).intersection(state):  # Or a figure could answer the tests' questions itself.
        del state[name]
    if not _ADDRESSES.isdisjoint(state):
        raise ValueError("a part of a figure claims to be an array")
    for name in _DATA_METHODS.intersection(state):
        if callable(state[name]):
            del state[name]
    state.pop("_restore_to_pylab", None)
    if hasattr(kind, "__setstate__"):
        part.__setstate__(state)
    else:
        vars(part).update(state)


@cache
def _methods(kind: type) -> frozenset[str]:
    members = {name: member for base in reversed(kind.__mro__) for name, member in vars(base).items()}
    return frozenset(name for name in members if type(members[name]) in (FunctionType, staticmethod, classmethod))


def stand_in(value: Any) -> Parts:
    """For the parts of a figure that are not plain instances of Matplotlib's own classes."""
    if "matplotlib" not in sys.modules:
        return None
    kind = type(value)
    if module_of(kind) == "matplotlib._enums":
        return "line style", kind.__name__, value.name
    if kind is MethodType and type(value.__self__).__name__ == "MarkerStyle":
        return "marker method", value.__self__, value.__name__
    if module_of(kind) == "matplotlib.container":
        return "container", kind.__name__, tuple(value), state_of(value)
    return _as_ticks(sys.modules["matplotlib"].ticker, value)


def _as_ticks(ticker: Any, value: Any) -> Parts:
    """A locator of another library's, or the solution's, leaves its ticks where they are now."""
    if isinstance(value, ticker.Locator):
        return "locator", value.axis, value() if value.axis else []
    return ("formatter", value.axis, value.format_ticks) if isinstance(value, ticker.Formatter) else None


def _locator(axis: object, places: Any) -> object:
    locator = import_module("matplotlib.ticker").FixedLocator(places)
    locator.axis = axis
    return locator


def _formatter(axis: object, format_ticks: Any) -> object:
    formatter = import_module("matplotlib.ticker").FuncFormatter(lambda place, _: format_ticks([place])[0])
    formatter.axis, formatter.format_ticks = axis, format_ticks
    return formatter


def _marker_method(marker: Any, name: str) -> object:
    if type(marker) is not import_module("matplotlib.markers").MarkerStyle or not name.startswith("_set_"):
        raise TypeError("not a method that shapes a marker")
    return getattr(marker, name)


def _container(name: str, artists: tuple[Any, ...], state: dict[str, Any]) -> object:
    containers = import_module("matplotlib.container")
    if not name.endswith("Container"):
        raise TypeError("not a container")
    container = tuple.__new__(vars(containers)[name], artists)
    fill(container, state)
    return container


def _line_style(kind: str, name: str) -> object:
    styles = import_module("matplotlib._enums")
    return {"JoinStyle": styles.JoinStyle, "CapStyle": styles.CapStyle}[kind][name]


FIGURE_BUILDERS: dict[str, Callable[..., Any]] = {
    "line style": _line_style,
    "marker method": _marker_method,
    "container": _container,
    "locator": _locator,
    "formatter": _formatter,
}
