"""Why two runs differ: in their set-up, and by kind of task, cause of failure and use of the model."""

import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import fields
from typing import Any

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Result, Usage
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.reports.comparison import (
    OFFICIAL,
    Comparison,
    Pair,
    Tries,
    graded_tasks,
    mean_reward,
    paired,
    verdict,
)
from pytest_dsbench.reports.scores import caveats
from pytest_dsbench.reports.statistics import holm
from pytest_dsbench.store.folder import RunInfo, StoredRun

Json = dict[str, Any]

_EXCEPTION = re.compile(r"\braised (?:\w+\.)*(\w+)")
_SELECTING = ("epochs", "sample", "seed", "shard")
_FAULTS = ("known_fault", "repair", "repair_reason")
_OF_EPISODES = ("turns", "agent_seconds", "model_seconds")
_MOST_EXCEPTIONS = 8
_MOST_NAMED = 5


def explain(before: StoredRun, after: StoredRun) -> Json:
    """As ``dsbench compare --json`` writes it, and ``docs/view.md`` describes it."""
    suites, skipped = [], {}
    for suite in {**after.info.suites, **before.info.suites}:
        data = [run.info.fingerprint.get(f"{suite}.data") for run in (before, after) if suite in run.info.suites]
        old, new = graded_tasks(before, suite), graded_tasks(after, suite)
        if len(set(data)) > 1:
            skipped[suite] = "the runs are on other data, where one id may name two tasks"
        elif len(data) > 1 and before.info.variant(suite) != after.info.variant(suite):
            variants = sorted(run.info.variant(suite) or OFFICIAL for run in (before, after))
            skipped[suite] = f"one run has {variants[0]} and the other {variants[1]}, so their scores mean other things"
        elif pairs := paired(old, new, mean_reward):
            suites.append(_suite(Comparison.of(suite, pairs), old, new) | _gaps(before, after, suite))
        else:
            skipped[suite] = "no task has a grade in both runs"
    return {"setup": _setup(before.info, after.info), "suites": suites, "skipped": skipped}


def _setup(before: RunInfo, after: RunInfo) -> list[Json]:
    suites = before.suites.keys() ^ after.suites.keys()
    with_agent = bool(before.agent_settings and after.agent_settings)
    old, new = (dict(_facts(info, with_agent=with_agent)) for info in (before, after))
    if bool(before.agent_settings) != bool(after.agent_settings):
        for facts, info in ((old, before), (new, after)):
            facts["agent's settings"] = "recorded" if info.agent_settings else "not recorded"
    rows = [
        {"name": name, "before": old.get(name), "after": new.get(name)}
        for name in {**old, **new}
        if old.get(name) != new.get(name) and name.partition(".")[0] not in suites
    ]
    return [*rows, *_selections(before, after)]


def _selections(before: RunInfo, after: RunInfo) -> Iterator[Json]:
    """From the tasks themselves, whether ``-k``, ``-m``, node ids or a sample chose them."""
    for suite in {**before.suites, **after.suites}:
        old, new = (info.suites[suite].tasks if suite in info.suites else set() for info in (before, after))
        if old != new:
            yield {"name": f"{suite}.selection", "before": _selection(old, new), "after": _selection(new, old)}


def _selection(tasks: set[str], others: set[str]) -> str:
    text = f"{len(tasks):,} {'task' if len(tasks) == 1 else 'tasks'}"
    if own := sorted(tasks - others):
        more = f" and {len(own) - _MOST_NAMED:,} more" if len(own) > _MOST_NAMED else ""
        text += f" (only here: {', '.join(own[:_MOST_NAMED])}{more})"
    return text


def _facts(info: RunInfo, *, with_agent: bool) -> Iterator[tuple[str, str]]:
    yield "agent", info.agent
    yield from flattened("agent", info.agent_settings if with_agent else {})
    yield from info.fingerprint.items()
    yield from ((f"settings.{name}", str(info.settings[name])) for name in _SELECTING if info.settings.get(name))
    yield "version", info.version


