"""Google's Gemini API. It caches prompts unasked."""

import json
import re
from base64 import b64encode
from collections.abc import Collection, Sequence
from dataclasses import replace
from urllib.parse import quote, unquote

from pytest_dsbench.core.records import Image, Usage
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Billing, Conversation, Json, Reply, ToolResult, read_calls
from pytest_dsbench.providers.endpoint import Access, Endpoint, Route
from pytest_dsbench.providers.errors import finish_reason
from pytest_dsbench.providers.fields import count, present, text_of

_GENERATION = (
    *("max_output_tokens", "temperature", "top_p", "stop_sequences", "seed"),
    *("frequency_penalty", "presence_penalty", "thinking_config"),
)
_BEFORE_GEMINI_3 = re.compile(r"gemini-[12]\b|gemma", re.IGNORECASE)
"""These take an image only beside a function's response, and later ones within it."""
_PATH = re.compile(r"/v1(?:beta|alpha)?/models/(.+):(generateContent|streamGenerateContent)")


class GenerateContent:
    fields: Collection[str] = (
        *("contents", "tools", "systemInstruction", "generationConfig", "toolConfig", "safetySettings"),
        *("system_instruction", "generation_config", "tool_config", "safety_settings"),
    )

    def parameters(self, config: ModelConfig, cap: int | None, refused: Collection[str]) -> Json:
        thinking: Json = {}
        if config.reasoning_effort:
            thinking = {"thinkingLevel": config.reasoning_effort.upper(), "includeThoughts": True}
        elif config.thinking is not None:
            budget = -1 if config.thinking is True else int(config.thinking)
            thinking = {"thinkingBudget": budget, "includeThoughts": bool(budget)}
        chosen = {name: getattr(config, name) for name in ("top_p", "seed", "frequency_penalty", "presence_penalty")}
        chosen |= {"max_output_tokens": cap, "temperature": config.sent_temperature, "stop_sequences": config.stop}
        return chosen | {"thinking_config": thinking or None}

    def body(self, conversation: Conversation, parameters: Json) -> Json:
        opening = [*map(_picture, conversation.images), {"text": conversation.prompt}]
        nests_images = not _BEFORE_GEMINI_3.search(parameters["model"])
        contents: list[Json] = [{"role": "user", "parts": opening}]
        asked: dict[str, Json] = {}
        for entry in conversation.entries():
            if isinstance(entry, Reply):
                contents.append({"role": "model", "parts": list(entry.items)})
                asked = {call.id: given for call, given in zip(entry.calls, _calls(entry.items), strict=True)}
                continue
            if contents[-1]["role"] != "user":  # The results of one reply's calls must come in one turn.
                contents.append({"role": "user", "parts": []})
            parts, pictures = contents[-1]["parts"], [_picture(image) for image in entry.images]
            if not entry.call_id:
                parts += [{"text": entry.text}, *pictures]
            elif nests_images:
                parts.append(_response(asked[entry.call_id], entry.text, pictures))
            else:
                parts += [_response(asked[entry.call_id], entry.text, []), *pictures]
                parts.sort(key=lambda part: "functionResponse" not in part)
        declared = [
            {"name": tool.name, "description": tool.description, "parametersJsonSchema": tool.parameters}
            for tool in conversation.tools
        ]
        generation = {_camel(name): value for name, value in parameters.items() if name in _GENERATION}
        body = {name: value for name, value in parameters.items() if name not in (*_GENERATION, "model")}
        body |= {"contents": contents, "generationConfig": generation | body.get("generationConfig", {})}
        body["systemInstruction"] = {"parts": [{"text": conversation.system}]} if conversation.system else None
        return present({**body, "tools": [{"functionDeclarations": declared}] if declared else None})

    def gather(self, events: Sequence[Json]) -> Json | None:
        whole: Json = {}
        parts: list[Json] = []
        finish = None
        for event in events:
            whole |= event  # Each has the usage so far.
            for candidate in event.get("candidates") or ():
                if not candidate.get("index"):
                    parts += (candidate.get("content") or {}).get("parts") or ()
                    finish = candidate.get("finishReason") or finish
        if not finish:
            return whole if _is_blocked(whole) else None
        return {**whole, "candidates": [{"content": {"parts": parts}, "finishReason": finish}]}

    def read(self, body: Json) -> Reply:
        usage, model = _usage(body.get("usageMetadata")), text_of(body.get("modelVersion"))
        if _is_blocked(body):
            return Reply(finish_reason="content_filter", usage=usage, model=model)
        candidate = body["candidates"][0]
        # A signature must go back in the part that it came in, even an empty one.
        parts = [part for part in (candidate.get("content") or {}).get("parts") or () if any(part.values())]
        text = "".join(part.get("text") or "" for part in parts if not part.get("thought"))
        reasoning = "".join(part.get("text") or "" for part in parts if part.get("thought"))
        calls = list(read_calls([(call.get("id"), call["name"], call.get("args") or {}) for call in _calls(parts)]))
        finish = "stop" if candidate["finishReason"] == "STOP" else finish_reason(candidate["finishReason"]) or "error"
        finish = "tool_calls" if calls and finish == "stop" else finish
        billing = Billing(service_tier=text_of((body.get("usageMetadata") or {}).get("serviceTier")).lower())
        return Reply(text, reasoning, calls, finish, usage, model, parts or [{"text": "(no reply)"}], billing)

    def results(self, body: Json) -> list[ToolResult]:
        results: list[ToolResult] = []
        for content in body["contents"]:
            if content.get("role") == "model":  # Without ids, only the latest can be told from those seen before.
                results = []
            for part in content["parts"]:
                if given := part.get("functionResponse") or part.get("function_response"):
                    output = given["response"].get("output")
                    text = output if isinstance(output, str) else json.dumps(given["response"])
                    results.append(ToolResult(given["name"], text))
        return results

    def is_local(self, tool: Json) -> bool:
        return present(tool).keys() <= {"functionDeclarations", "function_declarations"}


