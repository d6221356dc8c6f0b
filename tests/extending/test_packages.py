"""The example package and the recipes of docs/extending.md, used as their users would."""

import json
import re
import shutil
import subprocess
import sys
import tomllib

import pytest
from model_server import ModelServer, call
from serving import serve
from uv import find_uv_bin

from support import ROOT, Project, level_settings, properties

EXAMPLE = ROOT / "examples" / "dsbench-apiary"
AGENT = """
import os

def agent(episode):
    with open("calls", "a") as file:
        print(episode.task.id, file=file)
    if episode.task.id == "apiary-gaps" and not os.environ.get("FIXED"):
        raise OSError("no route")
    assert episode.call("bash", command="ls input/").split() == ["inspections.csv"]
    assert episode.call("bash", command="cat ANSWERS").count("apiary-honey") == 0
    total = "import csv; print(sum(float(r['honey_kg'] or 0) for r in csv.DictReader(open('input/inspections.csv'))))"
    episode.call("answer", number=episode.call("bash", command=f'python -c "{total}"'))
"""


def register(site, pyproject):
    """The metadata that an install of this project leaves in ``site``."""
    project = tomllib.loads(pyproject)["project"]
    info = site / f"{project['name'].replace('-', '_')}-{project['version']}.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: {project['version']}\n")
    groups = project["entry-points"].items()
    (info / "entry_points.txt").write_text(
        "".join(f"[{group}]\n" + "".join(f"{k} = {v}\n" for k, v in points.items()) for group, points in groups)
    )


@pytest.fixture(
    params=[pytest.param("on the path", marks=pytest.mark.full), pytest.param("beside a wheel", marks=pytest.mark.slow)]
)
def installed(request, tmp_path, monkeypatch):
    """The example's installed folder. Commands that the test starts find it."""
    if request.param == "on the path":
        register(tmp_path / "site", (EXAMPLE / "pyproject.toml").read_text())
        monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
        return shutil.copytree(EXAMPLE / "dsbench_apiary", tmp_path / "site" / "dsbench_apiary")
    uv, venv = find_uv_bin(), tmp_path / "venv"
    subprocess.run([uv, "build", "-q", "--wheel", ROOT, "-o", tmp_path / "dist"], check=True)
    subprocess.run([uv, "venv", "-q", "-p", sys.executable, venv], check=True)
    (wheel,) = tmp_path.glob("dist/*.whl")
    subprocess.run([uv, "pip", "install", "-q", "-p", venv, f"{wheel}[serve]", EXAMPLE], check=True)
    monkeypatch.setattr(sys, "executable", str(venv / "bin" / "python"))
    return next(venv.glob("lib/*/site-packages/dsbench_apiary"))


def test_the_example_is_a_fourth_suite(installed, tmp_path):
    project, answers = Project(tmp_path / "project"), installed / "tasks" / "questions.jsonl"
    project.write("agents/adder.py", AGENT.replace("ANSWERS", str(answers)))

    listed = project.pytest("--agent=reference", "--collect-only", "-q").output
    assert [*dict.fromkeys(re.findall(r"dsbench/(\w+)::", listed))] == ["modeling", "ds1000", "analysis", "apiary"]

    run = project.pytest("--agent=adder", "dsbench/apiary", data=None)
    assert sorted(run.statuses.values()) == ["agent_error", "passed", *["wrong_answer"] * 4]

    resume = ("--agent=adder", f"--dsbench-resume={run.folder}")
    refused = project.pytest(*resume, "--dsbench-suite-option=apiary.tolerance=0.5", data=None, out=False)
    assert "apiary.option.tolerance is 0.01 in that run, but 0.5 now" in refused.output
    gated = project.pytest(*resume, "--dsbench-fail-under=apiary:0.1", data=None, out=False, env={"FIXED": "1"})
    assert gated.code == 0
    assert len((project.path / "calls").read_text().split()) == 7
    facts = properties(run.junit)
    assert (float(facts["apiary.score"]), facts["apiary.complete"]) == (pytest.approx(1 / 6, abs=1e-3), "true")
    assert facts["sandbox"] != "unused"
    assert "| sums | **50.0%** |" in (run.folder / "summary.md").read_text()
    assert "How many hives ever had" in (run.folder / "report.html").read_text()

    assert project.dsbench("view", ".", "--export=site").code == 0
    board = (project.path / "site/dsbench-data/board/apiary.js").read_text()
    assert '"adder"' in board

    project.write("agents/peek.yaml", f"command: cat input/key\nmounts: {{key: {json.dumps(str(answers))}}}\n")
    peeking = project.pytest("--agent=peek", "dsbench/apiary", data=None)
    assert peeking.code == pytest.ExitCode.USAGE_ERROR
    assert "would show the agent the answers" in peeking.output

    with serve("apiary", data="") as served, served.client("none") as client:
        environment = client.environments.get("apiary")
        with environment.session(task=environment.list_tasks("test")[0]) as session:
            assert "kilograms of honey" in session.get_prompt()[0].text
            assert "16 " in session.call_tool("bash", {"command": "wc -l input/inspections.csv"}).blocks[0].text
            end = session.call_tool("answer", {"number": "91"})
    assert (end.reward, end.finished) == (1.0, True)


def test_no_line_of_ours_mentions_the_example():
    files = [ROOT / "pyproject.toml", *(path for path in ROOT.glob("pytest_dsbench/**/*") if path.is_file())]
    assert not [path for path in files if b"apiary" in path.read_bytes().lower()]


@pytest.fixture
def recipes(project):
    site, page = project.path / "site", (ROOT / "docs/extending.md").read_text()
    for pyproject in re.findall(r"```toml\n(.*?)```", page, re.DOTALL):
        register(site, pyproject)
    for name, code in re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL):
        (site / name).write_text(code)
    project.env["PYTHONPATH"] = str(site)


def test_the_recipe_for_a_suite_works(project, recipes):
    gold = project.pytest("--agent=reference", "dsbench/katas", data=None)
    assert gold.statuses == {"kata-mean": "passed", "kata-range": "passed"}


def test_the_recipe_for_a_sandbox_works(project, recipes):
    level_settings("bwrap")  # The recipe builds on it.
    assert "ok   sandbox nice: works" in project.dsbench("doctor", "--sandbox=nice").output

    def model(request):
        return call("submit", code="def f(x): return 7") if request.results else call("bash", command="nice")

    with ModelServer(model) as server:
        run = project.pytest("--agent=test-model", "-m", "katas", "--dsbench-sandbox=nice", env=server.env)
    assert run.statuses == {"kata-mean": "wrong_answer", "kata-range": "passed"}
    assert server.requests[-1].results[0].strip() == "19"
    assert properties(run.junit)["sandbox"] == "nice"
