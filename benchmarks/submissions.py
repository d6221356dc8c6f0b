"""Time and memory of checking and scoring a large submission: ``python benchmarks/submissions.py``.

Each size is graded in a new process, imports included, with its rows in another order than the answers'.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SIZES = (500_000, 1_000_000, 2_000_000)
CASES = (("roc_auc", "text ids"), ("rmse", "number ids"), ("accuracy", "number ids"))
SECONDS, MEGABYTES, GROWTH = 10, 1024, 1.5
"""``GROWTH`` bounds the CPU time for each row at the largest size, against that at the smallest."""


def write(root, metric, kind, rows):
    import numpy as np
    import pyarrow as pa
    import pyarrow.compute as pc
    import pyarrow.csv

    rng = np.random.default_rng(0)
    ids = pa.array(rng.permutation(rows * 5)[:rows])
    if kind == "text ids":
        ids = pc.binary_join_element_wise("customer", ids.cast(pa.string()), "_")
    truth = rng.integers(0, 2, rows)
    guess = truth + rng.normal(size=rows)
    if metric == "accuracy":
        truth, guess = (pa.array(["stayed", "left"]).take(values) for values in (truth, (guess > 0.5).astype(int)))
    folder = root / "data_modeling" / "tasks" / "large"
    folder.mkdir(parents=True, exist_ok=True)
    baseline = 2 if metric == "rmse" else 0.5
    (folder / "task.yaml").write_text(
        f"description: Large.\nmetric: {metric}\nid: id\ntarget: y\nbaseline: {baseline}\n"
    )
    pyarrow.csv.write_csv(pa.table({"id": ids, "y": truth}), folder / "answers.csv")
    pyarrow.csv.write_csv(pa.table({"id": ids, "y": guess}).take(rng.permutation(rows)), root / "submission.csv")


def grade(root):
    started = time.perf_counter()
    import pytest_dsbench.suites.modeling.scoring  # noqa: F401
    from pytest_dsbench import Bench

    loaded = time.process_time()
    with Bench(data=root) as bench:
        result = bench.score(bench.tasks("modeling")[0], root / "submission.csv")
    assert result.status == "passed", result.message
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(json.dumps([time.perf_counter() - started, time.process_time() - loaded, peak]))


def step(*arguments):
    """In a process of its own, as a child's peak memory starts at its parent's."""
    return subprocess.check_output([sys.executable, __file__, *map(str, arguments)])


def main():
    met = True
    print(f"{'metric':10}{'ids':12}{'rows':>10}{'seconds':>9}{'CPU after imports':>19}{'peak MB':>9}")
    for metric, kind in CASES:
        cost = []
        for rows in SIZES:
            with tempfile.TemporaryDirectory() as folder:
                step("write", folder, metric, kind, rows)
                seconds, cpu, peak = json.loads(step("grade", folder))
            print(f"{metric:10}{kind:12}{rows:10,}{seconds:9.2f}{cpu:19.2f}{peak:9.0f}")
            cost.append(cpu / rows)
            met &= seconds < SECONDS and peak < MEGABYTES
        print(f"  CPU time for each row, largest size against smallest: {cost[-1] / cost[0]:.2f}")
        met &= cost[-1] / cost[0] < GROWTH
    print(f"target (under {SECONDS} s and {MEGABYTES} MB, growth under {GROWTH}): {'met' if met else 'NOT met'}")


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["write", folder, metric, kind, rows]:
            write(Path(folder), metric, kind, int(rows))
        case ["grade", folder]:
            grade(Path(folder))
        case _:
            main()
