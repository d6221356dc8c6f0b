"""The README's and the manual's own commands, and installs outside the checkout."""

import re
import shutil
import subprocess
import sys
from dataclasses import fields

import pytest
from uv import find_uv_bin

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.settings import Settings, option_name
from support import ROOT

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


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


def test_the_example_of_a_coding_problem_works(project):
    subprocess.run([sys.executable, "-c", blocks("docs/tasks.md", "python")[0]], cwd=project.path, check=True)
    run = project.pytest("--agent=reference", data="my-data")
    assert run.statuses == {"pandas-000": "passed"}
    assert "custom data: not the benchmark's score" in run.output


@pytest.mark.slow
def test_the_readmes_commands_that_need_no_key_or_hub(project, checkout):
    """The command that runs these tests is the one that `.ci/run` calls."""
    lines = [line for block in blocks("README.md", "sh") for line in block.splitlines()]
    (testing,) = (line for line in lines if "[test]" in line)
    assert testing in (ROOT / ".ci/run").read_text()
    runnable = [line for line in lines if line != testing and "API_KEY" not in line]
    project.env["PIP_COMPILE"] = "false"  # Most of the modules are never imported.
    output = shell(project, "\n".join(runnable), checkout)
    assert "starter set: not the benchmark's score" in output
    assert "Runs will use" in output


@pytest.mark.slow
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_an_install_runs_from_an_empty_folder(project, checkout, tmp_path, source):
    uv = find_uv_bin()
    package = "dist/*.whl" if source == "wheel" else f"git+file://{checkout}"
    venv = tmp_path / "venv"
    script = f"{uv} build -q --wheel; {uv} venv -q -p {sys.executable} {venv}; {uv} pip install -q -p {venv} {package}"
    shell(project, script, checkout)
    shutil.rmtree(checkout)
    (tmp_path / "empty").mkdir()
    selection = "-k 'pandas-000 or analysis or modeling'"
    shell(project, f"../venv/bin/pytest --agent=reference --dsbench-data=starter {selection}", tmp_path / "empty")
    (report,) = tmp_path.glob("empty/reports/reference/*/junit.xml")
    assert 'classname="dsbench.ds1000" name="test_task[pandas-000]"' in report.read_text()
    assert (report.parent / "report.html").exists()
