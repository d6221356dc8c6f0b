"""Whole pytest runs of the modeling suite."""

import json

import pytest
from model_server import ModelServer, call

from pytest_dsbench import Bench
from pytest_dsbench.store.data import STARTER
from support import DATA, ROOT, SHARED, properties

BASELINE = f"--agent={ROOT / 'agents' / 'baseline.py'}"
WITHOUT_ANSWERS = {
    "conways-reverse-game-of-life-2020",
    "liverpool-ion-switching",
    "tabular-playground-series-dec-2021",
    "ventilator-pressure-prediction",
}


def ids(*names):
    return [f"dsbench/modeling::test_task[{name}]" for name in names]


@pytest.mark.slow
def test_the_baseline_agent_on_the_starter_set_and_its_reports(project):
    run = project.pytest(BASELINE, "-k", "modeling")
    assert run.statuses == {"ferry-delays": "passed", "seed-sprouting": "passed"}
    cases = [properties(case) for case in run.junit.iter("testcase")]
    for case in cases:
        score, baseline, best = (float(case[name]) for name in ("raw_score", "baseline", "best"))
        assert 0.3 < float(case["reward"]) == (score - baseline) / (best - baseline) < 1
    assert {case["metric"] for case in cases} == {"rmse", "roc_auc"}
    gap = 50 * sum(float(case["reward"]) for case in cases)
    assert float(properties(run.junit)["modeling.rpg"]) == pytest.approx(gap)
    assert f"Relative Performance Gap (RPG): {gap:.2f}" in run.output
    assert "valid submissions: 2 of 2" in run.output
    kept = {path.read_text().partition("\n")[0] for path in (run.folder / "tasks").rglob("*.csv")}
    assert kept == {"crossing,delay", "seed,sprouted"}


def test_a_reply_counts_only_if_it_is_the_table():
    table = (STARTER / "data_modeling" / "tasks" / "ferry-delays" / "answers.csv").read_text()
    with Bench(data="starter") as bench:
        task = bench.tasks("modeling")[0]
        assert bench.run(task, lambda episode: f"Here:\n```csv\n{table}```\nDone.").reward == 1
        result = bench.run(task, lambda episode: "See submission.csv.")
    assert (result.status, result.reward) == ("invalid", 0)
    assert result.message.startswith("no file was handed in with the answer tool")


def test_the_whole_benchmark_has_1540_items(project, tmp_path):
    with ModelServer(lambda request: "") as server:
        env = {**server.env, "DSBENCH_CACHE": str(tmp_path / "empty")}
        run = project.pytest("--agent=mymodel", "--collect-only", "-q", data=None, env=env)
    items = [line for line in run.output.splitlines() if line.startswith("dsbench/")]
    assert len(set(items)) == 1540
    assert sum(item.startswith("dsbench/modeling::") for item in items) == 74


@pytest.mark.shared
@pytest.mark.full
def test_the_reference_earns_1_wherever_there_are_answers(project):
    run = project.pytest("--agent=reference", "-k", "modeling", data=DATA)
    assert sum(result["reward"] == 1 for result in run.results.values()) == 70
    for name in WITHOUT_ANSWERS:
        assert run.statuses[name] == "data_error"
        assert f"{name}/test_answer.csv is missing" in run.results[name]["message"]
    assert properties(run.junit)["modeling.origin"] == "benchmark"


@pytest.mark.shared
@pytest.mark.full
def test_replaying_gpt_35(project):
    run = project.pytest(f"--agent=replay:{SHARED / 'recorded' / 'modeling'}", data=DATA)
    records = json.loads((SHARED / "spec" / "modeling-tasks.json").read_text())
    published = {record["name"]: record["gpt35_score"] for record in records if record["gpt35_score"] is not None}
    for name in ("covid19-global-forecasting-week-1", "demand-forecasting-kernels-only"):
        assert run.statuses[name] == "invalid"
        assert "not those of test.csv" in run.results[name]["message"]
        del published[name]
    assert len(published) == 10
    scores = {name: run.results[name]["details"]["raw_score"] for name in published}
    assert scores == pytest.approx(published, abs=1e-9, rel=0)
    assert "(RPG): 5.68" in run.output
    assert "valid submissions: 10 of 74" in run.output
    assert "without a language model: 3 of the 26 tasks" in run.output


@pytest.mark.shared
@pytest.mark.slow
def test_a_model_solves_titanic_with_all_six_tools(project):
    script = (
        "train, test = (pd.read_csv(f'input/{name}.csv') for name in ('train', 'test'))\n"
        "test['Survived'] = test.COLUMN.map(train.groupby('Sex').Survived.mean().round())\n"
        "test.sort_values('PassengerId')[['PassengerId', 'Survived']].to_csv('out.csv')\n"
    )
    steps = [
        call("view", path="input/train.csv", start=1, end=2),
        call("create", path="fit.py", content=script),
        call("str_replace", path="fit.py", old_str="COLUMN", new_str="Sex"),
        call("insert", path="fit.py", start=1, content="import pandas as pd"),
        call("bash", command="python fit.py && wc -l out.csv"),
        call("answer", path_to_submission="out.csv"),
    ]
    with ModelServer(lambda request: steps[len(request.results)]) as server:
        run = project.pytest("--agent=test-model", *ids("titanic", "cat-in-the-dat"), data=DATA, env=server.env)
    assert run.statuses == {"titanic": "passed", "cat-in-the-dat": "data_error"}
    assert "cat-in-the-dat/test.csv is missing" in run.results["cat-in-the-dat"]["message"]
    assert run.results["titanic"]["details"]["raw_score"] > 0.75
    assert len(server.requests) == 6
    last = server.requests[-1]
    assert "each of the 179 rows" in last.prompt
    assert "PassengerId,Survived,Pclass" in last.results[0]
    assert "180 out.csv" in last.results[-1]


@pytest.mark.shared
@pytest.mark.full
def test_the_baseline_agent_on_real_tasks(project):
    names = ("playground-series-s3e13", "tabular-playground-series-jul-2021", "tweet-sentiment-extraction")
    run = project.pytest(BASELINE, *ids(*names), data=DATA)
    assert run.results.keys() == set(names)
    assert "valid submissions: 3 of 3" in run.output
    for result in run.results.values():
        assert result["details"]["raw_score"] == pytest.approx(result["details"]["script_score"], rel=1e-3)
