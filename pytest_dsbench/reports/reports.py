"""Builds every report of a run from its records."""

from pytest_dsbench.core.records import Progress
from pytest_dsbench.reports.junit import write_junit
from pytest_dsbench.reports.markdown import summary
from pytest_dsbench.reports.page import write_page
from pytest_dsbench.reports.scores import SuiteScore, suite_scores
from pytest_dsbench.reports.table import summary_lines
from pytest_dsbench.store.folder import StoredRun
from pytest_dsbench.util.files import write_whole


def write_reports(run: StoredRun, scores: list[SuiteScore]) -> None:
    """The smallest first, in case the disk is nearly full."""
    write_whole(run.folder / "summary.md", summary(run, scores).encode())
    write_junit(run.folder / "junit.xml", run, scores)
    write_page(run.folder / "report.html", run, scores)


def publish(run: StoredRun, say: Progress) -> list[SuiteScore]:
    """Write the reports and print the summary, as a command does."""
    scores = suite_scores(run)
    for line in summary_lines(run, scores):
        say(line)
    write_reports(run, scores)
    say(f"reports: {run.folder} (summary.md, report.html, junit.xml)")
    return scores
