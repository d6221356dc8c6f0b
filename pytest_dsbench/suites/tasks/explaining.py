"""What a failed submission is shown beside: its task's solution and ``grade.py``."""

import ast
import warnings

from pytest_dsbench.extend import Evidence, read_text
from pytest_dsbench.suites.tasks.folders import TaskFolder


def evidence_of(folder: TaskFolder, failed_line: int | None = None) -> Evidence:
    """``failed_line`` is where ``grade.py`` raised, if it did."""
    reference, tests = (read_text(path) if path else "" for path in map(folder.file, ("solution", "grader")))
    return Evidence(reference, tests, _statement_at(tests, failed_line) if failed_line else ())


def _statement_at(source: str, line: int) -> tuple[int, ...]:
    """The first and the last line of the innermost statement that has this line."""
    with warnings.catch_warnings(action="ignore"):
        statements = [node for node in ast.walk(ast.parse(source)) if isinstance(node, ast.stmt)]
    spans = [(node.lineno, node.end_lineno or node.lineno) for node in statements]
    return max(((first, last) for first, last in spans if first <= line <= last), default=())
