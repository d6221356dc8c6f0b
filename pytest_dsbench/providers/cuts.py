"""Notices from a server's token counts that it has dropped part of its input without a word.

Ollama drops whole messages from the front, the task first, until the rest fits its window (``server/prompt.go``).
If the last message alone is too long, it keeps as many tokens as the window has, or half of them.
"""

import re
from collections.abc import Iterator

from pytest_dsbench.providers.dialects import Json

SMALLEST_WINDOW = 2048
_SMALLEST_CUT = SMALLEST_WINDOW // 2
_SLACK = 4
_TEXT_FIELDS = ("text", "content", "system", "instructions", "input", "output")


def fewest_tokens(text: str) -> int:
    """A count that no tokenizer goes below, in any language."""
    return min(len(re.findall(r"\w+", text)), len(text) // 6)


def is_far_below(read: int, text: str) -> bool:
    """Whether a server that counts ``read`` tokens cannot have read the text. A tiny count is a placeholder."""
    # The length comes first, as it spares nearly every request the search for words.
    return SMALLEST_WINDOW - _SLACK <= read < len(text) / 6 and read < 0.8 * fewest_tokens(text)


def must_be_read(body: Json) -> str:
    """The text of another program's request that any server counts. Empty if it asks the server to shorten it."""
    if body.get("truncation") == "auto" or re.search("clear_tool|compact", str(body.get("context_management"))):
        return ""
    fields = ("system", "instructions", "messages", "input")
    return "\n".join(_texts({name: body.get(name) for name in fields}))


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, list):
        for entry in value:
            yield from _texts(entry)
    # The model's own turns hold reasoning, which servers leave out.
    elif isinstance(value, dict) and value.get("role") != "assistant" and value.get("type") != "reasoning":
        for name, inner in value.items():
            if isinstance(inner, str) and name in _TEXT_FIELDS:
                yield inner
            else:
                yield from _texts(inner)


def is_like_a_window(read: int) -> bool:
    """Whether the count is as round as a window's size, or half of one."""
    return read >= _SMALLEST_CUT and any((read + _SLACK) % step <= 2 * _SLACK for step in (500, 512))
