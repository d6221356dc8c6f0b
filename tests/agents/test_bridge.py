"""The model bridge, from inside real sandboxes."""

import json
import re
import threading
import time
from pathlib import Path

import pytest
from api_server import ApiServer, Broken, billed_tokens
from model_server import KEY, call, calls, refuse, say
from named_problems import RIGHT, WRONG, Cases, case_of, everything_written, write_problems

from pytest_dsbench import Bench
from pytest_dsbench.providers import bridge
from pytest_dsbench.providers.anthropic_api import Messages
from pytest_dsbench.providers.google_api import GenerateContent
from pytest_dsbench.providers.openai_api import ChatCompletions, Responses
from pytest_dsbench.providers.screening import objection
from support import Project, level_settings

PROGRAM = Path(__file__).with_name("bridged_program.py")
SOLVE = call("run", code=f"open('answer.txt', 'w').write({RIGHT!r}); open('own.log', 'w').write('Solved.')")
LOOP = call("run", code="pass")


def write_agent(project, retries=0, **more):
    model = {"model": "m", "retries": retries, "prices": {"input": 1e4, "output": 0}}  # A dollar a reply.
    agent = {"command": f"python input/{PROGRAM.name}", "mounts": [str(PROGRAM)], "model": model, **more}
    project.write("agents/own.yaml", json.dumps(agent))


def steps(*replies):
    return lambda request: replies[min(len(request.results), len(replies) - 1)]


def first_time(fault, then):
    faults = [fault]
    return lambda request: faults.pop() if faults else then(request)


def slow_refusal(request):
    time.sleep(5)
    return refuse(500, "Down.")


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    project, solves = Project(tmp_path_factory.mktemp("bridge")), steps(SOLVE, "Done.")
    scripts = {
        "solves": (solves, "passed"),
        "replies": (steps(f"```python\n{RIGHT}\n```"), "passed"),
        "file_first": (steps(SOLVE, WRONG), "passed"),
        "says_nothing": (steps(" "), "no_answer"),
        "truncated": (steps(say("result = ", finish="length")), "truncated"),
        "loops": (steps(LOOP), "turn_limit"),
        "wordy": (steps(calls(("run", {"code": "pass"}), usage=(600, 0, 1, 0))), "token_limit"),
        "sleeps": (steps(call("run", code="import time; time.sleep(100)")), "timeout"),
        "late": (lambda request: time.sleep(8) or RIGHT, "passed"),
        "waits": (first_time(refuse(429, "Slow down.", headers={"Retry-After": "8"}), solves), "passed"),
        "hiccup": (first_time(refuse(500, "Oops."), solves), "passed"),
        "slow_outage": (slow_refusal, "api_error"),
        "down_after_draft": (steps(SOLVE, refuse(500, "Down.")), "api_error"),
        "refused": (steps(SOLVE, refuse(400, f"Unknown parameter, for {KEY}.")), "api_error"),
        "too_long": (steps(refuse(400, "This model's maximum context length is 9 tokens.")), "context_limit"),
        "filtered": (steps(say("No.", finish="content_filter")), "api_error"),
        "crashes": (steps(call("run", code="sys.exit(3)")), "agent_error"),
    }
    write_agent(project, retries=1, keep=["own.log"], limits={"turns": 4, "tokens": 1000, "seconds": 7})
    with ApiServer(lambda request: scripts[case_of(request)][0](request)) as server:
        data = write_problems(project, scripts)
        run = project.pytest("--agent=own", "--dsbench-concurrency=20", data=data, env=server.env)
    found = Cases(run, scripts, server)
    found.expected, found.server = {name: status for name, (_, status) in scripts.items()}, server
    return found


@pytest.mark.slow
def test_outcomes(cases):
    assert {name: cases.status(name) for name in cases.expected} == cases.expected
    assert [len(cases.requests(name)) for name in ("loops", "wordy")] == [4, 2]


def test_each_task_is_billed_what_the_server_billed(cases):
    for name in cases.expected:
        billed, usage = (
            billed_tokens(cases.server, lambda r, name=name: case_of(r) == name),
            cases.result(name)["usage"],
        )
        assert usage == ({**billed, "cost": billed["input_tokens"] / 100} if billed["input_tokens"] else None), name


