"""What a checker that lasts keeps from job to job, and the state of its process that no job may leave changed."""

import ast
import gc
import sys
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import wraps
from importlib import import_module
from typing import Any

from pytest_dsbench.sandbox.inside.processes import status_bytes
from pytest_dsbench.suites.ds1000.inside.inputs import pickled, unpickled
from pytest_dsbench.suites.ds1000.inside.origin import CHECKER
from pytest_dsbench.suites.ds1000.inside.surroundings import open_figures, random_state, restore_random_state

_MOST_GROWTH = 64 << 20
"""What a checker holds counts against each solution's memory limit."""


class Topic:
    """What all answers to one problem share. It is made from the problem's own code alone."""

    def __init__(self, tests: str) -> None:
        tree = ast.parse(tests, CHECKER)
        self.code = compile(tree, CHECKER, "exec", dont_inherit=True)
        self.modules = [name for name in _imported_names(tree) if _load(name)]
        """What the tests import. ``sys.modules`` cannot tell, since it also has what other problems' did.

        They are loaded before the job is seeded: a first import may draw random numbers, which a second would not.
        """
        self._made: dict[object, tuple[bytes, bytes]] = {}

    def once(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """``function``, made to run once for each set of arguments and random state.

        Even the first caller gets a copy, so that all get the same and none can change it for the next.
        """

        @wraps(function)
        def remembered(*arguments: object) -> Any:
            key = function.__name__, arguments, hash(random_state())
            if key in self._made:
                data, state = self._made[key]
                restore_random_state(state)
                return unpickled(data)
            value = function(*arguments)
            with suppress(Exception):  # What cannot be copied is made again each time.
                data, state = pickled(value), random_state()
                value = unpickled(data)
                self._made[key] = data, state
            return value

        return remembered


def _imported_names(tree: ast.Module) -> Iterator[str]:
    for node in tree.body:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and node.module:
            yield node.module
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def _load(name: str) -> bool:
    """Whether it is a module. If it is one that does not load, running the tests will say so."""
    try:
        import_module(name)
    except Exception:
        return False
    return True


class Baseline:
    """The checker's process before its first job."""

    def __init__(self) -> None:
        self._settings, self._size = _settings(), _size()

    def restore(self) -> bool:
        """Drop the job's figures. Gives whether the next job would find all as the first did, apart from modules."""
        if open_figures():
            # Closing them would run their callbacks, which the solution chose.
            sys.modules["matplotlib._pylab_helpers"].Gcf.figs.clear()
            gc.collect()
        return threading.active_count() == 1 and _settings() == self._settings and _size() < self._size + _MOST_GROWTH


def _size() -> int:
    return status_bytes("self", b"RssAnon")


def _settings() -> str:
    found: list[object] = [sys.getrecursionlimit(), [entry for entry in warnings.filters if entry[0] == "error"]]
    if numpy := sys.modules.get("numpy"):
        found += [numpy.geterr(), numpy.get_printoptions()]
    if pandas := sys.modules.get("pandas"):
        found.append(pandas._config.config._global_config)
    if torch := sys.modules.get("torch"):
        found += [torch.get_default_dtype(), torch.is_grad_enabled()]
    if tensorflow := sys.modules.get("tensorflow"):
        found.append(tensorflow.executing_eagerly())
    if matplotlib := sys.modules.get("matplotlib"):
        found += [dict.items(matplotlib.rcParams), matplotlib.colors.get_named_colors_mapping()]
    return repr(found)
