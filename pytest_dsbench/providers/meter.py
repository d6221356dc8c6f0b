"""Holds a model's requests to one episode's limits, and writes each reply to the journal and the transcript."""

import json
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace

import msgspec

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import Outage
from pytest_dsbench.providers.dialects import Json, Reply
from pytest_dsbench.providers.model import Model, ModelError
from pytest_dsbench.providers.retries import Observer
from pytest_dsbench.util.secrets import hide_keys


class Meter(Observer):
    """Threads may share one."""

    def __init__(self, model: Model, episode: Episode) -> None:
        super().__init__(episode.budget, episode.count)
        self.model, self.episode = model, episode
        self.last_reply: Reply | None = None
        self._sent: Json = {}

    def turn(self, ask: Callable[[Observer], Reply], context: Callable[[], Mapping[str, object]] = dict) -> Reply:
        """One reply. Only a request that the server calls wrong or too long leaves the episode going.

        ``context`` gives what else a resumed episode must know of the request.
        """
        episode = self.episode
        try:
            episode.check_going()
            episode.begin_turn()
            with episode.waiting_for_model():
                try:
                    reply = ask(self)
                except Outage:
                    episode.cancel_turn()
                    raise
                stored = asdict(replace(reply, raw=b""))
                del stored["raw"]
                # A worker on another host has keys that the controller, which writes the journal, could not mask.
                episode.journal("reply", reply=json.loads(hide_keys(json.dumps(stored))), **context())
        except Outage as outage:
            if not (isinstance(outage, ModelError) and outage.is_about_request):
                episode.abort(outage)
            raise
        except Exception as bug:
            broken = Outage(f"the request to the model raised {bug!r}")
            episode.abort(broken)
            raise broken from bug
        if "refused" in self._sent:
            episode.details["server_refuses"] = ", ".join(self._sent["refused"])
        return self._take(reply)

    def repeat(self, stored: Json) -> Reply:
        """The turn for a reply from the journal, which the run has paid for already."""
        self.episode.begin_turn()
        reply = msgspec.convert(stored, Reply)
        self.episode.count(reply.usage)
        return self._take(reply)

    def rewind(self) -> None:
        """Give the episode all its turns and tokens back. What they cost stays counted."""
        self.episode.turns = self.episode.tokens = 0
        self.last_reply = None

    def replay(self, reply: Reply) -> Reply:
        """The turn for a reply from before ``rewind``, which the usage and the transcript have already."""
        self.episode.begin_turn()
        self.episode.use_tokens(reply.usage)
        self.last_reply = reply
        return reply

    def sending(self, parameters: Json) -> None:
        if parameters and parameters != self._sent:
            self._sent = parameters
            self.episode.record("request", parameters=parameters)

    def check_going(self) -> None:
        self.episode.check_going()

    def note(self, text: str) -> None:
        self.episode.record("note", text=text)

    def _take(self, reply: Reply) -> Reply:
        self.last_reply = reply
        self.episode.use_tokens(reply.usage)
        self.episode.record(
            "model",
            text=reply.text,
            reasoning=reply.reasoning,
            tool_calls=[asdict(call) for call in reply.calls],
            usage=asdict(reply.usage),
            finish_reason=reply.finish_reason,
            model=reply.model or self.model.config.model,
        )
        return reply
