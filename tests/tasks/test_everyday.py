"""Five everyday tasks, and the suite with every kind of agent and front end."""

import csv
import json
import shutil
from pathlib import Path

import pytest
from model_server import KEY, ModelServer, call, refuse
from task_folders import PLAYS, judge, write_five, write_task

from pytest_dsbench import Bench
from support import ROOT, Project, properties

AGENT = f"""
def agent(episode):
    printed = episode.call("bash", command={PLAYS!r}[episode.task.id][episode.epoch - 1])
    episode.call("answer", answer=printed)
"""
COPY = {
    "task.yaml": "limits: {turns: 7}",
    "input/a.txt": "7\n",
    "grade.py": """
        def grade(answer, output, input):
            return {"file": (output / "deep/b.txt").read_bytes() == (input / "a.txt").read_bytes(), "text": answer == "7"}
    """,
    "solution.sh": "mkdir output/deep; cp input/a.txt output/deep/b.txt; echo 7",
}
WORK = "mkdir output/deep; cp input/a.txt output/deep/b.txt"


@pytest.fixture(scope="module")
def five(tmp_path_factory):
    """Epoch 1 is right, 2 partly right and 3 wrong."""
    project = Project(tmp_path_factory.mktemp("five"))
    write_five(project.path / "data")
    project.write("agents/plays.py", AGENT)
    with ModelServer(judge) as server:
        options = "--agent=plays", "--dsbench-epochs=3", "--dsbench-judge=test-model", "--dsbench-concurrency=3"
        run = project.pytest(*options, data="data", env=server.env)
    run.project, run.asked = project, server.requests
    return run


def test_each_task_tells_right_from_partly_right_and_wrong(five):
    rewards = {task: [five.results[task + epoch]["reward"] for epoch in ("", "@2", "@3")] for task in PLAYS}
    assert rewards == {
        "question": [1, 0, 0],  # Just outside the tolerance.
        "forecast": [1, 0.5, 0],
        "memo": [1, 0.75, 0],
        "chart": [1, 0.5, 0],
        "workbook": [1, 0.5, 0],
    }
    assert {name for name, status in five.statuses.items() if status == "passed"} == set(PLAYS)
    assert five.statuses["chart@3"] == "invalid"
    assert five.results["forecast@2"]["message"] == "mean absolute error 15.0"


def test_parts_reach_the_results_junit_the_table_and_the_summary(five):
    parts = {"part.finding": 1.0, "part.it_says_that_one_order_is": 0.0}
    assert five.results["memo@2"]["details"] == parts
    assert five.results["memo@2"]["judge_usage"]["input_tokens"] == 200
    case = properties(five.junit.find("testcase[@name='test_task[workbook@2]']"))
    assert (case["reward"], case["part.formula"], case["part.value"]) == ("0.5", "0.0", "1.0")
    assert float(properties(five.junit)["tasks.part.value"]) == pytest.approx(2 / 3)
    assert "part value: 66.7%" in (five.folder / "summary.md").read_text()
    five.project.dsbench("report", five.folder, "--csv=all.csv")
    rows = csv.DictReader((five.project.path / "all.csv").read_text().splitlines())
    assert [row["part.value"] for row in rows if row["task"] == "workbook"] == ["1.0", "1.0", "0.0"]


@pytest.mark.slow
def test_the_page_shows_parts_and_files(five):
    from playwright.sync_api import expect
    from view.kit import chromium, tab

    with chromium() as browser, tab(browser) as page:
        page.goto((five.folder / "report.html").as_uri())
        page.get_by_role("link", name="chart@2", exact=True).click()
        expect(page.locator("dialog .part")).to_have_text(["titled0", "bars1"])
        assert page.locator("dialog [data-kind=file] img").evaluate("image => image.naturalWidth") == 300
        page.locator("#close").click()
        page.get_by_role("link", name="forecast", exact=True).click()
        expect(page.locator("dialog [data-kind=file]")).to_contain_text("output/forecast.csvweek,sales")


def test_a_judges_outage_is_an_error_that_resumes_without_the_agent(five, project):
    project.write("agents/once.py", AGENT.replace("    printed =", "    open('asked', 'a').write('x')\n    printed ="))
    project.write("agents/judge.yaml", "model: test-model\nretries: 0")
    options = "--agent=once", "--dsbench-judge=judge", "-k", "memo or chart"
    with ModelServer(lambda request: refuse(500, "Down.")) as server:
        first = project.pytest(*options, data=five.project.path / "data", env=server.env)
        assert first.statuses == {"memo": "judge_error", "chart": "judge_error"}
        server.script = judge
        resume = f"--dsbench-resume={first.folder}"
        project.pytest(*options, resume, data=five.project.path / "data", out=False, env=server.env)
    assert first.statuses == {"memo": "passed", "chart": "passed"}
    assert (project.path / "asked").read_text() == "xx"


