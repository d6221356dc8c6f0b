"""Tool calls that arrive as plain text, from a server that has no parser for its model or takes no tools."""

import ast
import json
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice

from pytest_dsbench.core.records import Tool
from pytest_dsbench.providers.dialects import MALFORMED

Spelled = tuple[str, object]
"""A tool's name and its arguments."""

MOST_CALLS = 50
_DEEPSEEK_SEPARATOR = "<\uff5ctool\u2581sep\uff5c>"
_MARKER = re.compile(
    r"<(?:\w+:)?tool_calls?>|<\|?tool_call|<function(?:_calls?>|=)|\[TOOL_CALLS\]|<\|python_tag\|>|\bto=functions\."
    r"|<\uff5c(?:tool\u2581call|DSML)|<\|START_ACTION\|>|<\|open\|>tools|<\|tools_prefix\|>|```tool_(?:code|call)"
    r'|<invoke name=|"name": *"\w+",\s*"(?:arguments|parameters)":'
)
_OBJECT = re.compile(r'\{\s*"(?:name|tool_name|tool_call_id|arguments)"\s*:')
_NAME_THEN_OBJECT = re.compile(
    r"(?:\[TOOL_CALLS\](\w+)(?:\[CALL_ID\]\w+)?(?:\[ARGS\])?"  # Mistral
    r"|\bto=functions\.(\w+)[^{\n]{0,80}"  # gpt-oss
    r"|functions\.(\w+):\d+\s*<\|tool_call_argument_begin\|>"  # Kimi
    rf"|\uff5c>(\w+){_DEEPSEEK_SEPARATOR}|{_DEEPSEEK_SEPARATOR}(\w+)\s*```json"
    r"|<function=(\w+)>"  # Llama
    r")\s*(?=\{)"
)
_ELEMENTS = [
    (re.compile(call), re.compile(argument, re.DOTALL))
    for call, argument in (
        (r"<function=(\w+)>", r"<parameter=(\w+)>\n?(.*?)\n?</parameter>"),  # Qwen
        (r"<tool_call>(\w+)\s*(?=<arg_key>)", r"<arg_key>(\w+)</arg_key>\s*<arg_value>(.*?)</arg_value>"),  # GLM
        # MiniMax and DeepSeek
        (r'invoke name="(\w+)">', r'parameter name="(\w+)"[^>]{0,40}>(.*?)</(?:\uff5cDSML\uff5c)?parameter>'),
        (r"<\|tool_call>call:(\w+)(?=\{)", r'[{,]\s*(\w+):\s*(?:<\|"\|>(.*?)<\|"\|>|([\w.-]+))'),  # Gemma
    )
]
_AROUND_PYTHON = re.compile(r"<\|(?:python|tool_call)_(?:tag|start|end)\|>|```(?:tool_code|tool_call)|```\s*\Z")
_LONGEST_SEARCHED = 200_000
_decoder = json.JSONDecoder(strict=False)


def describe(tools: Sequence[Tool]) -> str:
    """For the system prompt, where the server takes no tools."""
    lines = [json.dumps({"name": t.name, "description": t.description, "parameters": t.parameters}) for t in tools]
    usage = '<tool_call>{"name": "TOOL", "arguments": {"ARGUMENT": "VALUE"}}</tool_call>'
    return "\n".join(["You have these tools:", *lines, f"To call one, write {usage} and wait for its result."])


def has_marker(text: str) -> bool:
    """Whether the text means to call a tool, also if no call can be read from it."""
    return bool(_MARKER.search(text))


def read(text: str, tools: Sequence[Tool]) -> list[Spelled]:
    """Without a marker, only a tool's own name makes a call: an answer may hold JSON too."""
    names, is_marked = {tool.name for tool in tools}, has_marker(text)
    for reader in (_in_elements, _after_names, _as_objects, _as_python):
        with suppress(*MALFORMED, SyntaxError, MemoryError):
            found = list(reader(text[:_LONGEST_SEARCHED]))
            if found and (all(name in names for name, _ in found) or (is_marked and "<" in text)):
                return found
    return []


def _in_elements(text: str) -> Iterator[Spelled]:
    for call, argument in _ELEMENTS:
        pieces = call.split(text, MOST_CALLS)
        for name, body in zip(pieces[1::2], pieces[2::2], strict=True):
            if pairs := argument.findall(body):
                yield name, {key: "".join(value) for key, *value in pairs}


def _after_names(text: str) -> Iterator[Spelled]:
    for found in islice(_NAME_THEN_OBJECT.finditer(text), MOST_CALLS):
        yield "".join(found.groups("")), _decoder.raw_decode(text, found.end())[0]


def _as_objects(text: str) -> Iterator[Spelled]:
    end = 0
    for found in islice(_OBJECT.finditer(text), MOST_CALLS):
        if found.start() >= end:
            call, end = _decoder.raw_decode(text, found.start())
            yield call.get("name") or call["tool_name"], call["arguments" if "arguments" in call else "parameters"]


def _as_python(text: str) -> Iterator[Spelled]:
    """``[bash(command="ls")]``, as Llama writes it."""
    source = _AROUND_PYTHON.sub("", text).strip()
    if not re.match(r"\[?\w+\(\w+=", source):
        return
    tree = ast.parse(source, mode="eval").body
    for call in tree.elts if isinstance(tree, ast.List) else [tree]:
        if isinstance(call, ast.Call):
            arguments = {keyword.arg: ast.literal_eval(keyword.value) for keyword in call.keywords}
            yield ast.unparse(call.func), json.dumps(arguments)
