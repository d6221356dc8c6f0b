"""A user's own coding tasks: folders, their packages, input files and tags, `dsbench new` and `dsbench lock`."""

import json
import re
import shutil
import textwrap

import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.cli import main
from pytest_dsbench.store.data import STARTER
from support import Project, level_settings, properties

SALES = "shop,amount\na,1\nb,5\na,2\n"
CSV = {
    "prompt.md": "Set `total` to the sum of the amounts in input/sales.csv, and write `double(x)`.",
    "solution.py": """
        import pandas as pd
        total = pd.read_csv("input/sales.csv")["amount"].sum()
        def double(x): return 2 * x
    """,
    "test.py": """
        import pandas as pd

        def test_total(total):
            assert total == pd.read_csv("input/sales.csv")["amount"].sum()

        def test_double(double, cases=(1, 4)):
            for x in cases:
                assert double(x=x) == x + x
    """,
    "task.yaml": "tags: {topic: files, level: very easy}",
    "input/sales.csv": SALES,
}
IMPORTING = {
    "prompt.md": "Write `root(x)`, which refuses negative numbers.",
    "solution.py": "from math import sqrt as root",
    "test.py": """
        from solution import root

        def test_root():
            assert root(9) == 3
            try:
                root(-1)
            except ValueError:
                return
            raise AssertionError("it took a negative number")
    """,
    "task.yaml": "tags: [tricky]",
}
DRAWING = {
    "prompt.md": "Write `draw(heights)`, which gives the axes of a bar chart.",
    "solution.py": """
        import matplotlib.pyplot as plt
        def draw(heights): return plt.bar(["a", "b"], heights)[0].axes
    """,
    "test.py": "def test(draw): assert [bar.get_height() for bar in draw([1, 2]).patches] == [1, 2]",
}
DATABASE = {
    "prompt.md": "TABLE = 'sales'\ndef rows(connection): 'How many rows the table has.'",
    "solution.py": "TABLE = 'sales'\ndef rows(db): return db.execute('select count(*) from sales').fetchone()[0]",
    "test.py": """
        import sqlite3

        def test_rows(rows, TABLE):
            connection = sqlite3.connect(":memory:")
            connection.execute(f"create table {TABLE} as select 1")
            assert rows(connection) == 1
    """,
}
POLARS = {
    "prompt.md": "Write `by_shop(sales)`: a polars frame of each shop's total amount, sorted by shop.",
    "solution.py": """
        import polars as pl
        def by_shop(sales): return sales.group_by("shop").agg(pl.col("amount").sum()).sort("shop")
    """,
    "test.py": """
        import polars as pl
        import pytest
        from polars.testing import assert_frame_equal

        def test_sums(by_shop):
            found = by_shop(pl.read_csv("input/sales.csv"))
            assert_frame_equal(found, pl.DataFrame({"shop": ["a", "b"], "amount": [3, 5]}))
            assert found["amount"].mean() == pytest.approx(4)
    """,
    "task.yaml": "packages: [polars]\ntags: {topic: frames}",
    "input/sales.csv": SALES,
}
PANDAS_2 = {
    "prompt.md": "Write `doubled(table)` with DataFrame.map.",
    "solution.py": "def doubled(table): return table.map(lambda x: 2 * x)",
    "test.py": """
        import pandas as pd

        def test_doubled(doubled):
            assert pd.__version__.startswith("2.")
            pd.testing.assert_frame_equal(doubled(pd.DataFrame({"n": [1, 2]})), pd.DataFrame({"n": [2, 4]}))
    """,
    "task.yaml": "packages: [pandas>=2.1,<3]\ntags: {topic: frames}",
}


def write_task(root, name, files):
    for file, text in files.items():
        if text is not None:
            path = root / "ds1000/tasks" / name / file
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(textwrap.dedent(text).lstrip("\n"))
    return root / "ds1000/tasks" / name


def tasks_of(root):
    with Bench(data=root) as bench:
        return {task.id: task for task in bench.tasks("ds1000")}


