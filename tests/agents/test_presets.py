"""The real coding CLIs, installed from their makers' packages, against a scripted server on loopback."""

import json
import re
import shlex

import pytest
from api_server import ApiServer, billed_tokens
from model_server import KEY, call, calls
from named_problems import RIGHT, Cases, everything_written, write_problems

from support import level_options

AGENTS = [
    pytest.param("codex:gpt-6.1-sol", marks=pytest.mark.slow),
    pytest.param("codex:gpt-5.5", marks=pytest.mark.full),
    pytest.param("claude-code:claude-sonnet-5-5", marks=pytest.mark.full),
    pytest.param("gemini-cli:gemini-3.1-pro-preview", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:gpt-5.5", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:anthropic:claude-sonnet-5-5", marks=pytest.mark.full),
    pytest.param("mini-swe-agent:google:gemini-3.8-flash", marks=pytest.mark.full),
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


def shell(request, command):
    """A call of whichever shell tool the program offers."""
    if "exec" in request.tools:
        arguments = json.dumps({"cmd": command, "yield_time_ms": 30000})
        return calls(
            ("exec", f'// @exec: {{"yield_time_ms": 60000}}\ntext((await tools.exec_command({arguments})).output)')
        )
    if "exec_command" in request.tools:
        return call("exec_command", cmd=command, yield_time_ms=30000)
    return call(next(iter(request.tools & {"Bash", "bash", "run_shell_command"})), command=command)


def solve(request):
    if request.results:
        return shell(request, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT") if "bash" in request.tools else "Done."
    code = COUNT if "Brindle" in request.prompt else FIT if "sprouts" in request.prompt else SOLVE
    return shell(request, f"python -c {shlex.quote(code)}")


@pytest.mark.parametrize("agent", AGENTS)
def test_a_cli_solves_a_task_of_each_suite(project, agent):
    with ApiServer(solve) as server:
        chosen = "pandas-000 or c90-q01 or seed-sprouting"
        run = project.pytest(f"--agent={agent}", "--dsbench-workbooks=files", "-k", chosen, env=server.env)
    assert not server.faults
    assert run.statuses == {"pandas-000": "passed", "c90-q01": "passed", "seed-sprouting": "passed"}
    counted = {name: sum(r["usage"][name] for r in run.results.values()) for name in billed_tokens(server)}
    assert counted == billed_tokens(server)
    assert sum(result["turns"] for result in run.results.values()) == len(server.requests) == 6
    assert not [name for r in server.requests for name in r.tools if re.search("web_?(search|fetch)", name, re.I)]

    folder = run.folder / "tasks/ds1000/pandas-000"
    events = json.loads((folder / "episode.json").read_text())["transcript"]
    assert "pandas 1.5.3" in next(event["text"] for event in events if event["kind"] == "tool_result")
    assert not [event for event in events if "the bridge refuses" in event.get("text", "")]
    assert "pandas 1.5.3" in next((folder / "files").iterdir()).read_text()
    identity = json.loads((run.folder / "run.json").read_text())["fingerprint"]["agent.identity"]
    assert re.search(r"(@|==)\d+\.\d+\.\d+", identity)
    assert KEY.encode() not in everything_written(run)


@pytest.mark.parametrize("agent", AGENTS[:1] + AGENTS[2:5])
def test_a_cli_is_held_to_its_turns_and_its_last_reply_counts(project, agent, level):
    def script(request):
        return (
            shell(request, f"echo {len(request.results)}")
            if "<loops>" in request.prompt
            else f"```python\n{RIGHT}\n```"
        )

    names = ["loops", "replies"]
    with ApiServer(script) as server:
        options = [f"--agent={agent}", "--dsbench-max-turns=3", *level_options(level)]
        cases = Cases(project.pytest(*options, data=write_problems(project, names), env=server.env), names)
    assert [cases.status(name) for name in names] == ["turn_limit", "passed"]
    assert sum("<loops>" in request.prompt for request in server.requests) == 3
