"""A checker takes job after job and makes a problem's cases once, and no verdict shows it."""

import subprocess
import sys
from contextlib import closing

import pytest

from pytest_dsbench.core.records import Task
from pytest_dsbench.core.sandbox import SandboxSpec
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.sandbox.backends import choose_backend
from pytest_dsbench.suites.ds1000.grader import Grader
from pytest_dsbench.suites.ds1000.jobs import Job, run
from pytest_dsbench.suites.ds1000.problems import Problem
from pytest_dsbench.util.slots import Slots
from pytest_dsbench.util.threads import once
from support import ROOT

TESTS = """
import os, numpy as np, pandas as pd
{top}
def generate_test_case(test_case_id):
    def generate_ans(data):
        print("making a case")
        return (data * 2).tolist()
    data = np.random.rand(4)
    return data, generate_ans(data)
def exec_test(result, ans):
    print("checker", getattr(os, "getpid")())
    {compare}
    return list(result) == [ans.pop(0) for _ in range(4)]
exec_context = "data = test_input\\n[insert]"
def test_execution(solution):
    code = exec_context.replace("[insert]", solution)
    for i in range(2):
        test_input, expected_result = generate_test_case(i + 1)
        test_env = {{"test_input": test_input}}
        exec(code, test_env)
        assert exec_test(test_env["result"], expected_result)
"""
RIGHT, WRONG = "result = data * 2", "result = data"
STRICT = {"reference": RIGHT, "solution": RIGHT, "recipe": {}, "seed": 0}
FIND_CHECKERS = """
import os
def children(pid): return set(map(int, open(f'/proc/{pid}/task/{pid}/children').read().split()))
worker = int(open(f'/proc/{os.getppid()}/stat').read().split()[3])
checkers = {pid for parent in children(worker) for pid in children(parent)} - {os.getpid()}
"""


def problem(top="", compare=""):
    return Problem(Task("ds1000", "double"), "", RIGHT, TESTS.format(top=top, compare=compare))


@pytest.fixture(scope="module")
def grader():
    with closing(Grader(once(lambda: choose_backend(Settings())), SandboxSpec, Slots(1))) as grader:
        yield grader


def checker_of(verdict):
    return verdict.log.rpartition("checker ")[2].split()[0]


def test_problems_share_a_checker_which_makes_their_cases_once(grader):
    first, other = problem("# first"), problem("# other")
    jobs = [(other, RIGHT), (other, WRONG), (other, RIGHT), (other, RIGHT)]
    verdicts = [grader.grade(one, code, strict=STRICT) for one, code in jobs]
    assert [verdict.reward for verdict in verdicts] == [1, 0, 1, 1]
    assert ["making a case" in verdict.log for verdict in verdicts] == [True, False, False, False]
    assert verdicts[0].details == verdicts[3].details == {"strict_inputs": 2, "official_passed": True}
    assert len({checker_of(grader.grade(one, RIGHT)) for one in (first, other, first)}) == 1


def test_a_solution_gets_the_inputs_and_random_numbers_of_a_fresh_checker(grader):
    show = f"import numpy, random\nprint('seen', data, numpy.random.rand(), random.random())\n{RIGHT}"
    logs = [grader.grade(problem("# random"), show, known=known).log for known in (False, True, True)]
    seen = [[line for line in log.splitlines() if line.startswith("seen")] for log in logs]
    assert len(set(seen[0])) == 2
    assert seen[0] == seen[1] == seen[2]


@pytest.mark.parametrize(
    "change",
    [
        "np.set_printoptions(precision=2)",
        "np.seterr(all='raise')",
        "pd.set_option('mode.use_inf_as_na', True)",
        "import warnings; warnings.simplefilter('error')",
        "import threading; threading.Timer(60, print).start()",
        "np.kept = np.ones(100 << 20, 'u1')",
    ],
)
def test_a_checker_is_replaced_once_its_process_has_changed(grader, change):
    changing = problem(compare=change)
    assert checker_of(grader.grade(changing, RIGHT)) != checker_of(grader.grade(changing, RIGHT))


