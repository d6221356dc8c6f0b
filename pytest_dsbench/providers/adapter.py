"""Remembers what a server will not take, and shapes later requests to suit."""

import re
import threading
from collections.abc import Collection
from dataclasses import replace

from pytest_dsbench.providers.config import CAPS, SAMPLING, ModelConfig
from pytest_dsbench.providers.dialects import Conversation, Dialect, Json, Reply, present
from pytest_dsbench.providers.refusals import Kind, Refusal

_OPTIONAL = (*CAPS, *SAMPLING, "stop_sequences", "include", "store", "stream", "stream_options", "cache_control")
"""What may be left out. Without its tools or its reasoning effort, another thing would be measured."""
_RESPONSES = re.compile("v1/responses|Responses API", re.IGNORECASE)


class Adapter:
    def __init__(self, config: ModelConfig) -> None:
        self.refused: frozenset[str] = frozenset()
        self.notes: list[str] = []
        """How requests differ from what was configured, as sentences."""
        self._config = config
        self._lock = threading.Lock()

    def parameters(self, dialect: Dialect, cap: int | None, refused: Collection[str]) -> Json:
        given = present(dialect.parameters(self._config, cap, refused)) | self._config.extra_body
        return {"model": self._config.model, **{name: value for name, value in given.items() if name not in refused}}

    @staticmethod
    def conversation(talk: Conversation, refused: Collection[str]) -> Conversation:
        if "images" in refused:
            talk = replace(talk, images=())
        if "system" in refused and talk.system:
            talk = replace(talk, system="", prompt=f"{talk.system}\n\n{talk.prompt}")
        return talk

    def needs_responses(self, refusal: Refusal, body: Json) -> bool:
        """Whether the server points from Chat Completions to the Responses API, and the user named neither."""
        config = self._config
        may_switch = config.provider in ("openai", "azure") and "api" not in config.model_fields_set
        if not (may_switch and "messages" in body and refusal.status < 500 and _RESPONSES.search(str(refusal))):
            return False
        self._note("chat_completions", "refuses Chat Completions, so the Responses API is used")
        return True

    def adapt(
        self, refusal: Refusal, dialect: Dialect, talk: Conversation, parameters: Json, refused: Collection[str]
    ) -> bool:
        """False if leaving something out would not help."""
        if talk.images and "images" not in refused and refusal.lacks_vision():
            name, remedy = "images", "they are left out"
        elif talk.system and "system" not in refused and refusal.lacks(r"\bsystem\b"):
            name, remedy = "system", "the system prompt opens the first message"
        elif blamed := refusal.blames([name for name in parameters if name in _OPTIONAL]):
            name, remedy = blamed, "it is left out"
        elif "stream" in parameters and refusal.kind in (Kind.REQUEST, Kind.PASSING) and refusal.lacks(r"\bstream"):
            name, remedy = "stream", "it is left out"
        else:
            return False
        if name in CAPS and (others := self.parameters(dialect, 1, {*self.refused, name}).keys() & CAPS):
            remedy = f"{others.pop()} is sent"
        self._note(name, f"refuses {name}, so {remedy}" if name not in CAPS or self._config.cap else "")
        return True

    def learn(self, reply: Reply, parameters: Json, *, streamed: bool) -> None:
        """From what a server ignores without a word."""
        if streamed and "stream_options" in parameters and reply.usage.input_tokens is None:
            self._note("stream", "tells no usage in a stream, so replies are not streamed")

    def _note(self, name: str, sentence: str) -> None:
        with self._lock:
            if name not in self.refused:
                self.refused |= {name}
                self.notes += [f"{self._config.model} {sentence}"] * bool(sentence)
