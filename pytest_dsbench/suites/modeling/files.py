"""Which tasks a data folder has, and where their files are."""

import zlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from pytest_dsbench.extend import DataError, check_keys, json_objects, suggestion
from pytest_dsbench.suites.modeling.competitions import Competition, benchmark
from pytest_dsbench.suites.modeling.own import own_tasks

TRAIN = "train.csv"
TEST = "test.csv"
_KEYS = ("name", "year", "url", "size")
"""Of ``data.json``. The last three are notes that the benchmark's own has."""


@dataclass(frozen=True)
class Files:
    answers: Path
    inputs: Path
    text: Path | None

    def input_files(self) -> dict[str, Path]:
        """What the sandbox is shown, by name. It never raises."""
        with suppress(OSError):
            paths = sorted(self.inputs.iterdir())
            return {path.name: path for path in paths if not path.name.startswith(".") and path.exists()}
        return {}

    def all_given(self) -> dict[str, Path]:
        """The input files, and the task's text."""
        return self.input_files() | ({f"../{self.text.name}": self.text} if self.text else {})


def files_of(root: Path, competition: Competition) -> Files:
    if folder := competition.folder:
        return Files(folder / "answers.csv", folder / "input", None)
    data, name = root / "data", competition.name
    return Files(data / "answers" / name / "test_answer.csv", data / "data_resplit" / name, data / f"task/{name}.txt")


def competitions_in(root: Path) -> Mapping[str, Competition]:
    """The benchmark's tasks that ``data.json`` lists or, without one, that have answers; then the user's own."""
    known = benchmark()
    if (root / "data.json").exists():
        names = set()
        for where, record in json_objects(root / "data.json"):
            if (name := str(record.get("name")).strip().lower()) not in known:
                advice = suggestion(name, list(known)) or f" A task of your own goes in {root / 'tasks'}."
                raise DataError(f"{where}: the benchmark has no task {name}.{advice}")
            check_keys(where, record, _KEYS)
            names.add(name)
    else:
        names = {name for name in known if files_of(root, known[name]).answers.parent.is_dir()}
    return {**{name: known[name] for name in known if name in names}, **own_tasks(root / "tasks")}


def checksum(path: Path) -> str:
    """The CRC-32 of a file, whatever its line endings, or nothing if it cannot be read."""
    total = 0
    try:
        with path.open("rb") as file:
            while block := file.read(1 << 20):
                total = zlib.crc32(block.replace(b"\r", b""), total)
    except OSError:
        return ""
    return f"{total:08x}"
