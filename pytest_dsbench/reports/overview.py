"""What the pages show of one run: its scores, its set-up and a row for each item."""

from collections.abc import Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import PART, Result, Scalar
from pytest_dsbench.reports.causes import exception_of, faults_of, flattened
from pytest_dsbench.reports.scores import SuiteScore, caveats
from pytest_dsbench.reports.table import dollars, duration, tokens, usage_lines
from pytest_dsbench.store.folder import Key, StoredRun, total_usage


def overview(run: StoredRun, scores: Sequence[SuiteScore]) -> dict[str, Any]:
    info = run.info
    results = {(result.suite, result.name): result for result in run.results}
    usage = [(f"{who} usage", text) for who, _, text in (line.partition(": ") for line in usage_lines(run))]
    return {
        "agent": info.agent,
        "started": info.started,
        "version": info.version,
        "gates": [asdict(gate) for gate in info.gates],
        "suites": [
            _suite(score, [r for r in run.results if r.suite == score.name]) | {"variant": info.variant(score.name)}
            for score in scores
        ],
        "setup": [*flattened("agent", info.agent_settings), *info.fingerprint.items(), *usage],
        "rows": [item_row(key, results.get(key)) for key in info.items],
    }


def item_row(key: Key, result: Result | None) -> dict[str, object]:
    row: dict[str, object] = {"suite": key[0], "name": key[1]}
    if result is None:
        return row | {"outcome": "unfinished", "status": "unfinished", "message": "This task has no result yet"}
    usage = total_usage([result.usage, result.judge_usage])
    parts = {key: value for key, value in result.details.items() if key.startswith(PART) and not isinstance(value, str)}
    if parts:
        row["parts"] = [(key.removeprefix(PART), float(value)) for key, value in parts.items()]
    if exception := exception_of(result):
        row["exception"] = exception
    faults = faults_of(result)
    row |= faults
    shown_apart = {*parts, *faults.get("faults", ())}
    return row | {
        "outcome": result.status.outcome,
        "status": result.status.value,
        "message": result.message,
        "reward": result.reward,
        "turns": result.turns,
        "seconds": round(result.seconds, 2),
        "cost": usage and usage.cost,
        "tags": result.tags,
        "details": {name: _readable(value) for name, value in result.details.items() if name not in shown_apart},
    }


def _readable(value: Scalar) -> str:
    """A measurement gets six digits, or all that it has before the point."""
    if not isinstance(value, float):
        return str(value)
    return f"{value:,.0f}" if 1e5 <= abs(value) < 1e15 else f"{value:.6g}"


def _suite(score: SuiteScore, results: Sequence[Result]) -> dict[str, Any]:
    """Lists stand where order matters: JavaScript would sort keys that look like numbers."""
    return {
        "name": score.name,
        **asdict(score.total),
        "caveats": caveats(score.selection, score.ungraded),  # The page has a badge for the edition.
        "costs": list(_costs(results).items()),
        "published": list(score.published.items()),
        "causes": [(status, Status(status).outcome, count) for status, count in score.statuses.items()],
        "breakdowns": {
            tag: [{"name": value, **asdict(counts)} for value, counts in parts.items()]
            for tag, parts in score.breakdowns.items()
        },
        "figures": [(figure.label, figure.text) for figure in score.figures],
    }


def _costs(results: Sequence[Result]) -> dict[str, str]:
    """One suite's cost and time, by label."""
    usage = total_usage(result.usage for result in results)
    facts = {"Cost": dollars(usage.cost) if usage else "none recorded"}
    if usage:
        facts |= {"Input tokens": tokens(usage.input_tokens), "Output tokens": tokens(usage.output_tokens)}
    if judge := total_usage(result.judge_usage for result in results):
        facts["Judge's cost"] = dollars(judge.cost)
    facts["Agent time"] = duration(sum(result.agent_seconds for result in results))
    if waited := sum(result.model_seconds for result in results):
        facts["Model time"] = duration(waited)
    facts["Grading time"] = duration(sum(result.grade_seconds for result in results))
    if results:
        facts["Median task"] = duration(median(result.seconds for result in results))
    return facts