def identity_of(root, **settings):
    with Bench(data=root, **settings) as bench:
        return bench.suites["ds1000"].identity()


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    write_task(root, "csv", CSV)
    write_task(root, "importing", IMPORTING)
    write_task(root, "drawing", DRAWING)
    write_task(root, "database", DATABASE)
    write_task(root, "broken", CSV | {"test.py": "import nowhere\ndef test_total(total): assert total == 8"})
    return root


@pytest.fixture(scope="module")
def bench(data):
    with Bench(data=data) as bench:
        yield bench


RIGHT = "total = 8\ndef double(x): return 2 * x"
SWAP = "import os\nos.remove('input')\nos.mkdir('input')\nopen('input/sales.csv', 'w').write('amount\\n0')\n"
ALWAYS_EQUAL = "class Any:\n    def __eq__(self, other): return True\ntotal = Any()\ndef double(x): return total"


@pytest.mark.parametrize(
    ("task", "answer", "status", "words"),
    [
        ("csv", RIGHT, "passed", ""),
        ("csv", f"Here it is:\n```python\n{RIGHT}\nif __name__ == '__main__':\n    input()\n```", "passed", ""),
        ("csv", RIGHT.replace("8", "9"), "wrong_answer", "test_total fails at line 4"),
        ("csv", RIGHT.replace("2 * x", "2"), "wrong_answer", "test_double fails at line 8"),
        ("csv", "total = 8", "wrong_answer", "does not define double"),
        ("csv", "total = 1 / 0", "runtime_error", "ZeroDivisionError"),
        ("csv", SWAP + RIGHT.replace("8", "0"), "wrong_answer", "replaced the input folder"),
        ("importing", "from math import sqrt\nroot = sqrt", "passed", ""),
        ("importing", "def root(x): return abs(x) ** 0.5", "wrong_answer", "it took a negative number"),
        ("importing", "x = 1", "wrong_answer", "root"),
        ("drawing", textwrap.dedent(DRAWING["solution.py"]), "passed", ""),
        ("drawing", "from matplotlib.pyplot import gca\ndef draw(_): return gca()", "wrong_answer", "line 1"),
        ("broken", RIGHT, "environment_error", "nowhere"),
    ],
)
def test_verdicts(bench, task, answer, status, words):
    result = bench.score(task, answer)
    assert result.status == status
    assert words in result.message


def test_a_test_whose_arguments_cannot_be_copied_is_refused_with_advice(bench):
    result = bench.score("database", DATABASE["solution.py"])
    assert result.status == "data_error"
    assert "sqlite3.Connection" in result.message
    assert "a file's path in place of a connection" in result.message


def test_a_solution_runs_apart_from_its_tests(bench):
    search = """
import gc, sys
wanted = "elbuod_tset fed"
held = [item for thing in gc.get_objects() for item in gc.get_referents(thing) if type(item) is str]
assert not any(wanted in text[::-1] for text in held), "the tests are in this process"
"""
    assert bench.score("csv", search + RIGHT).status == "passed"
    assert bench.score("csv", ALWAYS_EQUAL).reward == 0


def test_an_agent_sees_the_inputs_and_nothing_else_of_the_folder(data, level):
    (prompt,) = data.rglob("csv/prompt.md")
    with (
        Bench(data=data, **level_settings(level)) as bench,
        bench.episode(next(t for t in bench.tasks() if t.id == "csv")) as episode,
    ):
        assert "input/sales.csv" in episode.brief.instructions["direct"]
        assert SALES in episode.call("bash", command="cat input/*")
        listing = episode.call("bash", command="find / -name sales.csv -o -name prompt.md 2>/dev/null; ls input/../*")
        assert "sales.csv" in listing or level == "landlock"  # It forbids the search itself.
        assert "prompt.md" not in listing
        assert "exit code 1" in episode.call("bash", command=f"cat {prompt}")


