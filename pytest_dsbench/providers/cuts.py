"""Notices from a server's token counts that it has dropped part of its input without a word.

Ollama drops whole messages from the front, the task first, until the rest fits its window (``server/prompt.go``).
If the last message alone is too long, it keeps as many tokens as the window has, or half of them.
"""

import re

SMALLEST_WINDOW = 2048
_SMALLEST_CUT = SMALLEST_WINDOW // 2
_SLACK = 4


def fewest_tokens(text: str) -> int:
    """A count that no tokenizer goes below, in any language."""
    return min(len(re.findall(r"\w+", text)), len(text) // 6)


def is_far_below(read: int, text: str) -> bool:
    """Whether a server that counts ``read`` tokens cannot have read the text. A tiny count is a placeholder."""
    return _SMALLEST_CUT <= read < 0.8 * fewest_tokens(text)


def is_like_a_window(read: int) -> bool:
    """Whether the count is as round as a window's size, or half of one."""
    return read >= _SMALLEST_CUT and any((read + _SLACK) % step <= 2 * _SLACK for step in (500, 512))
