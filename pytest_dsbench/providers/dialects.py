"""A conversation, and what it takes to spell one in a model API's own way."""

import json
import secrets
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

from pytest_dsbench.core.records import Image, Tool, Usage
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.fields import text_of

Json = dict[str, Any]
THINKING_OFF = "thinking.type.disabled"
"""The name under which a model's refusal of that setting is remembered."""
TAKES_NO_IMAGES = "you cannot be given images, so examine it with code"
CACHE_MARK = "prompt_cache_breakpoint"
"""A parameter that is sent inside the prompt: the fields that mark its shared block for the cache."""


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
class Billing:
    """What a reply says about its price, beside its token counts."""

    cache_writes: int = 0
    """Input tokens that went into the prompt cache, at a higher price."""
    hour_cache_writes: int = 0
    """Those of them that are kept for an hour."""
    service_tier: str = ""
    speed: str = ""
    cost: float | None = None
    """The dollars that a gateway says it has charged."""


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
    billing: Billing = field(default_factory=Billing)
    raw: bytes = field(default=b"", repr=False)
    """For the bridge, the server's answer as it came."""

    @property
    def is_truncated(self) -> bool:
        """Whether it ended early. Its text may then be all reasoning, which need not have an opening tag."""
        return self.finish_reason == "length" or split_reply(self.text).is_cut_off

    def without_bound_thinking(self) -> "Reply":
        """Drops Claude's thinking, which is refused once anything before it has been edited."""
        items = []
        for item in self.items:
            if "anthropic-claude" in str(item.get("reasoning_details")):  # As OpenRouter passes it on.
                items.append({name: value for name, value in item.items() if not name.startswith("reasoning")})
            elif item.get("type") not in ("thinking", "redacted_thinking"):
                items.append(item)
        return replace(self, items=items)


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    """Empty if the server knows of no call, so that this goes as a message from the user."""
    text: str
    images: Sequence[Image] = ()

    def without_images(self, why: str) -> "ToolResult":
        """With a sentence in their place."""
        return ToolResult(self.call_id, f"{self.text}\n[The image is not shown: {why}.]") if self.images else self


@dataclass
class Conversation:
    system: str
    prompt: str
    images: Sequence[Image] = ()
    tools: Sequence[Tool] = ()
    history: list[Reply | ToolResult | str] = field(default_factory=list)
    """Text is a further message from the user."""
    epoch: int = 1
    """Chooses the seed, if one is set."""
    question: str = ""
    """Where the prompt stops being the same as other conversations'."""

    @property
    def tool_images(self) -> list[Image]:
        return [image for entry in self.history if isinstance(entry, ToolResult) for image in entry.images]

    def places_with_images(self) -> set[int]:
        return {place for place, entry in enumerate(self.history) if isinstance(entry, ToolResult) and entry.images}

    def entries(self) -> list[Reply | ToolResult]:
        """The history, with the user's messages as results of no call."""
        return [ToolResult("", entry) if isinstance(entry, str) else entry for entry in self.history]

    def split_prompt(self) -> tuple[str, str]:
        """The shared beginning, which may be empty, and the rest."""
        place = self.prompt.rfind(self.question) if self.question else -1
        if place < 0 or not self.prompt[:place].strip():
            return "", self.prompt
        return self.prompt[:place], self.prompt[place:]


class Dialect(Protocol):
    """One API's JSON. Its readers may raise any of ``MALFORMED``."""

    fields: Collection[str]
    """The fields of a request that the bridge passes on. Others could name a second model, or reach the web."""

    def parameters(self, config: ModelConfig, cap: int | None, refused: Collection[str]) -> Json:
        """A request's settings, each under the name by which the server would refuse it. ``None`` is not sent."""

    def body(self, conversation: Conversation, parameters: Json) -> Json: ...

    def gather(self, events: Sequence[Json]) -> Json | None:
        """The reply that a stream spells out, as it would have come without streaming. ``None`` if it broke off."""

    def read(self, body: Json) -> Reply: ...

    def results(self, body: Json) -> list[ToolResult]:
        """Those in another program's request. Where calls have no ids, the tool's name stands for one."""

    def is_local(self, tool: Json) -> bool:
        """Whether the program that declares this tool also runs it."""


MALFORMED = (LookupError, TypeError, AttributeError, ValueError, RecursionError)


def read_calls(given: Sequence[tuple[object, object, object]]) -> Iterator[Call]:
    """From the id, name and arguments of each, of which the first may be missing or repeated."""
    seen = {""}
    for raw_id, name, arguments in given:
        call_id = secrets.token_hex(5)[:9] if text_of(raw_id) in seen else text_of(raw_id)
        seen.add(call_id)
        yield Call(call_id, text_of(name), arguments if isinstance(arguments, str) else json.dumps(arguments))