def test_the_transcript_and_the_programs_log_are_kept_without_the_key(cases):
    kinds = [event["kind"] for event in cases.events("solves")][2:6]
    assert kinds == ["model", "tool_call", "tool_result", "model"]
    assert "own.log" in cases.events("solves", "tool_call")[0]["arguments"]["code"]
    assert (cases.run.folder / "tasks/ds1000/pandas-000/files/own.log").read_text() == "Solved."
    assert "Unknown parameter" in cases.events("refused", "note")[-2]["text"]
    assert KEY.encode() not in everything_written(cases.run)


@pytest.mark.parametrize("fault", [refuse(401, "Incorrect API key."), refuse(500, "Down."), None])
@pytest.mark.slow
def test_an_outage_or_the_cost_cap_leaves_a_run_that_resumes(project, fault):
    write_agent(project)
    data = write_problems(project, ["a"])
    with ApiServer(steps(SOLVE, fault or LOOP)) as server:
        run = project.pytest("--agent=own", "--dsbench-max-cost=3", data=data, env=server.env)
        assert run.statuses == {"pandas-000": "api_error" if fault else "stopped"}
        assert len(server.requests) == (2 if fault else 3)
        server.script = steps(SOLVE, "Done.")
        project.pytest("--agent=own", f"--dsbench-resume={run.folder}", data=data, out=False, env=server.env)
    assert run.statuses == {"pandas-000": "passed"}
    assert run.results["pandas-000"]["usage"]["cost"] == len(server.billed)


def play(project, server, monkeypatch, **settings):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    with Bench(project.path, agent="own", data=write_problems(project, ["a"]), **settings) as bench:
        return bench.run(bench.tasks()[0], bench.load_agent().play)


SEARCH = """
import glob, socket
seen = json.dumps(dict(os.environ)).encode()
for pattern in ("/proc/[0-9]*/environ", "/proc/[0-9]*/cmdline", "**", "input/*", os.environ["HOME"] + "/**", "/etc/*"):
    for path in glob.glob(pattern, recursive=True, include_hidden=True):
        try:
            seen += open(path, "rb").read()
        except OSError:
            pass
ask = {"model": MODEL, "messages": messages[:1]}
result = {
    "finds_dummy": KEY.encode() in seen,
    "finds_key": REVERSED[::-1].encode() in seen,
    "host_port": post(ask, f"http://127.0.0.1:{PORT}/v1/chat/completions")[0],
    "other_model": post({**ask, "model": "another"})[0],
    "other_path": post(ask, f"{URL}/embeddings")[0],
    "climbing_path": post(ask, f"{URL}/chat/completions/../../files")[0],
    "web_option": post({**ask, "web_search_options": {}})[0],
    "web_tool": post({"model": MODEL, "input": "Hi", "tools": [{"type": "web_search"}]}, f"{URL}/responses")[0],
    "wrong_key": post(ask, key="guess")[0],
    "no_request": post([1])[0],
    "large": post({**ask, "user": "x" * 5_000_000})[0],
}
"""


def test_the_program_has_its_model_and_nothing_else(project, monkeypatch, level):
    write_agent(project)
    with ApiServer(None) as server:
        search = call("run", code=f"PORT, REVERSED = {server.port}, {KEY[::-1]!r}\n{SEARCH}")
        server.script = lambda request: "x" * 3_000_000 if "user" in request.body else steps(search, RIGHT)(request)
        assert play(project, server, monkeypatch, **level_settings(level)).status == "passed"
    assert len(server.requests) == 3
    assert json.loads(server.requests[-1].results[0]) == {
        **{"finds_dummy": True, "finds_key": False, "host_port": 0, "other_model": 400, "other_path": 404},
        **{"climbing_path": 404, "web_option": 400, "web_tool": 400, "wrong_key": 401, "no_request": 400, "large": 200},
    }


def test_a_stream_arrives_whole_and_is_counted_though_the_program_asks_for_no_usage(project, monkeypatch):
    def answer(request):
        time.sleep(0.3)
        return "Streamed."

    monkeypatch.setattr(bridge, "KEEP_ALIVE_SECONDS", 0.1)
    ask = call("run", code="result = post({'model': MODEL, 'messages': messages[:1], 'stream': True})")
    streamed = first_time(Broken(say("Half a reply.")), answer)
    write_agent(project, retries=1)
    with ApiServer(lambda request: (streamed if request.streams else steps(ask, RIGHT))(request)) as server:
        result = play(project, server, monkeypatch)
    status, text = json.loads(server.requests[-1].results[0])
    assert (status, result.status, result.usage.input_tokens) == (200, "passed", 300)
    assert text.startswith("\n")
    assert "".join(re.findall(r'"content": "(.*?)"', text)) == "Streamed."
    assert "prompt_tokens" not in text


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (f"echo '{WRONG}' > answer.txt", "sent no request"),
        (f"DSBENCH_MODEL=newer python input/{PROGRAM.name}", "newer"),
    ],
)
def test_a_program_that_never_reaches_its_model_is_an_error(project, monkeypatch, command, cause):
    write_agent(project, command=command)
    with ApiServer(steps(RIGHT)) as server:
        result = play(project, server, monkeypatch)
    assert (result.status, server.requests) == ("agent_error", [])
    assert cause in result.message


