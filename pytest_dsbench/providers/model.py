"""Gets one reply from a model: waits out what passes, adapts to what the server refuses, and prices the result."""

import random
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from pytest_dsbench.core.errors import ApiError, SettingsError
from pytest_dsbench.core.records import Tool, Usage
from pytest_dsbench.providers.config import CAPS, SAMPLING, ModelConfig
from pytest_dsbench.providers.dialects import ChatCompletions, Conversation, Json, Reply, Responses
from pytest_dsbench.providers.endpoint import Endpoint
from pytest_dsbench.providers.refusals import Kind, Refusal
from pytest_dsbench.providers.throttle import Throttle
from pytest_dsbench.util.clock import exclude
from pytest_dsbench.util.text import one_line, suggestion

CHECK_PROMPT = "Reply with the word OK."
CHECK_TOKENS = 16
GIVE_UP_AFTER = 3
"""Requests in a row that used up their retries. If the check then fails too, the run stops."""
_PROBE_SECONDS = 60
_LONGEST_BACKOFF = 30
_DENSEST_TEXT = 1.25
"""Characters a token, as in tables of numbers."""
_LONG_REPLY_TOKENS = 8192
_OPTIONAL = (*CAPS, *SAMPLING, "include", "store")
"""What may be left out. Without its tools or its reasoning effort, another thing would be measured."""
_PASSING = (Kind.PASSING, Kind.UNREACHABLE, Kind.SILENT, Kind.RATE)
_ADVICE = {
    Kind.KEY: "Check the key in {key}.",
    Kind.QUOTA: "The account's quota is used up.",
    Kind.MODEL: "Check the model's name and the address, which usually ends in /v1.",
    Kind.UNREACHABLE: "Check the address, and that the server is running.",
    Kind.SILENT: "If it is only slow, lower --dsbench-concurrency or raise request_timeout and --dsbench-max-seconds.",
}


