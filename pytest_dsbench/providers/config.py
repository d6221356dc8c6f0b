"""What a model's YAML file may say."""

import json
import os
import re
from collections.abc import Mapping
from hashlib import sha256
from typing import Annotated, Literal, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    JsonValue,
    StrictBool,
    model_validator,
)

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.util.secrets import is_key_name, keep_secret
from pytest_dsbench.util.text import suggestion

CAPS = ("max_tokens", "max_completion_tokens", "max_output_tokens")
"""The names under which servers know the limit on one reply."""
SAMPLING = ("temperature", "top_p", "stop", "seed", "frequency_penalty", "presence_penalty")
NATIVE = ("anthropic", "google")
"""The providers whose models can be named as ``PROVIDER:MODEL``."""
_VARIABLE = r"[A-Za-z_][A-Za-z0-9_]*"


def _lower(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def listed(value: object) -> object:
    return [value] if isinstance(value, str) else value


def _for_each_suite(value: object) -> object:
    if not isinstance(value, dict):
        return dict.fromkeys(SUITES, value)
    by_suite = {str(name).lower(): text for name, text in value.items()}
    if unknown := sorted(by_suite.keys() - SUITES.keys()):
        raise ValueError(f"there is no suite {unknown[0]}.{suggestion(unknown[0], list(SUITES))}")
    return by_suite


def _variable_name(name: str) -> str:
    if not re.fullmatch(_VARIABLE, name):
        raise ValueError("give the name of an environment variable, not its value")
    return name


def _template(text: str) -> str:
    if "{prompt}" not in text:
        raise ValueError("it must contain {prompt}, which stands for the task")
    return text


Text = Annotated[str, Field(pattern=r"\S")]
Count = Annotated[int, Field(gt=0)]
Price = Annotated[float, Field(ge=0)]
Seconds = Annotated[float, Field(gt=0, le=1e7)]
Variable = Annotated[str, AfterValidator(_variable_name)]
Lower = BeforeValidator(_lower)
BySuite = BeforeValidator(_for_each_suite)
UserPrompts = Annotated[dict[str, Annotated[str, AfterValidator(_template)]], BySuite]


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: object) -> object:
        if not isinstance(given, dict):
            raise ValueError(f"expected keys and values, such as `{next(iter(cls.model_fields))}: ...`")
        values = {str(key).strip().lower().replace("-", "_"): value for key, value in given.items()}
        if len(values) < len(given):
            raise ValueError("a key is given twice, in two spellings")
        for key in sorted(values.keys() - cls.model_fields.keys()):
            if key == "api_key":
                raise ValueError("keep the key out of this file: put it in a variable and name that in api_key_env")
            known = list(cls.model_fields)
            lacking = [name for name in known if cls.model_fields[name].is_required() and name not in values]
            hint = suggestion(key, lacking) or suggestion(key, known) or f" The keys are {', '.join(known)}"
            raise ValueError(f"there is no key {key}.{hint}")
        return values

    def digest(self, *, without: set[str]) -> str:
        """Of what the file says, however it is laid out."""
        said = self.model_dump(exclude=without, exclude_defaults=True)
        return sha256(json.dumps(said, sort_keys=True).encode()).hexdigest()[:12]


class Prices(Section):
    """US dollars for a million tokens."""

    input: Price
    output: Price
    cached: Price | None = None
    cache_write: Price | None = None


class Limits(Section):
    turns: Count | None = None
    tokens: Count | None = None
    seconds: Seconds | None = None
    tool_output: Count | None = None


