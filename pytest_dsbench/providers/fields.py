"""Reads the loosely typed fields of a server's JSON."""

import math
from collections.abc import Mapping
from typing import Any


def present(values: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def text_of(content: object, *kinds: str) -> str:
    """Of a string, or of the parts of these kinds in a list."""
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("refusal") or "" for part in content if part["type"] in kinds)
    return content if isinstance(content, str) else ""


def dollars(value: object) -> float | None:
    if isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < math.inf:
        return float(value)
    return None


def count(usage: object, *path: str) -> int | None:
    for key in path:
        usage = usage.get(key) if isinstance(usage, Mapping) else None
    return usage if type(usage) is int and usage >= 0 else None
