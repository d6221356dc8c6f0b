"""Which items the engine may run ahead of pytest, and which must run inside their own fixtures."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from hashlib import sha256
from pathlib import Path

import pytest

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.engine.sweep import Member
from pytest_dsbench.plugin.internals import fixtures_of, is_skipped

FIXTURE_AGENT = "fixture "
"""Opens the identity of an agent that a user's fixture provides."""
_FIXTURES = ("task", "agent", "sandbox")
_ITEM_HOOKS = (
    *("pytest_runtest_protocol", "pytest_runtest_setup", "pytest_runtest_call", "pytest_runtest_teardown"),
    *("pytest_pyfunc_call", "pytest_fixture_setup"),
)


@dataclass(frozen=True)
class Plan:
    """What only a process that has collected the items can tell."""

    ahead: Sequence[str] = ()
    """Node ids."""
    obstacle: str = ""
    """The user's code that keeps other items from running ahead."""
    needs_inputs: bool = False
    agent_identity: str = ""
    """Set if the agent is a fixture's, and not the one that was named."""
    wraps_agent: bool = False
    replaces_agent: bool = False
    """Whether a fixture gives its own agent, and does not use the named one at all."""
    shards: Sequence[str] = ()
    """The node ids of all shards, if the run is one."""


def make_plan(items: Sequence[pytest.Item], member: Member, shards: Sequence[str]) -> Plan:
    """For one agent's items."""
    agent = member.agent
    obstacles = {item: users_code(item) for item in items}
    sample = next((item for item in items if obstacles[item]), None)
    fixtures = list(_users_fixtures(sample)) if sample else []
    overrides = [fixture for fixture in fixtures if fixture.argname == "agent"]
    # In a sweep, even an agent that takes one task at a time runs ahead, or it could not keep in step with the others.
    runs_ahead = agent.concurrent or member.engine.settings.concurrency is not None or bool(member.name)
    concurrent = runs_ahead and not (items and items[0].config.getoption("setuponly", False))
    return Plan(
        ahead=[item.nodeid for item in items if concurrent and not obstacles[item] and not is_skipped(item)],
        obstacle=obstacles[sample] if sample and concurrent else "",
        needs_inputs=agent.declared.reads_inputs
        or any(f.argname == "agent" or "sandbox" in f.argnames for f in fixtures),
        agent_identity=_identity(overrides, agent),
        wraps_agent=bool(overrides),
        replaces_agent=any("agent" not in fixture.argnames for fixture in overrides),
        shards=shards,
    )


def users_code(item: pytest.Item) -> str:
    """Names a fixture or hook of the user's that this item runs, if there is one."""
    for fixture in _users_fixtures(item):
        return f"the fixture {fixture.argname}"
    return _users_hook(item.parent)


def _users_fixtures(item: pytest.Item) -> Iterator[pytest.FixtureDef[object]]:
    """Many installed plugins have an autouse fixture that does nothing. Those count only if they replace ours."""
    for fixture in fixtures_of(item):
        package = _package(fixture.func)
        if package != "pytest_dsbench" and (fixture.argname in _FIXTURES or package not in _installed(item.config)):
            yield fixture


@cache
def _users_hook(module: pytest.Collector) -> str:
    for name in _ITEM_HOOKS:
        hooks = getattr(module.config.hook if name == "pytest_runtest_protocol" else module.ihook, name).get_hookimpls()
        if any(_package(hook.function) not in _installed(module.config) for hook in hooks):
            return f"the hook {name}"
    return ""


@cache
def _installed(config: pytest.Config) -> set[str]:
    plugins = (plugin for plugin, _ in config.pluginmanager.list_plugin_distinfo())
    packages = {getattr(plugin, "__name__", type(plugin).__module__).partition(".")[0] for plugin in plugins}
    # An xdist worker's own module arrives over its channel.
    return packages | {"_pytest", "pytest_dsbench", "xdist", "__channelexec__"}


def _package(function: Callable[..., object]) -> str:
    return str(function.__module__).partition(".")[0]


def _identity(overrides: Sequence[pytest.FixtureDef[object]], agent: LoadedAgent) -> str:
    """A model in a wrapper is still that model. Stored answers in one need not be the same answers."""
    wraps = all("agent" in fixture.argnames for fixture in overrides)
    if not overrides or (wraps and agent.declared.reads_inputs):
        return ""
    files = [Path(inspect.getfile(inspect.unwrap(fixture.func))) for fixture in overrides]
    digest = sha256(b"".join(file.read_bytes() for file in files) + agent.identity.encode() * wraps).hexdigest()
    return f"{FIXTURE_AGENT}{files[-1].name}@{digest[:12]}"
