import json
import os
import re
import subprocess
from dataclasses import replace

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.records import Submission
from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.store.data import STARTER
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.instructions import instructions_for
from pytest_dsbench.suites.ds1000.libraries import BASE
from pytest_dsbench.suites.ds1000.problems import indexed_tasks, read_problems
from support import DATA, properties

RIGHT = "result = df.groupby('branch')['days'].sum()"


@pytest.fixture(scope="module")
def bench():
    with Bench(data="starter") as bench:
        yield bench


def grade(bench, name, code):
    (task,) = (task for task in bench.tasks("ds1000") if task.id == name)
    bench.prepare([task])
    return bench.suites["ds1000"].grade(task, Submission(code))


@pytest.mark.slow
def test_each_starter_problem_tells_its_reference_from_doing_nothing(bench):
    for name, problem in read_problems(STARTER / "ds1000/ds1000.jsonl").items():
        assert grade(bench, name, problem.reference).status == "passed"
        assert grade(bench, name, "result = score = 0").reward == 0


def test_nothing_that_we_add_to_a_prompt_names_the_variable(bench):
    task = bench.tasks("ds1000")[0]
    with bench.episode(task) as episode:
        added = json.dumps([episode.brief.instructions, [(t.description, t.parameters) for t in episode.tools]])
        assert episode.prompt == read_problems(STARTER / "ds1000/ds1000.jsonl")[task.id].prompt
    assert "submit" in added
    assert "result" not in added


def test_randomness_is_the_same_in_every_job(bench):
    code = "import random\nprint(random.random(), np.random.rand(), np.random.default_rng().random(), hash('a'))"
    first, second = (grade(bench, "pandas-000", code).log for _ in range(2))
    assert first == second
    assert "\n0." in first


def test_ties_in_a_short_sort_keep_their_order_on_every_processor(bench):
    log = grade(bench, "pandas-000", "print(np.argsort(np.repeat([1, 3, 4, 2], 3)).tolist())").log
    assert "[0, 1, 2, 9, 10, 11, 3, 4, 5, 6, 7, 8]" in log


def test_waiting_for_a_cpu_is_not_a_timeout():
    work = f"import time\nend = time.time() + 2\nwhile time.time() < end: pass\n{RIGHT}"
    with Bench(data="starter", grade_timeout=1.5) as bench:
        grade(bench, "pandas-000", RIGHT)
        loops = [
            subprocess.Popen(["timeout", "60", "sh", "-c", "while :; do :; done"], start_new_session=True)
            for _ in range(4 * len(os.sched_getaffinity(0)))
        ]
        try:
            assert grade(bench, "pandas-000", work).status == "passed"
        finally:
            for loop in loops:
                loop.terminate()
                loop.wait()
        assert grade(bench, "pandas-000", f"import time\ntime.sleep(10)\n{RIGHT}").status == "timeout"


def test_broken_tests_and_missing_tables_are_errors(tmp_path):
    records = [json.loads(line) for line in (STARTER / "ds1000/ds1000.jsonl").read_text().splitlines()[:2]]
    records[0]["code_context"] += "\nimport nowhere"
    records[1]["code_context"] += "\n# sns.load_dataset('tips')"
    (tmp_path / "ds1000").mkdir()
    text = "\r\n".join(map(json.dumps, records))
    (tmp_path / "ds1000/ds1000.jsonl").write_bytes(text.encode("utf-8-sig"))
    with Bench(data=tmp_path) as bench:
        results = [bench.run(task, lambda episode: RIGHT) for task in bench.tasks()]
    assert [(r.status, r.reward) for r in results] == [("environment_error", None), ("data_error", None)]
    assert "tips.csv" in results[1].message


@pytest.mark.shared
def test_the_packaged_index_matches_the_data():
    problems = read_problems(DATA / "ds1000/ds1000.jsonl.gz")
    for task in indexed_tasks():
        real = problems.pop(task.id).task
        assert (task.group, task.tags.items() >= real.tags.items()) == (real.group, True)
    assert not problems
    assert len({task.group for task in indexed_tasks()}) == 453