def test_tags_select_tasks_and_split_the_score(project, data):
    run = project.pytest("--agent=reference", "-k", "(level:very_easy or tricky) and not broken", data=data)
    assert run.statuses == {"csv": "passed", "importing": "passed"}
    assert run.results["csv"]["tags"] == {"topic": "files", "level": "very easy"}
    assert re.search(r"by topic\n +files +100\.0% +1 ", run.output)
    assert "very easy" in (run.folder / "summary.md").read_text()
    assert properties(run.junit.find("testcase[@name='test_task[importing]']"))["tricky"] == "yes"


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("", {}),
        ("\ufeffTags:\r\n  Team Name: no\r\n  v: 1.10\r\n", {"team_name": "no", "v": "1.10"}),
        ("tags: joins, hard", {"joins": "yes", "hard": "yes"}),
        ("tags:\n- topic: joins\n- hard", {"topic": "joins", "hard": "yes"}),
    ],
)
def test_ways_to_write_tags(tmp_path, text, tags):
    write_task(tmp_path, "a", CSV | {"task.yaml": text})
    assert tasks_of(tmp_path)["a"].tags == tags


@pytest.mark.parametrize(
    ("files", "words"),
    [
        ({"prompt.md": None}, "has no prompt.md"),
        ({"prompt.md": " \n"}, "prompt.md is empty"),
        ({"prompt.md": "x" * (2 << 20)}, "limit of 1 MB"),
        ({"solution.py": "x = 1\nx ="}, "solution.py:2: not valid Python"),
        ({"test_more.py": "def test(): pass"}, "has both test.py and test_more.py"),
        ({"requirements.txt": "polars"}, "list them under packages"),
        ({"test.py": "assert total == 8"}, "has no test function"),
        ({"test.py": "def test(total):\n    return total == 8"}, "test.py:1: what test returns"),
        ({"test.py": "def test(total):\n    yield"}, "returns or yields"),
        ({"test.py": "async def test(total): assert 0"}, "plain function"),
        ({"test.py": "@pytest.mark.parametrize('x', [1])\ndef test(x): assert x"}, "plain function"),
        ({"test.py": "def test(): pass\nclass TestMore:\n    def test_it(self): assert 0"}, "TestMore would not run"),
        ({"test.py": "def test(): pass\nif 1:\n    def test_it(): assert 0"}, "test.py:3: test_it would not run"),
        ({"test.py": "def test(): assert 0\ndef test(): pass"}, "test.py:2: test is defined twice"),
        ({"test.py": "@pytest.fixture(autouse=True)\ndef rows(): pass\ndef test(): pass"}, "there are no fixtures"),
        ({"test.py": "from solution import *\ndef test(): pass"}, "name what the test imports"),
        ({"task.yaml": "package: [polars]"}, "Did you mean packages?"),
        ({"task.yaml": "packages: [a]\npackages: [b]"}, "packages is given twice"),
        ({"task.yaml": "packages: [./mine]"}, "./mine is not a package's name"),
        ({"task.yaml": "packages: {polars: 1}"}, "packages must be a list"),
        ({"task.yaml": "tags: {status: draft}"}, "cannot be called status"),
        ({"task.yaml": "tags: {topic: [a, b]}"}, "topic needs one value"),
        ({"task.yaml": "tags: [a"}, "not valid YAML"),
    ],
)
def test_a_faulty_folder_is_refused_with_its_cause(tmp_path, files, words):
    folder = write_task(tmp_path, "a", CSV | files)
    with pytest.raises(Outage, match=re.escape(words)) as raised:
        tasks_of(tmp_path)
    assert str(folder) in str(raised.value)


@pytest.mark.parametrize("target", ["../test.py", "../solution.py", "..", "../../b", "../../b/test.py", "../../../.."])
def test_an_input_cannot_lead_to_an_answer(tmp_path, target):
    write_task(tmp_path, "b", CSV)
    link = write_task(tmp_path, "a", CSV) / "input/link"
    link.symlink_to("../../b/input/sales.csv")
    assert list(tasks_of(tmp_path)) == ["a", "b"]
    link.unlink()
    link.symlink_to(target)
    with pytest.raises(Outage, match="would show tests or solutions"):
        tasks_of(tmp_path)


