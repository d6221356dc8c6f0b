"""A scriptable server on loopback that speaks four model APIs, with streams, and is as strict as their docs.

    with ApiServer(lambda request: call("submit", code="result = df")) as server:
        project.pytest("--agent=anthropic:some-model", env=server.env)

Scripts are those of ``model_server``, and may also give ``Broken``. Every reply has signed reasoning, and a request
that does not bring it back as its API demands is refused. ``billed`` has the usage of each reply that was sent whole.
"""

import base64
import hashlib
import json
import re
import secrets
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler

from model_server import CHECK_PROMPT, KEY, Raw, Reply, ScriptedServer, openai_usage

CACHE_WRITES = 10
"""Of each Anthropic reply's input tokens, if the request asks for caching."""


@dataclass
class Broken:
    """A stream without its last events. It ends, or with ``stalls`` stays open. ``error`` is one more event."""

    reply: Reply
    stalls: bool = False
    error: dict | None = None


@dataclass
class Request:
    api: object
    path: str
    headers: dict
    body: dict

    @property
    def model(self):
        return self.body.get("model") or re.search("models/(.+):", self.path)[1]

    @property
    def streams(self):
        return self.body.get("stream") or "alt=sse" in self.path

    @property
    def prompt(self):
        """All of its text, whatever a program wraps the task in."""
        return "\n".join(text for text in found(self.body, "text", "content") if isinstance(text, str))

    @property
    def tools(self):
        declared = [tool for tools in found(self.body, "tools") for tool in tools]
        return {name for name in found(declared, "name", "type") if isinstance(name, str)}

    @property
    def results(self):
        return self.api.results(self.body)


def found(value, *keys):
    """The values of these keys, at any depth."""
    for key, inner in value.items() if isinstance(value, dict) else enumerate(value if isinstance(value, list) else ()):
        if key in keys:
            yield inner
        yield from found(inner, *keys)


def sign(text):
    """In standard base64, with the two characters that the URL-safe kind spells differently."""
    return base64.b64encode(b"\xfb\xff\xfe" + hashlib.sha256(text.encode()).digest()).decode()