def test_a_task_that_needs_a_judge_costs_nothing_without_one(five):
    with Bench(data=five.project.path / "data") as bench:
        for task in ("memo", "chart"):
            result = bench.run(task, lambda episode: episode.prompt)
            assert (result.status, "--dsbench-judge" in result.message) == ("judge_error", True)


@pytest.fixture
def data(project):
    write_task(project.path / "data", "copy", COPY)
    return project.path / "data"


def test_every_kind_of_agent_hands_in_its_files(project, data, monkeypatch):
    program = ROOT / "tests/agents/bridged_program.py"
    bridged = {"command": f"python input/{program.name}", "mounts": [str(program)], "model": {"model": "m"}}
    project.write("agents/bridged.yaml", json.dumps(bridged))
    project.write("agents/silent.yaml", json.dumps({"command": WORK}))
    project.write("agents/both.yaml", json.dumps({"command": f'{WORK}; echo 7 >"$DSBENCH_ANSWER"'}))
    project.write("agents/idle.yaml", json.dumps({"command": "true"}))

    def model(request):
        assert "7 turns" in request.system + request.prompt
        if request.results:
            return "<think>8?</think>7"
        return call("bash", command=WORK) if request.tools else call("run", code=f"os.system({WORK!r})")

    def function(episode):
        episode.call("bash", command=WORK)
        return "7"

    with ModelServer(model) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with Bench(project.path, data=data) as bench:
            agents = ["test-model", "bridged", "both", "reference", function, "silent", "idle"]
            results = [bench.run("copy", agent) for agent in agents]
    assert [result.reward for result in results] == [1, 1, 1, 1, 1, 0.5, 0]
    assert results[-1].status == "no_answer"


def test_a_gate_counts_partial_rewards(project, data):
    project.write("agents/silent.yaml", json.dumps({"command": WORK}))
    runs = [project.pytest("--agent=silent", f"--dsbench-fail-under=tasks:{bar}", data=data) for bar in (0.5, 0.6)]
    assert [run.code for run in runs] == [0, 1]


def test_files_are_kept_harmlessly_and_graded_again_as_they_were(project, data):
    odd = ["conftest.py", "test_a.txt", ".git/config", "Deep", "a\nb", "é" * 120, ".b.txt.partial"]
    grader = f"""
        def grade(output):
            names = {odd!r} + ["deep/b.txt"]
            return all((output / name).read_text() == name + {KEY!r} for name in names)
    """
    write_task(data, "copy", {"grade.py": grader})
    agent = f"""
        def agent(episode):
            for name in {odd!r} + ["deep/b.txt"]:
                episode.sandbox.write("output/" + name, (name + {KEY!r}).encode())
            return "Done."
    """
    project.write("agents/odd.py", agent)
    env = {"OPENAI_API_KEY": KEY}
    first = project.pytest("--agent=odd", "-n1", data=data, env=env)
    kept = [path for path in first.folder.rglob("*") if path.is_file()]
    assert not [path for path in kept if path.suffix == ".py" or ".git" in path.parts or KEY in path.read_text()]
    again = project.pytest(f"--agent=replay:{first.folder}", data=data, env=env)
    assert first.statuses == again.statuses == {"copy": "passed"}

    shutil.rmtree(first.folder / "tasks/tasks/copy/output-renamed")
    with Bench(data=data) as bench:
        assert bench.run("copy", f"replay:{first.folder}").status == "data_error"


def test_a_folder_of_this_machine_is_scored_and_replayed(project, data):
    folder = project.write("made/copy/deep/b.txt", "7\n").parents[1]
    with Bench(data=data) as bench:
        assert bench.score("copy", folder).details == {"part.file": 1, "part.text": 0}
        assert bench.score("copy", "7", folder).reward == 1
        assert bench.run("copy", f"replay:{folder.parent}").reward == 0.5
    with Bench(data="starter") as bench:
        assert bench.score("c90-q01", folder).status == "data_error"


@pytest.mark.slow
def test_a_served_episode_hands_in_its_files(data):
    from serving import serve

    with serve(data=data) as served, served.client() as client:
        environment = client.environments.get("Tasks")
        for calls, reward in (([WORK], 1), ([], 0)):
            with environment.session(split="test", index=0) as session:
                for command in calls:
                    session.call_tool("bash", {"command": command})
                assert session.call_tool("answer", {"answer": "7"}).reward == reward


@pytest.mark.slow
def test_the_examples_pass_and_have_no_weakness(project):
    assert project.dsbench("new", "tasks").code == 0
    Path(project.path, "my-tasks/tasks/_sales-memo").rename(project.path / "my-tasks/tasks/memo")
    with ModelServer(lambda request: str("south has" in request.prompt.split("Criterion")[0])) as server:
        audit = project.dsbench("audit", "--data=my-tasks", "--judge=test-model", "--repeats=1", env=server.env)
    assert (audit.code, "Findings in 0 of 3 tasks" in audit.output) == (0, True)
