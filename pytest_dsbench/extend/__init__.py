"""All that another package needs in order to add a suite or a sandbox backend. ``docs/extending.md`` has recipes.

Its modules ``answers``, ``judging``, ``libraries`` and ``recalc`` are imported by name, as not every run needs them.
"""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial

from pytest_dsbench.core.errors import BrokenEnvironment, DataError, Outage, SandboxError, Status, ToolError
from pytest_dsbench.core.records import (
    PART,
    Brief,
    Completion,
    EpisodeLimits,
    Evidence,
    Image,
    Metric,
    Progress,
    Result,
    Scalar,
    Submission,
    Task,
    Tool,
    ToolOutput,
    Usage,
    Verdict,
)
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.core.sandbox import Backend, Finished, Layer, Limits, Link, Sandbox, SandboxSpec
from pytest_dsbench.core.settings import AUTO, cache_dir
from pytest_dsbench.core.suite import Context, Judge, Suite, reference_findings
from pytest_dsbench.core.tools import tool
from pytest_dsbench.sandbox.additions import (
    added_layers,
    kept_lock,
    layer_of,
    parse_requirements,
    requirements_in,
    resolve,
)
from pytest_dsbench.sandbox.bwrap import Bubblewrap
from pytest_dsbench.sandbox.client import Program, WorkerSandbox
from pytest_dsbench.sandbox.declarations import DECLARED_KEYS, Declarations, read_task_yaml
from pytest_dsbench.sandbox.editor import file_tools
from pytest_dsbench.sandbox.inside.files import MAX_OUTPUT_FILES, MAX_OUTPUT_MB, SPREAD
from pytest_dsbench.sandbox.landlock import Landlock, Unconfined, is_own_refusal, uses_landlock, with_own_tmp
from pytest_dsbench.sandbox.local import ProcessLink
from pytest_dsbench.sandbox.lock_files import LockFile
from pytest_dsbench.sandbox.pictures import view_image
from pytest_dsbench.sandbox.tools import bash_tool
from pytest_dsbench.store.cache import building, exclusive
from pytest_dsbench.store.data import STARTER, check_keys, data_folder, json_objects, read_text
from pytest_dsbench.store.digests import digest_of, files_in
from pytest_dsbench.store.download import OFFLINE_ADVICE, HubFile, NoRanges, download
from pytest_dsbench.util.clock import queueing
from pytest_dsbench.util.files import write_whole
from pytest_dsbench.util.slots import Slot, Slots
from pytest_dsbench.util.text import NOT_UTF8, cut_middle, decode, one_line, suggestion

__all__ = [
    "AUTO",
    "DECLARED_KEYS",
    "MAX_OUTPUT_FILES",
    "MAX_OUTPUT_MB",
    "NOT_UTF8",
    "OFFLINE_ADVICE",
    "PART",
    "SPREAD",
    "STARTER",
    "Backend",
    "Brief",
    "BrokenEnvironment",
    "Bubblewrap",
    "Completion",
    "Context",
    "DataError",
    "Declarations",
    "EpisodeLimits",
    "Evidence",
    "Finished",
    "HubFile",
    "Image",
    "Judge",
    "Landlock",
    "Layer",
    "Limits",
    "Link",
    "LockFile",
    "Metric",
    "NoRanges",
    "Outage",
    "ProcessLink",
    "Program",
    "Progress",
    "Result",
    "Sandbox",
    "SandboxError",
    "SandboxSpec",
    "Scalar",
    "Slot",
    "Slots",
    "Status",
    "Submission",
    "Suite",
    "Task",
    "Tool",
    "ToolError",
    "ToolOutput",
    "Unconfined",
    "Usage",
    "Verdict",
    "WorkerSandbox",
    "added_layers",
    "bash_tool",
    "building",
    "cache_dir",
    "check_keys",
    "cut_middle",
    "data_folder",
    "decode",
    "digest_of",
    "download",
    "exclusive",
    "file_tools",
    "files_in",
    "grading_sandbox",
    "is_own_refusal",
    "json_objects",
    "kept_lock",
    "layer_of",
    "one_line",
    "parse_requirements",
    "queueing",
    "read_task_yaml",
    "read_text",
    "reference_findings",
    "requirements_in",
    "resolve",
    "split_reply",
    "suggestion",
    "tool",
    "uses_landlock",
    "view_image",
    "with_own_tmp",
    "write_whole",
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
    with context.graders.take() as slot:
        step_aside = partial(context.graders.step_aside, slot)
        with closing(WorkerSandbox(context.backend, spec, step_aside)) as sandbox:
            yield sandbox
