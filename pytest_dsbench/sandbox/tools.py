"""The ``bash`` tool."""

from pytest_dsbench.core.records import Tool
from pytest_dsbench.core.sandbox import Finished, Limits, Sandbox
from pytest_dsbench.core.tools import tool


def bash_tool(sandbox: Sandbox, about: str) -> Tool:
    """``about`` tells the agent what the sandbox holds."""
    limits = sandbox.limits
    description = (
        f"Run a bash command and see its output. {about} Files last between calls; processes, variables "
        f"and the current folder do not. A call may take {limits.seconds:g} seconds and {limits.memory_mb} MB."
    )
    return tool(
        "bash",
        description,
        lambda command: describe(sandbox.run(command), limits),
        command=("string", "The command, which may span several lines."),
    )


def describe(finished: Finished, limits: Limits) -> str:
    if finished.limit:
        note = f"[stopped: the command {limits.explain(finished.limit)}]"
    elif finished.exit_code:
        note = f"[exit code {finished.exit_code}]"
    else:
        return finished.output or "[no output]"
    return f"{finished.output.rstrip()}\n{note}".lstrip("\n")
