"""Runs a problem's tests, with the solution in another process, and reports on the job's private channel.

A checker runs no code of a solution's, so it can take job after job. It ends after any that was unusual.
"""

import json
import os
import signal
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from types import FrameType
from typing import Any, NoReturn

from pytest_dsbench.sandbox.inside.job import RETIRED, Job
from pytest_dsbench.sandbox.inside.kernel import memfd_create
from pytest_dsbench.suites.ds1000.inside.channel import Channel
from pytest_dsbench.suites.ds1000.inside.checks import Watcher, failed_check
from pytest_dsbench.suites.ds1000.inside.difference import describe
from pytest_dsbench.suites.ds1000.inside.drawing import choose_shortcuts
from pytest_dsbench.suites.ds1000.inside.failures import MEANS, RESULT, log, rejection
from pytest_dsbench.suites.ds1000.inside.leniency import conformed, lenient
from pytest_dsbench.suites.ds1000.inside.looks import LOOKS
from pytest_dsbench.suites.ds1000.inside.memory import Baseline, Topic
from pytest_dsbench.suites.ds1000.inside.origin import CHECKER
from pytest_dsbench.suites.ds1000.inside.picture import OUTPUT_PICTURE, keep_pictures_apart, picture_facts
from pytest_dsbench.suites.ds1000.inside.preload import load_libraries, on_missing
from pytest_dsbench.suites.ds1000.inside.proxies import Permissions
from pytest_dsbench.suites.ds1000.inside.rehearsal import rehearse
from pytest_dsbench.suites.ds1000.inside.remote import Remote, SamePicture
from pytest_dsbench.suites.ds1000.inside.solver import Solver
from pytest_dsbench.suites.ds1000.inside.strict import StrictTests
from pytest_dsbench.suites.ds1000.inside.surroundings import Surroundings, seed_all

_LONGEST_LOG = 8000
_USUAL_ENDS = ("passed", "wrong_answer", "runtime_error", "invalid")


def warm_up(options: Mapping[str, Any]) -> None:
    load_libraries(options)
    rehearse(options["preload"])


def solve(incoming: int, outgoing: int) -> NoReturn:
    Solver(Channel(incoming, outgoing)).serve()


def check(jobs: Iterator[Job]) -> None:
    # The solution could open the log's pipe for reading, and tests may print what they expect.
    printed = memfd_create(b"log")
    os.dup2(printed, 1)
    os.dup2(printed, 2)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    keep_pictures_apart()
    baseline = Baseline()
    topics: dict[str, Topic] = {}
    for job in jobs:
        with open(job.payload, "rb", closefd=False) as file:
            payload = json.load(file)
        status = Checker(job, payload, topics).check()
        if not (payload["topic"] and status in _USUAL_ENDS and baseline.restore()):
            return
        os.ftruncate(printed, 0)
        os.lseek(printed, 0, os.SEEK_SET)