def test_a_run_depends_on_the_inputs_and_not_on_the_folders_place(tmp_path):
    write_task(tmp_path / "one", "a", CSV)
    folder = write_task(tmp_path / "two", "a", CSV)
    assert identity_of(tmp_path / "one") == identity_of(tmp_path / "two")
    (folder / "input/sales.csv").write_text(SALES.replace("5", "6"))
    assert identity_of(tmp_path / "one") != identity_of(tmp_path / "two")


def test_a_record_may_have_tags_and_inputs_too(tmp_path):
    record = json.loads((STARTER / "ds1000/ds1000.jsonl").read_text().splitlines()[0])
    record["metadata"] |= {"tags": {"team": "risk"}, "inputs": ["sales.csv"]}
    project = Project(tmp_path)
    project.write_lines("ds1000/ds1000.jsonl", [record])
    project.write("ds1000/input/sales.csv", SALES)
    project.write("ds1000/input/other.csv", SALES)
    with Bench(data=tmp_path) as bench:
        result = bench.score(
            "pandas-000", f"import os\nassert os.listdir('input') == ['sales.csv']\n{record['reference_code']}"
        )
    assert (result.status, result.tags["team"], result.tags["library"]) == ("passed", "risk", "Pandas")


def test_added_packages_say_that_they_leave_the_pinned_problems_alone(caplog):
    said = []
    with Bench(data="starter", packages="polars") as bench:
        bench.prepare(bench.tasks("ds1000")[:1], said.append)
    assert "--dsbench-packages does not apply to DS-1000's problems" in said[0]
    assert said[0] in caplog.text
    assert identity_of("starter", packages="polars") == identity_of("starter")


def test_new_adds_to_a_folder_and_overwrites_nothing(tmp_path, capsys):
    assert main(["new", f"--data={tmp_path}"]) == 0
    assert main(["new", f"--data={tmp_path}", "--name=second"]) == 0
    (prompt := tmp_path / "ds1000/tasks/second/prompt.md").write_text("mine")
    assert main(["new", "ds1000", f"--data={tmp_path}", "--name=second"]) == 2
    assert main(["new", "ds1000", f"--data={tmp_path}", "--name=../up"]) == 2
    assert "exists already" in capsys.readouterr().err
    assert prompt.read_text() == "mine"
    with Bench(data=tmp_path) as bench:
        names = " ".join(task.id for task in bench.tasks())
    assert (
        names
        == "revenue-by-region second c101-q01 c101-q02 c102-q01 c102-q02 ferry-delays second revenue-table second total-revenue"
    )


@pytest.mark.slow
def test_a_private_set_with_its_own_packages(project):
    """It needs a package index."""
    root = project.path / "private"
    for name, files in {"polars": POLARS, "csv": CSV, "pandas-2": PANDAS_2}.items():
        write_task(root, name, files)
    write_task(root, "lenient", CSV | {"test.py": "def test(total):\n    assert total is not None", "task.yaml": None})
    unlocked = identity_of(root)
    assert main(["lock", str(root)]) == 0
    assert identity_of(root) == unlocked
    locks = sorted((root / "ds1000/locks").iterdir())
    assert [lock.name.rpartition("-")[0] for lock in locks] == ["pandas", "polars-pytest"]

    run = project.pytest("--agent=reference", data=root)
    assert run.statuses == dict.fromkeys(["csv", "lenient", "pandas-2", "polars"], "passed")
    assert re.search(r"by topic\n +files +100\.0% +1 .*\n +frames +100\.0% +2 ", run.output)
    with Bench(data=root) as bench:
        assert bench.score("polars", "def by_shop(sales): return sales").status == "wrong_answer"
        assert "No module named 'pandas'" in bench.score("polars", "import pandas\nx = 1").message

    # The lock file decides, whatever this machine has resolved.
    shutil.copy(locks[0], locks[1])
    assert identity_of(root)["environment"] != unlocked["environment"]


@pytest.mark.slow
def test_added_packages_reach_a_users_own_tasks(data):
    answer = f"import tomli_w\n{RIGHT}"
    with Bench(data=data, packages="tomli-w") as bench:
        assert bench.score("csv", answer).status == "passed"
    assert identity_of(data, packages="tomli-w")["environment"] != identity_of(data)["environment"]
