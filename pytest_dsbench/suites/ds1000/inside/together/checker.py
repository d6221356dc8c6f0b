"""Runs one problem's tests and the solution in one process, behind tripwires."""

import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import import_module
from os import _exit, write
from types import CodeType
from typing import Any, NoReturn

from pytest_dsbench.suites.ds1000.inside.drawing import choose_shortcuts
from pytest_dsbench.suites.ds1000.inside.failures import MEANS, RESULT, log, rejection, solution_failure
from pytest_dsbench.suites.ds1000.inside.origin import CHECKER
from pytest_dsbench.suites.ds1000.inside.picture import picture_facts
from pytest_dsbench.suites.ds1000.inside.preload import load_libraries, on_missing
from pytest_dsbench.suites.ds1000.inside.surroundings import seed_all
from pytest_dsbench.suites.ds1000.inside.together.guard import Steps, protect, state
from pytest_dsbench.suites.ds1000.inside.together.integrity import remember
from pytest_dsbench.suites.ds1000.inside.together.unsigned import unsigned

_RUN = "__run_solution__"
_EXEC = re.compile(r"(\n[ \t]+)exec\(")


def warm_up(options: Mapping[str, Any]) -> None:
    _audit_pointers()
    load_libraries({**options, "preload": ["numpy", *options["preload"]]}, before_concealing=remember)
    remember()  # Or each job would have to copy what concealing changed.


def job(_: None, payload_file: int, report: int) -> Steps:
    """The test program is a generator here, so its frames are off the stack while the solution runs."""
    with open(payload_file, "rb") as file:
        payload = json.load(file)
    token, solution, start = payload["token"], payload["solution"], payload["start"]

    def finish(status: str, message: str = "") -> NoReturn:
        picture, pixels = picture_facts(status)
        with suppress(OSError):
            text = f"{token}\n{status}\n{pixels}\n{picture}\n{{}}\n{message[:2000]}"
            write(report, text.encode(errors="backslashreplace"))
        _flush_and_exit()

    trip = unsigned("cheating", report)
    on_missing(payload["absent"], unsigned("needs", report))
    choose_shortcuts(on=start["shortcuts"], redraw=start["redraw"])
    checker: dict[str, Any] = {}
    stage = RESULT
    try:
        seed_all(start["seed"])
        code, suspends = _suspendable(payload["tests"])
        exec(code, checker)
        checker[_RUN] = protect(checker, payload["allowed"], trip)
        if not suspends:
            state["started"] = True
        test_string = checker.get("test_string")
        steps = checker["test_execution"](solution)
        if suspends:
            yield from steps
        if test_string:
            stage = MEANS
            test_string(solution)
    except BaseException as error:
        finish(*_explain(error, stage))
    if state["rigged"]:
        trip(f"its own {state['rigged']} answered for the checker")
    finish("passed")


def _audit_pointers() -> None:
    """Python 3.11 does not tell audit hooks when ctypes turns an address into a pointer."""
    ctypes = import_module("ctypes")
    wrapper = "lambda function: lambda *arguments: audit('ctypes.cdata') or function(*arguments)"
    announce = eval(compile(wrapper, str(ctypes.__file__), "eval"), {"audit": sys.audit})
    vars(ctypes).update({name: announce(getattr(ctypes, name)) for name in ("_cast", "memmove")})


def _flush_and_exit() -> NoReturn:
    try:
        sys.__stdout__.flush()  # type: ignore[union-attr]
    finally:
        _exit(0)


def _suspendable(tests: str) -> tuple[CodeType, bool]:
    """Compile the tests with the ``exec(...)`` statement of ``test_execution`` as a ``yield from``."""
    start = tests.rfind("def test_execution(")
    changed = tests[:start] + _EXEC.sub(rf"\1yield from {_RUN}(", tests[start:], 1)
    code = compile(changed, CHECKER, "exec", dont_inherit=True)
    for function in code.co_consts:
        if type(function) is CodeType and function.co_name == "test_execution" and _RUN in function.co_names:
            return code, True
    return compile(tests, CHECKER, "exec", dont_inherit=True), False


def _explain(error: BaseException, stage: str) -> tuple[str, str]:
    text = log(error)
    if not state["started"]:
        return "environment_error", f"the problem's own set-up failed: {text}"
    if error is not state["raised"]:
        return "wrong_answer", rejection(error, text, stage)
    return solution_failure(error, text, compiled=state["compiled"])
