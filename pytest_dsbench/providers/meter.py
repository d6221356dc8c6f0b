"""Holds a model's requests to one episode's limits and the run's cap, and writes them to the transcript."""

import time
from collections.abc import Callable
from dataclasses import asdict

from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import Outage
from pytest_dsbench.core.records import Usage
from pytest_dsbench.providers.dialects import Json, Reply
from pytest_dsbench.providers.model import Model, ModelError
from pytest_dsbench.providers.retries import Observer

LATE_SECONDS = 10
"""A request may take this much longer than a whole episode before it counts as unanswered."""


class Meter(Observer):
    """Threads may share one."""

    def __init__(self, model: Model, episode: Episode) -> None:
        self.model, self.episode = model, episode
        self.last_reply: Reply | None = None
        self._sent: Json = {}

    def turn(self, highest_cost: float, ask: Callable[[Observer, float], Reply]) -> Reply:
        """One reply. Only a request that the server calls wrong or too long leaves the episode going."""
        episode = self.episode
        try:
            with episode.waiting(), episode.reserving(highest_cost):
                episode.check_going()
                episode.begin_turn()
                try:
                    reply = ask(self, episode.limits.seconds + LATE_SECONDS)
                except ModelError:
                    episode.cancel_turn()
                    raise
                episode.spend(reply.usage)
        except Outage as outage:
            if not (isinstance(outage, ModelError) and outage.is_about_request):
                episode.abort(outage)
            raise
        self.last_reply = reply
        if "refused" in self._sent:
            episode.details["server_refuses"] = ", ".join(self._sent["refused"])
        episode.record(
            "model",
            text=reply.text,
            reasoning=reply.reasoning,
            tool_calls=[asdict(call) for call in reply.calls],
            usage=asdict(reply.usage),
            finish_reason=reply.finish_reason,
            model=reply.model or self.model.config.model,
        )
        episode.check_time()
        return reply

    def sending(self, parameters: Json) -> None:
        self.episode.check_going()
        if parameters and parameters != self._sent:
            self._sent = parameters
            self.episode.record("request", parameters=parameters)

    def lost(self, seconds: float, why: str) -> None:
        self.episode.exclude_time(seconds)
        self.episode.record("note", text=why)

    def pause(self, seconds: float) -> None:
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self.episode.check_going()
            time.sleep(min(left, 1))

    def spent(self, usage: Usage) -> None:
        self.episode.spend(usage)
