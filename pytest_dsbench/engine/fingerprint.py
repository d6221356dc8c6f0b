"""Describes a run, and all that its scores depend on. A resumed run, a shard or another host must match that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from importlib.metadata import version

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.store.folder import FirstRun, RunInfo, Selection

SCORING = tuple(setting.name for setting in fields(Settings) if setting.metadata["scoring"])
_OF_EPISODES = (
    *("model", "workbooks", "python_tool", "network", "command_timeout"),
    *("max_turns", "max_tokens", "max_seconds", "max_tool_output"),
)
"""The settings that shape an episode, and not its grade. Grading again keeps the first run's."""


def fingerprint(engine: Engine, agent: LoadedAgent, suites: Collection[str]) -> dict[str, str]:
    """Without the sandbox backend, which only a host that runs tasks can tell."""
    parts = {"agent.identity": agent.identity} | ({"model.identity": engine.model.identity} if engine.model else {})
    for name, suite in engine.suites.items():
        if name in suites:
            parts |= {f"{name}.{key}": value for key, value in suite.identity().items()}
            parts |= {f"{name}.option.{key}": str(value) for key, value in suite.context.options.items()}
    # Defaults are left out, so that a new setting does not set old runs apart.
    given, defaults = engine.settings.to_json(), Settings().to_json()
    parts |= {f"settings.{name}": str(given[name]) for name in SCORING if given[name] != defaults[name]}
    if not agent.original:
        return parts
    kept = {"agent.identity", "model.identity", *(f"settings.{name}" for name in _OF_EPISODES)}
    kept |= {f"{suite}.{key}" for suite in suites for key in ("workbooks", "prompt")}
    first = {key: value for key, value in agent.original.info.fingerprint.items() if key in kept}
    return first | {key: value for key, value in parts.items() if key not in kept} | {"replay": agent.identity}


def describe_run(
    engine: Engine, agent: LoadedAgent, entries: Sequence[Entry], planned: Sequence[Entry], parts: Mapping[str, str]
) -> RunInfo:
    """``planned`` has the items of all shards, if the run is one. ``parts`` is its fingerprint."""
    selections = {
        name: Selection(suite.origin(), len(suite.tasks()), _names(entries, name), _names(planned, name) or None)
        for name, suite in engine.suites.items()
        if any(entry.task.suite == name for entry in planned or entries)
    }
    settings, first_run = engine.settings.to_json(), None
    if first := agent.original:
        settings |= {name: value for name, value in first.info.settings.items() if name in _OF_EPISODES}
        first_run = FirstRun(first.info.started, first.info.fingerprint, len(first.info.items), first.lost_cost)
    return RunInfo(
        agent=agent.label,
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        version=version("pytest-dsbench"),
        settings=settings,
        fingerprint=parts,
        suites=selections,
        agent_settings=agent.settings,
        first_run=first_run,
    )


def with_items(known: RunInfo, more: RunInfo) -> RunInfo:
    """A run that goes on, with the items and suites of ``more`` that it lacks."""
    suites = dict(known.suites)
    for name, part in more.suites.items():
        if name in suites:
            part = replace(suites[name], items=list(dict.fromkeys([*suites[name].items, *part.items])))
        suites[name] = part
    return replace(known, suites=suites, fingerprint=more.fingerprint, gates=())


def _names(entries: Iterable[Entry], suite: str) -> list[str]:
    return [entry.name for entry in entries if entry.task.suite == suite]
