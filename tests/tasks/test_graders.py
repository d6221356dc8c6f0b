"""What ``grade.py`` may return, whose fault its crash is, and what the audit finds."""

import json

import pytest
from task_folders import write_task

from pytest_dsbench import Bench

READS = "import json\ndef grade(output):\n    return json.loads((output / 'a.json').read_text())['n'] == 7\n"
SOLUTION = {"solution.py": "open('output/a.json', 'w').write('{\"n\": 7}')"}
ASKS = {"prompt.md": "Write output/a.json."}
TASKS = {
    "echo": {"grade.py": "def grade(answer):\n    return eval(answer)", "solution.sh": "echo True"},
    "sound": {"grade.py": READS, **SOLUTION},
    "typo": {"grade.py": READS.replace("'n'", "'m'"), **SOLUTION},
    "unsolved": {"grade.py": READS, **ASKS},
    "unsolved-typo": {"grade.py": READS.replace("a.json", "b.json"), **ASKS},
    "bad-solution": {"grade.py": READS, "solution.sh": "echo 'no table' >&2; exit 3"},
    "no-import": {"grade.py": "\nimport absent\n" + READS, **SOLUTION},
    "syntax": {"grade.py": "def grade(output):\n    return (", **SOLUTION},
    "parameter": {"grade.py": "def grade(outputs): return True", **SOLUTION},
    "rare-branch": {"grade.py": READS.replace("== 7", "== 7 or flase"), **SOLUTION},
    "hangs": {"grade.py": READS.replace("== 7", "== 7 or __import__('time').sleep(99)"), **SOLUTION},
    "shared": {"GRADE.PY": b"\xef\xbb\xbffrom lib import grade\r\n", "private/lib.py": READS, **SOLUTION},
}


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    data = tmp_path_factory.mktemp("graders")
    for name, files in TASKS.items():
        write_task(data, name, files)
    with Bench(data=data, grade_timeout=2) as bench:
        yield bench


@pytest.mark.parametrize(
    ("returned", "status", "reward", "parts"),
    [
        ("True", "passed", 1, {}),
        ("__import__('numpy').float32(0.25)", "wrong_answer", 0.25, {}),
        ("sum([0.1] * 10), 'all'", "passed", 1, {}),
        ("{'a': True, 'b c': 0.5, 'message': 'half'}", "wrong_answer", 0.75, {"part.a": 1, "part.b_c": 0.5}),
        ("{'reward': 0.1, 'parts': {'a': 1}}", "wrong_answer", 0.1, {"part.a": 1}),
        ("float('nan')", "invalid", 0, {}),
        ("-3", "invalid", 0, {}),
        ("None", "invalid", 0, {}),
        ("exit(0)", "invalid", 0, {}),
        ("__import__('os')._exit(0)", "invalid", 0, {}),
        ("1.2", "data_error", None, {}),
        ("'pass'", "data_error", None, {}),
    ],
)
def test_what_a_grader_returns(bench, returned, status, reward, parts):
    result = bench.score("echo", returned)
    assert (result.status, result.reward, result.details) == (status, reward, parts)


@pytest.mark.parametrize(
    ("task", "output", "status", "said"),
    [
        ("sound", "{", "invalid", "grade.py:3: JSONDecodeError"),
        ("sound", "{}", "invalid", "grade.py:3: KeyError"),
        ("sound", None, "invalid", "output/ has no a.json"),
        ("typo", "{", "data_error", "typo/grade.py:3: KeyError: 'm'"),
        ("unsolved", "{", "invalid", "JSONDecodeError"),
        ("unsolved", None, "invalid", "has no a.json"),
        ("unsolved", "{}", "data_error", "Add a solution"),
        ("unsolved-typo", '{"n": 7}', "data_error", "grade.py:3: FileNotFoundError"),
        ("bad-solution", "{", "data_error", "solution.sh ended with exit code 3: no table"),
        ("no-import", "{", "data_error", "grade.py:2: ModuleNotFoundError"),
        ("syntax", "{", "data_error", "grade.py:2: not valid Python"),
        ("parameter", "{", "data_error", "Did you mean output?"),
        ("rare-branch", '{"n": 8}', "data_error", "grade.py:3: NameError"),
        ("hangs", '{"n": 8}', "invalid", "more than 2 seconds"),
        ("shared", '{"n": 7}', "passed", ""),
    ],
)
def test_whose_fault_a_crash_is(bench, tmp_path, task, output, status, said):
    if output:
        (tmp_path / "a.json").write_text(output)
    result = bench.score(task, "Done.", tmp_path)
    assert result.status == status
    assert said in result.message


def test_a_crash_on_the_reference_is_an_error_that_names_the_line(bench):
    result = bench.run("typo", "reference")
    assert (result.reward, "typo/grade.py:3: KeyError" in result.message) == (None, True)
    assert "has no solution" in bench.run("unsolved", "reference").message


def test_the_audit_names_each_weakness(project):
    table = {"input/t.csv": "id,y\n1,5\n2,\n", "solution.sh": "printf 'id,y\\n1,5\\n2,9\\n' >output/clean.csv"}

    def checks(test):
        return {
            **table,
            "grade.py": f"def grade(output):\n    text = (output / 'clean.csv').read_text()\n    return {test}",
        }

    tasks = {
        "sound": checks("text == 'id,y\\n1,5\\n2,9\\n'"),
        "nothing": {
            **table,
            "grade.py": "def grade(output): return not list(output.glob('*.csv')) or '9' in (output / 'clean.csv').read_text()",
        },
        "empty": checks("'9' in text or not text"),
        "copy": checks("'1,5' in text"),
        "constant": checks("text.count('\\n') == 3 and ',\\n' not in text"),
        "wide": {"task.yaml": "answer: 0.37\ntolerance: 0.5"},
        "told": {"task.yaml": "answer: 1234.5", "prompt.md": "Sum it. It comes to 1,234.50."},
        "choice": {"task.yaml": "answer: north", "prompt.md": "North or south?", "input/t.csv": "north,3\nsouth,1"},
        "left-in": {"task.yaml": "answer: 1234.5", "input/deep/notes.md": "total 1234.5\n"},
        "twin": {**checks("'9' in text"), "private/gold.bin": "x" * 300, "input/old.bin": "x" * 300},
        "broken": checks("'8' in text"),
    }
    for name, files in tasks.items():
        write_task(project.path / "data", name, files)
    assert project.dsbench("audit", "--data=data", "--repeats=1", "--json=found.json").code == 1
    assert {task: list(found) for task, found in json.loads((project.path / "found.json").read_text()).items()} == {
        "sound": [],
        "nothing": ["accepts_nothing"],
        "empty": ["accepts_empty"],
        "copy": ["accepts_input"],
        "constant": ["accepts_constant"],
        "wide": ["accepts_constant"],
        "told": ["answer_in_prompt"],
        "choice": [],
        "left-in": ["answer_in_input"],
        "twin": ["answer_in_input"],
        "broken": ["reference_fails"],
    }


def test_the_audit_tells_a_flaky_grader_from_a_flaky_solution(tmp_path):
    write_task(tmp_path, "grader", {"grade.py": "import random\ndef grade(): return random.random()", **SOLUTION})
    chance = {
        "grade.py": "def grade(answer): return float(answer)",
        "solution.py": "import random; print(random.random())",
    }
    write_task(tmp_path, "solution", chance)
    with Bench(data=tmp_path) as bench:
        found = [
            {"flaky_grader", "flaky_reference"} & bench.suites["tasks"].audit(task, 2).keys() for task in bench.tasks()
        ]
    assert found == [{"flaky_grader"}, {"flaky_reference"}]
