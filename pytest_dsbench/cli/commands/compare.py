"""Compare runs task by task: the difference with its interval, its causes, the cost, and what flipped."""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from string import ascii_uppercase

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.reports.causes import explain
from pytest_dsbench.reports.comparison import check_comparable
from pytest_dsbench.reports.comparison_text import comparison_lines, ranking_lines
from pytest_dsbench.reports.leaderboard import Json, by_data, entries_of, leaderboard
from pytest_dsbench.reports.table import dollars
from pytest_dsbench.store.folder import StoredRun, read_run, total_usage
from pytest_dsbench.util.text import printable


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="A", help="a run folder, such as the baseline")
    parser.add_argument("others", type=Path, nargs="+", metavar="B", help="the run folders to set against it")
    parser.add_argument(
        "--json", nargs="?", const="-", metavar="FILE", help="also write it all as JSON; without FILE, print only that"
    )


def run(arguments: Namespace) -> int:
    runs = {_label(place): read_run(path) for place, path in enumerate([arguments.before, *arguments.others])}
    first, comparisons = runs["A"], []
    for label, other in list(runs.items())[1:]:
        check_comparable(first.info, other.info, "in A", f"in {label}")
        comparisons.append({"before": "A", "after": label, **explain(first, other)})
    if not any(comparison["suites"] for comparison in comparisons):
        others = " or ".join(map(str, arguments.others))
        raise SettingsError(f"No task has a grade in both {arguments.before} and {others}.")
    entries = [entry for label, found in runs.items() for entry in entries_of(found, label)]
    suites = dict.fromkeys(entry.suite for entry in entries)
    boards = [leaderboard(part) for suite in suites for part in by_data(e for e in entries if e.suite == suite)]
    about = {label: _about(found) for label, found in runs.items()}
    text = json.dumps({"runs": about, "leaderboards": boards, "comparisons": comparisons}, indent=1)
    if arguments.json == "-":
        say(text)
        return 0
    lines = [
        f"{label}: {facts['agent']} ({facts['folder']}), cost {dollars(facts['cost'])}, "
        f"agent time {facts['seconds']:,.0f} s"
        for label, facts in about.items()
    ]
    if len(runs) > 2:
        lines += [line for board in boards for line in ("", *ranking_lines(board))]
    for comparison in comparisons:
        lines += ["", f"== {comparison['after']} against A"] * (len(runs) > 2)
        lines += comparison_lines(comparison)
    say(printable("\n".join(lines)))
    if arguments.json:
        _write(Path(arguments.json).expanduser(), text)
    return 0


def _label(place: int) -> str:
    """A to Z, then AA, as a spreadsheet names its columns."""
    return (_label(place // 26 - 1) if place >= 26 else "") + ascii_uppercase[place % 26]


def _about(found: StoredRun) -> Json:
    usage = total_usage([found.usage, found.judge_usage])
    return {
        "folder": str(found.folder),
        "agent": found.info.agent,
        "started": found.info.started,
        "cost": usage.cost if usage else None,
        "seconds": sum(result.agent_seconds + result.model_seconds for result in found.results),
    }


def _write(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n", encoding="ascii")
    except OSError as problem:
        raise SettingsError(f"--json={path} cannot be written: {problem.strerror}.") from None
    say(f"\nwrote {path}")
