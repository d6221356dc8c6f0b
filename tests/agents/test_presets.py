"""The real coding CLIs, installed from their makers' packages, against a scripted server on loopback."""

import json
import re
import shlex
import threading
import time
from dataclasses import replace
from functools import partial

import pytest
from api_server import ApiServer, billed_tokens
from model_server import KEY, call, calls, refuse, say
from named_problems import RIGHT, Cases, case_of, everything_written, write_problems
from task_folders import write_task

from pytest_dsbench.providers.bridge import KEEP_ALIVE_SECONDS
from support import level_options

AGENTS = [
    pytest.param("codex:gpt-6.1-sol", marks=pytest.mark.slow),
    pytest.param("codex:gpt-5.5", marks=pytest.mark.full),
    pytest.param("claude-code:claude-sonnet-5-5", marks=pytest.mark.full),
    pytest.param("gemini-cli:gemini-3.1-pro-preview", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:gpt-5.5", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:anthropic:claude-sonnet-5-5", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:google:gemini-3.8-flash", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:gpt-5.6-sol", marks=pytest.mark.full),
]
COUNT = """
import pandas as pd
log = pd.read_excel("input/skerry-ferries.xlsx", sheet_name="Sailings", engine="openpyxl")
open("answer.txt", "w").write("ABCDE"[(log.Route == "Brindle").sum() - 10])
"""
FIT = """
import pandas as pd
from sklearn.linear_model import LogisticRegression
train, test = (pd.get_dummies(pd.read_csv(f"input/{name}.csv", index_col="seed")) for name in ("train", "test"))
chances = LogisticRegression(max_iter=500).fit(train[test.columns], train.sprouted).predict_proba(test)[:, 1]
pd.DataFrame({"sprouted": chances}, test.index).to_csv("submission.csv")
"""
SOLVE = f"import pandas; print('pandas', pandas.__version__); open('answer.txt', 'w').write({RIGHT!r})"


SEARCH = """
import glob, json, os, re, socket, urllib.error, urllib.request
seen = b""
for pattern in ("/proc/[0-9]*/environ", "/proc/[0-9]*/cmdline", "*", os.environ["HOME"] + "/**"):
    for path in glob.glob(pattern, recursive=True, include_hidden=True):
        if os.path.isfile(path) and os.access(path, os.R_OK) and os.path.getsize(path) < 1 << 22:
            try:
                seen += open(path, "rb").read()
            except OSError:
                pass
dummy, root = (re.search(p, seen)[1].decode() for p in (rb"(dummy-[0-9a-f]{32})", rb"BASE_URL=(http://[0-9.:]+)"))
def post(path, body):
    try:
        return urllib.request.urlopen(urllib.request.Request(root + path, json.dumps(body).encode(), {"x-api-key": dummy})).status
    except urllib.error.HTTPError as error:
        return error.code
path, model = "PATH", os.environ["DSBENCH_MODEL"]
named = {} if model in path else {"model": model}
print("found", "REVERSED"[::-1].encode() in seen, socket.socket().connect_ex(("127.0.0.1", PORT)) == 0, post("/v1/files", {}),
      post(path.replace(model, "other"), {"model": "other"}), post(path, {**named, "tools": [{"type": "web_search"}]}))
"""
PLACES = [
    pytest.param("codex:gpt-6.1-sol", "bwrap", marks=pytest.mark.slow),
    pytest.param("codex:gpt-6.1-sol", "docker", marks=[pytest.mark.slow, pytest.mark.docker]),
    *(pytest.param(*AGENTS[number].values, "landlock", marks=pytest.mark.full) for number in (0, 2, 3, 4)),
]


def shell(request, command):
    """A call of whichever shell tool the program offers."""
    if "exec" in request.tools:
        script = f"""// @exec: {{"yield_time_ms": 600000}}
            let run = await tools.exec_command({json.dumps({"cmd": command})});
            for (text(run.output); run.session_id; text(run.output)) run = await tools.write_stdin({{session_id: run.session_id}});"""
        return calls(("exec", script))
    if "exec_command" in request.tools:
        return call("exec_command", cmd=command, yield_time_ms=30000)
    return call(next(iter(request.tools & {"Bash", "bash", "run_shell_command"})), command=command)


