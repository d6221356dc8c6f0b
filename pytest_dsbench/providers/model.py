"""Gets one reply from a model: waits out what passes, adapts to what the server refuses, and prices the result."""

import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial

from pytest_dsbench.core.errors import ApiError, SettingsError
from pytest_dsbench.core.records import Tool, Usage
from pytest_dsbench.providers.adapter import Adapter
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation, Json, Reply
from pytest_dsbench.providers.endpoint import Route
from pytest_dsbench.providers.prices import Tariff
from pytest_dsbench.providers.refusals import Kind, Refusal
from pytest_dsbench.providers.registry import PROVIDERS
from pytest_dsbench.providers.streams import decode, is_stream
from pytest_dsbench.providers.throttle import Throttle
from pytest_dsbench.util.clock import exclude
from pytest_dsbench.util.text import suggestion

CHECK_PROMPT = "Reply with the word OK."
CHECK_TOKENS = 16
GIVE_UP_AFTER = 3
"""Requests in a row that used up their retries. If the check then fails too, the run stops."""
_PROBE_SECONDS = 60
_LONGEST_BACKOFF = 30
_DENSEST_TEXT = 1.25
"""Characters a token, as in tables of numbers."""
_LONG_REPLY_TOKENS = 8192
_UNUSABLE = {Kind.OUTPUT: "length", Kind.CALL: "malformed_call"}
"""Refusals that are the model's own doing, with the finish reason that other servers would give."""
_PASSING = (Kind.PASSING, Kind.UNREACHABLE, Kind.SILENT, Kind.RATE)
_ADVICE = {
    Kind.KEY: "Check the key in {key}.",
    Kind.QUOTA: "The account's quota is used up.",
    Kind.MODEL: "Check the model's name and the address{ending}.",
    Kind.UNREACHABLE: "Check the address, and that the server is running.",
    Kind.SILENT: "If it is only slow, lower --dsbench-concurrency or raise request_timeout and --dsbench-max-seconds.",
}


class ModelError(ApiError):
    def __init__(
        self, message: str, *, kind: Kind = Kind.REQUEST, fatal: bool = False, refusal: Refusal | None = None
    ) -> None:
        super().__init__(message, fatal=fatal)
        self.kind, self.refusal = kind, refusal

    @property
    def is_about_request(self) -> bool:
        """Whether the server works, and another request might get a reply."""
        return self.kind in (Kind.REQUEST, Kind.CONTEXT, *_UNUSABLE)


class _Adapted(Exception):
    """The next try will differ in what the server refused."""


class Observer:
    """Hears what happens on the way to a reply. This one ignores it."""

    def sending(self, parameters: Json) -> None:
        """Comes before each try, and may raise to prevent it."""

    def lost(self, seconds: float, why: str) -> None:
        """This time went on something other than the model's work."""

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def spent(self, usage: Usage) -> None:
        """A reply that was of no use has to be paid for."""


