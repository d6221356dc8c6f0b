"""The modeling task that ``dsbench new`` writes: a copy of one of the starter set's."""

from pathlib import Path

from pytest_dsbench.extend import STARTER

_NAME = "ferry-delays"


def write_example(suite_folder: Path, name: str | None) -> Path:
    source, folder = STARTER / "data_modeling" / "tasks" / _NAME, suite_folder / "tasks" / (name or _NAME)
    folder.mkdir(parents=True)
    (folder / "input").mkdir()
    for file in filter(Path.is_file, source.rglob("*")):
        (folder / file.relative_to(source)).write_bytes(file.read_bytes())  # Not its mode, which may be read-only.
    return folder
