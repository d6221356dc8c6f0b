"""OpenAI's Chat Completions and Responses APIs, which Azure and most other servers speak too."""

import os
import re
from base64 import b64encode
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from hashlib import sha256
from itertools import zip_longest
from typing import ClassVar
from urllib.parse import quote

from pytest_dsbench.core.records import Image, Tool, Usage
from pytest_dsbench.providers.config import CAPS, SAMPLING, ModelConfig
from pytest_dsbench.providers.dialects import CACHE_MARK, Billing, Conversation, Json, Reply, ToolResult, read_calls
from pytest_dsbench.providers.endpoint import Access, Endpoint, Route
from pytest_dsbench.providers.errors import finish_reason
from pytest_dsbench.providers.fields import count, dollars, present, text_of

_SHARED_FIELDS = (
    *("model", "stream", "stream_options", "tools", "tool_choice", "parallel_tool_calls", "temperature", "top_p"),
    *("top_logprobs", "reasoning", "store", "metadata", "user", "safety_identifier", "service_tier"),
    *("prompt_cache_key", "prompt_cache_retention", "prompt_cache_options"),
)
_REASONING = ("reasoning_content", "reasoning", "reasoning_details")
_IN_PIECES = ("content", "refusal", "reasoning_content", "reasoning", "arguments", "text", "summary")


class ChatCompletions:
    fields: Collection[str] = (
        *_SHARED_FIELDS,
        *("messages", *CAPS, *SAMPLING, "n", "logprobs", "logit_bias", "response_format", "reasoning_effort"),
        *("verbosity", "top_k", "min_p", "repetition_penalty", "chat_template_kwargs", "thinking"),
    )

    def parameters(self, config: ModelConfig, cap: int | None, refused: Collection[str]) -> Json:
        chosen = _sampling(config) | {"reasoning_effort": config.reasoning_effort, CACHE_MARK: _cache_mark(config)}
        # Ollama ignores the newer name without a word, so the older one goes with it until it is refused.
        chosen |= {CAPS[1]: cap if config.max_completion_tokens or CAPS[0] in refused else None, CAPS[0]: cap}
        if config.stream and not {"stream", "stream_options"} & {*refused}:  # Without the second, there is no usage.
            chosen |= {"stream": True, "stream_options": {"include_usage": True}}
        return chosen

    def body(self, conversation: Conversation, parameters: Json) -> Json:
        parameters, messages = _opening(conversation, parameters, "text", [*map(_chat_picture, conversation.images)])
        # A tool's message holds only text, and none but tools' may come between a reply's calls and their results.
        shown: list[Json] = []
        entries = conversation.entries()
        for entry, following in zip_longest(entries, entries[1:]):
            if isinstance(entry, Reply):
                messages += entry.items
            elif entry.call_id:
                messages.append({"role": "tool", "tool_call_id": entry.call_id, "content": entry.text})
                for image in entry.images:
                    shown += [{"type": "text", "text": f"The tool shows {image.name}:"}, _chat_picture(image)]
                if shown and not (isinstance(following, ToolResult) and following.call_id):
                    messages.append({"role": "user", "content": shown})
                    shown = []
            else:
                messages.append({"role": "user", "content": _content(entry, "text", _chat_picture)})
        tools = [{"type": "function", "function": _declaration(tool)} for tool in conversation.tools]
        return {**parameters, "messages": messages, **({"tools": tools} if tools else {})}

    def gather(self, events: Sequence[Json]) -> Json | None:
        whole: Json = {}
        message: Json = {}
        ending: Json = {}
        for event in events:
            whole |= {name: event[name] for name in ("model", "usage", "service_tier") if event.get(name)}
            for choice in event.get("choices") or ():
                if not choice.get("index"):
                    delta = choice.get("delta") or {}
                    # Mistral's content is now text, and now a list of parts.
                    _extend(message, delta | {"content": text_of(delta.get("content"), "text")})
                    ending |= {name: value for name, value in choice.items() if "finish_reason" in name and value}
        return {**whole, "choices": [{"message": message, **ending}]} if ending else None

    def read(self, body: Json) -> Reply:
        choice = body["choices"][0]
        finish = text_of(choice.get("finish_reason"))
        # OpenRouter has its provider's word too.
        known = finish_reason(text_of(choice.get("native_finish_reason"))) or finish_reason(finish)
        message = choice.get("message") or {} if known else choice["message"]
        text = text_of(message.get("content"), "text") or text_of(message.get("refusal"))
        given = message.get("tool_calls") or []
        calls = list(read_calls([_call(entry.get("id"), entry["function"]) for entry in given]))
        item: Json = {"role": "assistant", "content": text if text.strip() else None if calls else "(no reply)"}
        # Some servers need their reasoning, or its signature, back as it came.
        item |= {name: message[name] for name in _REASONING if message.get(name) is not None}
        if calls:
            item["tool_calls"] = [
                {"id": call.id, "type": "function", "function": call.echo()}
                | present({"extra_content": entry.get("extra_content")})
                for call, entry in zip(calls, given, strict=True)
            ]
        reasoning = text_of(message.get("reasoning_content") or message.get("reasoning"), "text")
        usage = _usage(body.get("usage"), "prompt", "completion")
        model = text_of(body.get("model"))
        return Reply(text, reasoning, calls, known or finish, usage, model, [item], _billing(body, "prompt"))

    def results(self, body: Json) -> list[ToolResult]:
        given = [message for message in body["messages"] if message.get("role") == "tool"]
        return [ToolResult(message["tool_call_id"], text_of(message["content"], "text")) for message in given]

    def is_local(self, tool: Json) -> bool:
        return tool.get("type") in ("function", "custom")


