import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.settings import cache_dir


@pytest.fixture
def own_cache(tmp_path, monkeypatch):
    """An empty cache, but for the usual one's environments."""
    cache = tmp_path / "cache"
    cache.mkdir()
    (cache_dir() / "environments").mkdir(parents=True, exist_ok=True)
    (cache / "environments").symlink_to(cache_dir() / "environments")
    monkeypatch.setenv("DSBENCH_CACHE", str(cache))
    return cache


@pytest.fixture
def own_task(tmp_path):
    """Writes a task of the user's own into a data folder, and gives the task's folder."""

    def write(answers, name="mine", **keys):
        header, *rows = answers.splitlines()
        id_column, *targets = header.split(",")
        keys = {"description": "Predict it.", "id": id_column, "target": f"[{', '.join(targets)}]", **keys}
        folder = tmp_path / "data" / "data_modeling" / "tasks" / name
        (folder / "input").mkdir(parents=True, exist_ok=True)
        (folder / "task.yaml").write_text("".join(f"{key}: {value}\n" for key, value in keys.items()))
        (folder / "answers.csv").write_text(answers)
        ids = "".join(f"{row.split(',')[0]},{number}\n" for number, row in enumerate(rows))
        (folder / "input" / "test.csv").write_text(f"{id_column},x\n{ids}")
        return folder

    return write


@pytest.fixture
def benchmark_task(tmp_path):
    """Gives one of the benchmark's tasks these answers, in a data folder."""

    def write(name, answers):
        path = tmp_path / "data" / "data_modeling" / "data" / "answers" / name / "test_answer.csv"
        path.parent.mkdir(parents=True)
        path.write_bytes(answers if isinstance(answers, bytes) else answers.encode())

    return write


@pytest.fixture
def grade(tmp_path):
    """The result of handing in this file."""

    def run(content, name="mine"):
        with Bench(data=tmp_path / "data") as bench:
            return bench.score(name, content if isinstance(content, bytes) else content.encode())

    return run
