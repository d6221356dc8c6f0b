"""One episode's way to its model, for a program that speaks the provider's protocol and holds no real key.

A reply is passed on once it is whole. So a stream that breaks is asked for again before the program sees any of it,
and the program cannot act on a reply that has not been counted.
"""

import json
import re
import secrets
import threading
from collections.abc import Callable, Collection
from concurrent.futures import wait
from contextlib import suppress
from functools import partial
from io import BufferedIOBase

from pytest_dsbench.core.errors import ApiError, EpisodeOver, Outage, Status
from pytest_dsbench.core.metering import LAST_TURN
from pytest_dsbench.providers.dialects import MALFORMED, Call, Json
from pytest_dsbench.providers.endpoint import Route
from pytest_dsbench.providers.errors import Kind
from pytest_dsbench.providers.exchange import Exchange, Rejected, error_body
from pytest_dsbench.providers.meter import Meter
from pytest_dsbench.providers.model import ModelError
from pytest_dsbench.providers.paid_replies import PaidReplies, Request
from pytest_dsbench.providers.screening import objection
from pytest_dsbench.providers.streams import events, is_stream
from pytest_dsbench.util.secrets import hide_keys, redact_error
from pytest_dsbench.util.text import cut_middle, one_line
from pytest_dsbench.util.threads import spawn

KEEP_ALIVE_SECONDS = 15
MOST_FAILURES = 10
"""Requests in a row that the server calls wrong. Programs try a few variations, and some never stop."""
_MOST_NOTES = 50
_LONGEST_RESULT = 100_000
_PASSED_HEADERS = re.compile(
    r"anthropic-(beta|version)|openai-beta|x-(codex|openai-internal|claude-code)-.+"
    r"|user-agent|originator|x-app|x-goog-api-client|(session|thread)-id"
)


