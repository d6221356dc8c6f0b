"""Write what is known about the plotting references: ``python tools/make_index_plots.py DATA EDITION``.

Run it after a change of the seed or of a pinned library. ``tests/ds1000/test_pictures.py`` checks the result.
"""

import json
import re
import sys
from dataclasses import astuple, replace

from pytest_dsbench import Bench
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.jobs import Job, run
from pytest_dsbench.suites.ds1000.plots import Plot

GEOMETRY = re.compile(r"\b(get_position|_[xy])\b|bbox|extent|offset|renderer|canvas|savefig|transform")
PROBE = """
def test_execution(solution):
    generate_test_case(1)
    import hashlib, json, matplotlib, os, random, sys, warnings
    numpy, pyplot = sys.modules["numpy"], sys.modules["matplotlib.pyplot"]
    figures = map(pyplot.figure, pyplot.get_fignums())
    state = [
        random.random(), numpy.random.get_state()[3:], dict(matplotlib.rcParams), pyplot.colormaps(),
        matplotlib.colors.get_named_colors_mapping(),
        [(kind, type(converter)) for kind, converter in matplotlib.units.registry.items()],
        [(figure.number, figure.subplotpars.__dict__, list(map(str, figure.findobj()))) for figure in figures],
        sorted(sys.modules), warnings.filters, os.listdir(), dict(os.environ),
    ]
    words = numpy.random.randint(2**32, size=20_000, dtype="uint32").tolist()
    seeds = [numpy.random.bit_generator.randbits(128) for _ in range(200)]
    with open(1, "w", closefd=False) as log:
        print("STATE", json.dumps([hashlib.sha256(repr(state).encode()).hexdigest(), *{summary}]), file=log)
    exec("", {{}})
"""


def _run(grader, problem, tests):
    return run(grader, Job(replace(problem, tests=tests), ""))


def left_behind(grader, problem, plot=None, summary="[words[0], seeds[0]]"):
    """All that a reference leaves behind for a solution, and the next random word and seed."""
    verdict = _run(grader, problem, pictures.assertions_only(problem.tests, plot) + PROBE.format(summary=summary))
    assert verdict.status == "passed", verdict
    return json.JSONDecoder().raw_decode(verdict.log.partition("STATE ")[2])[0]


def picture(grader, problem):
    return _run(grader, problem, pictures.picture_only(problem.tests)).pixels


def reads_geometry(tests):
    return bool(GEOMETRY.search(tests[tests.index("def exec_test") : tests.index("exec_context =")]))


def measure(grader, problem):
    tests = problem.tests
    whole = _, word, seed = left_behind(grader, problem)
    distances = f"[(words + [{word}]).index({word}), (seeds + [{seed}]).index({seed})]"
    plot = Plot(0, 0, 0, int(reads_geometry(tests)), picture(grader, problem))
    for lasting in range(tests.count("\n")):
        _, words, seeds = left_behind(grader, problem, replace(plot, lasting=lasting), distances)
        if left_behind(grader, problem, shorter := replace(plot, lasting=lasting, words=words, seeds=seeds)) == whole:
            return shorter
    raise SystemExit(f"this reference leaves something else behind each time:\n{tests}")


if __name__ == "__main__":
    lines = ["task,lasting,words,seeds,redraw,width,height,red,green,blue,alpha,sha256"]
    with Bench(data=sys.argv[1], edition=sys.argv[2]) as bench:
        suite = bench.suites["ds1000"]
        for problem in map(suite._problem, suite.tasks()):
            if pictures.is_standard(problem.tests):
                *counts, pixels = astuple(measure(suite._grader, problem))
                lines.append(",".join(map(str, [problem.task.id, *counts, *pixels.split()])))
    (suite._edition.folder / "plots.csv").write_text("\n".join(lines) + "\n")
