"""Compare two runs task by task: the difference with its interval, the cost, and what flipped."""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from pathlib import Path
from textwrap import fill

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.reports.comparison import Comparison, Pair, check_comparable, compare
from pytest_dsbench.reports.scores import percent, suite_scores
from pytest_dsbench.reports.table import dollars
from pytest_dsbench.store.folder import Run, read_run, total_usage


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("before", type=Path, metavar="A", help="a run folder, such as the baseline")
    parser.add_argument("after", type=Path, metavar="B", help="the run folder to set against it")


def run(arguments: Namespace) -> int:
    runs = {"A": read_run(arguments.before), "B": read_run(arguments.after)}
    notes = check_comparable(runs["A"].info, runs["B"].info, "in A", "in B")
    if not (comparisons := compare(runs["A"], runs["B"], *runs["B"].info.suites)):
        raise SettingsError(f"No task has a grade in both {arguments.before} and {arguments.after}.")
    for letter, found in runs.items():
        say(f"{letter}: {found.info.agent} ({found.folder}), {_cost(found)}")
    for note in notes:
        say(f"note: {note}")
    caveats = {letter: {score.name: score.caveats for score in suite_scores(found)} for letter, found in runs.items()}
    for comparison in comparisons:
        own = [f"{letter}: {note}" for letter in runs for note in caveats[letter][comparison.suite]]
        say("\n" + "\n".join(_lines(comparison, own)))
    for suite in sorted({*caveats["A"], *caveats["B"]} - {comparison.suite for comparison in comparisons}):
        say(f"\n{suite}: no task has a grade in both runs")
    return 0


def _lines(comparison: Comparison, caveats: Sequence[str]) -> Iterator[str]:
    pairs = comparison.pairs
    yield f"{comparison.suite}, on the {len(pairs)} tasks that both have graded"
    yield f"  A {percent(comparison.before)}, B {percent(comparison.after)}" + (
        f"   ({'; '.join(caveats)})" * bool(caveats)
    )
    yield f"  B - A: {comparison.change}: {comparison.reading}"
    for word, sign in (("worse", -1), ("better", 1)):
        names = [_name(pair) for pair in pairs if sign * (pair.after - pair.before) > 1e-12]
        text = f"{word} in B ({len(names)}): {' '.join(names) or 'none'}"
        yield fill(text, 118, initial_indent="  ", subsequent_indent="    ", break_on_hyphens=False)


def _name(pair: Pair) -> str:
    flipped = {pair.before, pair.after} == {0, 1}
    return pair.task if flipped else f"{pair.task}({pair.before:.3g}->{pair.after:.3g})"


def _cost(found: Run) -> str:
    usage = total_usage([found.usage, found.judge_usage])
    seconds = sum(result.agent_seconds for result in found.results)
    return f"cost {dollars(usage.cost if usage else None)}, agent time {seconds:,.0f} s"
