"""Ranks many runs on one suite, and tests which of them really differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from statistics import fmean
from sys import intern
from typing import TYPE_CHECKING, Any, NamedTuple

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Result
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.reports.causes import faults_of
from pytest_dsbench.reports.comparison import FEWEST_TO_TELL, two_sided, verdict
from pytest_dsbench.reports.scores import caveats
from pytest_dsbench.reports.statistics import Interval, score_interval, sign_flip_test
from pytest_dsbench.store.folder import StoredRun

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

Json = dict[str, Any]
_UNANSWERED = {Status.NO_ANSWER, Status.TRUNCATED, Status.TURN_LIMIT, Status.TOKEN_LIMIT, Status.CONTEXT_LIMIT}


class Tries(NamedTuple):
    """Columns, with a row for each result."""

    tasks: Sequence[str]
    groups: Sequence[str]
    epochs: Sequence[int]
    statuses: Sequence[Status]
    rewards: Sequence[float | None]
    messages: Sequence[str]
    faults: Sequence[Json | None]


@dataclass(frozen=True)
class Entry:
    """One run's part in one suite. It keeps little of each result, so that hundreds fit in memory."""

    run: str
    """The name under which its reader knows the run."""
    agent: str
    started: str
    suite: str
    data: str
    origin: str
    variant: str
    """As ``RunInfo.variant`` gives it."""
    grader: str
    workbooks: str
    caveats: Sequence[str]
    is_complete: bool
    tries: Tries
    score: float | None
    cost: float | None
    seconds: float
    selected: int
    """The number of its items, with or without a result."""

    @property
    def board(self) -> str:
        """Names the runs that may be ranked and tested together."""
        return f"{self.data}, {self.variant}" if self.variant else self.data

    # These wait until a page needs them: the first one shows a single suite.

    @cached_property
    def interval(self) -> Interval | None:
        graded = self._graded(self.tries.groups)
        return score_interval(graded) if graded else None

    @cached_property
    def rewards(self) -> Mapping[str, float]:
        """The mean of each task that has a grade."""
        graded = self._graded(self.tries.tasks)
        if len(once := dict(graded)) == len(graded):
            return once
        epochs = defaultdict(list)
        for task, reward in graded:
            epochs[task].append(reward)
        return {task: sum(rewards) / len(rewards) for task, rewards in epochs.items()}

    @cached_property
    def groups(self) -> Mapping[str, str]:
        return dict(zip(self.tries.tasks, self.tries.groups, strict=True))

    @cached_property
    def group_numbers(self) -> "NDArray[np.intp]":
        """In the order of ``rewards``."""
        return _numbered(map(self.groups.__getitem__, self.rewards))

    def _graded(self, labels: Sequence[str]) -> list[tuple[str, float]]:
        return [(label, reward) for label, reward in zip(labels, self.tries.rewards, strict=True) if reward is not None]


def entries_of(run: StoredRun, name: str) -> list[Entry]:
    suites: dict[str, list[Result]] = {suite: [] for suite, part in run.info.suites.items() if part.items}
    for result in run.results:
        suites[result.suite].append(result)
    return [_entry(run, name, suite, results) for suite, results in suites.items()]


def by_data(entries: Iterable[Entry]) -> list[list[Entry]]:
    """Runs on other data, tests or editions share no task, though they may share ids. The official ones come first."""
    parts = defaultdict(list)
    for entry in entries:
        parts[entry.board].append(entry)
    return sorted(parts.values(), key=lambda p: (p[0].origin != "benchmark", bool(p[0].variant), -len(p), p[0].board))


def heading(entry: Entry) -> Json:
    """What all runs of one part of ``by_data`` have in common."""
    return {"board": entry.board, "data": entry.data, "origin": entry.origin, "variant": entry.variant}


def leaderboard(entries: Sequence[Entry]) -> Json:
    """For one part of ``by_data``, best first.

    Only scores that mean the same get a rank: those of complete runs on the same tasks with the same grader. The
    other runs follow, with ``marks`` that say why. Every test is on the tasks that its two runs have both graded.
    """
    order = sorted(entries, key=lambda entry: (entry.score is None, -(entry.score or 0), entry.run))
    standard = _standard(entries)
    ranked = [entry for entry in order if standard and entry.is_complete and _is_like(entry, standard)]
    names, scores = {entry.run for entry in ranked}, [entry.score or 0 for entry in ranked]
    others = [entry for entry in order if entry.run not in names]
    leader, first = (ranked or others)[0], entries[0]
    rows = []
    for part in (ranked, others):
        for entry, following in zip(part, [*part[1:], None], strict=False):
            ahead = sum(score > (entry.score or 0) + 1e-12 for score in scores)
            rows.append(
                {
                    **_figures(entry),
                    "rank": ahead + 1 if part is ranked else None,
                    "marks": _marks(entry, standard),
                    "gaps": _gaps(entry),
                    "next": _test(entry, following) if following else None,
                    "leader": _test(entry, leader) if entry is not leader else None,
                }
            )
    suite = SUITES.get(first.suite) if first.origin == "benchmark" and not first.variant else None
    published = dict(suite.published) if suite else {}
    tasks = len(standard.rewards) if standard else 0
    return {"suite": first.suite, **heading(first), "ranked_tasks": tasks, "rows": rows, "published": published}


