"""Compiles and reads other people's code on the host, without running it."""

import ast
import builtins
import threading
import warnings
from collections.abc import Iterable, Sequence

# Warning filters belong to the whole process, and so does the depth counter with which Python 3.11 builds a tree.
_lock = threading.Lock()
_NOT_PYTHON = (SyntaxError, ValueError, RecursionError, MemoryError)


def compile_quietly(code: str, flags: int = 0) -> object:
    with _lock, warnings.catch_warnings(action="ignore"):
        return compile(code, "<code>", "exec", flags, dont_inherit=True)


def parse(code: str) -> ast.Module:
    tree = compile_quietly(code, ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    return tree


def compiles(code: str) -> bool:
    try:
        compile_quietly(code)
    except _NOT_PYTHON:
        return False
    return True


def statements_of(code: str) -> list[ast.stmt]:
    """Empty if the code is not Python."""
    try:
        return parse(code).body
    except _NOT_PYTHON:
        return []


def bound_names(nodes: Iterable[ast.AST]) -> set[str]:
    """The names that these statements assign or define in their own scope."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            names.add(node.id)
        elif not isinstance(node, ast.comprehension):
            names |= bound_names(ast.iter_child_nodes(node))
    return names


def free_names(statements: Sequence[ast.stmt]) -> set[str]:
    """The names that these statements read before they assign, define or import them, without the built-in ones."""
    free: set[str] = set()
    known = set(vars(builtins))
    for statement in statements:
        nodes = list(ast.walk(statement))
        names = [node for node in nodes if isinstance(node, ast.Name)]
        read = {name.id for name in names if isinstance(name.ctx, ast.Load)}
        inner = {name.id for name in names if isinstance(name.ctx, ast.Store)}
        inner |= {node.arg for node in nodes if isinstance(node, ast.arg)}
        if isinstance(statement, ast.Assign):  # In ``x = x + 1``, x is read first.
            inner -= bound_names([statement])
        free |= read - inner - known
        known |= bound_names([statement])
        known |= {(node.asname or node.name).partition(".")[0] for node in nodes if isinstance(node, ast.alias)}
    return free
