"""What the first release wrote and documented keeps working."""

import csv
import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from model_server import ModelServer
from serving import client_environment, serve

from pytest_dsbench import Bench, read_runs
from pytest_dsbench.cli import main
from support import Run, properties

OLD = Path(__file__).with_name("ff86d3f")
RIGHT_CODE = "result = df.groupby('branch')['days'].sum()"


def example(name):
    return (OLD / "examples" / f"{name}.py.txt").read_text()


def python(project, code, **env):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, cwd=project.path, env=project.env | env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_its_run_folder_opens_whole(tmp_path):
    then, now = Run(0, "", OLD / "run"), Run(0, "", shutil.copytree(OLD / "run", tmp_path / "runs" / "old"))
    (now.folder / "junit.xml").unlink()
    main(["report", str(now.folder), f"--csv={tmp_path / 'r.csv'}", f"--atif={tmp_path / 'atif'}"])

    assert properties(then.junit).items() <= properties(now.junit).items()
    for before, after in zip(then.junit.iter("testcase"), now.junit.iter("testcase"), strict=True):
        assert before.attrib == after.attrib
        assert [(part.tag, part.get("message")) for part in before] == [(p.tag, p.get("message")) for p in after]
        assert properties(before).items() <= properties(after).items()
    assert now.results == then.results
    assert len(then.results) == len(list((tmp_path / "atif").rglob("*.json"))) == 8
    rows = list(csv.DictReader((tmp_path / "r.csv").read_text("utf-8-sig").splitlines()))
    assert sorted(row["status"] for row in rows) == sorted(then.statuses.values())
    assert read_runs(now.folder)["cost"].sum() == pytest.approx(9)

    assert main(["view", str(tmp_path / "runs"), f"--export={tmp_path / 'site'}"]) == 0
    site = "".join(path.read_text() for path in (tmp_path / "site").rglob("*.js"))
    for shown in (site, (now.folder / "report.html").read_text()):
        for text in (RIGHT_CODE, "Each row is a library loan", "the server is down", "guess.csv"):
            assert text in shown


def test_its_answers_get_the_same_verdicts_when_replayed():
    then = Run(0, "", OLD / "run")
    with Bench(data="starter", epochs=2) as bench:
        tasks = {result["task"] for result in then.results.values()}
        now = bench.run_many(sorted(tasks), f"replay:{then.folder}")
        assert {result.name: result.status for result in now} == then.statuses


def test_its_agent_files_are_the_same_agents(tmp_path, monkeypatch):
    """Any change in what a file means would change its identity."""
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "tools/my-cli").mkdir(parents=True)
    with Bench(data="starter") as bench:
        found = {file.name: bench.load_agent(agent=str(file)).identity for file in OLD.glob("agents/*.*")}
    assert found == json.loads((OLD / "identities.json").read_text())


def test_its_agent_files_run(monkeypatch):
    with ModelServer(lambda request: "The answer is C", models=("gpt-4o-mini",)) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with Bench(OLD, data="starter") as bench:
            statuses = {name: bench.run("c90-q01", name).status for name in ("hosted", "scripted", "command")}
    assert statuses == {"hosted": "passed", "scripted": "wrong_answer", "command": "wrong_answer"}


def test_its_examples_of_bench(project):
    lines = python(project, example("episode") + example("run")).splitlines()
    assert lines[-2:] == ["1.0 passed", "1.0 8"]


def test_its_examples_of_a_task_an_agent_and_a_fixture(project):
    python(project, example("task"))
    project.write("conftest.py", example("fixture"))
    solver = "def my_solver(prompt, version):\n    assert version[0].isdigit()\n    return 'result = prices.max() - prices.min()'"
    project.write("agents/mine.py", f"{example('agent')}\n{solver}\n")
    run = project.pytest("--agent=mine", data="my-data")
    assert run.statuses == {"pandas-000": "passed"}
    assert run.code == 0


@pytest.mark.slow
def test_its_example_of_a_client(project):
    """Only the port is changed, since 8080 may be another program's."""
    with serve("ds1000") as served:
        code = example("client").replace("http://127.0.0.1:8080", served.url)
        assert python(project, code, **client_environment(served.url)).splitlines()[-1] == "1.0 True"
