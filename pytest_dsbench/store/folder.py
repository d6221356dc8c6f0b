"""Reads a run folder, also one that a killed run left behind. ``docs/formats.md`` describes it."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import DataError, Status
from pytest_dsbench.core.records import Attempt, Result, Submission, Usage, Verdict
from pytest_dsbench.store.data import read_text
from pytest_dsbench.util.files import write_whole
from pytest_dsbench.util.text import redact

FORMAT = 1
SUBMISSION_FILES = {str: "submission.txt", bytes: "submission.csv"}
_ONE_FOLDER = re.compile(r"(?!\.\.?$)[^/\\\0]+")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)

Key = tuple[str, str]
"""A suite, and the name of an item in it."""


@dataclass(frozen=True)
class Selection:
    """One suite's part in a run."""

    origin: str
    available: int
    """How many tasks the data has."""
    items: Sequence[str]
    planned: Sequence[str] | None = None
    """In a shard, the items of all shards."""

    @property
    def tasks(self) -> set[str]:
        return {split_item(item)[0] for item in self.items}

    @property
    def epochs(self) -> int:
        return max((split_item(item)[1] for item in self.items), default=1)


@dataclass(frozen=True)
class GateOutcome:
    suite: str
    passed: bool
    message: str


@dataclass(frozen=True)
class RunInfo:
    """``run.json``."""

    agent: str
    started: str
    version: str
    settings: Mapping[str, Any]
    fingerprint: Mapping[str, str]
    """All that the scores depend on."""
    suites: Mapping[str, Selection]
    gates: Sequence[GateOutcome] = ()
    format: int = FORMAT

    @property
    def items(self) -> list[Key]:
        return [(suite, item) for suite, selection in self.suites.items() for item in selection.items]

    def save(self, folder: Path) -> None:
        write_whole(folder / "run.json", redact(json.dumps(asdict(self), indent=1)).encode())


@dataclass(frozen=True)
class Run:
    folder: Path
    info: RunInfo
    results: Sequence[Result]
    """The latest of each item that has one, in the order of the selection."""
    spent: float = 0.0
    """The sum of ``spend.jsonl``, which also knows of episodes that were cut off."""

    @property
    def lost_cost(self) -> float:
        """What was paid for replies that belong to no result."""
        counted = sum(usage.cost or 0.0 for r in self.results for usage in (r.usage, r.judge_usage) if usage)
        return max(0.0, round(self.spent - counted, 8))

    @property
    def usage(self) -> Usage | None:
        lost = Usage(0, 0, 0, 0, self.lost_cost) if self.lost_cost else None
        return total_usage([lost, *(result.usage for result in self.results)])

    @property
    def judge_usage(self) -> Usage | None:
        return total_usage(result.judge_usage for result in self.results)


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """None if no model was called."""
    known = [usage for usage in usages if usage is not None]
    return reduce(add, known) if known else None


def split_item(item: str) -> tuple[str, int]:
    """The task and the epoch in an item's name."""
    task, mark, epoch = item.rpartition("@")
    return (task, int(epoch)) if mark and epoch.isdecimal() else (item, 1)


def differences(ours: Mapping[str, str], theirs: Mapping[str, str], here: str, there: str) -> list[str]:
    """One phrase for each part in which two fingerprints differ."""
    return [
        f"{key} is {ours.get(key, 'not set')} {here}, but {theirs.get(key, 'not set')} {there}"
        for key in {**ours, **theirs}
        if ours.get(key) != theirs.get(key)
    ]


