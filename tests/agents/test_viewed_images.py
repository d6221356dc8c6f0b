"""The images that tools show: in each API, in the context window, and when a server refuses them."""

import json
from base64 import b64encode
from contextlib import suppress

import pytest
from api_server import found
from model_server import call, calls, refuse, say

from pytest_dsbench.agents.chat import ChatAgent
from pytest_dsbench.agents.window import MOST_IMAGES, TRIMMED
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import ApiError, EpisodeOver, JudgeError
from pytest_dsbench.core.records import Brief, EpisodeLimits, Image, Submission, Task, ToolOutput
from pytest_dsbench.core.tools import tool
from pytest_dsbench.providers.config import ModelConfig
from pytest_dsbench.providers.judge import ModelJudge
from pytest_dsbench.providers.model import Model
from support import NO_SANDBOX

KINDS = {
    "chat": {},
    "responses": {"api": "responses"},
    "anthropic": {"provider": "anthropic"},
    "google": {"provider": "google"},
}
ANSWER = tool("answer", "Hand in.", lambda answer: Submission(answer), final=True, answer=("string", "It."))
DONE = call("answer", answer="42")
NO_VISION = refuse(400, "image input is not supported by this model")


def model_of(kind, **more):
    return Model(ModelConfig(**{"model": "m", "retries": 0, **KINDS[kind], **more}))


def picture(name):
    return Image(name, "image/png", f"pixels of {name}".encode())


def encoded(name):
    return b64encode(picture(name).data).decode()


def views(*names, **more):
    return calls(*(("view", {"path": name}) for name in names), **more)


def shown(request, names="abcdefghijklmnopqrstuvwxyz"):
    return "".join(name for name in names if encoded(name) in json.dumps(request.body))


def has_image(request):
    return "image/png" in json.dumps(request.body)


def play(model, steps=None, draw=picture, turns=40):
    """``steps`` is the journal, from which the episode goes on and to which it adds."""
    view = tool("view", "Show.", lambda path: ToolOutput(f"[{path}]", (draw(path),)), path=("string", "It."))
    brief = Brief("Q?", [view, ANSWER], instructions={"tools": "Use tools."})
    episode = Episode(Task("modeling", "q"), brief, NO_SANDBOX, EpisodeLimits(turns, 10**7, 60, 8000))
    if steps is not None:
        episode.earlier_steps.extend(json.loads(json.dumps(steps)))
        episode.journal = lambda kind, **content: steps.append({"kind": kind, **content, "seconds": 0, "waited": 0})
    with suppress(EpisodeOver):
        ChatAgent(model)(episode)
    return episode


def in_turn(*replies):
    """A script that gives these replies, by how many results the request has."""
    by_results, count = {}, 0
    for reply in replies:
        by_results[count] = reply
        count += len(reply.tool_calls)
    return lambda request: by_results[len(request.results)]


def test_chat_completions_gets_them_from_the_user_after_all_results(server):
    server.script = in_turn(views("a", "b"), views("c"), DONE)
    assert play(model_of("chat")).ending == Submission("42")
    messages = server.requests[-1].body["messages"][2:]
    assert [message["role"] for message in messages] == [
        "assistant",
        "tool",
        "tool",
        "user",
        "assistant",
        "tool",
        "user",
    ]
    assert list(found(messages[3], "url")) == [f"data:image/png;base64,{encoded(name)}" for name in "ab"]
    assert messages[1]["content"] == "[a]"


def test_the_other_apis_get_them_in_the_result(server):
    server.script = in_turn(views("a", "b"), DONE)
    for kind, name in (
        ("responses", "m"),
        ("anthropic", "m"),
        ("google", "gemini-3-pro"),
        ("google", "gemini-2.5-pro"),
    ):
        assert play(model_of(kind, model=name)).ending == Submission("42")
    responses, anthropic, gemini, older = (request.body for request in server.requests[1::2])
    assert responses["input"][-1]["output"] == [
        {"type": "input_text", "text": "[b]"},
        {"type": "input_image", "image_url": f"data:image/png;base64,{encoded('b')}", "detail": "auto"},
    ]
    assert anthropic["messages"][-1]["content"][1]["content"] == [
        {"type": "text", "text": "[b]"},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded("b")}},
    ]
    inline = [{"inlineData": {"mimeType": "image/png", "data": encoded(name)}} for name in "ab"]
    assert [part["functionResponse"]["parts"][0] for part in gemini["contents"][-1]["parts"]] == inline
    assert older["contents"][-1]["parts"][2:] == inline


@pytest.mark.parametrize("kind", KINDS)
def test_calls_that_were_text_get_their_images_too(server, kind):
    spelled = [json.dumps({"name": "view", "arguments": {"path": name}}) for name in "ab"]
    replies = iter([say("".join(f"<tool_call>{text}</tool_call>" for text in spelled)), DONE])
    server.script = lambda request: next(replies)
    assert play(model_of(kind)).ending == Submission("42")
    assert (shown(server.requests[1]), server.requests[1].results) == ("ab", [])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("images", [True, False])
