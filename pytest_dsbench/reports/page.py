"""``report.html``: one file that needs no network."""

import json
from base64 import b64encode
from collections.abc import Iterator, Sequence
from hashlib import sha256
from pathlib import Path
from statistics import median

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Result
from pytest_dsbench.reports.excerpts import excerpts
from pytest_dsbench.reports.scores import SuiteScore, percent, span
from pytest_dsbench.reports.table import dollars, tokens, usage_lines
from pytest_dsbench.store.folder import Key, Run, total_usage
from pytest_dsbench.util.files import replacing

_ASSETS = Path(__file__).with_name("assets")
_EMBEDDED_CHARACTERS = 30_000_000
_MOST_PER_TASK = 200_000


def write_page(path: Path, run: Run, scores: Sequence[SuiteScore]) -> None:
    import jinja2

    script = (_ASSETS / "report.js").read_text(encoding="utf-8")
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_ASSETS),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"percent": percent, "span": span, "outcome": lambda status: Status(status).outcome}
    parts = environment.get_template("report.html").generate(
        run=run,
        scores=scores,
        usage=list(usage_lines(run)),
        costs={score.name: _costs([r for r in run.results if r.suite == score.name]) for score in scores},
        rows=_rows(run),
        script=script,
        script_digest=b64encode(sha256(script.encode()).digest()).decode(),
    )
    with replacing(path) as file:
        file.writelines(part.encode(errors="backslashreplace") for part in parts)


def _rows(run: Run) -> Iterator[str]:
    """Each item as JSON that is safe inside a script element. They are never all in memory."""
    results = {(result.suite, result.name): result for result in run.results}
    items = run.info.items
    allowance = min(_MOST_PER_TASK, _EMBEDDED_CHARACTERS // max(1, len(items)))
    for key in items:
        row = {**_row(key, results.get(key)), "blocks": excerpts(run.folder, key, allowance)}
        yield json.dumps(row, separators=(",", ":")).replace("<", "\\u003c")


def _row(key: Key, result: Result | None) -> dict[str, object]:
    row: dict[str, object] = {"suite": key[0], "name": key[1]}
    if result is None:
        return row | {"outcome": "unfinished", "status": "unfinished", "message": "This task has no result yet"}
    usage = total_usage([result.usage, result.judge_usage])
    return row | {
        "outcome": result.status.outcome,
        "status": result.status.value,
        "message": result.message,
        "reward": result.reward,
        "turns": result.turns,
        "seconds": round(result.agent_seconds + result.grade_seconds, 2),
        "cost": usage and usage.cost,
        "tags": result.tags,
        "details": {name: str(value) for name, value in result.details.items()},
    }


def _costs(results: Sequence[Result]) -> dict[str, str]:
    """One suite's cost and time, by label."""
    usage = total_usage(result.usage for result in results)
    facts = {"Cost": dollars(usage.cost) if usage else "none recorded"}
    if usage:
        facts |= {"Input tokens": tokens(usage.input_tokens), "Output tokens": tokens(usage.output_tokens)}
    if judge := total_usage(result.judge_usage for result in results):
        facts["Judge's cost"] = dollars(judge.cost)
    facts["Agent time"] = _duration(sum(result.agent_seconds for result in results))
    facts["Grading time"] = _duration(sum(result.grade_seconds for result in results))
    if results:
        facts["Median task"] = _duration(median(result.agent_seconds + result.grade_seconds for result in results))
    return facts


def _duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.2f} s" if seconds < 1 else f"{seconds:.1f} s"
    return f"{seconds / 60:.1f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