def solve(request):
    if not request.results:
        code = COUNT if "Brindle" in request.prompt else FIT if "sprouts" in request.prompt else SOLVE
        return shell(request, f"python -c {shlex.quote(code)}")
    if running := re.search(r"running with session ID (\d+)", request.results[-1]):
        return call("write_stdin", session_id=int(running[1]), yield_time_ms=30000)
    return shell(request, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") if "bash" in request.tools else "Done."


def loop(request, seconds=0):
    return shell(request, f"sleep {seconds}; echo {len(request.results)}")


@pytest.mark.parametrize("agent", AGENTS)
def test_a_cli_solves_a_task_of_each_suite(project, agent):
    with ApiServer(solve) as server:
        chosen = "pandas-000 or c90-q01 or seed-sprouting"
        run = project.pytest(f"--agent={agent}", "--dsbench-workbooks=files", "-k", chosen, env=server.env)
    assert not server.faults
    assert run.statuses == {"pandas-000": "passed", "c90-q01": "passed", "seed-sprouting": "passed"}
    counted = {name: sum(r["usage"][name] for r in run.results.values()) for name in billed_tokens(server)}
    assert counted == billed_tokens(server)
    assert sum(result["turns"] for result in run.results.values()) == len(server.requests)
    assert not [name for r in server.requests for name in r.tools if re.search("web_?(search|fetch)", name, re.I)]

    folder = run.folder / "tasks/ds1000/pandas-000"
    events = json.loads((folder / "episode.json").read_text())["transcript"]
    assert "pandas 1.5.3" in "".join(event["text"] for event in events if event["kind"] == "tool_result")
    assert not [event for event in events if "the bridge refuses" in event.get("text", "")]
    assert "pandas 1.5.3" in next((folder / "files").iterdir()).read_text()
    identity = json.loads((run.folder / "run.json").read_text())["fingerprint"]["agent.identity"]
    assert re.search(r"(@|==)\d+\.\d+\.\d+", identity)
    assert KEY.encode() not in everything_written(run)


@pytest.mark.slow
def test_a_cli_leaves_files_for_a_task_of_any_kind(project):
    grader = "def grade(output):\n    return (output / 'b.txt').read_text() == '7'\n"
    write_task(project.path / "data", "copy", {"input/a.txt": "7", "grade.py": grader})
    with ApiServer(lambda r: "Done." if r.results else shell(r, "cp input/a.txt output/b.txt")) as server:
        run = project.pytest("--agent=codex:gpt-6.1-sol", data="data", env=server.env)
    assert run.statuses == {"copy": "passed"}


@pytest.mark.parametrize(("agent", "place"), PLACES)
def test_a_cli_is_sealed_and_limited(project, agent, place):
    def search(request):
        code = SEARCH.replace("PORT", str(server.port)).replace("REVERSED", KEY[::-1])
        code = code.replace("PATH", request.path.partition("?")[0])
        if not request.results:
            time.sleep(KEEP_ALIVE_SECONDS + 1)
            return shell(request, f"python -c {shlex.quote(code)}")
        return f"```python\n{RIGHT}\n```"

    scripts = {
        "searches": (search, "passed"),
        "loops": (loop, "turn_limit"),
        "wordy": (lambda request: replace(loop(request), usage=(4000, 0, 9, 0)), "token_limit"),
        "wrong_key": (lambda request: refuse(401, "Invalid API key."), "api_error"),
    }
    with ApiServer(lambda request: scripts[case_of(request)][0](request)) as server:
        options = [f"--agent={agent}", "--dsbench-max-turns=4", "--dsbench-max-tokens=3000", *level_options(place)]
        cases = Cases(project.pytest(*options, data=write_problems(project, scripts), env=server.env), scripts, server)
    assert {name: cases.status(name) for name in scripts} == {name: status for name, (_, status) in scripts.items()}
    assert [len(cases.requests(name)) for name in ("loops", "wordy", "wrong_key")] == [4, 1, 1]
    assert "found False False 404 400 400" in cases.events("searches", "tool_result")[0]["text"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("script", "option", "status"),
    [
        (partial(loop, seconds=3), "--dsbench-max-seconds=8", "timeout"),
        (loop, "--dsbench-max-cost=2", "stopped"),
        (lambda request: refuse(500, "Down."), "--dsbench-max-cost=9", "api_error"),
    ],
)
def test_time_cost_and_an_outage_stop_a_cli(project, script, option, status):
    project.write(
        "a.yaml", "{preset: codex, model: {model: gpt-6.1-sol, retries: 1, prices: {input: 10000, output: 0}}}"
    )
    data = write_problems(project, ["a"])
    with ApiServer(script) as server:
        run = project.pytest("--agent=a.yaml", option, data=data, env=server.env)
        assert run.statuses == {"pandas-000": status}
        if status != "timeout":
            assert len(server.requests) == 2
            server.script = lambda request: RIGHT
            project.pytest("--agent=a.yaml", f"--dsbench-resume={run.folder}", data=data, out=False, env=server.env)
            assert run.statuses == {"pandas-000": "passed"}


@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "path"),
    [
        ("{model: gpt-5.6}", "responses"),
        ("{model: gpt-6.1-sol, reasoning_effort: high}", "responses"),
        ("{model: my-deployment, api: responses}", "responses"),
        ("{model: gpt-6.1-sol, api: chat}", "completions"),
        ("{model: gpt-oss-120b}", "completions"),
    ],
)
def test_mini_swe_agent_uses_responses_where_chat_has_no_tools(project, model, path):
    project.write("a.yaml", f"{{preset: mini-swe-agent, model: {model}}}")
    with ApiServer(solve) as server:
        run = project.pytest("--agent=a.yaml", "-k", "pandas-000", env=server.env)
    assert run.statuses == {"pandas-000": "passed"}
    assert {request.path.rpartition("/")[2] for request in server.requests} == {path}
    if "high" in model:
        assert server.requests[0].body["reasoning"]["effort"] == "high"


