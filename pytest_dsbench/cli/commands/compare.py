"""Compare runs task by task, or write a table of agents by suite as Markdown, LaTeX or CSV."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.reports.agent_table import agent_table, letter
from pytest_dsbench.reports.agent_table_text import as_csv, as_latex, as_markdown
from pytest_dsbench.reports.causes import explain
from pytest_dsbench.reports.comparison import check_comparable
from pytest_dsbench.reports.comparison_text import comparison_lines, ranking_lines
from pytest_dsbench.reports.leaderboard import Json, by_data, entries_of, leaderboard
from pytest_dsbench.reports.table import dollars
from pytest_dsbench.store.finding import find_runs
from pytest_dsbench.store.folder import StoredRun, read_run, total_usage
from pytest_dsbench.store.sweeps import is_sweep, runs_in
from pytest_dsbench.util.text import printable

_TABLES = {"markdown": as_markdown, "latex": as_latex, "csv": as_csv}
_PRINT = "-"


def configure(parser: ArgumentParser) -> None:
    about = "a run folder, or a folder of them such as a sweep's; the others are set against the first"
    parser.add_argument("folders", type=Path, nargs="+", metavar="RUN", help=about)
    formats = dict.fromkeys(_TABLES, "write the table of agents by suite instead; without FILE, print it")
    for name, about in {"json": "also write it all as JSON; without FILE, print only that", **formats}.items():
        parser.add_argument(f"--{name}", nargs="?", const=_PRINT, metavar="FILE", help=about)


def run(arguments: Namespace) -> int:
    runs = [read_run(folder) for folder in _run_folders(arguments.folders)]
    tables = {name: target for name in _TABLES if (target := getattr(arguments, name))}
    if arguments.json or not tables:
        _compare(runs, arguments.json)
    if tables:
        table = agent_table(list({found.folder.resolve(): found for found in runs}.values()))
        if not table.columns:
            raise SettingsError("These runs have no tasks.")
        for name, target in tables.items():
            if target == _PRINT:
                say(_TABLES[name](table).rstrip("\n"))
            else:
                _write(name, target, _TABLES[name](table))
    return 0


def _run_folders(paths: Iterable[Path]) -> list[Path]:
    """A path that holds no run stands for itself, and reading it says why."""
    return [folder for path in paths for folder in (runs_in(path) if is_sweep(path) else find_runs(path)) or [path]]


def _compare(found_runs: Sequence[StoredRun], json_file: str | None) -> None:
    if len(found_runs) < 2:
        raise SettingsError("Name a second run to compare with, or ask for a table with --markdown, --latex or --csv.")
    runs = {letter(place): found for place, found in enumerate(found_runs)}
    first, comparisons = runs["A"], []
    for label, other in list(runs.items())[1:]:
        check_comparable(first.info, other.info, "in A", f"in {label}")
        comparisons.append({"before": "A", "after": label, **explain(first, other)})
    if not any(comparison["suites"] for comparison in comparisons):
        others = " or ".join(str(other.folder) for other in found_runs[1:])
        raise SettingsError(f"No task has a grade in both {first.folder} and {others}.")
    entries = [entry for label, found in runs.items() for entry in entries_of(found, label)]
    suites = dict.fromkeys(entry.suite for entry in entries)
    boards = [leaderboard(part) for suite in suites for part in by_data(e for e in entries if e.suite == suite)]
    about = {label: _about(found) for label, found in runs.items()}
    text = json.dumps({"runs": about, "leaderboards": boards, "comparisons": comparisons}, indent=1)
    if json_file == _PRINT:
        say(text)
        return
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
    if json_file:
        say("")
        _write("json", json_file, text + "\n")


def _about(found: StoredRun) -> Json:
    usage = total_usage([found.usage, found.judge_usage])
    return {
        "folder": str(found.folder),
        "agent": found.info.agent,
        "started": found.info.started,
        "cost": usage.cost if usage else None,
        "seconds": sum(result.agent_seconds + result.model_seconds for result in found.results),
    }


def _write(option: str, target: str, text: str) -> None:
    path = Path(target).expanduser()
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text, encoding="utf-8")
    except OSError as problem:
        raise SettingsError(f"--{option}={path} cannot be written: {problem.strerror}.") from None
    say(f"wrote {path}")
