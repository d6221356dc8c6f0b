"""Declaring a tool, and checking the arguments that an agent gives it."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytest_dsbench.core.errors import ToolError
from pytest_dsbench.core.records import Submission, Tool, ToolOutput

_JSON_TYPES: Mapping[str, Any] = {
    "string": str,
    "integer": int,
    "number": int | float,
    "boolean": bool,
    "array": list,
    "object": dict,
}


def checked_arguments(tool: Tool, arguments: Mapping[str, object]) -> dict[str, object]:
    """The arguments as the tool takes them, or a ``ToolError``."""
    properties = tool.parameters.get("properties", {})
    # Models write null for an optional argument that they do not use.
    given = {name: value for name, value in arguments.items() if value is not None}
    if unknown := sorted(given.keys() - properties.keys()):
        raise ToolError(f"{tool.name} has no argument {unknown[0]!r}; it takes {', '.join(properties)}")
    if missing := [name for name in tool.parameters.get("required", ()) if name not in given]:
        raise ToolError(f"{tool.name} needs the argument {missing[0]!r}")
    for name, value in given.items():
        declared = properties[name].get("type", [])
        kinds = [kind for kind in ([declared] if isinstance(declared, str) else declared) if kind in _JSON_TYPES]
        try:
            given[name] = _converted(value, kinds) if kinds else value
        except ValueError:
            raise ToolError(f"the argument {name!r} of {tool.name} must be of type {' or '.join(kinds)}") from None
    return given


def _converted(value: object, kinds: Sequence[str]) -> object:
    """Models give numbers for text, and in calls that they spell as XML, every value is text."""
    if isinstance(value, bool) and "boolean" not in kinds:
        raise ValueError
    if any(isinstance(value, _JSON_TYPES[kind]) for kind in kinds):
        return value
    from pydantic import ConfigDict, TypeAdapter

    config = ConfigDict(coerce_numbers_to_str=True, allow_inf_nan=False)
    for kind in kinds:
        adapter: TypeAdapter[object] = TypeAdapter(_JSON_TYPES[kind], config=config)
        with suppress(ValueError):
            is_json = isinstance(value, str) and kind in ("array", "object")
            return adapter.validate_json(str(value)) if is_json else adapter.validate_python(value)
    raise ValueError


def is_path(final: Tool) -> bool:
    """Whether a final tool takes the path of a file, and not the answer itself."""
    return "path" in final.parameters["required"][0]


def tool(
    name: str,
    description: str,
    run: Callable[..., str | ToolOutput | Submission],
    *,
    final: bool = False,
    optional: Sequence[str] = (),
    **arguments: tuple[str, str],
) -> Tool:
    """Declare a tool. Each argument is a pair of JSON type and description."""
    schema = {
        "type": "object",
        "properties": {key: {"type": kind, "description": text} for key, (kind, text) in arguments.items()},
        "required": [key for key in arguments if key not in optional],
        "additionalProperties": False,
    }
    return Tool(name, description, schema, run, final)
