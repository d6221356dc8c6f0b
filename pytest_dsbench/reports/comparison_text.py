"""A leaderboard and the causes of a difference, as lines of plain text."""

from collections.abc import Iterator, Sequence
from textwrap import fill

from pytest_dsbench.reports.comparison import FALSE_ALARM_RATE, change_text, p_text, reading
from pytest_dsbench.reports.leaderboard import Json
from pytest_dsbench.reports.scores import percent, span
from pytest_dsbench.reports.table import dollars, duration
from pytest_dsbench.util.text import one_line

_LONGEST_SETTING = 200


def ranking_lines(board: Json) -> Iterator[str]:
    rows = [
        [
            f"{row['rank'] or '-':>2} {row['run']}: {row['agent']}",
            percent(row["score"]),
            span(row["interval"]),
            dollars(row["cost"]),
            duration(row["seconds"]),
            "; ".join(filter(None, [_standing(row["next"] if row["rank"] else row["leader"]), *row["marks"]])),
        ]
        for row in board["rows"]
    ]
    yield from _table([board["suite"], "score", "95% interval", "cost", "time", ""], rows, indent="")


def comparison_lines(comparison: Json) -> Iterator[str]:
    a, b = comparison["before"], comparison["after"]
    for row in comparison["setup"]:
        old, new = (one_line("not set" if row[k] is None else row[k], _LONGEST_SETTING) for k in ("before", "after"))
        if row["name"] != "agent":
            yield f"note: {row['name']} is {old} in {a}, but {new} in {b}"
    for suite in comparison["suites"]:
        yield ""
        yield from _suite_lines(suite, a, b)
    for name, reason in comparison["skipped"].items():
        yield from ("", f"{name}: {reason}")


def _standing(test: Json | None) -> str:
    if not test:
        return ""
    relation = "from" if test["verdict"] == "not distinguishable" else "than"
    return f"{test['verdict']} {relation} {test['run']} on {test['tasks']} tasks ({p_text(test['p'])})"


def _suite_lines(suite: Json, a: str, b: str) -> Iterator[str]:
    caveats = [f"{label}: {note}" for label, side in ((a, "before"), (b, "after")) for note in suite["caveats"][side]]
    yield f"{suite['suite']}, on the {suite['tasks']} tasks that both have graded"
    notes = f"   ({'; '.join(caveats)})" if caveats else ""
    yield f"  {a} {percent(suite['before'])}, {b} {percent(suite['after'])}{notes}"
    change = change_text(suite["difference"], suite["interval"])
    yield f"  {b} - {a}: {change}: {reading(suite['p_worse'], suite['p_better'], suite['tasks'])}, one-sided"
    if min(suite["p_worse"], suite["p_better"]) <= FALSE_ALARM_RATE < suite["p"]:
        yield f"  That is a gate's test. A leaderboard's two-sided test cannot tell them apart ({p_text(suite['p'])})"
    for title, key in (("not passed, by cause", "causes"), ("exceptions raised", "exceptions"), ("no grade", "errors")):
        yield from _table([title, a, b, "change", ""], [_count_row(row) for row in suite[key]])
    for tag, rows in suite["breakdowns"].items():
        yield from _table([f"by {tag}", "tasks", a, b, "points", ""], [_slice_row(row) for row in rows])
    yield from _table(["mean for one try", a, b, "change", ""], [_usage_row(row) for row in suite["usage"]])
    yield ""
    for word, sign in (("worse", -1), ("better", 1)):
        names = [_name(f) for f in suite["flips"] if sign * (f["after"]["reward"] - f["before"]["reward"]) > 0]
        text = f"{word} in {b} ({len(names)}): {' '.join(names) or 'none'}"
        yield fill(text, 118, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


def _count_row(row: Json) -> list[str]:
    before, after = round(row["before"], 1), round(row["after"], 1)
    return [row["name"], f"{before:g}", f"{after:g}", f"{after - before:+g}", _finding(row)]


def _slice_row(row: Json) -> list[str]:
    scores = [percent(row["before"]), percent(row["after"]), f"{100 * row['difference']:+.1f}"]
    return [row["name"], str(row["tasks"]), *scores, _finding(row)]


def _usage_row(row: Json) -> list[str]:
    before, after = row["before"], row["after"]
    means = [dollars(v) if row["name"] == "cost" or v is None else f"{v:,.1f}" for v in (before, after)]
    return [
        row["name"].replace("_", " "),
        *means,
        f"{after / before - 1:+.0%}" if before and after is not None else "",
        "",
    ]


def _finding(row: Json) -> str:
    return f"{row['verdict']} beyond noise ({p_text(row['p'])})" if row.get("p", 1) <= FALSE_ALARM_RATE else ""


def _name(flip: Json) -> str:
    before, after = flip["before"]["reward"], flip["after"]["reward"]
    return str(flip["task"]) if {before, after} == {0, 1} else f"{flip['task']}({before:.3g}->{after:.3g})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], indent: str = "  ") -> Iterator[str]:
    """A name, figures, and a remark. Nothing if there are no rows."""
    if not rows:
        return
    lines = [header, *([f"{indent}{name}", *rest] for name, *rest in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    yield from [""] * bool(indent)
    for name, *figures, remark in lines:
        cells = [f"{figure:>{max(width, 6)}}" for figure, width in zip(figures, widths[1:], strict=False)]
        yield f"{indent}{name:{max(widths[0], 22)}}  {'  '.join(cells)}   {remark}".rstrip()
