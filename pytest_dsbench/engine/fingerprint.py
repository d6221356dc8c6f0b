"""Describes a run, and all that its scores depend on. A resumed run, a shard or another host must match that."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import fields, replace
from datetime import datetime
from importlib.metadata import version

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.store.folder import RunInfo, Selection

SCORING = tuple(setting.name for setting in fields(Settings) if setting.metadata["scoring"])


def fingerprint(engine: Engine, agent_identity: str, suites: Collection[str]) -> dict[str, str]:
    """Without the sandbox backend, which only a host that runs tasks can tell."""
    parts = {"agent.identity": agent_identity} | ({"model.identity": engine.model.identity} if engine.model else {})
    for name, suite in engine.suites.items():
        if name in suites:
            parts |= {f"{name}.{key}": value for key, value in suite.identity().items()}
            parts |= {f"{name}.option.{key}": str(value) for key, value in suite.context.options.items()}
    # Defaults are left out, so that a new setting does not set old runs apart.
    given, defaults = engine.settings.to_json(), Settings().to_json()
    return parts | {f"settings.{name}": str(given[name]) for name in SCORING if given[name] != defaults[name]}


def describe_run(
    engine: Engine, agent: LoadedAgent, entries: Sequence[Entry], planned: Sequence[Entry], parts: Mapping[str, str]
) -> RunInfo:
    """``planned`` has the items of all shards, if the run is one. ``parts`` is its fingerprint."""
    selections = {
        name: Selection(suite.origin(), len(suite.tasks()), _names(entries, name), _names(planned, name) or None)
        for name, suite in engine.suites.items()
        if any(entry.task.suite == name for entry in planned or entries)
    }
    return RunInfo(
        agent=agent.label,
        started=datetime.now().astimezone().isoformat(timespec="seconds"),
        version=version("pytest-dsbench"),
        settings=engine.settings.to_json(),
        fingerprint=parts,
        suites=selections,
        agent_settings=agent.settings,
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