class Responses:
    fields: Collection[str] = (
        *_SHARED_FIELDS,
        *("input", "instructions", "include", "text", "max_output_tokens", "max_tool_calls", "truncation"),
        *("previous_response_id", "context_management", "client_metadata"),
    )

    def parameters(self, config: ModelConfig, cap: int | None, refused: Collection[str]) -> Json:
        reasoning = present({"effort": config.reasoning_effort, "summary": config.reasoning_summary})
        chosen = _sampling(config) | {"reasoning": reasoning or None, "stop": None, "store": False}
        chosen[CACHE_MARK] = _cache_mark(config)
        return chosen | {"include": ["reasoning.encrypted_content"], CAPS[2]: cap, "stream": config.stream or None}

    def body(self, conversation: Conversation, parameters: Json) -> Json:
        pictures = [_input_picture(image) for image in conversation.images]
        parameters, items = _opening(conversation, parameters, "input_text", pictures)
        for entry in conversation.entries():
            if isinstance(entry, Reply):
                items += entry.items
                continue
            content = _content(entry, "input_text", _input_picture)
            if entry.call_id:
                items.append({"type": "function_call_output", "call_id": entry.call_id, "output": content})
            else:
                items.append({"role": "user", "content": content})
        tools = [{"type": "function", **_declaration(tool), "strict": False} for tool in conversation.tools]
        return {**parameters, "input": items, **({"tools": tools} if tools else {})}

    def gather(self, events: Sequence[Json]) -> Json | None:
        items = [event["item"] for event in events if event.get("type") == "response.output_item.done"]
        for event in events:
            if event.get("type") in ("response.completed", "response.incomplete", "response.failed"):
                return {**event["response"], "output": event["response"].get("output") or items}
        return None

    def read(self, body: Json) -> Reply:
        items = [dict(item) for item in body["output"]]
        given = [item for item in items if item["type"].endswith("_call")]
        calls = list(read_calls([_call(item.get("call_id"), {"name": item["type"], **item}) for item in given]))
        for call, item in zip(calls, given, strict=True):
            item.update(call.echo(), call_id=call.id)
        said = [item for item in items if item["type"] == "message" and item.get("phase") != "commentary"]
        thought = [item.get("summary") or item.get("content") for item in items if item["type"] == "reasoning"]
        text = "\n".join(text_of(item.get("content"), "output_text", "refusal") for item in said)
        reasoning = "\n".join(text_of(parts, "summary_text", "reasoning_text") for parts in thought)
        finish = "tool_calls" if calls else "stop"
        if body.get("status") == "incomplete":
            reason = (body.get("incomplete_details") or {}).get("reason")
            finish = "content_filter" if reason == "content_filter" else "length"
        elif body.get("status") not in (None, "completed"):
            finish = "error"
        while items and items[-1]["type"] == "reasoning":  # It may only be repeated with what followed it.
            items.pop()
        usage = _usage(body.get("usage"), "input", "output")
        return Reply(text, reasoning, calls, finish, usage, text_of(body.get("model")), items, _billing(body, "input"))

    def results(self, body: Json) -> list[ToolResult]:
        given = [item for item in body["input"] if isinstance(item, dict) and item.get("type", "").endswith("_output")]
        return [ToolResult(item.get("call_id", ""), text_of(item.get("output"), "input_text")) for item in given]

    def is_local(self, tool: Json) -> bool:
        if tool.get("type") == "shell":
            return (tool.get("environment") or {}).get("type") in (None, "local")
        return tool.get("type") in ("function", "custom", "namespace", "local_shell", "apply_patch", "tool_search")


