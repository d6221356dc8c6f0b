"""What a checker that lasts keeps from job to job, and the state of its process that no job may leave changed."""

import os
import sys
import warnings
from collections.abc import Callable
from contextlib import suppress
from functools import wraps
from types import CodeType
from typing import Any

from pytest_dsbench.sandbox.inside.processes import status_bytes
from pytest_dsbench.suites.ds1000.inside.inputs import pickled, unpickled
from pytest_dsbench.suites.ds1000.inside.surroundings import random_state, restore_random_state

_MOST_GROWTH = 64 << 20
"""What a checker holds counts against each solution's memory limit."""


class Topic:
    """What all answers to one problem share. It is made from the problem's own code alone."""

    def __init__(self, tests: CodeType) -> None:
        self._tests = tests
        self._imports: list[str] | None = None
        self._loaded_state: bytes | None = None
        self._made: dict[object, tuple[bytes, bytes]] = {}

    def load(self, namespace: dict[str, Any]) -> None:
        """Run the tests' top level. A first import may draw random numbers, which a second would not."""
        exec(self._tests, namespace)
        self._loaded_state = self._loaded_state or random_state()
        restore_random_state(self._loaded_state)

    def first_imports(self, seen: list[str]) -> list[str]:
        """The modules that the tests import before the solution first runs. Only the first job sees that happen."""
        if self._imports is None:
            self._imports = seen
        return self._imports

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


class Baseline:
    """The checker's process before its first job."""

    def __init__(self) -> None:
        self._modules, self._settings, self._size = len(sys.modules), _settings(), _size()

    def has_more_modules(self) -> bool:
        return len(sys.modules) != self._modules

    def holds(self) -> bool:
        """Whether the next job would find all as the first did, apart from modules."""
        # A solution's filter guards the checker's process id, and not those of its threads.
        has_threads = len(os.listdir("/proc/self/task")) > 1
        return can_last() and not has_threads and _settings() == self._settings and _size() < self._size + _MOST_GROWTH


def can_last() -> bool:
    """Figures and TensorFlow's graphs leave more state behind than can be checked."""
    return "matplotlib" not in sys.modules and "tensorflow" not in sys.modules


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
    return repr(found)