def read_run(folder: Path) -> Run:
    info = _read_info(folder)
    latest: dict[Key, Result | None] = dict.fromkeys(info.items)
    known = {field.name for field in fields(Result)}
    for where, record in _records(folder / "results.jsonl"):
        try:
            result = Result.from_json({key: value for key, value in record.items() if key in known})
            is_error = result.status.outcome == "error"
            if (result.reward is None) != is_error or not 0 <= (result.reward or 0) <= 1:
                raise ValueError(f"the reward {result.reward} does not go with the status {result.status}")
            if (result.suite, result.name) not in latest:
                raise ValueError(f"run.json does not list {result.name}")
        except _MALFORMED as problem:
            raise DataError(f"{where}: this is not a result of this run: {problem}") from None
        latest[result.suite, result.name] = result
    spent = 0.0
    for where, record in _records(folder / "spend.jsonl"):
        try:
            spent += record["cost"]
        except _MALFORMED:
            raise DataError(f"{where}: this line has no cost") from None
    return Run(folder, info, [result for result in latest.values() if result], spent)


def task_folder(folder: Path, key: Key) -> Path:
    return folder.joinpath("tasks", *key)


def read_episode(folder: Path, key: Key) -> dict[str, Any] | None:
    """An item's ``episode.json``, unless it is missing or damaged."""
    try:
        record = json.loads((task_folder(folder, key) / "episode.json").read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def read_attempt(folder: Path, key: Key) -> Attempt | None:
    """An item's last episode, unless part of it is missing or damaged."""
    if (record := read_episode(folder, key)) is None:
        return None
    submission = verdict = None
    try:
        if stored := record["submission"]:
            is_text = stored["file"] == SUBMISSION_FILES[str]
            data = (task_folder(folder, key) / SUBMISSION_FILES[str if is_text else bytes]).read_bytes()
            submission = Submission(data.decode(errors="surrogatepass") if is_text else data, stored["is_reply"])
        else:
            ending = record["verdict"]
            verdict = Verdict(Status(ending["status"]), ending["message"], ending["reward"], ending["details"])
        usage = Usage(**record["usage"]) if record["usage"] else None
        turns, seconds, details = record["turns"], record["seconds"], dict(record.get("details", {}))
        return Attempt(submission, verdict, record["transcript"], usage, turns, seconds, details)
    except (OSError, *_MALFORMED):
        return None


def _read_info(folder: Path) -> RunInfo:
    path = folder / "run.json"
    if not path.is_file():
        inside = sorted(found.parent for pattern in ("*/run.json", "*/*/run.json") for found in folder.glob(pattern))
        cause = "it has no run.json" if folder.exists() else "it does not exist"
        raise DataError(f"{folder} is not a run folder: {cause}." + (f" Did you mean {inside[-1]}?" if inside else ""))
    try:
        record = json.loads(read_text(path))
        if record["format"] > FORMAT:
            raise DataError(f"{path} has format {record['format']}, which needs a newer pytest-dsbench.")
        suites = {name: _known_fields(Selection, part) for name, part in record["suites"].items()}
        gates = [_known_fields(GateOutcome, gate) for gate in record.get("gates", ())]
        parts = {"suites": suites, "gates": gates} | {key: dict(record[key]) for key in ("settings", "fingerprint")}
        info: RunInfo = _known_fields(RunInfo, record | parts)
        for name, part in suites.items():
            if odd := [item for item in (name, *part.items, *(part.planned or ())) if not _ONE_FOLDER.fullmatch(item)]:
                raise ValueError(f"{odd[0]!r} cannot name a task")
    except _MALFORMED as problem:
        raise DataError(f"{path} is damaged: {type(problem).__name__}: {problem}") from None
    return info


def _known_fields(kind: Any, record: Mapping[str, Any]) -> Any:
    return kind(**{field.name: record[field.name] for field in fields(kind) if field.name in record})


def _records(path: Path) -> Iterator[tuple[str, Any]]:
    """A killed run can leave half a line, but only as the last one."""
    lines = read_text(path).rstrip().split("\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                yield f"{path}:{number}", json.loads(line)
        except (ValueError, RecursionError):
            if number < len(lines):
                raise DataError(f"{path}:{number}: this line is damaged. Delete it, and resume the run.") from None