class Checker:
    """One job. If its payload names a topic, it uses that one of ``topics``, or adds it."""

    def __init__(self, job: Job, payload: dict[str, Any], topics: dict[str, Topic]) -> None:
        self._job, self._payload = job, payload
        find_out = None if payload["is_reference"] else lambda: self._finish("survey", "")
        self._permissions = Permissions(payload["permitted"], find_out)
        self._channel = Channel(job.from_solver, job.to_solver, job.solver_ended)
        self._topics, self._surroundings = topics, Surroundings()
        self._remote = Remote(self._channel, payload, self._permissions, self._finish, self._surroundings)
        self._once: Callable[[Callable[..., Any]], Callable[..., Any]] = lambda function: function
        self._started = self._passed_official = False
        self._difference: Callable[[], str] | None = None
        self._details: dict[str, Any] = {}
        self._evidence: dict[str, Any] = {}
        self._watcher = Watcher()
        self._own_tests: str | None = None

    def check(self) -> str:
        """Report on the job, and give its status."""
        finder = on_missing(self._payload["absent"], lambda module: self._finish("needs", module))
        status, message = self._outcome()
        self._report(status, message)
        self._channel.forget()
        sys.meta_path[:] = [other for other in sys.meta_path if other is not finder]
        return status

    def _outcome(self) -> tuple[str, str]:
        payload, start = self._payload, self._payload["start"]
        choose_shortcuts(on=start["shortcuts"], redraw=start["redraw"])
        stage = RESULT
        try:
            tests = self._load_tests()
            self._own_tests = tests["SOURCE"] if "IMPORTS_SOLUTION" in tests else None
            if payload["ignored"]:
                tests["exec_test"] = lenient(tests["exec_test"], payload["ignored"])
            strict = payload["strict"] and StrictTests(tests, **payload["strict"])
            if "exec_test" in tests:
                tests["exec_test"] = self._explained(tests["exec_test"])
            tests["test_execution"](payload["solution"])
            if "test_string" in tests:
                stage = MEANS
                tests["test_string"](payload["solution"])
        except SamePicture:
            return "passed", ""
        except BaseException as error:
            return self._explain(error, stage)
        return self._strict_outcome(strict) if strict else ("passed", "")

    def _load_tests(self) -> dict[str, Any]:
        payload = self._payload
        if name := payload["topic"]:
            topic = self._topics[name] = self._topics.get(name) or Topic(payload["tests"])
            self._surroundings.name_modules(topic.modules)
            code = topic.code
        else:
            code = compile(payload["tests"], CHECKER, "exec", dont_inherit=True)
        seed_all(payload["start"]["seed"])
        tests: dict[str, Any] = {"exec": self._exec, "looks": LOOKS}
        exec(code, tests)
        if name and payload["keeps_cases"]:
            self._once = topic.once
            tests["generate_test_case"] = topic.once(tests["generate_test_case"])
        return tests

    def _strict_outcome(self, strict: StrictTests) -> tuple[str, str]:
        self._passed_official = True
        os.write(self._job.report, b"official\n")
        try:
            cases = self._once(strict.further_cases)()
        except BaseException as error:
            return "environment_error", f"the strict tests' inputs could not be made: {log(error)}"
        self._details["strict_inputs"] = len(cases)
        try:
            failure = strict.first_failure(cases, lambda variables: self._run(strict.program, [variables]))
        except BaseException as error:  # Comparing an odd result.
            return "wrong_answer", f"{RESULT}: {log(error)}"
        if not failure:
            return "passed", ""
        self._details |= failure.details
        os.write(1, failure.log.encode(errors="backslashreplace"))
        return "wrong_answer", failure.message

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
            os.write(self._job.report, b"started\n")
        self._difference = None
        self._run(source, [scope for scope in scopes if scope is not None])

    def _run(self, source: object, scopes: Sequence[dict[str, Any]]) -> None:
        if probe := self._payload["probe"]:
            source = f"({probe})({source!r}, is_official={not self._passed_official})"
        self._remote.run(source, scopes)

    def _explained(self, test: Callable[..., Any]) -> Callable[..., Any]:
        def exec_test(*arguments: Any, **keywords: Any) -> Any:
            if len(arguments) == 2 and arguments[1] is not None:
                self._difference = lambda: self._describe(*arguments)
            self._watcher = Watcher()
            # A plot's assertions are never caught, and watching would slow its drawing.
            if self._payload["explains"] and OUTPUT_PICTURE not in self._payload["tests"]:
                outcome = self._watcher.call(test, *arguments, **keywords)
            else:
                outcome = test(*arguments, **keywords)
            if outcome:
                self._difference = None
            return outcome

        return exec_test

    def _describe(self, result: object, expected: object) -> str:
        """Without what a lenient comparison overlooks."""
        if self._payload["ignored"]:
            with suppress(Exception):
                result = conformed(result, expected, self._payload["ignored"])
        return describe(result, expected)

    def _explain(self, error: BaseException, stage: str) -> tuple[str, str]:
        if id(error) in self._remote.raised:
            return self._remote.raised[id(error)][1:]
        text = log(error)
        if not self._started:
            return "environment_error", f"the problem's own set-up failed: {text}"
        check = None
        if self._payload["explains"]:
            check = failed_check(error, self._watcher, self._payload["tests"], self._own_tests)
        if check:
            self._evidence = {"failed_lines": check.lines, "finding": check.finding()}
        return "wrong_answer", rejection(error, text, stage, check, self._difference() if self._difference else "")

    def _finish(self, status: str, message: str) -> NoReturn:
        """Report from the middle of the tests, and end this checker."""
        try:
            self._report(status, message)
            os._exit(RETIRED)
        finally:
            os._exit(1)

    def _report(self, status: str, message: str) -> None:
        picture, pixels = picture_facts(status, shrinks=self._payload["explains"])
        facts = {
            "used": sorted(self._permissions.used),
            "changed_arguments": self._remote.changed_arguments,
            "details": self._details,
            **self._evidence,
        }
        text = f"{self._payload['token']}\n{status}\n{pixels}\n{picture}\n{json.dumps(facts)}\n{message[:2000]}"
        with suppress(Exception):
            sys.__stdout__.flush()  # type: ignore[union-attr]
        with suppress(OSError):  # Tests may close it.
            size = os.fstat(1).st_size
            os.write(self._job.output, os.pread(1, _LONGEST_LOG, max(0, size - _LONGEST_LOG)))
        os.write(self._job.report, text.encode(errors="backslashreplace"))


def _is_making_a_case(frame: FrameType | None) -> bool:
    while frame and frame.f_code.co_name not in ("generate_test_case", "generate_ans"):
        frame = frame.f_back
    return frame is not None
