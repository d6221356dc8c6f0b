"""Results reach the checker unchanged, and no message makes it run code."""

import json
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest

from pytest_dsbench import Bench
from pytest_dsbench.sandbox.startup import sources_of
from pytest_dsbench.suites.ds1000.inside.data import codec

SCRIPT = Path(__file__).with_name("travelling_values.py")
ROUNDS = 3000


def assert_both_outcomes(output):
    outcomes = json.loads(output.splitlines()[-1])
    assert outcomes["read"] + outcomes["refused"] == ROUNDS
    assert min(outcomes.values()) > ROUNDS / 20


def test_round_trips_and_fuzzing_on_current_libraries():
    run = subprocess.run([sys.executable, SCRIPT, str(ROUNDS)], capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr
    assert_both_outcomes(run.stdout)


def test_round_trips_and_fuzzing_on_the_pinned_libraries():
    with Bench(data="starter") as bench, closing(bench.sandbox(task := bench.tasks("ds1000")[0])) as sandbox:
        bench.prepare([task])
        for module, source in sources_of(codec.__name__).items():
            sandbox.write(module.replace(".", "/") + ".py", source.encode())
        sandbox.write(SCRIPT.name, SCRIPT.read_bytes())
        finished = sandbox.run(f"python {SCRIPT.name} {ROUNDS} --figures", timeout=600)
    assert finished.exit_code == 0, finished.output
    assert_both_outcomes(finished.output)


@pytest.mark.parametrize(
    "tree",
    [
        ["array", "O", ["tuple", 1], "C", ["bytes", 0, 8]],
        ["array", ["list", ["tuple", "a", "O"]], ["tuple", 1], "C", ["bytes", 0, 8]],
        ["array", "f8", ["tuple", 9], "C", ["bytes", 0, 8]],
        ["sparse", "csr", "matrix", ["tuple", 1, 1], *[["array", "i4", ["tuple", n], "C", ["bytes", a, a + 4 * n]] for n, a in ((1, 0), (1, 8), (2, 0))]],
        ["part", "subprocess", "Popen", ["dict", ["tuple"], ["tuple"]]],
        ["type", "eval"],
        ["dateutil zone", "/etc/passwd"],
        ["same", ["again", 0]],
    ],
    ids=["pointers", "pointers in a record", "too few bytes", "an index beyond", "a class", "a function", "a file", "a loop"],
)  # fmt: skip
def test_a_dangerous_message_is_refused(tree):
    with pytest.raises(codec.Unreadable):
        codec.loads(json.dumps(tree).encode(), np.array([0, 1, 99], "i4").tobytes(), object, masks=True)


def test_a_masked_cell_is_read_as_nan_unless_the_tests_look_at_masks():
    message = codec.dumps(np.ma.masked_equal([1, 2], 2), list)
    assert np.isnan(codec.loads(*message, object, masks=False)).tolist() == [False, True]
    assert codec.loads(*message, object, masks=True).tolist() == [1, None]
