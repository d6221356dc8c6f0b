"""Anthropic's Messages API."""

from base64 import b64encode
from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import ClassVar

from pytest_dsbench.core.records import Image, Usage
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import (
    CACHE_MARK,
    THINKING_OFF,
    Billing,
    Conversation,
    Json,
    Reply,
    ToolResult,
    read_calls,
)
from pytest_dsbench.providers.endpoint import Access, Endpoint, Route
from pytest_dsbench.providers.errors import finish_reason
from pytest_dsbench.providers.fields import count, dollars, present, text_of

DEFAULT_MAX_TOKENS = 32_000
"""The API demands a limit, and every model since Claude 3.7 takes this one."""
_AFTER_THINKING = 8192
_FINISH = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}
_DELTAS = {
    "text_delta": "text",
    "thinking_delta": "thinking",
    "signature_delta": "signature",
    "input_json_delta": "partial_json",
}
_LOCAL_TOOLS = ("custom", "bash_", "text_editor_", "memory_", "tool_search_tool_")


class Messages:
    fields: Collection[str] = (
        *("model", "messages", "system", "max_tokens", "stream", "tools", "tool_choice", "metadata", "thinking"),
        *("temperature", "top_p", "top_k", "stop_sequences", "output_config", "output_format", "cache_control"),
        *("context_management", "service_tier", "diagnostics"),
    )

    def parameters(self, config: ModelConfig, cap: int | None, refused: Collection[str]) -> Json:
        thinking: Json | None = None
        if config.thinking is True:
            thinking = {"type": "adaptive"}
        elif config.thinking:
            thinking = {"type": "enabled", "budget_tokens": config.thinking}
        elif config.thinking is not None:
            thinking = {"type": "between_tools" if THINKING_OFF in refused else "disabled"}
        # One completion would pay for writing its question to the cache, and never read it.
        caches = config.prompt_caching and (config.mode == "tools" or "prompt_caching" in config.model_fields_set)
        return {
            "max_tokens": cap or max(DEFAULT_MAX_TOKENS, (config.thinking or 0) + _AFTER_THINKING),
            "temperature": config.sent_temperature,
            "top_p": config.top_p,
            "stop_sequences": config.stop,
            "thinking": thinking,
            "output_config": {"effort": config.reasoning_effort} if config.reasoning_effort else None,
            "cache_control": {"type": "ephemeral"} if caches else None,
            CACHE_MARK: {"cache_control": {"type": "ephemeral"}} if config.prompt_caching else None,
            "stream": config.stream or None,
        }

    def body(self, conversation: Conversation, parameters: Json) -> Json:
        parameters = dict(parameters)
        mark = parameters.pop(CACHE_MARK, None)
        if mark and parameters.get("cache_control"):
            # The user may have chosen a longer life, which must not follow a shorter one.
            mark = {"cache_control": parameters["cache_control"]}
        shared, rest = conversation.split_prompt()
        texts = [_text(shared) | mark, _text(rest)] if mark and shared else [_text(conversation.prompt)]
        messages: list[Json] = [{"role": "user", "content": [*map(_picture, conversation.images), *texts]}]
        for entry in conversation.entries():
            if isinstance(entry, Reply):
                messages.append({"role": "assistant", "content": list(entry.items)})
                continue
            if messages[-1]["role"] != "user":  # The results of one reply's calls must come in one message.
                messages.append({"role": "user", "content": []})
            messages[-1]["content"].extend([_result(entry)] if entry.call_id else _blocks(entry))
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": tool.parameters}
            for tool in conversation.tools
        ]
        return parameters | present(
            {"system": conversation.system or None, "messages": messages, "tools": tools or None}
        )

    def gather(self, events: Sequence[Json]) -> Json | None:
        message: Json = {}
        blocks: dict[int, Json] = {}
        for event in events:
            kind = event.get("type")
            if kind == "message_start":
                message = event["message"]
            elif kind == "content_block_start":
                blocks[event["index"]] = event["content_block"]
            elif kind == "content_block_delta" and (name := _DELTAS.get(event["delta"]["type"])):
                block = blocks[event["index"]]
                block[name] = (block.get(name) or "") + event["delta"][name]
            elif kind == "message_delta":  # Its counts are totals so far.
                message |= {**event["delta"], "usage": (message.get("usage") or {}) | present(event.get("usage") or {})}
            elif kind == "message_stop":
                return {**message, "content": list(blocks.values())}
        return None

    def read(self, body: Json) -> Reply:
        # Thinking must go back unchanged, with its signature. Empty text is refused.
        blocks = [dict(block) for block in body["content"] if block["type"] != "text" or block["text"].strip()]
        given = [block for block in blocks if block["type"] == "tool_use"]
        calls = list(read_calls([(b.get("id"), b["name"], b.pop("partial_json", "") or b["input"]) for b in given]))
        for call, block in zip(calls, given, strict=True):
            block.update(id=call.id, input=call.parsed() or {})
        text = text_of(blocks, "text")
        reasoning = "\n".join(block["thinking"] for block in blocks if block["type"] == "thinking")
        if not (text or calls):
            blocks.append(_text("(no reply)"))
        said = text_of(body.get("stop_reason"))
        finish = finish_reason(said) or _FINISH.get(said, said)
        usage, billing = _usage(body["usage"] if isinstance(body.get("usage"), dict) else {})
        return Reply(text, reasoning, calls, finish, usage, text_of(body.get("model")), blocks, billing)

    def results(self, body: Json) -> list[ToolResult]:
        blocks = [b for message in body["messages"] if isinstance(message["content"], list) for b in message["content"]]
        given = [block for block in blocks if block["type"] == "tool_result"]
        return [ToolResult(block["tool_use_id"], text_of(block.get("content"), "text")) for block in given]

    def is_local(self, tool: Json) -> bool:
        return str(tool.get("type") or "custom").startswith(_LOCAL_TOOLS)


