"""Journals the built-in agent's conversation, and rebuilds it and its sandbox when an episode is resumed."""

from base64 import b64decode, b64encode
from collections.abc import Callable

from pytest_dsbench.agents.fitting import PromptFitter
from pytest_dsbench.agents.window import Window
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.records import Image, ToolOutput
from pytest_dsbench.providers.dialects import Conversation, Json, Reply, ToolResult
from pytest_dsbench.providers.meter import Meter


class Steps:
    def __init__(self, episode: Episode, conversation: Conversation, prompt: PromptFitter, window: Window) -> None:
        self._episode, self._history, self._prompt, self._window = episode, conversation.history, prompt, window
        self._conversation = conversation
        self._texts: dict[int, str] = {}
        """The tool results as the journal has them, by their place in the history."""

    def context(self) -> Json:
        """How the conversation was shortened for the latest request. A model's reasoning may be bound to that."""
        results = {place: entry.text for place, entry in enumerate(self._history) if isinstance(entry, ToolResult)}
        edits = [[place, text] for place, text in results.items() if self._texts.get(place) != text]
        self._texts = results
        with_images = sorted(self._conversation.places_with_images())
        return {"prompt": self._prompt.choice, "edits": edits, "with_images": with_images}

    def earlier_reply(self, meter: Meter) -> Reply:
        """The journal's next reply, with the conversation as it was when the model gave that."""
        step = self._episode.take_step()
        if self._prompt.restore(*step["prompt"]):
            self._window.drop_thinking(0)
        for place, text in step["edits"]:
            entry = self._history[place]
            assert isinstance(entry, ToolResult)
            images = entry.images if place in step.get("with_images", ()) else ()
            self._history[place], self._texts[place] = ToolResult(entry.call_id, text, images), text
            self._window.drop_thinking(place)
        return meter.repeat(step["reply"])

    def result(self, call: Callable[[], ToolOutput]) -> ToolOutput:
        """Make a tool call. If the journal has its result, it runs only to make its files again, and that stands."""
        episode = self._episode
        if episode.earlier_steps:
            with episode.clock.paused():
                call()
            step = episode.take_step()
            images = tuple(Image(name, kind, b64decode(data)) for name, kind, data in step.get("images", ()))
            output = ToolOutput(step["text"], images)
            episode.transcript.replace_result(output)
        else:
            output = call()
            if not episode.finished:
                stored = [[image.name, image.media_type, b64encode(image.data).decode()] for image in output.images]
                episode.journal("tool_result", text=output.text, images=stored)
        self._texts[len(self._history)] = output.text
        return output
