import json

import pytest
from runs.kit import calls, make_run, write_agent

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import Settings, floors
from pytest_dsbench.suites.ds1000.problems import indexed_tasks
from support import SHARED, properties


def test_the_exit_status_follows_the_gates_and_not_wrong_answers(quiz, whole_run, dsbench):
    gates = ("--dsbench-fail-under=analysis:0.6", f"--dsbench-baseline={whole_run.folder}")
    assert whole_run.code == 1
    same = quiz.pytest("--agent=solver", *gates, data="quiz")
    assert (same.code, same.output.count("gate passed"), properties(same.junit)["gate"]) == (0, 2, "passed")

    write_agent(quiz, before="number += 1")
    worse = quiz.pytest("--agent=solver", gates[1], "--dsbench-fail-under=analysis:0", data="quiz")
    assert (worse.code, properties(worse.junit)["gate"]) == (1, "failed")
    assert "gate FAILED: analysis: 0.0% against the baseline's 66.7%" in worse.output
    (worse.folder / "summary.md").unlink()
    assert dsbench("report", worse.folder).code == 0
    assert "Gate FAILED" in (worse.folder / "summary.md").read_text()


def test_an_incomplete_run_never_passes(quiz):
    write_agent(quiz, before="assert number != 101")
    run = quiz.pytest("--agent=solver", "--dsbench-fail-under=analysis:0", data="quiz")
    assert run.code == 1
    assert "an incomplete run passes no gate" in run.output
    assert "incomplete" in properties(run.junit)["analysis.note"]


def test_a_gate_does_not_excuse_the_projects_own_tests(quiz):
    quiz.write("test_own.py", "def test_own(): assert 0")
    run = quiz.pytest(
        "--agent=solver", "test_own.py", "--dsbench-fail-under=analysis:0", "--junitxml=own.xml", data="quiz"
    )
    assert (run.code, run.output.count("gate passed")) == (1, 1)
    assert 'failures="9" skipped="0" tests="25"' in (quiz.path / "own.xml").read_text()


def test_a_gate_left_empty_by_an_unset_variable_is_refused(quiz):
    run = quiz.pytest("--agent=solver", "--dsbench-baseline=", data="quiz")
    assert (run.code, calls(quiz)) == (pytest.ExitCode.USAGE_ERROR, [])


@pytest.mark.shared
def test_gpt_35_fails_against_gpt_4_and_gpt_4_passes_against_itself(tmp_path, dsbench):
    expected = json.loads((SHARED / "recorded/ds1000/expected.json").read_text())["passed"]
    tasks = indexed_tasks()
    for model, passed in expected.items():
        rewards = {task.id: [float(number in passed)] for number, task in enumerate(tasks)}
        make_run(tmp_path / model, rewards, groups={task.id: task.group for task in tasks})

    def gate(model, baseline):
        return dsbench("report", tmp_path / model, "--baseline", tmp_path / baseline).code

    assert gate("gpt-3.5-turbo-0125", "gpt-4-0613") == 1
    assert gate("gpt-4-0613", "gpt-4-0613") == 0
    assert gate("gpt-4-0613", "gpt-3.5-turbo-0125") == 0
    assert gate("codex002", "gpt-3.5-turbo-0125") == 0, "half a point is noise"


@pytest.mark.parametrize(
    ("rewards", "facts", "message"),
    [
        ({"a": [1.0], "b": [None]}, {}, "is incomplete: 1 of these tasks have no grade there, such as b"),
        ({"x": [1.0]}, {}, "has none of this run's tasks"),
        ({"a": [1.0]}, {"data": "other"}, "ds1000.data is other in the baseline, but same in this run"),
    ],
)
def test_a_baseline_that_cannot_decide_is_refused(tmp_path, dsbench, rewards, facts, message):
    make_run(tmp_path / "old", rewards, **facts)
    make_run(tmp_path / "new", {"a": [1.0], "b": [1.0]})
    run = dsbench("report", tmp_path / "new", "--baseline", tmp_path / "old")
    assert run.code == 2
    assert message in run.output


@pytest.mark.parametrize(("floor", "code"), [("ds1000:0.3", 0), ("DS1000: 30%", 0), ("ds1000:0.3001", 1)])
def test_a_score_on_the_floor_passes(tmp_path, dsbench, floor, code):
    make_run(tmp_path / "run", {f"t{n}": [float(n < 3)] for n in range(10)})
    assert dsbench("report", tmp_path / "run", "--fail-under", floor).code == code


def test_compare_gives_the_difference_and_what_flipped(tmp_path, dsbench):
    make_run(tmp_path / "a", {f"t{n}": [float(n < 12)] for n in range(20)}, grader="v1")
    make_run(tmp_path / "b", {f"t{n}": [float(8 <= n < 13)] for n in range(20)} | {"t19": [None]}, grader="v2")
    run = dsbench("compare", tmp_path / "a", tmp_path / "b")
    assert run.code == 0
    for part in (
        "cost unknown",
        "note: ds1000.grader is v1 in A, but v2 in B",
        "on the 19 tasks that both have graded",
        "B: incomplete: 1 of 20",
        "B - A: -36.8 points (95% interval -65.6 to -8.1): worse beyond noise (p = 0.020)",
        "worse in B (8): t0 t1 t2 t3 t4 t5 t6 t7\n",
        "better in B (1): t12\n",
    ):
        assert part in run.output


def test_settings_of_runs_survive_the_trip_to_a_worker():
    given = {"fail_under": ["ds1000:0.5", "analysis:.2; modeling:10%"], "shard": " 02/3", "seed": "0", "epochs": "3"}
    settings = Settings.parse(given)
    assert Settings.parse(settings.to_json()) == settings
    assert floors(settings.fail_under) == {"ds1000": 0.5, "analysis": 0.2, "modeling": 0.1}
    assert settings.shard == "2/3"


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *(("fail_under", value) for value in ("0.5", "ds1000:50", "ds1000:0,5", "ds1000:nan", ",")),
        *(("shard", value) for value in ("0/3", "4/3", "1")),
        *(("epochs", value) for value in ("0", "1000000")),
        ("sample", "-1"),
    ],
)
def test_bad_values_are_refused(name, value):
    with pytest.raises(SettingsError, match=f"{name.replace('_', '-')}=.* is not valid"):
        Settings.parse({name: value})
