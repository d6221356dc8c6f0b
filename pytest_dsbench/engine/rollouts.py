"""Episodes that a trainer steps together, call by call. ``ToolEnvironments`` uses them here or through a server."""

import logging
import threading
import uuid
from collections.abc import Mapping, Sequence
from concurrent.futures import Future
from contextlib import ExitStack, closing, nullcontext, suppress
from typing import Any

from pytest_dsbench.core.errors import DataError, EpisodeOver, Outage, SettingsError, outage_of
from pytest_dsbench.core.metering import LAST_TURN
from pytest_dsbench.core.records import Brief, Progress, Result, Task, Tool
from pytest_dsbench.engine.answers import TaskNames, full_name
from pytest_dsbench.engine.engine import Engine, silent
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.run import Run
from pytest_dsbench.engine.runner import Batch, attempt_of
from pytest_dsbench.util.threads import spawn

Json = dict[str, Any]
_GONE = "the rollout was ended before it had a reward"
_log = logging.getLogger(__name__)


class Rollouts:
    """The rollouts of one suite, by key. Arguments and results are plain JSON, so a server can pass them on."""

    def __init__(self, engine: Engine, suite: str) -> None:
        tasks = Engine.tasks(engine, suite)  # Whatever a Bench's sample leaves.
        if not tasks:
            raise SettingsError(f"This data has no tasks of {suite}.")
        self._engine, self._suite, self._run = engine, suite, Run(engine)
        self._tasks = TaskNames(tasks, engine)
        self._open: dict[str, _Rollout] = {}
        engine.cleanup.callback(self.close)

    def tools(self) -> list[Json]:
        """The tools of a typical task, in each of the forms that it can be given in."""
        brief = typical_brief(self._engine, self._suite)
        others = brief.fallback.tools if brief.fallback else ()
        return [_declared(tool) for tool in (*brief.tools, *others)]

    def describe(self, names: Sequence[str]) -> list[Json]:
        """Each task's name, instructions, prompt and tools. One that has an outage has only its name."""
        tasks = [self._tasks.find(name) for name in names]
        self._engine.prepare(tasks)
        described = []
        for task in tasks:
            try:
                described.append(self._described(task, _brief_of(self._engine, task)))
            except Outage as outage:
                _log.error("%s: %s: %s", task.id, outage.status, outage)
                described.append({"task": full_name(task)})
        return described

    def open(self, name: str) -> Json:
        """Start a rollout. Gives its ``key``, and what ``describe`` gives."""
        task, key = self._tasks.find(name), uuid.uuid4().hex
        self._engine.prepare([task])
        rollout = self._open[key] = _Rollout(self._run, task)
        return {"key": key, **self._described(task, rollout.episode.brief)}

    def call(self, key: str, tool: str, arguments: Mapping[str, object]) -> str:
        """A tool's output, also after misuse or at a limit. Only an outage raises."""
        if rollout := self._open.get(key):
            return rollout.call(tool, arguments)
        raise Outage(_GONE)

    def finish(self, key: str) -> float:
        """End a rollout, and wait for its reward. Only an outage raises."""
        if not (rollout := self._open.pop(key, None)):
            raise Outage(_GONE)
        result = rollout.end().result()
        if result.reward is None:
            raise outage_of(result.status, f"{result.task}: {result.message}")
        return result.reward

    def drop(self, key: str) -> None:
        """End a rollout whose reward nobody wants, if it is still open."""
        if rollout := self._open.pop(key, None):
            rollout.close()

    def close(self) -> None:
        for key in list(self._open):
            self.drop(key)

    def _described(self, task: Task, brief: Brief) -> Json:
        parts = brief.instructions.get("tools"), self._engine.limits(task, {}).describe()
        return {
            "task": full_name(task),
            "instructions": "\n".join(filter(None, parts)),
            "prompt": brief.prompt,
            "tools": [_declared(tool) for tool in brief.tools],
        }


class _Rollout:
    def __init__(self, run: Run, task: Task) -> None:
        self._runner, self._entry = Batch(run.engine, run), Entry(task)
        self._stack = ExitStack()
        # Those who hold the sandboxes cannot go on until this one has had its turn, so it must not wait for them.
        self.episode = self._stack.enter_context(self._runner.episode(self._entry, waits=False))
        self._result: Future[Result] | None = None
        self._ending = threading.RLock()

    def call(self, name: str, arguments: Mapping[str, object]) -> str:
        episode = self.episode
        runs_code = not episode.finished and any(tool.name == name and not tool.final for tool in episode.tools)
        try:
            # A command ends by itself, so it can wait for the memory that it may need.
            with self._runner.engine.pools.commands.take() if runs_code else nullcontext():
                output = episode.call(name, **arguments)
        except EpisodeOver as limit:
            output = f"The episode is over: {limit}."
        finally:
            if episode.finished:
                self.end()
        if not episode.finished and episode.calls + 1 == episode.limits.turns:
            return f"{output}\n\n{LAST_TURN}"
        return output

    def end(self) -> Future[Result]:
        """Free the sandbox and start grading. A trainer asks for rewards one by one, and they are graded together."""
        with self._ending:
            if not self._result:
                attempt = attempt_of(self.episode)
                self.close()
                self._result = spawn(lambda: self._runner.grade(self._entry, attempt))
            return self._result

    def close(self) -> None:
        with self._ending:
            self._stack.close()


def typical_brief(engine: Engine, suite: str, progress: Progress = silent) -> Brief:
    """Shows a suite's tools before a task is chosen. They cannot be called."""
    if engine.suites[suite].origin() == "benchmark":  # A starter task has the same tools, and needs no download.
        with Engine(**{**engine.settings.to_json(), "data": "starter", "judge": "", "model": ""}) as starter:
            if tasks := starter.tasks(suite):
                return _brief_of(starter, tasks[0], progress)
    *others, last = Engine.tasks(engine, suite)
    for task in others:
        with suppress(DataError):  # One damaged task leaves the rest usable.
            return _brief_of(engine, task, progress)
    return _brief_of(engine, last, progress)


def _brief_of(engine: Engine, task: Task, progress: Progress = silent) -> Brief:
    engine.prepare([task], progress)
    with closing(engine.sandbox(task, waits=False)) as sandbox:
        return engine.brief(task, sandbox)


def _declared(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters, "final": tool.final}
