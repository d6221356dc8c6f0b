"""Runs a task's solution in a sandbox like the agent's."""

from contextlib import suppress
from pathlib import Path

from pytest_dsbench.extend import (
    Context,
    DataError,
    SandboxSpec,
    Submission,
    ToolError,
    decode,
    grading_sandbox,
    one_line,
    read_text,
)

_MAX_ANSWER_BYTES = 4 << 20
_PRINTED = "printed.txt"


def run_solution(context: Context, spec: SandboxSpec, script: Path) -> Submission:
    """Its answer is ``answer.txt``, as a command agent's is, or else what it prints."""
    name = script.name.lower()
    program = "python" if name.endswith(".py") else "bash"
    with grading_sandbox(context, spec) as sandbox:
        sandbox.write(name, read_text(script).encode())
        finished = sandbox.run(f'{program} {name} >"$HOME/{_PRINTED}"')
        if finished.limit:
            raise DataError(f"{script} {spec.limits.explain(finished.limit)}")
        if finished.exit_code:
            last_words = one_line(finished.output.strip()[-250:]) or "it printed no error"
            raise DataError(f"{script} ended with exit code {finished.exit_code}: {last_words}")
        try:
            files, _ = sandbox.outputs()
        except ToolError as problem:
            raise DataError(f"{script}: {problem}") from None
        for path in ("answer.txt", f"~/{_PRINTED}"):
            with suppress(ToolError):
                return Submission(decode(sandbox.read(path, _MAX_ANSWER_BYTES), "replace").strip(), files=files)
    return Submission("", files=files)
