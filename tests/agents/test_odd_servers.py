"""Servers that refuse parts of a request, ignore others, or have words of their own for what went wrong."""

import json
import random
from contextlib import suppress

import pytest
from model_server import ModelServer, Raw, call, refuse, say
from named_problems import RIGHT

from pytest_dsbench.agents.chat import ChatAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import ApiError, EpisodeOver, Status
from pytest_dsbench.core.records import Brief, EpisodeLimits, Image, Submission, Task
from pytest_dsbench.core.tools import tool
from pytest_dsbench.engine.runner import attempt_of
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation
from pytest_dsbench.providers.errors import Kind, classify, finish_reason, known
from pytest_dsbench.providers.model import Model
from support import NO_SANDBOX, properties

ANSWER = tool("answer", "Hand in.", lambda answer: Submission(answer), final=True, answer=("string", "It."))
ECHO = tool("echo", "Repeat.", lambda text: text, text=("string", "It."))
BRIEF = Brief("Q?", [ECHO, ANSWER], [Image("a.png", "image/png", b"PNG")], {"tools": "Use tools."})
SAMPLING = {"temperature": 0.5, "top_p": 0.9, "stop": ["END"], "seed": 1, "frequency_penalty": 0.1, "max_tokens": 77}
FEATURES = ["system", "tools", "images", "stream", "top_k", *SAMPLING]


def features(request):
    has_image = any(isinstance(message.get("content"), list) for message in request.messages[:2])
    return {*request.body, *["system"] * bool(request.system), *["images"] * has_image}


def refusing(unwanted, status, script=lambda request: "42"):
    return lambda request: refuse(status, "The gnomes say no.") if features(request) & {*unwanted} else script(request)


@pytest.fixture
def server():
    with ModelServer(lambda request: "42") as running:
        yield running


def model_at(server, **more):
    return Model(ModelConfig(**{"model": "m", "base_url": server.url, "retries": 0, **more}))


def run(model, brief=BRIEF):
    episode = Episode(Task("analysis", "q"), brief, NO_SANDBOX, EpisodeLimits(20, 10**6, 60, 8000))
    with suppress(EpisodeOver):
        if reply := ChatAgent(model)(episode):
            episode.submit(Submission(reply))
    return attempt_of(episode)


@pytest.mark.parametrize("is_checked", [True, False], ids=["at the check", "in a worker that made no check"])
def test_exactly_what_is_refused_in_made_up_words_is_left_out(server, is_checked):
    rng = random.Random(0)
    for number, unwanted in enumerate([*([name] for name in FEATURES), *(rng.sample(FEATURES, 4) for _ in range(3))]):
        server.script = server.on_check = refusing(unwanted, (400, 404, 422)[number % 3])
        server.requests.clear()
        model = model_at(server, **SAMPLING, extra_body={"top_k": 5})
        if is_checked:
            ChatAgent(model).check(needs_cost=False)
        attempt = run(model)
        assert attempt.submission.content == "42"
        assert attempt.details["server_refuses"] == ", ".join(sorted(unwanted))
        assert features(server.requests[-1]) >= {*FEATURES} - {*unwanted}
        assert len(server.requests) == (1 if is_checked else 2)
        assert len(model.adaptations) == len(unwanted)


@pytest.mark.slow
def test_a_run_of_all_suites_completes_on_a_server_that_refuses_everything(project):
    def script(request):
        if '"name": "submit"' in request.prompt:
            return f"<tool_call>{json.dumps({'name': 'submit', 'arguments': {'code': RIGHT}})}</tool_call>"
        return "The answer is C."

    project.write("m.yaml", json.dumps({"model": "m", **SAMPLING}))
    picky = refusing(FEATURES, 422, script)
    with ModelServer(picky, on_check=picky) as server:
        done = project.pytest("--agent=m.yaml", "-k", "pandas-000 or c90-q01 or ferry", env=server.env)
    assert done.statuses == {"pandas-000": "passed", "c90-q01": "passed", "ferry-delays": "no_answer"}
    for name in {*FEATURES} - {"top_k"}:
        assert f"m refuses {name}, so" in done.output
    refused = properties(done.junit.find("testcase[@name='test_task[pandas-000]']"))["server_refuses"]
    assert refused == ", ".join(sorted({*FEATURES} - {"top_k", "images"}))


