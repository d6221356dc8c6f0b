"""What is sent to a server and what is made of its answers, through the real SDK but without pytest workers."""

import random
import socket

import pytest
from model_server import KEY, ModelServer, Raw, call, calls, refuse, say

from pytest_dsbench.agents.chat import ChatAgent
from pytest_dsbench.agents.files import read_config
from pytest_dsbench.core.episode import ALREADY_OVER, Episode
from pytest_dsbench.core.errors import AgentError, ApiError, EpisodeOver, JudgeError, SettingsError, Status
from pytest_dsbench.core.records import Brief, EpisodeLimits, Image, Submission, Task, Usage
from pytest_dsbench.core.tools import tool
from pytest_dsbench.engine.runner import attempt_of
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Call, Conversation
from pytest_dsbench.providers.errors import Kind, classify
from pytest_dsbench.providers.judge import ModelJudge
from pytest_dsbench.providers.model import Model
from support import NO_SANDBOX, ROOT

ANSWER = tool("answer", "Hand in.", lambda answer: Submission(answer), final=True, answer=("string", "It."))
DUMP = tool("dump", "Print a lot.", lambda: "x" * 4000)
BOTH = {"tools": "Use tools.", "direct": "Just reply."}
LIMITS = EpisodeLimits(20, 10**6, 60, 8000)
PICTURE = Image("a.png", "image/png", b"PNG")
TOO_LONG = refuse(400, "the request exceeds the available context size, try increasing it")


@pytest.fixture
def server():
    with ModelServer(lambda request: "42") as running:
        yield running


def config(server, **more):
    return ModelConfig(**{"model": "m", "base_url": server.url, "retries": 0, **more})


def episode_of(brief):
    return Episode(Task("analysis", "q"), brief, NO_SANDBOX, LIMITS)


def play(model_config, brief):
    episode = episode_of(brief)
    try:
        reply = ChatAgent(Model(model_config))(episode)
    except EpisodeOver:
        reply = None
    return reply, attempt_of(episode)


def test_direct_mode_is_one_greedy_completion(server):
    assert play(config(server, mode="direct"), Brief("Q?", [ANSWER], instructions=BOTH))[0] == "42"
    messages = [{"role": "system", "content": "Just reply."}, {"role": "user", "content": "Q?"}]
    sent = {"model": "m", "temperature": 0, "stream": True, "stream_options": {"include_usage": True}}
    assert [request.body for request in server.requests] == [{**sent, "messages": messages}]


def test_direct_mode_spends_nothing_on_a_task_that_needs_tools(server):
    with pytest.raises(AgentError, match="mode: tools"):
        play(config(server, mode="direct"), Brief("Q?", [ANSWER], instructions={"tools": ""}))
    assert not server.requests


def test_a_plain_reply_is_no_answer_where_a_file_is_wanted(server):
    final = tool("answer", "Hand in.", str, final=True, path=("string", "The file."))
    _, attempt = play(config(server), Brief("Q?", [final]))
    assert (attempt.verdict.status, len(server.requests)) == (Status.NO_ANSWER, 3)


def test_unfinished_thought_is_no_answer(server):
    server.script = lambda request: say("<think>Perhaps 42, or", finish="length")
    _, attempt = play(config(server, mode="direct"), Brief("Q?", [ANSWER], instructions=BOTH))
    assert attempt.verdict.status is Status.TRUNCATED


def test_the_file_replaces_prompts_and_adds_parameters(server, monkeypatch):
    monkeypatch.setenv("GATE", "open-sesame-123")
    own = {"system_prompt": {"analysis": "Be brief."}, "user_prompt": "{prompt} In {euros}.", "reasoning_effort": "low"}
    own |= {"extra_body": {"top_k": 5}, "headers": {"X-Gate": "${GATE}"}}
    _, attempt = play(config(server, **own), Brief("Q?", [ANSWER], instructions=BOTH))
    (request,) = server.requests
    assert (request.system, request.prompt) == ("Be brief.", "Q? In {euros}.")
    assert (request.body["reasoning_effort"], request.body["top_k"]) == ("low", 5)
    assert request.headers["x-gate"] == "open-sesame-123"
    assert [event["text"] for event in attempt.transcript[:2]] == [request.system, request.prompt]


