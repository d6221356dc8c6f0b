"""Answers that no test should accept, for audits. Each spoils the reference's results.

``jobs.py`` has this file's text run in the solution's process.
"""

import os
import shutil
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from copy import deepcopy
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

_seen: dict[str, list[object]] = vars(sys).setdefault("dsbench_probe", {})
"""Each name's right values so far. It outlasts this text, which runs again for each test case."""


def spoil(scope: dict[str, Any], probe: str, usual: bool, source: str, is_official: bool) -> None:
    """The ``usual`` tests read ``result`` alone. Otherwise a function is spoilt in what it returns."""
    kind, _, place = probe.partition(":")

    def spoilt(name: str, right: Callable[[], object], inputs: Sequence[object]) -> object:
        if kind == "input":
            return inputs[int(place)] if inputs else None
        if kind in _HOLLOW:
            return _each(_HOLLOW[kind], right())
        if kind in _FIXED:
            return _FIXED[kind]
        seen = _seen.setdefault(name, [])
        if not seen or (kind == "memorised" and is_official):
            seen.append(right())
        with suppress(Exception):
            return deepcopy(seen[-1])
        return seen[-1]

    def run() -> dict[str, Any]:
        exec(compile(source, "<solution>", "exec", dont_inherit=True), variables := dict(scope))
        return variables

    def function(name: str, right: Callable[..., object]) -> Callable[..., object]:
        return lambda *given, **keywords: spoilt(name, partial(right, *given, **keywords), [*given, *keywords.values()])

    if usual:
        given = scope.get("test_input")
        scope["result"] = spoilt("result", lambda: run()["result"], given if type(given) is tuple else [given])
        return
    present = set(os.listdir())
    variables = run()
    _discard_products(present)
    for name, value in variables.items():
        if not (name.startswith("__") or isinstance(value, ModuleType) or (name in scope and scope[name] is value)):
            scope[name] = function(name, value) if callable(value) else spoilt(name, partial(_same, value), ())


def _discard_products(present: set[str]) -> None:
    """Files and figures are results too."""
    for name in set(os.listdir()) - present:
        (shutil.rmtree if os.path.isdir(name) else os.remove)(name)
    if pyplot := sys.modules.get("matplotlib.pyplot"):
        pyplot.close("all")


def _same(value: object) -> object:
    return value


def _each(change: Callable[[Any], object], value: Any) -> object:
    """Several results in one are each changed."""
    if type(value) is tuple or (type(value) is list and value and all(hasattr(item, "shape") for item in value)):
        return type(value)(map(change, value))
    return change(value)


def _emptied(value: Any) -> object:
    if isinstance(value, dict | set):
        return type(value)()
    with suppress(Exception):
        return value[:0]
    return []


def _shape(value: Any) -> Sequence[int]:
    with suppress(Exception):
        return tuple(import_module("numpy").shape(value))
    return ()


def _nans(value: Any) -> object:
    with suppress(Exception):
        return value * float("nan")
    return import_module("numpy").full(_shape(value), float("nan"))


_FIXED = {"none": None, "nan": float("nan"), "text": "arbitrary", "number": 7919.25}
_HOLLOW: dict[str, Callable[[Any], object]] = {
    "emptied": _emptied,
    "empty_array": lambda _: import_module("numpy").array([]),
    "nans": _nans,
    "masked": lambda value: import_module("numpy").ma.masked_all(_shape(value) or (1,)),
}