def _entry(run: StoredRun, name: str, suite: str, results: Sequence[Result]) -> Entry:
    info, selection = run.info, run.info.suites[suite]
    tries = Tries(
        [intern(result.task) for result in results],  # All runs then share the names.
        [intern(result.group or result.task) for result in results],
        [result.epoch for result in results],
        [result.status for result in results],
        [result.reward for result in results],
        [result.message for result in results],
        [faults_of(result).get("faults") if result.details else None for result in results],
    )
    rewards = [reward for reward in tries.rewards if reward is not None]
    ungraded = len(selection.items) - len(rewards)
    costs = [result.usage.cost for result in results if result.usage]
    return Entry(
        run=name,
        agent=info.agent,
        started=info.started,
        suite=suite,
        data=info.fingerprint.get(f"{suite}.data", ""),
        origin=selection.origin,
        variant=info.variant(suite),
        grader=" ".join(filter(None, (info.fingerprint.get(f"{suite}.{part}") for part in ("grader", "strict")))),
        workbooks=info.workbooks(suite),
        caveats=caveats(selection, ungraded),
        is_complete=not ungraded,
        tries=tries,
        score=fmean(rewards) if rewards else None,
        cost=sum(filter(None, costs)) if costs and None not in costs else None,
        seconds=sum(result.agent_seconds + result.model_seconds for result in results),
        selected=len(selection.items),
    )


def _standard(entries: Sequence[Entry]) -> Entry | None:
    """The complete run that others must be like: one with the most tasks, then the most peers, then the latest."""
    complete = [(e, (e.grader, e.workbooks, frozenset(e.rewards))) for e in entries if e.is_complete]
    peers = Counter(kind for _, kind in complete)
    best = max(complete, key=lambda pair: (len(pair[0].rewards), peers[pair[1]], pair[0].started), default=None)
    return best[0] if best else None


def _is_like(entry: Entry, standard: Entry) -> bool:
    same_setup = (entry.grader, entry.workbooks) == (standard.grader, standard.workbooks)
    return same_setup and entry.rewards.keys() == standard.rewards.keys()


def _marks(entry: Entry, standard: Entry | None) -> list[str]:
    marks = list(entry.caveats)
    if standard and entry.grader != standard.grader:
        marks.append(f"other grader: {entry.grader}, not {standard.grader}")
    if standard and entry.workbooks != standard.workbooks:
        marks.append(f"other workbooks: {entry.workbooks}, not {standard.workbooks}")
    if standard and entry.is_complete and not entry.rewards.keys() <= standard.rewards.keys():
        shared = len(entry.rewards.keys() & standard.rewards.keys())
        marks.append(f"other tasks: {shared} of the ranked runs' {len(standard.rewards)}")
    return marks


def _gaps(entry: Entry) -> list[Json]:
    """Why tries have no answer or no grade: each such status, with its count and its most common message."""
    statuses, gaps = entry.tries.statuses, []
    for status, number in Counter(statuses).most_common():
        if status in _UNANSWERED or status.outcome == "error":
            messages = Counter(text for own, text in zip(statuses, entry.tries.messages, strict=True) if own is status)
            message = messages.most_common(1)[0][0]
            gaps.append({"status": status.value, "outcome": status.outcome, "count": number, "message": message})
    if missing := entry.selected - len(statuses):
        message = "the run has not reached them"
        gaps.append({"status": "unfinished", "outcome": "unfinished", "count": missing, "message": message})
    return gaps


def _figures(entry: Entry) -> Json:
    return {
        "run": entry.run,
        "agent": entry.agent,
        "started": entry.started,
        "score": entry.score,
        "interval": entry.interval,
        "results": len(entry.tries.tasks),
        "selected": entry.selected,
        "cost": entry.cost,
        "seconds": entry.seconds,
    }


def _test(entry: Entry, other: Entry) -> Json | None:
    import numpy as np

    ours, theirs = entry.rewards, other.rewards
    if (shared := list(ours)) != list(theirs):
        shared = [task for task in ours if task in theirs]
        ours, theirs = ({task: rewards[task] for task in shared} for rewards in (ours, theirs))
    if not shared:
        return None
    before, after = (np.fromiter(rewards.values(), float) for rewards in (theirs, ours))
    groups = entry.group_numbers if ours is entry.rewards else _numbered(entry.groups[task] for task in shared)
    changes = after - before
    if groups.max() + 1 >= FEWEST_TO_TELL:  # As in ``paired_test``, which takes too long for hundreds of pairs.
        changes = np.bincount(groups, changes)
    p_value = two_sided(*sign_flip_test(list(enumerate(changes[changes != 0].tolist()))))
    difference = fmean(ours.values()) - fmean(theirs.values())
    found = verdict(difference, p_value)
    return {"run": other.run, "tasks": len(shared), "difference": difference, "p": p_value, "verdict": found}


def _numbered(names: Iterable[str]) -> "NDArray[np.intp]":
    """Equal names get equal numbers, from 0 up."""
    import numpy as np

    numbers: dict[str, int] = defaultdict(count().__next__)
    return np.fromiter(map(numbers.__getitem__, names), np.intp)
