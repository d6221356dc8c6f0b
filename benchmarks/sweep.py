"""Times a sweep of six agents against its slowest agent alone, on a slow server: ``python benchmarks/sweep.py``.

The questions are made up and graded by rule, so only waiting and the engine take time. Times include start-up.
"""

import argparse
import contextlib
import sys
import tempfile
import time
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from model_server import ModelServer
from runs.kit import solve, write_quiz

from pytest_dsbench import read_runs
from support import Project

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--seconds", type=float, default=20, help="for one reply of the slowest agent")
parser.add_argument("--challenges", type=int, default=10, help="of four questions each")
arguments = parser.parse_args()

COMMON = "mode: direct\nprices: {input: 2, output: 10}\n"
SHARE_OF_SLOWEST = {"a": 0.5, "b": 0.8, "c": 1.0}


def slowly(request):
    time.sleep(arguments.seconds * SHARE_OF_SLOWEST[request.body["model"]])
    return solve(request)


def timed(agent_file: str, agents: int, options: list[str]) -> float:
    with tempfile.TemporaryDirectory() as folder, ModelServer(slowly) as server:
        project = Project(Path(folder))
        write_quiz(project, challenges=arguments.challenges)
        project.write("agents/m.yaml", COMMON + agent_file)
        started = time.monotonic()
        with contextlib.redirect_stdout(None):
            run = project.pytest("--agent=m", *options, data="quiz", env=server.env)
        seconds = time.monotonic() - started
        if read_runs(run.folder)["reward"].count() != 4 * arguments.challenges * agents:
            sys.exit(f"not every task was graded:\n{run.output}")
    return seconds


ratios = []
for name, options in (("without a cap", []), ("under a cap", ["--dsbench-max-cost=100"])):
    alone = timed("model: c", 1, options)
    together = timed("sweep: {model: [a, b, c], reasoning_effort: [low, high]}", 6, options)
    ratios.append(together / alone)
    print(f"{name}: the slowest alone {alone:.1f} s, all six {together:.1f} s, {ratios[-1]:.2f} times (target: 1.3)")
sys.exit(0 if max(ratios) <= 1.3 else "the target was missed")
