"""Opens ``if __name__ == "__main__":`` where a solution does its work there. The tests never run it as a script."""

import ast
import re

from pytest_dsbench.suites.ds1000.fit import Slot
from pytest_dsbench.suites.ds1000.syntax import bound_names, free_names, statements_of

_IS_MAIN = re.compile(r"__name__ (==|is) '__main__'|'__main__' == __name__|__name__ in [(\[{]'__main__',?[)\]}]")
_EXIT = re.compile(r"(?:sys\.exit|exit|raise SystemExit)\((\w+\(.*\))\)")
_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.ClassDef)
# Calls that prepare the work, and neither draw nor change an input.
_PREPARES = re.compile(
    r"(?:np|pd|math|random|warnings|logging)\..*|sns\.set\w*|.*\.(?:use|figure|subplots|gca|rc|rcParams\.update)"
    r"|print|len|range|list|dict"
)


def opened(code: str, slot: Slot) -> str:
    """The code with each guard's body in its place, unless the rest is a solution and the guard holds a trial of it."""
    statements = statements_of(code) if "__main__" in code and not slot.is_body else []
    guards = [node for node in statements if isinstance(node, ast.If) and _IS_MAIN.fullmatch(ast.unparse(node.test))]
    outside = [statement for statement in statements if statement not in guards]
    if not guards or not _is_needed(guards, outside, slot):
        return code
    lines = code.split("\n")
    for guard in reversed(guards):
        body = "\n".join(_without_exit(ast.unparse(statement)) for statement in guard.body)
        lines[guard.lineno - 1 : guard.end_lineno] = [slot.fit(body) or body]
    return slot.fit("\n".join(lines)) or code


def _is_needed(guards: list[ast.If], outside: list[ast.stmt], slot: Slot) -> bool:
    asked = slot.asked
    if not asked and slot.is_module:  # Its tests import it, as the instructions say.
        return False
    work = [statement for statement in outside if not _is_placeholder(statement)]
    read = free_names([statement for statement in work if not isinstance(statement, _DEFINITIONS)])
    if unset := (asked | (read & bound_names(guards))) - slot.provided - bound_names(work):
        nodes = [node for statement in (*guards, *outside) for node in ast.walk(statement)]
        declared = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        if unset & declared and _calls_own_function(outside):
            return False
        return bool(unset & (bound_names(guards) | declared))
    if asked - slot.provided:
        return False
    # The task is to draw, or to change an input.
    return not any(_does_work(statement, asked) for statement in work)


def _calls_own_function(statements: list[ast.stmt]) -> bool:
    own = {statement.name for statement in statements if isinstance(statement, ast.FunctionDef)}
    return any(name in own for statement in statements for name in _calls(statement))


def _does_work(statement: ast.stmt, asked: frozenset[str]) -> bool:
    if isinstance(statement, _DEFINITIONS):
        return False
    targets = [node for node in ast.walk(statement) if isinstance(getattr(node, "ctx", None), ast.Store | ast.Del)]
    if any(re.split(r"\W", ast.unparse(target))[0] in asked for target in targets):
        return True
    if asked and isinstance(statement, ast.Assign):
        return False
    return not all(_PREPARES.fullmatch(name) for name in _calls(statement))


def _calls(statement: ast.stmt) -> list[str]:
    """What it calls as it runs."""
    nodes = () if isinstance(statement, _DEFINITIONS) else ast.walk(statement)
    return [ast.unparse(node.func) for node in nodes if isinstance(node, ast.Call)]


def _is_placeholder(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Assign) and ast.unparse(statement.value) in ("None", "...", "[]", "{}")


def _without_exit(line: str) -> str:
    """``sys.exit(main())`` would end the tests too."""
    found = _EXIT.fullmatch(line)
    return found[1] if found else line
