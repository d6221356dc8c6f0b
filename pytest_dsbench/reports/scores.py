"""Adds results up. Suites are never pooled."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean

from pytest_dsbench.core.records import PART, Metric, Result
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.reports.statistics import Interval, pass_at_k, score_interval
from pytest_dsbench.store.folder import Selection, StoredRun

_MOST_PARTS = 20
_NOT_THE_BENCHMARK = {
    "starter": "starter set: not the benchmark's score",
    "custom": "custom data: not the benchmark's score",
}


@dataclass(frozen=True)
class Counts:
    passed: int
    failed: int
    errors: int
    score: float | None
    """The mean reward of the graded tasks. An error is no wrong answer, so it is left out."""
    interval: Interval | None

    @classmethod
    def of(cls, results: Sequence[Result]) -> "Counts":
        outcomes: Counter[str] = Counter()
        for status, count in Counter(result.status for result in results).items():
            outcomes[status.outcome] += count
        rewards = [(result.group or result.task, result.reward) for result in results if result.reward is not None]
        score, interval = (fmean(r for _, r in rewards), score_interval(rewards)) if rewards else (None, None)
        return cls(outcomes["pass"], outcomes["failure"], outcomes["error"], score, interval)


@dataclass(frozen=True)
class SuiteScore:
    name: str
    selection: Selection
    total: Counts
    breakdowns: Mapping[str, Mapping[str, Counts]]
    statuses: Mapping[str, int]
    """How many tasks did not pass, by cause."""
    figures: Sequence[Metric]
    published: Mapping[str, float]
    edition: str = ""
    """Its name, if it is not the official one."""

    @property
    def ungraded(self) -> int:
        return len(self.selection.items) - self.total.passed - self.total.failed

    @property
    def caveats(self) -> list[str]:
        notes = caveats(self.selection, self.ungraded)
        return [f"{self.edition} edition", *notes] if self.edition else notes


def caveats(selection: Selection, ungraded: int) -> list[str]:
    """What must be said wherever a score is."""
    notes = [_NOT_THE_BENCHMARK[selection.origin]] if selection.origin in _NOT_THE_BENCHMARK else []
    if (selected := len(selection.tasks)) < selection.available:
        notes.append(f"partial: {selected} of {selection.available} tasks selected")
    if ungraded:
        unit = "tasks" if selection.epochs == 1 else "tries"
        notes.append(f"incomplete: {ungraded} of {len(selection.items)} {unit} have no grade")
    return notes


def suite_scores(run: StoredRun) -> list[SuiteScore]:
    scores = []
    for name, selection in run.info.suites.items():
        if not selection.items:  # Only other shards have tasks of this suite.
            continue
        own = [result for result in run.results if result.suite == name]
        graded = [result for result in own if result.reward is not None]
        statuses = dict(Counter(r.status.value for r in own if r.status.outcome != "pass").most_common())
        suite = SUITES.get(name)  # The run may have a suite that is not installed here.
        breakdowns = {tag: parts for tag in (suite.breakdowns_for(own) if suite else ()) if (parts := _split(own, tag))}
        figures = [*(suite.metrics(graded) if suite else ()), *_parts(graded), *_pass_at_k(graded, selection.epochs)]
        published = suite.published if suite and not run.info.variant(name) else {}
        edition = run.info.fingerprint.get(f"{name}.edition", "").partition(" ")[0]
        scores.append(SuiteScore(name, selection, Counts.of(own), breakdowns, statuses, figures, published, edition))
    return scores


def by_task(results: Sequence[Result]) -> dict[str, list[Result]]:
    """Each task's epochs."""
    tasks = defaultdict(list)
    for result in results:
        tasks[result.task].append(result)
    return tasks


def percent(score: float | None) -> str:
    return "-" if score is None else f"{score:.1%}"


def span(interval: Interval | None) -> str:
    return f"{percent(interval[0])} to {percent(interval[1])}" if interval else "-"


def _parts(graded: Sequence[Result]) -> Iterator[Metric]:
    """The mean of each of the most common named parts, over the results that have it."""
    values = defaultdict(list)
    for result in graded:
        for key, value in result.details.items():
            if key.startswith(PART) and not isinstance(value, str):
                values[key].append(value)
    for key in sorted(values, key=lambda key: -len(values[key]))[:_MOST_PARTS]:
        mean = fmean(values[key])
        text = f"{percent(mean)}, in the {len(values[key]):,} of {len(graded):,} results that have it"
        yield Metric(key, f"part {key.removeprefix(PART)}", mean, text)


def _pass_at_k(graded: Sequence[Result], epochs: int) -> Iterator[Metric]:
    tasks = [
        (tries[0].group or task, len(tries), sum(result.status.outcome == "pass" for result in tries))
        for task, tries in by_task(graded).items()
    ]
    for k in range(1, epochs + 1) if epochs > 1 else ():
        if k > 10 and k % 10 and k != epochs:
            continue
        if values := [(group, pass_at_k(tries, passes, k)) for group, tries, passes in tasks if tries >= k]:
            value = fmean(value for _, value in values)
            short = f", over the {len(values)} tasks with {k} graded tries" if len(values) < len(tasks) else ""
            yield Metric(f"pass@{k}", f"pass@{k}", value, f"{percent(value)} ({span(score_interval(values))}){short}")


def _split(results: Sequence[Result], tag: str) -> dict[str, Counts]:
    parts = defaultdict(list)
    for result in results:
        if tag in result.tags:
            parts[result.tags[tag]].append(result)
    return {value: Counts.of(part) for value, part in parts.items()}
