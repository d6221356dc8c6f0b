"""Keeps a conversation within the model's context window."""

import json

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.records import Usage
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation, Reply, ToolResult
from pytest_dsbench.util.text import cut_middle

SHED = "[This output was removed to make room.]"
CHARACTERS_PER_TOKEN = 2.5
"""Until the server has counted. Tables of numbers are far denser than prose."""
IMAGE_TOKENS = 1000
_SHORTEST_RESULT = 500
_MAX_REFITS = 3


class Window:
    """Sets the conversation's prompt, and later edits its history. The transcript keeps every tool result."""

    def __init__(self, talk: Conversation, config: ModelConfig, episode: Episode) -> None:
        self._talk, self._episode = talk, episode
        self._template = config.user_prompt.get(episode.task.suite, "{prompt}")
        self._density = CHARACTERS_PER_TOKEN
        self._tokens = self._refits = 0
        self._task_text = episode.prompt
        if size := config.context_window:
            self._tokens = size - (config.cap or min(size // 4, 8192))
        if self._tokens and episode.brief.fit:
            # An agent that works with tools needs room for their output.
            share = 0.6 if len(talk.tools) > 1 else 1
            text_tokens = self._tokens * share - IMAGE_TOKENS * len(talk.images)
            self._fit(int(text_tokens * self._density) - self._size() - len(self._template))
        self._state_prompt()

    def measure(self, usage: Usage) -> None:
        """Learn from the server's count of the conversation as it stands."""
        if usage.input_tokens:
            self._density = self._size() / usage.input_tokens

    def make_room(self) -> None:
        """Shed ahead of a known limit, and well below it, because each edit spoils the server's prompt cache."""
        room = self._tokens * self._density
        if room and self._size() > 0.9 * room:
            self._shed(0.6 * room)

    def shrink(self) -> bool:
        """After the server has refused the conversation as too long. False if nothing more can go."""
        if self._shed(0.6 * self._size()) or self._cut_latest():
            return True
        if not self._tokens or self._refits == _MAX_REFITS:
            return False
        self._refits += 1
        if shorter := self._fit(int(0.6 * len(self._task_text))):
            self._state_prompt()
        return shorter

    def _fit(self, characters: int) -> bool:
        fit = self._episode.brief.fit
        if not fit or len(text := fit(max(characters, 0))) >= len(self._task_text):
            return False
        whole, self._task_text = len(self._episode.prompt), text
        self._episode.record("note", text=f"the prompt is cut from {whole:,} to {len(text):,} characters")
        return True

    def _state_prompt(self) -> None:
        self._talk.prompt = self._template.replace("{prompt}", self._task_text)
        self._episode.restate(self._talk.system, self._talk.prompt, self._talk.images)

    def _shed(self, target: float) -> bool:
        """Remove results that the model has seen, oldest first."""
        history, size, count = self._talk.history, self._size(), 0
        for index, entry in enumerate(history[: self._latest()]):
            if size > target and isinstance(entry, ToolResult) and len(entry.text) > len(SHED):
                history[index] = ToolResult(entry.call_id, SHED)
                size, count = size - len(entry.text) + len(SHED), count + 1
        if count:
            self._episode.record("note", text=f"{count} old tool results are left out, to fit the context")
        return bool(count)

    def _cut_latest(self) -> bool:
        history, cut = self._talk.history, False
        for index in range(self._latest(), len(history)):
            if isinstance(entry := history[index], ToolResult) and len(entry.text) > _SHORTEST_RESULT:
                history[index], cut = ToolResult(entry.call_id, cut_middle(entry.text, len(entry.text) // 3)), True
        if cut:
            self._episode.record("note", text="the latest tool results are cut, to fit the context")
        return cut

    def _latest(self) -> int:
        """The place of the last reply."""
        return max((index for index, entry in enumerate(self._talk.history) if isinstance(entry, Reply)), default=0)

    def _size(self) -> int:
        talk = self._talk
        size = len(talk.system) + len(talk.prompt)
        size += sum(len(tool.description) + len(json.dumps(tool.parameters)) for tool in talk.tools)
        for entry in talk.history:
            if isinstance(entry, Reply):
                size += len(entry.text) + sum(len(call.arguments) for call in entry.calls)
            else:
                size += len(entry if isinstance(entry, str) else entry.text)
        return size
