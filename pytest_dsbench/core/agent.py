"""What the engine asks of an agent."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping
from types import MappingProxyType
from typing import Any, Protocol

from pytest_dsbench.core.episode import Episode

Reply = str | Awaitable[str | None] | None
Agent = Callable[[Episode], Reply]
"""Ends an episode by calling its final tool, or by returning its reply."""


class Pace(Protocol):
    """How much work a model's server keeps up with."""

    @property
    def episodes(self) -> int:
        """How many to keep in flight."""

    @property
    def rate_limited(self) -> int:
        """How many requests the server has had no room for."""


class DeclaredAgent(ABC):
    """An agent, with all that the engine needs to know of it. The defaults are those of the built-in ones."""

    reads_inputs = True
    """False if it only repeats stored answers, and so works without the tasks' input files."""
    needs_sandbox = False
    """Whether it is a program that runs in the sandbox, also for a task whose tools need none."""
    runs_on_host = False
    """Whether it is a user's code in this process, where it may hang, crash, or start processes that Ctrl-C hits."""
    resumes = False
    """Whether it goes on from ``episode.earlier_steps``. Otherwise an episode that was cut off starts again."""
    limits: Mapping[str, Any] = MappingProxyType({})
    """Those of ``EpisodeLimits`` that it sets in place of the suite's."""
    pace: Pace | None = None
    """Sets the episodes in flight under ``--dsbench-concurrency=auto``."""

    @abstractmethod
    def __call__(self, episode: Episode) -> Reply:
        """Run one episode. The engine calls it from many threads at once."""


class PythonAgent(DeclaredAgent):
    """A user's function, plain or ``async``."""

    runs_on_host = True

    def __init__(self, function: Agent) -> None:
        self.function = function

    def __call__(self, episode: Episode) -> Reply:
        return self.function(episode)


def declared(agent: Agent) -> DeclaredAgent:
    return agent if isinstance(agent, DeclaredAgent) else PythonAgent(agent)
