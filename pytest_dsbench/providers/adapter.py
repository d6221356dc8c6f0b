"""Remembers which parts of a request a server refuses, and shapes requests without them."""

import threading
from dataclasses import replace

from pytest_dsbench.providers import text_calls
from pytest_dsbench.providers.config import CAPS, SAMPLING, ModelConfig
from pytest_dsbench.providers.dialects import (
    CACHE_MARK,
    TAKES_NO_IMAGES,
    THINKING_OFF,
    Conversation,
    Json,
    Reply,
    ToolResult,
)
from pytest_dsbench.providers.endpoint import Endpoint
from pytest_dsbench.providers.fields import present
from pytest_dsbench.providers.registry import PROVIDERS

Parts = frozenset[str]
"""Names of parameters, or ``system``, ``tools``, ``images``, ``CHAT_API`` and ``THINKING_OFF``."""

CHAT_API = "chat_completions"
TEXT_CALL = "text-"
"""Begins the id of a call that was read from a reply's text, of which the server knows nothing."""
_OPTIONAL = (
    *(*CAPS, *SAMPLING, "stop_sequences", "top_k", "min_p", "repetition_penalty"),
    *("include", "store", "cache_control", CACHE_MARK, "stream", "stream_options"),
)
"""Without a reasoning setting, or a field of the user's that we do not know, another thing would be measured."""
_REMEDIES = {
    CHAT_API: "the Responses API is used",
    THINKING_OFF: "between_tools is sent, its lowest setting",
    "system": "the system prompt opens the first message",
    "tools": "the prompt describes them, and calls are read from the reply's text",
    "stop": "stop is applied to the answer here",
    "images": "they are left out",
    "stream": "replies are not streamed",
    "stream_options": "replies are not streamed",
}


class Adapter:
    def __init__(self, config: ModelConfig) -> None:
        self.config = config
        self.refused: Parts = frozenset()
        self.notes: list[str] = []
        """How requests differ from what was configured, as sentences."""
        self.searching = threading.Lock()
        self.may_switch_api = config.provider in ("openai", "azure") and "api" not in config.model_fields_set
        self._endpoint = PROVIDERS[config.provider](config)
        self._responses = PROVIDERS[config.provider](config.model_copy(update={"api": "responses"}))
        self._lock = threading.Lock()

    def endpoint(self, refused: Parts) -> Endpoint:
        return self._responses if CHAT_API in refused else self._endpoint

    def parameters(self, cap: int | None, refused: Parts) -> Json:
        dialect = self.endpoint(refused).own_route.dialect
        given = present(dialect.parameters(self.config, cap, refused)) | self.config.extra_body
        return {"model": self.config.model, **{name: value for name, value in given.items() if name not in refused}}

    def optional_parts(self, conversation: Conversation, cap: int | None, refused: Parts) -> list[str]:
        """What else could be left out. Of two that do not go together, the first is the one to keep."""
        names = [*self.parameters(cap, refused), *self.parameters(cap, refused | {CAPS[0]})]
        required = ["max_tokens"] * (self.config.provider == "anthropic")
        content = [name for name, used in _content(conversation).items() if used]
        parts = [*content, *(name for name in names if name in _OPTIONAL and name not in required)]
        return [name for name in dict.fromkeys(parts) if name not in refused]

    def required_parts(self, refused: Parts) -> list[str]:
        return [name for name in self.parameters(None, refused) if name not in ("model", *_OPTIONAL)]

    def missed(self, conversation: Conversation, refused: Parts) -> list[str]:
        """Those of the refused parts that this conversation would have had."""
        unused = {name for name, used in _content(conversation).items() if not used}
        return sorted(refused - unused - set(() if self.config.cap else CAPS))

    def remember(self, refused: Parts, why: str = "") -> None:
        with self._lock:
            new, self.refused = refused - self.refused, self.refused | refused
            for name in sorted(new):
                remedy = self._remedy(name)
                self.notes += [f"{self.config.model} {why or f'refuses {name}'}, so {remedy}"] * bool(remedy)

    def _remedy(self, name: str) -> str:
        """Empty if the user loses nothing that they asked for."""
        if name not in CAPS:
            return _REMEDIES.get(name, "it is left out")
        sent = [cap for cap in CAPS if cap in self.parameters(1, self.refused)]
        if not self.config.cap or any(getattr(self.config, cap) for cap in sent):
            return ""
        return f"{sent[0]} is sent" if sent else "replies have no limit"


def _content(conversation: Conversation) -> dict[str, object]:
    images = conversation.images or conversation.tool_images
    return {"tools": conversation.tools, "system": conversation.system, "images": images}


def shaped(conversation: Conversation, refused: Parts) -> Conversation:
    system, prompt, tools = conversation.system, conversation.prompt, conversation.tools
    if "tools" in refused and tools:
        system, tools = f"{system}\n\n{text_calls.describe(tools)}".lstrip(), ()
    if "system" in refused and system:
        system, prompt = "", f"{system}\n\n{prompt}"
    images, history = conversation.images, conversation.history
    if "images" in refused:
        images = ()
        history = [e.without_images(TAKES_NO_IMAGES) if isinstance(e, ToolResult) else e for e in history]
    history = _as_the_server_knows_it(history)
    return replace(conversation, system=system, prompt=prompt, images=images, tools=tools, history=history)


def _as_the_server_knows_it(history: list[Reply | ToolResult | str]) -> list[Reply | ToolResult | str]:
    """The results of calls that were text are a user's message: one, as many chat templates demand."""
    known: list[Reply | ToolResult | str] = []
    for entry in history:
        if isinstance(entry, Reply):
            known.append(replace(entry, calls=[call for call in entry.calls if not call.id.startswith(TEXT_CALL)]))
        elif isinstance(entry, ToolResult) and entry.call_id.startswith(TEXT_CALL):
            text, images, last = f"<tool_response>\n{entry.text}\n</tool_response>", entry.images, known[-1]
            if isinstance(last, ToolResult):
                text, images = f"{last.text}\n{text}", [*last.images, *images]
                known.pop()
            known.append(ToolResult("", text, images))
        else:
            known.append(entry)
    return known
