"""The strict tests reject what only the official inputs let through, and no right answer."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from cheats import RIGHT, WRONG

from pytest_dsbench import Bench
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.audit import EMPTY
from support import DATA, SHARED, properties

SETUP = "import numpy as np\na = np.array([3.5, 1.25, 8.0, 2.75])"
TESTS = '''
import numpy as np

def generate_test_case(test_case_id):
    def generate_ans(a):
        return a.cumsum()[-1:]
    test_input = np.array([3.5, 1.25, 8.0, 2.75])
    return test_input, generate_ans(test_input.copy())

def exec_test(result, ans):
    assert not np.any(abs(result - ans) > 1e-9)
    return 1

exec_context = r"""
import numpy as np
a = test_input
[insert]
"""

def test_execution(solution: str):
    code = exec_context.replace("[insert]", solution)
    for i in range(1):
        test_input, expected_result = generate_test_case(i + 1)
        test_env = {"test_input": test_input}
        exec(code, test_env)
        assert exec_test(test_env["result"], expected_result)
'''
SUM = "result = a.sum(keepdims=True)"


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    record = {"prompt": f"Sum it.\n<code>\n{SETUP}\n</code>", "reference_code": SUM, "code_context": TESTS}
    (folder / "ds1000").mkdir()
    lines = [json.dumps(record | {"metadata": {"problem_id": n, "library": "Numpy"}}) + "\n" for n in range(3)]
    (folder / "ds1000/ds1000.jsonl").write_text("".join(lines))
    return folder


@pytest.fixture(scope="module")
def strict(data):
    with Bench(data=data, tests="strict", extract="official", graders=1) as bench:
        yield bench


@pytest.mark.parametrize(
    "code",
    [
        SUM,
        "result = np.array([sum(a[::-1].tolist())])",
        f"{SETUP}\n{SUM}",
        f"import numpy\na = numpy.array([3.5, 1.25, 8., 2.75])\n{SUM}",
    ],
    ids=["the reference", "other rounding", "the prompt's set-up again", "and under another name"],
)
def test_a_right_answer_passes(strict, code):
    result = strict.score("numpy-000", code)
    assert (result.status, result.details["official_passed"]) == ("passed", True)
    assert result.details["strict_inputs"] > 0


@pytest.mark.parametrize(
    ("code", "cause"),
    [
        ("result = np.array([15.5])", "On a further input, result[0] is 15.5"),
        (f"assert a.tolist() == [3.5, 1.25, 8, 2.75]\n{SUM}", "the solution raised AssertionError"),
        ("result = np.array([])", "is empty"),
        ("result = np.array([np.nan])", "holds NaN"),
        ("result = np.full(3, a.sum())", "has shape (3,), which broadcasts"),
    ],
)
def test_what_only_the_official_tests_accept_fails(strict, code, cause):
    result = strict.score("numpy-000", code)
    assert (result.reward, result.details["official_passed"]) == (0, True)
    assert cause in result.message
    assert result.details["strict_input"].startswith("a = ndarray([")
    assert result.details["strict_expected"] != result.details["strict_actual"]


def test_the_seed_chooses_the_inputs(data, strict):
    def further_input(bench):
        return bench.score("numpy-000", "result = np.array([15.5])").details["strict_input"]

    with Bench(data=data, tests="strict", test_seed=1, graders=1) as other:
        assert further_input(strict) == further_input(strict) != further_input(other)


def test_a_run_gives_both_scores_and_the_default_is_the_official_one(project, data):
    answers = [SUM, "result = np.array([15.5])", "result = a"]
    project.write_lines("a.jsonl", [{"task": f"numpy-00{n}", "answer": code} for n, code in enumerate(answers)])
    run = project.pytest("--agent=replay:a.jsonl", "--dsbench-tests=strict", data=data)
    scores = properties(run.junit)
    found = [float(scores[f"ds1000.{name}_score"]) for name in ("official", "strict")]
    assert found == pytest.approx([2 / 3, 1 / 3], abs=1e-3)
    assert "66.7%" in run.output
    assert "33.3%" in run.output
    failure = run.junit.find("testcase[@name='test_task[numpy-001]']/failure").get("message")
    assert all(word in failure for word in ("Input: a = ", "Expected: ", "Actual: ndarray([15.5])"))
    default = project.pytest("--agent=replay:a.jsonl", data=data)
    assert [default.results[f"numpy-00{n}"]["reward"] for n in range(3)] == [1, 1, 0]


def test_a_table_is_varied_too():
    with Bench(data="starter", tests="strict", graders=1) as bench:
        right, wrong = (bench.score("pandas-000", code) for code in (RIGHT, WRONG))
    assert (right.reward, wrong.reward, wrong.details["official_passed"]) == (1, 0, False)
    assert right.details["strict_inputs"] > 0


@pytest.mark.shared
def test_an_empty_array_passes_problem_300_only_officially():
    with Bench(data=DATA, tests="strict", graders=1) as bench:
        result = bench.score("numpy-300", "result = np.array([])")
    assert (result.reward, result.details["official_passed"]) == (0, True)


def passing(probes=("",), seed=0, keep=lambda problem: True):
    """Of the real problems that are not plots: those tried, and those on which the spoilt reference passes."""
    with Bench(data=DATA, tests="strict", test_seed=seed) as bench, ThreadPoolExecutor(2) as threads:
        suite = bench.suites["ds1000"]
        problems = [suite._problem(task) for task in sorted(suite.tasks(), key=suite.batch)]
        problems = [problem for problem in problems if not pictures.is_standard(problem.tests) and keep(problem)]
        passes = threads.map(lambda p: any(suite._grade(p, p.reference, probe=x).reward for x in probes), problems)
        return len(problems), {int(p.task.id[-3:]) for p, passed in zip(problems, passes, strict=True) if passed}


@pytest.mark.shared
@pytest.mark.full
@pytest.mark.parametrize("seed", range(5))
def test_every_reference_passes(seed):
    tried, passed = passing(seed=seed)
    assert tried == len(passed) == 845


@pytest.mark.shared
@pytest.mark.full
def test_the_official_results_as_constants_fail_on_most_problems():
    tried, passed = passing(["memorised"], keep=lambda problem: "test_input" in problem.template)
    assert (tried, tried - len(passed)) == (836, 745)


@pytest.mark.shared
@pytest.mark.full
def test_a_result_with_nothing_in_it_passes_only_where_that_is_right():
    weak = {task.id for task in Bench(data=DATA).tasks("ds1000") if "accepts_empty" in task.marks}
    assert passing(EMPTY, keep=lambda problem: problem.task.id in weak) == (58, {400, 401})


@pytest.mark.shared
@pytest.mark.full
@pytest.mark.parametrize(
    ("model", "official", "wrong"),
    [("gpt-4-0613", 509, set()), ("gpt-3.5-turbo-0125", 394, {507, 730}), ("codex002", 387, {680})],
)
def test_recorded_answers_fail_only_where_they_are_wrong(project, model, official, wrong):
    answers = SHARED / f"recorded/ds1000/{model}-answers.jsonl"
    run = project.pytest(f"--agent=replay:{answers}", "--dsbench-extract=official", "--dsbench-tests=strict", data=DATA)
    passed = [result for result in run.results.values() if result["details"].get("official_passed")]
    assert len(passed) == official
    assert {int(result["task"][-3:]) for result in passed if not result["reward"]} == wrong
