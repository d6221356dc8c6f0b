"""What a command agent's YAML file may say."""

import os
import re
import shlex
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator

from pytest_dsbench.providers.config import BySuite, Limits, ModelConfig, Section, Text, UserPrompts, Variable, listed


def _variables(value: object) -> object:
    """A name without a value passes the host's variable on."""
    if isinstance(value := listed(value), list):
        pairs = (str(entry).partition("=") for entry in value)
        value = {name: text if equals else None for name, equals, text in pairs}
    if not isinstance(value, dict):
        return value
    spelled = {name: str(text).lower() if isinstance(text, bool) else text for name, text in value.items()}
    return {name: f"${{{name}}}" if text is None else text for name, text in spelled.items()}


def _mounts(value: object) -> object:
    value = listed(value)
    if not isinstance(value, list):
        return value
    named = {os.path.basename(str(path).rstrip("/")): path for path in value}
    if len(named) < len(value):
        raise ValueError("two paths end in the same name; write NAME: PATH for each")
    return named


def _mount_name(name: str) -> str:
    if not re.fullmatch(r"\w[\w.+ -]*", name):
        raise ValueError("a mount needs a plain name, under which input/ shows it; write NAME: PATH")
    return name


def _command(value: object) -> object:
    return shlex.join(map(str, value)) if isinstance(value, list) else value


class CommandConfig(Section):
    command: Annotated[Text, BeforeValidator(_command)]
    answer: Annotated[dict[str, Text], BySuite] = {}
    env: Annotated[dict[Variable, str], BeforeValidator(_variables)] = {}
    mounts: Annotated[dict[Annotated[str, AfterValidator(_mount_name)], Text], BeforeValidator(_mounts)] = {}
    network: bool = False
    system_prompt: Annotated[dict[str, str], BySuite] = {}
    user_prompt: UserPrompts = {}
    limits: Limits | None = None


def own_limits(config: ModelConfig | CommandConfig) -> dict[str, Any]:
    return config.limits.model_dump(exclude_none=True) if config.limits else {}
