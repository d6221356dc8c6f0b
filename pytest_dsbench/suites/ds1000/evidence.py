"""What a failed answer is shown beside: its problem's reference and tests, as the run's edition has them."""

import ast

from pytest_dsbench.extend import Evidence
from pytest_dsbench.suites.ds1000.jobs import Report
from pytest_dsbench.suites.ds1000.problems import Problem


def evidence_of(problem: Problem, report: Report) -> Evidence:
    tests = problem.tests
    if problem.is_folder:  # Its checker quotes the user's own file, on one line.
        tests = ast.literal_eval(tests.rpartition("\nSOURCE = ")[2].partition("\n")[0])
    return Evidence(problem.reference, tests, tuple(report.failed_lines), report.finding, report.expected_picture)
