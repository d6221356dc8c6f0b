"""Every setting of a run, declared once. Options, ini keys and ``Bench`` keywords come from here."""

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.util.text import suggestion

T = TypeVar("T")
LATEST = "latest"
SELECTING = ("epochs", "sample", "seed", "shard")
"""The settings that choose a run's items."""
MOST_EPOCHS = 100
AUTO = "auto"
MOST_IN_FLIGHT = 4096


def _one_of(*choices: str) -> Callable[[str], str]:
    def parse(text: str) -> str:
        if text.lower() not in choices:
            raise ValueError(f"choose from {', '.join(choices)}")
        return text.lower()

    return parse


def _typed(kind: type, advice: str, **constraints: Any) -> Callable[[str], Any]:
    def parse(text: str) -> Any:
        # Not at the top: every pytest run on the machine imports this module.
        from pydantic import Field, TypeAdapter, ValidationError

        constrained: Any = Annotated[kind, Field(**constraints)]
        try:
            return TypeAdapter(constrained).validate_strings(text)
        except ValidationError:
            raise ValueError(advice) from None

    return parse


_count = _typed(int, "give a whole number above 0", gt=0)
_amount = _typed(float, "give a number above 0", gt=0, allow_inf_nan=False)
_switch = _typed(bool, "give true or false")
_seed = _typed(int, "give a whole number", ge=0)
_epochs = _typed(int, f"give a whole number from 1 to {MOST_EPOCHS}", gt=0, le=MOST_EPOCHS)
_in_flight = _typed(int, f"give auto, or a whole number from 1 to {MOST_IN_FLIGHT}", gt=0, le=MOST_IN_FLIGHT)


def _concurrency(text: str) -> Any:
    return AUTO if text.lower() == AUTO else _in_flight(text)


def shard_of(text: str) -> tuple[int, int]:
    """The shard's number, and how many there are."""
    found = re.fullmatch(r"(\d{1,6})\s*/\s*(\d{1,6})", text)
    if not found or not 1 <= int(found[1]) <= int(found[2]):
        raise ValueError("give I/N with I from 1 to N, such as 2/3")
    return int(found[1]), int(found[2])


def floors(text: str) -> dict[str, float]:
    """The least score of each suite, from pairs such as ``first:0.5, second:30%``."""
    least: dict[str, float] = {}
    for pair in re.findall(r"[^,;\s]+", re.sub(r"\s*:\s*", ":", text)):
        if not (found := re.fullmatch(r"([\w-]+):(\d+\.?\d*|\.\d+)(%?)", pair)):
            raise ValueError("give SUITE:SCORE: a suite's name, a colon, and a score such as 0.5")
        if (score := float(found[2]) / (100 if found[3] else 1)) > 1:
            raise ValueError("scores run from 0 to 1")
        least[found[1].lower()] = max(score, least.get(found[1].lower(), 0.0))
    return least


def _floors_text(text: str) -> str:
    if not floors(text):
        raise ValueError("give SUITE:SCORE: a suite's name, a colon, and a score such as 0.5")
    return text


def suite_options(text: str) -> dict[str, dict[str, str]]:
    """Each suite's options, from ``SUITE.NAME=VALUE`` pairs. A value may hold commas."""
    options: dict[str, dict[str, str]] = {}
    for pair in re.split(r"[,\n]\s*(?=[\w-]+\.[\w-]+\s*=)", text) if text else ():
        found = re.fullmatch(r"([\w-]+)\.([\w-]+)\s*=(.*)", pair)
        if not found:
            raise ValueError("give SUITE.NAME=VALUE")
        options.setdefault(found[1].lower(), {})[found[2]] = found[3].strip()
    return options


def _options_text(text: str) -> str:
    suite_options(text)
    return text


def _setting(
    default: T,
    parse: Callable[[str], Any],
    metavar: str,
    help: str,
    *,
    bare: str = "",
    repeatable: bool = False,
    scoring: bool = False,
) -> T:
    """``bare`` is the value of an option that may be typed without one.

    ``scoring`` puts it in the fingerprint. A setting that only a grader reads belongs in that suite's identity.
    """
    flags = {"bare": bare, "repeatable": repeatable, "scoring": scoring}
    return field(default=default, metadata={"parse": parse, "metavar": metavar, "help": help, **flags})


