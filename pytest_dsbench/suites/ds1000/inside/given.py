"""The data that a plotting question makes before the solution runs. They are often random."""

import ast
from contextlib import suppress
from types import SimpleNamespace
from typing import Any

from pytest_dsbench.suites.ds1000.inside.origin import CHECKER


def given(template: str) -> SimpleNamespace:
    """The question's variables, made again in the checker, where no solution can have changed them.

    Call it once, before anything else draws random numbers: the solution began from the checker's random state.
    """
    variables: dict[str, Any] = {}
    exec(compile(ast.Module(_data_statements(template), []), CHECKER, "exec"), variables)
    return SimpleNamespace(**variables)


def keeping_data(solution: str, template: str) -> str:
    """The solution, such that where it repeats one of the question's assignments it gets the question's value."""
    own = {ast.dump(statement) for statement in _data_statements(template)}
    lines = solution.encode(errors="surrogatepass").splitlines(keepends=True)  # The parser counts columns in bytes.
    found = []
    with suppress(SyntaxError, ValueError, RecursionError, MemoryError):  # Running it will tell.
        found = [
            node for node in ast.walk(ast.parse(solution)) if isinstance(node, ast.Assign) and ast.dump(node) in own
        ]
    for node in sorted(found, key=lambda node: (node.lineno, node.col_offset), reverse=True):
        first, last = node.lineno - 1, (node.end_lineno or 0) - 1
        name, breaks = ast.unparse(node.targets[0]), "\n" * (last - first)
        kept = f"{name} = globals()[{name!r}{breaks}]".encode()
        changed = lines[first][: node.col_offset] + kept + lines[last][node.end_col_offset :]
        lines[first : last + 1] = changed.splitlines(keepends=True)
    return b"".join(lines).decode(errors="surrogatepass")


def _data_statements(template: str) -> list[ast.stmt]:
    """Those before the first that begins a figure."""
    statements = []
    for statement in ast.parse(template.partition("[insert]")[0]).body:
        text = ast.unparse(statement)
        if "plt." in text:
            break
        if not isinstance(statement, ast.Expr) or "random.seed" in text:
            statements.append(statement)
    return statements