_ROUTES = {
    "chat": Route(ChatCompletions(), "/chat/completions", usage_on_demand=True),
    "responses": Route(Responses(), "/responses"),
}


class OpenAIEndpoint(Endpoint):
    url_variable = "OPENAI_BASE_URL"
    key_variables = ("OPENAI_API_KEY",)
    hosted = "https://api.openai.com/v1"
    tail = "/chat/completions|/responses"
    header_variables: ClassVar = {
        "openai-organization": "OPENAI_ORG_ID",
        "openai-project": "OPENAI_PROJECT_ID",
        "": "OPENAI_CUSTOM_HEADERS",
    }

    @property
    def own_route(self) -> Route:
        return _ROUTES[self._config.api]

    def route(self, path: str) -> Route | None:
        return next((route for route in _ROUTES.values() if path == f"/v1{route.path}"), None)

    def variables(self, root: str, key: str) -> dict[str, str]:
        return {"OPENAI_BASE_URL": f"{root}/v1", "OPENAI_API_BASE": f"{root}/v1", "OPENAI_API_KEY": key}

    def _signed(self, access: Access, route: Route) -> Access:
        headers = {"authorization": f"Bearer {access.key}", **access.headers}
        return replace(access, url=access.url + route.path, headers=headers)


class AzureEndpoint(OpenAIEndpoint):
    url_variable = "AZURE_OPENAI_ENDPOINT"
    key_variables = ("AZURE_OPENAI_API_KEY",)
    hosted = ""
    header_variables: ClassVar = {}
    own_domains = ("openai.azure.com", "cognitiveservices.azure.com", "services.ai.azure.com")
    tail = "(/openai(/v1)?)?(/chat/completions|/responses)?"

    @property
    def _version(self) -> str | None:
        return self._config.api_version or os.environ.get("OPENAI_API_VERSION")

    def _signed(self, access: Access, route: Route) -> Access:
        if not self._version:
            return super()._signed(replace(access, url=f"{access.url}/openai/v1"), route)
        deployment = f"/deployments/{quote(self._config.model)}" if route is _ROUTES["chat"] else ""
        query, headers = {**access.query, "api-version": self._version}, {"api-key": access.key, **access.headers}
        return replace(access, url=f"{access.url}/openai{deployment}{route.path}", query=query, headers=headers)


def _sampling(config: ModelConfig) -> Json:
    return {name: getattr(config, name) for name in SAMPLING} | {"temperature": config.sent_temperature}


