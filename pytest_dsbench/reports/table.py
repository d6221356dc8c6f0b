"""The closing summary, as lines of plain text."""

from collections.abc import Iterator, Sequence

from pytest_dsbench.core.records import Usage
from pytest_dsbench.reports.scores import Counts, SuiteScore, percent, span
from pytest_dsbench.store.folder import StoredRun


def summary_lines(run: StoredRun, scores: Sequence[SuiteScore]) -> Iterator[str]:
    for score in scores:
        yield from _score_lines(score)
        yield ""
    yield from usage_lines(run)
    for gate in run.info.gates:
        yield f"gate {'passed' if gate.passed else 'FAILED'}: {gate.suite}: {gate.message}"


def usage_lines(run: StoredRun) -> Iterator[str]:
    if usage := run.usage:
        turns = sum(result.turns for result in run.results)
        line = f"agent: {_describe_usage(usage)}"
        if run.lost_cost:
            line += f", of which {dollars(run.lost_cost)} for episodes that were cut off"
        line += f"; {turns:,} turns in {sum(result.agent_seconds for result in run.results):,.0f} s"
        if waited := sum(result.model_seconds for result in run.results):
            line += f", and {waited:,.0f} s of waiting for the model"
        yield line
    if first := run.info.first_run:
        yield f"graded again: the episodes are those of the run of {first.started}, and were not paid for again"
    if usage := run.judge_usage:
        yield f"judge: {_describe_usage(usage)}"
    if run.estimated:
        yield f"{dollars(run.estimated)} of the cost is estimated, for replies that broke off"


def dollars(cost: float | None) -> str:
    return "unknown" if cost is None else f"${cost:,.4f}"


def tokens(count: int | None) -> str:
    return "unknown" if count is None else f"{count:,}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def _score_lines(score: SuiteScore) -> Iterator[str]:
    names = [value for parts in score.breakdowns.values() for value in parts]
    width = max(map(len, [score.name, *names])) + 4
    yield f"{'':{width}}{'score':>8}{'passed':>8}{'failed':>8}{'errors':>8}   95% interval"
    yield _row(score.name, score.total, width) + (f"   ({'; '.join(score.caveats)})" if score.caveats else "")
    for tag, parts in score.breakdowns.items():
        yield f"  by {tag}"
        yield from (_row(f"    {value}", counts, width) for value, counts in parts.items())
    yield from (f"  {metric.label}: {metric.text}" for metric in score.figures)
    if score.statuses:
        yield "  not passed: " + ", ".join(f"{count} {status}" for status, count in score.statuses.items())


def _describe_usage(usage: Usage) -> str:
    return (
        f"input tokens {tokens(usage.input_tokens)} (cached {tokens(usage.cached_tokens)}), "
        f"output tokens {tokens(usage.output_tokens)} (reasoning {tokens(usage.reasoning_tokens)}); "
        f"cost {dollars(usage.cost)}"
    )


def _row(name: str, counts: Counts, width: int) -> str:
    cells = f"{counts.passed:>8}{counts.failed:>8}{counts.errors:>8}"
    return f"{name:{width}}{percent(counts.score):>8}{cells}   {span(counts.interval)}"
