"""Many clients play Pandas and NumPy episodes on one server; the official method then grades the same answers.

The answers are recorded ones, right and wrong, with known verdicts. Every twentieth episode also runs a command, so
that agents' sandboxes come and go. The target: as many rewards a second as the tuned official method, no wrong
reward, no error, and no sandbox left over.
"""

import argparse
import asyncio
import gzip
import json
import os
import sys
import time
from collections import Counter
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from official import grade_all
from openreward import AsyncOpenReward
from serving import alive, client_environment, serve

from pytest_dsbench.suites.ds1000.extract import official
from support import SHARED

MODELS = ("gpt-4-0613", "gpt-3.5-turbo-0125")


@dataclass(frozen=True)
class Job:
    task: str
    tests: str
    code: str
    passes: bool


def read_jobs(data, recorded, count):
    with gzip.open(data / "ds1000" / "ds1000.jsonl.gz", "rt") as lines:
        tests = {problem["metadata"]["problem_id"]: problem["code_context"] for problem in map(json.loads, lines)}
    expected = json.loads((recorded / "expected.json").read_text())
    jobs = []
    for model in MODELS:
        for answer in map(json.loads, (recorded / f"{model}-answers.jsonl").read_text().splitlines()):
            number, library = answer["metadata"]["problem_id"], answer["metadata"]["library"].lower()
            if library in ("pandas", "numpy") and number not in expected["either"]:
                passes = number in expected["passed"][model]
                jobs.append(Job(f"{library}-{number:03}", tests[number], official(answer["code"][0]), passes))
    return list(islice(cycle(jobs), count))


async def play(jobs, clients):
    """Each job's reward, or its error."""
    queue, outcomes = iter(enumerate(jobs)), [None] * len(jobs)

    async def client():
        async with AsyncOpenReward().environments as environments:
            environment = environments.get("DS1000")
            tasks = {task.task_spec["id"]: task for task in await environment.list_tasks("test")}
            for index, job in queue:
                try:
                    async with environment.session(task=tasks[job.task]) as session:
                        await session.get_prompt()
                        if index % 20 == 0:
                            echo = await session.call_tool("bash", {"command": f"echo {index}"})
                            assert echo.blocks[0].text == f"{index}\n"
                        outcomes[index] = (await session.call_tool("submit", {"code": job.code})).reward
                except Exception as error:
                    outcomes[index] = repr(error)

    await asyncio.gather(*(client() for _ in range(clients)))
    return outcomes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--data", type=Path, default=SHARED / "data")
    parser.add_argument("--recorded", type=Path, default=SHARED / "recorded" / "ds1000")
    parser.add_argument("--as-shipped", action="store_true", help="also time the official method as it is shipped")
    options = parser.parse_args()
    jobs, cpus = read_jobs(options.data, options.recorded, options.episodes), len(os.sched_getaffinity(0))

    with serve("ds1000", "--extract=official", data=options.data) as server:
        os.environ.update(client_environment(server.url))
        started = time.monotonic()
        outcomes = asyncio.run(play(jobs, options.clients))
        ours = time.monotonic() - started
        kept, processes = len(server.sandboxes()), server.commands()
    left = len(alive(processes))
    wrong = [(job, outcome) for job, outcome in zip(jobs, outcomes, strict=True) if outcome != job.passes]
    for job, outcome in wrong:
        print(f"{job.task}: expected {job.passes:d}, got {outcome}")
    print(f"{len(jobs)} episodes, {options.clients} clients, {cpus} CPUs; rewards: {dict(Counter(outcomes))}")
    print(f"dsbench serve    {ours:6.1f} s  {len(jobs) / ours:5.1f} rewards a second, {len(wrong)} wrong")
    print(f"sandboxes afterwards: {kept} ({cpus} graders stay warm); processes after shutdown: {left}", flush=True)

    for name in ("as shipped", "tuned")[not options.as_shipped :]:
        started = time.monotonic()
        verdicts = grade_all([(job.tests, job.code) for job in jobs], options.data, tuned=name == "tuned")
        theirs = time.monotonic() - started
        differing = sum(verdict != job.passes for job, verdict in zip(jobs, verdicts, strict=True))
        print(f"official method, {name}: {theirs:.1f} s, {len(jobs) / theirs:.1f} rewards a second, {differing} wrong")

    met = not wrong and kept <= cpus and not left and ours <= theirs
    print(f"{theirs / ours:.2f} times the tuned method's rate")
    print(f"target (1 time, no wrong reward, no sandbox left over): {'met' if met else 'NOT met'}")
    return not met


if __name__ == "__main__":
    sys.exit(main())
