"""A problem that cannot be split is refused, with the reason."""

import json

from pytest_dsbench import Bench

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


def test_a_problem_that_cannot_be_split_is_refused_before_the_agent_is_asked(tmp_path):
    run = 'exec(exec_context.replace("[insert]", solution), test_env)'
    reasons = {
        TESTS: None,
        unsplittable(TESTS): "an input cannot be pickled",
        TESTS.replace(run, f"__import__('builtins').{run}"): "do not run the solution with exec",
        TESTS.replace(
            run, 'exec("f = abs\\nresult = 8", globals()); test_env = globals()'
        ): "among their own variables",
        TESTS.replace(
            'test_env["result"], expected_result', 'id(test_env["f"]), id(test_input)'
        ): "its own reference fails",
    }
    with Bench(data=write_problems(tmp_path, [calling(tests, n) for n, tests in enumerate(reasons)])) as bench:
        for task, reason in zip(bench.tasks(), reasons.values(), strict=True):
            for result in (bench.score(task, "result = f(7)"), bench.run(task, answer_after_reading)):
                assert result.status == ("data_error" if reason else "passed"), (task.id, result.message)
                assert not reason or (reason in result.message and "pass it only data or functions" in result.message)


def answer_after_reading(episode):
    return f"result = {episode.prompt}"
