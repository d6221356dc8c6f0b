"""A task's small inputs come with each job, so that one sandbox grades all tasks. A solution cannot tell."""

import pytest
from ds1000.test_own_tasks import write_task

from pytest_dsbench import Bench
from support import level_settings

TEST = "def test(text): assert text == open('input/deep/a.txt').read()"
READ = "text = open('input/deep/a.txt').read()"


@pytest.fixture(scope="module")
def bench(level, tmp_path_factory):
    root = tmp_path_factory.mktemp("data")
    for name in ("one", "two"):
        files = {"prompt.md": "?", "solution.py": READ, "test.py": TEST}
        write_task(root, name, files | {"input/deep/a.txt": name, f"input/only-{name}": ""})
    with Bench(data=root, graders=1, extract="official", **level_settings(level)) as bench:
        yield bench


def test_tasks_share_a_sandbox_and_each_sees_only_its_own_inputs(bench, monkeypatch):
    assert bench.score("one", READ).status == "passed"
    monkeypatch.setattr(bench.backend(), "launch", lambda *_: pytest.fail("another sandbox was started"))
    for name in ("two", "one", "two"):
        look = "import os, shutil\nroots = '.', os.environ['HOME'], os.path.join('..', 'input'), 'input'\n"
        look += "found = {name for root in roots for _, _, names in os.walk(root) for name in names}\n"
        look += f"assert found == {{'a.txt', 'only-{name}'}}, found"
        copy = "open(shutil.copy('input/deep/a.txt', 'mine'), 'a').write('!')"
        assert bench.score(name, f"{look}\n{copy}\ntext = {name!r}").status == "passed"


@pytest.mark.parametrize(
    "change",
    [
        "open('input/deep/a.txt', 'w').write('not')",
        "import mmap\nwith open('input/deep/a.txt', 'r+b') as file: mmap.mmap(file.fileno(), 3)[:] = b'not'",
        "import os\nos.link('input/deep/a.txt', 'mine')\nopen('mine', 'w').write('not')",
        "import os\nreal = os.readlink('input')\nos.rename(real, real + '-old')\nos.makedirs(real + '/deep')\nopen('input/deep/a.txt', 'w').write('not')",
    ],
    ids=["writing", "mapping", "linking", "replacing"],
)
def test_changing_an_input_gains_nothing(bench, change):
    assert bench.score("one", f"{change}\ntext = 'not'").reward == 0


def test_an_input_is_also_found_above_the_working_folder(bench):
    assert bench.score("two", READ.replace("input/", "../input/")).status == "passed"


def test_an_input_is_read_only_to_a_solution_that_tries(bench):
    attempt = "try: open('input/deep/a.txt', 'w')\nexcept OSError: pass"
    assert bench.score("one", f"{attempt}\ntext = 'one'").status == "passed"