class Model:
    """Threads may share one."""

    def __init__(self, config: ModelConfig, *, adaptive: bool = True, uses_sdk: bool = True) -> None:
        """Unless ``adaptive``, the caller decides how many requests are under way. A bridge needs no SDK."""
        self.throttle = Throttle(adaptive=adaptive)
        self.endpoint = PROVIDERS[config.provider](config)
        self.tariff = Tariff(config, self.endpoint.name)
        self.identity = config.identity
        self._given, self._uses_sdk = config, uses_sdk
        self._adapter = Adapter(config)
        self.adaptations = self._adapter.notes
        self._given_up = 0

    @cached_property
    def config(self) -> ModelConfig:
        """With the table's context window, unless the user gave one."""
        return self._given.model_copy(update={"context_window": self.tariff.context_window})

    def check(self, tools: Sequence[Tool] = (), *, needs_cost: bool) -> None:
        """One short request, with the parameters of the real ones."""
        unkept = f"--dsbench-max-cost cannot be kept, because {self.config.model}"
        if needs_cost and not self.tariff.is_known:
            example = "`prices: {input: 2.5, output: 10}`"
            raise SettingsError(
                f"{unkept} has no prices. Put {example}, in dollars a million tokens, in an agent file."
            )
        try:
            reply = self._probe(tools, min(self.config.retries, 2), None)
        except ModelError as error:
            advice = ""
            if error.kind is Kind.MODEL and (names := self.endpoint.models()) and self.config.model not in names:
                advice = suggestion(self.config.model, names) or f" The server has {', '.join(names[:5])}."
            elif tools and "tool" in str(error).lower():
                advice = " For a server without tool calls, write `mode: direct` in an agent file."
            raise ModelError(f"{error}{advice}", kind=error.kind, fatal=True) from None
        if needs_cost and reply.usage.cost is None and reply.finish_reason != "length":
            raise SettingsError(f"{unkept} at {self.endpoint.name} does not report its token usage.")

    def ask(
        self,
        talk: Conversation,
        observer: Observer | None = None,
        seconds: float | None = None,
        *,
        typical: bool = True,
    ) -> Reply:
        """Raises ``ModelError``. ``seconds`` may shorten the wait for one try.

        Only a ``typical`` request's time tells the throttle whether the server queues.
        """
        throttle = self.throttle if typical else Throttle(adaptive=False)
        with self._watching(seconds):
            return self._ask(talk, observer or Observer(), throttle, self.config.cap, self.config.retries, seconds)

    def relay(self, route: Route, headers: Mapping[str, str], body: Json, observer: Observer, seconds: float) -> Reply:
        """``ask`` for a request that another program wrote. It is sent as it is."""

        def send(allowed: float) -> Reply:
            observer.sending({})
            data = self.endpoint.forward(route, headers, body, allowed)
            return replace(self._read(data, route, observer), raw=data)

        with self._watching(seconds):
            try:
                return self._retry(send, observer, self.throttle, self.config.retries, seconds)
            except ModelError as error:
                # One program's odd request must not stop the run.
                error.fatal = error.fatal and self._is_down(min(seconds, _PROBE_SECONDS))
                raise

    def highest_cost(self, talk: Conversation) -> float:
        said = [entry if isinstance(entry, str) else entry.text for entry in talk.history]
        return self.cost_of(sum(map(len, [talk.system, talk.prompt, *said])), self.config.cap)

    def cost_of(self, characters: int, cap: int | None) -> float:
        """What the reply to so long a request could cost. Without a cap on its length, a long one is assumed."""
        return self.tariff.priced(Usage(int(characters / _DENSEST_TEXT), 0, cap or _LONG_REPLY_TOKENS)).cost or 0.0

    @contextmanager
    def _watching(self, seconds: float | None) -> Iterator[None]:
        """Makes an error fatal once the server seems to be down for good."""
        try:
            yield
        except ModelError as error:
            self._given_up += error.kind in _PASSING
            if self._given_up >= GIVE_UP_AFTER and self._is_down(min(seconds or _PROBE_SECONDS, _PROBE_SECONDS)):
                message = f"{error} {GIVE_UP_AFTER} requests in a row have failed."
                raise ModelError(message, kind=error.kind, fatal=True) from None
            raise
        self._given_up = 0

    def _is_down(self, seconds: float) -> bool:
        """False if the trouble lies with some tasks, which must not keep a run from its others."""
        try:
            self._probe((), 0, seconds)
        except ModelError:
            return True
        self._given_up = 0
        return False

    def _probe(self, tools: Sequence[Tool], retries: int, seconds: float | None) -> Reply:
        talk = Conversation("", CHECK_PROMPT, tools=tools)
        apart = Throttle(adaptive=False)  # So short a reply says nothing of the time that others take.
        try:
            return self._ask(talk, Observer(), apart, self.config.cap or CHECK_TOKENS, retries, seconds)
        except ModelError as error:
            if self.config.cap or error.kind is not Kind.REQUEST or "tokens" not in str(error):
                raise
        # The small cap was ours, and a reasoning budget may need a larger one.
        return self._ask(talk, Observer(), apart, None, retries, seconds)

    def _ask(
        self,
        talk: Conversation,
        observer: Observer,
        throttle: Throttle,
        cap: int | None,
        retries: int,
        seconds: float | None,
    ) -> Reply:
        try:
            return self._retry(partial(self._try, talk, cap, observer), observer, throttle, retries, seconds)
        except ModelError as error:
            if error.kind not in _UNUSABLE:
                raise
            return Reply(finish_reason=_UNUSABLE[error.kind])

    def _retry(
        self,
        send: Callable[[float], Reply],
        observer: Observer,
        throttle: Throttle,
        retries: int,
        seconds: float | None,
    ) -> Reply:
        seconds = min(self.config.request_timeout, seconds or self.config.request_timeout)
        retries_left, failures, replies = float(retries), 0, throttle.replies
        while True:
            with throttle.place():
                try:
                    with throttle.request() as request:
                        reply = send(seconds * request.turns)
                except _Adapted as adapted:
                    observer.lost(time.monotonic() - request.sent, f"{adapted}; adapting the request")
                    continue
                except Refusal as error:
                    refusal, lost = error, time.monotonic() - request.sent
                else:
                    exclude(throttle.replied(request, reply.usage.output_tokens or 0))
                    return reply
                if refusal.kind in _UNUSABLE:
                    raise self._error(refusal, tries=1)
                price = _price_of_retry(refusal, retries)
                if refusal.kind is Kind.SILENT:
                    throttle.timed_out(request)
                elif refusal.is_overload and (throttle.refused(request) or throttle.replies > replies):
                    price = 0  # The server is answering our other requests, so this one's turn will come.
                if price is None or retries_left < price:
                    observer.lost(lost, str(refusal))
                    raise self._error(refusal, tries=failures + 1)
                pause = _pause(refusal, failures)
                retries_left, failures, replies = retries_left - price, failures + 1, throttle.replies
                observer.lost(lost + pause, f"{refusal}; trying again in {pause:.1f} seconds")
                observer.pause(pause)

    def _try(self, talk: Conversation, cap: int | None, observer: Observer, seconds: float) -> Reply:
        endpoint, refused = self.endpoint, self._adapter.refused
        route = endpoint.own_route
        parameters = self._adapter.parameters(route.dialect, cap, refused)
        observer.sending({**parameters, **({"refused": sorted(refused)} if refused else {})})
        body = route.dialect.body(self._adapter.conversation(talk, refused), parameters)
        try:
            data = endpoint.post(body, seconds) if self._uses_sdk else endpoint.forward(route, {}, body, seconds)
            reply = self._read(data, route, observer)
        except Refusal as refusal:
            if self._adapter.needs_responses(refusal, body):
                self.endpoint = PROVIDERS[self.config.provider](self.config.model_copy(update={"api": "responses"}))
            elif not self._adapter.adapt(refusal, route.dialect, talk, parameters, refused):
                raise
            raise _Adapted(refusal) from None
        self._adapter.learn(reply, parameters, streamed=is_stream(data))
        if not {"stop", "stop_sequences"} & parameters.keys() and not reply.calls:
            for stop in self.config.stop or ():
                if stop in reply.text:
                    reply = replace(reply, text=reply.text.partition(stop)[0], finish_reason="stop")
        return reply

    def _read(self, data: bytes, route: Route, observer: Observer) -> Reply:
        reply = decode(data, route.dialect)
        reply = replace(reply, usage=self.tariff.priced(reply.usage, reply.cache_writes))
        if reply.finish_reason in ("error", "abort", "insufficient_system_resource", "content_filter"):
            observer.spent(reply.usage)
            kind = Kind.REQUEST if reply.finish_reason == "content_filter" else Kind.PASSING
            raise Refusal(kind, f"the server broke the reply off, with the reason {reply.finish_reason}")
        return reply

    def _error(self, refusal: Refusal, *, tries: int) -> ModelError:
        parts = [f"{self.config.model} at {self.endpoint.name}: {str(refusal).rstrip('.')}"]
        parts.append(f" ({tries} tries)." if tries > 1 else ".")
        with suppress(KeyError):
            ending = ", which usually ends in /v1" * (self.config.provider == "openai")
            parts.append(" " + _ADVICE[refusal.kind].format(key=self.endpoint.key_variable, ending=ending))
        fatal = refusal.kind in (Kind.KEY, Kind.QUOTA, Kind.MODEL)
        return ModelError("".join(parts), kind=refusal.kind, fatal=fatal, refusal=refusal)


def _price_of_retry(refusal: Refusal, retries: int) -> float | None:
    """How many of the allowed retries another try uses up, or ``None`` if it would meet the same end."""
    if refusal.kind is Kind.RATE:  # The normal state of a run with many requests.
        return 0.5 if refusal.wait is None else 0.25
    if refusal.kind is Kind.SILENT:  # Slow, and perhaps billed, so only once.
        return max(retries, 1) * 0.6
    return 1 if refusal.kind in _PASSING else None


def _pause(refusal: Refusal, failures: int) -> float:
    # Spread out, so that requests that were refused together do not come back together.
    if refusal.wait is not None:
        return refusal.wait + random.uniform(0, min(0.25 * (failures + 1), 2))
    return min(2.0 ** min(failures, 10), _LONGEST_BACKOFF) * random.uniform(0.5, 1)
