"""Which layers of libraries a problem gets."""

import pytest

from pytest_dsbench.suites.ds1000.libraries import BASE, layers_for
from pytest_dsbench.suites.ds1000.problems import read_problems
from support import DATA


@pytest.mark.shared
def test_pandas_problems_need_only_the_base_layer():
    problems = read_problems(DATA / "ds1000/ds1000.jsonl.gz")
    assert {layer for name, problem in problems.items() if "pandas" in name for layer in layers_for(problem)} == {BASE}
    assert {layer.name for layer in layers_for(problems["numpy-377"])} == {BASE.name, "ds1000-torch"}
