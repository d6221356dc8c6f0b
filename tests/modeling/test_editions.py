"""The verified edition's new splits, and what results say in each edition."""

import json
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest

from pytest_dsbench import Bench
from pytest_dsbench.engine.answers import Answer
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.run import Run
from pytest_dsbench.engine.runner import Batch
from pytest_dsbench.suites.modeling.competitions import benchmark
from pytest_dsbench.suites.modeling.editions import repairs, script_scores
from support import DATA, SHARED, properties

pytestmark = pytest.mark.usefixtures("own_cache")

REAL = DATA / "data_modeling" / "data"
SALES = "tabular-playground-series-sep-2022"
DAYS = [f"2020-01-{day:02d}" for day in range(1, 21)]
SHOPS = {"date": DAYS, "country": ["Spain", "Côte d'Ivoire"], "store": ["Mart, Ltd", "Rama"], "product": ["Book"]}
STAND_INS = {
    "demand-forecasting-kernels-only": {"date": DAYS, "store": [1, 2], "item": [1, 2]},
    "liverpool-ion-switching": {"time": [step / 2 for step in range(1, 26)], "signal": [-2.5]},
    "playground-series-s3e19": SHOPS,
    "playground-series-s3e20": {
        "year": [2019, 2020],
        "week_no": range(15),
        "latitude": [-0.51],
        "longitude": [29.29, 30.1],
        "Cloud_cloud_fraction": [None],
    },
    "tabular-playground-series-mar-2022": {
        "time": [f"{day} 00:{minute}:00" for day in DAYS[:5] for minute in (20, 40)],
        "x": [0, 1],
        "y": [0],
        "direction": ["EB", "NB"],
    },
    SALES: SHOPS,
    "ventilator-pressure-prediction": {"breath_id": range(1, 16), "R": [20], "C": [50], "time_step": [0, 0.03, 0.06]},
}
"""Kaggle's columns of the tasks whose inputs are not in the shared data. The first ones order the rows."""
CHECKED = sorted(repairs().keys() - STAND_INS.keys())


def stand_in(data, name, change=lambda train: train):
    """Write a task as the benchmark has it, split at random. Its target rises from row to row."""
    task, columns = benchmark()[name], STAND_INS[name]
    rows = pd.DataFrame(product(*columns.values()), columns=list(columns))
    if task.id_column not in rows:
        rows.insert(0, task.id_column, rows.index)
    rows[task.targets[0]] = 1000 + rows.index
    rows = rows.sample(frac=1, random_state=0)
    test, train = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    root = data / "data_modeling" / "data"
    files = {
        f"data_resplit/{name}/train.csv": change(train),
        f"data_resplit/{name}/test.csv": test.drop(columns=list(task.targets)),
        f"data_resplit/{name}/sample_submission.csv": rows[[task.id_column, *task.targets]],
        f"data_resplit/{name}/all.csv": rows,
        f"answers/{name}/test_answer.csv": test[[task.id_column, *task.targets]].iloc[::-1],
    }
    for file, frame in files.items():
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        frame.to_csv(root / file, index=False)
    (root / "task").mkdir(exist_ok=True)
    (root / "task" / f"{name}.txt").write_text("Forecast it.")
    return rows.sort_index()


def given(bench, name):
    """The training and test tables, which must be all that an agent gets."""
    task = next(task for task in bench.tasks("modeling") if task.id == name)
    bench.prepare([task], inputs=False)
    inputs = bench.suites["modeling"].workspace(task).inputs
    assert inputs.keys() == {"train.csv", "test.csv"}
    return pd.read_csv(inputs["train.csv"]), pd.read_csv(inputs["test.csv"])


def filled(name, train, test, fill):
    """A submission that fills the gaps in each series."""
    task, repair = benchmark()[name], repairs()[name]
    rows = pd.concat([train, test], keys=["train", "test"]).sort_values(list(repair.time), kind="stable")
    series = rows.fillna(dict.fromkeys(repair.series, "")).groupby(list(repair.series) or np.zeros(len(rows)))
    for target in task.targets:
        values = rows[target].to_numpy(float, copy=True)
        for places in series.indices.values():
            known = places[~np.isnan(values[places])]
            values[places] = fill(places, known, values[known])
        rows[target] = values
    return rows.loc["test", [task.id_column, *task.targets]].to_csv(index=False).encode()


