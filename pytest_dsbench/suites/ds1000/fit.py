"""Makes a piece of code fit the place where a problem's tests insert it."""

import ast
import re
import textwrap
from collections.abc import Iterator
from functools import cached_property

from pytest_dsbench.suites.ds1000.syntax import bound_names, compiles, free_names, statements_of

_INDENT = "    "
_IMPORTS = (ast.Import, ast.ImportFrom)
_QUALIFIER = re.compile(r"(?<![\w.])([A-Za-z_]\w*)\.(?:\w+\.)*+(?=\w+\()")


class Slot:
    def __init__(self, prompt: str, template: str, *, drops_any_repeat: bool = False) -> None:
        """With ``drops_any_repeat``, a repeat goes even if it sets only some of the inputs."""
        self._prompt, self._drops_any_repeat = prompt, drops_any_repeat
        self._before, _, self._after = template.partition("[insert]")

    def fit(self, code: str) -> str | None:
        """The code without what it repeats of the prompt, indented as needed. None if it cannot fit."""
        code = re.sub(r"\A(?:[ \t]*\n)+", "", code).rstrip()
        for version in self._as_body(code) if self._function else self._as_statements(code):
            if self._compiles(version) and _has_substance(version):
                return version
        return None

    def is_answered_by(self, code: str) -> bool:
        """False if the code certainly lacks the result: it only imports, or never names the variable."""
        if self._function:
            # A helper's return does not count, nor the word in a comment.
            function = next(iter(statements_of(f"def body():\n{code}")), None)
            body = function.body if isinstance(function, ast.FunctionDef) else []
            own = (statement for statement in body if not isinstance(statement, ast.FunctionDef))
            return any(isinstance(node, ast.Return) for statement in own for node in ast.walk(statement))
        statements = statements_of(code)
        asked = re.search(r"^(\w+)[\w, ]* = \.\.\. #", self._prompt, re.MULTILINE)
        unnamed = asked and not re.search(rf"\b{asked[1]}\b", self._before + "\n".join(map(ast.unparse, statements)))
        return not unnamed and not all(isinstance(statement, _IMPORTS) for statement in statements)

    def overwrites_an_input(self, code: str) -> bool:
        """Whether the code puts data of its own in place of the test's, as a demonstration does."""
        derived = self._inputs.copy()
        for statement in statements_of(code):
            if free_names([statement]) & derived:
                derived |= bound_names([statement])
            elif isinstance(statement, ast.Assign) and bound_names([statement]) & self._inputs:
                return True
        return False

    @property
    def is_body(self) -> bool:
        return self._function is not None

    @property
    def is_module(self) -> bool:
        return not self._before + self._after

    @cached_property
    def provided(self) -> frozenset[str]:
        """The variables that the test sets before the solution runs."""
        return frozenset(bound_names(statements_of(self._before)))

    @cached_property
    def asked(self) -> frozenset[str]:
        """The variables that the prompt asks for, or else those that the test reads and does not set."""
        if found := re.search(r"^(\w[\w, ]*) = \.\.\. #", self._prompt, re.MULTILINE):
            return frozenset(re.findall(r"\w+", found[1]))
        before, after = statements_of(self._before), statements_of(self._after)
        return frozenset(free_names([*before, *after]) - free_names(before))

    @cached_property
    def _inputs(self) -> set[str]:
        return bound_names(self._setup) & self.provided

    @cached_property
    def _function(self) -> str | None:
        """The name of the function whose body is asked for."""
        outer = re.findall(r"^\S.*", self._before, re.MULTILINE)
        header = re.match(r"def (\w+)", outer[-1]) if outer else None
        opened = self._before.rstrip().endswith(":") or self._prompt.rstrip().endswith("### BEGIN SOLUTION")
        return header[1] if header and opened else None

    @cached_property
    def _setup(self) -> list[ast.stmt]:
        """The statements that the prompt shows as already run, without its imports."""
        if self.is_module:
            return []
        if "plt.clf()" in self._prompt:  # The figure is wiped, so drawing it again is the task.
            return []
        blocks = re.findall(r"<code>(.*?)(?:</code>|\Z)", self._prompt, re.DOTALL) or [self._prompt]
        parsed = next(filter(None, map(statements_of, reversed(blocks))), [])
        return [statement for statement in parsed if not isinstance(statement, _IMPORTS)]

    def _compiles(self, code: str) -> bool:
        return compiles(f"{self._before}{code}{self._after}")

    def _as_statements(self, code: str) -> Iterator[str]:
        for version in (code, textwrap.dedent(code), code.lstrip()):
            if statements := statements_of(version):
                yield self._without_repeats(version, statements)
                return
        yield code

    def _as_body(self, code: str) -> Iterator[str]:
        lines = [line for line in code.split("\n") if line.strip() and not line.lstrip().startswith("#")]
        if lines and lines[0][0].isspace():
            yield code
        statements = statements_of(textwrap.dedent(code))
        for place, statement in enumerate(statements):
            if isinstance(statement, ast.FunctionDef) and statement.name == self._function:
                helpers = [other for other in statements[place + 1 :] if isinstance(other, ast.FunctionDef)]
                earlier = [other for other in statements[:place] if not self._is_example(other, statement)]
                yield textwrap.indent("\n".join(map(ast.unparse, earlier + helpers + statement.body)), _INDENT)
        if lines and all(line[0].isspace() for line in lines[1:]):  # Stripping took the first indentation.
            for indent in (_INDENT, *{line[: -len(line.lstrip())] for line in lines[-1:]}):
                yield code.replace(lines[0], indent + lines[0].lstrip(), 1)
        yield textwrap.indent(textwrap.dedent(code), _INDENT)
        yield code

    def _is_example(self, statement: ast.stmt, function: ast.FunctionDef) -> bool:
        """Whether a statement outside a repeated function would overwrite one of its arguments."""
        return not bound_names([statement]).isdisjoint(argument.arg for argument in function.args.args) or (
            "load_data()" in ast.unparse(statement)
        )

    def _without_repeats(self, code: str, statements: list[ast.stmt]) -> str:
        """Drop the opening statements that repeat the prompt's, which would overwrite the test's input."""
        provided = self.provided
        remaining, repeats = map(self._wording, self._setup), []
        for statement in statements:
            if isinstance(statement, _IMPORTS) or ast.unparse(statement).endswith(" = ..."):
                continue
            if self._wording(statement) not in remaining:
                break
            repeats.append(statement)
        own = [node for statement in statements if statement not in repeats for node in ast.walk(statement)]
        used = {node.id for node in own if isinstance(node, ast.Name)}
        # Unless the test provides all that the repeats did, some inputs would no longer match the others.
        is_whole = self._drops_any_repeat or bound_names(self._setup) & provided <= bound_names(repeats)
        if not is_whole or used & (bound_names(repeats) - provided):
            return code
        lines = code.split("\n")
        for statement in repeats:
            span = range(statement.lineno - 1, statement.end_lineno or 0)
            if not any(other is not statement and other.lineno - 1 in span for other in statements):
                lines[span.start : span.stop] = [""] * len(span)
        return "\n".join(lines).strip("\n")

    def _wording(self, statement: ast.stmt) -> str:
        """Without the modules before its calls, which a repeat may import under other names."""
        variables = bound_names(self._setup)
        return _QUALIFIER.sub(lambda found: found[0] if found[1] in variables else "", ast.unparse(statement))


def _has_substance(code: str) -> bool:
    """False for comments, and for a word or two of prose that happen to be valid Python."""
    return any(re.search(r"[=(]|\b(import|return|del)\b", line.partition("#")[0]) for line in code.split("\n"))
