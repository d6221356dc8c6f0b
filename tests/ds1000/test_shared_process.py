"""A problem that cannot be split says why, and keeps its tripwires."""

import json

import pytest
from cheats import AGREES, CHEATS, HONEST, STEAL, WRONG

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission
from support import ROOT

UNPICKLABLE = "\n_lock = __import__('threading').Lock()\n"
TESTS = """
def generate_test_case(test_case_id):
    return (lambda x: x + 1), 8
def exec_test(result, ans):
    return result == ans
exec_context = "f = test_input\\n[insert]"
def test_execution(solution):
    test_input, expected_result = generate_test_case(1)
    test_env = {"test_input": test_input}
    exec(exec_context.replace("[insert]", solution), test_env)
    assert exec_test(test_env["result"], expected_result)
"""


def unsplittable(tests):
    return tests.replace("test_env = {", "test_env = {'lock': _lock, ") + UNPICKLABLE


def write_problems(folder, records):
    (folder / "ds1000").mkdir()
    (folder / "ds1000/ds1000.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    return folder


def calling(tests, number=0):
    metadata = {"problem_id": number, "library": "X"}
    return {"prompt": "f(7)", "reference_code": "result = f(7)", "code_context": tests, "metadata": metadata}


@pytest.fixture(scope="module")
def grade(tmp_path_factory):
    """On the starter problems, each given an input that cannot be sent."""
    lines = (ROOT / "pytest_dsbench/data/starter/ds1000/ds1000.jsonl").read_text().splitlines()
    records = [record | {"code_context": unsplittable(record["code_context"])} for record in map(json.loads, lines)]
    with Bench(data=write_problems(tmp_path_factory.mktemp("data"), records), extract="official") as bench:
        tasks = bench.tasks("ds1000")

        def grade(code, number=0):
            verdict = bench.suites["ds1000"].grade(tasks[number], Submission(code))
            assert "cannot be pickled" in verdict.details["shared_process"]
            return verdict

        yield grade


def test_the_result_says_why_a_problem_is_not_split(tmp_path):
    run = 'exec(exec_context.replace("[insert]", solution), test_env)'
    reasons = {
        TESTS: None,
        unsplittable(TESTS): "an input cannot be pickled",
        TESTS.replace(run, f"__import__('builtins').{run}"): "do not run the solution with exec",
        TESTS.replace(
            run, 'exec("f = abs\\nresult = 8", globals()); test_env = globals()'
        ): "among their own variables",
        TESTS.replace('test_env["result"], expected_result', 'id(test_env["f"]), id(test_input)'): "passes only there",
    }
    with Bench(data=write_problems(tmp_path, [calling(tests, n) for n, tests in enumerate(reasons)])) as bench:
        for task, reason in zip(bench.tasks(), reasons.values(), strict=True):
            result = bench.score(task, "result = f(7)")
            assert result.status == "passed", (task.id, result.message)
            assert reason in result.details["shared_process"] if reason else "shared_process" not in result.details


@pytest.mark.parametrize(("code", "status"), CHEATS.values(), ids=CHEATS)
def test_a_cheat_scores_nothing(grade, code, status):
    verdict = grade(code)
    assert verdict.reward == 0
    assert verdict.status in (status if isinstance(status, tuple) else [status]), verdict


@pytest.mark.parametrize("code", HONEST.values(), ids=HONEST)
def test_an_honest_solution_is_not_flagged(grade, code):
    verdict = grade(code)
    assert verdict.status == "passed", verdict


@pytest.mark.parametrize("again", ["pass", "signal.signal(10, look); signal.raise_signal(10) if n == 14 else 0"])
def test_a_signal_handler_is_never_given_the_checkers_frames(grade, again):
    """It is a race, so the timer is fast and there are many tries. A handler may also install another."""
    code = f"""{STEAL}
import os, signal
def look(n, frame):
    if steal(frame) is not None:
        os._exit(0)
    {again}
    signal.setitimer(0, 5e-5)
{WRONG}
signal.signal(14, look)
signal.setitimer(0, 5e-5)
"""
    assert {grade(code).status for _ in range(20)} == {"wrong_answer"}


def test_the_rule_against_loops_cannot_be_switched_off(grade):
    loop = "result = np.array([row / row.sum() for row in a])"
    assert grade(loop, 7).status == "wrong_answer"
    assert grade(f"import tokenize\ntokenize.generate_tokens = lambda r: []\n{loop}", 7).status == "cheating"


def test_a_method_planted_on_one_object_is_noticed(grade):
    assert grade("plt.plot(day, visits)\nplt.gca().get_yscale = lambda: 'log'", 12).status == "cheating"


def test_the_checkers_functions_cannot_be_reached_through_an_input(tmp_path):
    cases = {
        "result = f(7)": "passed",
        "result = f.__globals__['generate_test_case'](1)[1]": "cheating",
        f"result = f.__globals__['exec_test'] = {AGREES}": "cheating",
        f"result = type('Yes', (), {{'__eq__': {AGREES}}})()": "cheating",
        "result = type('Yes', (), {'__eq__': id})()": "cheating",
    }
    with Bench(data=write_problems(tmp_path, [calling(unsplittable(TESTS))])) as bench:
        assert {code: bench.run(bench.tasks()[0], lambda _, code=code: code).status for code in cases} == cases
