"""Keeps a conversation within the model's context window."""

from dataclasses import replace

from pytest_dsbench.agents.fitting import PromptFitter
from pytest_dsbench.agents.tokens import CAUTIOUS_RATE, IMAGE_TOKENS, LOWEST_RATE, weight
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.records import Usage
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation, Reply, ToolResult
from pytest_dsbench.util.text import cut_middle

TRIMMED = "[This output was removed to make room.]"
MOST_IMAGES = 12
"""In one request. At 1 MB each, so many stay within Gemini's 20 MB."""
_NO_ROOM = "there is no room for it"
_SHORTEST_RESULT = 500
_MESSAGE_TOKENS = 10


class Window:
    """Edits the conversation's history, and has its prompt shortened. The transcript keeps every tool result."""

    def __init__(self, conversation: Conversation, prompt: PromptFitter, episode: Episode, config: ModelConfig) -> None:
        self._conversation, self._prompt, self._episode = conversation, prompt, episode
        # Models that take a budget do not bind their thinking, and demand it back with each tool call.
        self._binds_thinking = isinstance(config.thinking, bool) or not config.thinking
        self._counted = 0
        """How many entries of the history the server has counted."""
        self._correction = 1.0
        """Its count, over our estimate of the same."""

    def measure(self, usage: Usage) -> None:
        """Learn from the server's count of the conversation as it stands."""
        history = self._conversation.history
        correction = (usage.input_tokens or 0) / (self._prompt.tokens + sum(map(_tokens, history)))
        if usage.input_tokens and correction >= LOWEST_RATE / CAUTIOUS_RATE:
            self._counted, self._correction = len(history), correction
            if not history:
                self._prompt.counted(usage.input_tokens)

    def next_turn_tokens(self) -> float:
        """A high estimate of the next turn's input and output, because a warning that comes late is of no use."""
        history, latest = self._conversation.history, self._latest()
        usages = [entry.usage for entry in history if isinstance(entry, Reply)]
        if not usages or not usages[-1].input_tokens:  # Without counts, no tokens are used up.
            return 0
        size = usages[-1].input_tokens + (usages[-1].output_tokens or 0) + sum(map(_tokens, history[latest + 1 :]))
        return min(size, self._prompt.budget or size) + 2 * max(usage.output_tokens or 0 for usage in usages)

    def make_room(self) -> None:
        """Trim ahead of a known limit, and well below it, because each edit spoils the server's prompt cache."""
        if len(self._conversation.tool_images) > MOST_IMAGES:
            self.keep_images(min(max(self.unseen_images(), MOST_IMAGES // 2), MOST_IMAGES), _NO_ROOM)
        budget = self._prompt.budget
        if not budget or self._size() <= 0.9 * budget:
            return
        self._trim(0.6 * budget)
        while (excess := self._size() - budget) > 0:
            if not (self._cut_latest() or self._give_way(excess / self._correction)):
                return

    def shrink(self) -> bool:
        """After the server has refused the conversation as too long. False if nothing more can go."""
        if self._trim(0.6 * self._size()) or self._cut_latest():
            return True
        self.drop_thinking(0)
        return self._prompt.refused()

    def unseen_images(self) -> int:
        """How many the tools have shown since the last reply."""
        latest = self._conversation.history[self._latest() :]
        return sum(len(entry.images) for entry in latest if isinstance(entry, ToolResult))

    def keep_images(self, most: int, why: str) -> bool:
        """Put a sentence in place of the tools' oldest images, until this many are left. False if none has gone."""
        history = self._conversation.history
        before = left = len(self._conversation.tool_images)
        for index, entry in enumerate(history):
            if left > most and isinstance(entry, ToolResult) and entry.images:
                history[index] = entry.without_images(why)
                self.drop_thinking(index)
                left -= len(entry.images)
        if left < before:
            self._episode.record("note", text=f"{before - left} of {before} images are left out: {why}")
        return left < before

    def _give_way(self, tokens: float) -> bool:
        is_shorter = self._prompt.give_way(tokens)
        if is_shorter:
            self.drop_thinking(0)
        return is_shorter

    def drop_thinking(self, edited: int) -> None:
        """After an edit at this place of the history, or for 0, of the prompt."""
        history = self._conversation.history
        for index, entry in enumerate(history[edited:], edited):
            if self._binds_thinking and isinstance(entry, Reply):
                history[index] = entry.without_bound_thinking()

    def _trim(self, target: float) -> bool:
        """Remove results that the model has seen, oldest first."""
        history, size, count = self._conversation.history, self._size(), 0
        for index, entry in enumerate(history[: self._latest()]):
            if size > target and isinstance(entry, ToolResult) and _is_worth_trimming(entry):
                history[index] = ToolResult(entry.call_id, TRIMMED)
                if not count:
                    self.drop_thinking(index)
                size, count = size - self._correction * (_tokens(entry) - _tokens(TRIMMED)), count + 1
        if count:
            self._episode.record("note", text=f"{count} old tool results are left out, to fit the context")
        return bool(count)

    def _cut_latest(self) -> bool:
        history, cut = self._conversation.history, False
        for index in range(self._latest(), len(history)):
            if isinstance(entry := history[index], ToolResult) and len(entry.text) > _SHORTEST_RESULT:
                history[index], cut = replace(entry, text=cut_middle(entry.text, len(entry.text) // 3)), True
        if cut:
            self._episode.record("note", text="the latest tool results are cut, to fit the context")
        return cut or self.keep_images(len(self._conversation.tool_images) // 2, _NO_ROOM)

    def _latest(self) -> int:
        """The place of the last reply."""
        return max(
            (index for index, entry in enumerate(self._conversation.history) if isinstance(entry, Reply)), default=0
        )

    def _size(self) -> float:
        """In tokens. What the server has not yet counted may be a table, so it is taken to be dense."""
        old, new = self._conversation.history[: self._counted], self._conversation.history[self._counted :]
        return self._correction * (self._prompt.tokens + sum(map(_tokens, old))) + sum(map(_tokens, new))


def _is_worth_trimming(result: ToolResult) -> bool:
    return bool(result.images) or len(result.text) > len(TRIMMED)


def _tokens(entry: Reply | ToolResult | str) -> float:
    text = entry if isinstance(entry, str) else entry.text
    calls = [call.name + call.arguments for call in entry.calls] if isinstance(entry, Reply) else []
    images = len(entry.images) if isinstance(entry, ToolResult) else 0
    return IMAGE_TOKENS * images + sum(_MESSAGE_TOKENS + CAUTIOUS_RATE * weight(part) for part in (text, *calls))
