"""Which of an own challenge's files reach the agent, and in which mode."""

import json
import sqlite3
from contextlib import closing

import pandas as pd
import pytest
from model_server import ModelServer, call

from pytest_dsbench import Bench, RewardFunction
from pytest_dsbench.core.errors import SandboxError
from support import DATA

TASK = "c101-q01"
TOO_LONG = f"{'wide ' * 100}\n" * 2500


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "data_analysis/data/00000101"
    folder.mkdir(parents=True)
    (folder / "question1.txt").write_text("How many orders are there?")
    declare(folder)
    return folder


def declare(folder, **more):
    record = {"id": folder.name, "questions": ["question1"], "answers": [3], **more}
    (folder.parents[1] / "data.json").write_text(json.dumps(record))


def write(folder, name, text="3"):
    (folder / name).parent.mkdir(exist_ok=True)
    (folder / name).write_text(text)


def run(folder, agent, **settings):
    with Bench(data=folder.parents[2], **settings) as bench:
        return bench.run(TASK, agent)


def run_command(folder, command):
    """Gives the result, and what the command printed."""
    printed = []

    def agent(episode):
        printed.append(episode.call("bash", command=command))
        return "3"

    return run(folder, agent), "".join(printed)


def test_files_that_are_not_sheets_are_given_as_files_by_default(folder):
    with closing(sqlite3.connect(folder / "shop.sqlite")) as database:
        pd.DataFrame({"units": [1, 2, 3]}).to_sql("orders", database)
    for name in ("rules.md", "raw/2024.csv", "model.py", "solve.py", "Solution.pdf", "Thumbs.db", "question1.txt~"):
        write(folder, name)
    declare(folder, files=["shop.sqlite", "raw/2024.csv", "model.py"])
    count = (
        "import sqlite3; print(sqlite3.connect('input/shop.sqlite').execute('select count(*) from orders').fetchall())"
    )
    result, printed = run_command(folder, f'ls input input/raw/; python -c "{count}"')
    assert (result.reward, result.details["workbooks"]) == (1, "files")
    assert printed.split() == [
        "input:",
        "model.py",
        "raw",
        "rules.md",
        "shop.sqlite",
        "input/raw/:",
        "2024.csv",
        "[(3,)]",
    ]


@pytest.mark.slow
def test_the_sandbox_can_read_parquet(folder):
    pd.DataFrame({"units": [1, 2, 3]}).to_parquet(folder / "orders.parquet")
    code = "import pandas; print(pandas.read_parquet('input/orders.parquet').shape)"
    assert run_command(folder, f'python -c "{code}"')[1].strip() == "(3, 1)"


@pytest.mark.parametrize("agent", ["reference", lambda episode: episode.prompt])
@pytest.mark.parametrize("name", ["shop.sqlite", "orders.parquet", "events.json", "raw/2024.csv"])
def test_text_mode_refuses_them_by_name(folder, name, agent):
    write(folder, name)
    result = run(folder, agent, workbooks="text")
    assert result.status == "data_error"
    assert f"{name.partition('/')[0]} cannot be shown as text" in result.message


@pytest.mark.parametrize(
    ("name", "files", "message"),
    [
        ("survey_answers.csv", ["survey_answers.csv"], "its name keeps it from the agent"),
        ("raw/answers.csv", [], "answers.csv could show the answers"),
        ("shop.sqlite", ["orders.parquet"], "file orders.parquet is missing"),
    ],
)
def test_the_reference_finds_what_would_stop_an_agent(folder, name, files, message):
    write(folder, name)
    declare(folder, files=files)
    result = run(folder, "reference")
    assert result.status == "data_error"
    assert message in result.message


@pytest.mark.parametrize("agent", ["reference", lambda episode: episode.prompt])
def test_a_table_in_a_code_page_reaches_no_model(folder, agent):
    (folder / "sales.csv").write_bytes("Город;Выручка\n1;2\n".encode("cp1251"))
    result = run(folder, agent)
    assert result.status == "data_error"
    assert "sales.csv is not UTF-8 text; save it as UTF-8" in result.message


def test_by_default_no_row_is_dropped(folder):
    write(folder, "sales.csv", TOO_LONG)
    result, printed = run_command(folder, "wc -l < input/sales.csv")
    assert (printed.strip(), result.details["workbooks"]) == ("2500", "files")


def test_the_reference_builds_no_environment(folder, tmp_path, monkeypatch):
    monkeypatch.setenv("DSBENCH_CACHE", str(tmp_path / "cache"))
    write(folder, "shop.sqlite")
    assert run(folder, "reference").reward == 1
    assert not list(tmp_path.glob("cache/environments/analysis*"))


@pytest.mark.parametrize(("mode", "status"), [("direct", "passed"), ("tools", "sandbox_error")])
def test_without_a_sandbox_only_what_needs_one_is_an_error(folder, tmp_path, monkeypatch, mode, status):
    def no_backend(settings):
        raise SandboxError("No sandbox is available.", fatal=True)

    def script(request):
        return call("bash", command="ls") if "input/" in request.prompt else "Final answer: 3"

    monkeypatch.setattr("pytest_dsbench.engine.pools.choose_backend", no_backend)
    write(folder, "sales.csv", TOO_LONG)
    write(tmp_path, "m.yaml", f"model: test-model\nmode: {mode}\n")
    with ModelServer(script) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        assert run(folder, str(tmp_path / "m.yaml"), out=tmp_path / "run").status == status
        write(folder, "sales.csv", "order\n1\n2\n3\n")
        assert run(folder, str(tmp_path / "m.yaml")).reward == 1
    with Bench(data=tmp_path) as bench:
        assert "A1:order" in RewardFunction(bench).prompts([TASK])[0]["prompt"][-1]["content"]


@pytest.mark.shared
@pytest.mark.slow
def test_challenge_9_loses_no_rows_with_the_default_options():
    with Bench(data=DATA) as bench:
        task = next(task for task in bench.tasks("analysis") if task.group == "c09")
        result = bench.run(task, lambda episode: episode.call("bash", command="ls input"))
    assert result.details["workbooks"] == "files"
    assert "prompt_shortened" not in result.details