_ROUTE = Route(Messages(), "/v1/messages")


class AnthropicEndpoint(Endpoint):
    url_variable = "ANTHROPIC_BASE_URL"
    key_variables = ("ANTHROPIC_API_KEY",)
    hosted = "https://api.anthropic.com"
    tail = "/v1(/messages)?"
    models_path = "/v1/models"
    header_variables: ClassVar = {"": "ANTHROPIC_CUSTOM_HEADERS"}

    @property
    def own_route(self) -> Route:
        return _ROUTE

    def route(self, path: str) -> Route | None:
        return _ROUTE if path == _ROUTE.path else None

    def variables(self, root: str, key: str) -> dict[str, str]:
        return {"ANTHROPIC_BASE_URL": root, "ANTHROPIC_API_BASE": root, "ANTHROPIC_API_KEY": key}

    def _signed(self, access: Access, route: Route) -> Access:
        headers = {"x-api-key": access.key, "anthropic-version": "2023-06-01", **access.headers}
        return replace(access, url=access.url + route.path, headers=headers)


def _usage(usage: Json) -> tuple[Usage, Billing]:
    # Compaction and advisors are billed, but are not in the top-level counts.
    apart = [step for step in usage.get("iterations") or () if step.get("type") not in ("message", "fallback_message")]

    def total(*path: str) -> int:
        return sum(count(step, *path) or 0 for step in (usage, *apart))

    cached, written = total("cache_read_input_tokens"), total("cache_creation_input_tokens")
    counts = Usage(
        None if count(usage, "input_tokens") is None else total("input_tokens") + cached + written,
        cached,
        None if count(usage, "output_tokens") is None else total("output_tokens"),
        count(usage, "output_tokens_details", "thinking_tokens"),
    )
    for_an_hour = total("cache_creation", "ephemeral_1h_input_tokens")
    tier, speed = text_of(usage.get("service_tier")), text_of(usage.get("speed"))
    return counts, Billing(written, for_an_hour, tier, speed, dollars(usage.get("cost")))


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _result(result: ToolResult) -> Json:
    content = _blocks(result) if result.images else result.text
    return {"type": "tool_result", "tool_use_id": result.call_id, "content": content}


def _blocks(result: ToolResult) -> list[Json]:
    return [_text(result.text), *map(_picture, result.images)]


def _picture(image: Image) -> Json:
    source = {"type": "base64", "media_type": image.media_type, "data": b64encode(image.data).decode()}
    return {"type": "image", "source": source}
