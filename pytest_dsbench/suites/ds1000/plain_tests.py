"""The checker of a task folder. ``functions.py`` makes a problem's tests from this file's text.

It appends ``SOURCE``, the user's test file; ``TESTS``, each test function's parameters; and ``IMPORTS_SOLUTION``.
In a checker, ``exec`` runs code in the solution's process, and ``eval`` in the checker's own.
"""

import os
import sys
from types import ModuleType
from typing import Any

SOURCE = ""
TESTS: dict[str, list[str]] = {}
IMPORTS_SOLUTION = False
_FILE = "test.py"


def test_execution(solution: str) -> None:
    link = _input_link()
    names: dict[str, Any] = {}
    tests: dict[str, Any] = {"__name__": "test"}

    def value_of(name: str) -> Any:
        try:
            return names[name]
        except KeyError:
            raise AttributeError(f"the solution does not define {name}") from None

    # Where they can, the tests load first: what fails before the solution starts is an error, not a wrong answer.
    code = compile(SOURCE, _FILE, "exec", dont_inherit=True)
    if not IMPORTS_SOLUTION:
        eval(code, tests)
    exec(solution, names)
    if IMPORTS_SOLUTION:
        sys.modules["solution"] = _module(value_of)
        eval(code, tests)
    for test, parameters in TESTS.items():
        try:
            tests[test](**{name: value_of(name) for name in parameters})
        except AssertionError as error:
            error.args = error.args or (f"{test} fails at line {_last_line(error)}",)
            raise
    assert _input_link() == link, "the solution replaced the input folder"


def _module(value_of: Any) -> ModuleType:
    module = ModuleType("solution")
    vars(module)["__getattr__"] = lambda name: getattr(None, name) if name.startswith("__") else value_of(name)
    return module


def _input_link() -> tuple[int, int] | None:
    """The working folder is the solution's too, and a test may compute what it expects from ``input/``."""
    if not os.path.lexists("input"):
        return None
    status = os.lstat("input")
    return status.st_ino, status.st_ctime_ns


def _last_line(error: BaseException) -> int:
    line, trace = 0, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename == _FILE:
            line = trace.tb_lineno
        trace = trace.tb_next
    return line
