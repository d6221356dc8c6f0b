"""The method of DS-1000's own harness, as a baseline: no sandbox, and one fresh fork for each problem.

A pool of workers has imported pandas. Each problem runs in a new child of a worker, in an empty folder,
and imports whatever else it needs. The interpreter and the compiled libraries are those that the product uses.

As its authors ship it, the pool has 16 workers, the libraries choose their own number of threads, and each verdict
comes back through a ``multiprocessing`` manager of its own. Tuned, it has a worker for each core, one thread, and
no managers.
"""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

TIMEOUT_SECONDS = 120


def environment(codes: list[str], data: Path, *, tuned: bool) -> tuple[Path, dict[str, str]]:
    """An interpreter, and the variables with which it finds the libraries and tables for this code."""
    from pytest_dsbench.sandbox.environment import empty_venv, ensure_layer, interpreter, layer_dir
    from pytest_dsbench.suites.ds1000.libraries import BASE, EXTRAS, imports_in

    imported = {name for code in codes for name in imports_in(code)}
    layers = [BASE, *(layer for layer in EXTRAS if imported.intersection(layer.modules))]
    for layer in layers:
        ensure_layer(layer, print)
    env = {
        "PYTHONPATH": ":".join(str(layer_dir(layer)) for layer in layers),
        "SEABORN_DATA": str(data.resolve() / "ds1000" / "seaborn-data"),
        "SCIKIT_LEARN_DATA": str(data.resolve() / "ds1000" / "scikit_learn_data"),
        "MPLBACKEND": "Agg",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        "CUDA_VISIBLE_DEVICES": "-1",
        **({"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"} if tuned else {}),
    }
    return empty_venv(interpreter().executable) / "bin" / "python", env


def grade_all(jobs: list[tuple[str, str]], data: Path, *, tuned: bool) -> list[bool]:
    """Whether each solution passes. A job is a problem's ``code_context`` and the solution."""
    python, env = environment([text for job in jobs for text in job], data, tuned=tuned)
    command, env = [python, "-P", __file__, "tuned" * tuned], os.environ | env
    done = subprocess.run(command, input=json.dumps(jobs), env=env, stdout=subprocess.PIPE, text=True, check=True)
    return json.loads(done.stdout)


def _in_child(job: tuple[str, str], report_pass: Callable[[], object]) -> None:
    def check() -> None:
        os.chdir(folder)
        for stream in (0, 1, 2):
            os.dup2(os.open(os.devnull, os.O_RDWR), stream)
        signal.alarm(TIMEOUT_SECONDS)
        tests, solution = job
        try:
            exec(tests, program := {})
            program["test_execution"](solution)
            program.get("test_string", str)(solution)
            report_pass()
        finally:
            os._exit(0)

    with tempfile.TemporaryDirectory() as folder:
        child = multiprocessing.Process(target=check)
        child.start()
        child.join()


def _as_shipped(job: tuple[str, str]) -> bool:
    with multiprocessing.Manager() as manager:
        passes = manager.list()
        _in_child(job, lambda: passes.append(True))
        return len(passes) > 0


def _tuned(job: tuple[str, str]) -> bool:
    with tempfile.TemporaryFile() as verdict:
        _in_child(job, lambda: os.write(verdict.fileno(), b"1"))
        return os.pread(verdict.fileno(), 1, 0) == b"1"


if __name__ == "__main__":
    import pandas  # noqa: F401

    work = json.load(sys.stdin)
    grade, workers = (_tuned, len(os.sched_getaffinity(0))) if sys.argv[1] else (_as_shipped, 16)
    with ProcessPoolExecutor(workers) as pool:
        json.dump(list(pool.map(grade, work)), sys.stdout)