def test_a_model_without_images_gets_a_sentence(server, kind, images):
    script = in_turn(views("a"), views("b"), DONE)
    server.script = lambda request: NO_VISION if has_image(request) else script(request)
    server.on_check = lambda request: NO_VISION if has_image(request) else "OK"
    assert play(model_of(kind, images=images)).ending == Submission("42")
    assert all("you cannot be given images" in result for result in server.requests[-1].results)
    assert sum(map(has_image, server.requests)) == images


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "refusal",
    [
        refuse(400, "Could not process image"),
        refuse(400, "This image is not supported"),
        refuse(400, "Your input image may contain content that is not allowed", code="content_policy_violation"),
        refuse(400, "prompt is too long: 210000 tokens > 200000 maximum"),
        refuse(413, "Request entity too large"),
        refuse(500, "failed to decode"),
    ],
)
def test_an_image_that_is_refused_is_no_outage_and_costs_no_other_image(server, kind, refusal):
    script = in_turn(views("a"), views("b"), DONE)
    server.script = lambda request: refusal if "a" in shown(request) else script(request)
    assert play(model_of(kind)).ending == Submission("42")
    assert "The image is not shown" in server.requests[-1].results[0]
    assert shown(server.requests[-1]) == "b"


def test_a_server_that_takes_one_image_gets_the_latest(server):
    script = in_turn(views("a"), views("b"), views("c"), DONE)
    server.script = lambda r: refuse(400, "At most 1 image(s) may be provided") if len(shown(r)) > 1 else script(r)
    assert play(model_of("chat")).ending == Submission("42")
    assert shown(server.requests[-1]) == "c"


def test_a_request_has_only_so_many_images(server):
    server.script = in_turn(views(*"abcdefghijklmn"), views("o"), DONE)
    play(model_of("anthropic", thinking=1024))
    assert [shown(request) for request in server.requests] == ["", "abcdefghijklmn"[-MOST_IMAGES:], "jklmno"]


def test_old_images_make_room_and_the_fall_in_tokens_is_no_cut(server):
    def script(request):
        turn = len(request.results)
        usage = (4111 + 37 * turn + 1517 * len(shown(request)), 0, 10, 0)
        return calls(("answer", {"answer": "42"}), usage=usage) if turn == 8 else views("abcdefgh"[turn], usage=usage)

    server.script = script
    episode = play(
        model_of("chat", context_window=12_000, prices={"input": 1, "output": 1}, system_prompt="word " * 3000)
    )
    assert episode.ending == Submission("42")
    assert [shown(request)[-1:] for request in server.requests] == ["", *"abcdefgh"]
    assert max(len(shown(request)) for request in server.requests) <= 4
    assert server.requests[-1].results[0] == TRIMMED
    assert sum("image_urls" in event for event in episode.transcript.events) == 8


def test_a_resumed_episode_has_the_images_that_the_model_had(server):
    script, steps = in_turn(views("a"), views("b"), views("c"), DONE), []

    def failing(request):
        if len(request.results) == 3:
            return refuse(503, "Down.")
        return refuse(400, "Could not process image") if "a" in shown(request) else script(request)

    server.script = failing
    with pytest.raises(ApiError):
        play(model_of("anthropic", thinking=1024), steps)
    first_try = next(request for request in server.requests if len(request.results) == 3)
    server.script, server.requests[:] = script, []
    episode = play(model_of("anthropic", thinking=1024), steps, draw=lambda name: picture("z"))
    assert [request.body for request in server.requests] == [first_try.body]
    assert shown(first_try) == "bc"
    assert [event["images"] for event in episode.transcript.events if "image_urls" in event] == [["a"], ["b"], ["c"]]


def test_the_warning_of_the_last_turn_keeps_the_image(server):
    server.script = in_turn(views("a"), DONE)
    play(model_of("chat"), turns=2)
    assert ("last turn" in server.requests[1].results[0], shown(server.requests[1])) == (True, "a")


def judge(kind, **more):
    return ModelJudge(
        ModelConfig(**{"model": "m", "retries": 0, **KINDS[kind], **more}), lambda: None, needs_cost=False
    )


@pytest.mark.parametrize("kind", KINDS)
def test_a_judge_sees_images_or_is_an_outage(server, kind):
    assert judge(kind).complete("Rules.", "Case.", [picture("a")]).text == "42"
    assert shown(server.requests[0]) == "a"
    with pytest.raises(JudgeError, match="must see a, but its agent file says `images: false`"):
        judge(kind, images=False).complete("Rules.", "Case.", [picture("a")])
    server.script = server.on_check = lambda request: NO_VISION if has_image(request) else "42"
    blind = judge(kind)
    for _ in range(2):
        with pytest.raises(JudgeError, match="must see a, but its server refuses images"):
            blind.complete("Rules.", "Case.", [picture("a")])
    assert blind.complete("Rules.", "Case.").text == "42"
