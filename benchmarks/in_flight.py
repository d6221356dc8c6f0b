"""Runs DS-1000 against slow local model servers: ``python benchmarks/in_flight.py [PART ...]``.

The server plays gpt-4-0613's recorded answers. The parts are ``slow`` (256 in flight, beside replay grading),
``thousand`` (1,000 in flight), ``inspect`` (Inspect AI on the same prompts and server), ``auto`` (no option, on a
server with 60 slots) and ``faults`` (no option, on a server that fails). Times include start-up.
"""

import argparse
import contextlib
import json
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from functools import cache
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from engine.servers import Slots
from memory import run_weighed
from model_server import ModelServer, refuse
from official import environment
from runs.kit import solve, write_quiz

from pytest_dsbench.suites.ds1000.problems import read_problems
from support import SHARED, Project, Run

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parts", nargs="*", default=["slow", "thousand", "auto"])
parser.add_argument("--data", type=Path, default=SHARED / "data")
parser.add_argument("--recorded", type=Path, default=SHARED / "recorded" / "ds1000")
parser.add_argument("--seconds", type=float, default=20, help="for one reply")
parser.add_argument("--inspect", default="inspect", help="Inspect AI's command, installed with openai")
arguments = parser.parse_args()

ANSWERS = arguments.recorded.resolve() / "gpt-4-0613-answers.jsonl"
EXPECTED = json.loads((arguments.recorded / "expected.json").read_text())
PROBLEMS = list(read_problems(arguments.data / "ds1000" / "ds1000.jsonl.gz").values())
CODES = [json.loads(line)["code"][0] for line in ANSWERS.read_text().splitlines()]
REPLIES = {problem.prompt: code for problem, code in zip(PROBLEMS, CODES, strict=True)}


def server_with(slots: int) -> tuple[ModelServer, Slots]:
    script = Slots(lambda request: REPLIES[request.prompt], slots, arguments.seconds)
    return ModelServer(script), script


def product(name: str, *options: str, env: dict[str, str]) -> tuple[float, int, bool]:
    """Seconds, peak bytes, and whether the verdicts are the expected ones."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "agents").mkdir()
        Path(folder, "agents/mymodel.yaml").write_text("{model: mymodel, mode: direct}")
        command = [sys.executable, "-m", "pytest", "-m", "ds1000", f"--dsbench-data={arguments.data.resolve()}"]
        command += ["--dsbench-extract=official", "--dsbench-out=run", *options]
        seconds, peak = run_weighed(command, cwd=folder, env=os.environ | env)
        results = Run(0, "", Path(folder, "run")).results
    passed = {int(task[-3:]) for task, result in results.items() if result["reward"]}
    graded = sum(result["reward"] is not None for result in results.values())
    differing = sorted((passed ^ set(EXPECTED["passed"]["gpt-4-0613"])) - set(EXPECTED["either"]))
    print(f"{name}: {seconds:.1f} s, {peak / 1e9:.2f} GB, {len(passed)} of {graded} passed; differs on {differing}")
    return seconds, peak, graded == len(PROBLEMS) and not differing


@cache
def at(concurrency: int) -> tuple[float, int, bool]:
    server, script = server_with(len(PROBLEMS))
    with server:
        measured = product(
            f"{concurrency} in flight", "--agent=mymodel", f"--dsbench-concurrency={concurrency}", env=server.env
        )
    print(f"the server had {script.most} requests at once")
    return measured


def slow() -> bool:
    replay, waiting = product("replay", f"--agent=replay:{ANSWERS}", env={})[0], len(PROBLEMS) * arguments.seconds / 256
    seconds, peak, right = at(256)
    ratio = seconds / max(replay, waiting)
    print(f"{ratio:.2f} times the larger of replay and {waiting:.0f} s of pure waiting (targets: 1.6, and 3.5 GB)")
    return right and ratio <= 1.6 and peak < 3.5e9


def thousand() -> bool:
    return at(1000)[2]


def auto() -> bool:
    server, script = server_with(60)
    with server:
        right = product("auto", "--agent=mymodel", env=server.env)[2]
    print(f"60 slots were {script.fill:.0%} full (target: 80%), with {script.refused} refusals (target: 250)")
    return right and script.fill >= 0.8 and script.refused <= len(PROBLEMS) / 4


def faults() -> bool:
    """On 400 made-up questions with replies of 5 s, so that only the throttle and the retries take time."""
    rng, began = random.Random(0), []

    def is_down(request) -> bool:
        began.append(request.time)
        return 12 <= request.time - began[0] < 24

    def timed(name: str, fails, statuses: list[int]) -> float:
        slots = Slots(solve, 1000, 5)
        with tempfile.TemporaryDirectory() as folder, ModelServer(slots) as server:
            server.script = lambda request: refuse(rng.choice(statuses), "Oops.") if fails(request) else slots(request)
            write_quiz(project := Project(Path(folder)), challenges=100)
            started = time.monotonic()
            with contextlib.redirect_stdout(None):
                run = project.pytest("--agent=mymodel", data="quiz", env=server.env)
            seconds, graded = time.monotonic() - started, sum(r["reward"] is not None for r in run.results.values())
        print(f"{name}: {seconds:.1f} s, {graded} of 400 graded, at most {slots.most} requests at once")
        return seconds if graded == 400 else math.inf

    clean = timed("clean", lambda request: False, [])
    outage = timed("12 s of 503s", is_down, [503])
    scattered = timed("30% get 500, 502 or 429", lambda request: rng.random() < 0.3, [500, 502, 429])
    return outage <= clean + 12 + 3 * 5 and scattered <= 3 * clean


def inspect() -> bool:
    ours, our_peak, _ = at(256)
    python, env = environment([problem.tests for problem in PROBLEMS] + CODES, arguments.data, tuned=True)
    problems = [(problem.prompt, problem.tests) for problem in PROBLEMS]
    server, _ = server_with(len(PROBLEMS))
    with server, tempfile.TemporaryDirectory() as folder:
        setup = Path(folder, "setup.json")
        setup.write_text(json.dumps({"problems": problems, "python": str(python), "env": env}))
        Path(folder, "task.py").write_text(Path(__file__).with_name("inspect_task.py").read_text())
        command = [arguments.inspect, "eval", "task.py", "-T", f"setup={setup}", "--model=openai-api/local/mymodel"]
        command += ["--max-connections=256", "--max-samples=256", "--display=none", "--log-dir=logs"]
        address = {"LOCAL_BASE_URL": server.url, "LOCAL_API_KEY": "none"}
        seconds, peak = run_weighed(command, cwd=folder, env=os.environ | address)
        dump = [arguments.inspect, "log", "dump", "--header-only", *Path(folder, "logs").glob("*.eval")]
        results = json.loads(subprocess.run(dump, capture_output=True, check=True).stdout)["results"]
    accuracy = results["scores"][0]["metrics"]["accuracy"]["value"]
    print(f"Inspect AI: {seconds:.1f} s, {peak / 1e9:.2f} GB, {accuracy:.1%} of {results['completed_samples']} passed")
    print(f"it takes {seconds / ours:.2f} times our time and {peak / our_peak:.2f} times our memory (targets: over 1)")
    return seconds > ours and peak > our_peak


PARTS = {part.__name__: part for part in (slow, thousand, inspect, auto, faults)}
met = [PARTS[name]() for name in arguments.parts]
sys.exit(0 if all(met) else "a target was missed")
