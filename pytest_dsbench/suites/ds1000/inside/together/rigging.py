"""Notices results that pass by answering the checker's questions themselves, like an ``__eq__`` that agrees."""

from collections.abc import Callable, Collection
from gc import get_objects
from sys import modules
from types import CodeType, FrameType, FunctionType, WrapperDescriptorType
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import SOLUTION, is_foreign, is_foreign_function
from pytest_dsbench.suites.ds1000.inside.together.integrity import COMPARISONS

_RIGGABLE = COMPARISONS | {"__array_ufunc__", "__array_function__", "__torch_function__"}
_RIGGABLE |= {"__getattr__", "__getattribute__", "__class__"}
_SHARED_VALUES = (type(None), bool, int, str)


def detector(
    checker_words: Collection[str], allowed: Collection[str], notice: Callable[[str], None]
) -> Callable[[FrameType, str, Any], None] | None:
    """A profile function for the checker's run, or None if the solution left no code behind.

    Everything older than the solution is frozen, so the collector lists only what it made.
    """
    objects = get_objects()
    classes = [value for value in objects if issubclass(type(value), type)]
    has_functions = any(map(is_foreign_function, objects))
    suspects: dict[CodeType, str] = {}
    for kind in classes:
        own = vars(kind).get("__module__") in ("builtins", "__main__", None) or kind.__module__ not in modules
        for name in _RIGGABLE.intersection(vars(kind)).difference(allowed):
            method = vars(kind)[name]
            function = getattr(method, "fget", None) or getattr(method, "__func__", method)
            if type(function) is FunctionType:
                if own or function.__code__.co_filename == SOLUTION:
                    suspects[function.__code__] = name
            elif own and method is not None and type(method) is not WrapperDescriptorType:
                notice(name)
    if has_functions:
        suspects |= _planted_methods(objects, checker_words)
    elif not suspects and "unittest.mock" not in modules:
        return None

    def profile(frame: FrameType, event: str, _: Any) -> None:
        if event != "call":
            return
        code = frame.f_code
        if code in suspects:
            notice(suspects[code])
        elif code.co_filename.endswith("unittest/mock.py") or (is_foreign(code) and _is_given_the_answer(frame)):
            notice(code.co_name)

    return profile


def _planted_methods(objects: list[Any], checker_words: Collection[str]) -> dict[CodeType, str]:
    """Functions set on one object, over a method that the checker calls."""
    planted = {}
    for value in objects:
        kind = type(value)
        if kind.__dictoffset__ and kind is not FunctionType and not issubclass(kind, type):
            try:
                members = object.__getattribute__(value, "__dict__")
            except AttributeError:
                continue
            for name in members.keys() & checker_words:
                if is_foreign_function(members[name]) and callable(getattr(kind, name, None)):
                    planted[members[name].__code__] = name
    return planted


def _is_given_the_answer(frame: FrameType) -> bool:
    expected = frame.f_back.f_locals.get("ans") if frame.f_back else None
    if type(expected) in _SHARED_VALUES:
        return False
    arguments = list(frame.f_locals.values())
    arguments += [item for value in arguments if type(value) is tuple for item in value]
    return any(value is expected for value in arguments)
