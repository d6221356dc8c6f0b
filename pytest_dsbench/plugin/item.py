"""The test that every benchmark item runs. Its fixtures do the work."""

import pytest

from pytest_dsbench.core.records import Result
from pytest_dsbench.reports.junit import headline


def test_task(_dsbench_result: Result) -> None:
    if _dsbench_result.status.outcome != "pass":
        # A traceback would print the arguments of each frame, and keys and answers with them.
        pytest.fail(headline(_dsbench_result), pytrace=False)
