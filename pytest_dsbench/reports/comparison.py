"""Two runs side by side, on the tasks that both have graded."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from statistics import fmean
from typing import NamedTuple

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Result
from pytest_dsbench.reports.scores import by_task
from pytest_dsbench.reports.statistics import Interval, difference_interval, sign_flip_test
from pytest_dsbench.store.folder import RunInfo, StoredRun, differences

FALSE_ALARM_RATE = 0.05
OFFICIAL = "the official edition and tests"
FEWEST_TO_TELL = 5
"""With fewer units, even a drop in all of them is more likely than the false alarm rate."""

Tries = Mapping[str, Sequence[Result]]
"""Each task's graded epochs."""


class Pair(NamedTuple):
    """One task's mean reward in each run."""

    task: str
    group: str
    before: float
    after: float


@dataclass(frozen=True)
class Comparison:
    suite: str
    pairs: Sequence[Pair]
    before: float
    after: float
    p_worse: float
    p_better: float

    @classmethod
    def of(cls, suite: str, pairs: Sequence[Pair]) -> "Comparison":
        _, groups, before, after = zip(*pairs, strict=True)
        return cls(suite, pairs, fmean(before), fmean(after), *paired_test(groups, before, after))

    @cached_property
    def interval(self) -> Interval:
        """Of ``after - before``."""
        return difference_interval([(pair.group, pair.after - pair.before) for pair in self.pairs])

    @property
    def p_value(self) -> float:
        return two_sided(self.p_worse, self.p_better)

    @property
    def is_worse(self) -> bool:
        return self.p_worse <= FALSE_ALARM_RATE

    @property
    def change(self) -> str:
        return change_text(self.after - self.before, self.interval)

    @property
    def reading(self) -> str:
        return reading(self.p_worse, self.p_better, len(self.pairs))


def paired_test(groups: Sequence[str], before: Sequence[float], after: Sequence[float]) -> tuple[float, float]:
    """The one-sided p-values of a drop and of a rise. With too few groups, each task counts alone."""
    units = groups if len(set(groups)) >= FEWEST_TO_TELL else range(len(groups))
    return sign_flip_test(
        [(unit, new - old) for unit, old, new in zip(units, before, after, strict=True) if new != old]
    )


def two_sided(p_worse: float, p_better: float) -> float:
    """For a reader who had no direction in mind. A gate looks only for a drop."""
    return min(1.0, 2 * min(p_worse, p_better))


def verdict(difference: float, p_value: float, words: tuple[str, str] = ("worse", "better")) -> str:
    return words[difference > 0] if p_value <= FALSE_ALARM_RATE else "not distinguishable"


def change_text(difference: float, interval: Interval) -> str:
    low, high = (f"{100 * end:+.1f}" for end in interval)
    return f"{100 * difference:+.1f} points (95% interval {low} to {high})"


def reading(p_worse: float, p_better: float, tasks: int) -> str:
    """By a gate's one-sided test."""
    if p_worse <= FALSE_ALARM_RATE:
        return f"worse beyond noise ({p_text(p_worse)})"
    if p_better <= FALSE_ALARM_RATE:
        return f"better beyond noise ({p_text(p_better)})"
    if tasks < FEWEST_TO_TELL:
        return "too few tasks to tell a change from noise"
    return f"within noise ({p_text(min(p_worse, p_better))})"


def compare(before: StoredRun, after: StoredRun, *suites: str) -> list[Comparison]:
    comparisons = []
    for suite in suites:
        if pairs := paired(graded_tasks(before, suite), graded_tasks(after, suite), mean_reward):
            comparisons.append(Comparison.of(suite, pairs))
    return comparisons


def graded_tasks(run: StoredRun, suite: str) -> Tries:
    return by_task([result for result in run.results if result.suite == suite and result.reward is not None])


def paired(old: Tries, new: Tries, measure: Callable[[Sequence[Result]], float]) -> list[Pair]:
    return [
        Pair(task, tries[0].group or task, measure(old[task]), measure(tries))
        for task, tries in new.items()
        if task in old
    ]


def mean_reward(tries: Sequence[Result]) -> float:
    return sum(result.reward or 0.0 for result in tries) / len(tries)


def p_text(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def check_comparable(before: RunInfo, after: RunInfo, here: str, there: str) -> list[str]:
    """Refuse runs on other data, tests or editions, whose scores mean other things. Gives the lesser differences."""
    shared = {"sandbox", "settings", *(before.suites.keys() & after.suites.keys())}
    old, new = (
        {key: value for key, value in info.fingerprint.items() if key.partition(".")[0] in shared}
        for info in (before, after)
    )
    if other_data := differences(_data(old), _data(new), here, there):
        raise SettingsError(f"The runs cannot be compared: {'; '.join(other_data)}.")
    for suite in sorted(before.suites.keys() & after.suites.keys()):
        if before.variant(suite) != after.variant(suite):
            ours, theirs = (info.variant(suite) or OFFICIAL for info in (before, after))
            raise SettingsError(f"The runs cannot be compared: {suite} has {ours} {here}, but {theirs} {there}.")
    return differences(old, new, here, there)


def _data(fingerprint: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in fingerprint.items() if key.endswith(".data")}
