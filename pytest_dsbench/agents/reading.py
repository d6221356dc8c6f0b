"""Checks after each reply that the server has read the whole conversation."""

from dataclasses import dataclass, replace

from pytest_dsbench.agents.tokens import CAUTIOUS_RATE, IMAGE_TOKENS, Count, Rate, count_frame, weight
from pytest_dsbench.core.replies import without_thoughts
from pytest_dsbench.providers.adapter import TEXT_CALL
from pytest_dsbench.providers.cuts import SMALLEST_WINDOW, fewest_tokens, is_far_below, is_like_a_window
from pytest_dsbench.providers.dialects import Call, Conversation, Reply, ToolResult
from pytest_dsbench.providers.probing import CHECK_PROMPT

_FRUGAL_RATE = 0.5
"""Tokens to a unit of ``weight``, for a tokenizer that takes three digits at once."""
_DRIFT = 0.03
"""A gateway's providers count the same request a little differently."""


@dataclass
class KnownWindow:
    """What one model's episodes have learned together."""

    at_least: int = 0
    """The tokens of the longest request that the server was shown to have read whole."""


class ReadingCheck:
    """Follows one conversation's token counts. Where they leave doubt, it asks the server."""

    def __init__(self, conversation: Conversation, count: Count, known: KnownWindow, *, is_free: bool) -> None:
        """``is_free`` says that the model has no prices, so that a slight doubt is worth a request."""
        self._conversation, self._count, self._known, self._is_free = conversation, count, known, is_free
        self._read = 0
        self._texts: list[str] = []
        """The prompt and the history, as they were when the server counted ``_read`` tokens."""
        self._with_images: set[int] = set()
        """The places in the history that had images then."""

    def was_cut(self, read: int | None) -> bool:
        conversation = self._conversation
        texts = [conversation.prompt, *map(_text, conversation.history)]
        whole = "\n".join(texts)
        if not read or Rate.cautious(conversation).tokens(whole) <= SMALLEST_WINDOW:
            is_cut = False
        else:
            is_cut = is_far_below(read, whole) or self._has_fallen(read, texts) or self._fails_test(read, texts)
        if not is_cut:
            self._read, self._texts = read or 0, texts
            self._with_images = conversation.places_with_images()
        return is_cut

    def _has_fallen(self, read: int, texts: list[str]) -> bool:
        """Whether the count is lower than the last one and the new messages allow."""
        if not self._read or read == self._read:  # Some servers give every request the same count.
            return False
        if self._with_images - self._conversation.places_with_images():  # Servers count an image very differently.
            return False
        removed = sum(weight(old) - weight(new) for old, new in zip(self._texts, texts, strict=False) if old != new)
        added = fewest_tokens("\n".join(texts[len(self._texts) :])) / 2
        kept = self._read - CAUTIOUS_RATE * removed - self._forgotten_reasoning(is_edited=bool(removed))
        return read < (1 - _DRIFT) * kept + added

    def _forgotten_reasoning(self, *, is_edited: bool) -> int:
        """The most tokens of reasoning that the last count had, and that this one may rightly lack."""
        history, counted = self._conversation.history, len(self._texts) - 1
        replies = [entry for entry in history[:counted] if isinstance(entry, Reply)]
        # Chat templates leave out all reasoning before the user's last message, and some all but the latest.
        if not is_edited and not any(map(_is_from_user, history[counted:])):
            replies = replies[-1:]
        return sum(reply.usage.output_tokens or 0 for reply in replies if _has_reasoning(reply))

    def _fails_test(self, read: int, texts: list[str]) -> bool:
        """In doubt, sends the request again with a longer task. If the count stays, the task was not read whole."""
        conversation = self._conversation
        is_low = read < _FRUGAL_RATE * weight("\n".join([conversation.system, *texts]))
        is_round = is_like_a_window(read)
        if not ((is_round and is_low) or (self._is_free and self._may_lack_task(read, texts))):
            return False
        again = self._count(replace(conversation, prompt=f"{conversation.prompt}\n{CHECK_PROMPT}"))
        if again == read:
            return count_frame(conversation, self._count) != read
        if again is not None and again > read:
            self._known.at_least = max(self._known.at_least, again)
            return False
        return is_round and is_low

    def _may_lack_task(self, read: int, texts: list[str]) -> bool:
        """Whether the conversation may have outgrown the window, with a count that has risen all the same."""
        added = weight("\n".join(texts[len(self._texts) :]))
        most = (self._read or Rate.cautious(self._conversation).frame) + CAUTIOUS_RATE * added
        most += IMAGE_TOKENS * len(self._conversation.places_with_images() - self._with_images)
        if most <= max(self._known.at_least, SMALLEST_WINDOW) or read == self._read:
            return False
        # Had the task been dropped, the whole would be this count and the task's.
        return is_like_a_window(read) or bool(self._read and read + _FRUGAL_RATE * weight(texts[0]) <= most)


def _text(entry: Reply | ToolResult | str) -> str:
    if isinstance(entry, Reply):
        return " ".join([without_thoughts(entry.text), *(call.arguments for call in _sent_calls(entry))])
    return entry if isinstance(entry, str) else entry.text


def _sent_calls(reply: Reply) -> list[Call]:
    """A malformed call goes back empty, and one that was text is in the text."""
    return [call for call in reply.calls if call.parsed() and not call.id.startswith(TEXT_CALL)]


def _is_from_user(entry: Reply | ToolResult | str) -> bool:
    return isinstance(entry, str) or (isinstance(entry, ToolResult) and entry.call_id.startswith(TEXT_CALL))


def _has_reasoning(reply: Reply) -> bool:
    return bool(reply.reasoning or reply.usage.reasoning_tokens) or without_thoughts(reply.text) != reply.text
