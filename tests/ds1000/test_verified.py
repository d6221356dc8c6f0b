"""DS-1000's verified edition: each repair does what it says, and the official edition stays as it is."""

import json
import tomllib
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import pytest
from reference_results import are_same, summarise

from pytest_dsbench import Bench
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.libraries import OFFICIAL, VERIFIED
from pytest_dsbench.suites.ds1000.problems import indexed_tasks, number_of
from pytest_dsbench.suites.ds1000.repairs import FAULTS, repairs_of
from support import DATA, NO_SANDBOX, SHARED, properties

pytestmark = pytest.mark.shared
FOLDER = Path(__file__).with_name("repair_examples")
EXAMPLES = [example for file in sorted(FOLDER.glob("*.toml")) for example in tomllib.loads(file.read_text())["example"]]
TASKS = {number_of(task): task for task in indexed_tasks()}
KINDS = {number: {repair.kind for repair in repairs_of(number) if not repair.is_adaptation} for number in TASKS}
REPAIRED = [number for number, kinds in KINDS.items() if kinds and "dropped" not in kinds]
QUICK = (45, 285, 345, 523, 612, 779, 884)


@pytest.fixture(scope="module")
def official():
    with Bench(data=DATA) as bench:
        yield bench


@pytest.fixture(scope="module")
def verified():
    with Bench(data=DATA, edition="verified") as bench:
        yield bench


def problems_of(bench):
    suite = bench.suites["ds1000"]
    return [replace(suite._problem(task), task=task) for task in sorted(suite.tasks(), key=suite.batch)]


def failing(check, items):
    with ThreadPoolExecutor(3) as threads:
        return list(filter(None, threads.map(check, items)))


def test_every_repair_fits_its_problem_and_has_its_examples(verified):
    assert len(problems_of(verified)) >= 980
    for problem in problems_of(verified):
        compile(problem.tests, problem.task.id, "exec")
    for number in REPAIRED:
        given = {name for example in EXAMPLES if example["problem"] == number for name in example}
        assert "wrong" in given, number
        assert given & {"right", "ruled_out"} or KINDS[number] == {"weak"}, number


@pytest.mark.slow
@pytest.mark.parametrize(
    "number", [pytest.param(number, marks=() if number in QUICK else pytest.mark.full) for number in REPAIRED]
)
def test_a_repair_passes_a_right_answer_and_fails_a_wrong_one(official, verified, number):
    task = TASKS[number]
    right, ruled_out, wrong = (
        [example[name] for example in EXAMPLES if example["problem"] == number and name in example]
        for name in ("right", "ruled_out", "wrong")
    )
    results = [verified.score(task.id, code) for code in right + ruled_out + wrong]
    assert [result.reward for result in results] == [1] * len(right) + [0] * len(ruled_out + wrong)
    assert all(result.details["repair_reason"] for result in results)
    if ruled_out:
        assert verified.suites["ds1000"].question(task) != official.suites["ds1000"].question(task)
    elif KINDS[number] & set(FAULTS):
        assert any("known_fault" in official.score(task.id, code).details for code in right)
    if "weak" in KINDS[number]:
        assert any(official.score(task.id, code).reward for code in wrong)


@pytest.mark.slow
def test_a_run_says_its_edition_and_is_never_mixed_with_the_other(project):
    (code,) = (example["right"] for example in EXAMPLES if example["problem"] == 45 and "right" in example)
    project.write_lines("a.jsonl", [{"task": "pandas-045", "answer": code}])
    command = "--agent=replay:a.jsonl", "dsbench/ds1000::test_task[pandas-045]"
    before = project.pytest(*command, data=DATA)
    assert "known fault" in before.junit.find("testcase/failure").get("message")
    assert "ds1000.edition" not in properties(before.junit)
    after = project.pytest(*command, "--dsbench-edition=verified", data=DATA)
    assert after.statuses == {"pandas-045": "passed"}
    assert "by_product" in properties(after.junit.find("testcase"))["repair"]
    assert properties(after.junit)["ds1000.edition"].startswith("verified")
    assert "(verified edition; partial" in after.output
    resume = f"--dsbench-resume={before.folder}"
    assert (
        "ds1000.edition" in project.pytest(*command, "--dsbench-edition=verified", resume, data=DATA, out=False).output
    )


