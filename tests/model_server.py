"""A scriptable OpenAI-compatible server on loopback that records every request.

    with ModelServer(lambda request: call("submit", code="result = df")) as server:
        project.pytest("--agent=some-model", env=server.env)
    assert len(server.requests) == 12

A script takes a ``Request`` and gives text, or what ``say``, ``call``, ``calls``, ``refuse`` or ``Raw`` make. It runs
in the request's own thread, so it may sleep. The same script serves Chat Completions and the Responses API.
"""

import json
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

KEY = "sk-test-4f9a1c77e2b84d0c9a35"
CHECK_PROMPT = "Reply with the word OK."
USAGE = (100, 40, 20, 5)
"""Input, cached, output and reasoning tokens of each reply."""


@dataclass
class Request:
    path: str
    headers: dict
    body: dict
    time: float

    @property
    def messages(self):
        return self.body.get("messages") or self.body.get("input") or []

    @property
    def system(self):
        return "".join(_text(m) for m in self.messages if m.get("role") == "system")

    @property
    def prompt(self):
        """The text of the first user message."""
        return next(_text(m) for m in self.messages if m.get("role") == "user")

    @property
    def tools(self):
        return [tool.get("function", tool)["name"] for tool in self.body.get("tools", [])]

    @property
    def results(self):
        """The tool results so far."""
        return [m.get("output", m.get("content")) for m in self.messages if "output" in m or m.get("role") == "tool"]

    @property
    def is_check(self):
        return self.prompt.endswith(CHECK_PROMPT)


@dataclass
class Reply:
    text: str | None = None
    tool_calls: tuple = ()
    finish: str | None = None
    usage: tuple | None = USAGE
    reasoning: str | None = None


@dataclass
class Raw:
    """Any response. ``body`` is JSON, bytes, an iterator of bytes, or ``None`` to drop the connection."""

    status: int
    body: object
    headers: dict = field(default_factory=dict)


def say(text, **more):
    """``more`` may hold ``finish``, ``usage`` (``None`` omits it) and ``reasoning``."""
    return Reply(text, **more)


def call(name, /, **arguments):
    return calls((name, arguments))


def calls(*pairs, **more):
    """Pairs of a tool's name and its arguments: a dict, or the raw string."""
    return Reply(tool_calls=[(name, raw if isinstance(raw, str) else json.dumps(raw)) for name, raw in pairs], **more)


def refuse(status, message, *, code=None, param=None, headers=None):
    error = {"message": message, "type": "invalid_request_error", "code": code, "param": param}
    return Raw(status, {"error": error}, headers or {})


class ScriptedServer:
    """``requests`` holds those for tasks. The check before a run goes to ``checks``, and ``on_check`` answers it."""

    def __init__(self, handler, script, on_check):
        self.script, self.on_check = script, on_check
        self.requests, self.checks = [], []
        self.closing = threading.Event()
        """A script that never answers waits for this."""
        self._http = _Server(("127.0.0.1", 0), handler)
        self._http.owner = self
        self.port = self._http.server_port
        self.root = f"http://127.0.0.1:{self.port}"
        self.url = f"{self.root}/v1"
        self.env = {"OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": KEY}

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.closing.set()
        self._http.shutdown()
        self._http.server_close()

    def wait_until_idle(self):
        """Wait until all that has been sent is answered, such as the last requests of a killed client."""
        # Connections are accepted in order, so once this one is closed, all earlier ones are known.
        with socket.create_connection(("127.0.0.1", self.port), timeout=120) as last:
            last.shutdown(socket.SHUT_WR)
            last.recv(1)
        with self._http.changed:
            assert self._http.changed.wait_for(lambda: not self._http.connections, 120)


class ModelServer(ScriptedServer):
    def __init__(self, script, on_check=lambda request: "OK", models=("test-model",)):
        super().__init__(_Handler, script, on_check)
        self.models = models