@pytest.mark.parametrize("api", ["chat", "responses"])
def test_images_are_sent(server, api):
    play(config(server, api=api), Brief("Q?", [ANSWER], [PICTURE], BOTH))
    url = server.requests[0].messages[1]["content"][1]["image_url"]
    assert (url["url"] if api == "chat" else url) == "data:image/png;base64,UE5H"


def test_refused_images_and_system_prompts_are_adapted_on_record(server):
    def script(request):
        if isinstance(request.messages[-1]["content"], list):
            return refuse(500, "image input is not supported - hint: you may need to provide the mmproj")
        return refuse(400, "System role not supported") if request.system else "42"

    server.script = script
    reply, attempt = play(config(server), Brief("Q?", [ANSWER], [PICTURE], BOTH))
    assert (reply, server.requests[-1].prompt) == ("42", f"Use tools.\n{LIMITS.describe()}\n\nQ?")
    assert attempt.transcript[-2]["parameters"]["refused"] == ["images", "system"]


@pytest.mark.parametrize(
    ("field", "message", "explained"),
    [
        ("max_tokens", "max_tokens is too large: 9000.", "too large"),
        ("reasoning_effort", "Wobbly request.", "answers without reasoning_effort: fix"),
        ("grammar", "Wobbly request.", "answers without grammar: fix"),
    ],
)
def test_what_would_change_the_measurement_is_never_dropped(server, field, message, explained):
    server.on_check = lambda request: refuse(400, message) if field in request.body else "OK"
    model = Model(config(server, api="chat", max_tokens=9000, reasoning_effort="high", extra_body={"grammar": "x"}))
    with pytest.raises(ApiError, match=explained):
        model.check(needs_cost=False)
    assert not model.adaptations


def test_a_long_episode_is_trimmed_before_it_reaches_the_window(server):
    def script(request):
        tokens = len(str(request.messages)) // 4
        assert tokens < 4000
        step = ("dump", {}) if len(request.results) < 10 else ("answer", {"answer": "42"})
        return calls(step, usage=(tokens, 0, 10, 0))

    server.script = script
    _, attempt = play(config(server, context_window=5000), Brief("Q?", [DUMP, ANSWER], instructions=BOTH))
    assert (attempt.submission.content, len(server.requests)) == ("42", 11)
    assert [len(result) < 100 for result in server.requests[-1].results[::9]] == [True, False]


