"""Measure a model or agent on DS-1000 and DSBench.

Every pytest run on the machine imports this package, so its public names load on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pytest_dsbench.bench import Bench
    from pytest_dsbench.core.episode import Episode
    from pytest_dsbench.core.errors import EpisodeOver, Outage
    from pytest_dsbench.core.records import Result, Task
    from pytest_dsbench.engine.rewards import RewardFunction
    from pytest_dsbench.engine.tool_environments import ToolEnvironments, openreward_rewards
    from pytest_dsbench.reports.export import read_runs

__all__ = [
    "Bench",
    "Episode",
    "EpisodeOver",
    "Outage",
    "Result",
    "RewardFunction",
    "Task",
    "ToolEnvironments",
    "openreward_rewards",
    "read_runs",
]

_HOMES = {
    "bench": ("Bench",),
    "core.records": ("Result", "Task"),
    "core.episode": ("Episode",),
    "core.errors": ("EpisodeOver", "Outage"),
    "engine.rewards": ("RewardFunction",),
    "engine.tool_environments": ("ToolEnvironments", "openreward_rewards"),
    "reports.export": ("read_runs",),
}


def __getattr__(name: str) -> object:
    for module, names in _HOMES.items():
        if name in names:
            return getattr(import_module(f"{__name__}.{module}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