class GoogleEndpoint(Endpoint):
    url_variable = "GOOGLE_GEMINI_BASE_URL"
    key_variables = ("GEMINI_API_KEY", "GOOGLE_API_KEY")
    hosted = "https://generativelanguage.googleapis.com"
    tail = "/v1(beta)?"

    @property
    def own_route(self) -> Route:
        return _route(self._config.model, streams=self._config.stream)

    def route(self, path: str) -> Route | None:
        found = _PATH.fullmatch(unquote(path))
        return _route(found[1], streams=found[2].startswith("stream")) if found else None

    def variables(self, root: str, key: str) -> dict[str, str]:
        addresses = {"GOOGLE_GEMINI_BASE_URL": root, "GEMINI_API_BASE": f"{root}/v1beta"}
        return addresses | {"GEMINI_API_KEY": key}

    def _signed(self, access: Access, route: Route) -> Access:
        query = {**access.query, **({"alt": "sse"} if route.streams else {})}
        headers = {"x-goog-api-key": access.key, **access.headers}
        return replace(access, url=access.url + route.path, query=query, headers=headers)


def _route(model: str, *, streams: bool) -> Route:
    method = "streamGenerateContent" if streams else "generateContent"
    return Route(GenerateContent(), f"/v1beta/models/{quote(model)}:{method}", model, streams)


def _camel(name: str) -> str:
    return re.sub("_(.)", lambda found: found[1].upper(), name)


def _calls(parts: Sequence[Json]) -> list[Json]:
    return [part["functionCall"] for part in parts if part.get("functionCall")]


def _response(call: Json, text: str, pictures: list[Json]) -> Json:
    response = {"id": call.get("id"), "name": call["name"], "response": {"output": text}, "parts": pictures or None}
    return {"functionResponse": present(response)}


def _picture(image: Image) -> Json:
    return {"inlineData": {"mimeType": image.media_type, "data": b64encode(image.data).decode()}}


def _is_blocked(body: Json) -> bool:
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def _usage(usage: object) -> Usage:
    """Counts of zero are left out, and thoughts are billed as output."""
    if (read := count(usage, "promptTokenCount")) is None:
        return Usage()
    thoughts, said = count(usage, "thoughtsTokenCount") or 0, count(usage, "candidatesTokenCount") or 0
    return Usage(read, count(usage, "cachedContentTokenCount") or 0, said + thoughts, thoughts)
