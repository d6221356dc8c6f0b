"""Tasks that users add to a data folder, and what a data folder's scores are called."""

import random
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.suites.modeling import inputs
from pytest_dsbench.suites.modeling.competitions import benchmark
from support import DATA

ANSWERS = "id,y\n1,5\n2,7\n"
GOOD = "description: Predict y.\nmetric: rmse\nid: id\ntarget: y\nbaseline: 2\n"


@pytest.fixture
def folder(own_task):
    return own_task(ANSWERS, metric="rmse", baseline=2)


def suite_of(folder):
    return Bench(data=folder.parents[2]).suites["modeling"]


def prompt_of(folder):
    with Bench(data=folder.parents[2]) as bench:
        task = bench.tasks("modeling")[0]
        return bench.suites["modeling"].brief(task, bench.sandbox(task)).prompt


@pytest.mark.parametrize(
    "saved",
    [
        ("\ufeff" + GOOD.replace("\n", "\r\n")).encode(),
        GOOD.encode("utf-16"),
        b"---\n# mine\nDescription: Predict y.\nMETRIC: ' RMSE '\nId: ID\ntargets:\n  - y\nbaseline: '2e0'\n",
    ],
)
def test_a_task_file_as_people_save_it(saved, folder, grade):
    (folder / "task.yaml").write_bytes(saved)
    assert grade("id,y\n1,6\n2,8\n").reward == 0.5


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "must have the keys"),
        ("a: [", "not valid YAML"),
        (GOOD.replace("baseline: 2\n", ""), "baseline is missing"),
        (GOOD.replace("metric:", "metrik:"), "line 2: there is no key metrik. Did you mean metric?"),
        (GOOD.replace("rmse", "rocauc"), "there is no metric rocauc. Did you mean roc_auc?"),
        (GOOD + "baseline: 3\n", "line 6: baseline is given twice"),
        (GOOD.replace("2", "1,500"), "baseline must be a number"),
        (GOOD.replace("2", ".nan"), "baseline must be a number"),
        (GOOD.replace("2", "0"), "must be above best"),
        (GOOD.replace("rmse", "r2"), "must be below best"),
        (GOOD.replace("target: y", "target: []"), "target needs one value"),
        (GOOD.replace("target: y", "target: id"), "different columns"),
    ],
)
def test_a_bad_task_file_names_itself_and_the_cause(text, cause, folder):
    (folder / "task.yaml").write_text(text)
    with pytest.raises(Outage) as caught:
        suite_of(folder).tasks()
    assert str(folder / "task.yaml") in str(caught.value)
    assert cause in str(caught.value)


