"""Finds the statement of the tests that failed an answer, even if the tests caught its exception themselves."""

import ast
import re
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from types import FrameType
from typing import Any

from pytest_dsbench.suites.ds1000.inside.difference import show
from pytest_dsbench.suites.ds1000.inside.origin import CHECKER, module_of

_OWN_TESTS = "test.py"
_TEMPLATE = "<template>"
_DATA_PACKAGES = ("builtins", "numpy", "pandas", "scipy", "tensorflow", "torch")
_LONGEST_ERROR = 500
_LONGEST_FINDING = 1000  # It shares the report's room with a picture.


@dataclass(frozen=True)
class Place:
    """Where the tests gave up, and the exception if there was one."""

    line: int
    variables: Mapping[str, Any]
    error: BaseException | None = None


@dataclass(frozen=True)
class Check:
    """A whole statement of the tests, however many lines it takes."""

    place: Place
    node: ast.AST
    text: str
    lines: tuple[int, int]

    @property
    def names(self) -> list[str]:
        parts = [self.node.test] if isinstance(self.node, ast.If) else [self.node]
        return list(dict.fromkeys(node.id for part in parts for node in ast.walk(part) if isinstance(node, ast.Name)))

    @property
    def uses_expected(self) -> bool:
        """Whether it names the expected value, which the benchmark's tests call ``ans`` or a name made from that."""
        return any(re.search(r"(?<![a-z])(ans|expected)", name) for name in self.names)

    @property
    def only_returns(self) -> bool:
        """Whether it hands on a constant or a flag, so that something earlier has decided."""
        return isinstance(self.node, ast.Return) and isinstance(self.node.value, ast.Constant | ast.Name | None)

    @property
    def summary(self) -> str:
        """What a message says of it."""
        if isinstance(self.node, ast.If):
            return f"it fails at `{self.text}`"
        return f"`{self.text}` failed"

    def finding(self) -> str:
        """The exception's own words, and the values that the statement was given."""
        lines = []
        with suppress(Exception):
            error = self.place.error
            if error and error.args and _is_data(error.args):
                lines.append(f"{type(error).__name__}: {str(error).strip()[:_LONGEST_ERROR]}\n")
            values = self.place.variables
            lines += [f"{name} = {show(values[name], 200)}" for name in self.names if _is_data(values.get(name, len))]
        return "\n".join(lines).strip()[:_LONGEST_FINDING]


class Watcher:
    """Follows one call of ``exec_test``. Most of those wrap their assertions in ``try``, and only return 0."""

    def __init__(self) -> None:
        self.caught: Place | None = None
        self.returned: Place | None = None
        self._depth = 0

    def call(self, test: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        sys.settrace(self._enter)
        try:
            return test(*arguments, **keywords)
        finally:
            sys.settrace(None)

    def _enter(self, frame: FrameType, event: str, argument: Any) -> Any:
        # Only the first comparison is of the result as it stands. A lenient one goes on to try others.
        if frame.f_code.co_filename != CHECKER or self.returned:
            return None
        self._depth += 1
        frame.f_trace_lines = False
        return self._follow

    def _follow(self, frame: FrameType, event: str, argument: Any) -> Any:
        if event == "return":
            self._depth -= 1
            if not self._depth:
                self.returned = Place(frame.f_lineno, dict(frame.f_locals))
        # An exception is seen in each frame that it passes, and first in the one that raised it.
        elif argument[0] is not StopIteration and not (self.caught and self.caught.error is argument[1]):
            self.caught = Place(frame.f_lineno, dict(frame.f_locals), argument[1])
        return self._follow


def failed_check(error: BaseException, watcher: Watcher, tests: str, own_tests: str | None) -> Check | None:
    """``own_tests`` is a task folder's test file, which ``tests`` only wraps."""
    with suppress(Exception):
        source = tests if own_tests is None else own_tests
        raised = _raised_at(error, (CHECKER, _TEMPLATE) if own_tests is None else (_OWN_TESTS,))
        check = _check_at(raised, source) if raised else None
        if check and "exec_test" in check.names:  # It only passes on what that function has found.
            return _inside_test(watcher, source)
        return check
    return None


def _inside_test(watcher: Watcher, source: str) -> Check | None:
    check = _check_at(watcher.returned, source) if watcher.returned else None
    if check and check.only_returns and watcher.caught:
        return _check_at(watcher.caught, source)
    return check


def _raised_at(error: BaseException, files: tuple[str, ...]) -> Place | None:
    place, trace = None, error.__traceback__
    while trace:
        if trace.tb_frame.f_code.co_filename in files:
            place = Place(trace.tb_lineno, trace.tb_frame.f_locals, error)
        trace = trace.tb_next
    return place


def _check_at(place: Place, source: str) -> Check | None:
    lines = source.split("\n")
    around = _statements_around(ast.parse(source), place.line)
    match around:
        case [ast.Assign(value=ast.Constant(value=str(template)) as constant)] if "\n[insert]\n" in template:
            head, _, tail = template.partition("\n[insert]\n")
            around = _statements_around(ast.parse("\n" * (constant.lineno + head.count("\n") + 1) + tail), place.line)
        case [*_, ast.If(), ast.Return(value=ast.Constant())]:  # The condition is what decided.
            around.pop()
    if not around:
        return None
    node = around[-1]
    first, last = node.lineno, node.end_lineno or node.lineno
    if body := getattr(node, "body", None):
        last = max(first, body[0].lineno - 1)
    text = " ".join(line.strip() for line in lines[first - 1 : last])
    return Check(place, node, re.sub(r"(?<=[(\[]) |,? (?=[)\]])", "", text) if last > first else text, (first, last))


def _statements_around(tree: ast.AST, line: int) -> list[ast.stmt]:
    """From the outermost to the innermost."""
    statements = [node for node in ast.walk(tree) if isinstance(node, ast.stmt)]
    return [node for node in statements if node.lineno <= line <= (node.end_lineno or 0)]


def _is_data(value: Any) -> bool:
    """By its real type. Even ``isinstance`` would put a question to a stand-in for one of the solution's objects."""
    if issubclass(type(value), list | tuple):
        return all(map(_is_data, value))
    is_library = module_of(type(value)).partition(".")[0] in _DATA_PACKAGES
    return is_library and not callable(value) and type(value) is not type(sys)
