"""What the run folder keeps of a failed answer's task, and who never gets it."""

import json
import struct

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.extend import Submission
from support import DATA, SHARED, Project

TESTS = """\
import numpy as np


def generate_test_case(test_case_id):
    return 3, np.array([1, 2, 3])


def exec_test(result, ans):
COMPARISON


exec_context = r\"\"\"
import numpy as np
n = test_input
[insert]
ENDING\"\"\"


def test_execution(solution: str):
    code = exec_context.replace("[insert]", solution)
    for i in range(1):
        test_input, expected_result = generate_test_case(i + 1)
        test_env = {"test_input": test_input}
        exec(code, test_env)
        assert exec_test(test_env["result"], expected_result)


def test_string(solution: str):
    assert (
        "while" not in solution
    )
"""
CAUGHT = "    try:\n        assert len(result) == 3\n        assert list(result) == list(ans)\n        return 1\n"
CAUGHT += "    except Exception:\n        return 0"
WRONG = "result = np.array([1, 2, 4])"
DIFFERENCE = "result[2] is 4, expected 3"
# The comparison, the template's end, the answer, the statement that fails, and the message's end.
KINDS = [
    (CAUGHT, "", WRONG, "assert list(result) == list(ans)", f"result: {DIFFERENCE}"),
    (CAUGHT, "", "result = [1]", "assert len(result) == 3", "== 3` failed; result has shape (1,), expected (3,)"),
    (CAUGHT, "", "result = [1, 2, 3]\nwhile 0: pass", 'assert ( "while" not in solution )', "solution)` failed"),
    ("    return int((result == ans).all())", "", WRONG, "return int((result == ans).all())", DIFFERENCE),
    ("    if result.sum() > 6:\n        return 0\n    return 1", "", WRONG, "if result.sum() > 6:", DIFFERENCE),
    (
        "    return 1",
        "assert (result[2] ==\n    3)\n",
        WRONG,
        "assert (result[2] == 3)",
        "`assert (result[2] == 3)` failed",
    ),
]
OWN_TEST = (
    "def test_double(double):\n    assert double(1) == 2\n    got = double(2)\n    assert (\n        got == 4\n    )\n"
)
OWN_GRADER = "def grade(answer):\n    assert (\n        answer == '7'\n    ), 'not seven'\n    return 1\n"


def evidence_in(run, task, suite="ds1000"):
    """With its failed ``statement`` on one line."""
    evidence = json.loads((run.folder / "tasks" / suite / task / "evidence.json").read_text())
    first, last = evidence["failed_lines"] or (1, 0)
    return evidence | {"statement": " ".join(map(str.strip, evidence["tests"].split("\n")[first - 1 : last]))}


@pytest.fixture(scope="module")
def own(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("evidence"))
    problems = [
        {
            "prompt": "Count to n.",
            "reference_code": "result = np.arange(n) + 1",
            "code_context": TESTS.replace("COMPARISON", comparison).replace("ENDING", ending),
            "metadata": {"problem_id": number, "library": "Numpy"},
        }
        for number, (comparison, ending, *_) in enumerate(KINDS)
    ]
    project.write_lines("data/ds1000/ds1000.jsonl", problems)
    for name, text in {"prompt.md": "Double.", "solution.py": "double = lambda x: 2 * x", "test.py": OWN_TEST}.items():
        project.write(f"data/ds1000/tasks/double/{name}", text)
    for name, text in {"prompt.md": "Say seven.", "solution.sh": "echo 7", "grade.py": OWN_GRADER}.items():
        project.write(f"data/tasks/seven/{name}", text)
    answers = {f"numpy-{number:03d}": kind[2] for number, kind in enumerate(KINDS)}
    answers |= {"double": "double = lambda x: x + 1", "seven": "8"}
    project.write_lines("answers.jsonl", [{"task": task, "answer": answer} for task, answer in answers.items()])
    return project, project.pytest("--agent=replay:answers.jsonl", data="data")


@pytest.mark.parametrize("number", range(len(KINDS)))
def test_the_whole_statement_that_failed_is_found_however_the_tests_hide_it(own, number):
    task, (*_, statement, message) = f"numpy-{number:03d}", KINDS[number]
    evidence = evidence_in(own[1], task)
    assert (evidence["statement"], evidence["reference"]) == (statement, "result = np.arange(n) + 1")
    assert own[1].results[task]["message"].endswith(message)


def test_a_task_folder_shows_the_users_own_files(own):
    double, seven = evidence_in(own[1], "double"), evidence_in(own[1], "seven", "tasks")
    assert (double["tests"], double["statement"]) == (OWN_TEST, "assert ( got == 4 )")
    assert double["finding"].endswith("got = 3")
    assert (seven["reference"], seven["statement"]) == ("echo 7", "assert ( answer == '7' ), 'not seven'")


def test_training_makes_no_evidence(own):
    with Bench(data=str(own[0].path / "data")) as bench:
        trainers = bench.for_training()
        tasks = [task for task in bench.tasks() if task.id in ("numpy-000", "seven")]
        trainers.prepare(tasks)
        verdicts = [trainers.grade_submission(task, Submission(WRONG))[0] for task in tasks]
    assert [(verdict.reward, verdict.evidence) for verdict in verdicts] == [(0, None)] * 2


@pytest.mark.parametrize("mount", ["run-1", "reports"])
def test_no_agent_may_mount_a_folder_that_holds_a_run_or_will(own, mount, monkeypatch):
    project = own[0]
    project.write("reports/tool.sh", "")
    project.write("agents/looker.yaml", f"command: ls\nmounts: {{tool: ../{mount}}}\n")
    monkeypatch.chdir(project.path)
    with Bench(data="starter") as bench, pytest.raises(SettingsError, match="would show the agent the answers"):
        bench.load_agent(agent="looker")


@pytest.mark.shared
@pytest.mark.slow
def test_real_failures_have_their_check_their_difference_and_both_pictures(project):
    expected = {
        "numpy-345": ("np.testing.assert_allclose(", "result[0] is 3.80637, expected 4.94371"),
        "sklearn-918": ("assert len(result[0])", "> 1` failed"),
        "pytorch-987": ("torch.testing.assert_close(", "result[0][0, 0, 0, 1, 0] is 1.48728, expected -0.392479"),
        "matplotlib-610": ("assert lw_flag", "`assert lw_flag` failed"),
        "matplotlib-615": ('assert ( x_to_color[label_to_x["b"]]', '== "blue")` failed'),
        "matplotlib-571": (
            'assert ax.spines["bottom"]',
            'spines["bottom"].get_edgecolor() == (1.0, 0.0, 0.0, 1.0)` failed',
        ),
        "matplotlib-516": ("assert len(all_markers)", "failed"),  # Its expected picture must be shrunk.
    }
    answers = SHARED / "recorded/ds1000/gpt-4-0613-answers.jsonl"
    run = project.pytest(f"--agent=replay:{answers}", "-k", " or ".join(expected), data=DATA)
    for task, (statement, message) in expected.items():
        assert evidence_in(run, task)["statement"].startswith(statement)
        assert message in run.results[task]["message"]
        if task.startswith("matplotlib"):
            pictures = [
                (run.folder / f"tasks/ds1000/{task}/{name}.png").read_bytes() for name in ("picture", "expected")
            ]
            assert pictures[0] != pictures[1]
            assert min(struct.unpack(">II", pictures[1][16:24])) > 300
    assert evidence_in(run, "matplotlib-610")["finding"] == "lw_flag = False"
    assert "col-1" in evidence_in(run, "numpy-345")["reference"]
