"""Reads a ``task.yaml``, and the keys that every kind of own task shares: ``packages``, ``tags`` and ``limits``."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from functools import cache
from pathlib import Path
from typing import Any

from pytest_dsbench.core.records import EpisodeLimits, Result, Task, Usage
from pytest_dsbench.core.sandbox import Limits
from pytest_dsbench.sandbox.additions import parse_requirements
from pytest_dsbench.store.data import read_text
from pytest_dsbench.util.text import suggestion

DECLARED_KEYS = ("packages", "tags", "limits")
MAX_YAML_BYTES = 1 << 20
MOST_TAGS = 50
_USAGE = [field.name for field in fields(Usage)]
# Tags become JUnit properties and table columns, beside these.
_RESERVED = {"agent", "run", "outcome", *(field.name for field in fields(Result)), *_USAGE}
_RESERVED |= {f"judge_{name}" for name in _USAGE}
_WITHOUT_VALUE = "yes"
_NO_BREAK = "\N{NO-BREAK SPACE}"
# A sandbox's limits have the names of their options, and these fields of ``Limits``.
_SANDBOX_FIELDS = {"command_timeout": "seconds", "memory": "memory_mb", "disk": "disk_mb", "cpus": "cpus"}
_LIMITS = {
    "turns": ("turns", 10**6),
    "tokens": ("tokens", 10**12),
    "seconds": ("seconds", 10**7),
    "tool_output": ("characters", 10**9),
    "command_timeout": ("seconds", 10**7),
    "memory": ("megabytes", 10**8),
    "disk": ("megabytes", 10**8),
    "cpus": ("CPUs", 4096),
}
"""The unit and the highest value of each."""


@dataclass(frozen=True)
class Declarations:
    """The packages, tags and limits of a user's own task.

    Example:
        >>> declared = Declarations.parse(read_task_yaml(folder / "task.yaml", DECLARED_KEYS).values)
        >>> task = declared.tagged(Task("mine", folder.name))
    """

    packages: tuple[str, ...] = ()
    tags: Mapping[str, str] = field(default_factory=dict, hash=False)
    limits: Mapping[str, float] = field(default_factory=dict, hash=False)

    @classmethod
    def parse(cls, values: Mapping[str, object]) -> "Declarations":
        """Check the three keys, and ignore any others. Raises ``ValueError`` with the first fault."""
        return cls(_packages(values.get("packages")), _tags(values.get("tags")), _limits(values.get("limits")))

    def tagged(self, task: Task) -> Task:
        """The task with these tags, by which ``-k`` then selects it."""
        keywords = tuple(f"{name}:{text.replace(' ', '_')}" for name, text in self.tags.items())
        return replace(task, tags={**task.tags, **self.tags}, keywords=keywords)

    def episode_limits(self, default: EpisodeLimits) -> EpisodeLimits:
        """For ``Suite.limits_for``."""
        own: dict[str, Any] = {name: value for name, value in self.limits.items() if name not in _SANDBOX_FIELDS}
        return replace(default, **own)

    def sandbox_limits(self, default: Limits) -> Limits:
        """For ``Suite.workspace``."""
        own: dict[str, Any] = {own: self.limits[name] for name, own in _SANDBOX_FIELDS.items() if name in self.limits}
        return replace(default, **own)


@dataclass(frozen=True)
class TaskYaml:
    """The top-level keys of a ``task.yaml``, in lower case."""

    values: Mapping[str, Any]
    """Every scalar stays text, so that it may be ``no``, ``007`` or ``1.10``."""
    lines: Mapping[str, int]


def read_task_yaml(path: Path, keys: Sequence[str], *, keeps_no_break_spaces: bool = False) -> TaskYaml:
    """Read a file that may have only these keys. Raises ``ValueError``, whose message lacks the path.

    Text copied from a web page has no-break spaces, which count as spaces. If they are kept, only those after a
    colon do.
    """
    import yaml

    if path.is_file() and path.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_YAML_BYTES >> 20} MB")
    text = read_text(path).replace(f":{_NO_BREAK}", ": ")
    values: dict[str, Any] = {}
    lines: dict[str, int] = {}
    try:
        loader = _loader()(text if keeps_no_break_spaces else text.replace(_NO_BREAK, " "))
        document = loader.get_single_node()
        if document is None or not document.value:
            return TaskYaml(values, lines)
        if not isinstance(document, yaml.MappingNode):
            raise ValueError(f"it must have keys, each with a colon and a value. The keys are {', '.join(keys)}.")
        for key_node, node in document.value:
            line = key_node.start_mark.line + 1
            key = key_node.value.strip().lower() if isinstance(key_node, yaml.ScalarNode) else "?"
            if key not in keys:
                raise ValueError(f"line {line}: there is no key {key}.{_advice(key, keys)}")
            if key in values:
                raise ValueError(f"line {line}: {key} is given twice")
            values[key], lines[key] = loader.construct_object(node, deep=True), line
    except (yaml.YAMLError, RecursionError) as problem:
        raise ValueError(f"not valid YAML: {' '.join(str(problem).split())}") from None
    return TaskYaml(values, lines)


@cache
def _loader() -> Any:
    """PyYAML is imported here, as most runs read no such file."""
    import yaml

    # libyaml parses, but Python nests the nodes: libyaml's own recursion has no limit, and would crash the process.
    class Loader(yaml.composer.Composer, yaml.CBaseLoader):
        def __init__(self, text: str) -> None:
            yaml.CBaseLoader.__init__(self, text)
            yaml.composer.Composer.__init__(self)

        def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
            seen = set()
            for key, _ in node.value:
                name = key.value.lower() if isinstance(key, yaml.ScalarNode) else key
                if name in seen:
                    raise ValueError(f"line {key.start_mark.line + 1}: {name} is given twice")
                seen.add(name)
            return super().construct_mapping(node, deep)

    return Loader


def _advice(key: str, known: Iterable[str]) -> str:
    return suggestion(key, list(known)) or f" The keys are {', '.join(known)}."


def _packages(value: object) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("packages must be a list, such as [polars, pandas>=2]")
    return parse_requirements(",".join(map(str, items)))


def _tags(value: object) -> dict[str, str]:
    """``value`` has names with values, or names alone."""
    tags: dict[str, str] = {}
    for given, text in _pairs(value):
        name = re.sub(r"\s+", "_", str(given).strip().lower())
        if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]{0,59}", name):
            raise ValueError(f"{given!r:.80} cannot be a tag's name: use up to 60 letters, digits, hyphens and dots")
        if name in _RESERVED:
            raise ValueError(f"a tag cannot be called {name}, as every result has a {name} of its own")
        if not isinstance(text, str | int | float) or not 0 < len(str(text).strip()) <= 200:
            raise ValueError(f"the tag {name} needs one value, of up to 200 characters")
        if name in tags:
            raise ValueError(f"the tag {name} is given twice")
        tags[name] = " ".join(str(text).split())
    if len(tags) > MOST_TAGS:
        raise ValueError(f"it has more than the limit of {MOST_TAGS} tags")
    return tags


def _pairs(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        yield from value.items()
        return
    for item in value if isinstance(value, list) else filter(str.strip, re.split("[,;]", str(value or ""))):
        yield from item.items() if isinstance(item, dict) else [(item, _WITHOUT_VALUE)]


def _limits(value: object) -> dict[str, float]:
    if not value:
        return {}
    if not isinstance(value, dict):
        raise ValueError("limits needs keys and values, such as `limits: {turns: 20, memory: 4096}`")
    limits: dict[str, float] = {}
    for given, text in value.items():
        name = re.sub(r"[\s-]+", "_", str(given).strip().lower())
        if name not in _LIMITS:
            raise ValueError(f"limits has no key {name}.{_advice(name, _LIMITS)}")
        if name in limits:
            raise ValueError(f"the limit {name} is given twice")
        limits[name] = _limit(name, text)
    return dict(sorted(limits.items()))


def _limit(name: str, text: object) -> float:
    unit, most = _LIMITS[name]
    try:
        number = float(text) if isinstance(text, str | int | float) else 0.0
    except ValueError:
        number = 0.0
    must_be_whole = unit != "seconds"
    if not 0 < number <= most or (must_be_whole and not number.is_integer()):
        kind = "a whole number" if must_be_whole else "a number"
        raise ValueError(f"the limit {name} must be {kind} of {unit}, above 0 and at most {most}, in digits alone")
    return int(number) if must_be_whole else number
