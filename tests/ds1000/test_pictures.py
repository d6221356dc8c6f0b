"""Plotting problems draw their reference only when it can matter."""

import shutil
from dataclasses import replace

import pytest
from make_index_plots import left_behind, picture, reads_geometry

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission
from pytest_dsbench.suites.ds1000.plots import Plot, known_plots
from pytest_dsbench.suites.ds1000.problems import OFFICIAL_FOLDER
from support import DATA


@pytest.fixture(scope="module")
def suite():
    with Bench(data=DATA, extract="official") as bench:
        yield bench.suites["ds1000"]


@pytest.mark.shared
@pytest.mark.full
@pytest.mark.parametrize("edition", ["official", "verified"])
def test_the_index_is_true_of_each_reference(edition):
    with Bench(data=DATA, edition=edition) as bench:
        suite, exact = bench.suites["ds1000"], 0
        problems = [suite._problem(task) for task in suite.tasks() if task.tags["library"] == "Matplotlib"]
        for problem in problems:
            name, plot = problem.task.id, suite._plot(problem)
            assert left_behind(suite._grader, problem, plot) == left_behind(suite._grader, problem), name
            pixels = picture(suite._grader, problem)
            assert not plot.rules_out(pixels), name
            assert plot.redraw == reads_geometry(problem.tests), name
            exact += pixels == plot.pixels
    assert exact > 145  # Another processor may round a fitted line otherwise, which only costs time.


@pytest.mark.shared
@pytest.mark.parametrize(("number", "fact"), [(511, "words"), (565, "seeds"), (527, "lasting"), (558, "lasting")])
def test_a_wrong_index_would_show(suite, number, fact):
    """Random data, a bootstrap, a setting and an open figure."""
    problem, plot = suite._problems[f"matplotlib-{number}"], known_plots(OFFICIAL_FOLDER)[f"matplotlib-{number}"]
    assert left_behind(suite._grader, problem, replace(plot, **{fact: 0})) != left_behind(suite._grader, problem)


@pytest.mark.parametrize(
    ("pixels", "ruled_out"),
    [
        ("500 400 1000 900 800 0 digest", False),
        ("500 400 1000 900 815 0 digest", False),
        ("500 400 1000 900 830 0 digest", True),
        ("501 398 2000 900 800 0 digest", False),
        ("500 403 1000 900 800 0 digest", True),
        ("", False),
    ],
)
def test_only_a_plainly_different_picture_is_ruled_out(pixels, ruled_out):
    assert Plot(0, 0, 0, 0, "500 400 1000 900 800 0 digest").rules_out(pixels) is ruled_out


@pytest.mark.shared
@pytest.mark.parametrize(("change", "status"), [("", "passed"), ("plt.figtext(0.5, 0.5, '.')", "wrong_answer")])
def test_the_same_picture_passes_where_the_assertions_fail(suite, change, status):
    problem = suite._problems["matplotlib-582"]  # Its own reference fails them.
    assert suite.grade(problem.task, Submission(f"{problem.reference}\n{change}")).status == status


@pytest.mark.shared
@pytest.mark.parametrize(("change", "is_sent"), [("", False), ("plt.figtext(0.5, 0.5, '.')", True)])
def test_a_figure_stays_behind_only_if_its_picture_is_the_references(suite, change, is_sent):
    problem = suite._problems["matplotlib-600"]
    telling = (
        "plt.Figure.__getstate__ = lambda f, own=plt.Figure.__getstate__: print('sent'.upper(), flush=True) or own(f)"
    )
    verdict = suite.grade(problem.task, Submission(f"{problem.reference}\n{change}\n{telling}"))
    assert (verdict.status, "SENT" in verdict.log) == ("passed", is_sent)


@pytest.mark.shared
@pytest.mark.parametrize(
    ("number", "figure", "draws"),
    [
        (519, "plt.plot(x)", 2),
        (519, "plt.plot(x); plt.tight_layout()", 2),
        (519, "plt.figure(layout='constrained'); plt.plot(x)", 3),
        (519, "plt.plot(x); plt.axis('equal')", 3),
        (519, "plt.style.use('classic'); plt.plot(x)", 3),  # It saves at another resolution.
        (519, "plt.plot(x)\ndef callback(): pass", 3),
        (552, "plt.plot(x)", 3),
    ],
)
def test_a_saved_figure_is_drawn_again_where_that_could_show(suite, number, figure, draws):
    """Saving draws it twice. Problem 552 reads a position."""
    solution = f"x = [1, 3, 2]\n{figure}\nplt.gcf().canvas.mpl_connect('draw_event', print)"
    log = suite.grade(suite._problems[f"matplotlib-{number}"].task, Submission(solution)).log
    assert log.count("DrawEvent") == draws


@pytest.mark.shared
def test_a_spoilt_table_is_an_error(tmp_path):
    shutil.copytree(DATA / "ds1000", tmp_path / "ds1000", copy_function=shutil.copyfile)
    (tmp_path / "ds1000/seaborn-data/planets.csv").write_text("a,b\n1,2\n")
    with Bench(data=tmp_path) as bench:
        (task,) = (task for task in bench.tasks("ds1000") if task.id == "matplotlib-539")
        reference = bench.suites["ds1000"].reference(task).content
        result = bench.run(task, lambda episode: reference)
    assert (result.status, result.reward) == ("environment_error", None)
