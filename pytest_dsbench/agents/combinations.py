"""The agents that ``sweep`` in an agent file stands for."""

import itertools
import math
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

MOST_AGENTS = 100
_PLAIN = re.compile(r"[\w.:/@+-]{1,80}")
_WORD = re.compile(r"(?!(true|false|yes|no|on|off|default)$)[a-z].*", re.IGNORECASE)
_UNNAMED = ("base_url", "api_key", "headers", "env", "command")
"""Their values may hold a key, so no label shows them."""
_UNSET = (None, "null", "~")
"""In a list, the file's reader keeps null as typed."""
_EXAMPLE = "`sweep: {model: [a, b], temperature: [0, 1]}`"


@dataclass(frozen=True)
class Combination:
    """One agent of a file's sweep."""

    number: int
    suffix: str
    """Follows the file's name in the agent's label."""
    changes: Mapping[str, Any]
    """By key. One with dots names a key inside a section."""

    def applied_to(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        changed = dict(keys)
        for key, value in self.changes.items():
            if key == "model" and isinstance(changed.get(key), dict) and not isinstance(value, dict):
                key = "model.model"  # A command agent's model keeps its address and its prices.
            changed = _with(changed, key.split("."), value)
        return changed


def plain_key(name: object) -> str:
    return str(name).strip().lower().replace("-", "_")


def combinations_of(sweep: object) -> list[Combination]:
    """Every combination of a mapping's lists, or each mapping of a list. Raises ``ValueError``."""
    if sweep and isinstance(sweep, dict):
        combinations = _crossed(_by_path(sweep))
    elif sweep and isinstance(sweep, list) and all(isinstance(row, dict) for row in sweep):
        combinations = _listed([_by_path(row) for row in sweep])
    else:
        raise ValueError(f"give keys with lists of values, as in {_EXAMPLE}, or a list of mappings")
    for earlier, later in itertools.combinations(combinations, 2):
        if earlier.changes == later.changes:
            raise ValueError(f"its agents {earlier.number} and {later.number} are the same; epochs repeat an agent")
    return combinations


def _crossed(axes: Mapping[str, Any]) -> list[Combination]:
    for key, values in axes.items():
        if not (values and isinstance(values, list)):
            raise ValueError(f"{key} needs a list of values, as in {_EXAMPLE}")
    _check_count(math.prod(map(len, axes.values())))
    choices = [[(key, value, place) for place, value in enumerate(values, 1)] for key, values in axes.items()]
    return [
        Combination(number, "-".join(_name(*choice) for choice in chosen), {key: value for key, value, _ in chosen})
        for number, chosen in enumerate(itertools.product(*choices), 1)
    ]


def _listed(rows: Sequence[Mapping[str, Any]]) -> list[Combination]:
    """Each is named by its model, and by more only if it shares that."""
    _check_count(len(rows))
    models, combinations = [row.get("model") for row in rows], []
    for number, row in enumerate(rows, 1):
        has_own_model = "model" in row and models.count(row["model"]) == 1
        names = [_name(key, value, number) for key, value in row.items() if key == "model" or not has_own_model]
        combinations.append(Combination(number, "-".join(names) or str(number), row))
    return combinations


def _check_count(count: int) -> None:
    if count > MOST_AGENTS:
        raise ValueError(f"it has {count:,} agents, and the limit is {MOST_AGENTS}")


def _by_path(given: Mapping[object, Any]) -> dict[str, Any]:
    paths = {}
    for name, value in given.items():
        section, dot, inner = str(name).partition(".")
        paths[plain_key(section) + dot + inner.strip()] = value
    if len(paths) < len(given):
        raise ValueError("a key is given twice, in two spellings")
    return paths


def _name(key: str, value: object, place: int) -> str:
    """A word speaks for itself, a number needs its key, and anything longer is known by its place in the list."""
    last = key.rpartition(".")[2]
    if value in _UNSET:
        return f"{last}=unset"
    is_secret = any(part.startswith(_UNNAMED) for part in key.split("."))
    if is_secret or isinstance(value, list | dict) or not _PLAIN.fullmatch(str(value)):
        return f"{last}#{place}"
    return str(value) if last == "model" or _WORD.fullmatch(str(value)) else f"{last}={value}"


def _with(section: Mapping[str, Any], path: Sequence[str], value: object) -> dict[str, Any]:
    key, *deeper = path
    if deeper:
        inner = section.get(key)
        if key == "model" and isinstance(inner, str):
            inner = {"model": inner}
        value = _with(inner if isinstance(inner, dict) else {}, deeper, value)
    others = {name: kept for name, kept in section.items() if name != key}
    return others if value in _UNSET else others | {key: value}
