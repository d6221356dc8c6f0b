"""Reading task folders, and grading against the ``answer`` of a ``task.yaml``."""

import random
import shutil

import pytest
from task_folders import write_task

from pytest_dsbench import Bench, Outage
from pytest_dsbench.extend.answers import grade_answer, parse_expected
from pytest_dsbench.suites.tasks.rubric import parse_rubric


@pytest.mark.parametrize(
    ("gold", "tolerance", "right", "wrong"),
    [
        ("1234.5", "0.01", ["1234.51", "$1,234.50", "**1234.49**", "The total is 1234.5 dollars.", "1.2345e3"], ["1234.52", "-1234.5", "1234.5 or 99", "not 1234.5", "nan", "", "1 1234.5 7"]),
        ("-200", "± 1 %", ["-202", "\u2212198.0", "Answer: -199"], ["200", "-202.1"]),
        ("0", "1%", ["0", "0.0"], ["0.001"]),
        ("42", None, ["42", "42.0", "There are 42 of them."], ["42.4", "41", "420"]),
        ("12.35", None, ["12.3467", "<think>3</think>12.35"], ["12.3", "12.36"]),
        ("12.5%", "0.1", ["12.55%", "12.5", "0.125"], ["13%", "1.25"]),
        ("0.125", "0.001", ["12.5%"], ["12.5"]),
        ("North", None, ["north", "North.", "The answer is North.", '"North"'], ["South", "North East", "North or South", "not North", "northwest"]),
        ("New York", None, ["new  york", "It is New York."], ["York", "New York Mills"]),
        ("no", None, ["No", "no.", "The answer is no."], ["yes"]),
        ("2024-03-05", None, ["5 March 2024"], ["2024-05-03"]),
    ],
)  # fmt: skip
def test_answers(gold, tolerance, right, wrong):
    expected = parse_expected(gold, tolerance)
    assert [answer for answer in right + wrong if grade_answer(expected, "What is it?", answer).reward] == right


def test_a_unit_that_the_prompt_asks_for_may_be_said():
    expected = parse_expected("12.5", "0.1")
    assert grade_answer(expected, "What percentage is late?", "12.5%").reward == 1
    assert grade_answer(expected, "What is the cost, in millions?", "$12.5 million").reward == 1
    assert grade_answer(expected, "What is the cost?", "$12.5 million").reward == 0


def test_a_number_passes_exactly_within_its_tolerance():
    chance = random.Random(0)
    for _ in range(300):
        gold, margin, off = chance.randint(-(10**7), 10**7), chance.randint(0, 50), chance.randint(-60, 60)
        expected = parse_expected(f"{gold / 100:.2f}", f"{margin / 100}")
        answer = format((gold + off) / 100, chance.choice([".2f", ",.2f", ".4f"]))
        assert grade_answer(expected, "", answer).reward == (abs(off) <= margin), (expected, answer)


def test_the_ways_to_write_a_rubric_agree():
    ways = [
        ["Is short", {"Criterion": "Is right", "weight": "2"}],
        [{"Is short": "1"}, {"Is right": "2.0"}],
        {"Is short": "1", "Is right": "2"},
    ]
    assert len(set(map(parse_rubric, ways))) == 1
    assert [criterion.name for criterion in parse_rubric(["Is right", "Is right!"])] == ["is_right", "is_right_2"]


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({}, "cannot be graded"),
        ({"task.yaml": "answer: 1", "grade.py": ""}, "both an answer and a grade.py"),
        ({"task.yaml": "anwser: 1"}, "Did you mean answer?"),
        ({"task.yaml": "answer:"}, "answer needs one value"),
        ({"task.yaml": "answer: [a, b]"}, "answer needs one value"),
        ({"task.yaml": "tolerance: 1", "grade.py": ""}, "tolerance needs an answer"),
        ({"task.yaml": "answer: 12,5\ntolerance: 1"}, "must be a number such as 1234.5"),
        ({"task.yaml": "answer: 1\ntolerance: -1"}, "tolerance must be a number"),
        ({"task.yaml": "rubric: Be good."}, "needs a list of criteria"),
        ({"task.yaml": "rubric:\n- Finding: sales rose"}, "criterion 1 of rubric: its weight"),
        ({"task.yaml": "rubric: [{criterion: a, wieght: 2}]"}, "Did you mean weight?"),
        ({"task.yaml": "answer: 1", "inputs/a": ""}, "call it input"),
        ({"task.yaml": "answer: 1", "solution.sh": "", "solution.py": ""}, "keep one"),
    ],
)
def test_a_faulty_task_is_refused_with_its_place(tmp_path, files, said):
    folder = write_task(tmp_path, "faulty", files)
    with pytest.raises(Outage) as refusal, Bench(data=tmp_path) as bench:
        bench.tasks()
    assert str(folder) in str(refusal.value)
    assert said in str(refusal.value)


def test_the_identity_follows_the_content_and_not_the_place(tmp_path):
    def identity(data):
        with Bench(data=data) as bench:
            return bench.suites["tasks"].identity()["data"]

    files = {"task.yaml": "answer: 1\n", "input/a.csv": "a\n", "private/deep/b": "b"}
    folder = write_task(tmp_path / "a", "one", files)
    shared = write_task(tmp_path / "a", "_shared", {"c": "c"})
    (folder / "input/shared").symlink_to("../../_shared")
    seen = {identity(tmp_path / "a")}
    shutil.copytree(tmp_path / "a", tmp_path / "b", symlinks=True)
    write_task(tmp_path / "b", "one", {"task.yaml": b"answer: 1\r\n", "output/tried": "", "__pycache__/x": ""})
    assert identity(tmp_path / "b") in seen
    for path in (folder / "prompt.md", folder / "input/a.csv", folder / "private/deep/b", shared / "c"):
        path.write_text("changed")
        seen.add(identity(tmp_path / "a"))
    assert len(seen) == 5


@pytest.mark.slow
def test_a_tasks_own_packages_serve_its_solution_and_its_grader(project):
    check = "import importlib.util as u, six\nis_alone = not u.find_spec('pandas')\n"
    files = {
        "grade.py": check + "def grade(answer): return is_alone and answer == 'True'",
        "solution.py": check + "print(is_alone)",
    }
    write_task(project.path / "data", "own", {**files, "task.yaml": "packages: [six]"})
    assert "tasks/locks/six-" in project.dsbench("lock", "data").output
    assert project.pytest("--agent=reference", data="data").statuses == {"own": "passed"}
