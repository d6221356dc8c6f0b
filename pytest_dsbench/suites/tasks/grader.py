"""Checks a task's ``grade.py``, and runs it on a submission in a sandbox of its own."""

import ast
import json
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from pytest_dsbench.extend import (
    MAX_OUTPUT_MB,
    Context,
    DataError,
    Finished,
    Sandbox,
    SandboxSpec,
    ToolError,
    grading_sandbox,
    read_text,
    recalc,
    suggestion,
)
from pytest_dsbench.suites.tasks.evidence import KILLED, Exhibit, exhibits_of
from pytest_dsbench.suites.tasks.inside.harness import ANSWER, PARAMETERS, REPORT, SOURCE
from pytest_dsbench.suites.tasks.judging import Hearing
from pytest_dsbench.suites.tasks.marks import Marks

_MOST_QUESTIONS = 100
_HARNESS = Path(__file__).parent / "inside" / "harness.py"
_START = """
import os, runpy, sys
mounts = os.path.realpath("input")
sys.path.append(mounts + "/tools")
os.environ["PYTHONPATH"] += ":" + mounts + "/tools"
grading = runpy.run_path(mounts + "/harness.py")["Grading"](mounts + "/task", {script!r})
grading.start()
"""


@dataclass(frozen=True)
class Crash:
    """How ``grade.py`` ended without marks."""

    cause: str
    line: int | None = None
    blame: str = ""
    """``grader`` or ``submission`` where the exception shows that. Perhaps the task's ``files``, or the ``host``."""
    missing: str = ""
    """The name of the output file that it did not find."""

    def at(self, script: Path | str) -> str:
        return f"{script}:{self.line}: {self.cause}" if self.line else f"{script}: {self.cause}"


def parameters_of(script: Path) -> list[str]:
    """What its function ``grade`` asks for. Raises for any fault that shows without running it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(read_text(script))
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        line, cause = getattr(error, "lineno", None) or 1, getattr(error, "msg", error)
        raise DataError(f"{script}:{line}: not valid Python: {cause}") from None
    functions = [node for node in tree.body if isinstance(node, ast.FunctionDef) and node.name == "grade"]
    if not functions:
        if any(_binds_grade(node) for node in ast.walk(tree)):
            return []  # It comes from a module that tasks share.
        raise DataError(f"{script} must have a function `def grade(...)` that takes any of {', '.join(PARAMETERS)}")
    arguments = functions[-1].args
    required = [argument.arg for argument in arguments.args[: len(arguments.args) - len(arguments.defaults)]]
    for name in required:
        if name not in PARAMETERS:
            advice = suggestion(name, list(PARAMETERS)) or f" It may take {', '.join(PARAMETERS)}."
            raise DataError(f"{script}:{functions[-1].lineno}: grade cannot be given {name}.{advice}")
    return [argument.arg for argument in (*arguments.args, *arguments.kwonlyargs)]


def run_grader(
    context: Context, spec: SandboxSpec, script: Path, answer: str, files: Mapping[str, bytes], hearing: Hearing
) -> tuple[Marks | Crash, str]:
    """What came of it, and what it printed. The inputs of ``spec`` are the task's files."""
    inputs = {f"task/{name}": path for name, path in spec.inputs.items()} | {
        "harness.py": _HARNESS,
        "tools": recalc.FOLDER,
    }
    limits = replace(spec.limits, disk_mb=spec.limits.disk_mb + MAX_OUTPUT_MB)
    private = [name for name in inputs if name.startswith("task/") and Path(name).parts[:2] != ("task", "input")]
    # No folder that the grader works in is searched for modules, also not by the programs that it starts.
    spec = SandboxSpec(spec.layers, limits, inputs, {"PYTHONSAFEPATH": "1"}, private=private)
    with grading_sandbox(context, spec) as sandbox:
        sandbox.write(SOURCE, read_text(script).encode())
        sandbox.write(ANSWER, answer.encode(errors="replace"))
        for name, data in files.items():
            sandbox.write(f"task/output/{name}", data)
        finished = sandbox.python(_START.format(script=script.name))
        printed, questions = finished.output, 0
        while not (finished.exit_code or finished.limit or finished.report):
            report = json.loads(sandbox.read(REPORT, 64 << 20))
            if "marks" in report:
                return Marks(**report["marks"]), printed
            if "crash" in report:
                return Crash(**report["crash"]), printed
            questions += 1
            if questions > _MOST_QUESTIONS:
                return Crash(f"it asks the judge more than the limit of {_MOST_QUESTIONS} questions"), printed
            finished = sandbox.python(f"grading.resume({_decide(context, sandbox, report, hearing)})")
            printed += finished.output
    return _ending(finished, spec), printed


def _decide(context: Context, sandbox: Sandbox, question: Mapping[str, Any], hearing: Hearing) -> bool:
    if question["is_whole"]:
        return hearing.is_met(question["criterion"], hearing.whole())
    try:
        files = {name: sandbox.read(path, MAX_OUTPUT_MB << 20) for name, path in question["files"].items()}
    except ToolError as problem:
        raise DataError(f"the judge cannot be shown a file: {problem}") from None
    texts = [Exhibit("text", text) for text in question["texts"]]
    return hearing.is_met(question["criterion"], [*texts, *exhibits_of(context, files)])


def _ending(finished: Finished, spec: SandboxSpec) -> Crash:
    if finished.limit:
        return Crash(f"it {spec.limits.explain(finished.limit)}")
    if not finished.report:  # Python lives, so the exception was raised outside of grade.py.
        return Crash(f"it could not be started: {finished.output.strip()[-200:]}", blame="grader")
    blame = "host" if finished.exit_code in KILLED else ""
    return Crash(f"its process ended with exit code {finished.exit_code}", blame=blame)


def _binds_grade(node: ast.AST) -> bool:
    if isinstance(node, ast.alias):
        return (node.asname or node.name) in ("grade", "*")
    return isinstance(node, ast.Name) and node.id == "grade" and isinstance(node.ctx, ast.Store)