@pytest.mark.parametrize(("count", "network"), [(32, False), (2, True)])
@pytest.mark.slow
def test_episodes_at_once_are_billed_apart_and_kept_apart(project, count, network):
    """All meet at two requests. In between, each tries every other's address with its own key."""
    names, addresses, meeting = [str(number) for number in range(count)], [], threading.Barrier(count, timeout=300)

    def script(request):
        if not request.results:
            reply = ("run", {"code": "result = URL"})
        else:
            addresses.extend(map(json.loads, request.results[: 2 - len(request.results)]))
            meeting.wait()
            others = f"[url for url in {addresses} if url != URL]"
            tries = f"result = [post({{'model': MODEL}}, url + '/chat/completions')[0] for url in {others}]"
            reply = ("run", {"code": tries}) if len(request.results) == 1 else None
        usage = (1000 + int(case_of(request)), 0, 1, 0)
        return calls(reply, usage=usage) if reply else say(RIGHT, usage=usage)

    write_agent(project, network=network)
    with ApiServer(script) as server:
        options = ["--agent=own", f"--dsbench-concurrency={count}", f"--dsbench-max-sandboxes={count}"]
        cases = Cases(project.pytest(*options, data=write_problems(project, names), env=server.env), names)
    assert {cases.status(name) for name in names} == {"passed"}
    assert [cases.result(name)["usage"]["input_tokens"] for name in names] == [3 * (1000 + int(n)) for n in names]
    answers = {status for r in server.requests if len(r.results) == 2 for status in json.loads(r.results[1])}
    assert answers == {401 if network else 0}


FILE = "https://example.org/answers.pdf"


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (ChatCompletions, {"plugins": [{"id": "web"}]}),
        (ChatCompletions, {"models": ["another"]}),
        (ChatCompletions, {"messages": [{"content": [{"type": "image_url", "image_url": {"url": FILE}}]}]}),
        (ChatCompletions, {"messages": [{"content": [{"type": "file", "file": {"file_data": FILE}}]}]}),
        (Responses, {"input": [{"type": "additional_tools", "tools": [{"type": "image_generation"}]}]}),
        (Responses, {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}),
        (Responses, {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]}),
        (Responses, {"input": [{"content": [{"type": "input_file", "file_url": FILE}]}]}),
        (Responses, {"background": True}),
        (Messages, {"tools": [{"type": "web_search_20250305", "name": "web_search"}]}),
        (Messages, {"mcp_servers": [{"name": "a"}]}),
        (Messages, {"messages": [{"content": [{"type": "document", "source": {"type": "url", "url": FILE}}]}]}),
        (GenerateContent, {"tools": [{"functionDeclarations": [], "googleSearch": {}}]}),
        (GenerateContent, {"tools": {"url_context": {}}}),
        (GenerateContent, {"contents": [{"parts": [{"fileData": {"fileUri": FILE}}]}]}),
    ],
)
def test_what_reaches_past_the_model_is_refused(dialect, body):
    assert objection(body, dialect(), ())


@pytest.mark.parametrize(
    ("dialect", "body"),
    [
        (
            ChatCompletions,
            {"own_field": 1, "messages": [{"content": [{"image_url": {"url": "data:image/png;base64,"}}]}]},
        ),
        (Responses, {"tools": [{"type": "function", "name": "web_search", "parameters": {"tools": {"url": FILE}}}]}),
        (Messages, {"messages": [{"content": [{"type": "tool_use", "input": {"url": FILE, "tools": ["a"]}}]}]}),
        (GenerateContent, {"contents": [{"parts": [{"functionCall": {"args": {"url": FILE}}}, {"text": FILE}]}]}),
    ],
)
def test_a_programs_own_tools_and_data_pass(dialect, body):
    assert objection(body, dialect(), ["own_field"]) is None
