"""All that a run's scores depend on. A resumed run, a shard or another host must match it."""

from collections.abc import Collection

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.engine import Engine

# The suites' own identities cover the grader's settings.
_SCORING = (
    *("workbooks", "packages", "image", "network", "cpus", "memory", "disk", "command_timeout"),
    *("max_turns", "max_tokens", "max_seconds", "max_tool_output"),
)


def fingerprint(engine: Engine, agent: LoadedAgent, suites: Collection[str]) -> dict[str, str]:
    """Without the sandbox level, which only a host that runs tasks can tell."""
    parts = {"agent.identity": agent.identity}
    for name, suite in engine.suites.items():
        if name in suites:
            parts |= {f"{name}.{key}": value for key, value in suite.identity().items()}
    # Defaults are left out, so that a new setting does not set old runs apart.
    given, defaults = engine.settings.to_json(), Settings().to_json()
    return parts | {f"settings.{name}": str(given[name]) for name in _SCORING if given[name] != defaults[name]}
