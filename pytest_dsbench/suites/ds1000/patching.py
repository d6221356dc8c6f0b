"""Puts together a reply's earlier code and a correction that changes only part of it."""

import ast
from collections.abc import Sequence, Set

from pytest_dsbench.suites.ds1000.syntax import free_names


def imports_for(code: Sequence[ast.stmt], earlier: Sequence[ast.stmt], provided: Set[str]) -> list[ast.stmt]:
    """Those of the earlier imports that ``code`` relies on. The others may be what was wrong."""
    missing = free_names(code) - provided
    imports = [statement for statement in earlier if isinstance(statement, ast.Import | ast.ImportFrom)]
    return [statement for statement in imports if missing - free_names([statement, *code])]


def patched(earlier: Sequence[ast.stmt], changes: Sequence[ast.stmt]) -> list[ast.stmt]:
    """``earlier``, where each change replaces the last statement with its target. New ones keep their order."""
    statements = list(earlier)
    following, limit = len(statements), len(statements)
    if statements and isinstance(statements[-1], ast.Return):
        following -= 1
    for change in reversed(changes):
        if isinstance(change, ast.Import | ast.ImportFrom):
            continue
        same = [place for place in range(limit) if target_of(statements[place]) == target_of(change)]
        if same and not _builds_on_itself(change, statements[same[-1]]):
            following = limit = same[-1]
            statements[following] = change
        else:
            statements.insert(following, change)
    return [change for change in changes if isinstance(change, ast.Import | ast.ImportFrom)] + statements


def target_of(statement: ast.stmt) -> str:
    """What a statement assigns, defines or calls."""
    match statement:
        case ast.Assign(targets=[target, *_]) | ast.Expr(value=ast.Call(func=target)):
            return ast.unparse(target)
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name):
            return name
        case ast.Return():
            return "return"
    return ast.unparse(statement).partition("\n")[0]


def _builds_on_itself(change: ast.stmt, earlier: ast.stmt) -> bool:
    """True of ``result = result.T`` after ``result = a``: it needs the statement that it would replace."""

    def reads_its_target(statement: ast.stmt) -> bool:
        values = ast.walk(statement.value) if isinstance(statement, ast.Assign) else ()
        return any(isinstance(node, ast.Name) and node.id == target_of(statement) for node in values)

    return reads_its_target(change) and not reads_its_target(earlier)
