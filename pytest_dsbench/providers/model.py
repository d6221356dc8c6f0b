"""Gets one reply from a model: waits out what passes, adapts to what the server refuses, and prices the result."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property, partial

from pytest_dsbench.core.errors import ApiError, SettingsError
from pytest_dsbench.core.records import Usage
from pytest_dsbench.core.replies import answer_span, split_reply
from pytest_dsbench.providers import text_calls
from pytest_dsbench.providers.adapter import TEXT_CALL, Adapter, Parts, shaped
from pytest_dsbench.providers.config import CAPS, ModelConfig
from pytest_dsbench.providers.cuts import is_far_below, must_be_read
from pytest_dsbench.providers.dialects import CACHE_MARK, Conversation, Json, Reply, read_calls
from pytest_dsbench.providers.endpoint import Endpoint, Route, encode
from pytest_dsbench.providers.errors import Kind, RequestError
from pytest_dsbench.providers.prices import Tariff, UsualReply
from pytest_dsbench.providers.probing import ABOUT_A_PART, Trial, probe_like, send_adapting
from pytest_dsbench.providers.retries import RETRIED, UNUSABLE, Observer, Retries
from pytest_dsbench.providers.seeds import reseeded
from pytest_dsbench.providers.streams import Patience, decode, is_stream
from pytest_dsbench.providers.throttle import MOST, Throttle
from pytest_dsbench.util.text import suggestion

CHECK_TOKENS = 16
GIVE_UP_AFTER = 3
"""Requests in a row that used up their retries. If the check then fails too, the run stops."""
_PROBE_SECONDS = 60
_PROBE_RETRIES = 2
_DENSEST_TEXT = 1.25
"""Characters a token, as in tables of numbers."""
_IMAGE_CHARACTERS = 4000
"""So much dense text costs as much as a large image."""
_LONG_REPLY_TOKENS = 8192
_FATAL = (Kind.KEY, Kind.QUOTA, Kind.MODEL, Kind.NOT_FOUND)
_ADVICE = {
    Kind.KEY: "{key}",
    Kind.QUOTA: "The account's quota is used up.",
    **dict.fromkeys((Kind.MODEL, Kind.NOT_FOUND), "Check the model's name and the address{ending}."),
    Kind.OVERSIZED: "A smaller context_window or max_tokens in an agent file makes requests smaller.",
    Kind.UNREACHABLE: "Check the address, and that the server is running.",
    Kind.SILENT: "If it is only slow, lower --dsbench-concurrency or raise request_timeout.",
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

    def __init__(self, config: ModelConfig, *, adaptive: bool = True, most_episodes: int = MOST) -> None:
        """Unless ``adaptive``, the caller decides how many requests are under way."""
        self.throttle = Throttle(adaptive=adaptive, most_episodes=most_episodes)
        self.served_as = ""
        """The server's name for it, once it is checked."""
        self._adapter = Adapter(config)
        self.adaptations = self._adapter.notes
        self.tariff = Tariff(config, self.endpoint.name)
        self.identity = config.identity
        self._given = config
        self._usual = UsualReply()
        self._given_up = 0

    @property
    def endpoint(self) -> Endpoint:
        return self._adapter.endpoint(self._adapter.refused)

    @property
    def marks_cache(self) -> bool:
        """Whether requests ask the server to cache what their prompts share."""
        return CACHE_MARK in self._adapter.parameters(None, self._adapter.refused)

    @property
    def takes_images(self) -> bool:
        """False if its agent file says so, or its server has refused them."""
        return self.config.images and "images" not in self._adapter.refused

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
            reply = self._probe(like or Conversation("", ""), _PROBE_RETRIES, self.config.request_timeout)
        except RequestError as error:
            advice = ""
            names = self.endpoint.models() if error.kind in (Kind.MODEL, Kind.NOT_FOUND) else []
            if names and self.config.model not in names:
                advice = suggestion(self.config.model, names) or f" The server has {', '.join(names[:5])}."
            raise ModelError(f"{self._explained(error)}{advice}", error, fatal=True) from None
        self.served_as = reply.model
        if needs_cost and reply.usage.cost is None and reply.finish_reason not in UNUSABLE.values():
            raise SettingsError(f"{unkept} at {self.endpoint.name} does not report its token usage.")

    def ask(
        self,
        conversation: Conversation,
        observer: Observer | None = None,
        *,
        typical: bool = True,
        cap: int | None = None,
    ) -> Reply:
        """Raises ``ModelError``. ``cap`` replaces the configured limit on the reply.

        Only a ``typical`` request tells the throttle how fast the server is.
        """
        config, throttle = self.config, self.throttle if typical else Throttle(adaptive=False)
        said = [entry if isinstance(entry, str) else entry.text for entry in conversation.history]
        size = sum(map(len, [conversation.system, conversation.prompt, *said]))
        size += _IMAGE_CHARACTERS * (len(conversation.images) + len(conversation.tool_images))
        cost = self._highest_cost(size, cap or config.cap)
        retries = partial(Retries, throttle=throttle, allowed=config.retries, seconds=config.request_timeout, cost=cost)
        request = self._trial(conversation, cap or config.cap, observer or Observer(), retries)
        with self._watching():
            probe = self._short(conversation, config.cap, _PROBE_RETRIES, config.request_timeout)
            return send_adapting(self._adapter, request, probe)

    def relay(self, route: Route, headers: Mapping[str, str], body: Json, epoch: int, observer: Observer) -> Reply:
        """``ask`` for a request that another program wrote. It is sent as it is, but for a later epoch's seed."""
        sent = encode(reseeded(body, epoch))
        cap = next((body[name] for name in CAPS if type(body.get(name)) is int and body[name] > 0), None)
        config, cost = self.config, self._highest_cost(len(sent), cap)
        with self._watching():
            try:
                retries = Retries(observer, self.throttle, config.retries, config.request_timeout, cost)
                reply = retries.run(partial(self._post, self.endpoint, route, headers, sent))
            except RequestError as error:
                # One program's odd request must not stop the run.
                fatal = error.kind in _FATAL and self._is_down()
                raise ModelError(self._explained(error), error, fatal=fatal) from None
            read = reply.usage.input_tokens or 0
            if is_far_below(read, must_be_read(body)):
                raise RequestError(Kind.CONTEXT, f"the prompt is too long, and only {read:,} tokens of it were read")
            return reply

    def _highest_cost(self, characters: int, cap: int | None) -> float:
        """What the reply to so long a request could cost. Without a cap on its length, a long one is assumed."""
        return self.tariff.priced(Usage(int(characters / _DENSEST_TEXT), 0, cap or _LONG_REPLY_TOKENS)).cost or 0.0

    @contextmanager
    def _watching(self) -> Iterator[None]:
        """Explains an error, and makes it fatal once the server seems to be down for good."""
        try:
            try:
                yield
            except RequestError as error:
                raise ModelError(self._explained(error), error, fatal=error.kind in _FATAL) from None
        except ModelError as error:
            if error.kind in RETRIED:
                self._given_up += 1
            if self._given_up >= GIVE_UP_AFTER and self._is_down():
                message = f"{error} {GIVE_UP_AFTER} requests in a row have failed."
                raise ModelError(message, error.request_error, fatal=True) from None
            raise
        self._given_up = 0

    def _is_down(self) -> bool:
        """False if the trouble lies with some tasks, which must not keep a run from its others."""
        try:
            self._probe(Conversation("", ""), 0, min(self.config.request_timeout, _PROBE_SECONDS))
        except RequestError:
            return True
        self._given_up = 0
        return False

    def _probe(self, like: Conversation, retries: int, seconds: float) -> Reply:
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

    def _short(self, like: Conversation, cap: int | None, retries: int, seconds: float) -> Trial:
        apart = Throttle(adaptive=False)  # So short a reply says nothing of the time that others take.
        allowed = min(retries, self.config.retries)
        return self._trial(
            probe_like(like), cap, Observer(), lambda observer: Retries(observer, apart, allowed, seconds, 0)
        )

    def _trial(
        self, conversation: Conversation, cap: int | None, observer: Observer, retries: Callable[[Observer], Retries]
    ) -> Trial:
        adapter = self._adapter

        def send(refused: Parts) -> Reply:
            endpoint, missed = adapter.endpoint(refused), adapter.missed(conversation, refused)
            parameters = reseeded(adapter.parameters(cap, refused), conversation.epoch)
            observer.sending({**parameters, "refused": missed} if missed else parameters)
            body = encode(endpoint.own_route.dialect.body(shaped(conversation, refused), parameters))
            try:
                reply = retries(observer).run(partial(self._post, endpoint, endpoint.own_route, {}, body))
            except RequestError as error:
                if error.kind not in UNUSABLE:
                    raise
                return Reply(finish_reason=UNUSABLE[error.kind])
            if is_stream(reply.raw) and "stream_options" in parameters and reply.usage.input_tokens is None:
                adapter.remember(frozenset({"stream"}), "tells no usage in a stream")
            reply = replace(reply, raw=b"")
            if reply.calls:
                return reply
            if "stop" in parameters and self.config.stop and _may_stop_in_reasoning(reply):
                adapter.remember(frozenset({"stop"}), "could meet a stop sequence in its reasoning")
                if reply.finish_reason != "length" and not split_reply(reply.text).answer.strip():
                    return send(refused | {"stop"})
            if not {"stop", "stop_sequences"} & parameters.keys():
                reply = _stopped(reply, self.config.stop or ())
            return _with_spelled_calls(reply, conversation)

        return Trial(conversation, cap, send)

    def _post(
        self, endpoint: Endpoint, route: Route, headers: Mapping[str, str], body: bytes, patience: Patience
    ) -> Reply:
        """One try. A ``RequestError`` says what it has cost."""
        data = bytearray()
        try:
            endpoint.post(route, headers, body, data, patience)
            reply = decode(bytes(data), route.dialect)
        except RequestError as error:
            if cost := self._usual.cost_of_broken(len(body), bytes(data), self.tariff):
                error.billed, error.is_estimate = Usage(0, 0, 0, 0, cost), True
            raise
        reply = replace(reply, usage=self.tariff.priced(reply.usage, reply.billing), raw=bytes(data))
        if reply.finish_reason in ("error", "content_filter"):
            kind = Kind.FILTER if reply.finish_reason == "content_filter" else Kind.TRANSIENT
            broken = RequestError(kind, f"the server broke the reply off, with the reason {reply.finish_reason}")
            broken.billed = reply.usage
            raise broken
        self._usual.add(len(body), reply.usage)
        return reply

    def _explained(self, error: RequestError) -> str:
        tries = f" ({error.tries} tries)" if error.tries > 1 else ""
        ending = ", which usually ends in /v1" if self.config.provider == "openai" else ""
        advice = error.advice or _ADVICE.get(error.kind, "").format(key=self.endpoint.key_advice, ending=ending)
        return f"{self.config.model} at {self.endpoint.name}: {str(error).rstrip('.')}{tries}. {advice}".rstrip()


def _with_spelled_calls(reply: Reply, conversation: Conversation) -> Reply:
    """Takes tool calls from a reply's text, where a server has no parser for them."""
    if not conversation.tools or reply.is_truncated:
        return reply
    spelled = text_calls.read(split_reply(reply.text).answer, conversation.tools)
    calls = read_calls([("", name, arguments) for name, arguments in spelled])
    return replace(reply, calls=[replace(call, id=TEXT_CALL + call.id) for call in calls])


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
