"""A conversation, and how Chat Completions and the Responses API each spell it."""

import json
import secrets
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pytest_dsbench.core.records import Image, Tool, Usage

Json = dict[str, Any]


@dataclass(frozen=True)
class Call:
    id: str
    name: str
    arguments: str
    """As the model wrote them."""

    def parsed(self) -> Json | None:
        """``None`` unless the arguments are one JSON object."""
        try:
            # Small models put real line breaks in strings, and mean them.
            value = json.loads(self.arguments.strip() or "{}", strict=False)
            json.dumps(value, allow_nan=False)
        except (ValueError, RecursionError):
            return None
        return value if isinstance(value, dict) else None

    def echo(self) -> Json:
        """Servers parse the history, and refuse all of it for one malformed call."""
        return {"name": self.name or "unnamed", "arguments": json.dumps(self.parsed() or {}, ensure_ascii=False)}


@dataclass(frozen=True)
class Reply:
    text: str = ""
    reasoning: str = ""
    calls: Sequence[Call] = ()
    finish_reason: str = ""
    usage: Usage = field(default_factory=Usage)
    model: str = ""
    items: Sequence[Json] = ()
    """The reply as the next request must repeat it."""


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str


@dataclass
class Conversation:
    system: str
    prompt: str
    images: Sequence[Image] = ()
    tools: Sequence[Tool] = ()
    history: list[Reply | ToolResult | str] = field(default_factory=list)
    """Text is a further message from the user."""


class ChatCompletions:
    def body(self, talk: Conversation) -> Json:
        pictures = [{"type": "image_url", "image_url": {"url": _data_url(image)}} for image in talk.images]
        messages = _opening(talk, "text", pictures)
        for entry in talk.history:
            if isinstance(entry, ToolResult):
                messages.append({"role": "tool", "tool_call_id": entry.call_id, "content": entry.text})
            else:
                messages += entry.items if isinstance(entry, Reply) else [{"role": "user", "content": entry}]
        tools = [{"type": "function", "function": _declaration(tool)} for tool in talk.tools]
        return {"messages": messages, **({"tools": tools} if tools else {})}

    def read(self, body: Json) -> Reply:
        choice = body["choices"][0]
        message = choice["message"]
        text = _text(message.get("content"), "text") or _text(message.get("refusal"))
        given = message.get("tool_calls") or []
        calls = list(_calls([(entry.get("id"), entry["function"]) for entry in given]))
        item: Json = {"role": "assistant", "content": text if text.strip() else None if calls else "(no reply)"}
        if calls:
            # Some servers need their reasoning, or its signature, back while a tool call is open.
            item |= _only(message, "reasoning_content", "reasoning_details")
            item["tool_calls"] = [
                {"id": call.id, "type": "function", "function": call.echo(), **_only(entry, "extra_content")}
                for call, entry in zip(calls, given, strict=True)
            ]
        reasoning = _text(message.get("reasoning_content") or message.get("reasoning"), "text")
        usage = _usage(body.get("usage"), "prompt", "completion")
        return Reply(
            text, reasoning, calls, _text(choice.get("finish_reason")), usage, _text(body.get("model")), [item]
        )


class Responses:
    def body(self, talk: Conversation) -> Json:
        pictures = [{"type": "input_image", "image_url": _data_url(image), "detail": "auto"} for image in talk.images]
        items = _opening(talk, "input_text", pictures)
        for entry in talk.history:
            if isinstance(entry, ToolResult):
                items.append({"type": "function_call_output", "call_id": entry.call_id, "output": entry.text})
            else:
                items += entry.items if isinstance(entry, Reply) else [{"role": "user", "content": entry}]
        tools = [{"type": "function", **_declaration(tool), "strict": False} for tool in talk.tools]
        return {"input": items, **({"tools": tools} if tools else {})}

    def read(self, body: Json) -> Reply:
        items = [dict(item) for item in body["output"]]
        given = [item for item in items if item["type"] == "function_call"]
        calls = list(_calls([(item.get("call_id"), item) for item in given]))
        for call, item in zip(calls, given, strict=True):
            item.update(call.echo(), call_id=call.id)
        said = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
        thought = [item.get("summary") or item.get("content") for item in items if item["type"] == "reasoning"]
        text = "\n".join(_text(item.get("content"), "output_text", "refusal") for item in said)
        reasoning = "\n".join(_text(parts, "summary_text", "reasoning_text") for parts in thought)
        finish = "tool_calls" if calls else "stop"
        if body.get("status") == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason")
            finish = "content_filter" if reason == "content_filter" else "length"
        elif body.get("status") not in (None, "completed"):
            finish = "error"
        while items and items[-1]["type"] == "reasoning":  # It may only be repeated with what followed it.
            items.pop()
        usage = _usage(body.get("usage"), "input", "output")
        return Reply(text, reasoning, calls, finish, usage, _text(body.get("model")), items)


def _opening(talk: Conversation, text_type: str, pictures: list[Json]) -> list[Json]:
    content = [{"type": text_type, "text": talk.prompt}, *pictures] if pictures else talk.prompt
    system: list[Json] = [{"role": "system", "content": talk.system}] if talk.system else []
    return [*system, {"role": "user", "content": content}]


def _declaration(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"


def _only(source: Json, *keys: str) -> Json:
    return {key: source[key] for key in keys if source.get(key)}


def _text(content: object, *kinds: str) -> str:
    """Of a string, or of the parts of these kinds in a list."""
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("refusal") or "" for part in content if part["type"] in kinds)
    return content if isinstance(content, str) else ""


def _calls(given: Sequence[tuple[object, Json]]) -> Iterator[Call]:
    seen = {""}
    for raw_id, function in given:
        call_id = secrets.token_hex(5)[:9] if _text(raw_id) in seen else _text(raw_id)
        seen.add(call_id)
        arguments = function.get("arguments") or ""
        raw = arguments if isinstance(arguments, str) else json.dumps(arguments)
        yield Call(call_id, _text(function.get("name")), raw)


def _usage(usage: object, first: str, second: str) -> Usage:
    def count(*path: str) -> int | None:
        value = usage
        for key in path:
            value = value.get(key) if isinstance(value, Mapping) else None
        return value if type(value) is int and value >= 0 else None

    read, written = count(f"{first}_tokens"), count(f"{second}_tokens")
    if read == 0 and not written:  # No prompt is free: this server fills in zeros for what it does not count.
        return Usage()
    reasoning = count(f"{second}_tokens_details", "reasoning_tokens")
    if read and written is not None and reasoning and count("total_tokens") == read + written + reasoning:
        written += reasoning  # This server counts reasoning beside the output, and bills it as output.
    return Usage(read, count(f"{first}_tokens_details", "cached_tokens"), written, reasoning)