@dataclass(frozen=True)
class Settings:
    agent: str = _setting(
        "", str, "NAME", "reference, replay:PATH, an agent file, or a model's name; repeatable", repeatable=True
    )
    model: str = _setting("", str, "NAME", "the model behind episode.model, for a Python agent")
    data: str = _setting("", str, "DIR", "a data folder, or starter (default: DSBENCH_DATA, else the cache)")
    out: str = _setting("", str, "DIR", "the run folder (default: reports/<agent>/<time>)")
    edition: str = _setting(
        "official", _one_of("official", "verified"), "WHICH", "the benchmarks' edition: official (default) or verified"
    )
    extract: str = _setting(
        "robust", _one_of("robust", "official"), "HOW", "how code is taken from a reply: robust or official"
    )
    tests: str = _setting(
        "official",
        _one_of("official", "strict"),
        "WHICH",
        "code's tests: official, or strict (the default in training)",
    )
    test_seed: int = _setting(0, _seed, "N", "the seed of the strict tests' inputs (default: 0)")
    judge: str = _setting("", str, "NAME", "the model that judges free-text answers (default: rules)")
    workbooks: str = _setting(
        AUTO,
        _one_of("text", "files", AUTO),
        "HOW",
        "workbooks as text, as files, or auto (default): text if it fits",
        scoring=True,
    )
    packages: str = _setting(
        "",
        str,
        "LIST",
        "more packages to train with, or for your own coding tasks, such as 'torch catboost'",
        scoring=True,
    )
    suite_option: str = _setting(
        "", _options_text, "SUITE.NAME=VALUE", "an option of an installed suite; repeatable", repeatable=True
    )
    python_tool: bool = _setting(
        False, _switch, "BOOL", "beside bash, offer a python tool whose variables last", bare="true", scoring=True
    )

    sandbox: str = _setting(AUTO, str.lower, "BACKEND", "auto, bwrap, docker, landlock, ray, none, or a plugin's")
    image: str = _setting(
        "python:3.11-slim-bookworm", str, "IMAGE", "Docker's base image, with Python 3.11", scoring=True
    )
    network: bool = _setting(
        False, _switch, "BOOL", "let the agent's sandbox use the network", bare="true", scoring=True
    )
    cpus: int | None = _setting(None, _count, "N", "CPUs of a sandbox (default: by suite)", scoring=True)
    memory: int | None = _setting(None, _count, "MB", "memory of a sandbox (default: 2048)", scoring=True)
    disk: int | None = _setting(None, _count, "MB", "writable space of a sandbox (default: by suite)", scoring=True)
    command_timeout: float | None = _setting(None, _amount, "SECONDS", "time for one bash call", scoring=True)
    grade_timeout: float | None = _setting(
        None, _amount, "SECONDS", "time for a solution and its tests (default: 120; less in training)"
    )

    max_turns: int | None = _setting(None, _count, "N", "turns in an episode (default: by suite)", scoring=True)
    max_tokens: int | None = _setting(None, _count, "N", "tokens in an episode (default: by suite)", scoring=True)
    max_seconds: float | None = _setting(
        None, _amount, "SECONDS", "time for an episode (default: by suite)", scoring=True
    )
    max_tool_output: int | None = _setting(None, _count, "CHARS", "length of a tool's result", scoring=True)
    max_cost: float | None = _setting(None, _amount, "USD", "stop, resumably, at this spend")

    concurrency: int | str | None = _setting(
        None, _concurrency, "N", "episodes in flight, or auto (default: auto for models, else one a worker)"
    )
    max_sandboxes: int | None = _setting(None, _count, "N", "agents' sandboxes at one time (default: by memory)")
    graders: int | None = _setting(None, _count, "N", "answers graded at one time (default: by CPUs and memory)")

    resume: str = _setting("", str, "DIR", "finish that run (default: this agent's latest)", bare=LATEST)
    epochs: int | None = _setting(None, _epochs, "N", "try each task N times, and report pass@k")
    sample: int | None = _setting(None, _count, "N", "run a stratified subset of N tasks")
    seed: int | None = _setting(None, _seed, "N", "the seed of that subset (default: 0)")
    shard: str = _setting("", lambda text: "{}/{}".format(*shard_of(text)), "I/N", "run the Ith of N parts")
    fail_under: str = _setting(
        "", _floors_text, "SUITE:SCORE", "a gate: the least score of a suite, from 0 to 1; repeatable", repeatable=True
    )
    baseline: str = _setting("", str, "DIR", "a gate: fail if worse than that run beyond noise")

    @classmethod
    def parse(cls, given: Mapping[str, object]) -> "Settings":
        """Check values, typed or not. Absent and ``None`` both mean the default."""
        known = {setting.name: setting for setting in fields(cls)}
        values = {"data": os.environ.get("DSBENCH_DATA", "")}
        for name, value in given.items():
            if name not in known:
                raise SettingsError(f"There is no setting {name}.{suggestion(name, list(known))}")
            if value in (None, "", known[name].default):
                continue
            if name == "agent" and isinstance(value, list | tuple):
                raise SettingsError("agent names one agent. For several, use a Bench for each, or pytest.")
            if isinstance(value, list):
                value = ",".join(map(str, value))
            try:
                values[name] = known[name].metadata["parse"](str(value).strip())
            except ValueError as problem:
                raise SettingsError(f"{option_name(name)}={value} is not valid: {problem}.") from None
        return cls(**values)  # type: ignore[arg-type]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def option_name(setting: str) -> str:
    return "--dsbench-" + setting.replace("_", "-")


def cache_dir() -> Path:
    """Where downloads and environments are kept."""
    from platformdirs import user_cache_path

    return Path(os.environ.get("DSBENCH_CACHE") or user_cache_path("pytest-dsbench")).expanduser().resolve()
