"""Declaring a tool, and checking the arguments that an agent gives it."""

from collections.abc import Callable, Mapping, Sequence

from pytest_dsbench.core.errors import ToolError
from pytest_dsbench.core.records import Submission, Tool

_JSON_TYPES: Mapping[str, type] = {"string": str, "integer": int, "boolean": bool}


def checked_arguments(tool: Tool, arguments: Mapping[str, object]) -> dict[str, object]:
    """The arguments as the tool takes them, or a ``ToolError``."""
    properties = tool.parameters["properties"]
    # Models write null for an optional argument that they do not use.
    given = {name: value for name, value in arguments.items() if value is not None}
    if unknown := sorted(given.keys() - properties.keys()):
        raise ToolError(f"{tool.name} has no argument {unknown[0]!r}; it takes {', '.join(properties)}")
    if missing := [name for name in tool.parameters["required"] if name not in given]:
        raise ToolError(f"{tool.name} needs the argument {missing[0]!r}")
    for name, value in given.items():
        kind = properties[name]["type"]
        if kind == "string" and type(value) in (int, float):
            given[name] = str(value)
        elif not isinstance(value, _JSON_TYPES[kind]) or (kind == "integer" and isinstance(value, bool)):
            raise ToolError(f"the argument {name!r} of {tool.name} must be of type {kind}")
    return given


def is_path(final: Tool) -> bool:
    """Whether a final tool takes the path of a file, and not the answer itself."""
    return "path" in final.parameters["required"][0]


def tool(
    name: str,
    description: str,
    run: Callable[..., str | Submission],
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
