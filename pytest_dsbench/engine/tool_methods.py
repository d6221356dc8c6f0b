"""Turns a declared tool into a method, from whose signature and docstring transformers reads the schema back."""

import keyword
from collections.abc import Awaitable, Callable, Mapping
from inspect import Parameter, Signature
from typing import Any, Literal

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.engine.rollouts import Json

_TYPES = {"string": str, "integer": int, "number": float, "boolean": bool, "array": list, "object": dict}


def method_for(tool: Json, call: Callable[[Any, str, Mapping[str, object]], Awaitable[str]]) -> Callable[..., Any]:
    """It takes any arguments, so that the episode sees a malformed call too, and counts it as a turn."""
    name, properties = tool["name"], tool["parameters"].get("properties", {})
    unfit = [word for word in properties if not word.isidentifier() or keyword.iskeyword(word) or word == "self"]
    if name.startswith("_") or name in ("reset", "get_reward"):
        unfit.append(name)
    if unfit:
        raise SettingsError(f"TRL cannot offer the tool {name}, because of the name {unfit[0]!r}. Rename that.")

    async def method(self: object, /, **arguments: object) -> str:
        return await call(self, name, arguments)

    hints = {key: _type_of(schema) for key, schema in properties.items()}
    parameters = [Parameter("self", Parameter.POSITIONAL_ONLY)]
    lines = [tool["description"] or name, "", "Args:"] if properties else [tool["description"] or name]
    for key, schema in properties.items():
        default = Parameter.empty if key in tool["parameters"].get("required", ()) else None
        parameters.append(Parameter(key, Parameter.KEYWORD_ONLY, default=default, annotation=hints[key]))
        lines.append(f"    {key}: {' '.join(schema.get('description', '').split()) or key}")
    method.__name__ = method.__qualname__ = name
    # inspect.getdoc takes the common indentation off all lines but the first, and "Args:" keeps that at none.
    method.__doc__, method.__annotations__ = "\n".join(lines), hints
    method.__signature__ = Signature(parameters)  # type: ignore[attr-defined]
    return method


def merged(offered: Json, other: Json) -> Json:
    """One declaration that allows the arguments of both."""
    first, second = offered["parameters"], other["parameters"]
    properties = dict(first.get("properties", {}))
    for key, schema in second.get("properties", {}).items():
        properties.setdefault(key, schema)
    required = [key for key in first.get("required", ()) if key in second.get("required", ())]
    return {**offered, "parameters": {**first, "properties": properties, "required": required}}


def _type_of(schema: Mapping[str, Any]) -> Any:
    if "enum" in schema:
        return Literal[tuple(schema["enum"])]
    declared = schema.get("type", [])
    kinds = [kind for kind in ([declared] if isinstance(declared, str) else declared) if kind in _TYPES]
    if kinds[:1] == ["array"] and "items" in schema:
        return list[_type_of(schema["items"])]  # type: ignore[misc]
    return _TYPES[kinds[0]] if kinds else str