class ModelError(ApiError):
    def __init__(self, message: str, *, kind: Kind = Kind.REQUEST, fatal: bool = False) -> None:
        super().__init__(message, fatal=fatal)
        self.kind = kind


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

    def __init__(self, config: ModelConfig, *, adaptive: bool = True) -> None:
        """Unless ``adaptive``, the caller decides how many requests are under way."""
        self.config = config
        self.throttle = Throttle(adaptive=adaptive)
        self.endpoint = Endpoint(config)
        self.adaptations: list[str] = []
        """How requests differ from what was configured, as sentences."""
        self._dialect = Responses() if config.api == "responses" else ChatCompletions()
        self._refused: set[str] = set()
        self._given_up = 0
        self._lock = threading.Lock()

    def check(self, tools: Sequence[Tool] = (), *, needs_cost: bool) -> None:
        """One short request, with the parameters of the real ones."""
        unkept = f"--dsbench-max-cost cannot be kept, because {self.config.model}"
        if needs_cost and not self.config.prices:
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

    def ask(self, talk: Conversation, observer: Observer | None = None, seconds: float | None = None) -> Reply:
        """Raises ``ModelError``. ``seconds`` may shorten the wait for one try."""
        try:
            reply = self._ask(
                talk, observer or Observer(), self.throttle, self.config.cap, self.config.retries, seconds
            )
        except ModelError as error:
            self._given_up += error.kind in _PASSING
            if self._given_up >= GIVE_UP_AFTER and self._is_down(min(seconds or _PROBE_SECONDS, _PROBE_SECONDS)):
                message = f"{error} {GIVE_UP_AFTER} requests in a row have failed."
                raise ModelError(message, kind=error.kind, fatal=True) from None
            raise
        self._given_up = 0
        return reply

    def highest_cost(self, talk: Conversation) -> float:
        """What the next reply could cost. Without a cap on its length, a long one is assumed."""
        said = [entry if isinstance(entry, str) else entry.text for entry in talk.history]
        tokens = int(sum(map(len, [talk.system, talk.prompt, *said])) / _DENSEST_TEXT)
        return self._priced(Usage(tokens, 0, self.config.cap or _LONG_REPLY_TOKENS)).cost or 0.0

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
        seconds = min(self.config.request_timeout, seconds or self.config.request_timeout)
        retries_left, failures, replies = float(retries), 0, throttle.replies
        while True:
            with throttle.place():
                parameters, refused = self._parameters(cap), sorted(self._refused)
                observer.sending({**parameters, **({"refused": refused} if refused else {})})
                try:
                    with throttle.request() as request:
                        reply = self._try(talk, parameters, seconds * request.turns, observer)
                except Refusal as error:
                    refusal, lost = error, time.monotonic() - request.sent
                else:
                    exclude(throttle.replied(request, reply.usage.output_tokens or 0))
                    return reply
                if refusal.kind is Kind.OUTPUT:
                    return Reply(finish_reason="length")
                if self._adapt(refusal, talk, parameters, refused):
                    observer.lost(lost, f"{refusal}; adapting the request")
                    continue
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

    def _try(self, talk: Conversation, parameters: Json, seconds: float, observer: Observer) -> Reply:
        if "images" in self._refused:
            talk = replace(talk, images=())
        if "system" in self._refused and talk.system:
            talk = replace(talk, system="", prompt=f"{talk.system}\n\n{talk.prompt}")
        body = self.endpoint.post({**parameters, **self._dialect.body(talk)}, seconds)
        try:
            reply = self._dialect.read(body)
        except (LookupError, TypeError, AttributeError, ValueError):
            raise Refusal(Kind.PASSING, f"the answer is not a completion: {one_line(str(body), 100)}") from None
        reply = replace(reply, usage=self._priced(reply.usage))
        if reply.finish_reason in ("error", "abort", "insufficient_system_resource", "content_filter"):
            observer.spent(reply.usage)
            kind = Kind.REQUEST if reply.finish_reason == "content_filter" else Kind.PASSING
            raise Refusal(kind, f"the server broke the reply off, with the reason {reply.finish_reason}")
        if "stop" not in parameters and not reply.calls:
            for stop in self.config.stop or ():
                if stop in reply.text:
                    reply = replace(reply, text=reply.text.partition(stop)[0], finish_reason="stop")
        return reply

    def _parameters(self, cap: int | None) -> Json:
        config = self.config
        chosen: Json = {name: getattr(config, name) for name in SAMPLING}
        if config.temperature is None and config.mode == "direct":
            chosen["temperature"] = 0
        elif config.temperature == "default":
            chosen["temperature"] = None
        if config.api == "responses":
            reasoning = {"effort": config.reasoning_effort, "summary": config.reasoning_summary}
            chosen["reasoning"] = {name: value for name, value in reasoning.items() if value} or None
            chosen |= {"stop": None, "store": False, "include": ["reasoning.encrypted_content"]}
            names = [CAPS[2]]
        else:
            chosen["reasoning_effort"] = config.reasoning_effort
            names = [CAPS[1], CAPS[0]] if config.max_completion_tokens else [CAPS[0], CAPS[1]]
        chosen[next((name for name in names if name not in self._refused), names[0])] = cap
        given = {name: value for name, value in chosen.items() if value is not None} | config.extra_body
        return {"model": config.model, **{name: value for name, value in given.items() if name not in self._refused}}

    def _adapt(self, refusal: Refusal, talk: Conversation, parameters: Json, refused: Sequence[str]) -> bool:
        """Remember what the server will not take. False if leaving something out would not help."""
        if talk.images and "images" not in refused and refusal.lacks_vision():
            name, remedy = "images", "they are left out"
        elif talk.system and "system" not in refused and refusal.lacks(r"\bsystem\b"):
            name, remedy = "system", "the system prompt opens the first message"
        elif blamed := refusal.blames([name for name in parameters if name in _OPTIONAL]):
            name, remedy = blamed, "it is left out"
        else:
            return False
        with self._lock:
            if name not in self._refused:
                self._refused.add(name)
                if name in CAPS and (others := self._parameters(1).keys() & CAPS):
                    remedy = f"{others.pop()} is sent"
                if name not in CAPS or self.config.cap:
                    self.adaptations.append(f"{self.config.model} refuses {name}, so {remedy}")
        return True

    def _error(self, refusal: Refusal, *, tries: int) -> ModelError:
        parts = [f"{self.config.model} at {self.endpoint.name}: {str(refusal).rstrip('.')}"]
        parts.append(f" ({tries} tries)." if tries > 1 else ".")
        with suppress(KeyError):
            parts.append(" " + _ADVICE[refusal.kind].format(key=self.endpoint.key_variable))
        fatal = refusal.kind in (Kind.KEY, Kind.QUOTA, Kind.MODEL)
        return ModelError("".join(parts), kind=refusal.kind, fatal=fatal)

    def _priced(self, usage: Usage) -> Usage:
        prices = self.config.prices
        if prices is None or usage.input_tokens is None or usage.output_tokens is None:
            return usage
        cached = min(usage.cached_tokens or 0, usage.input_tokens)
        cost = (usage.input_tokens - cached) * prices.input + usage.output_tokens * prices.output
        cost += cached * (prices.input if prices.cached is None else prices.cached)
        return replace(usage, cost=cost / 1e6)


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
