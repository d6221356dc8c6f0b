"""``summary.md``, which suits a CI job's summary page."""

import re
from collections.abc import Iterable, Iterator, Sequence

from pytest_dsbench.reports.junit import headline
from pytest_dsbench.reports.scores import SuiteScore, Tally, percent, span
from pytest_dsbench.reports.table import usage_lines
from pytest_dsbench.store.folder import Run
from pytest_dsbench.util.text import one_line

_MOST_ROWS = 40
_MOST_LISTED = 20
_COLUMNS = ("Score", "95% interval", "Passed", "Failed", "Errors")


def summary(run: Run, scores: Sequence[SuiteScore]) -> str:
    return "\n".join(_lines(run, scores)) + "\n"


def _lines(run: Run, scores: Sequence[SuiteScore]) -> Iterator[str]:
    yield f"# dsbench: {_plain(run.info.agent)}\n"
    yield from _table(
        ("Suite", *_COLUMNS, "Note"), ([s.name, *_cells(s.total), _plain("; ".join(s.caveats))] for s in scores)
    )
    for gate in run.info.gates:
        yield f"- **Gate {'passed' if gate.passed else 'FAILED'}**, {gate.suite}: {_plain(gate.message)}"
    yield from (f"- {_plain(line)}" for line in usage_lines(run))
    for score in scores:
        yield from _suite(score)
    for outcome, title in (("error", "Errors, which have no grade"), ("failure", "Failures")):
        if found := [result for result in run.results if result.status.outcome == outcome]:
            shown = f"first {_MOST_LISTED} of {len(found):,}" if len(found) > _MOST_LISTED else len(found)
            yield f"\n<details><summary>{title} ({shown})</summary>\n"
            yield from (f"- {_code(result.name)} {_code(headline(result))}" for result in found[:_MOST_LISTED])
            yield "\n</details>"
    yield "\n<details><summary>What was run</summary>\n"
    facts = {"started": run.info.started, "version": run.info.version, **run.info.fingerprint}
    yield from (f"- {_plain(key)}: {_code(value)}" for key, value in facts.items())
    yield "\n</details>"


def _suite(score: SuiteScore) -> Iterator[str]:
    yield f"\n## {_plain(score.name)}\n"
    if score.caveats:
        yield f"**{_plain('; '.join(score.caveats))}**\n"
    yield from (f"- {_plain(figure.label)}: {_plain(figure.text)}" for figure in score.figures)
    if score.statuses:
        yield "- Not passed: " + ", ".join(f"{count} `{status}`" for status, count in score.statuses.items())
    if score.published and score.selection.origin == "benchmark":
        figures = ", ".join(f"{model} {percent(value)}" for model, value in score.published.items())
        yield f"- Published for the whole benchmark: {_plain(figures)}"
    for tag, parts in score.breakdowns.items():
        rows = [[_plain(value, 60), *_cells(tally)] for value, tally in parts.items()]
        yield ""
        yield from _table((tag.capitalize(), *_COLUMNS), rows[:_MOST_ROWS])
        if len(rows) > _MOST_ROWS:
            yield f"{len(rows) - _MOST_ROWS} more rows are in `report.html`."


def _cells(tally: Tally) -> list[str]:
    return [f"**{percent(tally.score)}**", span(tally.interval), *map(str, (tally.passed, tally.failed, tally.errors))]


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[str]:
    rule = ["--:" if name in _COLUMNS else "---" for name in header]
    yield from (f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    yield ""


def _plain(text: str, limit: int = 400) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", one_line(text, limit))


def _code(text: str) -> str:
    """In a code span, a model's text makes no link, image, mention or tag."""
    return (
        "`" + one_line(text, 160).replace("`", "'").replace("<", "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}") + "`"
    )
