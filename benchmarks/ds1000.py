"""Times DS-1000 grading: ``python benchmarks/ds1000.py DATA ANSWERS [PART ...]``.

The parts are ``speed`` (pytest beside the official method), ``docker`` (beside bwrap), ``memory`` (``-n 16``),
``editions`` and ``collect``. Environments and images are built first and not timed. Every run grades every answer.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path
from statistics import median

from memory import run_weighed
from official import grade_all

from pytest_dsbench.suites.ds1000.extract import official
from pytest_dsbench.suites.ds1000.problems import read_problems

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=lambda text: Path(text).resolve())
parser.add_argument("answers", type=lambda text: Path(text).resolve(), help="such as gpt-4-0613-answers.jsonl")
parser.add_argument("parts", nargs="*", default=["speed", "memory", "collect"])
parser.add_argument("--image", default="", help="Docker's base image")
parser.add_argument("--tuned", action="store_true", help="also time the official method with a worker a core")
parser.add_argument(
    "--sample", type=int, default=1000, help="problems; in a small sample, loading libraries weighs more"
)
arguments = parser.parse_args()


@cache
def product(
    sandbox: str, workers: int, *, weigh: bool = False, edition: str = "official"
) -> tuple[float, frozenset[int], int, list[int]]:
    """Seconds for the whole command, the problems that passed, peak bytes, and all problems that ran."""
    shared = [f"--dsbench-data={arguments.data}", f"--dsbench-sandbox={sandbox}", f"--dsbench-image={arguments.image}"]
    shared.append(f"--dsbench-edition={edition}")
    subprocess.run([sys.executable, "-m", "pytest_dsbench.cli", "fetch", "ds1000", *shared], check=True)
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pytest", f"--agent=replay:{arguments.answers}", f"-n{workers}", *shared]
        command += ["--dsbench-extract=official", "--dsbench-out=run", f"--dsbench-sample={arguments.sample}"]
        started, peak = time.monotonic(), 0
        if weigh:
            peak = run_weighed(command, cwd=folder)[1]
        else:
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL)
        seconds = time.monotonic() - started
        results = [json.loads(line) for line in Path(folder, "run/results.jsonl").read_text().splitlines()]
    passed = frozenset(int(result["task"][-3:]) for result in results if result["reward"])
    errors = sum(result["reward"] is None for result in results)
    print(f"{edition}, {sandbox} -n{workers}: {seconds:.1f} s, {len(passed)} of {len(results)} passed, {errors} errors")
    return seconds, passed, peak, sorted(int(result["task"][-3:]) for result in results)


def speed() -> bool:
    """A virtual machine's speed drifts, so the short run is timed before, between and after the long ones."""
    runs = [product("bwrap", 0)]
    problems = read_problems(arguments.data / "ds1000" / "ds1000.jsonl.gz").values()
    codes = [json.loads(line)["code"] for line in arguments.answers.read_text().splitlines()]
    replies = [code if isinstance(code, str) else code[0] for code in codes]
    jobs = [(problem.tests, official(reply)) for problem, reply in zip(problems, replies, strict=True)]
    times, passed, numbers = {}, runs[0][1], runs[0][3]
    for name in ("as shipped", "tuned")[: 1 + arguments.tuned]:
        started = time.monotonic()
        verdicts = grade_all([jobs[number] for number in numbers], arguments.data, tuned=name == "tuned")
        seconds = times[name] = time.monotonic() - started
        theirs = {number for number, verdict in zip(numbers, verdicts, strict=True) if verdict}
        print(f"official method, {name}: {seconds:.1f} s, {len(theirs)} passed; differs on {sorted(theirs ^ passed)}")
        runs.append(product.__wrapped__("bwrap", 0))
    ratios = {name: seconds / median(run[0] for run in runs) for name, seconds in times.items()}
    print(
        ", ".join(f"{ratio:.2f} times as fast as {name}" for name, ratio in ratios.items()), "(target: 8, as shipped)"
    )
    return ratios["as shipped"] >= 8 and all(run[1] == passed for run in runs)


def docker() -> bool:
    (local, expected, *_), (contained, passed, *_) = product("bwrap", 0), product("docker", 0)
    print(f"docker takes {contained / local:.2f} times as long (target: 1.5); differs on {sorted(passed ^ expected)}")
    return contained <= 1.5 * local and passed == expected


def editions() -> bool:
    official_seconds, verified_seconds = (product("bwrap", 0, edition=name)[0] for name in ("official", "verified"))
    print(f"the verified edition takes {verified_seconds / official_seconds:.2f} times as long (target: 1.5)")
    return verified_seconds <= 1.5 * official_seconds


def memory() -> bool:
    (_, expected, *_), (_, passed, peak, _) = product("bwrap", 0), product("bwrap", 16, weigh=True)
    print(f"-n 16 peaks at {peak / 1e9:.1f} GB (target: 3.5); differs on {sorted(passed ^ expected)}")
    return peak < 3.5e9 and passed == expected


def collect() -> bool:
    command = [sys.executable, "-m", "pytest", "--agent=reference", f"--dsbench-data={arguments.data}", "--co", "-q"]
    times = []
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(5):
            started = time.monotonic()
            subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=True)
            times.append(time.monotonic() - started)
    print(f"collecting all suites: {sorted(times)[2]:.2f} s, the median of 5 (target: 2)")
    return sorted(times)[2] < 2


PARTS = {part.__name__: part for part in (speed, docker, editions, memory, collect)}
met = [PARTS[name]() for name in arguments.parts]
sys.exit(0 if all(met) else "a target was missed")
