"""What providers do beside answering: they cut, cache, bind thinking, bill and refuse. Real clients meet each."""

import json
import random
import re
import time
from contextlib import suppress
from dataclasses import replace

import pytest
from api_server import ApiServer, Broken, found
from model_server import ModelServer, Raw, call, refuse, say

from pytest_dsbench.agents.chat import ChatAgent
from pytest_dsbench.agents.window import TRIMMED
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import ApiError, EpisodeOver
from pytest_dsbench.core.records import Brief, EpisodeLimits, Image, Submission, Task
from pytest_dsbench.core.tools import tool
from pytest_dsbench.engine.runner import attempt_of
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.dialects import Conversation
from pytest_dsbench.providers.episode_model import EpisodeModel
from pytest_dsbench.providers.errors import Kind
from pytest_dsbench.providers.model import Model
from pytest_dsbench.providers.retries import Observer
from support import NO_SANDBOX

ANSWER = tool("answer", "Hand in.", lambda answer: Submission(answer), final=True, answer=("string", "It."))
ROWS = tool("rows", "Print a table.", lambda n: "1234,56.7\n" * int(n), n=("string", "Its rows."))
BRIEF = Brief("TASK " + "Which shop sold most? " * 60, [ROWS, ANSWER], (), {"tools": "Use tools.", "direct": "Reply."})
LIMITS = EpisodeLimits(20, 10**7, 60, 10**6)


def serving(kind, monkeypatch):
    with kind(lambda request: "42") as running:
        for name, value in running.env.items():
            monkeypatch.setenv(name, value)
        yield running


@pytest.fixture
def server(monkeypatch):
    yield from serving(ModelServer, monkeypatch)


@pytest.fixture
def apis(monkeypatch):
    yield from serving(ApiServer, monkeypatch)


def model_of(**more):
    return Model(ModelConfig(**{"model": "m", "retries": 2, **more}))


def play(agent, brief=BRIEF, limits=LIMITS, epoch=1, model=None):
    episode = Episode(Task("analysis", "q"), brief, NO_SANDBOX, limits, epoch=epoch)
    episode.metered_model = model and EpisodeModel(model, episode)
    with suppress(EpisodeOver):
        reply = agent(episode)
        if model and not episode.finished:
            episode.metered_model.check_last_request()
        if reply:
            episode.submit(Submission(reply))
    return attempt_of(episode)


def outcome(attempt):
    return attempt.submission.content if attempt.submission else attempt.verdict.status


def chat(**more):
    return ChatAgent(model_of(**more))


def asking(episode):
    return episode.model.ask(episode.prompt)


TOKENIZERS = {
    "each digit": lambda text: len(re.findall(r"[A-Za-z]+|\S|\n", text)),
    "four characters": lambda text: len(text) // 4,
}


