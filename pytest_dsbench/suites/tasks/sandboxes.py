"""What the sandboxes of a task's agent and of its grader hold."""

from dataclasses import replace
from pathlib import Path

from pytest_dsbench.extend import SPREAD, Context, Limits, SandboxSpec, recalc, requirements_in
from pytest_dsbench.suites.tasks.files import Files
from pytest_dsbench.suites.tasks.folders import TaskFolder
from pytest_dsbench.suites.tasks.libraries import Libraries

LIMITS = Limits(seconds=900, cpus=2, memory_mb=2048, disk_mb=2048, processes=256)
_GRADE_SECONDS = 120.0


class Sandboxes:
    def __init__(self, context: Context, root: Path) -> None:
        self._settings = context.settings
        self.files = Files(root)
        self.libraries = Libraries(root, requirements_in(context.settings.packages))

    def for_agent(self, folder: TaskFolder) -> SandboxSpec:
        inputs = {name or SPREAD: path for name, path in self.files.inputs(folder).items()}
        env = {}
        if self.libraries.has_recalc(folder):
            inputs, env = inputs | {".tools": recalc.FOLDER}, {"BASH_ENV": "$INPUT/.tools/bash_env.sh"}
        limits = folder.declared.sandbox_limits(LIMITS)
        return SandboxSpec(self.libraries.layers(folder), limits, inputs, env, has_output=True)

    def for_solution(self, folder: TaskFolder) -> SandboxSpec:
        spec = self.for_agent(folder)
        return replace(spec, limits=spec.limits.under(self._settings), network=self._settings.network)

    def for_grader(self, folder: TaskFolder) -> SandboxSpec:
        """A task that declares longer commands gives its grader that time too."""
        seconds = max(self._settings.grade_timeout or _GRADE_SECONDS, folder.declared.limits.get("command_timeout", 0))
        limits = replace(folder.declared.sandbox_limits(LIMITS).under(self._settings), seconds=seconds)
        return SandboxSpec(self.libraries.layers(folder), limits, self.files.for_grader(folder))
