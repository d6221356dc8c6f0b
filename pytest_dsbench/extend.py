"""All that another package needs in order to add a suite or a sandbox backend. ``docs/extending.md`` has recipes."""

from collections.abc import Iterator
from contextlib import closing, contextmanager

from pytest_dsbench.core.errors import DataError, Outage, SandboxError, Status, ToolError
from pytest_dsbench.core.records import Brief, EpisodeLimits, Image, Metric, Result, Submission, Task, Verdict
from pytest_dsbench.core.sandbox import Backend, Finished, Layer, Limits, Link, Sandbox, SandboxSpec
from pytest_dsbench.core.suite import Context, Judge, Suite
from pytest_dsbench.core.tools import tool
from pytest_dsbench.sandbox.bwrap import Bubblewrap
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.sandbox.landlock import Unconfined
from pytest_dsbench.sandbox.local import ProcessLink
from pytest_dsbench.sandbox.tools import bash_tool

__all__ = [
    "Backend",
    "Brief",
    "Bubblewrap",
    "Context",
    "DataError",
    "EpisodeLimits",
    "Finished",
    "Image",
    "Judge",
    "Layer",
    "Limits",
    "Link",
    "Metric",
    "Outage",
    "ProcessLink",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxSpec",
    "Status",
    "Submission",
    "Suite",
    "Task",
    "ToolError",
    "Unconfined",
    "Verdict",
    "bash_tool",
    "grading_sandbox",
    "tool",
]


@contextmanager
def grading_sandbox(context: Context, spec: SandboxSpec) -> Iterator[Sandbox]:
    """A new sandbox in which ``Suite.grade`` can run an answer. It waits for one of the run's graders.

    The answer can read all that is in there, so keep expected values outside and compare them afterwards.

    Args:
        context: The suite's.
        spec: Its packages, which must be among the suite's ``layers``, its inputs and its limits.

    Example:
        >>> with grading_sandbox(self.context, SandboxSpec(limits=Limits(seconds=10))) as sandbox:
        ...     sandbox.write("answer.py", code.encode())
        ...     finished = sandbox.run("python answer.py")
    """
    with context.graders.take(), closing(WorkerSandbox(context.backend, spec)) as sandbox:
        yield sandbox