def ollama(window, tokens, script, *, objects=False):
    """Keeps the system prompt, the last message and as many before it as fit, and then cuts what is still too long."""

    def size(messages):
        return sum(4 + tokens(f"{m['content']}{m.get('tool_calls', '')}") for m in messages)

    def reply(request):
        system, rest = request.messages[:1], request.messages[1:]
        while len(rest) > 1 and size(system + rest) > window:
            rest = rest[1:]
        if objects and not any(message["role"] == "user" for message in rest):
            return refuse(500, "no user query found in messages")
        read = size(system + rest)
        is_whole = read <= window and rest[0] is request.messages[1]
        given = script(request) if is_whole else say("The answer is: no idea.")
        return replace(given, usage=(read if read <= window else window // 2 + 2, 0, 5, 0))

    return reply


@pytest.mark.parametrize("window", [4096, 40960, 64000])
@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize("objects", [False, True])
def test_a_reply_to_a_conversation_that_lost_its_task_is_never_the_answer(server, window, tokenizer, objects):
    chance, tokens = random.Random(window), TOKENIZERS[tokenizer]
    rows = int(100 * window / tokens(ROWS.run(100)))
    agent = chat()
    for _ in range(3):
        sizes = [int(rows * chance.uniform(0.15, 1.1)) for _ in range(5)]

        def script(request, sizes=sizes):
            turn = len(request.results)
            return call("rows", n=str(sizes[turn])) if turn < len(sizes) else call("answer", answer="42")

        server.script = server.on_check = ollama(window, tokens, script, objects=objects)
        assert outcome(play(agent, limits=replace(LIMITS, tokens=10**9))) == "42"


@pytest.mark.parametrize("window", [4096, 40960, 64000])
@pytest.mark.parametrize("tokenizer", TOKENIZERS)
@pytest.mark.parametrize(("share", "expected"), [(0.9, "42"), (1.1, "context_limit"), (5, "context_limit")])
def test_a_prompt_that_is_cut_is_a_context_limit(server, window, tokenizer, share, expected):
    tokens = TOKENIZERS[tokenizer]
    server.script = server.on_check = ollama(window, tokens, lambda request: say("42"))
    table = ROWS.run(100 * share * window / tokens(ROWS.run(100)))
    assert outcome(play(chat(mode="direct"), replace(BRIEF, prompt=table))) == expected


def test_a_python_agents_prompt_that_is_cut_is_a_context_limit(server):
    server.script = lambda request: say("No idea.", usage=(3171, 0, 5, 0))
    for agent in (asking, through_the_bridge):
        assert outcome(play(agent, replace(BRIEF, prompt=ROWS.run(9000)), model=model_of())) == "context_limit"


@pytest.mark.parametrize("counts", [[100] * 4, [2000] * 4, [400, 3410, 7710, 4730]], ids=str)
def test_fixed_counts_and_forgotten_reasoning_are_no_cut(server, counts):
    replies = [call("rows", n="300"), call("rows", n="30"), say(""), call("answer", answer="42")]

    def script(request):
        turn = sum(message["role"] == "assistant" for message in request.messages)
        longer = 7 if request.is_check and len(set(counts)) > 1 else 0
        return replace(replies[turn], reasoning="Hm.", usage=(counts[turn] + longer, 0, 4000, 0))

    server.script = server.on_check = script
    assert (outcome(play(chat())), len(server.requests)) == ("42", 4)


def unmarked(value):
    if isinstance(value, dict):
        return {k: unmarked(v) for k, v in value.items() if k not in ("cache_control", "prompt_cache_breakpoint")}
    return [unmarked(inner) for inner in value] if isinstance(value, list) else value


class Cache:
    """Writes an entry only at a marked block, for the exact text up to it, and only once the response begins."""

    def __init__(self, mark):
        self.mark, self.entries = mark, set()

    def __call__(self, request):
        body = request.body
        prefix, marked = json.dumps([body.get("tools"), body.get("system")]), []
        for message in body.get("messages") or body["input"]:
            for block in message["content"] if isinstance(message["content"], list) else [message]:
                prefix += json.dumps(unmarked(block))
                if self.mark in block and len(prefix) // 4 >= 1024:
                    marked.append(prefix)
        read = max((len(entry) // 4 for entry in marked if entry in self.entries), default=0)
        time.sleep(0.3)
        self.entries.update(marked)
        return say("Final answer: C", usage=(len(prefix) // 4, read, 20, 5))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "mark"),
    [
        ({"model": "claude-sonnet-5-5", "provider": "anthropic"}, "cache_control"),
        ({"model": "gpt-5.6-sol", "api": "responses", "mode": "direct"}, "prompt_cache_breakpoint"),
    ],
)
def test_a_challenges_later_questions_read_their_workbook_from_the_cache(project, tmp_path, apis, settings, mark):
    folder, names = tmp_path / "data/data_analysis/data/00000101", [f"question{n}" for n in range(1, 9)]
    folder.mkdir(parents=True)
    for name in names:
        (folder / f"{name}.txt").write_text(f"Which shop sold most, for {name}? a) 10 b) 20 c) 30")
    (folder / "sales.csv").write_text("".join(f"Shop {n},{n * 37}\n" for n in range(400)))
    (folder.parents[1] / "data.json").write_text(
        json.dumps({"id": folder.name, "questions": names, "answers": ["C"] * 8})
    )
    project.write("m.yaml", json.dumps(settings))
    apis.script = Cache(mark)
    options = ("--agent=m.yaml", "--dsbench-concurrency=8", "--dsbench-workbooks=auto")
    run = project.pytest(*options, data=tmp_path / "data", env=apis.env)
    assert list(run.statuses.values()) == ["passed"] * 8
    shares = sorted(r["usage"]["cached_tokens"] / r["usage"]["input_tokens"] for r in run.results.values())
    assert shares[0] == 0
    assert shares[1] >= 0.9


SHARED = replace(BRIEF, prompt="Data.\n\nQ?", question="Q?", images=[Image("a.png", "image/png", b"PNG")])


@pytest.mark.parametrize(
    ("settings", "mark"),
    [
        ({"model": "gpt-5.6-luna"}, "prompt_cache_breakpoint"),
        ({"model": "openai/gpt-6"}, "prompt_cache_breakpoint"),
        ({"prompt_caching": True}, "prompt_cache_breakpoint"),
        ({"model": "anthropic/claude-sonnet-5.5"}, "cache_control"),
        ({"provider": "anthropic", "mode": "direct"}, "cache_control"),
        ({"provider": "anthropic", "prompt_caching": False}, None),
        ({"model": "gpt-5.6-luna", "prompt_caching": False}, None),
        ({"model": "gpt-5.5"}, None),
        ({"model": "gpt-35-turbo"}, None),
    ],
)
def test_the_shared_block_follows_the_images_and_has_its_models_mark(apis, settings, mark):
    play(chat(**settings, user_prompt="Read: {prompt} Go."), SHARED)
    body = apis.requests[0].body
    assert len(list(found(body, "cache_control", "prompt_cache_breakpoint"))) == bool(mark)
    if mark:
        _, shared, rest = body["messages"][-1]["content"]
        assert (shared["text"], mark in shared, rest["text"]) == ("Read: Data.\n\n", True, "Q? Go.")


def test_a_refused_cache_mark_is_left_out(server):
    server.script = server.on_check = lambda request: refuse(400, "No.") if "breakpoint" in str(request.body) else "42"
    attempt = play(chat(model="gpt-6"), SHARED)
    assert (outcome(attempt), attempt.details["server_refuses"]) == ("42", "prompt_cache_breakpoint")


def test_thinking_after_an_edit_is_dropped(server):
    """Each signature is the conversation that came before it."""

    def script(request):
        messages = request.messages
        for place, message in enumerate(messages):
            if any(signature != str(hash(str(messages[:place]))) for signature in found(message, "signature")):
                return refuse(
                    400, "Invalid `signature` in `thinking` block. The block is bound to a different conversation."
                )
        name, given = ("rows", {"n": "150"}) if len(messages) < 16 else ("answer", {"answer": "42"})
        content = [
            {"type": "thinking", "thinking": "Hm.", "signature": str(hash(str(messages)))},
            {"type": "tool_use", "id": f"call{len(messages)}", "name": name, "input": given},
        ]
        return Raw(200, {"content": content, "stop_reason": "tool_use"})

    server.script = script
    assert outcome(play(chat(provider="anthropic", base_url=server.root, context_window=10_000))) == "42"
    edited = next(request for request in server.requests if TRIMMED in str(request.body))
    assert len(list(found(edited.body, "signature"))) == 1  # The first reply's precedes the edit.


def test_thinking_is_turned_off_in_the_models_own_way(apis):
    def taking(kind, message):
        return lambda request: (
            "42" if request.body.get("thinking", {"type": kind}) == {"type": kind} else refuse(400, message)
        )

    apis.script = apis.on_check = taking("between_tools", 'Send "thinking": {"type": "between_tools"} instead.')
    model = model_of(provider="anthropic", thinking=False)
    model.check(needs_cost=False)
    assert (outcome(play(ChatAgent(model))), len(apis.requests)) == ("42", 1)
    assert apis.requests[0].body["thinking"] == {"type": "between_tools"}
    assert "between_tools is sent" in model.adaptations[0]
    apis.on_check = taking("adaptive", '"thinking.type.disabled" is not supported for this model.')
    with pytest.raises(ApiError, match="write `reasoning_effort: low`"):
        model_of(provider="anthropic", thinking=False).check(needs_cost=False)


def completion(usage=(), **more):
    counts = {"prompt_tokens": 100_000, "completion_tokens": 0, **dict(usage)}
    return {"choices": [{"message": {}, "delta": {}, "finish_reason": "stop"}], "usage": counts, **more}


@pytest.mark.parametrize(
    ("body", "times"),
    [
        (completion(service_tier="default"), 1),
        (completion({"prompt_tokens_details": {"cache_write_tokens": 100_000}}), 1.25),
        (completion(service_tier="priority"), 2),
        (completion(service_tier="flex"), 0.5),
        (completion({"cost": "free"}), 1),
    ],
)
@pytest.mark.parametrize("streams", [False, True])
def test_a_reply_is_priced_as_billed(server, body, times, streams):
    model = model_of(priced_as="openai/gpt-5.6-sol")
    server.script = lambda request: Raw(200, completion())
    plain = model.ask(Conversation("", "Q?")).usage.cost
    server.script = lambda request: Raw(200, f"data: {json.dumps(body)}\n\n".encode() if streams else body)
    assert model.ask(Conversation("", "Q?")).usage.cost == pytest.approx(times * plain)


@pytest.mark.parametrize(
    ("usage", "settings", "cost"),
    [
        ({"cost": 0.63}, {}, 0.63),
        ({"cost": 0.63}, {"priced_as": "openai/gpt-5.6-sol"}, 0.63),
        ({"cost": 0.05, "is_byok": True, "cost_details": {"upstream_inference_cost": 1}}, {}, 1.05),
        ({"cost": 0.63}, {"prices": {"input": 1, "output": 1}}, 0.1),
    ],
)
def test_a_gateways_own_cost_outranks_the_table(server, usage, settings, cost):
    server.script = lambda request: Raw(200, completion(usage))
    assert model_of(**settings).ask(Conversation("", "Q?")).usage.cost == pytest.approx(cost)


def test_anthropics_compaction_is_paid_for(server):
    own = {"input_tokens": 1000, "output_tokens": 10}
    steps = [{"type": "compaction", "input_tokens": 150_000, "output_tokens": 3000}, {"type": "message", **own}]
    server.script = lambda request: Raw(200, {"content": [], "usage": {**own, "iterations": steps}})
    model = model_of(provider="anthropic", base_url=server.root, prices={"input": 1, "output": 10})
    usage = model.ask(Conversation("", "Q?")).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cost) == (151_000, 3010, pytest.approx(0.1811))


@pytest.mark.parametrize("code", ["misalignment_policy_violation", "bio_policy", "cyber_policy"])
def test_a_policy_code_is_a_filter_after_one_request(apis, code):
    error = {"code": code, "message": "Blocked."}
    faults = [
        refuse(403, "Blocked.", code=code),
        Broken(say("41"), error={"type": "response.failed", "response": {"error": error}}),
        Broken(say("41"), error={"type": "error", **error}),
    ]
    apis.script = lambda request: faults[len(apis.requests) - 1]
    for sent in (1, 2, 3):
        with pytest.raises(ApiError) as failed:
            model_of(api="responses").ask(Conversation("", "Q?"))
        assert (failed.value.kind, failed.value.fatal, len(apis.requests)) == (Kind.FILTER, False, sent)


@pytest.mark.parametrize(
    "said", ["Your project has exceeded its monthly spending cap.", "Your prepayment credits are depleted."]
)
def test_geminis_spent_money_stops_the_run(apis, said):
    apis.script = lambda request: Raw(429, {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "message": said}})
    with pytest.raises(ApiError) as failed:
        model_of(provider="google").ask(Conversation("", "Q?"))
    assert (failed.value.kind, failed.value.fatal, len(apis.requests)) == (Kind.QUOTA, True, 1)


def through_the_bridge(episode):
    import openai

    client = openai.OpenAI(base_url=episode.model.base_url, api_key=episode.model.api_key)
    messages = [{"role": "user", "content": episode.prompt}]
    with suppress(openai.BadRequestError):
        return client.chat.completions.create(model="m", messages=messages).choices[0].message.content


@pytest.mark.parametrize(
    "text",
    [
        "So the answer is 42. But wait, let me redo the",
        'I could write <tool_call>{"name": "answer", "arguments": {"answer": "41"}}</tool_call> END, but',
    ],
)
def test_a_reply_that_ends_for_its_length_is_never_the_answer(server, text):
    server.script = lambda request: (
        refuse(400, "No.", param="stop") if "stop" in request.body else say(text, finish="length")
    )
    for agent in (chat(mode="direct"), chat(mode="direct", stop="END"), chat(), asking, through_the_bridge):
        assert outcome(play(agent, model=model_of())) == "truncated"


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_a_stop_sequence_ends_the_answer_and_not_the_reasoning(server, opening):
    def writing(text):
        return lambda request: text.partition("END")[0] if "stop" in request.body else text

    server.script, server.on_check = (
        writing(f"{opening}41 END? No.</think>42 END 43"),
        writing(f"{opening}Hm.</think>OK"),
    )
    model = model_of(stop="END")
    if not opening:  # Only a whole reply can show that such a model reasons.
        model.check(needs_cost=False)
    assert outcome(play(asking, model=model)) == "42 "


@pytest.mark.parametrize(
    "settings", [{"seed": 7}, {"extra_body": {"seed": 7}}, {"extra_body": {"options": {"seed": 7}}}]
)
def test_each_epoch_has_a_seed_of_its_own(server, settings):
    model = model_of(temperature=0.8, **settings)
    for agent in (ChatAgent(model), asking):
        for epoch in (1, 2, 3):
            play(agent, epoch=epoch, model=model)
    seeds = [next(found(request.body, "seed")) for request in server.requests]
    assert (seeds[0], len(set(seeds)), seeds[:3]) == (7, 3, seeds[3:])
    body = {"model": "m", "messages": [{"role": "user", "content": "Q?"}], "seed": 7}
    model.relay(model.endpoint.own_route, {}, body, 2, Observer())
    assert server.requests[-1].body["seed"] == seeds[1]


@pytest.mark.parametrize(("limit", "turns"), [({"turns": 4}, 4), ({"tokens": 450}, 4)])
def test_limits_are_stated_and_the_last_turn_is_announced(server, limit, turns):
    limits = replace(LIMITS, **limit)
    server.script = lambda request: (
        call("answer", answer="42") if "last turn" in str(request.results) else call("rows", n="1")
    )
    attempt = play(chat(), limits=limits)
    assert (outcome(attempt), attempt.turns) == ("42", turns)
    assert {request.system for request in server.requests} == {f"Use tools.\n{limits.describe()}"}
    assert all(
        f"{n:,} {unit}" in limits.describe()
        for n, unit in ((limits.turns, "turns"), (limits.tokens, "tokens"), (60, "seconds"))
    )
    earlier, last = server.requests[-2:]
    assert last.messages[: len(earlier.messages)] == earlier.messages
    assert outcome(play(lambda episode: episode.instructions, limits=limits)) == earlier.system
