"""Journals the built-in agent's conversation, and rebuilds it and its sandbox when an episode is resumed."""

from collections.abc import Callable

from pytest_dsbench.agents.fitting import PromptFitter
from pytest_dsbench.agents.window import Window
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.providers.dialects import Conversation, Json, Reply, ToolResult
from pytest_dsbench.providers.meter import Meter
from pytest_dsbench.util.secrets import redact


class Steps:
    def __init__(self, episode: Episode, conversation: Conversation, prompt: PromptFitter, window: Window) -> None:
        self._episode, self._history, self._prompt, self._window = episode, conversation.history, prompt, window
        self._texts: dict[int, str] = {}
        """The tool results as the journal has them, by their place in the history."""

    def context(self) -> Json:
        """How the conversation was shortened for the latest request. A model's reasoning may be bound to that."""
        results = {place: entry.text for place, entry in enumerate(self._history) if isinstance(entry, ToolResult)}
        edits = [[place, text] for place, text in results.items() if self._texts.get(place) != text]
        self._texts = results
        return {"prompt": self._prompt.choice, "edits": edits}

    def earlier_reply(self, meter: Meter) -> Reply:
        """The journal's next reply, with the conversation as it was when the model gave that."""
        step = self._episode.take_step()
        if self._prompt.restore(*step["prompt"]):
            self._window.drop_thinking(0)
        for place, text in step["edits"]:
            entry = self._history[place]
            assert isinstance(entry, ToolResult)
            self._history[place], self._texts[place] = ToolResult(entry.call_id, text), text
            self._window.drop_thinking(place)
        return meter.repeat(step["reply"])

    def result(self, call: Callable[[], str]) -> str:
        """Make a tool call. If the journal has its result, it runs only to make its files again, and that stands."""
        episode = self._episode
        if episode.earlier_steps:
            with episode.clock.paused():
                call()
            text: str = episode.take_step()["text"]
            episode.transcript.events[-1]["text"] = redact(text)
        else:
            text = call()
            if not episode.finished:
                episode.journal("tool_result", text=text)
        self._texts[len(self._history)] = text
        return text
