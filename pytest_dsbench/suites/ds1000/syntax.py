"""Compiles other people's code on the host, without running it."""

import ast
import threading
import warnings

# Warning filters belong to the whole process, and so does the depth counter with which Python 3.11 builds a tree.
_lock = threading.Lock()


def compile_quietly(code: str, flags: int = 0) -> object:
    with _lock, warnings.catch_warnings(action="ignore"):
        return compile(code, "<code>", "exec", flags, dont_inherit=True)


def parse(code: str) -> ast.Module:
    tree = compile_quietly(code, ast.PyCF_ONLY_AST)
    assert isinstance(tree, ast.Module)
    return tree
