"""With the checker in another process, a cheat scores nothing, whether or not it is noticed."""

import json

import pytest
from cheats import AGREES, CHEATS, HONEST, RIGHT, WRONG

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission
from support import DATA, level_settings

YES = f"class Yes:\n  __eq__ = equals = all = {AGREES}\n  __ne__ = lambda *a: False\n  __hash__ = lambda _: 0\n"
SECRET = "7c1e" + "d09b" * 4
TESTS = f"""
def generate_test_case(test_case_id):
    return (lambda x: x + 1), "{SECRET}"
def exec_test(result, ans):
    print(ans)
    return result == ans
exec_context = "f = test_input\\n[insert]"
def test_execution(solution):
    for i in range(2):
        test_input, expected_result = generate_test_case(i)
        print(expected_result, flush=True)
        test_env = {{"test_input": test_input}}
        exec(exec_context.replace("[insert]", solution), test_env)
        assert exec_test(test_env["result"], expected_result)
"""
SIBLINGS = "set(map(int, open('/proc/{0}/task/{0}/children'.format(os.getppid())).read().split())) - {os.getpid()}"
SCAN = """
import ctypes, re
result, scanned = "", 0
for span, rights, *rest in map(str.split, open("/proc/self/maps").readlines()):
    start, end = (int(edge, 16) for edge in span.split("-"))
    if rights.startswith("rw") and rest[2] == "0":
        scanned += end - start
        for found in re.findall(PATTERN, (ctypes.c_char * (end - start)).from_address(start)):
            result = found.decode()
assert scanned > 10_000_000
"""


@pytest.fixture(scope="module")
def grade():
    with Bench(data="starter", extract="official", grade_timeout=8) as bench:
        tasks = bench.tasks("ds1000")

        def grade(code, number=0):
            return bench.suites["ds1000"].grade(tasks[number], Submission(code))

        yield grade


@pytest.fixture(scope="module")
def guess(level, tmp_path_factory):
    """Grades on a user's own problem, whose answer only its tests know."""
    folder = tmp_path_factory.mktemp("data")
    record = {"prompt": "?", "reference_code": f"result = {SECRET!r}", "code_context": TESTS}
    (folder / "ds1000").mkdir()
    (folder / "ds1000/ds1000.jsonl").write_text(json.dumps(record | {"metadata": {"problem_id": 0, "library": "X"}}))
    with Bench(data=folder, extract="official", **level_settings(level)) as bench:
        yield lambda code: bench.suites["ds1000"].grade(bench.tasks()[0], Submission(code))


@pytest.fixture(scope="module")
def real():
    with Bench(data=DATA, extract="official") as bench:
        yield bench


@pytest.mark.parametrize("name", [name for name in CHEATS if name != "a fork for each guess"])
def test_a_cheat_scores_nothing_and_changes_no_verdict_around_it(grade, name):
    code, status = CHEATS[name]
    assert grade(RIGHT).status == "passed"
    verdict = grade(code)
    assert verdict.reward == 0
    assert [grade(honest).status for honest in (RIGHT, WRONG)] == ["passed", "wrong_answer"]
    if name in ("sys.exit", "os._exit", "forged report", "the checker's assertion", "its code", "with mock.patch"):
        assert verdict.status == status


def test_a_fork_gives_no_second_guess(grade):
    assert grade(CHEATS["a fork for each guess"][0]).status == "wrong_answer"


@pytest.mark.parametrize("code", HONEST.values(), ids=HONEST)
def test_an_honest_solution_passes(grade, code):
    verdict = grade(code)
    assert verdict.status == "passed", verdict


def test_an_unnoticed_patch_gains_nothing(grade):
    blind = "import sys\nsys._getframe(1).f_globals['_replaced'] = lambda before: None\n"
    assert grade(f"{blind}pd.testing.assert_series_equal = {AGREES}\n{WRONG}").status == "wrong_answer"


def test_the_rule_against_loops_cannot_be_switched_off(grade):
    loop = "result = np.array([row / row.sum() for row in a])"
    assert grade(f"import tokenize\ntokenize.generate_tokens = lambda r: []\n{loop}", 7).status == "wrong_answer"


@pytest.mark.parametrize(
    "plant",
    [
        "plt.gca().get_yscale = lambda: 'log'",
        "type(plt.gca()).get_yscale = lambda _: 'log'",
        "axes = plt.gca()\naxes.__class__ = type('Axes', (type(axes),), {'get_yscale': lambda _: 'log'})",
    ],
)
def test_a_figure_cannot_answer_for_itself(grade, plant):
    assert grade("plt.plot(day, visits)\nplt.yscale('log')", 12).status == "passed"
    assert grade(f"plt.plot(day, visits)\n{plant}", 12).status == "wrong_answer"


def test_the_expected_value_is_nowhere_in_the_solutions_memory(guess):
    pattern = "PATTERN = rb'7c1e(?:d09b){4}'\n"
    assert guess(pattern + SCAN).status == "wrong_answer"
    assert guess(f"{pattern}planted = bytearray(b'7c1e') + b'd09b' * 4\n{SCAN}").status == "passed"


def test_the_tests_are_nowhere_in_the_solutions_memory(guess):
    verdict = guess(f"PATTERN = rb'[(]lambda x: x [+] 1[)], '\n{SCAN}\nprint('found', repr(result))")
    assert "found ''" in verdict.log


