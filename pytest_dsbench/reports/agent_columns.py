"""An agent's model and settings, as columns beside its results."""

import json
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from pytest_dsbench.store.folder import RunInfo

ALWAYS = ("model", "mode", "temperature", "reasoning_effort", "graded_again")
"""The columns that a table has even if no run sets them."""


def agent_columns(info: RunInfo, taken: Collection[str]) -> dict[str, Any]:
    """By the keys of the agent's file. One that is ``taken`` by a column of the results gets ``agent.`` before it."""
    settings = dict(info.agent_settings)
    if isinstance(model := settings.get("model"), Mapping):  # A command agent's.
        settings |= model
    elif model and info.fingerprint.get("agent.identity", "").startswith(f"{model}@"):
        settings.setdefault("mode", "tools")  # Defaults are not recorded.
    settings["graded_again"] = bool(info.first_run)
    return {column_name(name, taken): value for name, value in _flat(settings, "")}


def column_name(setting: str, taken: Collection[str]) -> str:
    return f"agent.{setting}" if setting in taken else setting


def _flat(settings: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, Any]]:
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{name}.")
        else:  # A list could not be grouped by.
            yield prefix + name, json.dumps(value) if isinstance(value, list) else value
