"""The ``bash`` and ``python`` tools."""

from collections.abc import Sequence

from pytest_dsbench.core.records import Tool
from pytest_dsbench.core.sandbox import Finished, Limits, Sandbox
from pytest_dsbench.core.tools import tool

_BASH_PURPOSE = "Run a bash command and see its output. "
_BASH_STATE = " Files last between calls; processes, variables and the current folder do not."


def bash_tool(sandbox: Sandbox, about: str) -> Tool:
    """The tool that runs an agent's commands. ``--dsbench-python-tool`` puts a ``python`` tool beside it.

    Args:
        sandbox: The one that ``Suite.brief`` is given.
        about: A sentence that tells the agent what the sandbox holds.

    Example:
        >>> Brief(prompt, [bash_tool(sandbox, "The data is in input/."), answer])
    """
    limits = sandbox.limits
    description = (
        f"{_BASH_PURPOSE}{about}{_BASH_STATE} A call may take {limits.seconds:g} seconds and {limits.memory_mb} MB."
    )
    return tool(
        "bash",
        description,
        lambda command: describe(sandbox.run(command), limits),
        command=("string", "The command, which may span several lines."),
    )


def about_sandbox(tools: Sequence[Tool]) -> str:
    """What the ``bash`` tool among these says that the sandbox holds, for an agent that has a shell of its own."""
    description = next((entry.description for entry in tools if entry.name == "bash"), "")
    return description.removeprefix(_BASH_PURPOSE).partition(_BASH_STATE)[0]


def with_python(tools: Sequence[Tool], sandbox: Sandbox) -> list[Tool]:
    """A suite's tools, with ``python`` after ``bash``. Where no code may be run, none is added."""
    return [entry for own in tools for entry in ([own, _python_tool(sandbox)] if own.name == "bash" else [own])]


def _python_tool(sandbox: Sandbox) -> Tool:
    limits = sandbox.limits

    def run(code: str) -> str:
        finished = sandbox.python(code)
        if finished.report:
            return f"{describe(finished, limits)}\n[Python has ended, and its variables are lost]"
        return finished.output or "[no output]"

    description = (
        "Run Python code as a notebook's next cell, and see its output and the value of its last expression. "
        "Variables and imports last between calls, so load data once. It has the files and libraries that bash has. "
        f"A call may take {limits.seconds:g} seconds and {limits.memory_mb} MB."
    )
    return tool("python", description, run, code=("string", "The code, which may span several lines."))


def describe(finished: Finished, limits: Limits) -> str:
    if finished.limit:
        note = f"[stopped: the command {limits.explain(finished.limit)}]"
    elif finished.exit_code:
        note = f"[exit code {finished.exit_code}]"
    else:
        return finished.output or "[no output]"
    return f"{finished.output.rstrip()}\n{note}".lstrip("\n")