def test_tools_work_through_text_where_they_are_refused(server):
    def script(request):
        assert '"name": "echo"' in request.system
        if len(request.messages) == 2:
            return "".join(f'<tool_call>{{"name": "echo", "arguments": {{"text": "{n}"}}}}</tool_call>' for n in "ab")
        return "<function=answer><parameter=answer>42</parameter></function>"

    server.script = refusing(["tools"], 400, script)
    server.on_check = refusing(["tools"], 400)
    assert run(model_at(server)).submission.content == "42"
    results = "<tool_response>\na\n</tool_response>\n<tool_response>\nb\n</tool_response>"
    assert server.requests[-1].messages[3:] == [{"role": "user", "content": results}]


@pytest.mark.parametrize(
    ("refuses", "said", "left_out"),
    [
        (lambda body: {"temperature", "top_p"} <= body.keys(), "Pick one.", "top_p"),
        (lambda body: "seed" in body, "Only temperature and top_p are known here.", "seed"),
        (lambda body: "seed" in body or "stream" not in body, "No.", "seed"),
        (lambda body: {"tools", "messages"} <= body.keys(), "No.", "chat_completions"),
        (lambda body: "messages" in body, "No.", "chat_completions"),
    ],
    ids=["a pair", "misleading words", "streams only", "tools on Responses only", "Responses only"],
)
def test_the_trial_decides_and_not_the_wording(server, refuses, said, left_out):
    server.script = server.on_check = lambda request: refuse(400, said) if refuses(request.body) else "42"
    model = model_at(server, temperature=0.5, top_p=0.9, seed=1)
    ChatAgent(model).check(needs_cost=False)
    assert run(model).details["server_refuses"] == left_out


@pytest.mark.parametrize(
    ("status", "said"),
    [(404, "No endpoints found that support image input"), (400, "messages[1]: unknown variant `image_url`")],
)
def test_a_refused_image_is_left_out(server, status, said):
    server.script = lambda request: refuse(status, said) if "images" in features(request) else "42"
    attempt = run(model_at(server))
    assert (attempt.submission.content, attempt.details["server_refuses"]) == ("42", "images")


def test_a_server_that_crashes_on_the_trial_image_still_serves_tasks_without_one(server):
    server.on_check = lambda request: refuse(500, "Oops.") if "images" in features(request) else "OK"
    model = model_at(server)
    ChatAgent(model).check(needs_cost=False)
    assert (model.adaptations, len(server.checks)) == ([], 2)


@pytest.mark.parametrize("status", [400, 404])
def test_one_refused_task_changes_nothing_for_the_others(server, status):
    server.script = lambda request: refuse(status, "The gnomes dislike this question.")
    model = model_at(server, **SAMPLING)
    with pytest.raises(ApiError, match="gnomes") as failed:
        run(model)
    assert (failed.value.fatal, model.adaptations, len(server.requests)) == (False, [], 1)


@pytest.mark.parametrize("name", ["max_tokens", "max_completion_tokens", "max_output_tokens"])
@pytest.mark.parametrize("unwanted", [None, "max_tokens", "max_completion_tokens"])
def test_a_reply_is_capped_under_any_name(server, name, unwanted):
    """Without ``unwanted`` it is Ollama, which takes the newer name and ignores it."""
    honoured = "max_completion_tokens" if unwanted == "max_tokens" else "max_tokens"
    script = refusing([unwanted], 400, lambda request: "x" * request.body.get(honoured, 1000))
    server.script = server.on_check = script
    assert model_at(server, **{name: 7}).ask(Conversation("", "Q?")).text == "x" * 7


