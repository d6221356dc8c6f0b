"""Reads a run folder, also one that a killed run left behind. ``docs/formats.md`` describes it."""

import json
import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from itertools import filterfalse
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from pytest_dsbench.core.errors import DataError, Status
from pytest_dsbench.core.records import Attempt, Result, Step, Submission, Usage, Verdict
from pytest_dsbench.store.data import MAX_TEXT_BYTES, read_text
from pytest_dsbench.store.outputs import read_stored
from pytest_dsbench.util.files import write_whole
from pytest_dsbench.util.secrets import hide_keys, unmask_answer

FORMAT = 1
SUBMISSION_FILES = {str: "submission.txt", bytes: "submission.csv"}
PICTURE_FILE = "picture.png"
STEPS_FILE = "steps.jsonl"
_ONE_FOLDER = re.compile(r"(?!\.\.?$)[^/\\\0]+")
_MALFORMED = (ValueError, TypeError, KeyError, AttributeError, RecursionError)
_ERRORS = frozenset(status for status in Status if status.outcome == "error")
_STILL_MASKED = (
    "part of the stored answer is masked, because a variable or the agent file held it as a possible key. "
    "To grade it again, set any variable to that text"
)
_Record = TypeVar("_Record")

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
        return {split_item(item)[0] if "@" in item else item for item in self.items}

    @property
    def epochs(self) -> int:
        return max((split_item(item)[1] for item in self.items), default=1)


@dataclass(frozen=True)
class GateOutcome:
    suite: str
    passed: bool
    message: str


@dataclass(frozen=True)
class FirstRun:
    """The run whose episodes another has graded again. It paid for them, and the other only repeats their usage."""

    started: str
    fingerprint: Mapping[str, str]
    items: int
    lost_cost: float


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
    """How the agent was configured, without secrets. It explains a difference, and decides no resume."""
    first_run: FirstRun | None = None

    @property
    def items(self) -> list[Key]:
        return [(suite, item) for suite, selection in self.suites.items() for item in selection.items]

    @property
    def is_routed(self) -> bool:
        """Whether the model's name stands for a choice of others, so that its replies may name any of them."""
        return bool(re.search("auto|router", str(self.agent_settings.get("model", "")), re.IGNORECASE))

    def workbooks(self, suite: str) -> str:
        """How the agent was given this suite's workbooks, if it has any. A replay keeps the mode of its original."""
        key = f"{suite}.workbooks"
        return str(self.agent_settings.get(key) or self.fingerprint.get(key, ""))

    def save(self, folder: Path) -> None:
        # Only keys: a value that just may be a secret can be a task's id, which a resume must find here.
        write_whole(folder / "run.json", hide_keys(json.dumps(asdict(self), indent=1)).encode())


@dataclass(frozen=True)
class StoredRun:
    """What a run folder holds."""

    folder: Path
    info: RunInfo
    results: Sequence[Result]
    """The latest of each item that has one, in the order of the selection."""
    spent: float = 0.0
    """The sum of ``spend.jsonl``, which also knows of episodes that were cut off."""
    estimated: float = 0.0
    """The part of that which is an estimate, for replies that broke off before they told their usage."""

    @property
    def lost_cost(self) -> float:
        """What was paid for replies that belong to no result."""
        first = self.info.first_run
        paid_here = [result.judge_usage for result in self.results]
        if not first:
            paid_here += [result.usage for result in self.results]
        lost = max(0.0, round(self.spent - sum(usage.cost or 0.0 for usage in paid_here if usage), 8))
        return lost + first.lost_cost if first and len(self.info.items) >= first.items else lost

    @property
    def usage(self) -> Usage | None:
        lost = Usage(0, 0, 0, 0, self.lost_cost) if self.lost_cost else None
        return total_usage([lost, *(result.usage for result in self.results)])

    @property
    def judge_usage(self) -> Usage | None:
        return total_usage(result.judge_usage for result in self.results)


class _Spend(msgspec.Struct, gc=False):
    cost: float
    estimated: bool = False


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


def read_run(folder: Path) -> StoredRun:
    info = _read_info(folder)
    latest: dict[str, dict[str, Result | None]] = {name: dict.fromkeys(s.items) for name, s in info.suites.items()}

    def add(results: Iterable[Result]) -> None:
        for result in results:
            reward, status = result.reward, result.status
            if (reward is None) != (status in _ERRORS) or not 0 <= (reward or 0) <= 1:
                raise ValueError(f"the reward {reward} does not go with the status {status}")
            name = result.task if result.epoch == 1 else result.name
            if name not in latest.get(result.suite, ()):
                raise ValueError(f"run.json does not list {name}")
            latest[result.suite][name] = result

    spends: list[_Spend] = []
    _read_lines(folder / "results.jsonl", Result, add, "this is not a result of this run")
    _read_lines(folder / "spend.jsonl", _Spend, spends.extend, "this line has no cost")
    results = [result for own in latest.values() for result in own.values() if result]
    estimated = math.fsum(spend.cost for spend in spends if spend.estimated)
    return StoredRun(folder, info, results, math.fsum(spend.cost for spend in spends), estimated)


