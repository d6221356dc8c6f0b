"""Environments with tools for TRL, in this process or on ``dsbench serve``."""

import asyncio
import logging
import traceback
import weakref
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future, wait
from typing import Any, Literal, Self

from pytest_dsbench.core.episode import ALREADY_OVER
from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.answers import full_name
from pytest_dsbench.engine.client import Client
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.remote_rollouts import RemoteRollouts
from pytest_dsbench.engine.rewards import raises_on_outage
from pytest_dsbench.engine.rollouts import Json, Rollouts
from pytest_dsbench.engine.tool_methods import merged, method_for
from pytest_dsbench.util.threads import spawn

GIVE_UP = "dsbench.give_up"
"""The call that ends a served episode without an answer. It is not listed as a tool."""
_BROKEN = "error: the environment has failed, and the episode is over."
_log = logging.getLogger(__name__)


class ToolEnvironments:
    """What TRL's ``GRPOTrainer`` takes as ``environment_factory``, for one suite.

    A call gives an environment with ``reset(**row)``, the suite's tools as ``async`` methods, and ``get_reward()``.
    Giving up or passing a limit earns 0. Only an outage earns ``None``.

    Args:
        bench_or_url: A ``Bench``, or the URL of one ``dsbench serve``.
        suite: A suite's name.
        tests: As for ``RewardFunction``.
        token: The server's token. The default is ``DSBENCH_TOKEN``.
        on_outage: ``skip`` gives the rollout ``None``. With ``raise``, ``get_reward`` raises ``Outage``. The default
            raises only in a trainer that has other reward functions, where TRL would add ``None`` up as 0.

    Example:
        >>> environments = ToolEnvironments(bench, "ds1000")
        >>> rows = Dataset.from_list(environments.rows(bench.tasks("ds1000")))
        >>> GRPOTrainer(model, train_dataset=rows, environment_factory=environments).train()
    """

    def __init__(
        self,
        bench_or_url: Engine | str,
        suite: str,
        *,
        tests: str | None = None,
        token: str | None = None,
        on_outage: Literal["raise", "skip"] | None = None,
    ) -> None:
        self._raises = None if on_outage is None else raises_on_outage(on_outage)
        self._rollouts: Rollouts | RemoteRollouts
        if isinstance(bench_or_url, Engine):
            self._rollouts = Rollouts(bench_or_url.for_training(tests), suite)
        else:
            tests = tests and Settings.parse({"tests": tests}).tests
            self._rollouts = RemoteRollouts(Client(str(bench_or_url), token), suite, tests)
        self._tools: dict[str, Json] = {}
        # TRL finds the tools on the class, and names its metrics by it.
        self._kind = type(f"dsbench_{suite}", (_Environment,), {})
        self._offer(self._rollouts.tools())

    def __call__(self) -> Any:
        return self._kind(self._rollouts, self._tools, raises=self._raises)

    def rows(self, tasks: Iterable[Task | str]) -> list[Json]:
        """Rows for ``datasets.Dataset.from_list``. Make them before the trainer, which reads the tools only once.

        Args:
            tasks: Tasks of the suite, or their ids.
        """
        described = self._rollouts.describe([full_name(task) if isinstance(task, Task) else task for task in tasks])
        for task in described:
            self._offer(task.get("tools", ()))
        return [{"task": task["task"], "prompt": _messages(task, self._tools)} for task in described]

    def close(self) -> None:
        """End the rollouts that have not been asked for their reward. They also end with the ``Bench``."""
        self._rollouts.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def _offer(self, tools: Iterable[Json]) -> None:
        for tool in tools:
            name, known = tool["name"], self._tools.get(tool["name"])
            if tool != known:
                self._tools[name] = merged(known, tool) if known else tool
                setattr(self._kind, name, method_for(self._tools[name], _Environment._call))


class _Environment:
    """One rollout at a time. TRL makes a tool of every other public method, and never closes an environment."""

    def __init__(self, rollouts: Rollouts | RemoteRollouts, tools: Mapping[str, Json], *, raises: bool | None) -> None:
        self._rollouts, self._tools, self._raises = rollouts, tools, raises
        self._play: _Play | None = None

    def reset(self, /, task: str | None = None, prompt: object = None, **columns: object) -> str | None:
        """Start a rollout of a row's task. Gives the task as text if the row has no prompt of its own."""
        if self._play:
            self._play.drop()
        self._play = None
        if not isinstance(task, str):
            raise SettingsError("Give a task's id in the column task. ToolEnvironments.rows makes such rows.")
        try:
            opened = self._rollouts.open(task)
        except SettingsError:
            raise
        except Outage as outage:
            self._play = _Play(self._rollouts, "")
            self._play.fail(outage)
            return None
        self._play = _Play(self._rollouts, opened["key"])
        if unknown := [tool["name"] for tool in opened["tools"] if tool["name"] not in self._tools]:
            self._play.drop()
            raise SettingsError(f"{task} needs the tool {unknown[0]}. Pass it to rows() before you make the trainer.")
        if _has_text(prompt):
            return None
        return "\n\n".join(message["content"] for message in _messages(opened, self._tools))

    def get_reward(self) -> float | None:
        """End the rollout and free its sandbox. The reward is from 0 to 1, or ``None`` after an outage."""
        play = self._started()
        reward = play.reward()
        if reward is None and (_would_count_as_0() if self._raises is None else self._raises):
            raise Outage(f"A rollout has no reward. {play.trouble}")
        return reward

    async def _call(self, tool: str, arguments: Mapping[str, object]) -> str:
        return await asyncio.wrap_future(self._started().start_call(tool, arguments))

    def _started(self) -> "_Play":
        if not self._play:
            raise SettingsError("Start a rollout with reset(**row) first.")
        return self._play


