"""pytest, pytest with a user's fixture, ``Bench`` and the server give the same results for the same calls."""

import json

import pytest
from serving import serve

from pytest_dsbench import Bench

SUBMISSION = 'awk -F, \'NR == 1 {print "crossing,delay"} NR > 1 {print $1 "," $4 / 4}\' input/test.csv > mine.csv'
CALLS = {
    "pandas-000": [("bash", {"command": "ls"}), ("submit", {"code": "result = df.groupby('branch')['days'].sum()"})],
    "pandas-001": [("submit", {"code": "result = df"})],
    "pandas-002": [("bash", {"command": "true"})] * 4,
    "c90-q01": [("answer", {"answer": "C"})],
    "c90-q02": [("answer", {"answer": "C"})],
    "ferry-delays": [("bash", {"command": SUBMISSION}), ("answer", {"path_to_submission": "mine.csv"})],
}
AGENT = f"""
import json

def agent(episode):
    for tool, arguments in json.loads({json.dumps(CALLS)!r})[episode.task.id]:
        episode.call(tool, **arguments)
"""
ENVIRONMENTS = {"ds1000": "DS1000", "analysis": "DSBenchAnalysis", "modeling": "DSBenchModeling"}


@pytest.mark.slow
def test_every_front_end_gives_the_same_results(project):
    project.write("agents/calls.py", AGENT)
    options = ("--agent=calls", "-k", " or ".join(CALLS), "--dsbench-max-turns=3", "--dsbench-concurrency=6")
    runs = {"pytest": project.pytest(*options)}
    project.write("conftest.py", "import pytest\n\n@pytest.fixture(autouse=True)\ndef mine():\n    yield\n")
    runs["fixture"] = project.pytest(*options)
    assert "the fixture mine" in runs["fixture"].output
    found = {name: {task: (r["status"], r["reward"]) for task, r in run.results.items()} for name, run in runs.items()}

    with Bench(project.path, data="starter", max_turns=3) as bench:
        found["bench"] = {result.task: (result.status, result.reward) for result in bench.run_many(CALLS, "calls")}
        tasks = [task for task in bench.tasks() if task.id in CALLS]

    found["serve"] = {}
    with serve("--max-turns=3") as served, served.client() as client:
        for task in tasks:
            environment = client.environments.get(ENVIRONMENTS[task.suite])
            spec = next(spec for spec in environment.list_tasks("test") if spec.task_spec["id"] == task.id)
            with environment.session(task=spec) as session:
                end = [session.call_tool(tool, arguments) for tool, arguments in CALLS[task.id]][-1]
            found["serve"][task.id] = end.metadata["status"], end.reward

    assert found["pytest"] == found["fixture"] == found["bench"] == found["serve"]
    assert {status for status, _ in found["pytest"].values()} == {"passed", "wrong_answer", "turn_limit"}
