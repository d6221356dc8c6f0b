"""Prompts and rewards for callers that produce each answer themselves, in one completion."""

import logging
from collections.abc import Iterable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from pytest_dsbench.agents.stored import submit_folder
from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import Outage, SettingsError, Status
from pytest_dsbench.core.records import Submission, Task
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry, error_result
from pytest_dsbench.engine.run import Run
from pytest_dsbench.engine.runner import Batch
from pytest_dsbench.util.text import one_line, suggestion
from pytest_dsbench.util.threads import side_by_side

_log = logging.getLogger(__name__)


class TaskNames:
    """Finds a task by its id, or by ``SUITE/ID``, which stays unique if two suites share an id."""

    def __init__(self, tasks: Iterable[Task], engine: Engine) -> None:
        self._engine = engine
        self._tasks: dict[str, list[Task]] = {}
        for task in tasks:
            for name in (task.id, full_name(task)):
                self._tasks.setdefault(name, []).append(task)

    def find(self, name: str) -> Task:
        if name not in self._tasks:
            shown = one_line(str(name), 100)
            self._engine.refuse_left_out(shown)
            raise SettingsError(f"There is no task {shown}.{suggestion(shown, list(self._tasks))}")
        first, *others = self._tasks[name]
        if others:
            raise SettingsError(f"Both {first.suite} and {others[0].suite} have a task {name}. Say {full_name(first)}.")
        return first


def full_name(task: Task) -> str:
    return f"{task.suite}/{task.id}"


class Answer(DeclaredAgent):
    """An agent that has its answer already. Text is read as a model's reply is, and meets the same limits."""

    reads_inputs = False

    def __init__(self, content: str | bytes, output: Path | None = None) -> None:
        self._content, self._output = content, output

    def __call__(self, episode: Episode) -> str | None:
        if isinstance(self._content, bytes):
            episode.submit(Submission(self._content))
        elif self._output:
            submit_folder(episode, self._output, self._content)
        else:
            return self._content
        return None


def reward_of(run: Run, task: Task, answer: str) -> dict[str, Any]:
    """All that a policy's side may know: a grader's message may quote the expected value. Outages are logged."""
    runner, entry = Batch(run.engine, run), Entry(task)
    try:
        run.engine.prepare([task], inputs=False)
        result = runner.grade(entry, runner.attempt(entry, Answer(answer)))
    except Outage as outage:
        result = error_result(entry, outage.status, str(outage))
    except Exception as bug:
        result = error_result(entry, Status.INTERNAL_ERROR, repr(bug))
    if result.reward is None:
        _log.error("%s: %s: %s", task.id, result.status, result.message)
    return {"reward": result.reward, "status": result.status.value}


def rewards_of(run: Run, answers: Iterable[tuple[Task, str]]) -> list[dict[str, Any]]:
    """One caller's batch, on threads of its own, so that it holds up no other caller's."""
    # Enough at a time for graders to keep to their libraries. The rest can still be dropped if the caller leaves.
    width = max(64, 32 * run.engine.pools.graders.size)
    return side_by_side((partial(reward_of, run, task, answer) for task, answer in answers), width)


def prompt_of(engine: Engine, task: Task) -> dict[str, Any]:
    """A dataset's row, with the messages that a model gets in ``mode: direct``, less any images."""
    suite = engine.suites[task.suite]
    needs_tools = SettingsError(f"One completion cannot answer {task.id}: it needs an episode with tools.")
    if suite.needs_tools():
        raise needs_tools
    engine.prepare([task])
    with closing(engine.sandbox(task)) as sandbox:
        brief = suite.brief(task, sandbox)
    if "direct" not in brief.instructions and brief.fallback:
        brief = brief.fallback
    if "direct" not in brief.instructions:
        raise needs_tools
    parts = ("system", brief.instructions["direct"]), ("user", brief.prompt)
    return {"task": full_name(task), "prompt": [{"role": role, "content": text} for role, text in parts if text]}