class Bridge:
    """A ``Service``. With ``is_for_program``, it can be rewound, and records the tool results in requests."""

    def __init__(self, meter: Meter, allowed: Collection[str] = (), *, is_for_program: bool) -> None:
        self.key = f"dummy-{secrets.token_hex(16)}"
        """Worthless elsewhere. Where sandboxes share a network, it keeps each to its own bridge."""
        self.rejections: list[str] = []
        self.paid = PaidReplies()
        self._meter, self._model, self._episode = meter, meter.model, meter.episode
        self._allowed, self._is_for_program = allowed, is_for_program
        self._open_calls: list[Call] = []
        self._failures: list[ModelError] = []
        self._under_way = 0
        self._closed = False
        self._changed = threading.Condition()

    def variables(self, port: int) -> dict[str, str]:
        return self._model.endpoint.variables(f"http://127.0.0.1:{port}", self.key)

    def serve(self, incoming: BufferedIOBase, send: Callable[[bytes], None]) -> None:
        exchange = Exchange(incoming, send)
        try:
            exchange.read()
            self._relay(exchange, *self._admit(exchange))
        except Rejected as rejection:
            why = f"the bridge refuses {one_line(str(rejection))}"
            if exchange.method and why not in self.rejections and len(self.rejections) < _MOST_NOTES:
                self.rejections.append(why)
                self._episode.record("note", text=why)
            exchange.refuse(rejection.status, error_body(rejection.status, why))
        except (Outage, EpisodeOver) as ending:
            status, body = 400, error_body(400, "The episode is over.")
            if isinstance(ending, ModelError) and not self._episode.finished:
                error = ending.request_error
                status = error.status if 400 <= error.status < 429 else 400
                body = (
                    json.dumps(error.body).encode() if isinstance(error.body, dict) else error_body(status, str(error))
                )
            exchange.refuse(status, redact_error(body.decode()).encode())
        except Exception as bug:
            self._episode.abort(Outage(f"the bridge raised {bug!r}"))

    def is_over(self) -> bool:
        return self._episode.finished or self._episode.seconds_left <= 0

    def close(self) -> None:
        """Wait for the requests under way, which have to be paid for."""
        with self._changed:
            self._closed = True
            self._changed.wait_for(lambda: not self._under_way)
            while self._open_calls:
                self._record_result(self._open_calls[0], "[The program did not send this result to the model.]")

    def rewind(self) -> None:
        """The program starts again. It gets the replies that it had, which count as turns but cost nothing."""
        with self._changed:
            self._changed.wait_for(lambda: not self._under_way)
            self.paid.rewind()
            self._meter.rewind()
            self._closed = False

    def check_last_request(self) -> None:
        """Raises if the server refused it: what the program did after that is not the model's work."""
        if not self._failures:
            return
        if self._failures[-1].kind is Kind.CONTEXT:
            self._episode.fail(Status.CONTEXT_LIMIT, f"the input is too long for {self._failures[-1]}")
        if self._failures[-1].kind is Kind.OUTPUT:
            self._episode.fail(Status.TRUNCATED, f"the reply was truncated by {self._failures[-1]}")
        if self._failures[-1].kind is Kind.CALL:
            self._episode.fail(Status.NO_ANSWER, f"the last tool call was malformed, says {self._failures[-1]}")
        raise ApiError(str(self._failures[-1]))

    def _admit(self, exchange: Exchange) -> tuple[Route, Json]:
        if not any(self.key in value for value in (*exchange.headers.values(), *exchange.query.values())):
            raise Rejected(401, "a request without this episode's key")
        route = self._model.endpoint.route(exchange.path)
        if exchange.method != "POST" or not route:
            raise Rejected(404, f"{exchange.method} {exchange.path}, which is no model request")
        try:
            body = json.loads(exchange.body)
            asked, why = route.model or body.get("model"), objection(body, route.dialect, self._allowed)
        except MALFORMED:
            raise Rejected(400, "a body that is not a request in JSON") from None
        if asked != self._model.config.model:
            raise Rejected(400, f"the model {asked}, as this run measures {self._model.config.model}")
        if why:
            raise Rejected(400, why)
        return route, body

    def _relay(self, exchange: Exchange, route: Route, body: Json) -> None:
        streams = route.streams or bool(body.get("stream"))
        options = body.get("stream_options")
        hides_usage = (
            streams and route.usage_on_demand and not (isinstance(options, dict) and options.get("include_usage"))
        )
        if hides_usage:
            body["stream_options"] = {"include_usage": True}
        with self._changed:
            if self._closed:
                raise Rejected(400, "a request after the episode's end")
            self._under_way += 1
        turn = spawn(partial(self._turn, exchange, route, body))
        while not wait([turn], KEEP_ALIVE_SECONDS).done:
            exchange.keep_alive(stream=streams)
        data = turn.result()
        if hides_usage and is_stream(data):
            data = b"\n\n".join(block for block, event in events(data) if not event or event.get("choices"))
        data = hide_keys(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")
        exchange.answer(data, stream=is_stream(data))

    def _turn(self, exchange: Exchange, route: Route, body: Json) -> bytes:
        headers = {name: value for name, value in exchange.headers.items() if _PASSED_HEADERS.fullmatch(name)}
        headers = {name: value for name, value in headers.items() if value.isascii() and value.isprintable()}
        try:
            request = Request.of(route, body)
            with self._changed:
                if paid := self.paid.take(request):
                    self._failures = []
                    return self._meter.replay(paid).raw
            self._record_results(route, body)
            last = self._meter.last_reply
            if last and self._episode.is_last_turn(last.usage.input_tokens or 0):
                self._episode.record("user", text=LAST_TURN)
                body = _with_message(body, LAST_TURN)
            reply = self._meter.turn(partial(self._model.relay, route, headers, body, self._episode.epoch))
            with self._changed:
                self._failures = []
                if self._is_for_program:
                    self._open_calls += reply.calls
                    self.paid.add(request, reply)
            return reply.raw
        except ModelError as error:
            self._failures = [*self._failures, error]
            if len(self._failures) >= MOST_FAILURES:
                try:
                    self.check_last_request()
                except Outage as outage:
                    self._episode.abort(outage)
            raise
        finally:
            with self._changed:
                self._under_way -= 1
                self._changed.notify_all()

    def _record_results(self, route: Route, body: Json) -> None:
        with self._changed, suppress(*MALFORMED):  # The server will say what is wrong with the request.
            results = route.dialect.results(body) if self._open_calls else []
            for call in list(self._open_calls):
                found = [result for result in reversed(results) if result.call_id == call.id]
                if found := found or [result for result in results if result.call_id == call.name]:
                    results.remove(found[0])
                    self._record_result(call, found[0].text)

    def _record_result(self, call: Call, text: str) -> None:
        self._open_calls.remove(call)
        self._episode.record("tool_call", name=call.name, arguments=call.parsed() or {})
        self._episode.record("tool_result", name=call.name, text=cut_middle(text, _LONGEST_RESULT))


def _with_message(body: Json, text: str) -> Json:
    """A program's request, with a further message from the user."""
    for name, content in (
        ("messages", {"content": text}),
        ("input", {"content": text}),
        ("contents", {"parts": [{"text": text}]}),
    ):
        if isinstance(body.get(name), list):
            return {**body, name: [*body[name], {"role": "user", **content}]}
    return body
