"""Keeps the verified edition's new splits in the cache, and makes each again when its source changes."""

import json
from contextlib import suppress
from dataclasses import asdict, dataclass
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import DataError, Progress, building, digest_of, exclusive
from pytest_dsbench.suites.modeling.competitions import Competition
from pytest_dsbench.suites.modeling.editions import repairs, verified_identity
from pytest_dsbench.suites.modeling.files import TEST, TRAIN, Files, files_of
from pytest_dsbench.suites.modeling.source import writing

_FACTS = "split.json"


@dataclass(frozen=True)
class Split:
    """What is known of a new split, besides its files."""

    baseline: float
    note: str
    """What the prompt says of it."""


class Splits:
    """The new splits of the tasks in one data folder, which is only read."""

    def __init__(self, root: Path, cache: Path) -> None:
        self._root = root
        # By place and not by content, so that a sandbox can be described without reading anything.
        self._folder = cache / "verified" / sha256(ascii((str(root), verified_identity())).encode()).hexdigest()[:16]
        self._made: dict[str, Split] = {}

    def files(self, competition: Competition) -> Files:
        """Where a task's new files are, or will be."""
        return _files_in(self._folder / competition.name, files_of(self._root, competition).text)

    def made(self, competition: Competition, progress: Progress = lambda line: None) -> Split:
        """Split the task, unless the cache has that split. Raises a ``DataError`` if the rule does not fit."""
        if competition.name not in self._made:
            self._made[competition.name] = self._stored_or_new(competition, progress)
        return self._made[competition.name]

    def _stored_or_new(self, competition: Competition, progress: Progress) -> Split:
        from pytest_dsbench.suites.modeling.resplit import split_by_time

        source, folder = files_of(self._root, competition), self._folder / competition.name
        for path in _tables(source).values():
            if not path.is_file():
                raise DataError(f"{path} is missing; the verified edition needs it to split this task anew")
        digest = digest_of(_tables(source))
        if split := _stored(folder, digest):
            return split
        with exclusive(folder, progress), writing(folder):
            if split := _stored(folder, digest):
                return split
            progress(f"splitting {competition.name} anew (once)")
            with building(folder) as draft:
                files = _files_in(draft, None)
                files.inputs.mkdir()
                split = Split(*split_by_time(competition, repairs()[competition.name], source, files))
                facts = {"source": digest, "files": digest_of(_tables(files)), "split": asdict(split)}
                (draft / _FACTS).write_text(json.dumps(facts))
        return split


def _files_in(folder: Path, text: Path | None) -> Files:
    return Files(folder / "answers.csv", folder / "input", text)


def _tables(files: Files) -> dict[str, Path]:
    return {"answers.csv": files.answers, TRAIN: files.inputs / TRAIN, TEST: files.inputs / TEST}


def _stored(folder: Path, source_digest: str) -> Split | None:
    """The split in this folder, if it was made from that source and is as it was made."""
    with suppress(OSError, ValueError):
        facts = json.loads((folder / _FACTS).read_text())
        if facts["source"] == source_digest and facts["files"] == digest_of(_tables(_files_in(folder, None))):
            return Split(**facts["split"])
    return None