def pieces(text):
    return [text[: len(text) // 2], text[len(text) // 2 :]]


def _flat(content):
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _numbered(reply):
    return [(f"call_{secrets.token_hex(6)}", name, raw) for name, raw in reply.tool_calls]


class Chat:
    key_headers = ("authorization",)

    def results(self, body):
        return [_flat(message["content"]) for message in body["messages"] if message["role"] == "tool"]

    def fault(self, request):
        body = request.body
        if "stream_options" in body and not body.get("stream"):
            return "stream_options is only allowed when stream is enabled"
        made = [call["id"] for message in body["messages"] for call in message.get("tool_calls") or ()]
        if made != [message["tool_call_id"] for message in body["messages"] if message["role"] == "tool"]:
            return "each tool call must be followed by its result"
        if any(m["role"] == "assistant" and not m.get("reasoning_content") for m in body["messages"]):
            return "reasoning_content must be passed back"
        return None

    def whole(self, reply, request):
        calls = [
            {"id": id, "type": "function", "function": {"name": n, "arguments": a}} for id, n, a in _numbered(reply)
        ]
        message = {"role": "assistant", "content": reply.text, "reasoning_content": reply.reasoning}
        choice = {"index": 0, "message": message | ({"tool_calls": calls} if calls else {})}
        choice["finish_reason"] = reply.finish or ("tool_calls" if calls else "stop")
        head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 1, "model": request.model}
        return {**head, "choices": [choice], **openai_usage(reply, "prompt", "completion")}

    def events(self, whole, request):
        head = {**whole, "object": "chat.completion.chunk", "usage": None}
        message = whole["choices"][0]["message"]
        deltas = [{"role": "assistant"}]
        deltas += [{name: piece} for name in ("reasoning_content", "content") for piece in pieces(message[name] or "")]
        for index, call in enumerate(message.get("tool_calls", ())):
            deltas.append({"tool_calls": [{**call, "index": index, "function": {**call["function"], "arguments": ""}}]})
            for piece in pieces(call["function"]["arguments"]):
                deltas.append({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
        for delta in deltas:
            yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
        yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": whole["choices"][0]["finish_reason"]}]}
        if request.body.get("stream_options", {}).get("include_usage"):
            yield {**head, "choices": [], "usage": whole["usage"]}
        yield "[DONE]"


class Responses:
    key_headers = ("authorization",)

    def results(self, body):
        return [_flat(item["output"]) for item in body["input"] if item.get("type", "").endswith("call_output")]

    def fault(self, request):
        items = request.body["input"]
        kinds = [item.get("type", "") for item in items]
        made = [item["call_id"] for item, kind in zip(items, kinds, strict=True) if kind.endswith("_call")]
        if made != [item["call_id"] for item, kind in zip(items, kinds, strict=True) if kind.endswith("call_output")]:
            return "No tool output found for function call"
        thoughts = [item for item in items if item.get("type") == "reasoning"]
        if (made and not thoughts) or any(t.get("encrypted_content") != sign(_flat(t["summary"])) for t in thoughts):
            return "a function_call was provided without its required reasoning item"
        return None

    def whole(self, reply, request):
        thought = {"type": "reasoning", "id": f"rs_{secrets.token_hex(6)}"}
        thought["summary"] = [{"type": "summary_text", "text": reply.reasoning}]
        if "reasoning.encrypted_content" in request.body.get("include", ()):
            thought["encrypted_content"] = sign(reply.reasoning)
        output = [thought]
        if reply.text:
            content = [{"type": "output_text", "text": reply.text, "annotations": []}]
            output.append(
                {"type": "message", "id": f"msg_{secrets.token_hex(6)}", "role": "assistant", "content": content}
            )
        for id, name, raw in _numbered(reply):
            kind = (
                {"type": "function_call", "arguments": raw}
                if raw[0] == "{"
                else {"type": "custom_tool_call", "input": raw}
            )
            output.append({"id": f"fc_{id}", "call_id": id, "name": name, **kind})
        ending = {"status": "completed", "incomplete_details": None}
        if reply.finish == "length":
            ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
        head = {"id": f"resp_{secrets.token_hex(6)}", "object": "response", "created_at": 1, "model": request.model}
        return {**head, **ending, "error": None, "output": output, **openai_usage(reply, "input", "output")}

    def events(self, whole, request):
        yield {"type": "response.created", "response": {**whole, "status": "in_progress", "output": [], "usage": None}}
        for index, item in enumerate(whole["output"]):
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            yield {"type": "response.output_item.done", "output_index": index, "item": item}
        yield {"type": f"response.{whole['status']}", "response": whole}


class Messages:
    key_headers = ("x-api-key", "authorization")

    def _blocks(self, message, kind):
        return [block for block in message["content"] if isinstance(block, dict) and block["type"] == kind]

    def results(self, body):
        return [
            _flat(block["content"]) for message in body["messages"] for block in self._blocks(message, "tool_result")
        ]

    def fault(self, request):
        body, thinking = request.body, request.body.get("thinking", {})
        if "anthropic-version" not in request.headers or "max_tokens" not in body:
            return "anthropic-version and max_tokens: Field required"
        if thinking.get("budget_tokens", 0) >= body["max_tokens"]:
            return "`max_tokens` must be greater than `thinking.budget_tokens`."
        if thinking.get("type") in ("enabled", "adaptive") and body.get("temperature", 1) != 1:
            return "`temperature` may only be set to 1 when thinking is enabled."
        messages = [message for message in body["messages"] if message["role"] != "system"]
        if any(not m["content"] or any(not b["text"].strip() for b in self._blocks(m, "text")) for m in messages):
            return "text content blocks must be non-empty"
        for message, following in zip(messages, [*messages[1:], {"content": []}], strict=True):
            made = [block["id"] for block in self._blocks(message, "tool_use")]
            if made != [block["tool_use_id"] for block in self._blocks(following, "tool_result")]:
                return "tool_use ids were found without tool_result blocks immediately after"
            if made and message["content"][0]["type"] != "thinking":
                return "Expected `thinking` or `redacted_thinking`, but found `tool_use`"
            if any(block["signature"] != sign(block["thinking"]) for block in self._blocks(message, "thinking")):
                return "Invalid `signature` in `thinking` block"
            if any(
                block.keys() - {"type", "id", "name", "input", "cache_control"}
                for block in self._blocks(message, "tool_use")
            ):
                return "tool_use: Extra inputs are not permitted"
        return None

    def whole(self, reply, request):
        content = [{"type": "thinking", "thinking": reply.reasoning, "signature": sign(reply.reasoning)}]
        content += [{"type": "text", "text": reply.text}] * (reply.text is not None)
        content += [{"type": "tool_use", "id": id, "name": n, "input": json.loads(a)} for id, n, a in _numbered(reply)]
        read, cached, written, reasoning = reply.usage
        writes = CACHE_WRITES * any(found(request.body, "cache_control"))
        usage = {"input_tokens": read - cached - writes, "cache_read_input_tokens": cached, "output_tokens": written}
        usage |= {"cache_creation_input_tokens": writes, "output_tokens_details": {"thinking_tokens": reasoning}}
        stop = {"length": "max_tokens", "content_filter": "refusal"}.get(reply.finish)
        head = {"id": f"msg_{secrets.token_hex(6)}", "type": "message", "role": "assistant", "model": request.model}
        return {**head, "content": content, "stop_reason": stop or ("tool_use" if reply.tool_calls else "end_turn"), "usage": usage}  # fmt: skip

    def events(self, whole, request):
        final = {name: whole["usage"][name] for name in ("output_tokens", "output_tokens_details")}
        usage = {**whole["usage"], "output_tokens": 1, "output_tokens_details": None}
        yield {"type": "message_start", "message": {**whole, "content": [], "stop_reason": None, "usage": usage}}
        yield {"type": "ping"}
        for index, block in enumerate(whole["content"]):
            if block["type"] == "tool_use":
                empty = {"input": {}}
                deltas = [{"type": "input_json_delta", "partial_json": p} for p in pieces(json.dumps(block["input"]))]
            else:
                empty = {name: "" for name in block if name != "type"}
                deltas = [{"type": f"{block['type']}_delta", block["type"]: p} for p in pieces(block[block["type"]])]
                deltas += [{"type": "signature_delta", "signature": block.get("signature")}] * ("signature" in block)
            yield {"type": "content_block_start", "index": index, "content_block": block | empty}
            yield from ({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas)
            yield {"type": "content_block_stop", "index": index}
        yield {"type": "message_delta", "delta": {"stop_reason": whole["stop_reason"], "stop_sequence": None}, "usage": final}  # fmt: skip
        yield {"type": "message_stop"}


class Gemini:
    key_headers = ("x-goog-api-key",)

    def results(self, body):
        given = found(body["contents"], "functionResponse", "function_response")
        return [result["response"].get("output") or json.dumps(result["response"]) for result in given]

    def fault(self, request):
        contents = request.body["contents"]
        thinking = next(found(request.body, "thinkingConfig"), {})
        if {"thinkingBudget", "thinkingLevel"} <= thinking.keys():
            return "You can only set only one of thinking budget and thinking level."
        if unknown := request.body.keys() - {
            "contents",
            "tools",
            "systemInstruction",
            "system_instruction",
            "generationConfig",
        }:
            return f"Invalid JSON payload received. Unknown name {unknown}"
        if not all(content["parts"] for content in contents):
            return "contents.parts must not be empty."
        for content, following in zip(contents, [*contents[1:], {}], strict=True):
            made = list(found(content, "functionCall", "function_call"))
            if [c["name"] for c in made] != [
                r["name"] for r in found(following, "functionResponse", "function_response")
            ]:
                return "the number of function response parts must equal the number of function call parts"
            first = next((part for part in content["parts"] if {"functionCall", "function_call"} & part.keys()), None)
            if first and first.get("thoughtSignature", "").translate(str.maketrans("-_", "+/")) != sign(
                made[0]["name"]
            ):
                return "Function call is missing a thought_signature in functionCall parts."
        return None

    def whole(self, reply, request):
        parts = [
            {"text": reply.reasoning, "thought": True},
            *({"text": piece} for piece in pieces(reply.text or "") if piece),
        ]
        for number, (name, raw) in enumerate(reply.tool_calls):
            signature = {} if number else {"thoughtSignature": sign(name)}
            parts.append({"functionCall": {"name": name, "args": json.loads(raw)}, **signature})
        read, cached, written, reasoning = reply.usage
        usage = {"promptTokenCount": read, "cachedContentTokenCount": cached, "totalTokenCount": read + written}
        usage |= {"candidatesTokenCount": written - reasoning, "thoughtsTokenCount": reasoning}
        finish = {"length": "MAX_TOKENS", "content_filter": "RECITATION"}.get(reply.finish, reply.finish or "STOP")
        candidate = {"content": {"role": "model", "parts": parts}, "finishReason": finish, "index": 0}
        return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": request.model}

    def events(self, whole, request):
        candidate, early = whole["candidates"][0], {"promptTokenCount": whole["usageMetadata"]["promptTokenCount"]}
        for part in candidate["content"]["parts"]:
            yield {**whole, "candidates": [{"content": {"role": "model", "parts": [part]}}], "usageMetadata": early}
        yield {**whole, "candidates": [{**candidate, "content": {"role": "model", "parts": [{"text": ""}]}}]}


APIS = {
    "/v1/chat/completions": Chat(),
    "/v1/responses": Responses(),
    "/v1/messages": Messages(),
    r"/v1beta/models/.+:(generateContent|streamGenerateContent)": Gemini(),
}


class ApiServer(ScriptedServer):
    def __init__(self, script, on_check=lambda request: "OK"):
        super().__init__(_Handler, script, on_check)
        self.billed, self.faults = [], []
        self.env |= dict.fromkeys(("ANTHROPIC_BASE_URL", "GOOGLE_GEMINI_BASE_URL"), self.root)
        self.env |= dict.fromkeys(("ANTHROPIC_API_KEY", "GEMINI_API_KEY"), KEY)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        owner, headers = self.server.owner, {name.lower(): value for name, value in self.headers.items()}
        body = json.loads(self.rfile.read(int(headers["content-length"])))
        api = next((api for path, api in APIS.items() if re.fullmatch(path, self.path.partition("?")[0])), None)
        request = Request(api, self.path, headers, body)
        is_check = request.prompt.endswith(CHECK_PROMPT)
        (owner.checks if is_check else owner.requests).append(request)
        reply = self._refusal(request) or (owner.on_check if is_check else owner.script)(request)
        with suppress(ConnectionError):
            if isinstance(reply, Raw):
                self._begin(reply.status, "application/json", reply.headers)
                self.wfile.write(json.dumps(reply.body).encode())
            else:
                self._reply(request, reply, owner.billed if not is_check else [])

    def _refusal(self, request):
        if not request.api:
            status, fault = 404, f"no path {request.path}"
        elif KEY not in (request.headers.get(name, "").removeprefix("Bearer ") for name in request.api.key_headers):
            status, fault = 401, "invalid API key"
        elif not (fault := request.api.fault(request)):
            return None
        else:
            status = 400
        self.server.owner.faults.append(fault)
        return Raw(status, {"error": {"type": "invalid_request_error", "message": fault, "code": status}})

    def _reply(self, request, given, billed):
        reply = given.reply if isinstance(given, Broken) else Reply(given) if isinstance(given, str) else given
        whole = request.api.whole(replace(reply, reasoning=reply.reasoning or "Let me think."), request)
        if not isinstance(given, Broken):
            billed.append((request, reply.usage))
        if not request.streams:
            self._begin(200, "application/json")
            self.wfile.write(json.dumps(whole).encode())
            return
        self._begin(200, "text/event-stream")
        events = list(request.api.events(whole, request))
        if isinstance(given, Broken):
            events = events[: len(events) // 2] + [given.error] * bool(given.error)
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            self.wfile.write(f"{name}data: {event if isinstance(event, str) else json.dumps(event)}\n\n".encode())
        if isinstance(given, Broken) and given.stalls:
            self.server.owner.closing.wait()

    def _begin(self, status, kind, headers=()):
        self.send_response(status)
        for name, value in {"Content-Type": kind, **dict(headers)}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


def billed_tokens(server, which=lambda request: True):
    """As a result's usage has them."""
    usages = [usage for request, usage in server.billed if which(request)]
    names = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens")
    return {name: sum(usage[place] for usage in usages) for place, name in enumerate(names)}
