"""The README's and the manual's own commands, and installs outside the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import sysconfig
from dataclasses import fields
from pathlib import Path
from urllib.request import urlopen

import make_api
import pytest
from model_server import KEY, ModelServer, call
from uv import find_uv_bin

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.settings import Settings, option_name
from pytest_dsbench.store.data import STARTER
from support import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", (ROOT / page).read_text(), re.MULTILINE | re.DOTALL)


def shell(project, script, folder):
    done = subprocess.run(["bash", "-ec", script], cwd=folder, env=project.env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def checkout(tmp_path):
    """A repository with the working tree's files."""
    copy = tmp_path / "checkout"
    shutil.copytree(ROOT, copy, ignore=shutil.ignore_patterns(".*", "__pycache__"))
    shutil.rmtree(copy / "reports")
    commit = "git init -q && git add . && git -c user.name=test -c user.email=test@example.org commit -qm copy"
    subprocess.run(commit, shell=True, cwd=copy, check=True)
    return copy


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
            linked = page.parent / target if target else page
            assert linked.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", linked.read_text(), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings], (
                    page.name,
                    anchor,
                )


def test_the_manual_has_every_option_and_status_and_no_other_option():
    text = (ROOT / "docs/options.md").read_text()
    options = {option_name(setting.name) for setting in fields(Settings)}
    assert [word for word in (*options, *(f"`{status}`" for status in Status)) if word not in text] == []
    assert {found for page in PAGES for found in re.findall(r"--dsbench-[a-z][a-z-]+", page.read_text())} == options


def test_the_api_reference_is_current():
    assert (ROOT / "docs/api.md").read_text() == make_api.page(), "run python tools/make_api.py"


@pytest.fixture
def model(project):
    """A server that solves all but one of the starter set's pandas problems, which stand in for the benchmark."""
    lines = [line for line in (STARTER / "ds1000/ds1000.jsonl").read_text().splitlines() if '"Pandas"' in line]
    project.env["DSBENCH_DATA"] = str(project.write("data/ds1000/ds1000.jsonl", "\n".join(lines)).parents[1])
    answers = {record["prompt"]: record["reference_code"] for record in map(json.loads, lines[1:])}

    def script(request):
        code = answers.get(request.prompt, "result = None")
        return call("submit", code=code) if request.tools else code

    with ModelServer(script) as server:
        yield server


def commands(page, model):
    """Each command of a page, with the test's server for the reader's."""
    text = "".join(blocks(page, "sh")).replace("\\\n", "")
    text = text.replace("http://localhost:8000/v1", model.url).replace("KEY=...", f"KEY={KEY}")
    return re.findall(r"^.*<<END\n(?s:.*?)^END$|^.+", text, re.MULTILINE)


def with_status(command):
    """A line of a script that fails unless ``command`` exits as it should: with 1 for a wrong answer and no gate."""
    if re.search("--agent=(mymodel|direct)", command) and "--dsbench-baseline" not in command:
        return f"status=0; {command} || status=$?; [ $status = 1 ]"
    return command + " || exit" * ("\n" not in command)


@pytest.mark.slow
def test_every_command_of_the_readme(project, checkout, model, tmp_path):
    """pip finds most dependencies installed, and the command that runs these tests runs one of them."""
    installed = tmp_path / "installed"
    installed.mkdir()
    for path in Path(sysconfig.get_path("purelib")).iterdir():
        # Those with a program in .venv/bin, and the package itself, are left to pip.
        if not re.match(r"(_?pytest|py\.py|pip|setuptools|uv)(-|$)|.*dsbench", path.name):
            (installed / path.name).symlink_to(path)
    project.env |= {"PYTHONPATH": str(installed), "PIP_COMPILE": "false", "PIP_DISABLE_PIP_VERSION_CHECK": "true"}
    project.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"
    project.env["DOCKER_HOST"] = f"unix://{tmp_path}/none"  # `doctor` would have an engine ask Docker Hub for an image.
    lines = commands("README.md", model)
    (testing,) = (line for line in lines if "[test]" in line)
    assert testing in (ROOT / ".ci/run").read_text()
    one_test = f'(PYTEST_ADDOPTS+=" tests/test_manual.py -k links"; {testing})'
    output = shell(project, "\n".join(with_status(one_test if line == testing else line) for line in lines), checkout)
    assert "starter set: not the benchmark's score" in output
    assert re.search(r"= 1 passed in ", output)
    assert "dsbench: mymodel" in output
    assert "Runs will use" in output


@pytest.mark.slow
def test_every_command_of_the_tutorial(project, model):
    project.write(".venv/bin/activate", f'export PATH="{Path(sys.executable).parent}:$PATH"')
    lines = commands("docs/tutorial.md", model)
    (viewing,) = (line for line in lines if line.startswith("dsbench view"))
    output = shell(project, "\n".join(with_status(line) for line in lines if line != viewing), project.path)
    assert "by topic" in output
    assert output.count("gate passed") == 2
    tasks = len((project.path / "baseline/results.jsonl").read_text().splitlines())
    assert len(model.requests) == 3 * tasks + 1  # Three runs and the user's own task. Resuming asks nothing.

    script = f"source .venv/bin/activate; exec {viewing}"
    with subprocess.Popen(["bash", "-c", script], cwd=project.path, env=project.env, stdout=subprocess.PIPE) as viewer:
        try:
            address = re.search(r"http://\S+", viewer.stdout.readline().decode())[0]
            assert b"<html" in urlopen(address).read()
        finally:
            viewer.terminate()


@pytest.mark.slow
def test_the_examples_of_own_tasks_work(project):
    project.env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{project.env['PATH']}"
    new, check = blocks("docs/tasks.md", "sh")[0].splitlines()
    shell(project, new, project.path)
    shutil.copytree(project.path / "my-tasks/ds1000/tasks/revenue-by-region", project.path / "my-tasks/ds1000/tasks/b")
    project.write("my-tasks/ds1000/tasks/b/test.py", blocks("docs/tasks.md", "python")[1])
    output = shell(project, check, project.path)
    assert "7 passed" in output
    assert output.count("custom data: not the benchmark's score") == 4


@pytest.mark.slow
def test_installs_from_a_wheel_and_from_git_run_from_an_empty_folder(project, checkout, tmp_path):
    """Only the declared dependencies are there. The two installs hold the same files, so one run serves both."""
    uv, venv, other = find_uv_bin(), tmp_path / "venv", tmp_path / "from-git"
    script = f"""
        {uv} build -q --wheel
        {uv} venv -q -p {sys.executable} {venv}
        {uv} pip install -q -p {venv} --link-mode=symlink dist/*.whl
        {uv} pip install -q -p {venv} --no-deps --target {other} git+file://{checkout}
        diff -r {venv}/lib/python*/site-packages/pytest_dsbench {other}/pytest_dsbench
    """
    shell(project, script, checkout)
    shutil.rmtree(checkout)
    (tmp_path / "empty").mkdir()
    selection = "-k 'pandas-000 or c90-q01 or ferry-delays'"
    shell(project, f"../venv/bin/pytest --agent=reference --dsbench-data=starter {selection}", tmp_path / "empty")
    (report,) = tmp_path.glob("empty/reports/reference/*/junit.xml")
    assert 'classname="dsbench.ds1000" name="test_task[pandas-000]"' in report.read_text()
    assert report.read_text().count("<testcase ") == 3
    assert (report.parent / "report.html").exists()
