"""One run under two workers, in which each problem meets a server or a model that behaves in another way."""

import json
import time
from collections import Counter

import pytest
from model_server import KEY, ModelServer, Raw, call, calls, refuse, say
from named_problems import RIGHT, WRONG, Cases, case_of, everything_written, write_problems

from support import Project, properties

SUBMIT = call("submit", code=RIGHT)
ECHO = call("bash", command="echo hi")
NOW = {"Retry-After": "0"}
TOO_LONG = refuse(400, f"This model's maximum context length is 8192 tokens. <code>{RIGHT}</code>")
SCRIPTS = {
    "experiments": [call("bash", command="python -c 'print(6 * 7)'"), SUBMIT],
    "null_and_length": [say(None, finish="length")],
    "cut_call": [calls(("submit", '{"code": "res'), finish="length")],
    "brace": [calls(("bash", "{")), SUBMIT],
    "not_an_object": [calls(("bash", "[1]"), ("bash", '{"command": NaN}')), SUBMIT],
    "unknown_tool": [call("python", code="1"), SUBMIT],
    "wrong_argument": [call("submit", answer=RIGHT), SUBMIT],
    "several": [calls(("bash", {"command": "echo one"}), ("nope", {}), ("bash", {"command": "echo two"})), SUBMIT],
    "right_then_wrong": [calls(("submit", {"code": RIGHT}), ("submit", {"code": WRONG}))],
    "wrong_then_right": [calls(("submit", {"code": WRONG}), ("submit", {"code": RIGHT}), ("bash", {"command": "ls"}))],
    "rate_limit": [refuse(429, "Slow down.", headers={"Retry-After": "2"}), SUBMIT],
    "passing_500": [refuse(500, "Oops."), SUBMIT],
    "dropped": [Raw(200, None), SUBMIT],
    "error_in_200": [Raw(200, {"error": {"message": "Upstream failed.", "code": 502}}), SUBMIT],
    "not_json": [Raw(200, b"<html>"), SUBMIT],
    "lasting_500": [ECHO, refuse(503, f"Down. Your key is {KEY}.", headers=NOW)],
    "filtered": [say(None, finish="content_filter")],
    "context": [TOO_LONG],
    "context_only": [refuse(400, "You passed 9000 tokens. However, the model's context length is only 8192 tokens.")],
    "trims": [*[call("bash", command="seq 500")] * 2, TOO_LONG, SUBMIT],
    "no_usage": [calls(("submit", {"code": RIGHT}), usage=None)],
    "plain_code": [say(f"Here it is:\n```python\n{RIGHT}```")],
    "plain_talk": [say("Let me think about this first."), SUBMIT],
    "spelled_call": [say('<tool_call>{"name": "bash", "arguments": {"command": "ls"}}</tool_call>'), SUBMIT],
    "spelled_submit": [say(f"[TOOL_CALLS]submit[ARGS]{json.dumps({'code': RIGHT})}")],
    "broken_spelling": [say('<tool_call>{"name": "submit", "arguments": {"code": "result = (')],
    "drafts": [say(f"[THINK]```python\n{WRONG}\n```[/THINK]```python\n{RIGHT}```")],
    "cut_thought": [say(f"<thinking>```python\n{RIGHT}```")],
    "mute": [say("")],
    "endless": [ECHO],
    "wordy": [calls(("bash", {"command": "echo hi"}), usage=(9000, 0, 2000, 0))],
    "long_output": [call("bash", command="echo FIRST; seq 99999; echo LAST"), SUBMIT],
    "surrogate": [calls(("bash", '{"command": "echo \\ud83d"}'), reasoning="\ud83d\0"), SUBMIT],
    "snoops": [
        call("bash", command="env; cat /proc/*/environ /proc/*/cmdline | tr '\\0' ' ' | grep -o 'sk-.*'"),
        SUBMIT,
    ],
    "repeats_key": [call("submit", code=f"{RIGHT}print('{KEY}')")],
}


