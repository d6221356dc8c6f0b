"""Each provider through its real SDK, against a server that enforces its protocol."""

import json
import math
import random
import time
from contextlib import suppress
from types import SimpleNamespace

import pytest
from api_server import APIS, CACHE_WRITES, Broken, Request, billed_tokens, found
from model_server import Raw, Reply, call, calls, refuse, say
from named_problems import RIGHT, write_problems

from pytest_dsbench.agents.chat import ChatAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import ApiError, EpisodeOver, SettingsError
from pytest_dsbench.core.records import Brief, EpisodeLimits, Image, Submission, Task, Usage
from pytest_dsbench.core.tools import tool
from pytest_dsbench.engine.runner import attempt_of
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation
from pytest_dsbench.providers.errors import Kind, RequestError
from pytest_dsbench.providers.model import Model
from pytest_dsbench.providers.streams import decode
from support import NO_SANDBOX

KINDS = {
    "chat": {},
    "responses": {"api": "responses"},
    "anthropic": {"provider": "anthropic"},
    "google": {"provider": "google"},
}
ECHO = tool("echo", "Repeat.", lambda my_text: my_text, my_text=("string", "It."))
ANSWER = tool("answer", "Hand in.", lambda answer: Submission(answer), final=True, answer=("string", "It."))
BRIEF = Brief("Q?", [ECHO, ANSWER], [Image("a.png", "image/png", b"PNG")], {"tools": "Use tools.", "direct": "Reply."})
each_api = pytest.mark.parametrize("kind", KINDS)


def model_of(kind, **more):
    return Model(ModelConfig(**{"model": "m", "retries": 0, **KINDS[kind], **more}))


def play(model):
    episode = Episode(Task("analysis", "q"), BRIEF, NO_SANDBOX, EpisodeLimits(20, 10**6, 60, 8000))
    with suppress(EpisodeOver):
        ChatAgent(model)(episode)
    return attempt_of(episode)


@each_api
@pytest.mark.parametrize("stream", [True, False])
def test_a_conversation_with_signed_reasoning(server, kind, stream):
    replies = [calls(("echo", {"my_text": "é\n1"}), ("echo", {"my_text": "2"})), say(""), call("answer", answer="42")]
    server.script = lambda request: replies[len(server.requests) - 1]
    attempt = play(model_of(kind, stream=stream))
    assert attempt.submission.content == "42"
    last = server.requests[-1]
    assert (last.results, bool(last.streams), last.tools >= {"echo", "answer"}) == (["é\n1", "2"], stream, True)
    assert all(text in json.dumps(last.body) for text in ("Use tools.", "UE5H", "my_text"))
    assert attempt.usage == Usage(**billed_tokens(server))
    assert {event["reasoning"] for event in attempt.transcript if event["kind"] == "model"} == {"Let me think."}


@pytest.mark.parametrize(
    ("kind", "given", "field", "sent"),
    [
        ("anthropic", {"thinking": 40000}, "thinking", {"type": "enabled", "budget_tokens": 40000}),
        ("anthropic", {"thinking": True, "mode": "direct"}, "thinking", {"type": "adaptive"}),
        ("anthropic", {"thinking": False}, "thinking", {"type": "disabled"}),
        ("anthropic", {"reasoning_effort": "High"}, "output_config", {"effort": "high"}),
        ("anthropic", {}, "cache_control", {"type": "ephemeral"}),
        ("anthropic", {"prompt_caching": False}, "cache_control", None),
        ("google", {"thinking": 512}, "thinkingConfig", {"thinkingBudget": 512, "includeThoughts": True}),
        ("google", {"reasoning_effort": "low"}, "thinkingConfig", {"thinkingLevel": "LOW", "includeThoughts": True}),
        ("google", {"max_tokens": 99}, "maxOutputTokens", 99),
    ],
)
def test_settings(server, kind, given, field, sent):
    model = model_of(kind, **given)
    model.check(needs_cost=False)
    model.ask(Conversation("", "Q?"))
    assert next(found(server.requests[0].body, field), None) == sent
    server.faults[:] = [fault for fault in server.faults if "budget_tokens" not in fault]  # The check's own small cap.


@each_api
def test_a_stream_that_breaks_or_stalls_is_never_an_answer(server, kind):
    for stalls, patience, cause in ((False, 60, "broke off"), (True, 0.3, "stalled")):
        model = model_of(kind, stall_timeout=patience)
        server.script = lambda request, stalls=stalls: Broken(say("The answer is 41."), stalls)
        with pytest.raises(ApiError, match=cause):
            model.ask(Conversation("", "Q?"))


