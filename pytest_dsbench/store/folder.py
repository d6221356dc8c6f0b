"""Reads a run folder, also one that a killed run left behind. ``docs/formats.md`` describes it."""

import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import DataError, Status
from pytest_dsbench.core.records import Attempt, Result, Submission, Usage, Verdict
from pytest_dsbench.store.data import read_text
from pytest_dsbench.util.files import write_whole
from pytest_dsbench.util.text import redact

FORMAT = 1
SUBMISSION_FILES = {str: "submission.txt", bytes: "submission.csv"}
PICTURE_FILE = "picture.png"
_ONE_FOLDER = re.compile(r"(?!\.\.?$)[^/\\\0]+")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)

Key = tuple[str, str]
"""A suite, and the name of an item in it."""


class NewerFormat(DataError):
    """A later release wrote the folder."""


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
    agent_settings: Mapping[str, Any] = field(default_factory=dict)
    """How the agent was configured, without secrets. It explains a difference, and decides nothing."""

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


@dataclass(frozen=True)
class _Spend:
    cost: float


def total_usage(usages: Iterable[Usage | None]) -> Usage | None:
    """None if no model was called."""
    known = [usage for usage in usages if usage is not None]
    if not known:
        return None
    columns = zip(*(vars(usage).values() for usage in known), strict=True)
    return Usage(*(None if None in column else sum(column) for column in columns))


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
    errors = {status for status in Status if status.outcome == "error"}
    parse_result, parse_spend = _adapter(Result).validator.validate_json, _adapter(_Spend).validator.validate_json

    def add_result(line: str) -> None:
        result = parse_result(line)
        if (result.reward is None) != (result.status in errors) or not 0 <= (result.reward or 0) <= 1:
            raise ValueError(f"the reward {result.reward} does not go with the status {result.status}")
        key = result.suite, result.name
        if key not in latest:
            raise ValueError(f"run.json does not list {result.name}")
        latest[key] = result

    _read_lines(folder / "results.jsonl", add_result, "this is not a result of this run")
    costs: list[float] = []
    _read_lines(folder / "spend.jsonl", lambda line: costs.append(parse_spend(line).cost), "this line has no cost")
    return Run(folder, info, [result for result in latest.values() if result], sum(costs, 0.0))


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
        usage = _adapter(Usage).validate_python(record["usage"]) if record["usage"] else None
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
            raise NewerFormat(f"{path} has format {record['format']}, which needs a newer pytest-dsbench.")
        info: RunInfo = _adapter(RunInfo).validate_python(record)
        for name, part in info.suites.items():
            if odd := [item for item in (name, *part.items, *(part.planned or ())) if not _ONE_FOLDER.fullmatch(item)]:
                raise ValueError(f"{odd[0]!r} cannot name a task")
    except _MALFORMED as problem:
        raise DataError(f"{path} is damaged: {_cause(problem)}") from None
    return info


@cache
def _adapter(kind: type) -> Any:
    """It checks types, and ignores the fields that a later release adds."""
    from pydantic import TypeAdapter

    return TypeAdapter(kind)


def _cause(problem: Exception) -> str:
    from pydantic import ValidationError

    if isinstance(problem, ValidationError):
        first = problem.errors()[0]
        return ": ".join(filter(None, [".".join(map(str, first["loc"])), first["msg"]]))
    return f"it has no field {problem}" if isinstance(problem, KeyError) else str(problem)


def _read_lines(path: Path, take: Callable[[str], None], complaint: str) -> None:
    """A killed run can leave half a line, but only as the last one."""
    lines = read_text(path).rstrip().split("\n") if path.exists() else []
    for number, line in enumerate(lines, 1):
        try:
            if line.strip():
                take(line)
        except ValueError as problem:
            if _is_json(line):
                raise DataError(f"{path}:{number}: {complaint}: {_cause(problem)}") from None
            if number < len(lines):
                raise DataError(f"{path}:{number}: this line is damaged. Delete it, and resume the run.") from None


def _is_json(line: str) -> bool:
    try:
        json.loads(line)
    except (ValueError, RecursionError):
        return False
    return True