class _Server(ThreadingHTTPServer):
    request_queue_size = 2048
    block_on_close = False

    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.connections, self.changed = set(), threading.Condition()

    def process_request(self, request, address):
        self.connections.add(request)
        super().process_request(request, address)

    def shutdown_request(self, request):
        super().shutdown_request(request)
        with self.changed:
            self.connections.discard(request)
            self.changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self._send(Raw(200, {"object": "list", "data": [{"id": name} for name in self.server.owner.models]}))

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        request = Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body, time.monotonic())
        (owner.checks if request.is_check else owner.requests).append(request)
        reply = _malformed(request) or (owner.on_check if request.is_check else owner.script)(request)
        if not isinstance(reply, Raw):
            render = _response if "input" in body else _completion
            reply = Raw(200, render(Reply(reply) if isinstance(reply, str) else reply, request))
        self._send(reply)

    def _send(self, raw):
        if raw.body is None:
            return
        body = json.dumps(raw.body).encode() if isinstance(raw.body, dict | list) else raw.body
        with suppress(ConnectionError):
            self.send_response(raw.status)
            for name, value in {"Content-Type": "application/json", **raw.headers}.items():
                self.send_header(name, value)
            self.end_headers()
            for chunk in [body] if isinstance(body, bytes) else body:
                self.wfile.write(chunk)

    def log_message(self, *_):
        pass


def _text(message):
    content = message["content"]
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def _malformed(request):
    """As real servers do, refuse a history whose tool calls are not JSON objects or lack their results."""
    messages = request.messages
    made = [(c["id"], c["function"]["arguments"]) for m in messages for c in m.get("tool_calls", [])]
    made += [(m["call_id"], m["arguments"]) for m in messages if m.get("type") == "function_call"]
    answered = [m.get("tool_call_id") or m["call_id"] for m in messages if "tool_call_id" in m or "output" in m]
    with suppress(ValueError):
        if [id for id, _ in made] == answered and all(isinstance(json.loads(raw), dict) for _, raw in made):
            return None
    return refuse(400, "Malformed history.")


def _numbered(reply, request):
    return [(f"call_{len(request.messages)}_{n}", name, raw) for n, (name, raw) in enumerate(reply.tool_calls)]


def openai_usage(reply, first, second):
    if not reply.usage:
        return {}
    read, cached, written, reasoning = reply.usage
    usage = {f"{first}_tokens": read, f"{second}_tokens": written, "total_tokens": read + written}
    usage[f"{first}_tokens_details"] = {"cached_tokens": cached}
    usage[f"{second}_tokens_details"] = {"reasoning_tokens": reasoning}
    return {"usage": usage}


def _completion(reply, request):
    message = {"role": "assistant", "content": reply.text}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.tool_calls:
        message["tool_calls"] = [
            {"id": id, "type": "function", "function": {"name": name, "arguments": raw}}
            for id, name, raw in _numbered(reply, request)
        ]
    finish = reply.finish or ("tool_calls" if reply.tool_calls else "stop")
    head = {"id": "chatcmpl-1", "object": "chat.completion", "created": 0, "model": request.body["model"]}
    choice = {"index": 0, "message": message, "finish_reason": finish}
    return {**head, "choices": [choice], **openai_usage(reply, "prompt", "completion")}


def _response(reply, request):
    output = []
    if reply.reasoning:
        summary = [{"type": "summary_text", "text": reply.reasoning}]
        output.append({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": "sealed"})
    if reply.text is not None:
        content = [{"type": "output_text", "text": reply.text, "annotations": []}]
        output.append({"type": "message", "id": "msg_1", "role": "assistant", "content": content})
    for id, name, raw in _numbered(reply, request):
        output.append({"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name, "arguments": raw})
    reason = {"length": "max_output_tokens", "content_filter": "content_filter"}.get(reply.finish)
    head = {"id": "resp_1", "object": "response", "created_at": 0, "model": request.body["model"], "error": None}
    ending = {"status": "incomplete" if reason else "completed", "incomplete_details": reason and {"reason": reason}}
    return {**head, **ending, "output": output, **openai_usage(reply, "input", "output")}
