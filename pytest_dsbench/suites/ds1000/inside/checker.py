"""Runs one problem's tests, with the solution in another process, and reports on the job's private channel."""

import json
import os
import signal
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from pytest_dsbench.sandbox.inside.kernel import memfd_create
from pytest_dsbench.suites.ds1000.inside.channel import Channel
from pytest_dsbench.suites.ds1000.inside.difference import describe
from pytest_dsbench.suites.ds1000.inside.drawing import choose_shortcuts
from pytest_dsbench.suites.ds1000.inside.failures import MEANS, RESULT, log, rejection
from pytest_dsbench.suites.ds1000.inside.origin import CHECKER
from pytest_dsbench.suites.ds1000.inside.picture import keep_pictures_apart, picture_facts
from pytest_dsbench.suites.ds1000.inside.preload import load_libraries, on_missing
from pytest_dsbench.suites.ds1000.inside.proxies import Permissions
from pytest_dsbench.suites.ds1000.inside.remote import Remote, start_solver
from pytest_dsbench.suites.ds1000.inside.strict import StrictTests
from pytest_dsbench.suites.ds1000.inside.surroundings import seed_all

_LONGEST_LOG = 8000


def warm_up(options: Mapping[str, Any]) -> None:
    load_libraries(options)


def job(_: None, payload_file: int, report: int) -> NoReturn:
    try:
        solver = start_solver([payload_file, report])
        with open(payload_file, "rb") as file:
            checker = Checker(json.load(file), solver, report)
        checker.check()
    except BaseException as error:
        log(error)
    os._exit(1)


class Checker:
    def __init__(self, payload: dict[str, Any], solver: tuple[int, Channel], report: int) -> None:
        self._payload, self._report = payload, report
        find_out = None if payload["is_reference"] else lambda: self._finish("survey", "")
        self._permissions = Permissions(payload["permitted"], find_out)
        self._remote = Remote(solver, payload, self._permissions, self._finish)
        self._started = self._passed_official = False
        self._difference: Callable[[], str] | None = None
        self._details: dict[str, Any] = {}
        # The solution could open the log's pipe for reading, and tests may print what they expect.
        self._log, self._printed = os.dup(1), memfd_create(b"log")
        os.dup2(self._printed, 1)
        os.dup2(self._printed, 2)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    def check(self) -> NoReturn:
        payload, start = self._payload, self._payload["start"]
        on_missing(payload["absent"], lambda module: self._finish("needs", module))
        choose_shortcuts(on=start["shortcuts"], redraw=start["redraw"])
        keep_pictures_apart()
        tests: dict[str, Any] = {"exec": self._exec}
        stage = RESULT
        try:
            seed_all(start["seed"])
            exec(compile(payload["tests"], CHECKER, "exec", dont_inherit=True), tests)
            strict = payload["strict"] and StrictTests(tests, **payload["strict"])
            if "exec_test" in tests:
                tests["exec_test"] = self._explained(tests["exec_test"])
            tests["test_execution"](payload["solution"])
            if "test_string" in tests:
                stage = MEANS
                tests["test_string"](payload["solution"])
        except BaseException as error:
            self._finish(*self._explain(error, stage))
        if strict:
            self._check_strictly(strict)
        self._finish("passed", "")

    def _check_strictly(self, strict: StrictTests) -> None:
        self._passed_official = True
        os.write(self._report, b"official\n")
        try:
            cases = strict.further_cases()
        except BaseException as error:
            self._finish("environment_error", f"the strict tests' inputs could not be made: {log(error)}")
        self._details["strict_inputs"] = len(cases)
        try:
            failure = strict.first_failure(cases, lambda variables: self._run(strict.program, [variables]))
        except BaseException as error:  # Comparing an odd result.
            self._finish("wrong_answer", f"{RESULT}: {log(error)}")
        if failure:
            self._details |= failure.details
            os.write(self._printed, failure.log.encode(errors="backslashreplace"))
            self._finish("wrong_answer", failure.message)

    def _exec(self, source: object, /, *scopes: Any) -> None:
        """What the tests get for ``exec``."""
        caller = sys._getframe(1)
        if _is_making_a_case(caller):
            exec(source, *(scopes or (caller.f_globals, caller.f_locals)))  # type: ignore[arg-type]
            return
        if not scopes or scopes[0] is None or scopes[0] is caller.f_globals:
            self._finish("unsendable", "its tests run the solution among their own variables")
        if not self._started:
            self._started = True
            os.write(self._report, b"started\n")
        self._difference = None
        self._run(source, [scope for scope in scopes if scope is not None])

    def _run(self, source: object, scopes: Sequence[dict[str, Any]]) -> None:
        if probe := self._payload["probe"]:
            source = f"({probe})({source!r}, is_official={not self._passed_official})"
        self._remote.run(source, scopes)

    def _explained(self, test: Callable[..., Any]) -> Callable[..., Any]:
        def exec_test(*arguments: Any, **keywords: Any) -> Any:
            if len(arguments) == 2 and arguments[1] is not None:
                self._difference = lambda: describe(*arguments)
            outcome = test(*arguments, **keywords)
            if outcome:
                self._difference = None
            return outcome

        return exec_test

    def _explain(self, error: BaseException, stage: str) -> tuple[str, str]:
        if id(error) in self._remote.raised:
            return self._remote.raised[id(error)][1:]
        text = log(error)
        if not self._started:
            return "environment_error", f"the problem's own set-up failed: {text}"
        if self._difference:
            return "wrong_answer", f"{stage}: {self._difference()}"
        if text == "AssertionError" and (line := _failed_line(error, self._payload["tests"])):
            return "wrong_answer", f"{stage}: `{line}` failed"
        return "wrong_answer", rejection(error, text, stage)

    def _finish(self, status: str, message: str) -> NoReturn:
        try:
            picture, pixels = picture_facts(status)
            facts = {
                "used": sorted(self._permissions.used),
                "changed_arguments": self._remote.changed_arguments,
                "details": self._details,
            }
            text = f"{self._payload['token']}\n{status}\n{pixels}\n{picture}\n{json.dumps(facts)}\n{message[:2000]}"
            with suppress(Exception):
                sys.__stdout__.flush()  # type: ignore[union-attr]
            size = os.fstat(self._printed).st_size
            os.write(self._log, os.pread(self._printed, _LONGEST_LOG, max(0, size - _LONGEST_LOG)))
            os.write(self._report, text.encode(errors="backslashreplace"))
        finally:
            os._exit(0)


def _is_making_a_case(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name not in ("generate_test_case", "generate_ans"):
        frame = frame.f_back
    return frame is not None


def _failed_line(error: BaseException, tests: str) -> str:
    """The assertion, unless it is the one that only calls ``exec_test``."""
    trace = error.__traceback__
    while trace and trace.tb_next:
        trace = trace.tb_next
    if not trace or trace.tb_frame.f_code.co_filename != CHECKER:
        return ""
    line = tests.split("\n")[trace.tb_lineno - 1].strip()
    return "" if "exec_test(" in line or line.endswith("(") else line