def _extend(whole: Json, delta: Json) -> None:
    """Add one chunk to a streamed message. Texts come in pieces, and a list's entries by their index."""
    for name, value in delta.items():
        if name in _IN_PIECES and isinstance(value, str):
            whole[name] = (whole.get(name) or "") + value
        elif isinstance(value, dict):
            _extend(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            entries = whole[name] = whole.get(name) or []
            for part in value:
                known = next((entry for entry in reversed(entries) if _continues(entry, part)), None)
                if known is None:
                    entries.append(known := {})
                _extend(known, part)
        elif value is not None and not whole.get(name):
            whole[name] = value


def _continues(entry: Json, part: Json) -> bool:
    """Some servers give every call the index 0, or none, and only their ids tell them apart."""
    differs = any(part.get(name) and entry.get(name) and part[name] != entry[name] for name in ("id", "type"))
    return part.get("index") == entry.get("index") and not differs


def _cache_mark(config: ModelConfig) -> Json | None:
    """For models that cache only at marked blocks. Others cache any prefix, and their servers may refuse a mark."""
    if not config.prompt_caching:
        return None
    names = f"{config.model} {config.priced_as or ''}".lower()
    if "claude" in names:  # Gateways pass Anthropic's mark on.
        return {"cache_control": {"type": "ephemeral"}}
    version = re.search(r"gpt-(\d)(?:\.(\d+))?\b", names)
    is_recent = version is not None and (int(version[1]), int(version[2] or 0)) >= (5, 6)
    if is_recent or "prompt_caching" in config.model_fields_set:
        return {CACHE_MARK: {"mode": "explicit"}}
    return None


def _opening(
    conversation: Conversation, parameters: Json, text_type: str, pictures: list[Json]
) -> tuple[Json, list[Json]]:
    """The request's top-level settings, and its first messages."""
    parameters = dict(parameters)
    mark = parameters.pop(CACHE_MARK, None)
    shared, rest = conversation.split_prompt()
    content: str | list[Json] = conversation.prompt
    if mark and shared:
        content = [*pictures, {"type": text_type, "text": shared, **mark}, {"type": text_type, "text": rest}]
        if CACHE_MARK in mark:  # Requests with the same key go to the machine that has their prefix.
            parameters.setdefault("prompt_cache_key", sha256(shared.encode(errors="replace")).hexdigest()[:32])
    elif pictures:
        content = [{"type": text_type, "text": conversation.prompt}, *pictures]
    system: list[Json] = [{"role": "system", "content": conversation.system}] if conversation.system else []
    return parameters, [*system, {"role": "user", "content": content}]


def _declaration(tool: Tool) -> Json:
    return {"name": tool.name, "description": tool.description, "parameters": tool.parameters}


def _content(result: ToolResult, text_type: str, picture: Callable[[Image], Json]) -> str | list[Json]:
    return [{"type": text_type, "text": result.text}, *map(picture, result.images)] if result.images else result.text


def _chat_picture(image: Image) -> Json:
    return {"type": "image_url", "image_url": {"url": _data_url(image)}}


def _input_picture(image: Image) -> Json:
    return {"type": "input_image", "image_url": _data_url(image), "detail": "auto"}


def _data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{b64encode(image.data).decode()}"


def _call(call_id: object, function: Json) -> tuple[object, object, object]:
    """A tool that is no function has free text, or an action, in place of arguments."""
    other = {name: function[name] for name in ("input", "action", "operation") if name in function}
    return call_id, function.get("name"), function.get("arguments") or other or ""


def _billing(body: Json, first: str) -> Billing:
    usage = body["usage"] if isinstance(body.get("usage"), dict) else {}
    cost = dollars(usage.get("cost"))
    if cost is not None and usage.get("is_byok"):
        # With the user's own key at the provider, OpenRouter's cost is only its fee.
        cost += dollars((usage.get("cost_details") or {}).get("upstream_inference_cost")) or 0
    written = count(usage, f"{first}_tokens_details", "cache_write_tokens") or 0
    return Billing(written, service_tier=text_of(body.get("service_tier")), cost=cost)


def _usage(usage: object, first: str, second: str) -> Usage:
    read, written = count(usage, f"{first}_tokens"), count(usage, f"{second}_tokens")
    if read == 0 and not written:  # No prompt is free: this server fills in zeros for what it does not count.
        return Usage()
    reasoning = count(usage, f"{second}_tokens_details", "reasoning_tokens")
    beside = (count(usage, "total_tokens") or 0) - read - written if read and written is not None else 0
    if written is not None and beside > 0 and reasoning in (None, 0, beside):
        written, reasoning = written + beside, beside  # This server counts reasoning apart, and bills it as output.
    return Usage(read, count(usage, f"{first}_tokens_details", "cached_tokens"), written, reasoning)
