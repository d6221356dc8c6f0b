"""Estimates tokens for a model whose tokenizer is unknown, from the server's own count of a sample."""

import json
import string
from collections.abc import Callable
from dataclasses import dataclass, replace

from pytest_dsbench.providers.dialects import Conversation
from pytest_dsbench.providers.probing import CHECK_PROMPT

Count = Callable[[Conversation], int | None]
"""Asks the server how many input tokens a conversation has."""

CAUTIOUS_RATE = 1.25
"""Tokens to a unit of ``weight``, for text that the server has not counted."""
LOWEST_RATE = 0.2
"""No tokenizer is this frugal, so a lower count is not a real one."""
IMAGE_TOKENS = 1600
_TEMPLATE_TOKENS = 100
_SAMPLE_PIECES = 120
_SAVINGS = ((string.ascii_lowercase.encode(), 0.78), (string.ascii_uppercase.encode(), 0.45), (b" ", 0.7))


def weight(text: str) -> float:
    """About its tokens, for a tokenizer that takes each digit and each mark alone."""
    data = text.encode(errors="replace")
    return len(data) - sum(saving * (len(data) - len(data.translate(None, kind))) for kind, saving in _SAVINGS)


@dataclass(frozen=True)
class Rate:
    frame: float
    """The tokens of a request without a prompt: its system prompt, tools and images."""
    per_weight: float = CAUTIOUS_RATE

    @classmethod
    def cautious(cls, conversation: Conversation) -> "Rate":
        tools = (tool.name + tool.description + json.dumps(tool.parameters) for tool in conversation.tools)
        text = CAUTIOUS_RATE * sum(map(weight, (conversation.system, *tools)))
        return cls(text + _TEMPLATE_TOKENS + IMAGE_TOKENS * len(conversation.images))

    def tokens(self, prompt: str) -> float:
        return self.frame + self.per_weight * weight(prompt)


def count_frame(conversation: Conversation, count: Count) -> int | None:
    return count(replace(conversation, prompt=CHECK_PROMPT, history=[]))


def count_rate(conversation: Conversation, count: Count, frame: int, text: str, tokens: float) -> Rate | None:
    """From a sample of about this many tokens. ``None`` if the server's count is missing or cannot be right."""
    sample = _sample(text, tokens / max(weight(text), 1))
    total = count(replace(conversation, prompt=f"{sample}\n{CHECK_PROMPT}", history=[]))
    per_weight = ((total or 0) - frame) / weight(f"{sample}\n")
    return Rate(frame, per_weight) if per_weight >= LOWEST_RATE else None


def _sample(text: str, share: float) -> str:
    """Pieces from all over the text, as its sheets and its prose differ in density."""
    if share >= 1:
        return text
    step = len(text) / _SAMPLE_PIECES
    starts = (int((piece + (1 - share) / 2) * step) for piece in range(_SAMPLE_PIECES))
    return "".join(text[start : start + int(step * share) + 1] for start in starts)
