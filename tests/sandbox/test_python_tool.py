"""The ``python`` tool, whose variables last between calls."""

import secrets

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.core.errors import ToolError
from support import level_settings, processes_with, wait_for


@pytest.fixture
def episode(level):
    settings = {"python_tool": True, "command_timeout": 3, "memory": 256, **level_settings(level)}
    with Bench(data="starter", **settings) as bench, bench.episode(bench.tasks("ds1000")[0]) as episode:
        yield episode


def test_it_is_offered_only_when_asked_for_and_beside_bash():
    def tools(suite, **settings):
        with Bench(data="starter", **settings) as bench, bench.episode(bench.tasks(suite)[0]) as episode:
            return [tool.name for tool in episode.tools]

    assert tools("ds1000") == ["bash", "submit"]
    assert tools("ds1000", python_tool=True) == ["bash", "python", "submit"]
    assert tools("analysis", python_tool=True) == ["answer"]


def test_variables_last_through_errors_and_other_tools(episode):
    assert episode.call("python", code="import numpy\nrows = [1, 2]\nprint('é')\nlen(rows)") == "é\n2\n"
    assert episode.call("bash", command="echo 3 > more.txt") == "[no output]"
    failed = episode.call("python", code="rows.append(int(open('more.txt').read()))\n1 / 0")
    assert '"<cell 2>", line 2' in failed
    assert "<string>" not in failed
    assert "SyntaxError" in episode.call("python", code="rows +")
    episode.call("python", code="raise SystemExit(4)")
    episode.sandbox.write("a.txt", b"a")
    assert episode.sandbox.read("a.txt", 9) == b"a"
    with pytest.raises(ToolError):
        episode.sandbox.read("/etc/passwd", 9999)
    assert episode.call("python", code="rows") == "[1, 2, 3]\n"


@pytest.mark.slow
def test_a_cell_keeps_to_the_limits_and_says_what_is_lost(episode):
    for code, cause in [
        ("while True: pass", "more than 3 seconds"),
        ("import time; x = b'x' * (400 << 20); time.sleep(60)", "256 MB"),
        ("import os; os._exit(7)", "exit code 7"),
    ]:
        episode.call("python", code="kept = 1")
        output = episode.call("python", code=code)
        assert cause in output
        assert "variables are lost" in output
        assert episode.call("python", code="'kept' in globals()") == "False\n"


def test_nothing_runs_between_cells(episode):
    marker = f"99.{secrets.randbelow(10**9)}"
    ticks = "def tick():\n    while True: open('ticks', 'a').write('.'); time.sleep(0.01)"
    start = f"threading.Thread(target=tick).start(); subprocess.Popen(['sleep', '{marker}'])"
    start += "\nwhile not (os.path.exists('ticks') and os.path.getsize('ticks')): time.sleep(0.01)"
    episode.call("python", code=f"import os, subprocess, threading, time\n{ticks}\n{start}")
    before, after = episode.call("bash", command="sleep 0.1; wc -c < ticks; sleep 0.3; wc -c < ticks").split()
    assert before == after != "0"
    wait_for(lambda: not processes_with(marker), 10)