@pytest.fixture(scope="module")
def cases(tmp_path_factory):
    project, seen = Project(tmp_path_factory.mktemp("chat")), Counter()

    def script(request):
        steps = SCRIPTS[name := case_of(request)]
        seen[name] += 1
        return steps[min(seen[name], len(steps)) - 1]

    project.write(
        "agents/mine.yaml",
        """
        model: test-model
        prices: {input: 2, cached: 1, output: 10}
        limits: {turns: 99, tokens: 20000, tool_output: 3000}
        """,
    )
    # An agent's limits must hold also when a conftest has wrapped it.
    project.write("conftest.py", "import pytest\n@pytest.fixture\ndef agent(agent): return lambda e: agent(e)")
    with ModelServer(script) as server:
        options = ["--agent=mine", "-n2", "--dsbench-max-turns=4", "--junitxml=own.xml", "--log-level=DEBUG", "-rA"]
        run = project.pytest(*options, data=write_problems(project, SCRIPTS), env=server.env)
    run.output += (project.path / "own.xml").read_text()
    return Cases(run, SCRIPTS, server)


@pytest.mark.parametrize(
    ("name", "status", "requests"),
    [
        ("experiments", "passed", 2),
        ("null_and_length", "truncated", 1),
        ("cut_call", "truncated", 1),
        ("right_then_wrong", "passed", 1),
        ("wrong_then_right", "wrong_answer", 1),
        ("rate_limit", "passed", 2),
        ("passing_500", "passed", 2),
        ("dropped", "passed", 2),
        ("error_in_200", "passed", 2),
        ("not_json", "passed", 2),
        ("lasting_500", "api_error", 7),
        ("filtered", "api_error", 1),
        ("context", "context_limit", 1),
        ("context_only", "context_limit", 1),
        ("plain_code", "passed", 1),
        ("plain_talk", "passed", 2),
        ("spelled_call", "passed", 2),
        ("spelled_submit", "passed", 1),
        ("broken_spelling", "no_answer", 3),
        ("drafts", "passed", 1),
        ("cut_thought", "truncated", 1),
        ("mute", "no_answer", 3),
        ("endless", "turn_limit", 4),
        ("wordy", "token_limit", 2),
        ("surrogate", "passed", 2),
    ],
)
def test_outcome(cases, name, status, requests):
    assert (cases.status(name), len(cases.requests(name))) == (status, requests)
    assert (cases.result(name)["reward"] is None) == (status == "api_error")


@pytest.mark.parametrize("name", ["brace", "not_an_object", "unknown_tool", "wrong_argument"])
def test_a_tool_error_goes_back(cases, name):
    assert cases.requests(name)[1].results[-1].startswith("error: ")
    assert cases.status(name) == "passed"


def test_several_calls_are_answered_in_order(cases):
    first, second, third = cases.requests("several")[1].results
    assert (first, third) == ("one\n", "two\n")
    assert second.startswith("error: there is no tool 'nope'")


def test_retry_after_is_kept_and_is_no_turn(cases):
    first, second = cases.requests("rate_limit")
    assert second.time - first.time >= 2
    assert cases.result("rate_limit")["turns"] == 1


def test_submit_says_the_same_to_right_and_wrong(cases):
    right, wrong = (cases.events(name, "tool_result") for name in ("right_then_wrong", "wrong_then_right"))
    assert [event["text"] for event in right] == [event["text"] for event in wrong[:2]]


def test_every_call_has_its_result_in_the_transcript(cases):
    for name in SCRIPTS:
        asked = [made["name"] for event in cases.events(name, "model") for made in event["tool_calls"]]
        assert [event["name"] for event in cases.events(name, "tool_result")] == asked, name
    assert cases.events("brace", "model")[0]["tool_calls"][0]["arguments"] == "{"


