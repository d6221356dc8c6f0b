"""The table of agents as Markdown, LaTeX and CSV. A name stays text in each."""

import csv
import io
import unicodedata
from collections.abc import Callable, Iterator

from pytest_dsbench.reports.agent_table import AgentTable, Cell, Column
from pytest_dsbench.reports.comparison import FALSE_ALARM_RATE
from pytest_dsbench.reports.export import inert
from pytest_dsbench.reports.markdown import plain
from pytest_dsbench.util.text import one_line

_TEST = (
    f"a two-sided paired sign-flip test on the tasks that both have graded, at the level {FALSE_ALARM_RATE} "
    "after Holm's correction for all pairs in the column"
)
_LONGEST_TEXT = 2000
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After a row's end, LaTeX would read [ and * as options. The others join their neighbours in ligatures.
    **{character: f"{{{character}}}" for character in "[]*-'!?"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    "ß": r"\ss{}",
    "ø": r"\o{}",
}
_ACCENTS = dict(zip("\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327", "`'^~\"rvc", strict=True))


def as_markdown(table: AgentTable) -> str:
    def cell_text(cell: Cell, column: Column) -> str:
        marks = f"<sup>{','.join(cell.better_than)}</sup>" if cell.better_than else ""
        return " ".join([_score(cell) + marks, *map(plain, _details(cell, column))])

    header, *rows = _grid(table, plain, cell_text)
    rule = ["---", "---", *("--:" for _ in header[2:])]
    lines = [f"| {' | '.join(cells)} |" for cells in (header, rule, *rows)]
    return "\n".join([*lines, "", " ".join(plain(sentence, _LONGEST_TEXT) for sentence in _caption(table)), ""])


def as_latex(table: AgentTable) -> str:
    """A float to paste or ``\\input``. It needs no package, and a cell has several lines so that it fits the page."""

    def stacked(lines: list[str]) -> str:
        return r"\begin{tabular}[t]{@{}c@{}}" + r" \\ ".join(lines) + r"\end{tabular}"

    def cell_text(cell: Cell, column: Column) -> str:
        marks = rf"\textsuperscript{{{','.join(cell.better_than)}}}" if cell.better_than else ""
        return stacked([_score(cell) + marks, *(rf"{{\scriptsize {_latex(text)}}}" for text in _details(cell, column))])

    header, *rows = _grid(table, _latex, cell_text)
    header = [stacked(title.split(", ")) if ", " in title else title for title in header]
    lines = [
        r"\begin{table}",
        r"\centering\small",
        rf"\caption{{{' '.join(map(_latex, _caption(table)))}}}\smallskip",
        rf"\begin{{tabular}}{{ll{'c' * len(table.columns)}r}}",
        r"\hline",
        " & ".join(header) + r" \\",
        r"\hline",
        *(" & ".join(cells) + r" \\" for cells in rows),
        r"\hline",
        r"\end{tabular}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def as_csv(table: AgentTable) -> str:
    """A line for each agent and suite, with scores as shares of 1."""
    records = []
    for row in table.rows:
        for column in table.columns:
            if cell := column.cells.get(row.letter):
                low, high = cell.counts.interval or (None, None)
                records.append(
                    {
                        "row": row.letter,
                        "agent": one_line(row.name),
                        "suite": column.suite,
                        "column": column.title,
                        "score": cell.counts.score,
                        "ci_low": low,
                        "ci_high": high,
                        "tasks": len(cell.tries),
                        "complete": str(cell.is_complete).lower(),
                        "cost": None if cell.cost is None else round(cell.cost, 8),
                        "total_cost": None if row.cost is None else round(row.cost, 8),
                        "better_than": " ".join(cell.better_than),
                        "test": _TEST,
                        "note": "; ".join(cell.caveats),
                        "run": one_line(str(cell.run.folder), _LONGEST_TEXT),
                    }
                )
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(records[0])
    writer.writerows(map(inert, record.values()) for record in records)
    return text.getvalue()


def _grid(table: AgentTable, escape: Callable[[str], str], cell_text: Callable[[Cell, Column], str]) -> list[list[str]]:
    """The header, and then the rows."""
    grid = [["", "Agent", *(escape(column.title) for column in table.columns), "Cost"]]
    for row in table.rows:
        cells = [cell_text(c.cells[row.letter], c) if row.letter in c.cells else "" for c in table.columns]
        grid.append([row.letter, escape(row.name), *cells, escape(_dollars(row.cost))])
    return grid


def _score(cell: Cell) -> str:
    return "none" if cell.counts.score is None else f"{100 * cell.counts.score:.1f}"


def _details(cell: Cell, column: Column) -> Iterator[str]:
    if interval := cell.counts.interval:
        yield f"({100 * interval[0]:.1f}, {100 * interval[1]:.1f})"
    if len(cell.tries) < column.tasks:
        yield f"n={len(cell.tries)}"
    if not cell.is_complete:
        yield "incomplete"


def _dollars(cost: float | None) -> str:
    if cost is None:
        return "unknown"
    return f"${cost:,.2f}" if cost >= 0.1 or not cost else f"${cost:.4f}"


def _caption(table: AgentTable) -> Iterator[str]:
    yield "Scores in percent, with 95% intervals."
    yield f"Raised letters name the rows that a score is better than, by {_TEST}."
    sizes = []
    for column in table.columns:
        available = next(iter(column.cells.values())).run.info.suites[column.suite].available
        part = f"{column.tasks:,} of {available:,}" if column.tasks < available else f"{column.tasks:,}"
        sizes.append(f"{column.title}: {part}")
    yield f"Tasks in {'; '.join(sizes)}."
    if any(len(cell.tries) < c.tasks for c in table.columns for cell in c.cells.values()):
        yield "A score with n is over that many graded tasks."
    if len({column.suite for column in table.columns}) < len(table.columns):
        yield "Scores in different columns of one suite cannot be compared."
    yield from table.notes
    yield "Cost is the agent's on all its suites, without a judge's."


def _latex(text: str) -> str:
    return "".join(map(_latex_character, unicodedata.normalize("NFC", one_line(text, _LONGEST_TEXT))))


def _latex_character(character: str) -> str:
    """pdfLaTeX stops at a character that its fonts lack, so such a one is written as its number."""
    if character in _LATEX or character.isascii():
        return _LATEX.get(character, character)
    base, *marks = list(unicodedata.normalize("NFD", character))
    if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
        return f"\\{_ACCENTS[marks[0]]}{{{base}}}"
    return f"{{[}}U+{ord(character):04X}{{]}}"
