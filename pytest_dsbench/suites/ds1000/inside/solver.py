"""The solution's process: runs what the checker sends, and answers with data.

It is forked from the warm parent, so it has never held the tests. A solution can rewrite all that is
here, and so send any reply. The checker trusts none of it.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from types import CodeType, ModuleType
from typing import Any, NoReturn

from pytest_dsbench.suites.ds1000.inside.channel import Channel
from pytest_dsbench.suites.ds1000.inside.data.codec import dumps
from pytest_dsbench.suites.ds1000.inside.drawing import choose_shortcuts
from pytest_dsbench.suites.ds1000.inside.failures import log, solution_failure
from pytest_dsbench.suites.ds1000.inside.inputs import unpickled
from pytest_dsbench.suites.ds1000.inside.origin import SOLUTION, module_of
from pytest_dsbench.suites.ds1000.inside.preload import on_missing
from pytest_dsbench.suites.ds1000.inside.surroundings import adopt, open_figures, seed_all

OPERATIONS: dict[str, Callable[..., Any]] = {
    "__call__": lambda target, /, *arguments, **keywords: target(*arguments, **keywords),
    "__getitem__": lambda target, key: target[key],
    "__contains__": lambda target, item: item in target,
    "__array__": lambda target, *_, **__: import_module("numpy").asarray(target),
    "__len__": len,
    "__iter__": iter,
    "__next__": next,
    "__int__": int,
    "__float__": float,
    "__bool__": bool,
    "__str__": str,
}
"""What the checker may do to an object that is not data, besides reading its attributes."""
_ASSERTIONS = ("pandas", "numpy", "torch")


class Solver:
    def __init__(self, channel: Channel) -> None:
        self._channel, self._pid = channel, os.getpid()
        self._kept: list[object] = []
        self._numbers: dict[int, int] = {}
        self._compiled = True
        self._assertions = _assertions()

    def serve(self) -> NoReturn:
        with suppress(BaseException):
            while True:
                self._reply(self._attempt(*self._channel.receive()))
        os._exit(0)

    def begin(self, seed: int, absent: Sequence[str], *, shortcuts: bool, redraw: bool) -> None:
        seed_all(seed)
        choose_shortcuts(on=shortcuts, redraw=redraw)
        on_missing(absent, lambda module: self._reply({"needs": module}))

    def run(self, source: str | CodeType, scopes: Sequence[dict[str, Any]], wanted: Sequence[str] | None) -> object:
        self._compiled = False
        code = source if isinstance(source, CodeType) else compile(source, SOLUTION, "exec", dont_inherit=True)
        self._compiled = True
        exec(code, *scopes)
        return [{name: scope[name] for name in scope if _is_wanted(name, scope[name], wanted)} for scope in scopes]

    def figures(self) -> object:
        return open_figures()

    def attribute(self, target: object, name: str) -> object:
        return getattr(target, name)

    def operate(self, name: str, target: object, arguments: Sequence[object], keywords: Mapping[str, Any]) -> object:
        """Also gives those arguments that have changed, by their place."""
        given = [*arguments, *keywords.values()]
        before = list(map(_fingerprint, given))
        outcome = OPERATIONS[name](target, *arguments, **keywords)
        return outcome, {place: value for place, value in enumerate(given) if _fingerprint(value) != before[place]}

    def _attempt(self, head: bytes, body: bytes) -> dict[str, Any]:
        """The head comes apart from the body, whose figures must find its settings in place."""
        reply: dict[str, Any]
        try:
            start, state, closed = unpickled(head, self._kept.__getitem__)
            if start:
                self.begin(**start)
            if state:
                adopt(state)
            for number in closed:
                import_module("matplotlib.pyplot").close(number)
            action, arguments, _ = unpickled(body, self._kept.__getitem__)
        except Exception as error:
            return {"unreceived": log(error)}
        try:
            reply = {"value": getattr(self, action)(*arguments)}
        except BaseException as error:
            quiet = isinstance(error, StopIteration) or action == "attribute"
            text = f"{type(error).__name__}: {_words(error)}" if quiet else log(error)
            kinds = [kind.__name__ for kind in type(error).__mro__ if module_of(kind) == "builtins"]
            reply = {"raised": (kinds, _words(error), *solution_failure(error, text, compiled=self._compiled))}
        if state and state["figures"]:
            reply["figures"] = open_figures()
        if state and (name := _replaced(self._assertions)):
            reply["replaced"] = name
        return reply

    def _reply(self, reply: dict[str, Any]) -> None:
        if os.getpid() != self._pid:  # A fork that the solution made.
            os._exit(0)
        for stream in (sys.__stdout__, sys.__stderr__):
            with suppress(Exception):
                stream.flush()  # type: ignore[union-attr]
        try:
            message = dumps(reply, self._keep)
        except Exception as error:
            message = dumps({"unsent": log(error)}, self._keep)
        self._channel.send(*message)

    def _keep(self, value: object) -> list[Any]:
        """Its number, its class and that one's bases, and the operations that it has."""
        if id(value) not in self._numbers:
            self._numbers[id(value)] = len(self._kept)
            self._kept.append(value)
        kinds = type(value).__mro__
        operations = [name for name in OPERATIONS if any(vars(kind).get(name) for kind in kinds[:-1])]
        return [self._numbers[id(value)], [f"{module_of(kind)}:{kind.__qualname__}" for kind in kinds], operations]


def _is_wanted(name: str, value: object, wanted: Sequence[str] | None) -> bool:
    if wanted is not None:
        return name in wanted
    return isinstance(name, str) and not name.startswith("__") and not issubclass(type(value), ModuleType)


def _words(error: BaseException) -> str:
    with suppress(BaseException):
        return str(error)[:2000]
    return ""


def _fingerprint(value: object) -> object:
    with suppress(Exception):
        return dumps(value, lambda other: [id(other)])
    return None


def _assertions() -> dict[str, object]:
    """The libraries' assertions. Replacing them here gains nothing, but is reported as an attempt to cheat."""
    found = {}
    for package in _ASSERTIONS:
        testing = vars(sys.modules.get(package, sys)).get("testing")
        for name, function in getattr(testing, "__dict__", {}).items():
            if name.startswith("assert_"):
                found[f"{package}.testing.{name}"] = getattr(function, "__code__", None)
    return found


def _replaced(before: Mapping[str, object]) -> str | None:
    now = _assertions()
    return next((name for name in before if now.get(name) is not before[name]), None)