@pytest.mark.shared
@pytest.mark.slow
def test_real_cases():
    problems = read_problems(DATA / "ds1000/ds1000.jsonl.gz")
    assert sum(pictures.is_standard(problem.tests) for problem in problems.values()) == 155
    hidden_import = "m = __import__('tor' + 'ch')\nresult = df.iloc[m.tensor(List).numpy()]"
    with Bench(data=DATA) as bench:
        assert grade(bench, "tensorflow-701", problems["tensorflow-701"].reference + "\n").status == "passed"
        assert grade(bench, "pandas-000", "print('x' * 50_000_000)\nresult = df.iloc[List]").status == "passed"
        assert grade(bench, "pandas-000", hidden_import).status == "passed"


@pytest.mark.shared
@pytest.mark.slow
def test_a_torch_optimiser_does_not_bring_tensorflow(bench):
    optimise = "import sys, torch\ntorch.optim.SGD([torch.zeros(1)], lr=1)\n"
    verdict = grade(bench, "pandas-000", f"{optimise}assert 'tensorflow' not in sys.modules\n{RIGHT}")
    assert verdict.status == "passed"
    assert grade(bench, "pandas-000", f"{optimise}__import__('tensor' + 'flow')\n{RIGHT}").status == "passed"


@pytest.mark.shared
@pytest.mark.full
def test_all_references_pass_with_no_network(project):
    assert project.dsbench("fetch", "ds1000", f"--data={DATA}").code == 0
    project.prefix = ["unshare", "--net", *["--map-current-user"] * bool(os.geteuid())]
    run = project.pytest("--agent=reference", "-k", "ds1000", data=DATA)
    assert (run.code, run.junit.get("tests"), properties(run.junit)["ds1000.score"]) == (0, "1000", "1.0")


def test_only_code_that_does_not_compile_is_invalid(bench):
    raising = [
        "a = np.array(eval('[1 2]'))",
        "import ast\nresult = ast.literal_eval('1 +')",
        "exec('if True:\\npass')",
        "result = df.query('days >')",
        "import xml.etree.ElementTree as tree\nresult = tree.fromstring('<a>')",
    ]
    for code in raising:
        verdict = grade(bench, "pandas-000", code)
        assert (verdict.status, verdict.message[:19]) == ("runtime_error", "The solution raised"), code
    assert grade(bench, "pandas-003", "    return eval('1 +')").status == "runtime_error"
    for code in ("result = df.sum(", "result = 1\nreturn result"):
        verdict = grade(bench, "pandas-000", code)
        assert (verdict.status, verdict.message[:29]) == ("invalid", "The solution does not compile")


def test_the_instructions_name_the_versions_that_grade(bench):
    with bench.episode("pandas-000") as episode:
        instructions = episode.brief.instructions
    for package in ("numpy", "pandas", "scipy", "scikit-learn", "matplotlib", "seaborn"):
        code = f"from importlib.metadata import version\nprint('<' + version({package!r}) + '>')"
        installed = re.search(r"<([\d.]+)>", grade(bench, "pandas-000", code).log)[1]
        assert all(f"{package} {installed}" in text for text in instructions.values())
    assert "torch" not in instructions["direct"]


def test_the_instructions_name_the_versions_of_a_tasks_own_lock():
    problem = read_problems(STARTER / "ds1000/ds1000.jsonl")["pandas-000"]
    lock = Layer("own", "numpy==2.1.0 \\\nruamel-yaml==0.18.6 \\\nscikit-learn==1.6.1 \\\nsix==1.0 \\\n")
    own = replace(problem, prompt="Fit it.", environment=(lock,), packages=("ruamel.yaml", "scikit_learn>=1.5"))
    expected = "Python 3.11 with ruamel-yaml 0.18.6, scikit-learn 1.6.1, numpy 2.1.0."
    assert expected in instructions_for(own)["tools"]
    with_added = replace(problem, environment=(BASE, Layer("added", "polars==1.9.0 \\\n")))
    assert "polars 1.9.0, numpy 1.26.4, pandas 1.5.3" in instructions_for(with_added, ["polars>=1"])["tools"]


@pytest.mark.shared
def test_each_real_problem_is_told_its_librarys_version():
    packages = {"Sklearn": "scikit-learn", "Pytorch": "torch"}
    for problem in read_problems(DATA / "ds1000/ds1000.jsonl.gz").values():
        library = problem.task.tags["library"]
        assert re.search(rf" {packages.get(library, library.lower())} \d", instructions_for(problem)["direct"])
