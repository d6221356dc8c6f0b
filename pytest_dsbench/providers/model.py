"""Gets one reply from a model: waits out what passes, adapts to what the server refuses, and prices the result."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

from pytest_dsbench.core.errors import ApiError, SettingsError
from pytest_dsbench.core.records import Usage
from pytest_dsbench.core.replies import answer_span, split_reply
from pytest_dsbench.providers import text_calls
from pytest_dsbench.providers.adapter import TEXT_CALL, Adapter, Parts, shaped
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.cuts import is_far_below, must_be_read
from pytest_dsbench.providers.dialects import CACHE_MARK, Conversation, Json, Reply, read_calls
from pytest_dsbench.providers.endpoint import Endpoint, Route
from pytest_dsbench.providers.errors import Kind, RequestError
from pytest_dsbench.providers.prices import Tariff
from pytest_dsbench.providers.probing import ABOUT_A_PART, Trial, probe_like, send_adapting
from pytest_dsbench.providers.retries import RETRIED, UNUSABLE, Observer, Retries
from pytest_dsbench.providers.seeds import reseeded
from pytest_dsbench.providers.streams import decode, is_stream
from pytest_dsbench.providers.throttle import Throttle
from pytest_dsbench.util.text import suggestion

CHECK_TOKENS = 16
GIVE_UP_AFTER = 3
"""Requests in a row that used up their retries. If the check then fails too, the run stops."""
_PROBE_SECONDS = 60
_PROBE_RETRIES = 2
_DENSEST_TEXT = 1.25
"""Characters a token, as in tables of numbers."""
_LONG_REPLY_TOKENS = 8192
_FATAL = (Kind.KEY, Kind.QUOTA, Kind.MODEL, Kind.NOT_FOUND)
_ADVICE = {
    Kind.KEY: "{key}",
    Kind.QUOTA: "The account's quota is used up.",
    **dict.fromkeys((Kind.MODEL, Kind.NOT_FOUND), "Check the model's name and the address{ending}."),
    Kind.OVERSIZED: "A smaller context_window or max_tokens in an agent file makes requests smaller.",
    Kind.UNREACHABLE: "Check the address, and that the server is running.",
    Kind.SILENT: "If it is only slow, lower --dsbench-concurrency or raise request_timeout and --dsbench-max-seconds.",
}


class ModelError(ApiError):
    def __init__(self, message: str, error: RequestError, *, fatal: bool = False) -> None:
        super().__init__(message, fatal=fatal)
        self.kind, self.request_error = error.kind, error

    @property
    def is_about_request(self) -> bool:
        """Whether the server works, and another request might get a reply."""
        return self.kind not in (*_FATAL, *RETRIED)


class Model:
    """Threads may share one."""

    def __init__(self, config: ModelConfig, *, adaptive: bool = True, uses_sdk: bool = True) -> None:
        """Unless ``adaptive``, the caller decides how many requests are under way. A bridge needs no SDK."""
        self.throttle = Throttle(adaptive=adaptive)
        self._adapter = Adapter(config)
        self.adaptations = self._adapter.notes
        self.tariff = Tariff(config, self.endpoint.name)
        self.identity = config.identity
        self._given, self._uses_sdk = config, uses_sdk
        self._given_up = 0

    @property
    def endpoint(self) -> Endpoint:
        return self._adapter.endpoint(self._adapter.refused)

    @property
    def marks_cache(self) -> bool:
        """Whether requests ask the server to cache what their prompts share."""
        return CACHE_MARK in self._adapter.parameters(None, self._adapter.refused)

    @cached_property
    def config(self) -> ModelConfig:
        """With the table's context window, unless the user gave one."""
        return self._given.model_copy(update={"context_window": self.tariff.context_window})

    def check(self, like: Conversation | None = None, *, needs_cost: bool) -> None:
        """One short request with the real ones' parameters, and with the kinds of parts that ``like`` has."""
        unkept = f"--dsbench-max-cost cannot be kept, because {self.config.model}"
        if needs_cost and not self.tariff.is_known:
            example = "`prices: {input: 2.5, output: 10}`"
            raise SettingsError(
                f"{unkept} has no prices. Put {example}, in dollars a million tokens, in an agent file."
            )
        try:
            reply = self._probe(like or Conversation("", ""), _PROBE_RETRIES, None)
        except RequestError as error:
            advice = ""
            names = self.endpoint.models() if error.kind in (Kind.MODEL, Kind.NOT_FOUND) else []
            if names and self.config.model not in names:
                advice = suggestion(self.config.model, names) or f" The server has {', '.join(names[:5])}."
            raise ModelError(f"{self._explained(error)}{advice}", error, fatal=True) from None
        if needs_cost and reply.usage.cost is None and reply.finish_reason not in UNUSABLE.values():
            raise SettingsError(f"{unkept} at {self.endpoint.name} does not report its token usage.")

    def ask(
        self,
        conversation: Conversation,
        observer: Observer | None = None,
        seconds: float | None = None,
        *,
        typical: bool = True,
        cap: int | None = None,
    ) -> Reply:
        """Raises ``ModelError``. ``seconds`` may shorten the wait for one try.

        Only a ``typical`` request's time tells the throttle whether the server queues. ``cap`` replaces the
        configured limit on the reply.
        """
        throttle = self.throttle if typical else Throttle(adaptive=False)
        request = self._trial(
            conversation, cap or self.config.cap, observer or Observer(), throttle, self.config.retries, seconds
        )
        with self._watching(seconds):
            probe = self._short(conversation, self.config.cap, _PROBE_RETRIES, seconds)
            return send_adapting(self._adapter, request, probe)

    def relay(
        self, route: Route, headers: Mapping[str, str], body: Json, observer: Observer, seconds: float, epoch: int = 1
    ) -> Reply:
        """``ask`` for a request that another program wrote. It is sent as it is, but for a later epoch's seed."""
        body = reseeded(body, epoch)

        def send(allowed: float) -> Reply:
            observer.sending({})
            data = self.endpoint.forward(route, headers, body, allowed)
            reply = self._read(data, route, observer)
            read = reply.usage.input_tokens or 0
            if is_far_below(read, must_be_read(body)):
                observer.spent(reply.usage)
                raise RequestError(Kind.CONTEXT, f"the prompt is too long, and only {read:,} tokens of it were read")
            return replace(reply, raw=data)

        with self._watching(seconds):
            try:
                return Retries(observer, self.throttle, self.config.retries, self._timeout(seconds)).run(send)
            except RequestError as error:
                # One program's odd request must not stop the run.
                fatal = error.kind in _FATAL and self._is_down(seconds)
                raise ModelError(self._explained(error), error, fatal=fatal) from None

    def highest_cost(self, conversation: Conversation) -> float:
        said = [entry if isinstance(entry, str) else entry.text for entry in conversation.history]
        return self.cost_of(sum(map(len, [conversation.system, conversation.prompt, *said])), self.config.cap)

    def cost_of(self, characters: int, cap: int | None) -> float:
        """What the reply to so long a request could cost. Without a cap on its length, a long one is assumed."""
        return self.tariff.priced(Usage(int(characters / _DENSEST_TEXT), 0, cap or _LONG_REPLY_TOKENS)).cost or 0.0

    @contextmanager
    def _watching(self, seconds: float | None) -> Iterator[None]:
        """Explains an error, and makes it fatal once the server seems to be down for good."""
        try:
            try:
                yield
            except RequestError as error:
                raise ModelError(self._explained(error), error, fatal=error.kind in _FATAL) from None
        except ModelError as error:
            self._given_up += error.kind in RETRIED
            if self._given_up >= GIVE_UP_AFTER and self._is_down(seconds):
                message = f"{error} {GIVE_UP_AFTER} requests in a row have failed."
                raise ModelError(message, error.request_error, fatal=True) from None
            raise
        self._given_up = 0

    def _is_down(self, seconds: float | None) -> bool:
        """False if the trouble lies with some tasks, which must not keep a run from its others."""
        try:
            self._probe(Conversation("", ""), 0, min(seconds or _PROBE_SECONDS, _PROBE_SECONDS))
        except RequestError:
            return True
        self._given_up = 0
        return False

    def _probe(self, like: Conversation, retries: int, seconds: float | None) -> Reply:
        probe = self._short(like, self.config.cap or CHECK_TOKENS, retries, seconds)
        try:
            return send_adapting(self._adapter, probe, probe)
        except RequestError as error:
            if like.images and error.kind in (Kind.TRANSIENT, Kind.UNREACHABLE, Kind.CONTEXT):
                # It may have failed over the image, which proves nothing, and most tasks have none.
                return self._probe(replace(like, images=()), retries, seconds)
            if self.config.cap or error.kind not in ABOUT_A_PART:
                raise
        # The small cap was ours, and a reasoning budget may need a larger one.
        probe = self._short(like, None, retries, seconds)
        return send_adapting(self._adapter, probe, probe)

    def _short(self, like: Conversation, cap: int | None, retries: int, seconds: float | None) -> Trial:
        apart = Throttle(adaptive=False)  # So short a reply says nothing of the time that others take.
        return self._trial(probe_like(like), cap, Observer(), apart, min(retries, self.config.retries), seconds)

    def _trial(
        self,
        conversation: Conversation,
        cap: int | None,
        observer: Observer,
        throttle: Throttle,
        retries: int,
        seconds: float | None,
    ) -> Trial:
        def send(refused: Parts) -> Reply:
            once = partial(self._send, conversation, cap, refused, observer)
            try:
                return Retries(observer, throttle, retries, self._timeout(seconds)).run(once)
            except RequestError as error:
                if error.kind not in UNUSABLE:
                    raise
                return Reply(finish_reason=UNUSABLE[error.kind])

        return Trial(conversation, cap, send)

    def _timeout(self, seconds: float | None) -> float:
        return min(self.config.request_timeout, seconds or self.config.request_timeout)

    def _send(
        self, conversation: Conversation, cap: int | None, refused: Parts, observer: Observer, seconds: float
    ) -> Reply:
        adapter = self._adapter
        endpoint, parameters = adapter.endpoint(refused), reseeded(adapter.parameters(cap, refused), conversation.epoch)
        route, missed = endpoint.own_route, adapter.missed(conversation, refused)
        observer.sending({**parameters, **({"refused": missed} if missed else {})})
        body = route.dialect.body(shaped(conversation, refused), parameters)
        data = endpoint.post(body, seconds) if self._uses_sdk else endpoint.forward(route, {}, body, seconds)
        reply = self._read(data, route, observer)
        if is_stream(data) and "stream_options" in parameters and reply.usage.input_tokens is None:
            adapter.remember(frozenset({"stream"}), "tells no usage in a stream")
        if reply.calls:
            return reply
        if "stop" in parameters and self.config.stop and _may_stop_in_reasoning(reply):
            adapter.remember(frozenset({"stop"}), "could meet a stop sequence in its reasoning")
            if reply.finish_reason != "length" and not split_reply(reply.text).answer.strip():
                observer.spent(reply.usage)
                return self._send(conversation, cap, refused | {"stop"}, observer, seconds)
        if not {"stop", "stop_sequences"} & parameters.keys():
            reply = _stopped(reply, self.config.stop or ())
        if not conversation.tools or reply.is_truncated:
            return reply
        spelled = text_calls.read(split_reply(reply.text).answer, conversation.tools)
        calls = read_calls([("", name, arguments) for name, arguments in spelled])
        return replace(reply, calls=[replace(call, id=TEXT_CALL + call.id) for call in calls])

    def _read(self, data: bytes, route: Route, observer: Observer) -> Reply:
        reply = decode(data, route.dialect)
        reply = replace(reply, usage=self.tariff.priced(reply.usage, reply.billing))
        if reply.finish_reason in ("error", "content_filter"):
            observer.spent(reply.usage)
            kind = Kind.FILTER if reply.finish_reason == "content_filter" else Kind.TRANSIENT
            raise RequestError(kind, f"the server broke the reply off, with the reason {reply.finish_reason}")
        return reply

    def _explained(self, error: RequestError) -> str:
        tries = f" ({error.tries} tries)" * (error.tries > 1)
        ending = ", which usually ends in /v1" * (self.config.provider == "openai")
        advice = error.advice or _ADVICE.get(error.kind, "").format(key=self.endpoint.key_advice, ending=ending)
        return f"{self.config.model} at {self.endpoint.name}: {str(error).rstrip('.')}{tries}. {advice}".rstrip()


def _may_stop_in_reasoning(reply: Reply) -> bool:
    """Whether the reasoning is in the reply's text, or the reply has ended within it."""
    return answer_span(reply.text) != (0, len(reply.text)) or bool(reply.reasoning and not reply.text.strip())


def _stopped(reply: Reply, stops: Sequence[str]) -> Reply:
    """Ends the reply at the first stop sequence in its answer. One in its reasoning does not count."""
    start, end = answer_span(reply.text)
    if reply.finish_reason == "length" and not (start or reply.reasoning):
        return reply  # Nothing shows that the reasoning was over.
    places = [reply.text.find(stop, start, end) for stop in stops if stop in reply.text[start:end]]
    return replace(reply, text=reply.text[: min(places)], finish_reason="stop") if places else reply
