"""Agents by suite, as a paper shows them: scores, intervals, cost, and which differences are real."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations

from pytest_dsbench.reports.comparison import FALSE_ALARM_RATE, Comparison, Tries, graded_tasks, mean_reward, paired
from pytest_dsbench.reports.scores import Counts, caveats
from pytest_dsbench.reports.statistics import holm
from pytest_dsbench.store.folder import StoredRun, total_usage

_BASIS = ("data", "edition", "strict", "grader")
"""The parts of a suite's fingerprint that say what its score means."""
_OWN_DATA = {"starter": "starter set", "custom": "custom data"}

_Basis = tuple[tuple[str, str], ...]


@dataclass
class Cell:
    """One run's part in one suite."""

    run: StoredRun
    counts: Counts
    tries: Tries
    cost: float | None
    caveats: Sequence[str]
    is_complete: bool
    better_than: list[str] = field(default_factory=list)
    """The letters of other rows."""


@dataclass
class Row:
    """One agent. It has several runs if they are on different suites."""

    letter: str
    name: str
    runs: list[StoredRun]

    @property
    def cost(self) -> float | None:
        """The agent's, without a judge's. It is unknown if any run's is."""
        costs = [run.usage.cost if run.usage else None for run in self.runs]
        return None if None in costs else sum(cost or 0.0 for cost in costs)


@dataclass
class Column:
    """The scores that mean the same: on one suite, with the same data, edition, tests and grader."""

    suite: str
    title: str
    basis: Mapping[str, str]
    cells: dict[str, Cell]
    """By the row's letter."""

    @property
    def tasks(self) -> int:
        """How many any of its runs has selected."""
        return len(set().union(*(cell.run.info.suites[self.suite].tasks for cell in self.cells.values())))


@dataclass(frozen=True)
class AgentTable:
    rows: Sequence[Row]
    columns: Sequence[Column]
    notes: Sequence[str]
    """Sentences for the caption, on columns that would otherwise look alike."""


def agent_table(runs: Sequence[StoredRun]) -> AgentTable:
    rows = _rows(runs)
    found: dict[str, dict[_Basis, Column]] = defaultdict(dict)
    for row in rows:
        for run in row.runs:
            for suite in _suites(run):
                basis = _basis(run, suite)
                column = Column(suite, _title(run, suite), dict(basis), {})
                found[suite].setdefault(basis, column).cells[row.letter] = _cell(run, suite)
    columns = [column for own in found.values() for column in own.values()]
    for column in columns:
        _mark_differences(column)
    return AgentTable(rows, columns, _number_lookalikes(columns))


def letter(place: int) -> str:
    """A to Z, then AA, as a spreadsheet names its columns."""
    return (letter(place // 26 - 1) if place >= 26 else "") + chr(ord("A") + place % 26)


def _rows(runs: Sequence[StoredRun]) -> list[Row]:
    rows: list[Row] = []
    for run in runs:
        row = next((row for row in rows if _can_join(run, row)), None)
        if row:
            row.runs.append(run)
        else:
            rows.append(Row(letter(len(rows)), run.info.agent, [run]))
    names = Counter(row.name for row in rows)
    for row in rows:
        if names[row.name] > 1:
            folder = row.runs[0].folder.resolve()
            row.name += f" ({folder.parent.name if folder.name == row.name else folder.name})"
    return rows


def _can_join(run: StoredRun, row: Row) -> bool:
    """Whether it is the same agent, under the same limits, on other suites."""
    has_new_suites = not any(suite in _suites(other) for other in row.runs for suite in _suites(run))
    return has_new_suites and _agent(run) == _agent(row.runs[0])


def _agent(run: StoredRun) -> tuple[str, dict[str, str]]:
    parts = run.info.fingerprint.items()
    return run.info.agent, {key: value for key, value in parts if key.startswith(("agent.", "model.", "settings."))}


def _suites(run: StoredRun) -> list[str]:
    return [suite for suite, selection in run.info.suites.items() if selection.items]


def _basis(run: StoredRun, suite: str) -> _Basis:
    parts = tuple((part, run.info.fingerprint.get(f"{suite}.{part}", "")) for part in _BASIS)
    return (*parts, ("workbooks", run.info.workbooks(suite)))


def _title(run: StoredRun, suite: str) -> str:
    fingerprint, origin = run.info.fingerprint, run.info.suites[suite].origin
    remarks = [_OWN_DATA[origin]] if origin in _OWN_DATA else []
    if edition := fingerprint.get(f"{suite}.edition"):
        remarks.append(f"{edition.partition(' ')[0]} edition")
    if f"{suite}.strict" in fingerprint:
        remarks.append("strict tests")
    return ", ".join([suite, *remarks])


def _cell(run: StoredRun, suite: str) -> Cell:
    results, selection = [result for result in run.results if result.suite == suite], run.info.suites[suite]
    counts, usage = Counts.of(results), total_usage(result.usage for result in results)
    ungraded = len(selection.items) - counts.passed - counts.failed
    cost = usage.cost if usage else None
    return Cell(run, counts, graded_tasks(run, suite), cost, caveats(selection, ungraded), not ungraded)


def _mark_differences(column: Column) -> None:
    """Every pair is tested, since a reader picks the best and its rivals only after seeing the scores."""
    tests = []
    for (first, old), (second, new) in combinations(column.cells.items(), 2):
        if pairs := paired(old.tries, new.tries, mean_reward):
            tests.append((first, second, Comparison.of(column.suite, pairs)))
    for (first, second, test), p_value in zip(tests, holm([test.p_value for *_, test in tests]), strict=True):
        if p_value <= FALSE_ALARM_RATE:
            winner, loser = (second, first) if test.after > test.before else (first, second)
            column.cells[winner].better_than.append(loser)


def _number_lookalikes(columns: Sequence[Column]) -> list[str]:
    """Number the columns that share a title. Gives a sentence on what sets each apart."""
    notes, by_title = [], defaultdict(list)
    for column in columns:
        by_title[column.title].append(column)
    for alike in by_title.values():
        differing = [part for part in alike[0].basis if len({column.basis[part] for column in alike}) > 1]
        for number, column in enumerate(alike if differing else (), 1):
            column.title += f" ({number})"
            facts = ", ".join(f"{part} {column.basis[part] or 'not recorded'}" for part in differing)
            notes.append(f"{column.title} has {facts}.")
    return notes
