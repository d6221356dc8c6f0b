"""Plotting problems draw their reference only when it can matter."""

import shutil

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.problems import lasting_statements, read_problems
from support import DATA

pytestmark = pytest.mark.shared

PRINT_STATE = """
def test_execution(solution):
    generate_test_case(1)
    import matplotlib, os, random, sys, warnings
    numpy, pyplot = sys.modules["numpy"], sys.modules["matplotlib.pyplot"]
    print("STATE", random.random(), numpy.random.normal(), numpy.random.default_rng().random())
    print(dict(matplotlib.rcParams), pyplot.colormaps(), matplotlib.colors.get_named_colors_mapping())
    print([(kind, type(converter)) for kind, converter in matplotlib.units.registry.items()])
    figures = map(pyplot.figure, pyplot.get_fignums())
    print([(figure.number, figure.subplotpars.__dict__, list(map(str, figure.findobj()))) for figure in figures])
    print(sorted(sys.modules), warnings.filters, os.listdir(), dict(os.environ))
    exec("", {})
"""


def state_after(bench, tests):
    """All that the reference leaves behind for a solution."""
    verdict, _ = bench.suites["ds1000"]._grader._run(tests + PRINT_STATE, "", [])
    assert verdict.status == "passed", verdict
    return verdict.log.partition("STATE")[2]


@pytest.mark.slow
def test_skipped_statements_leave_nothing_behind():
    problems = read_problems(DATA / "ds1000/ds1000.jsonl.gz")
    with Bench(data=DATA) as bench:

        def state(name, lasting=None):
            return state_after(bench, pictures.assertions_only(problems[name].tests, lasting))

        assert [name for name, lasting in lasting_statements().items() if state(name, lasting) != state(name)] == []
        # Random data, a setting, a bootstrap and an open figure.
        for name in ("matplotlib-511", "matplotlib-527", "matplotlib-565", "matplotlib-558"):
            assert state(name, 0) != state(name)


def test_a_spoilt_table_is_an_error_though_only_the_solution_read_it(tmp_path):
    shutil.copytree(DATA / "ds1000", tmp_path / "ds1000", copy_function=shutil.copyfile)
    (tmp_path / "ds1000/seaborn-data/planets.csv").write_text("a,b\n1,2\n")
    with Bench(data=tmp_path) as bench:
        (task,) = (task for task in bench.tasks("ds1000") if task.id == "matplotlib-539")
        reference = bench.suites["ds1000"].reference(task).content
        result = bench.run(task, lambda episode: reference)
    assert lasting_statements()[task.id] == 0
    assert (result.status, result.reward) == ("environment_error", None)
