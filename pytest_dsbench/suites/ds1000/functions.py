"""A task folder's test functions: finds them, refuses those that would not run, and makes a checker of them."""

import ast
import re
from collections.abc import Iterator
from pathlib import Path

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.ds1000.libraries import imports_in
from pytest_dsbench.suites.ds1000.syntax import parse


def checker_for(path: Path, source: str, reference: str) -> str:
    """``source``, read from ``path``, in the shape of a benchmark problem's tests."""
    tree = parse(source)
    functions: dict[str, list[str]] = {}
    for node in ast.walk(tree):
        if fault := _fault(node, tree):
            raise DataError(f"{path}:{getattr(node, 'lineno', 1)}: {fault}")
    for node in tree.body:
        if isinstance(node, ast.FunctionDef) and node.name.startswith("test"):
            if node.name in functions:
                raise DataError(f"{path}:{node.lineno}: {node.name} is defined twice, so the first would never run")
            required = node.args.args[: len(node.args.args) - len(node.args.defaults)]
            functions[node.name] = [argument.arg for argument in required]
    if not functions:
        raise DataError(f"{path} has no test function, such as def test_total(total):")
    imports_solution = any("solution" in _imported(node) for node in ast.walk(tree))
    # Repeated here, they choose the libraries that are loaded ahead, and a missing one is an error.
    modules = [name for node in tree.body for name in _imported(node) if name not in ("solution", "__future__")]
    if imports_in(reference) & {"matplotlib", "seaborn"}:  # A figure reaches only a checker that has pyplot.
        modules.append("matplotlib.pyplot")
    parts = [f"import {name}" for name in modules]
    parts.append(Path(__file__).with_name("plain_tests.py").read_text())
    parts += [f"SOURCE = {source!r}", f"TESTS = {functions!r}", f"IMPORTS_SOLUTION = {imports_solution}"]
    return "\n".join(parts) + "\n"


def _fault(node: ast.AST, tree: ast.Module) -> str:
    """Whatever pytest would run and this would not. Left alone, it would let wrong answers pass."""
    if isinstance(node, ast.ImportFrom) and (node.level or (node.module == "solution" and node.names[0].name == "*")):
        return "name what the test imports, as in `from solution import total`"
    if isinstance(node, ast.ClassDef) and any(getattr(part, "name", "").startswith("test") for part in node.body):
        return f"the tests in {node.name} would not run; write them as plain functions"
    if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
        return ""
    if any(re.match(r"(pytest\.)?fixture\b", ast.unparse(decorator)) for decorator in node.decorator_list):
        return f"there are no fixtures here; make {node.name} a plain function, and call it"
    if not node.name.startswith("test"):
        return ""
    if node not in tree.body:
        return f"{node.name} would not run; move it to the top level, or rename it"
    if isinstance(node, ast.AsyncFunctionDef) or node.decorator_list:
        return f"{node.name} must be a plain function, without async or decorators; loop over its cases"
    for inner in _own_nodes(node):
        if isinstance(inner, ast.Yield | ast.YieldFrom) or (isinstance(inner, ast.Return) and inner.value):
            return f"what {node.name} returns or yields would be ignored; use assert"
    return ""


def _own_nodes(scope: ast.AST) -> Iterator[ast.AST]:
    for node in ast.iter_child_nodes(scope):
        if not isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda):
            yield node
            yield from _own_nodes(node)


def _imported(node: ast.AST) -> list[str]:
    if isinstance(node, ast.Import):
        return [alias.name for alias in node.names]
    return [node.module] if isinstance(node, ast.ImportFrom) and node.module else []