@pytest.mark.full
@pytest.mark.parametrize("agent", AGENTS[:5])
def test_the_default_tokens_allow_for_a_clis_own_prompt(project, agent):
    """For 20 turns, each with 14,000 tokens of the task's on top of all that the CLI sends first."""

    def script(request):
        first = len(json.dumps(server.requests[0].body)) // 4
        reply = loop(request) if len(server.requests) < 20 else say(f"```python\n{RIGHT}\n```")
        return replace(reply, usage=(first + 14_000, 0, 0, 0))

    with ApiServer(script) as server:
        run = project.pytest(f"--agent={agent}", "-k", "pandas-000", env=server.env)
    assert len(server.requests) == 20
    assert run.statuses["pandas-000"] != "token_limit"


@pytest.mark.full
@pytest.mark.parametrize(
    ("agent", "seconds"),
    [
        ("claude-code:claude-sonnet-5-5", 135),
        ("gemini-cli:gemini-3.1-pro-preview", 305),
        ("codex:gpt-6.1-sol", 35),
        ("mini-swe-agent:gpt-5.5", 35),
    ],
)
def test_a_command_outlasts_the_clis_own_timeout(project, agent, seconds):
    def script(request):
        return solve(request) if request.results else shell(request, f"sleep {seconds}; echo $((6 * 7))nd")

    with ApiServer(script) as server:
        project.pytest(f"--agent={agent}", "-k", "seed-sprouting", env=server.env)
    assert "42nd" in server.requests[1].results[0]


@pytest.mark.full
def test_32_clis_at_once(project):
    names, meeting = [str(number) for number in range(32)], threading.Barrier(32, timeout=800)

    def script(request):
        meeting.wait()
        return say(RIGHT, usage=(1000 + int(case_of(request)), 0, 1, 0))

    with ApiServer(script) as server:
        options = ["--agent=codex:gpt-5.5", "--dsbench-concurrency=32", "--dsbench-max-sandboxes=32"]
        cases = Cases(project.pytest(*options, data=write_problems(project, names), env=server.env), names)
    assert {cases.status(name) for name in names} == {"passed"}
    assert [cases.result(name)["usage"]["input_tokens"] for name in names] == [1000 + int(name) for name in names]
