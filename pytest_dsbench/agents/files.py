"""Reads an agent's YAML file. No message quotes a value, which might be a key."""

import re
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from pytest_dsbench.agents.config import CommandConfig
from pytest_dsbench.core.errors import DataError, SettingsError
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.store.data import read_text

MAX_BYTES = 1 << 20
MAX_ALIASES = 20


class _Loader(yaml.SafeLoader):
    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value in seen:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
            seen.add(str(key.value))
        return super().construct_mapping(node, deep)


# Azure's API versions look like dates.
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_config(path: Path) -> ModelConfig | CommandConfig:
    given = _parse(path)
    keys = {str(key).strip().lower() for key in given} if isinstance(given, dict) else set()
    if {"model", "command"} <= keys:
        raise SettingsError(f"{path}: give either model or command, not both.")
    if not keys:
        raise SettingsError(f"{path}: an agent file needs a line `model: NAME` or `command: PROGRAM`.")
    is_command = "model" not in keys and any(key.startswith(("com", "mounts", "answer")) for key in keys)
    try:
        return (CommandConfig if is_command else ModelConfig).model_validate(given)
    except ValidationError as problems:
        first = problems.errors()[0]
        # Deeper parts of the location may be values, or the names of a union's members.
        place = first["loc"][: 2 if first["loc"][:1] in (("prices",), ("limits",)) else 1]
        cause = "this key is required" if first["type"] == "missing" else first["msg"].removeprefix("Value error, ")
        cause = "it is empty" if first["type"] == "string_pattern_mismatch" else cause
        parts = [str(path), ".".join(map(str, place)), cause if cause[-1] in ".?" else f"{cause}."]
        raise SettingsError(": ".join(filter(None, parts))) from None


def _parse(path: Path) -> object:
    if path.stat().st_size > MAX_BYTES:
        raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES >> 20} MB for an agent file.")
    try:
        text = read_text(path)
        try:
            return _load(text)
        except yaml.scanner.ScannerError:  # Editors insert tabs unasked, and web pages no-break spaces.
            text = text.replace("\xa0", " ")
            return _load(re.sub(r"(?m)^\t+", lambda tabs: "  " * len(tabs[0]), text))
    except DataError as problem:
        raise SettingsError(str(problem)) from None
    except yaml.MarkedYAMLError as problem:
        line = problem.problem_mark.line + 1 if problem.problem_mark else 1
        raise SettingsError(f"{path}:{line}: not valid YAML: {problem.problem}.") from None
    except Exception as problem:  # PyYAML lets all kinds escape from a value with the wrong tag.
        raise SettingsError(f"{path}: not valid YAML: {getattr(problem, 'reason', type(problem).__name__)}.") from None


def _load(text: str) -> object:
    aliases = [token for token in yaml.scan(text) if isinstance(token, yaml.AliasToken)]
    if len(aliases) > MAX_ALIASES:
        raise yaml.MarkedYAMLError(problem=f"more than {MAX_ALIASES} aliases", problem_mark=aliases[-1].start_mark)
    return yaml.load(text, _Loader)