def test_half_a_character_in_a_plots_answer_is_no_outage(verified):
    assert verified.score("matplotlib-517", 'plt.plot(x, y, marker="d")  # \ud800').status == "invalid"


def test_each_edition_asks_for_its_own_libraries_alone(official, verified):
    for bench, libraries, version in ((official, OFFICIAL, "pandas 1.5"), (verified, VERIFIED, "pandas 3.")):
        suite = bench.suites["ds1000"]
        assert {layer for task in suite.tasks() for layer in suite.workspace(task).layers} <= set(libraries.layers)
        assert version in suite.brief(TASKS[0], NO_SANDBOX).instructions["direct"]


def test_at_most_30_problems_are_weak(verified):
    assert 0 < sum("weak" in task.marks for task in verified.tasks("ds1000")) <= 30


@pytest.mark.full
def test_the_markers_are_the_audits_findings(verified):
    """Of the problems that are or were weak, or whose comparison a repair has loosened. A plot must fail with no code."""
    suite = verified.suites["ds1000"]

    def is_mismarked(problem):
        number = number_of(problem.task)
        is_marked = "weak" in problem.task.marks
        is_loosened = any(repair.ignore or repair.compare for repair in repairs_of(number))
        if pictures.is_standard(problem.tests):
            return suite._grade(problem, "pass").reward and problem.task.id
        if is_marked or is_loosened or "weak_under_strict" in TASKS[number].marks:
            return bool(suite.audit(problem.task, 1)) != is_marked and problem.task.id
        return None

    assert not failing(is_mismarked, problems_of(verified))


@pytest.mark.full
@pytest.mark.parametrize("seed", range(5))
def test_every_reference_passes(seed):
    with Bench(data=DATA, edition="verified", test_seed=seed) as bench:
        suite = bench.suites["ds1000"]
        problems = [problem for problem in problems_of(bench) if not (seed and pictures.is_standard(problem.tests))]
        assert not failing(lambda one: not suite._grade(one, one.reference).reward and one.task.id, problems)


@pytest.mark.full
def test_a_reference_gives_the_same_result_on_the_new_libraries(official, verified):
    """A plot's must meet its assertions, or no other picture could pass."""
    before, after = official.suites["ds1000"], verified.suites["ds1000"]

    def differs(problem):
        now = summarise(after, problem)
        if pictures.is_standard(problem.tests):
            return now[0][0] != "passed" and problem.task.id
        is_meant = any(repair.changes_result for repair in repairs_of(number_of(problem.task)))
        return are_same(summarise(before, before._problem(problem.task)), now) == is_meant and problem.task.id

    assert not failing(differs, problems_of(verified))


@pytest.mark.full
@pytest.mark.parametrize(("model", "passes"), [("gpt-4-0613", 549), ("gpt-3.5-turbo-0125", 394), ("codex002", 405)])
def test_recorded_answers_are_lost_only_where_they_were_read(project, model, passes):
    answers = SHARED / f"recorded/ds1000/{model}-answers.jsonl"
    run = project.pytest(
        f"--agent=replay:{answers}", "--dsbench-extract=official", "--dsbench-edition=verified", data=DATA
    )
    rewards = {int(task[-3:]): result["reward"] for task, result in run.results.items()}
    assert None not in rewards.values()
    passed = json.loads(answers.with_name("expected.json").read_text())["passed"][model]
    read = tomllib.loads(FOLDER.with_name("lost_answers.toml").read_text())
    assert {str(number) for number in passed if not rewards[number]} <= {*read["library"], *read["wrong"]}
    assert sum(rewards.values()) == passes