class _Play:
    """An environment's rollout. It remembers an outage, which TRL would only show to the policy."""

    def __init__(self, rollouts: Rollouts | RemoteRollouts, key: str) -> None:
        self._rollouts, self._key = rollouts, key
        self.drop = weakref.finalize(self, rollouts.drop, key)
        self._last_call: Future[str] | None = None
        self.trouble: str | None = None
        self._reward: float | None = None

    def start_call(self, tool: str, arguments: Mapping[str, object]) -> Future[str]:
        """TRL starts the calls of one reply together. They run in the order that the policy wrote them in."""
        earlier = [self._last_call] if self._last_call else []
        try:
            self._last_call = spawn(lambda: self._call(earlier, tool, arguments))
        except RuntimeError as no_thread:
            self.fail(no_thread)
            raise
        return self._last_call

    def reward(self) -> float | None:
        if self._reward is None and self.trouble is None:
            try:
                self._reward = self._rollouts.finish(self._key)
            except Outage as outage:
                self.fail(outage)
        return self._reward

    def fail(self, trouble: Exception) -> None:
        _log.error("A rollout has no reward. %s", trouble)
        self.trouble = str(trouble)
        self.drop()

    def _call(self, earlier: Sequence[Future[str]], tool: str, arguments: Mapping[str, object]) -> str:
        wait(earlier)
        if self.trouble is not None or self._reward is not None:
            return ALREADY_OVER
        try:
            return self._rollouts.call(self._key, tool, arguments)
        except Exception as trouble:
            self.fail(trouble)
            return _BROKEN  # The cause may name files that a policy must not know of.


def openreward_rewards(environments: Sequence[Any], **columns: object) -> list[float | None]:
    """The ``reward_funcs`` for TRL's ``OpenRewardSpec`` on ``dsbench serve``.

    The spec's own gives ``None`` to a policy that never submits, which so escapes the penalty. This ends each
    such episode, which earns 0 and frees its sandbox. Only an outage earns ``None``. Beside other reward
    functions, where TRL would add that up as 0, it raises ``Outage``.

    Args:
        environments: The spec's environments, which the trainer passes.
        columns: Not used.
    """
    for environment in environments:
        if environment.reward is None:
            # The count lets the server tell whether a call was lost on its way.
            environment._call_ors_tool(GIVE_UP, {"calls": len(environment.rewards)})
    rewards = [environment.reward for environment in environments]
    if None in rewards and _would_count_as_0():
        raise Outage("A rollout has no reward. The server could not be reached, or its log has the cause.")
    return rewards


def _would_count_as_0() -> bool:
    """TRL leaves a rollout out only if all its rewards are ``None``. It passes no trainer, so look at the callers."""
    for frame, _ in traceback.walk_stack(None):
        if frame.f_code.co_name == "_calculate_rewards":
            functions = getattr(frame.f_locals.get("self"), "reward_funcs", ())
            # Each class of environments has a ``get_reward``, which gives None for the others' rollouts.
            ours = ("get_reward", openreward_rewards.__name__)
            return any(getattr(function, "__name__", "") not in ours for function in functions)
    return False


def _messages(task: Json, offered: Mapping[str, Json]) -> list[Json]:
    """TRL shows every task the same tools, so the system message says where this task's own differ."""
    if "prompt" not in task:
        return [{"role": "user", "content": ""}]  # After its outage, reset may be able to give the prompt.
    lines, names = [task["instructions"]], [tool["name"] for tool in task["tools"]]
    if len(names) < len(offered):
        lines.append(f"Of the tools, this task has only {', '.join(names)}.")
    for tool in task["tools"]:
        if not _is_same(tool, offered[tool["name"]]):
            properties = tool["parameters"].get("properties", {})
            arguments = [f"{key}: {schema.get('description', '')}" for key, schema in properties.items()]
            lines.append(" ".join([f"{tool['name']}, in this task: {tool['description']}", *arguments]))
        if tool["final"]:
            lines.append(f"Only a call of {tool['name']} hands in an answer. A plain reply earns nothing.")
    return [{"role": "system", "content": "\n".join(lines)}, {"role": "user", "content": task["prompt"]}]


def _is_same(tool: Json, other: Json) -> bool:
    same_arguments = tool["parameters"].get("properties", {}) == other["parameters"].get("properties", {})
    return bool(same_arguments and tool["description"] == other["description"])


def _has_text(prompt: Any) -> bool:
    """TRL gives a row without a prompt one empty message."""
    if isinstance(prompt, str) or not prompt:
        return bool(prompt)
    return bool(prompt[-1].get("content"))
