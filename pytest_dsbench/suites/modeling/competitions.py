"""What is known of a modeling task, and the table of the benchmark's 74."""

import csv
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path

from pytest_dsbench.extend import Declarations, Task

SUITE = "modeling"
_ROUNDING = 1e-12
"""A reward this close to 0 or 1 is that number: a uniform guess must not beat its own baseline."""

# The benchmark's scorers take the first of these columns that a submission has.
_COLUMN_NAMES = {"playground-series-s3e10": ("Strength", "Class"), "playground-series-s3e16": ("Age", "yield")}


@dataclass(frozen=True)
class Competition:
    """How a task is scored."""

    name: str
    metric: str
    id_column: str
    targets: tuple[str, ...]
    baseline: float
    best: float
    variant: str = ""
    """Which of ``metrics.VARIANTS`` applies, if any."""
    accepted_names: tuple[str, ...] = ()
    """The names that a single target may have in a submission, by priority."""
    answers_crc: str = ""
    """The CRC-32 of the published answer file without carriage returns, where it is known."""
    folder: Path | None = None
    """Where a user's own task is."""
    description: str = field(default="", repr=False)
    """A user's own task's text. The benchmark's texts are downloaded."""
    declared: Declarations = field(default_factory=Declarations, repr=False)
    """A user's own task's packages, tags and limits."""

    @property
    def task(self) -> Task:
        return self.declared.tagged(Task(SUITE, self.name, {"metric": self.metric}))

    def reward(self, score: float) -> float:
        """The share of the way from the baseline to the best score, in either direction."""
        share = (score - self.baseline) / (self.best - self.baseline)
        return 0.0 if share < _ROUNDING else 1.0 if share > 1 - _ROUNDING else share


@cache
def benchmark() -> Mapping[str, Competition]:
    with (Path(__file__).parent / "tasks.csv").open(encoding="utf-8", newline="") as file:
        return {
            row["name"]: Competition(
                name=row["name"],
                metric=row["metric"],
                id_column=row["id"],
                targets=_targets(row["targets"]),
                baseline=float(row["baseline"]),
                best=float(row["best"]),
                variant=row["variant"],
                accepted_names=_COLUMN_NAMES.get(row["name"], ()),
                answers_crc=row["answers_crc"],
            )
            for row in csv.DictReader(file)
        }


def _targets(cell: str) -> tuple[str, ...]:
    """``a|b`` is two columns, and ``start_0..624`` is 625."""
    if run := re.fullmatch(r"(\D+)0\.\.(\d+)", cell):
        return tuple(f"{run[1]}{number}" for number in range(int(run[2]) + 1))
    return tuple(cell.split("|"))
