"""Ranks many runs on one suite, and tests which of them really differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean
from typing import Any

from pytest_dsbench.core.records import Result
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.reports.comparison import paired_test, two_sided, verdict
from pytest_dsbench.reports.scores import Counts, caveats
from pytest_dsbench.store.folder import Run

Json = dict[str, Any]


@dataclass(frozen=True)
class Entry:
    """One run's part in one suite. It keeps no results, so that hundreds fit in memory."""

    run: str
    """The name under which its reader knows the run."""
    agent: str
    started: str
    suite: str
    data: str
    origin: str
    grader: str
    caveats: Sequence[str]
    is_complete: bool
    total: Counts
    rewards: Mapping[str, float]
    """The mean of each task that has a grade."""
    groups: Mapping[str, str]
    cost: float | None
    seconds: float


def entries_of(run: Run, name: str) -> list[Entry]:
    suites: dict[str, list[Result]] = {suite: [] for suite, part in run.info.suites.items() if part.items}
    for result in run.results:
        suites[result.suite].append(result)
    return [_entry(run, name, suite, results) for suite, results in suites.items()]


def by_data(entries: Iterable[Entry]) -> list[list[Entry]]:
    """On other data an id may name another task, so such runs share none. The benchmark's own data comes first."""
    parts = defaultdict(list)
    for entry in entries:
        parts[entry.data].append(entry)
    return sorted(parts.values(), key=lambda part: (part[0].origin != "benchmark", -len(part), part[0].data))


def leaderboard(entries: Sequence[Entry]) -> Json:
    """For runs on one suite and one data set, best first.

    Only scores that mean the same get a rank: those of complete runs on the same tasks with the same grader. The
    other runs follow, with ``marks`` that say why. Every test is on the tasks that its two runs have both graded.
    """
    order = sorted(entries, key=lambda entry: (entry.total.score is None, -(entry.total.score or 0), entry.run))
    standard = _standard(entries)
    ranked = [entry for entry in order if standard and entry.is_complete and _is_like(entry, standard)]
    names, scores = {entry.run for entry in ranked}, [entry.total.score or 0 for entry in ranked]
    others = [entry for entry in order if entry.run not in names]
    leader, first = (ranked or others)[0], entries[0]
    rows = []
    for part in (ranked, others):
        for entry, following in zip(part, [*part[1:], None], strict=False):
            ahead = sum(score > (entry.total.score or 0) + 1e-12 for score in scores)
            rows.append(
                {
                    **_figures(entry),
                    "rank": ahead + 1 if part is ranked else None,
                    "marks": _marks(entry, standard),
                    "next": _test(entry, following) if following else None,
                    "leader": _test(entry, leader) if entry is not leader else None,
                }
            )
    suite = SUITES.get(first.suite) if first.origin == "benchmark" else None
    published = dict(suite.published) if suite else {}
    return {"suite": first.suite, "data": first.data, "origin": first.origin, "rows": rows, "published": published}


def _entry(run: Run, name: str, suite: str, results: Sequence[Result]) -> Entry:
    info, selection, total = run.info, run.info.suites[suite], Counts.of(results)
    tries = defaultdict(list)
    for result in results:
        if result.reward is not None:
            tries[result.task].append(result.reward)
    ungraded = len(selection.items) - total.passed - total.failed
    costs = [result.usage.cost for result in results if result.usage]
    return Entry(
        run=name,
        agent=info.agent,
        started=info.started,
        suite=suite,
        data=info.fingerprint.get(f"{suite}.data", ""),
        origin=selection.origin,
        grader=info.fingerprint.get(f"{suite}.grader", ""),
        caveats=caveats(selection, ungraded),
        is_complete=not ungraded,
        total=total,
        rewards={task: sum(rewards) / len(rewards) for task, rewards in tries.items()},
        groups={result.task: result.group or result.task for result in results},
        cost=sum(filter(None, costs)) if costs and None not in costs else None,
        seconds=sum(result.agent_seconds for result in results),
    )


def _standard(entries: Sequence[Entry]) -> Entry | None:
    """The complete run that others must be like: one with the most tasks, then the most peers, then the latest."""
    complete = [(entry, (entry.grader, frozenset(entry.rewards))) for entry in entries if entry.is_complete]
    peers = Counter(kind for _, kind in complete)
    best = max(complete, key=lambda pair: (len(pair[0].rewards), peers[pair[1]], pair[0].started), default=None)
    return best[0] if best else None


def _is_like(entry: Entry, standard: Entry) -> bool:
    return entry.grader == standard.grader and entry.rewards.keys() == standard.rewards.keys()


def _marks(entry: Entry, standard: Entry | None) -> list[str]:
    marks = list(entry.caveats)
    if standard and entry.grader != standard.grader:
        marks.append(f"other grader: {entry.grader}, not {standard.grader}")
    if standard and entry.is_complete and not entry.rewards.keys() <= standard.rewards.keys():
        shared = len(entry.rewards.keys() & standard.rewards.keys())
        marks.append(f"other tasks: {shared} of the ranked runs' {len(standard.rewards)}")
    return marks


def _figures(entry: Entry) -> Json:
    total = entry.total
    return {
        "run": entry.run,
        "agent": entry.agent,
        "started": entry.started,
        "score": total.score,
        "interval": total.interval,
        "results": total.passed + total.failed + total.errors,
        "cost": entry.cost,
        "seconds": entry.seconds,
    }


def _test(entry: Entry, other: Entry) -> Json | None:
    shared = [task for task in entry.rewards if task in other.rewards]
    if not shared:
        return None
    before, after = ([rewards[task] for task in shared] for rewards in (other.rewards, entry.rewards))
    p_value = two_sided(*paired_test([entry.groups[task] for task in shared], before, after))
    difference = fmean(after) - fmean(before)
    found = verdict(difference, p_value)
    return {"run": other.run, "tasks": len(shared), "difference": difference, "p": p_value, "verdict": found}