def test_a_prompt_is_fitted_only_to_a_stated_window(server):
    brief = Brief("1," * 50_000, [ANSWER], instructions=BOTH, fit=lambda size: "1," * (size // 2))
    server.script = lambda request: TOO_LONG if len(request.prompt) > 2500 else "42"
    assert play(config(server), brief)[1].verdict.status is Status.CONTEXT_LIMIT
    reply, attempt = play(config(server, context_window=4000), brief)
    assert (reply, len(server.requests)) == ("42", 3)
    assert [event["text"] for event in attempt.transcript if event["kind"] == "prompt"] == [server.requests[-1].prompt]


def test_nothing_after_the_end_changes_the_result():
    episode = episode_of(Brief("Q?", [ANSWER]))
    episode.call("answer", answer="first")
    assert episode.call("answer", answer="second") == ALREADY_OVER
    episode.submit(Submission("third"))
    episode.abort(ApiError("late"))
    assert attempt_of(episode).submission.content == "first"


@pytest.mark.parametrize(
    ("more", "path"),
    [
        ("api_version: 2024-10-21", "/openai/deployments/dep/chat/completions?api-version=2024-10-21"),
        ("api_version: 2025-04-01-preview\napi: responses", "/openai/responses?api-version=2025-04-01-preview"),
        ("", "/openai/v1/chat/completions"),
    ],
)
def test_azure(server, project, monkeypatch, more, path):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", f"{server.root}/")
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", KEY)
    Model(read_config(project.write("a.yaml", f"provider: azure\nmodel: dep\n{more}"))).check(needs_cost=False)
    (request,) = server.checks
    assert request.path == path
    assert KEY in request.headers.get("api-key", request.headers.get("authorization"))


@pytest.mark.parametrize("name", ["hosted", "local"])
def test_the_model_examples_answer(server, name):
    example = read_config(ROOT / "agents" / f"{name}.yaml").model_copy(update={"base_url": server.url})
    assert play(example, Brief("Q?", [ANSWER], instructions=BOTH))[0] == "42"


def test_the_check_names_what_to_fix(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://me:hunter2@127.0.0.1:{closed.getsockname()[1]}/v1"
        with pytest.raises(ApiError, match=r"m at http://127.*server is running"):
            Model(config(server, base_url=url)).check(needs_cost=False)
    with pytest.raises(SettingsError, match="base_url must be an address"):
        Model(config(server, base_url="localhost:8000")).check(needs_cost=False)
    with pytest.raises(SettingsError, match="UNSET_KEY, which is not set"):
        Model(config(server, api_key_env="UNSET_KEY")).check(needs_cost=False)
    server.on_check = lambda request: say("OK", usage=None)
    with pytest.raises(SettingsError, match="does not report its token usage"):
        Model(config(server, prices={"input": 1, "output": 1})).check(needs_cost=True)


def test_one_bad_image_does_not_cost_the_others(server):
    server.script = lambda request: refuse(400, "You uploaded an unsupported image.")
    with pytest.raises(ApiError):
        play(config(server), Brief("Q?", [ANSWER], [PICTURE], BOTH))
    assert len(server.requests) == 1


@pytest.mark.parametrize(("check", "fatal"), [(refuse(502, "Bad gateway."), True), ("OK", False)])
def test_failures_in_a_row_stop_the_run_only_if_the_server_is_down(server, check, fatal):
    server.script, server.on_check = lambda request: refuse(502, "Bad gateway."), lambda request: check
    model, seen = Model(config(server)), []
    for _ in range(3):
        with pytest.raises(ApiError) as failed:
            model.ask(Conversation("", "Q?"))
        seen.append(failed.value.fatal)
    assert seen == [False, False, fatal]


def test_the_checks_own_cap_refuses_no_model(server):
    too_small = refuse(400, "`max_tokens` must be greater than `thinking.budget_tokens`.")
    server.on_check = lambda request: too_small if "max_tokens" in request.body else "OK"
    Model(config(server)).check(needs_cost=False)
    assert [request.body.get("max_tokens") for request in server.checks] == [16, None]


@pytest.mark.parametrize(
    ("fault", "advice"),
    [
        (refuse(404, "The model `test-modle` does not exist."), "Did you mean test-model"),
        (refuse(429, "You exceeded your current quota.", code="insufficient_quota"), "used up"),
    ],
)
def test_the_check_does_not_retry_what_cannot_pass(server, fault, advice):
    server.on_check = lambda request: fault
    with pytest.raises(ApiError, match=advice):
        Model(config(server, model="test-modle", retries=5)).check(needs_cost=False)
    assert len(server.checks) == 1


def test_the_other_name_of_the_cap_is_tried(server):
    unknown = refuse(400, "Unrecognized request argument supplied: max_completion_tokens")
    server.script = lambda request: unknown if "max_completion_tokens" in request.body else "42"
    model = Model(config(server, max_completion_tokens=77))
    assert [model.ask(Conversation("", "Q?")).text for _ in range(2)] == ["42", "42"]
    assert [request.body.get("max_tokens") for request in server.requests] == [77, 77, 77]


def test_the_judge_gives_a_whole_reply_with_its_cost(server):
    server.script = lambda request: "<think>False?</think> True."
    done = ModelJudge(config(server, prices={"input": 1e4, "output": 0}), lambda: None, needs_cost=False).complete(
        "Rules.", "Case."
    )
    assert (done.text, done.usage) == ("True.", Usage(100, 40, 20, 5, 1.0))
    assert (server.requests[0].system, server.requests[0].body["temperature"]) == ("Rules.", 0)


@pytest.mark.parametrize(
    "reply", [refuse(500, "True"), TOO_LONG, say("True", finish="length"), say(" "), say(None), call("x"), Raw(200, {})]
)
def test_any_trouble_of_the_judge_is_a_judge_error(server, reply):
    server.script = lambda request: reply
    with pytest.raises(JudgeError):
        ModelJudge(config(server), lambda: None, needs_cost=False).complete("Rules.", "Case.")


def test_a_judge_with_a_wrong_key_is_found_by_the_check(server):
    server.on_check = lambda request: refuse(401, "No.")
    with pytest.raises(JudgeError, match="OPENAI_API_KEY"):
        ModelJudge(config(server), lambda: None, needs_cost=False).check()


@pytest.mark.parametrize(
    ("status", "message", "kind"),
    [
        (400, "prompt is too long: 210000 tokens > 200000 maximum", Kind.CONTEXT),
        (400, "'max_tokens' is too large: 900. This model's maximum context length is 1024 tokens", Kind.CONTEXT),
        (500, "Context size has been exceeded.", Kind.TRANSIENT),
        (429, "You exceeded your current quota. Please retry in 12.5s.", Kind.RATE),
        (429, "Request too large for m on tokens per min: Limit 30000, Requested 50000.", Kind.OVERSIZED),
        (400, "Your credit balance is too low.", Kind.QUOTA),
        (500, "failed to allocate memory for context size 8192", Kind.TRANSIENT),
        (429, "Resource has been exhausted (e.g. check quota).", Kind.RATE),
        (402, "Payment required", Kind.QUOTA),
        (400, "API key not valid. Please pass a valid API key.", Kind.KEY),
        (400, "x/y is not a valid model ID", Kind.MODEL),
        (403, "Your input was flagged by moderation.", Kind.FILTER),
    ],
)
def test_errors_are_told_apart_by_their_words(status, message, kind):
    for body in (message, {"message": message}, [{"error": {"message": message}}], {"detail": message}):
        assert classify(status, body, {}).kind is kind


def test_mangled_arguments_always_go_back_as_json():
    chance, valid = random.Random(1), 0
    for _ in range(500):
        text = '{"command": "ls \\"a\\"", "n": [1.5, null]}'
        place = chance.randrange(len(text))
        made = Call("1", "bash", text[:place] + chance.choice(["", "NaN", "\n", "}", "e999", "\\"]) + text[place + 1 :])
        assert Call("1", "bash", made.echo()["arguments"]).parsed() == (made.parsed() or {})
        valid += made.parsed() is not None
    assert 0 < valid < 500


def test_a_mangled_completion_is_a_reply_or_an_api_error(server):
    def mangled(value):
        if chance.random() < 0.12:
            return chance.choice([None, 3, "x", [], {}, [None], {"type": 1}])
        if isinstance(value, dict):
            return {key: mangled(inner) for key, inner in value.items()}
        return [mangled(inner) for inner in value] if isinstance(value, list) else value

    chance, errors = random.Random(2), 0
    made = {"id": "1", "function": {"name": "answer", "arguments": "{}"}}
    message = {"content": [{"type": "text", "text": "hi"}], "tool_calls": [made]}
    body = {"choices": [{"message": message, "finish_reason": "stop"}], "usage": {"prompt_tokens": 1}}
    server.script = lambda request: Raw(200, {key: mangled(value) for key, value in body.items()})
    model = Model(config(server))
    for _ in range(100):
        try:
            assert isinstance(model.ask(Conversation("", "Q?")).text, str)
        except ApiError:
            errors += 1
    assert 0 < errors < 100