def flattened(prefix: str, settings: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Each value that is set, after its dotted name."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            yield from flattened(f"{prefix}.{name}", value)
        elif value is not None:
            yield f"{prefix}.{name}", value if isinstance(value, str) else json.dumps(value)


def _suite(whole: Comparison, old: Tries, new: Tries) -> Json:
    suite, shared = SUITES.get(whole.suite), [pair.task for pair in whole.pairs]
    old, new = ({task: tries[task] for task in shared} for tries in (old, new))
    tags = suite.breakdowns_for([tries[0] for tries in new.values()]) if suite else ()
    exceptions = _causes(whole.suite, old, new, exception_of)[:_MOST_EXCEPTIONS]
    return {
        "suite": whole.suite,
        **_change(whole, whole.p_value),
        "p_worse": whole.p_worse,
        "p_better": whole.p_better,
        "breakdowns": {tag: rows for tag in tags if (rows := _slices(whole, new, tag))},
        "causes": _causes(whole.suite, old, new, lambda r: None if r.status is Status.PASSED else r.status.value),
        "exceptions": exceptions,
        "usage": list(_usage(old, new)),
        "flips": [_flip(pair, old, new) for pair in whole.pairs if abs(pair.after - pair.before) > 1e-12],
    }


def _change(found: Comparison, p_value: float) -> Json:
    return {
        "tasks": len(found.pairs),
        "before": found.before,
        "after": found.after,
        "difference": found.after - found.before,
        "interval": found.interval,
        "p": p_value,
        "verdict": verdict(found.after - found.before, p_value),
    }


def _slices(whole: Comparison, tries: Tries, tag: str) -> list[Json]:
    parts = defaultdict(list)
    for pair in whole.pairs:
        if value := tries[pair.task][0].tags.get(tag):
            parts[value].append(pair)
    found = [Comparison.of(whole.suite, pairs) for pairs in parts.values()]
    adjusted = holm([part.p_value for part in found])
    return [{"name": name, **_change(part, p)} for name, part, p in zip(parts, found, adjusted, strict=True)]


def _causes(suite: str, old: Tries, new: Tries, cause_of: Callable[[Result], str | None]) -> list[Json]:
    """How many tasks each cause failed, largest change first. A task's epochs share one count."""
    shares: list[dict[tuple[str, str], float]] = [defaultdict(float), defaultdict(float)]
    for side, tasks in zip(shares, (old, new), strict=True):
        for task, tries in tasks.items():
            for cause, count in Counter(filter(None, map(cause_of, tries))).items():
                side[cause, task] = count / len(tries)
    groups = {task: tries[0].group or task for task, tries in new.items()}
    names = sorted({cause for side in shares for cause, _ in side})
    found = [
        Comparison.of(suite, [Pair(t, group, shares[0][name, t], shares[1][name, t]) for t, group in groups.items()])
        for name in names
    ]
    rows: list[Json] = [
        {
            "name": name,
            "before": round(part.before * len(groups), 6),
            "after": round(part.after * len(groups), 6),
            "p": p,
            "verdict": verdict(part.after - part.before, p, ("fewer", "more")),
        }
        for name, part, p in zip(names, found, holm([part.p_value for part in found]), strict=True)
    ]
    return sorted(rows, key=lambda row: -abs(row["after"] - row["before"]))


def exception_of(result: Result) -> str | None:
    """The name of the exception behind a ``runtime_error``."""
    found = _EXCEPTION.search(result.message) if result.status is Status.RUNTIME_ERROR else None
    return found[1] if found else None


def _usage(old: Tries, new: Tries) -> Iterator[Json]:
    """Means for one try. One unknown value makes its mean unknown."""
    sides = [[result for tries in tasks.values() for result in tries] for tasks in (old, new)]
    columns = {
        field.name: [[getattr(result.usage, field.name) for result in side if result.usage] for side in sides]
        for field in fields(Usage)
    }
    columns |= {name: [[getattr(result, name) for result in side] for side in sides] for name in _OF_EPISODES}
    for name, column in columns.items():
        before, after = (
            sum(values) / len(side) if values and None not in values else None
            for values, side in zip(column, sides, strict=True)
        )
        if any(mean and round(mean, 1 if name.endswith("_seconds") else 12) for mean in (before, after)):
            yield {"name": name, "before": before, "after": after}


def _flip(pair: Pair, old: Tries, new: Tries) -> Json:
    """Of several epochs, each run shows the one that speaks most for the change."""
    lowest, highest = (min, max) if pair.after > pair.before else (max, min)
    before = lowest(old[pair.task], key=lambda result: result.reward or 0.0)
    after = highest(new[pair.task], key=lambda result: result.reward or 0.0)
    return {
        "task": pair.task,
        "tags": after.tags,
        "before": _side(before, pair.before),
        "after": _side(after, pair.after),
    }


def _side(result: Result, reward: float) -> Json:
    return {
        "item": result.name,
        "reward": reward,
        "status": result.status.value,
        "message": result.message,
    } | faults_of(result)


def faults_of(result: Result) -> Json:
    """What is known to be wrong with its task, or to have been repaired."""
    faults = {name: str(result.details[name]) for name in _FAULTS if name in result.details}
    return {"faults": faults} if faults else {}


def _gaps(before: StoredRun, after: StoredRun, suite: str) -> Json:
    """What the comparison leaves out."""
    notes, errors = {}, {}
    for side, run in (("before", before), ("after", after)):
        own = [result for result in run.results if result.suite == suite]
        errors[side] = Counter(result.status.value for result in own if result.reward is None)
        selection = run.info.suites[suite]
        notes[side] = caveats(selection, len(selection.items) - len(own) + errors[side].total())
    rows = [
        {"name": name, "before": errors["before"][name], "after": errors["after"][name]}
        for name in errors["before"] + errors["after"]
    ]
    return {"caveats": notes, "errors": rows}