def task_folder(folder: Path, key: Key) -> Path:
    return folder.joinpath("tasks", *key)


def read_episode(folder: Path, key: Key) -> dict[str, Any] | None:
    """An item's ``episode.json``, unless it is missing or damaged."""
    try:
        record = json.loads((task_folder(folder, key) / "episode.json").read_bytes())
    except (OSError, ValueError):
        return None
    return record if isinstance(record, dict) else None


def read_attempt(folder: Path, key: Key, *, unmasked: bool = False) -> Attempt | None:
    """An item's last episode, unless part of it is missing or damaged. Grading needs its answer ``unmasked``."""
    if (record := read_episode(folder, key)) is None:
        return None
    submission = verdict = None
    try:
        if stored := record["submission"]:
            is_text = stored["file"] == SUBMISSION_FILES[str]
            data = (task_folder(folder, key) / SUBMISSION_FILES[str if is_text else bytes]).read_bytes()
            given = unmask_answer(data, stored.get("masked", ())) if unmasked else data
            files = read_stored(task_folder(folder, key), stored.get("files", ()), unmasked=unmasked)
            if given is None or files is None:
                verdict = Verdict(Status.DATA_ERROR, _STILL_MASKED, reward=None)
            else:
                content = given.decode(errors="surrogatepass") if is_text else given
                submission = Submission(content, stored["is_reply"], files)
        else:
            ending = record["verdict"]
            verdict = Verdict(Status(ending["status"]), ending["message"], ending["reward"], ending["details"])
        usage = _checked(record["usage"], Usage) if record["usage"] else None
        turns, seconds, details = record["turns"], record["seconds"], dict(record.get("details", {}))
        waited = record.get("model_seconds", 0.0)
        return Attempt(submission, verdict, record["transcript"], usage, turns, seconds, details, model_seconds=waited)
    except (OSError, *_MALFORMED):
        return None


def read_steps(folder: Path, key: Key) -> list[Step]:
    """The journal of an item's unfinished episode, up to where a kill has cut it off."""
    steps: list[Step] = []
    with suppress(OSError, *_MALFORMED):
        for line in (task_folder(folder, key) / STEPS_FILE).read_bytes().splitlines():
            step = json.loads(line)
            if step["kind"] == "masked":  # If that cannot be undone, the journal ends here.
                step = json.loads(unmask_answer(step["json"].encode(), step["masked"]) or b"")
            if step["kind"] == "dead_end":
                return []
            steps.append(step)
    return steps


def paid_for(steps: Iterable[Step]) -> float:
    return math.fsum(step["reply"]["usage"]["cost"] or 0.0 for step in steps if step["kind"] == "reply")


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
        info = _checked(record, RunInfo)
        for name, part in info.suites.items():
            for odd in filterfalse(_ONE_FOLDER.fullmatch, (name, *part.items, *(part.planned or ()))):
                raise ValueError(f"{odd!r} cannot name a task")
    except _MALFORMED as problem:
        raise DataError(f"{path} is damaged: {_cause(problem)}") from None
    return info


def _checked(record: object, kind: type[_Record]) -> _Record:
    """It checks types, and ignores the fields that a later release adds."""
    return msgspec.convert(record, kind, strict=False)


def _cause(problem: Exception) -> str:
    return f"it has no field {problem}" if isinstance(problem, KeyError) else str(problem).replace("`$.", "`")


def _read_lines(path: Path, kind: type[_Record], take: Callable[[list[_Record]], None], complaint: str) -> None:
    """A killed run can leave half a line, but only as the last one."""
    if not path.exists():
        return
    with suppress(OSError, ValueError, RecursionError):
        if path.stat().st_size <= MAX_TEXT_BYTES:
            take(msgspec.json.Decoder(kind, strict=False).decode_lines(path.read_bytes()))
            return
    # Line by line, to name the place, and for what strict JSON lacks: other encodings, NaN, half a surrogate pair.
    lines = read_text(path).rstrip().split("\n")
    for number, line in enumerate(lines, 1):
        try:
            record = json.loads(line)
        except (ValueError, RecursionError):
            if line.strip() and number < len(lines):
                raise DataError(f"{path}:{number}: this line is damaged. Delete it, and resume the run.") from None
            continue
        try:
            take([_checked(record, kind)])
        except ValueError as problem:
            raise DataError(f"{path}:{number}: {complaint}: {_cause(problem)}") from None
