"""Two runs side by side, on the tasks that both have graded."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Result
from pytest_dsbench.reports.scores import by_task
from pytest_dsbench.reports.statistics import Interval, chance_of_drop, difference_interval
from pytest_dsbench.store.folder import Run, RunInfo, differences

FALSE_ALARM_RATE = 0.05
FEWEST_TO_TELL = 5
"""With fewer units, even a drop in all of them is more likely than the false alarm rate."""


@dataclass(frozen=True)
class Pair:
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
    interval: Interval
    """Of ``after - before``."""
    p_worse: float
    p_better: float

    @classmethod
    def of(cls, suite: str, pairs: Sequence[Pair]) -> "Comparison":
        changes = [(pair.group, pair.after - pair.before) for pair in pairs]
        tested = changes
        if len({pair.group for pair in pairs}) < FEWEST_TO_TELL:
            tested = [(pair.task, pair.after - pair.before) for pair in pairs]
        return cls(
            suite,
            pairs,
            fmean(pair.before for pair in pairs),
            fmean(pair.after for pair in pairs),
            difference_interval(changes),
            chance_of_drop(tested),
            chance_of_drop([(unit, -change) for unit, change in tested]),
        )

    @property
    def is_worse(self) -> bool:
        return self.p_worse <= FALSE_ALARM_RATE

    @property
    def change(self) -> str:
        low, high = (f"{100 * end:+.1f}" for end in self.interval)
        return f"{100 * (self.after - self.before):+.1f} points (95% interval {low} to {high})"

    @property
    def reading(self) -> str:
        if self.is_worse:
            return f"worse beyond noise ({_p(self.p_worse)})"
        if self.p_better <= FALSE_ALARM_RATE:
            return f"better beyond noise ({_p(self.p_better)})"
        if len(self.pairs) < FEWEST_TO_TELL:
            return "too few tasks to tell a change from noise"
        return f"within noise ({_p(min(self.p_worse, self.p_better))})"


def compare(before: Run, after: Run, *suites: str) -> list[Comparison]:
    comparisons = []
    for suite in suites:
        old, new = _graded(before, suite), _graded(after, suite)
        pairs = [
            Pair(task, tries[0].group or task, _mean(old[task]), _mean(tries))
            for task, tries in new.items()
            if task in old
        ]
        if pairs:
            comparisons.append(Comparison.of(suite, pairs))
    return comparisons


def check_comparable(before: RunInfo, after: RunInfo, here: str, there: str) -> list[str]:
    """Refuse runs on other data, whose ids may name other tasks. Gives the lesser differences."""
    shared = {"sandbox", "settings", *(before.suites.keys() & after.suites.keys())}
    old, new = (
        {key: value for key, value in info.fingerprint.items() if key.partition(".")[0] in shared}
        for info in (before, after)
    )
    if other_data := differences(_data(old), _data(new), here, there):
        raise SettingsError(f"The runs cannot be compared: {'; '.join(other_data)}.")
    return differences(old, new, here, there)


def _data(fingerprint: Mapping[str, str]) -> dict[str, str]:
    return {key: value for key, value in fingerprint.items() if key.endswith(".data")}


def _graded(run: Run, suite: str) -> dict[str, list[Result]]:
    return by_task([result for result in run.results if result.suite == suite and result.reward is not None])


def _mean(tries: Sequence[Result]) -> float:
    return fmean(result.reward or 0.0 for result in tries)


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"
