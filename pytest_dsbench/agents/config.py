"""What a command agent's YAML file may say."""

import os
import re
import shlex
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, model_validator

from pytest_dsbench.providers.config import (
    BySuite,
    Count,
    Limits,
    ModelConfig,
    Section,
    Text,
    UserPrompts,
    Variable,
    listed,
)


def as_variables(value: object) -> object:
    """A name without a value passes the host's variable on."""
    if isinstance(value := listed(value), list):
        pairs = (str(entry).partition("=") for entry in value)
        value = {name: text if equals else None for name, equals, text in pairs}
    if not isinstance(value, dict):
        return value
    return {name: f"${{{name}}}" if text is None else text for name, text in value.items()}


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


def _pinned(registry: str, pattern: str, example: str) -> AfterValidator:
    def check(specs: list[str]) -> list[str]:
        if not all(re.fullmatch(pattern, spec, re.ASCII) for spec in specs):
            raise ValueError(f"each {registry} package needs its exact version, as in {example}")
        return specs

    return AfterValidator(check)


def _relayed(config: ModelConfig) -> ModelConfig:
    if unused := sorted(config.model_fields_set - _RELAYED):
        raise ValueError(f"{unused[0]} would have no effect, because the program writes its own requests")
    return config


_Names = Annotated[list[Text], BeforeValidator(listed)]
_RELAYED = {
    *("model", "provider", "base_url", "api_key_env", "api_version", "headers", "api", "reasoning_effort"),
    *("prices", "priced_as", "request_timeout", "stall_timeout", "retries"),
}


class Install(Section):
    npm: Annotated[_Names, _pinned("npm", r"(@[\w.-]+/)?\w[\w.-]*@\d+\.\d+\.\d[\w.+-]*", '"@scope/name@1.2.3"')] = []
    pip: Annotated[_Names, _pinned("pip", r"\w[\w.-]*(\[[\w,.-]+\])?==\d[\w.+!]*", "name==1.2.3")] = []
    conda: Annotated[_Names, _pinned("conda", r"\w[\w.-]*==?\d[\w.]*", "name=1.2.3")] = []


class CommandConfig(Section):
    command: Annotated[Text, BeforeValidator(_command)]
    model: Annotated[ModelConfig, AfterValidator(_relayed)] | None = None
    allow_fields: _Names = []
    install: Install | None = None
    keep: _Names = []
    answer: Annotated[dict[str, Text], BySuite] = {}
    env: Annotated[dict[Variable, str], BeforeValidator(as_variables)] = {}
    mounts: Annotated[dict[Annotated[str, AfterValidator(_mount_name)], Text], BeforeValidator(_mounts)] = {}
    network: bool = False
    system_prompt: Annotated[dict[str, str], BySuite] = {}
    user_prompt: UserPrompts = {}
    limits: Limits | None = None
    overhead_tokens: Count | None = None
    """The size of the program's own prompt and tools, which each of its requests repeats."""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({os.path.basename(path) for path in self.keep} - {"", ".", ".."}) < len(self.keep):
            raise ValueError("keep: each path must end in a file name of its own")
        if self.allow_fields and not self.model:
            raise ValueError("allow_fields would have no effect without model")
        if self.overhead_tokens and not self.model:
            raise ValueError("overhead_tokens would have no effect without model")
        return self


def own_limits(config: ModelConfig | CommandConfig) -> dict[str, Any]:
    return config.limits.model_dump(exclude_none=True) if config.limits else {}