class ModelConfig(Section):
    model: Text
    provider: Annotated[Literal["openai", "azure", "anthropic", "google"], Lower] = "openai"
    base_url: Text | None = None
    api_key_env: Variable | None = None
    api_version: Text | None = None
    headers: dict[str, str] = {}
    api: Annotated[Literal["chat", "responses"], Lower] = "chat"
    mode: Annotated[Literal["tools", "direct"], Lower] = "tools"

    temperature: Annotated[float, Field(ge=0)] | Literal["default"] | None = None
    top_p: Annotated[float, Field(ge=0, le=1)] | None = None
    stop: Annotated[list[Annotated[str, Field(min_length=1)]] | None, BeforeValidator(listed)] = None
    seed: int | None = None
    frequency_penalty: float | None = None
    presence_penalty: float | None = None
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    max_output_tokens: Count | None = None
    reasoning_effort: Annotated[Text | None, Lower] = None
    reasoning_summary: Annotated[Text | None, Lower] = None
    thinking: StrictBool | Annotated[int, Field(ge=0)] | bool | None = None
    prompt_caching: bool = True
    extra_body: dict[str, JsonValue] = {}

    system_prompt: Annotated[dict[str, str], BySuite] = {}
    user_prompt: UserPrompts = {}
    images: bool = True
    context_window: Count | None = None
    prices: Prices | None = None
    priced_as: Text | None = None
    limits: Limits | None = None
    request_timeout: Seconds = 900
    stream: bool = True
    stall_timeout: Seconds = 300
    retries: Annotated[int, Field(ge=0, le=100)] = 5

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len(caps := [name for name in CAPS if getattr(self, name)]) > 1:
            raise ValueError(f"{caps[0]} and {caps[1]} mean the same; keep one")
        if self.context_window and self.context_window <= (self.cap or 0):
            raise ValueError(f"{caps[0]} leaves no room for a prompt in context_window")
        if self.reasoning_summary and self.api != "responses":
            raise ValueError("reasoning_summary needs `api: responses`")
        if self.api_version and self.provider != "azure":
            raise ValueError("api_version needs `provider: azure`")
        if self.api == "responses" and self.provider in NATIVE:
            raise ValueError("`api: responses` needs `provider: openai` or `azure`")
        if self.thinking is not None and self.provider not in NATIVE:
            raise ValueError("thinking needs `provider: anthropic` or `google`; others take reasoning_effort")
        if self.provider == "google" and self.reasoning_effort and self.thinking not in (None, True):
            raise ValueError("Gemini takes either reasoning_effort or a budget for thinking; keep one")
        lacking = [
            name for name in ("seed", "frequency_penalty", "presence_penalty") if getattr(self, name) is not None
        ]
        if self.provider == "anthropic" and lacking:
            raise ValueError(f"Anthropic's API has no {lacking[0]}; remove it")
        if self.provider == "google" and "prompt_caching" in self.model_fields_set:
            raise ValueError("Gemini decides for itself what to cache; remove prompt_caching")
        ours = {"model", "messages", "input", "contents", "tools", "stream", "n"}
        if taken := sorted(self.extra_body.keys() & ours):
            raise ValueError(f"extra_body may not set {taken[0]}")
        return self

    @property
    def cap(self) -> int | None:
        return self.max_tokens or self.max_completion_tokens or self.max_output_tokens

    @property
    def sent_temperature(self) -> float | None:
        if self.temperature is None:
            return 0 if self.mode == "direct" and not self.thinking else None
        return None if self.temperature == "default" else self.temperature

    @property
    def identity(self) -> str:
        # How the server is reached is left out, so that a run can be resumed once that has been fixed.
        access = {"provider", "base_url", "api_key_env", "api_version", "headers", "request_timeout", "retries"}
        return f"{self.model}@{self.digest(without=access | {'prices', 'priced_as', 'stream', 'stall_timeout'})}"


def expanded(values: Mapping[str, str]) -> dict[str, str]:
    """With each ``${NAME}`` replaced by the host's variable, whose value is masked from then on."""

    def lookup(found: re.Match[str]) -> str:
        if not (value := os.environ.get(found[1], "")):
            raise SettingsError(f"The agent file needs the variable {found[1]}, which is not set.", fatal=True)
        keep_secret(value.strip(), is_key=is_key_name(found[1]))
        return value

    return {name: re.sub(rf"\$\{{({_VARIABLE})\}}", lookup, value) for name, value in values.items()}
