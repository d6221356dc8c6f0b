"""``dsbench report --atif``, on real runs of a model, a Python agent and stored answers."""

import json
import os
import shutil
import subprocess

import pytest
from model_server import KEY, ModelServer, call, calls, refuse, say

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.reports.atif import export_trajectories
from support import Project

RIGHT = "result = df.groupby('branch')['days'].sum()"
MALFORMED = ["{", "[1]", '{"command": NaN}', '{"command": 1e999}', '{"command": ' + "[" * 400 + "]" * 400 + "}"]
ONE_OF_EACH = "pandas-000 or c90-q01 or ferry-delays"
AGENT = """
    def agent(episode):
        if episode.task.suite == "modeling":
            raise KeyError("a bug")
        episode.call("bash", command="echo hello")
        episode.call("bash", command=float("nan"), other={1, 2})
        return "C"
"""
VALIDATE = """
import sys
from harbor.utils.trajectory_validator import TrajectoryValidator
for path in sys.argv[1:]:
    validator = TrajectoryValidator()
    print(validator.validate(path), validator.get_errors())
"""


def script(request):
    if "longest loan" in request.prompt:
        return refuse(400, "This request is not allowed.")
    if "each loan's days" in request.prompt:
        return say("<code>df = df</code>", usage=None)
    if not request.results:
        broken = [(request.tools[0], raw) for raw in MALFORMED]
        return calls(*broken, ("no_such_tool", {"text": f"\ud83d \x00 {KEY}"}), reasoning="First a look.")
    if "submit" in request.tools:
        return calls(("submit", {"code": RIGHT}), ("bash", {"command": "too late"}))
    if "create" in request.tools:
        return call("answer", path_to_submission="input/test.csv")
    return call("answer", answer="C")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("atif"))
    project.write("agents/mine.py", AGENT)
    with ModelServer(script) as server:
        chat = project.pytest("--agent=test-model", "-k", f"{ONE_OF_EACH} or pandas-001 or pandas-002", env=server.env)
    runs = {name: project.pytest(f"--agent={name}", "-k", ONE_OF_EACH) for name in ("mine", "reference")}
    report = project.dsbench("report", chat.folder, "--atif", "out/chat")
    assert (report.code, "wrote 5 trajectories" in report.output) == (0, True)
    for name, run in runs.items():
        assert export_trajectories(run.folder, project.path / "out" / name) == 3
    return project


def read(project, name):
    return json.loads((project.path / "out" / f"{name}.json").read_text(), parse_constant=pytest.fail)


@pytest.mark.parametrize(
    ("item", "reward"), [("ds1000/pandas-000", 1), ("analysis/c90-q01", 1), ("modeling/ferry-delays", 0)]
)
@pytest.mark.slow
def test_a_models_turn_is_one_step_with_its_calls_and_their_results(project, item, reward):
    trajectory = read(project, f"chat/{item}")
    steps = trajectory["steps"]
    assert [(step["step_id"], step["source"]) for step in steps] == [
        *enumerate(["system", "user", "agent", "agent"], 1)
    ]
    assert steps[2]["reasoning_content"] == "First a look."
    *broken, unknown = steps[2]["tool_calls"]
    assert [(call["arguments"], call["extra"]["raw_arguments"]) for call in broken] == [({}, raw) for raw in MALFORMED]
    assert unknown["arguments"] == {"text": "\ufffd \x00 [redacted]"}
    for step in steps[2:]:
        answered = [result["source_call_id"] for result in step["observation"]["results"]]
        assert answered == [call["tool_call_id"] for call in step["tool_calls"]]
    assert "there is no tool 'no_such_tool'" in steps[2]["observation"]["results"][-1]["content"]
    assert steps[3]["observation"]["results"][0]["content"] == "Submitted. The episode is over."
    totals = {"total_prompt_tokens": 200, "total_cached_tokens": 80, "total_completion_tokens": 40, "total_steps": 4}
    assert trajectory["final_metrics"] == totals
    assert (trajectory["agent"]["model_name"], trajectory["extra"]["reward"]) == ("test-model", reward)


def test_an_outage_has_no_reward_and_unknown_usage_is_not_zero(project):
    outage = read(project, "chat/ds1000/pandas-001")["extra"]
    assert (outage["status"], outage["reward"]) == ("api_error", None)
    reply = read(project, "chat/ds1000/pandas-002")
    assert reply["final_metrics"] == {"total_steps": 3}
    assert (reply["steps"][2]["message"], "metrics" in reply["steps"][2]) == ("<code>df = df</code>", False)


def test_a_python_agent_has_a_step_for_each_call_and_one_for_its_reply(project):
    prompt, hello, odd, reply = read(project, "mine/ds1000/pandas-000")["steps"]
    assert "library loan" in prompt["message"]
    assert hello["tool_calls"][0]["arguments"] == {"command": "echo hello"}
    assert hello["observation"]["results"][0]["content"] == "hello\n"
    assert odd["tool_calls"][0]["arguments"] == {"command": "nan", "other": "{1, 2}"}
    assert (reply["source"], reply["message"]) == ("agent", "C")
    assert "a bug" in read(project, "mine/modeling/ferry-delays")["extra"]["events"][0]["text"]


def test_a_stored_answer_is_one_step_after_its_prompt(project):
    prompt, answer = read(project, "reference/analysis/c90-q01")["steps"]
    assert (prompt["source"], answer) == ("user", {"step_id": 2, "source": "agent", "message": "C"})
    assert "a file of" in read(project, "reference/modeling/ferry-delays")["steps"][1]["message"]


def test_a_damaged_episode_is_named_and_the_rest_are_written(project, tmp_path):
    folder = shutil.copytree(project.path / "run-1", tmp_path / "run")
    (folder / "tasks/ds1000/pandas-001/episode.json").write_text('{"transcript": [')
    shutil.rmtree(folder / "tasks/ds1000/pandas-002")
    with pytest.raises(DataError, match=r"3 trajectories are written.*pandas-001/episode.json"):
        export_trajectories(folder, tmp_path / "out")
    assert len(list((tmp_path / "out").glob("*/*.json"))) == 3


@pytest.mark.slow
def test_harbors_validator_accepts_every_trajectory(project):
    assert "DSBENCH_TEST_HARBOR_PYTHON" in os.environ, "it must name a Python that has the package harbor"
    paths = sorted(project.path.glob("out/*/*/*.json"))
    spoiled = read(project, "chat/ds1000/pandas-000")
    spoiled["steps"][2]["tool_calls"][0]["arguments"] = "{"
    paths.append(project.write("spoiled.json", json.dumps(spoiled)))
    command = [os.environ["DSBENCH_TEST_HARBOR_PYTHON"], "-c", VALIDATE, *paths]
    *accepted, refused = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout.splitlines()
    assert accepted == ["True []"] * 11
    assert (refused.startswith("False"), "arguments" in refused) == (True, True)