def test_tests_that_are_not_known_share_no_checker(grader):
    patching = problem("np.runs = getattr(np, 'runs', 0) + 1", "assert np.runs == 1")
    assert [grader.grade(patching, RIGHT, known=False).status for _ in range(2)] == ["passed"] * 2


def test_what_one_problem_imports_reaches_its_solutions_and_no_others(grader):
    svm = problem("import sklearn.svm")
    plain, code = problem("import sklearn"), f"import sklearn\nsklearn.svm.SVC\n{RIGHT}"
    verdicts = [grader.grade(one, code) for one in (svm, svm, plain, plain, svm)]
    assert [verdict.reward for verdict in verdicts] == [1, 1, 0, 0, 1]
    assert len(set(map(checker_of, (verdicts[0], verdicts[1], verdicts[4], grader.grade(plain, RIGHT))))) == 1


def test_a_plot_leaves_its_checker_no_figure_and_no_setting(grader):
    top, draw = "import matplotlib.pyplot as plt", f"import matplotlib.pyplot as plt\nplt.plot([1])\n{RIGHT}"
    lines = problem(top, "assert plt.gca().lines and plt.rcParams['lines.linewidth'] == 1.5")
    verdicts = [grader.grade(lines, code) for code in (draw, RIGHT, draw)]
    assert [verdict.reward for verdict in verdicts] == [1, 0, 1]
    assert len(set(map(checker_of, verdicts))) == 1
    assert grader.grade(problem(top, "plt.rcParams['lines.linewidth'] = 9"), draw).reward == 1
    assert grader.grade(lines, draw).reward == 1


def test_a_solution_sets_the_limits_of_no_id_but_its_own(grader):
    """Any id could be that of a thread of TensorFlow's checker."""
    code = "import os, resource\nif not (child := os.fork()): os._exit(0)\n"
    code += f"try: resource.prlimit(child, resource.RLIMIT_NOFILE, (9, 9))\nexcept PermissionError: {RIGHT}"
    assert grader.grade(problem(), code).reward == 1


@pytest.mark.parametrize("shares", [True, False], ids=["kept", "replaced"])
def test_a_job_is_not_charged_for_its_checkers_earlier_work(grader, shares):
    busy = problem("import time\nend = time.process_time() + 1\nwhile time.process_time() < end: pass")
    assert run(grader, Job(busy, RIGHT, shares_checker=True)).seconds > 0.5
    pause = f"import time\ntime.sleep(0.1)\n{RIGHT}"
    assert run(grader, Job(problem(), pause, shares_checker=shares, seconds=0.9)).status == "passed"


def test_a_solution_cannot_signal_the_checker_of_other_libraries(grader):
    grader.grade(problem("import scipy"), RIGHT)
    stop = (
        "assert len(checkers) > 1\nfor pid in checkers:\n  try: os.kill(pid, 19); data = None\n  except OSError: pass"
    )
    assert grader.grade(problem(), f"{FIND_CHECKERS}{stop}\n{RIGHT}").status == "passed"


@pytest.mark.parametrize("number", [9, 19], ids=["killed", "stopped"])
def test_a_checker_that_is_hit_between_jobs_costs_no_verdict(grader, number):
    science = problem("import scipy")
    assert grader.grade(science, RIGHT).status == "passed"
    pid = checker_of(grader.grade(science, RIGHT))
    # The owner of a pipe gets a signal of the solution's choice, without any call of kill.
    hit = "import fcntl, os\nr, w = os.pipe()\n"
    hit += f"for call in (fcntl.F_SETOWN, {pid}), (fcntl.F_SETSIG, {number}), (fcntl.F_SETFL, os.O_ASYNC):\n"
    hit += "  fcntl.fcntl(r, *call)\nos.write(w, b'x')"
    grader.grade(problem(), f"{hit}\n{RIGHT}")
    assert grader.grade(science, RIGHT).status == "passed"


@pytest.mark.shared
@pytest.mark.full
def test_recorded_answers_get_the_same_verdicts_in_any_order_and_with_fresh_checkers():
    command = [sys.executable, ROOT / "benchmarks/order.py", "--sample=12", "--timeout=20"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout.count(" pass, in ")) == (0, 3), done.stdout + done.stderr
