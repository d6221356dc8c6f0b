"""Every setting either refuses a resume when it changes, or is listed here as unable to change a score."""

import shutil
from contextlib import chdir
from dataclasses import fields

import pytest
from runs.kit import write_quiz

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings
from support import Project

QUIZ, CODE = "c01-q01", "pandas-000"
REFUSING = {
    # Another value, the task whose run it must refuse, and what the message names
    "agent": ("other", QUIZ, "agent.identity"),
    "model": ("model", QUIZ, "model.identity"),
    "judge": ("model", QUIZ, "analysis.grader"),
    "data": ("longer-quiz", QUIZ, "analysis.data"),
    "workbooks": ("text", QUIZ, "analysis.workbooks"),
    "extract": ("official", CODE, "extract=official"),
    "tests": ("strict", CODE, "ds1000.strict"),
    "test_seed": (7, CODE, "ds1000.strict"),
    "grade_timeout": (7, CODE, "timeout=7"),
    "sandbox": ("none", CODE, "sandbox is"),
    "packages": ("catboost", QUIZ, "settings.packages"),
    "image": ("other", QUIZ, "settings.image"),
    **{name: (True, QUIZ, f"settings.{name}") for name in ("python_tool", "network")},
    **{name: (7, QUIZ, f"settings.{name}") for name in ("cpus", "memory", "disk", "command_timeout")},
    **{f"max_{name}": (7, QUIZ, f"settings.max_{name}") for name in ("turns", "tokens", "seconds", "tool_output")},
    **{name: (7, QUIZ, f"--dsbench-{name}") for name in ("epochs", "sample", "seed")},
    "shard": ("1/2", QUIZ, "--dsbench-shard"),
}
HARMLESS = {"max_cost": 5, "concurrency": 3, "max_sandboxes": 3, "graders": 1, "fail_under": "analysis:0"}
TESTED_ELSEWHERE = {"edition", "suite_option", "out", "resume", "baseline"}


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("fingerprint"))
    write_quiz(project, challenges=1)
    write_quiz(project, "longer-quiz", challenges=2)
    project.write("agents/same.py", "def agent(episode):\n    return '202'\n")
    project.write("agents/other.py", "def agent(episode):\n    return '203'\n")
    project.write("agents/model.yaml", "model: test-model\nbase_url: http://127.0.0.1:1/v1\n")
    return project.path


def answer(home, task, **settings):
    with chdir(home), Bench(**{"agent": "same", "data": "quiz" if task == QUIZ else "starter", **settings}) as bench:
        # A blank answer needs no grader, and neither it nor a stored result needs the model.
        return bench.run(task) if task == QUIZ and "model" not in settings else bench.score(task, "")


def test_no_setting_is_left_out():
    assert sorted([*REFUSING, *HARMLESS, *TESTED_ELSEWHERE]) == sorted(setting.name for setting in fields(Settings))


@pytest.mark.parametrize("name", REFUSING)
def test_a_changed_setting_refuses_a_resume(home, tmp_path, name):
    value, task, named = REFUSING[name]
    common = {"tests": "strict"} if name == "test_seed" else {}
    answer(home, task, out=tmp_path / "run", **common)
    before = shutil.copytree(tmp_path / "run", tmp_path / "before")
    with pytest.raises(SettingsError, match="cannot be resumed") as refusal:
        answer(home, task, resume=tmp_path / "run", **common, **{name: value})
    assert named in str(refusal.value)
    for file in ("run.json", "results.jsonl"):
        assert (tmp_path / "run" / file).read_bytes() == (before / file).read_bytes()


def test_the_other_settings_may_change(home, tmp_path):
    first = answer(home, QUIZ, out=tmp_path / "run")
    assert answer(home, QUIZ, resume=tmp_path / "run", **HARMLESS) == first


def test_a_fixtures_run_has_its_own_folder_and_is_found_there(project):
    write_quiz(project, challenges=1)
    project.write("conftest.py", "import pytest\n\n@pytest.fixture\ndef agent():\n    return lambda episode: '202'\n")
    project.pytest("--agent=reference", data="quiz", out=False)
    (info,) = project.path.glob("reports/*/*/run.json")
    assert info.parents[1].name == "conftest"
    again = project.pytest("--agent=reference", "--dsbench-resume", data="quiz", out=False)
    assert f"resuming {info.parent.resolve()}: 4 of 4 results stand" in again.output