def carry_forward(places, known, values):
    return values[np.searchsorted(known, places, side="right") - 1]


def check_split(bench, name, count):
    task, time = benchmark()[name], list(repairs()[name].time)
    train, test = given(bench, name)
    assert max(train[time].to_numpy().tolist()) < min(test[time].to_numpy().tolist())
    assert len(train) + len(test) == len({*train[task.id_column], *test[task.id_column]}) == count
    assert len(test) / count == pytest.approx(0.2, abs=0.01)
    assert list(test) == [column for column in train if column not in task.targets]
    carried = bench.score(name, filled(name, train, test, carry_forward))
    interpolated = bench.score(name, filled(name, train, test, np.interp))
    assert (carried.status, interpolated.status) == ("wrong_answer", "wrong_answer")
    assert interpolated.details["raw_score"] == pytest.approx(carried.details["raw_score"])
    assert carried.details["repair"] == repairs()[name].kind
    assert "known_fault" not in carried.details
    return test, carried


@pytest.mark.shared
def test_in_the_real_tasks_interpolation_earns_no_more_than_the_last_value():
    with Bench(data=DATA, edition="verified") as verified, Bench(data=DATA) as official:
        for name in CHECKED:
            task = benchmark()[name]
            train, test = (pd.read_csv(REAL / "data_resplit" / name / file) for file in ("train.csv", "test.csv"))
            easy = official.score(name, filled(name, train, test, np.interp))
            assert easy.reward > 0.6
            assert easy.details["known_fault"] == repairs()[name].reason
            assert "known fault" not in easy.message

            new_test, carried = check_split(verified, name, len(train) + len(test))
            assert carried.details["script_score"] == script_scores("verified")[name] != easy.details["script_score"]
            labels = pd.concat([train, pd.read_csv(REAL / "answers" / name / "test_answer.csv")])
            right = new_test[[task.id_column]].merge(labels[[task.id_column, *task.targets]])
            assert verified.score(name, right.to_csv(index=False).encode()).reward == 1


@pytest.mark.parametrize("name", STAND_INS)
def test_the_rule_on_a_stand_in(name, tmp_path):
    task, rows = benchmark()[name], stand_in(tmp_path / "data", name)
    before = sorted((tmp_path / "data").rglob("*"))
    with Bench(data=tmp_path / "data", edition="verified") as bench:
        test, carried = check_split(bench, name, len(rows))
        right = rows[[task.id_column, *task.targets]][-len(test) :]
        assert bench.score(name, right.to_csv(index=False).encode()).reward == 1
    assert carried.details["baseline"] == carried.details["raw_score"] != task.baseline
    assert "script_score" not in carried.details
    assert sorted((tmp_path / "data").rglob("*")) == before


def test_training_rows_without_ids_are_numbered(tmp_path):
    name = "demand-forecasting-kernels-only"
    rows = stand_in(tmp_path / "data", name, lambda train: train.drop(columns="id"))
    with Bench(data=tmp_path / "data", edition="verified") as bench:
        test, _ = check_split(bench, name, len(rows))
        right = test.merge(rows.drop(columns="id"))[["id", "sales"]]
        assert bench.score(name, right.to_csv(index=False).encode()).reward == 1


def test_what_an_agent_sees(tmp_path):
    stand_in(tmp_path / "data", SALES, lambda train: train.assign(revenue=train["num_sold"] * 2))
    with Bench(data=tmp_path / "data", edition="verified") as bench, bench.episode(SALES) as episode:
        assert (
            "train.csv runs from 2020-01-01 to 2020-01-16, and test.csv from 2020-01-17 to 2020-01-20" in episode.prompt
        )
        assert "The columns revenue are left out" in episode.prompt
        assert "each of the 16 rows" in episode.prompt
        shown = episode.call("bash", command="cat input/*")
    assert "1063" in shown
    assert not any(str(label) in shown for label in range(1064, 1080))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda train: train.drop(columns="store"), "train.csv has no column 'store'"),
        (lambda train: train.drop(columns="num_sold"), "train.csv has no column 'num_sold'"),
        (lambda train: train.assign(date="01/02/2020"), "'01/02/2020' in row 1 of the column 'date', which is not a time"),
        (lambda train: train.replace({DAYS[3]: ""}), "of the column 'date', which is not a time"),
        (lambda train: train.assign(num_sold=None), "of the column 'num_sold', which is a missing value"),
        (lambda train: train.assign(row_id=1), "has a row_id in more than one row"),
    ],
)  # fmt: skip
def test_data_that_the_rule_does_not_fit_is_that_task_s_error(change, cause, tmp_path):
    stand_in(tmp_path / "data", SALES, change)
    stand_in(tmp_path / "data", "playground-series-s3e19")
    with Bench(data=tmp_path / "data", edition="verified") as bench:
        bench.prepare(bench.tasks("modeling"), inputs=False)
        for result in (bench.run(SALES, "reference"), bench.score(SALES, b"row_id,num_sold\n")):
            assert (result.status, result.reward) == ("data_error", None)
            assert cause in result.message
        assert bench.run("playground-series-s3e19", "reference").reward == 1


