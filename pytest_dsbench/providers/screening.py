"""What the bridge refuses to pass on: whatever could reach another model or the web through the provider."""

import re
from collections.abc import Collection, Iterator

from pytest_dsbench.providers.dialects import Dialect, Json

_OPAQUE = (
    *("parameters", "input_schema", "parametersJsonSchema", "parameters_json_schema", "schema", "json_schema"),
    *("responseSchema", "responseJsonSchema", "args", "response", "metadata", "client_metadata"),
)
"""Fields whose content is the program's own, and means nothing to the provider."""
_HOSTED = re.compile(r"web_(search|fetch)|code_(execution|interpreter)|file_search|mcp|advisor")
_ADDRESS = re.compile(r"ur[li]$", re.IGNORECASE)
_FILE = ("file_data", "file_id")
"""Some gateways take an address for either."""


def objection(body: Json, dialect: Dialect, allowed: Collection[str]) -> str | None:
    """Why this request may not pass, as the end of a sentence. ``allowed`` are further fields."""
    for name, value in body.items():
        if value is not None and name not in dialect.fields and name not in allowed:
            return f"the field {name}, which is not in the agent file's allow_fields"
    for name, value in _fields({name: value for name, value in body.items() if name not in allowed}):
        if name == "tools" and value:
            for tool in value if isinstance(value, list) else [value]:
                if not (isinstance(tool, dict) and dialect.is_local(tool)):
                    kind = tool.get("type") or ", ".join(tool) if isinstance(tool, dict) else tool
                    return f"the tool {kind}, which the provider would run"
        elif name == "type" and isinstance(value, str) and _HOSTED.match(value):
            return f"the tool {value}, which the provider would run"
        elif isinstance(value, str) and _is_address(name, value):
            return f"an address in {name}, which the provider would fetch"
    return None


def _is_address(name: str, value: str) -> bool:
    return not value.startswith("data:") and bool(_ADDRESS.search(name) or (name in _FILE and ":" in value))


def _fields(value: object) -> Iterator[tuple[str, object]]:
    """At any depth, since tools can also be declared in the middle of a conversation."""
    if isinstance(value, list):
        for entry in value:
            yield from _fields(entry)
    elif isinstance(value, dict):
        for name, inner in value.items():
            if name not in _OPAQUE and not (
                name in ("input", "arguments") and isinstance(inner, dict) and "type" in value
            ):
                yield name, inner
                yield from _fields(inner)