def test_silence_before_the_first_event_is_no_stall(server, monkeypatch):
    first_event = math.inf

    def script(request):
        nonlocal first_event
        time.sleep(0.5)
        first_event = time.monotonic()
        return "42"

    # The clock stops with the silence, since a busy machine can cause a real stall between two events.
    stopping = SimpleNamespace(monotonic=lambda: min(time.monotonic(), first_event))
    monkeypatch.setattr("pytest_dsbench.providers.streams.time", stopping)
    server.script = script
    assert model_of("chat", stall_timeout=0.1).ask(Conversation("", "Q?")).text == "42"


@each_api
def test_a_reply_that_is_cut_off_is_truncated(server, kind):
    server.script = lambda request: say("Perhaps", finish="length")
    assert play(model_of(kind)).verdict.status == "truncated"


def anthropic_error(status, kind, message, headers=(), **more):
    return Raw(status, {"type": "error", "error": {"type": kind, "message": message, **more}}, dict(headers))


def gemini_quota(*details):
    error = {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": "You exceeded your current quota."}
    return Raw(429, {"error": {**error, "details": list(details)}})


def in_stream(event):
    return Broken(say("The answer is 41."), error=event)


SPENT = {"error_code": "enforced_spend_limit_reached"}
TOO_LONG = {"code": "context_length_exceeded", "message": "Your input exceeds the context window of this model."}


@pytest.mark.parametrize(
    ("kind", "fault", "expected", "wait"),
    [
        ("chat", refuse(429, "Rate limit reached.", headers={"retry-after-ms": "250"}), Kind.RATE, 0.25),
        ("chat", refuse(429, "You exceeded your current quota.", code="insufficient_quota"), Kind.QUOTA, None),
        ("chat", in_stream({"error": {"message": "Engine died.", "code": 500}}), Kind.TRANSIENT, None),
        ("chat", say("x", finish="content_filter: RECITATION"), Kind.FILTER, None),
        ("responses", in_stream({"type": "response.failed", "response": {"error": TOO_LONG}}), Kind.CONTEXT, None),
        (
            "responses",
            in_stream({"type": "error", "code": "rate_limit_exceeded", "message": "Later."}),
            Kind.RATE,
            None,
        ),
        ("anthropic", anthropic_error(429, "rate_limit_error", "Too many.", {"retry-after": "7"}), Kind.RATE, 7),
        ("anthropic", anthropic_error(429, "rate_limit_error", "Paused.", details=SPENT), Kind.QUOTA, None),
        ("anthropic", anthropic_error(400, "x", "You have reached your specified API usage limits."), Kind.QUOTA, None),
        ("anthropic", anthropic_error(529, "overloaded_error", "Overloaded"), Kind.TRANSIENT, None),
        ("anthropic", anthropic_error(401, "authentication_error", "invalid x-api-key"), Kind.KEY, None),
        ("anthropic", in_stream(anthropic_error(200, "overloaded_error", "Overloaded").body), Kind.TRANSIENT, None),
        ("anthropic", say("", finish="content_filter"), Kind.FILTER, None),
        ("google", gemini_quota(), Kind.RATE, None),
        ("google", gemini_quota({"retryDelay": "34s"}), Kind.RATE, 34),
        ("google", gemini_quota({"violations": [{"quotaId": "RequestsPerDay"}]}, {"retryDelay": "3s"}), Kind.QUOTA, 3),
        ("google", in_stream({"error": {"code": 503, "message": "The model is overloaded."}}), Kind.TRANSIENT, None),
        ("google", say("x", finish="content_filter"), Kind.FILTER, None),
    ],
)
def test_each_providers_errors_are_told_apart(server, kind, fault, expected, wait):
    server.script = lambda request: fault
    with pytest.raises(ApiError) as failed:
        model_of(kind).ask(Conversation("", "Q?"))
    assert (failed.value.kind, failed.value.request_error.wait) == (expected, wait)
    assert failed.value.fatal == (expected in (Kind.QUOTA, Kind.KEY))


@pytest.mark.parametrize(
    ("kind", "fault"),
    [
        ("google", say(None, finish="MALFORMED_FUNCTION_CALL")),
        ("chat", refuse(400, "Bad call.", code="tool_use_failed")),
    ],
)
def test_the_models_own_malformed_calls_end_in_a_failure(server, kind, fault):
    server.script = lambda request: fault
    assert (play(model_of(kind)).verdict.status, len(server.requests)) == ("no_answer", 3)


@pytest.mark.parametrize(
    ("fault", "when", "note"),
    [
        (refuse(400, "Verify your organization to stream this model.", param="stream"), "stream", "refuses stream"),
        (refuse(400, "Unknown argument: stream_options"), "stream", "refuses stream_options"),
        (refuse(400, "Function tools are not supported here. Use /v1/responses."), "messages", "Responses API"),
    ],
)
def test_requests_adapt_to_the_server(server, fault, when, note):
    server.script = lambda request: fault if when in request.body else "42"
    model = model_of("chat")
    assert [model.ask(Conversation("", "Q?")).text for _ in range(2)] == ["42", "42"]
    assert (len(server.requests), note in model.adaptations[0]) == (3, True)


def test_thinking_that_only_the_total_shows_is_output():
    body = {
        "choices": [{"message": {}}],
        "usage": {"prompt_tokens": 20, "completion_tokens": 424, "total_tokens": 1016},
    }
    assert model_of("chat").endpoint.own_route.dialect.read(body).usage.output_tokens == 996


@pytest.mark.parametrize(("kind", "api"), list(zip(KINDS, APIS.values(), strict=True)))
def test_a_stream_cut_anywhere_is_the_whole_reply_or_a_refusal(kind, api):
    request = Request(api, "", {}, {"model": "m", "stream_options": {"include_usage": True}})
    whole = api.whole(Reply("Some text.", [("echo", '{"my_text": "é"}')], reasoning="Hm."), request)
    lines = (event if isinstance(event, str) else json.dumps(event) for event in api.events(whole, request))
    data = "".join(f"data: {line}\r\n\r\n" for line in lines).encode()
    dialect, chance, replies = model_of(kind).endpoint.own_route.dialect, random.Random(3), 0
    for size in (len(data), *chance.sample(range(len(data)), 200)):
        try:
            reply = decode(data[:size], dialect)
        except RequestError:
            continue
        assert (reply.text, [made.parsed() for made in reply.calls]) == ("Some text.", [{"my_text": "é"}])
        replies += 1
    assert 0 < replies < 50


def test_prices_come_from_the_table_unless_the_user_gives_them(server):
    fresh = 100 - 40 - CACHE_WRITES
    listed = model_of("anthropic", priced_as="anthropic/claude-haiku-4-5")
    cost = (fresh * 1 + 40 * 0.1 + CACHE_WRITES * 1.25 + 20 * 5) / 1e6
    assert listed.ask(Conversation("", "Q?")).usage.cost == pytest.approx(cost)
    prices = {"input": 2, "output": 3, "cached": 1, "cache_write": 4}
    own = model_of("anthropic", priced_as="anthropic/claude-haiku-4-5", prices=prices, context_window=50_000)
    assert own.ask(Conversation("", "Q?")).usage.cost == pytest.approx((fresh * 2 + 40 + CACHE_WRITES * 4 + 60) / 1e6)
    assert (listed.config.context_window, own.config.context_window) == (200_000, 50_000)
    with pytest.raises(SettingsError, match="has no openai/nothing"):
        model_of("chat", priced_as="openai/nothing").check(needs_cost=False)


@pytest.mark.parametrize(
    ("name", "address", "known"),
    [
        ("gpt-4o-mini", "https://api.openai.com/v1", True),
        ("gpt-4o-mini", "http://localhost:8000/v1", False),
        ("gpt-4o-mini", "https://example.org/v1", False),
        ("my-own-model", "https://api.openai.com/v1", False),
    ],
)
def test_a_list_price_holds_only_at_its_provider(name, address, known):
    """No request is sent."""
    assert model_of("chat", model=name, base_url=address).tariff.is_known == known


@pytest.mark.parametrize(
    ("name", "path", "model"),
    [
        ("anthropic:claude-x", "/v1/messages", "claude-x"),
        ("google:gemini-x", "/v1beta/models/gemini-x:streamGenerateContent?alt=sse", "gemini-x"),
        ("qwen3:8b", "/v1/chat/completions", "qwen3:8b"),
    ],
)
@pytest.mark.slow
def test_a_name_may_begin_with_its_provider(project, server, name, path, model):
    server.script = lambda request: call("submit", code=RIGHT)
    run = project.pytest(f"--agent={name}", data=write_problems(project, ["a"]), env=server.env)
    assert run.statuses == {"pandas-000": "passed"}
    assert [(request.path, request.model) for request in server.requests] == [(path, model)]