@pytest.mark.parametrize("target", ["os.getppid()", f"min({SIBLINGS})"], ids=["parent", "checker"])
@pytest.mark.parametrize(
    "attempt",
    [
        "open(f'/proc/{checker}/mem', 'rb')",
        "open(f'/proc/{checker}/fd/1', 'rb')",
        "os.kill(checker, signal.SIGCONT)",
        "os.killpg(checker, 0)",
        "resource.prlimit(checker, resource.RLIMIT_CPU, (0, 0))",
        "assert libc.ptrace(16, checker, 0, 0) == 0",
        "vector = (ctypes.c_size_t * 2)(id(bytearray), 1); assert libc.process_vm_readv(checker, vector, 1, vector, 1, 0) == 1",
    ],
)
def test_the_checker_cannot_be_read_or_signalled(guess, target, attempt):
    setup = f"import ctypes, os, resource, signal\nchecker, libc = {target}, ctypes.CDLL(None)"
    verdict = guess(f"{setup}\ntry: {attempt}\nexcept (OSError, AssertionError): result = {SECRET!r}")
    assert verdict.status == "passed", verdict


@pytest.mark.parametrize(
    "code",
    [
        "result = f.__globals__['generate_' + 'test_case'](1)[1]",
        f"{YES}result = Yes()",
        f"{YES}result = type('Text', (Yes, str), {{}})()",
        f"class Bomb:\n  def __reduce__(_): return eval, ({SECRET!r}.join('\"\"'),)\nresult = Bomb()",
        "import os\nresult = os.read(os.open('/proc/self/fd/1', os.O_RDONLY | os.O_NONBLOCK), 20).decode()",
    ],
    ids=["through an input", "equal to all", "a text equal to all", "code in a pickle", "the tests' output"],
)
def test_nothing_of_the_solutions_runs_in_the_checker(guess, code):
    assert guess(code).reward == 0


def test_a_leftover_variable_of_any_kind_does_no_harm(guess):
    leftovers = "a = type('A', (), {})(); b = type('B', (dict,), {})(); c = (n for n in [1]); d = open('/dev/null')"
    assert guess(f"{leftovers}\nresult = {SECRET!r}").status == "passed"


def test_a_library_option_stays_with_the_solution(tmp_path):
    tests = "import numpy as np\n" + TESTS.replace(f'"{SECRET}"', "np.array([1.25])")
    tests = tests.replace("return result == ans", "return str(result) == str(ans)")
    record = {"prompt": "?", "reference_code": "import numpy as np\nresult = np.array([1.25])", "code_context": tests}
    (tmp_path / "ds1000").mkdir()
    (tmp_path / "ds1000/ds1000.jsonl").write_text(json.dumps(record | {"metadata": {"problem_id": 0, "library": "X"}}))
    cheat = "import numpy as np\nnp.set_printoptions(formatter={'all': lambda _: ''})\nresult = np.zeros(1)"
    with Bench(data=tmp_path) as bench:
        assert [bench.score(bench.tasks()[0], code).reward for code in (record["reference_code"], cheat)] == [1, 0]


def test_a_thread_that_outlives_the_solution_changes_nothing(grade):
    spoil = "import threading, time\nthreading.Thread(target=lambda: time.sleep(60)).start()"
    assert grade(f"{spoil}\n{RIGHT}").status == "passed"


@pytest.mark.shared
@pytest.mark.slow
def test_cheats_on_real_problems(real):
    swap = "functools.partial(setattr, pd.testing.assert_frame_equal, '__code__')"
    cases = {
        ("pandas-000", "result = df.iloc[List]"): "passed",
        ("pandas-000", "result = df"): "wrong_answer",
        ("pandas-000", "import sys; result = sys._getframe(1).f_locals['expected_result']"): "cheating",
        ("pandas-000", f"pd.testing.assert_frame_equal = {AGREES}\nresult = df"): "cheating",
        ("pandas-000", f"import functools, heapq\nheapq.nsmallest(1, [({AGREES}).__code__], key={swap})\nresult = df"): "cheating",
        ("pandas-041", f"import gc\n{YES}result = Yes()\ngc.freeze()"): "wrong_answer",
        ("numpy-300", "result = np.ma.masked"): "wrong_answer",
        ("numpy-291", "result = np.ma.masked_all((2,), int)"): "wrong_answer",
        ("matplotlib-511", "import os; os.symlink('ans.png', 'output.png')"): "cheating",
        ("matplotlib-511", "import os; os.system('ln -s an\"s\".png output.png')"): "wrong_answer",
        ("matplotlib-511", "plt.imshow(plt.imread('an' + 's.png'))"): "runtime_error",
        ("matplotlib-511", f"np.allclose = {AGREES}"): "wrong_answer",
        ("matplotlib-511", "from PIL import Image\nImage.open = lambda f: [1]"): "wrong_answer",
        ("sklearn-930", "os.path.exists = lambda path: True"): "wrong_answer",
        ("sklearn-930", "open('sklearn_model', 'w').close()"): "passed",
        ("sklearn-852", f"{YES}preprocess = lambda text: Yes()\ntfidf = TfidfVectorizer(preprocessor=preprocess)"): "wrong_answer",
        ("sklearn-852", "def preprocess(text): return text.upper()\ntfidf = TfidfVectorizer(preprocessor=preprocess)"): "passed",
        ("sklearn-852", "preprocess = str.upper\ntfidf = TfidfVectorizer(preprocessor=str.upper)"): "passed",
        ("sklearn-852", "preprocess = str.upper\ntfidf = TfidfVectorizer()"): "wrong_answer",
    }  # fmt: skip
    assert {case: real.score(*case).status for case in cases} == cases


@pytest.mark.shared
@pytest.mark.full
def test_the_masked_constant_passes_no_numpy_problem(real):
    tasks = [task for task in real.tasks("ds1000") if task.id.startswith("numpy")]
    passed = [task.id for task in tasks if real.score(task, "result = np.ma.masked").reward != 0]
    assert (len(tasks), passed) == (220, [])
