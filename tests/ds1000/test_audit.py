"""`dsbench audit` on a user's tasks, and the findings that ship as markers."""

import json

import pytest

from pytest_dsbench import Bench
from support import DATA, Project

DOUBLE = "def double(x): return [2 * n for n in x]"
TASKS = {
    "sound": (DOUBLE, "def test(double):\n  assert double([1]) == [2]\n  assert double([3, 4]) == [6, 8]"),
    "anything": (DOUBLE, "def test(double): assert double([1]) is not None"),
    "one-case": (DOUBLE, "def test(double): assert double([1]) == [2]"),
    "zeros": (DOUBLE, "def test(double):\n  assert double([0]) == [0]\n  assert double([0, 0]) == [0, 0]"),
    "zipped": (DOUBLE, "def test(double):\n  for x in [1], [3]:\n    assert all(a == 2 * b for a, b in zip(double(x), x))"),
    "failing": (DOUBLE, "def test(double): assert double([1]) == [3]"),
    "flaky": ("import random\ncoin = random.random()", "def test(coin): assert coin < 0.5"),
    "file": ("open('out.txt', 'w').write('8')", "def test():\n  import solution\n  assert open('out.txt').read() == '8'"),
}  # fmt: skip


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("project"))
    for name, (solution, test) in TASKS.items():
        for file, text in {"prompt.md": "?", "solution.py": solution, "test.py": test}.items():
            project.write(f"data/ds1000/tasks/{name}/{file}", text)
    return project


def test_each_weakness_is_found_and_no_other(project):
    run = project.dsbench("audit", "--data=data", "--repeats=6", "--json=found.json")
    found = json.loads((project.path / "found.json").read_text())
    assert {task: set(findings) for task, findings in found.items() if task != "flaky"} == {
        "sound": set(),
        "file": set(),
        "anything": {"accepts_anything", "accepts_empty", "accepts_input", "accepts_constant"},
        "one-case": {"accepts_constant"},
        "zeros": {"accepts_input"},
        "zipped": {"accepts_empty"},
        "failing": {"reference_fails"},
    }
    assert "flaky_reference" in found["flaky"]
    assert "anything: accepts_anything: an arbitrary text passes" in run.output
    assert run.code == 1


def test_a_weak_test_is_no_fault_but_an_outage_is(project):
    assert project.dsbench("audit", "--data=data", "-k", "one-case").code == 0
    for file, text in {
        "prompt.md": "?",
        "solution.py": "a = 1",
        "test.py": "import nowhere\ndef test(a): assert a",
    }.items():
        project.write(f"broken/ds1000/tasks/broken/{file}", text)
    run = project.dsbench("audit", "--data=broken")
    assert (run.code, "broken: not_audited: " in run.output) == (2, True)


@pytest.mark.parametrize("task", ["c90-q01", "ferry-delays"])
def test_other_suites_are_audited(project, task):
    run = project.dsbench("audit", "--data=starter", "-k", task)
    assert (run.code, run.output.splitlines()[-1]) == (0, "Findings in 0 of 1 tasks")


@pytest.mark.shared
@pytest.mark.slow
@pytest.mark.parametrize("tests", ["official", "strict"])
def test_the_markers_are_the_audits_findings(project, tests):
    project.dsbench("audit", "ds1000", "-k", "numpy-40", f"--data={DATA}", f"--tests={tests}", "--json=real.json")
    found = json.loads((project.path / "real.json").read_text())
    marks = {task.id: set(task.marks) for task in Bench(data=DATA).tasks("ds1000") if task.id in found}
    weak = "weak" if tests == "official" else "weak_under_strict"
    assert {task for task in found if found[task]} == {task for task in marks if weak in marks[task]} != set()
    if tests == "official":
        shipped = {task: {mark for mark in marks[task] if mark.startswith("accepts_")} for task in marks}
        assert shipped == {task: set(findings) for task, findings in found.items()}