def test_a_split_is_kept_until_it_or_its_source_changes(tmp_path, own_cache):
    def split():
        lines = []
        with Bench(data=tmp_path / "data", edition="verified") as bench:
            bench.prepare(bench.tasks("modeling"), lines.append, inputs=False)
            return len(lines), bench.run(SALES, "reference").details["baseline"]

    stand_in(tmp_path / "data", SALES)
    _, baseline = split()
    assert split() == (0, baseline)
    next(own_cache.glob("data/**/answers.csv")).write_text("row_id,num_sold\n1,1\n")
    assert split() == (1, baseline)
    stand_in(tmp_path / "data", SALES, lambda train: train.assign(num_sold=5))
    assert split()[1] > baseline


def test_a_failure_names_the_known_fault_but_not_in_training(tmp_path):
    stand_in(tmp_path / "data", SALES)
    with Bench(data=tmp_path / "data") as bench:
        for result in (bench.score(SALES, b"x" * 40 + b",y" * 300), bench.run(SALES, lambda episode: None)):
            assert result.message.endswith(" (This task has a known fault.)")
            assert result.details["known_fault"] == repairs()[SALES].reason
            assert "repair" not in result.details
        engine = bench.for_training()
        runner, entry = Batch(engine, Run(engine)), Entry(bench.tasks("modeling")[0])
        result = runner.grade(entry, runner.attempt(entry, Answer(b"x")))
    assert result.status == "invalid"
    assert "known" not in f"{result.message} {result.details}"


def test_only_the_benchmark_s_tasks_have_editions(own_task, tmp_path):
    def identities(data):
        return [Bench(data=data, edition=edition).suites["modeling"].identity() for edition in ("official", "verified")]

    own_task("id,y\n1,5\n2,7\n", metric="rmse", baseline=2)
    for data in ("starter", tmp_path / "data"):
        official, verified = identities(data)
        assert official == verified
    stand_in(tmp_path / "data", SALES)
    for data in ("", tmp_path / "data"):
        official, verified = identities(data)
        assert verified.pop("edition").startswith("verified v")
        assert official == verified


@pytest.mark.shared
def test_a_run_says_how_often_the_script_is_beaten(project):
    answers = project.path / "answers"
    answers.mkdir()
    shutil.copy(REAL / "answers/titanic/test_answer.csv", answers / "titanic.csv")
    shutil.copy(REAL / "answers/playground-series-s3e6/test_answer.csv", answers / "playground-series-s3e6.csv")
    for name in ("playground-series-s3e9", "playground-series-s3e16", "dont-overfit-ii"):
        shutil.copy(SHARED / "recorded" / "modeling" / f"{name}.csv", answers)
    names = [*(path.stem for path in answers.iterdir()), "bike-sharing-demand"]
    ids = [f"dsbench/modeling::test_task[{name}]" for name in names]
    run = project.pytest(f"--agent=replay:{answers}", "--dsbench-edition=verified", *ids, data=DATA)
    assert {name: result["details"].get("beats_script") for name, result in run.results.items()} == {
        "titanic": True,
        "playground-series-s3e6": True,
        "playground-series-s3e9": False,
        "dont-overfit-ii": False,
        "bike-sharing-demand": False,
        "playground-series-s3e16": None,
    }
    assert run.results["bike-sharing-demand"]["details"]["repair"] == "time_split"
    assert "2 of the 5 tasks where its score is known" in run.output
    assert float(properties(run.junit)["modeling.beats_script"]) == 0.4
    assert json.loads((run.folder / "run.json").read_text())["fingerprint"]["modeling.edition"]
