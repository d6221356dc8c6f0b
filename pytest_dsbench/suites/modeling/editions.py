"""What differs between the editions: the tasks that are split anew, and what results say of them.

``repairs.csv`` is model-labelled. ``tools/make_script_scores.py`` writes ``script_scores.csv``.
"""

import csv
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import Metric, Result, Verdict, one_line
from pytest_dsbench.suites.modeling.competitions import Competition

SPLIT_VERSION = 1
"""Raise it with any change of code that can alter a new split, its baseline or its prompt."""
SCRIPT_SCORES = Path(__file__).parent / "script_scores.csv"
_MESSAGE_ROOM = 340
"""A result's message is cut at its end, where the note on a known fault stands."""
_SAME_SCORE = 1e-9
"""The script does not beat itself by adding up its trees in another order."""


@dataclass(frozen=True)
class Repair:
    """The rule by which a task is split anew."""

    kind: str
    time: tuple[str, ...]
    """The columns that put the rows in order, the coarsest first. They hold numbers or ISO times."""
    series: tuple[str, ...]
    """The columns that tell one time series from another."""
    reason: str = field(repr=False)


@cache
def repairs() -> Mapping[str, Repair]:
    """By task."""
    return {
        row["name"]: Repair(row["kind"], _names(row["time"]), _names(row["series"]), row["reason"])
        for row in _rows(Path(__file__).parent / "repairs.csv")
    }


def verified_identity() -> str:
    return f"verified v{SPLIT_VERSION}-{sha256(ascii(repairs()).encode()).hexdigest()[:12]}"


@cache
def script_scores(edition: str) -> Mapping[str, float]:
    """The raw scores of ``agents/baseline.py``, for the tasks on which it has been measured."""
    return {row["name"]: float(row[edition]) for row in _rows(SCRIPT_SCORES)}


def with_repair(verdict: Verdict, repair: Repair) -> Verdict:
    return replace(verdict, details={**verdict.details, "repair": repair.kind, "repair_reason": repair.reason})


def with_known_fault(verdict: Verdict, repair: Repair) -> Verdict:
    """A pass has the detail too, since this fault makes a task too easy."""
    message = verdict.message
    if not verdict.reward:
        message = f"{one_line(message, _MESSAGE_ROOM)} (This task has a known fault.)"
    return replace(verdict, message=message, details={**verdict.details, "known_fault": repair.reason})


def with_script_score(verdict: Verdict, competition: Competition, script_score: float) -> Verdict:
    """An answer without a score does not beat the script."""
    beats = False
    if "raw_score" in verdict.details:
        gain = float(verdict.details["raw_score"]) - script_score
        if competition.best < competition.baseline:
            gain = -gain
        beats = gain > _SAME_SCORE * abs(script_score)
    return replace(verdict, details={**verdict.details, "script_score": script_score, "beats_script": beats})


def script_figures(results: Sequence[Result]) -> Iterator[Metric]:
    compared = [result for result in results if "beats_script" in result.details]
    if not compared:
        return
    wins, tasks = sum(bool(result.details["beats_script"]) for result in compared), {r.task for r in compared}
    share = wins / len(compared)
    unit = "tasks" if len(compared) == len(tasks) else f"tries on {len(tasks)} tasks"
    text = f"{wins} of the {len(compared)} {unit} where its score is known ({share:.2%})"
    yield Metric("beats_script", "better than a script without a language model", share, text)


def _rows(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def _names(cell: str) -> tuple[str, ...]:
    return tuple(cell.split("|")) if cell else ()