@pytest.mark.parametrize(
    "fault",
    [
        refuse(400, "Input length 30111 exceeds the maximum allowed input length of 9000 tokens"),
        refuse(400, "max_tokens must be at least 1, got -2119"),
        Raw(400, {"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}}),
        say("I see no question.", usage=(4096, 0, 5, 0)),
    ],
    ids=["SGLang", "vLLM", "OpenRouter", "Ollama"],
)
def test_an_overflow_shortens_the_prompt_or_is_a_labelled_failure(server, fault):
    brief = Brief("1," * 50_000, [ANSWER], fit=lambda size: "1," * (size // 2))
    server.script = lambda request: fault if len(request.prompt) > 12_000 and not request.is_check else "42"
    assert run(model_at(server), brief).verdict.status is Status.CONTEXT_LIMIT
    assert run(model_at(server, context_window=20_000), brief).submission.content == "42"


def completion(message, **choice):
    return Raw(200, {"choices": [{"message": message, "finish_reason": "stop", **choice}]})


@pytest.mark.parametrize(
    "fault",
    [
        refuse(500, "error parsing tool call: raw='ls', err=invalid character 'l'"),
        completion({"content": "?"}, finish_reason="function_call_filter: MALFORMED_FUNCTION_CALL"),
        completion(None, finish_reason="error", native_finish_reason="MALFORMED_FUNCTION_CALL"),
    ],
    ids=["Ollama", "Gemini", "OpenRouter"],
)
def test_a_malformed_call_gets_another_turn_and_in_the_end_counts(server, fault):
    server.script = lambda request: fault
    assert (run(model_at(server)).verdict.status, len(server.requests)) == (Status.NO_ANSWER, 3)
    server.script = lambda request: call("answer", answer="42") if "malformed" in str(request.messages) else fault
    assert run(model_at(server)).submission.content == "42"


@pytest.mark.parametrize("reason", ["RECITATION", "SAFETY", "content_filter: RECITATION", "sensitive"])
def test_a_filtered_reply_is_an_outage(server, reason):
    server.script = lambda request: say("The answer", finish=reason)
    with pytest.raises(ApiError, match="content_filter"):
        run(model_at(server))


@pytest.mark.parametrize("thought", [{"reasoning": "Hm."}, {"reasoning_content": ""}, {"reasoning_content": "Hm."}])
def test_reasoning_goes_back_as_it_came(server, thought):
    first = completion({"content": "Let me see.", **thought})
    server.script = lambda request: "42" if len(request.messages) > 2 else first
    run(model_at(server))
    assert server.requests[1].messages[2] == {"role": "assistant", "content": "Let me see.", **thought}


def test_a_quota_without_a_stated_wait_is_tried_again(server):
    server.script = lambda request: "42" if server.requests[1:] else refuse(429, "You exceeded your current quota")
    assert run(model_at(server, retries=1)).submission.content == "42"
    assert server.requests[1].time - server.requests[0].time >= 0.5


def test_mistrals_stream_of_thoughts_and_text(server):
    thought = [{"type": "thinking", "thinking": [{"type": "text", "text": "41?"}]}]
    deltas = [{"content": ""}, {"content": thought}, {"content": [{"type": "text", "text": "4"}]}, {"content": "2"}]
    events = [{"choices": [{"delta": delta}]} for delta in deltas] + [{"choices": [{"finish_reason": "stop"}]}]
    server.script = lambda request: Raw(200, (f"data: {json.dumps(event)}\n\n".encode() for event in events))
    assert model_at(server).ask(Conversation("", "Q?")).text == "42"


def test_each_known_error_is_recognised_by_its_own_row():
    for row in known()["errors"]:
        status, said = row["example"]
        assert (classify(status, {"error": {"message": said}}, {}).kind, bool(row["source"])) == (row["kind"], True)
    for row in known()["finish_reasons"]:
        assert finish_reason(row["example"]) == row["means"]
    assert [finish_reason(said) for said in ("stop", "tool_calls", "eos", "")] == [None] * 4


@pytest.mark.parametrize(
    ("status", "said", "headers", "kind", "wait"),
    [
        (429, "Rate limit reached on tokens per day. Please try again in 7m12.5s.", {}, Kind.RATE, 432.5),
        (429, "Rate limit reached on tokens per day. Please try again in 2h3m1s.", {}, Kind.QUOTA, 7381),
        (429, "Rate limit is exceeded. Please retry after 6 seconds.", {}, Kind.RATE, 6),
        (402, "Insufficient credits for the requests in flight.", {"retry-after": "2"}, Kind.RATE, 2),
        (403, "Input tokens plus max_tokens must be less than the context length.", {}, Kind.CONTEXT, None),
    ],
)
def test_waits_and_unusual_statuses(status, said, headers, kind, wait):
    error = classify(status, said, headers)
    assert (error.kind, error.wait) == (kind, wait)