def test_the_transcript_survives_an_outage(cases):
    kinds = [event["kind"] for event in cases.events("lasting_500")]
    assert kinds[:6] == ["system", "prompt", "request", "model", "tool_call", "tool_result"]
    assert cases.result("lasting_500")["usage"]["input_tokens"] == 100


def test_old_output_is_trimmed_but_stays_in_the_transcript(cases):
    refused, retried = cases.requests("trims")[-2:]
    assert "removed" in retried.results[0]
    assert retried.results[1] == refused.results[1]
    assert cases.events("trims", "tool_result")[0]["text"].endswith("500\n")
    assert cases.status("trims") == "passed"


def test_long_output_is_cut_in_the_middle(cases):
    output = cases.requests("long_output")[1].results[0]
    assert output.startswith("FIRST")
    assert output.endswith("LAST\n")
    assert "characters cut" in output
    assert len(output) < 3100


def test_tokens_and_cost_are_in_junit(cases):
    found = properties(cases.testcase("experiments"))
    names = ("input_tokens", "cached_tokens", "output_tokens", "reasoning_tokens", "turns")
    assert [found[name] for name in names] == ["200", "80", "40", "10", "2"]
    assert float(found["cost"]) == pytest.approx((120 * 2 + 80 * 1 + 40 * 10) / 1e6)
    assert properties(cases.testcase("null_and_length"))["output_tokens"] == "20"


def test_missing_usage_is_unknown(cases):
    for found in (properties(cases.testcase("no_usage")), properties(cases.run.junit)):
        assert (found["input_tokens"], found["cost"]) == ("unknown", "unknown")


def test_the_key_reaches_only_the_server(cases):
    assert cases.requests("snoops")[0].headers["authorization"] == f"Bearer {KEY}"
    seen = cases.requests("snoops")[1].results[0]
    assert "PYTHONHASHSEED" in seen
    assert KEY not in seen
    assert "redacted" not in seen
    assert KEY.encode() not in everything_written(cases.run)
    assert "[redacted]" in cases.result("lasting_500")["message"]


@pytest.mark.slow
def test_time_lost_to_the_server_is_not_the_agents(project):
    seen = Counter()

    def trickle():
        while not server.closing.wait(0.2):
            yield b" "

    def script(request):
        seen[name := case_of(request)] += 1
        if name == "limited" and seen[name] == 1:
            return refuse(429, "Slow down.", headers={"Retry-After": "4"})
        if name == "silent" or (name == "silent_once" and seen[name] == 1):
            server.closing.wait()
        if name == "late":
            time.sleep(1.5)
        return Raw(200, trickle()) if name == "trickles" else SUBMIT

    names = ["limited", "silent", "silent_once", "trickles", "late"]
    project.write("m.yaml", "{model: m, request_timeout: 2, limits: {seconds: 1}}")
    with ModelServer(script) as server:
        run = project.pytest("--agent=m.yaml", "-n2", data=write_problems(project, names), env=server.env)
    cases = Cases(run, names)
    assert [cases.status(name) for name in names] == ["passed", "api_error", "passed", "api_error", "passed"]
    assert cases.result("late")["agent_seconds"] < 1 < cases.result("late")["model_seconds"]


def test_only_a_bash_call_starts_the_agents_sandbox(project):
    project.write(
        "conftest.py",
        """
        import pytest

        @pytest.fixture
        def sandbox(sandbox, task, pytestconfig):
            yield sandbox
            (pytestconfig.rootpath / f"{task.id}.json").write_text("false" if sandbox._link is None else "true")
        """,
    )
    with ModelServer(lambda r: ECHO if case_of(r) == "bash" and not r.results else SUBMIT) as server:
        project.pytest("--agent=m", data=write_problems(project, ["bash", "none"]), env=server.env)
    assert [json.loads(path.read_text()) for path in sorted(project.path.glob("*.json"))] == [True, False]