def test_a_task_that_would_be_overlooked_or_mistaken_is_refused(folder):
    stray = (folder / "task.yaml").rename(folder.parent / "mine.yaml")
    with pytest.raises(Outage, match="is not read there"):
        suite_of(folder).tasks()
    stray.rename(folder / "task.yaml")
    with pytest.raises(Outage, match="one of the benchmark's tasks"):
        suite_of(folder.rename(folder.with_name("titanic"))).tasks()


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("test.csv", "id,x,Y\n1,0,5\n2,0,7\n", "would show the answers to the agent; drop its column 'Y'"),
        ("sample.csv", ANSWERS, "sample.csv would show the answers"),
        ("test.csv", "id,x\n1,0\n3,0\n", "answers.csv has ids that are not those of test.csv"),
        ("test.csv", "x\n1\n2\n", "test.csv has no column 'id'"),
    ],
)
@pytest.mark.parametrize("limit", [inputs.MAX_READ_BYTES, 1])
def test_inputs_that_spoil_a_task_are_found_before_the_agent_starts(name, text, cause, limit, folder, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_READ_BYTES", limit)
    (folder / "input" / name).write_text(text)
    with pytest.raises(Outage, match=cause):
        prompt_of(folder)


def test_a_link_to_the_task_s_folder_is_no_input(folder):
    (folder / "input" / "all").symlink_to(folder)
    with pytest.raises(Outage, match="would show the answers"):
        prompt_of(folder)


@pytest.mark.parametrize("limit", [inputs.MAX_READ_BYTES, 10])
def test_rows_are_counted_with_newlines_in_cells(limit, folder, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_READ_BYTES", limit)
    (folder / "input" / "train.csv").write_text('id;text;y\n5;"one\ntwo";1\n6;three;2\n')
    assert "2 rows, 3 columns, separated by ';': id, text, y" in prompt_of(folder)


def test_the_identity_follows_the_data_and_not_its_place(folder, tmp_path):
    first = suite_of(folder).identity()["data"]
    assert first.startswith("custom@")
    folder = (tmp_path / "data").rename(tmp_path / "moved") / "data_modeling" / "tasks" / "mine"
    assert suite_of(folder).identity()["data"] == first
    (folder / "answers.csv").write_text(ANSWERS.replace("7", "8"))
    assert suite_of(folder).identity()["data"] != first


def test_other_answers_are_not_called_the_benchmark_s(benchmark_task, tmp_path):
    root = tmp_path / "data" / "data_modeling"
    root.mkdir(parents=True)
    (root / "data.json").write_text("".join(f'{{"name": "{task.id}"}}\n' for task in Bench(data="").tasks("modeling")))
    assert Bench(data=root.parent).suites["modeling"].origin() == "benchmark"
    benchmark_task("titanic", "PassengerId,Survived\n1,1\n")
    assert Bench(data=root.parent).suites["modeling"].origin() == "custom"


LABELS = pd.DataFrame({"id": range(100, 140), "y": [number * 37 % 41 / 4 for number in range(40)]})
TRAIN = pd.DataFrame({"id": range(60), "town": "Łódź", "y": [number * 11 % 41 / 4 for number in range(60)]})
SHUFFLED = LABELS.sample(frac=1, random_state=0)


def as_csv(frame, **options):
    return lambda path: frame.to_csv(path, index=False, **options)


def write_database(path):
    with closing(sqlite3.connect(path)) as database:
        SHUFFLED.to_sql("all labels", database)


LEAKS = {
    "reordered.csv": as_csv(SHUFFLED),
    "train.csv": as_csv(pd.concat([TRAIN, LABELS])),
    "some.csv": as_csv(pd.concat([TRAIN, LABELS[:5]])),
    "same-ids.csv": as_csv(pd.concat([TRAIN.assign(id=TRAIN["id"] + 100), LABELS])),
    "raw/copy.dat": as_csv(LABELS),
    "raw/.old/all.tsv": as_csv(SHUFFLED, sep="\t"),
    "renamed.csv": as_csv(SHUFFLED.set_axis(["key", "outcome"], axis=1)),
    "test.csv": as_csv(LABELS.rename(columns={"y": "outcome"})),
    "y_test.csv": as_csv(LABELS[["y"]]),
    "polish.csv": as_csv(pd.concat([TRAIN, LABELS]), encoding="cp1250", sep=";", decimal=","),
    "all.csv.gz": as_csv(SHUFFLED),
    "all.csv.zip": as_csv(SHUFFLED),
    "all.parquet": SHUFFLED.set_index("id").to_parquet,
    "all.xlsx": SHUFFLED.to_excel,
    "all.json": lambda path: SHUFFLED.to_json(path, orient="records"),
    "all.sqlite": write_database,
}


def reference_on(folder):
    with Bench(data=folder.parents[2]) as bench:
        return bench.run(folder.name, "reference")


@pytest.mark.parametrize("name", LEAKS)
def test_answers_in_the_inputs_are_an_error_also_for_the_reference(name, own_task):
    folder = own_task(LABELS.to_csv(index=False), metric="rmse", baseline=2)
    (folder / "input" / name).parent.mkdir(parents=True, exist_ok=True)
    LEAKS[name](folder / "input" / name)
    result = reference_on(folder)
    assert (result.status, result.reward) == ("data_error", None)
    assert f"{name} would show the answers" in result.message
    with pytest.raises(Outage, match="would show the answers"):
        prompt_of(folder)


@pytest.mark.parametrize("limit", [inputs.MAX_READ_BYTES, 1])
def test_text_labels_are_found_in_a_table_of_any_size(own_task, monkeypatch, limit):
    monkeypatch.setattr(inputs, "MAX_READ_BYTES", limit)
    folder = own_task("id,y\na,cat\nb,dog\nc,cat\n", metric="accuracy", baseline=0.5)
    (folder / "input/train.csv").write_text("id,x,y\nz,1,dog\nc,1,cat\nb,2,dog\na,3,cat\n")
    assert "its column 'y' has those of 3 test rows" in reference_on(folder).message


def test_sound_inputs_are_not_taken_for_the_answers(own_task):
    chance = random.Random(0)
    labels = pd.DataFrame({"id": range(60), "y": [chance.randrange(2) for _ in range(60)]})
    folder = own_task(labels.to_csv(index=False), metric="accuracy", baseline=0.5)
    sound = {
        "own-numbering.csv": labels.assign(y=[chance.randrange(2) for _ in range(60)]),
        "same-pattern.csv": labels.assign(id=range(60, 120)),
        "sample.csv": labels.assign(y=0),
        "unlabelled.csv": labels.assign(y=None),
        "history.csv": pd.concat([labels.assign(y=month % 2) for month in range(12)]),
        "last-month.csv": labels.assign(y=[1 - labels["y"][0], *labels["y"][1:]]),
        "few-ids.csv": labels[:4],
    }
    for name, frame in sound.items():
        frame.to_csv(folder / "input" / name, index=False)
    (folder / "input/broken.parquet").write_text("no table")
    assert reference_on(folder).reward == 1


def drawn(seed, kinds, *, noise=0.5, rows=600):
    """Rows whose features take this many values, each with a label of its own but for the noise."""
    chance = np.random.default_rng(seed)
    kind = chance.integers(kinds, size=rows)
    label = np.where(chance.random(rows) < noise, chance.integers(2, size=rows), kind % 3 == 0)
    day = pd.Timestamp("2020-01-01") + pd.to_timedelta(kind % 7, "D")
    return pd.DataFrame({"id": range(rows), "size": kind // 7 / 3, "day": day, "y": label})


def task_with(own_task, train, test):
    folder = own_task(test[["id", "y"]].to_csv(index=False), metric="accuracy", baseline=0.5)
    test.drop(columns="y").to_csv(folder / "input/test.csv", index=False)
    train.to_csv(folder / "input/train.csv", index=False)
    return folder


def renumbered(rows):
    return rows.sample(frac=1, random_state=0).assign(id=range(5000, 5000 + len(rows)))


ROWS = drawn(0, 10**5)
COPIES = {
    "train.csv": as_csv(renumbered(ROWS)),
    "some.csv": as_csv(renumbered(ROWS[:520])),
    "raw/old-ids.csv": as_csv(renumbered(ROWS).assign(id=range(600))),
    "raw/no-ids.csv": as_csv(renumbered(ROWS[500:]).drop(columns="id").rename(columns={"y": "outcome"})),
    "raw/other-dates.csv": as_csv(renumbered(ROWS), date_format="%d.%m.%Y", sep=";", decimal=","),
    "raw/all.parquet": renumbered(ROWS).astype({"size": "float32"}).to_parquet,
    "raw/all.xlsx": renumbered(ROWS).to_excel,
}


@pytest.mark.parametrize("name", COPIES)
def test_answers_under_new_ids_are_found_by_their_features(name, own_task):
    folder = task_with(own_task, ROWS[:500], ROWS[500:])
    (folder / "input/raw").mkdir()
    COPIES[name](folder / "input" / name)
    result = reference_on(folder)
    assert result.status == "data_error"
    assert f"{name} would show the answers" in result.message
    assert "which have the same features there" in result.message


@pytest.mark.parametrize("limit", [inputs.MAX_READ_BYTES, 1])
@pytest.mark.parametrize(("kinds", "in_order"), [(700, False), (6, True)])
def test_a_copy_is_found_among_rows_that_repeat_anyway(kinds, in_order, limit, own_task, monkeypatch):
    monkeypatch.setattr(inputs, "MAX_READ_BYTES", limit)
    rows = drawn(1, kinds)
    train = rows.assign(id=rows["id"] + 5000) if in_order else renumbered(rows)
    assert reference_on(task_with(own_task, train, rows[450:])).status == "data_error"


@pytest.mark.parametrize("noise", [0, 0.5])
def test_rows_that_repeat_by_nature_are_no_leak(noise, own_task):
    for seed, kinds in enumerate((2, 12, 60, 300, 1000, 3000, 20_000)):
        rows = drawn(seed, kinds, noise=noise)
        folder = task_with(own_task, rows[:480], rows[480:])
        rows[:480].drop_duplicates(["size", "day"]).to_csv(folder / "input/distinct.csv", index=False)
        renumbered(rows).assign(y=rows["y"].to_numpy()[::-1]).to_csv(folder / "input/last-year.csv", index=False)
        renumbered(rows).drop(columns="y").to_csv(folder / "input/unlabelled.csv", index=False)
        assert reference_on(folder).reward == 1, kinds


@pytest.mark.shared
@pytest.mark.full
def test_real_tasks_have_no_leak_until_their_test_rows_are_copied(own_task):
    for source in sorted((DATA / "data_modeling/data/data_resplit").iterdir()):
        task = benchmark()[source.name]
        answers = source.parents[1] / "answers" / source.name / "test_answer.csv"
        keys = {"id": task.id_column, "target": list(task.targets), "metric": task.metric, "baseline": task.baseline}
        folder = own_task("id,y\n", f"my-{source.name}", **keys)
        shutil.copy(answers, folder / "answers.csv")
        shutil.copytree(source, folder / "input", copy_function=shutil.copyfile, dirs_exist_ok=True)
        assert reference_on(folder).reward == 1, source.name
        rows = pd.read_csv(source / "test.csv").merge(pd.read_csv(answers))
        rows = pd.concat([pd.read_csv(source / "train.csv"), rows]).sample(frac=1, random_state=0)
        rows.assign(**{task.id_column: range(len(rows))}).to_csv(folder / "input/train.csv", index=False)
        assert reference_on(folder).status == "data_error", source.name
