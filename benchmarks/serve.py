"""Rewards a second from one server, on Pandas and NumPy answers; the official method then grades the same answers.

The answers are recorded ones, right and wrong, with known verdicts. They go through the batch route, by
``RewardFunction``, and then as episodes of many clients of the ``openreward`` SDK, on a new server. Every twentieth
episode also runs a command, so that agents' sandboxes come and go. Each clock includes the graders' start, and the
clients share the CPUs. The target: as many rewards a second as the tuned official method, no wrong reward, no error,
and no sandbox left over.
"""

import argparse
import asyncio
import gzip
import json
import os
import sys
import time
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from official import grade_all
from openreward import AsyncOpenReward
from serving import alive, client_environment, serve

from pytest_dsbench import RewardFunction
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


def in_batches(url, jobs, options):
    reward = RewardFunction(url, token="", on_outage="skip")
    batches = [jobs[start : start + options.batch] for start in range(0, len(jobs), options.batch)]
    return [r for b in batches for r in reward(completions=[job.code for job in b], task=[job.task for job in b])]


def in_episodes(url, jobs, options):
    """Each job's reward, or its error."""
    queue, outcomes = iter(enumerate(jobs)), [None] * len(jobs)

    async def client(environment, tasks):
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

    async def clients():
        async with AsyncOpenReward().environments as environments:
            environment = environments.get("DS1000")
            tasks = {task.task_spec["id"]: task for task in await environment.list_tasks("test")}
            await asyncio.gather(*(client(environment, tasks) for _ in range(options.clients)))

    asyncio.run(clients())
    return outcomes


def cpu_seconds(pid):
    """Its own, without its sandboxes'."""
    return sum(map(int, Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13])) / 100


def measure(name, play, jobs, options, cpus):
    """The rewards a second, or 0 if anything went wrong."""
    with serve("ds1000", "--extract=official", "--tests=official", data=options.data) as server:
        os.environ.update(client_environment(server.url))
        started, in_server, in_clients = time.monotonic(), cpu_seconds(server.process.pid), time.process_time()
        outcomes = play(server.url, jobs, options)
        seconds = time.monotonic() - started
        in_server, in_clients = cpu_seconds(server.process.pid) - in_server, time.process_time() - in_clients
        kept, processes = len(server.sandboxes()), server.commands()
    left = len(alive(processes))
    wrong = [(job, outcome) for job, outcome in zip(jobs, outcomes, strict=True) if outcome != job.passes]
    for job, outcome in wrong:
        print(f"{job.task}: expected {job.passes:d}, got {outcome}")
    print(f"{name}: {seconds:.1f} s, {len(jobs) / seconds:.1f} rewards a second, {len(wrong)} wrong")
    print(f"  CPU a reward: server {in_server / len(jobs) * 1e3:.1f} ms, clients {in_clients / len(jobs) * 1e3:.1f} ms")
    print(f"  sandboxes afterwards: {kept} ({cpus} graders stay warm); processes after shutdown: {left}", flush=True)
    return 0 if wrong or kept > cpus or left else len(jobs) / seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--episodes", type=int, default=1000)
    parser.add_argument("--clients", type=int, default=32)
    parser.add_argument("--batch", type=int, default=256, help="completions in one call of the reward function")
    parser.add_argument("--data", type=Path, default=SHARED / "data")
    parser.add_argument("--recorded", type=Path, default=SHARED / "recorded" / "ds1000")
    parser.add_argument("--as-shipped", action="store_true", help="also time the official method as it is shipped")
    options = parser.parse_args()
    jobs, cpus = read_jobs(options.data, options.recorded, options.episodes), len(os.sched_getaffinity(0))

    print(f"{len(jobs)} answers, {cpus} CPUs; batches of {options.batch}; {options.clients} clients of episodes")
    routes = {"batch route": in_batches, "episodes": in_episodes}
    rates = {name: measure(name, play, jobs, options, cpus) for name, play in routes.items()}

    for name in ("as shipped", "tuned")[not options.as_shipped :]:
        started = time.monotonic()
        verdicts = grade_all([(job.tests, job.code) for job in jobs], options.data, tuned=name == "tuned")
        theirs = time.monotonic() - started
        differing = sum(verdict != job.passes for job, verdict in zip(jobs, verdicts, strict=True))
        print(f"official method, {name}: {theirs:.1f} s, {len(jobs) / theirs:.1f} rewards a second, {differing} wrong")

    ratios = {name: rate * theirs / len(jobs) for name, rate in rates.items()}
    for name, ratio in ratios.items():
        print(f"{name}: {ratio:.2f} times the tuned method's rate; target {'met' if ratio >= 1 else 'NOT met'}")
    return min(ratios.values()) < 1


if __name__ == "__main__":
    sys.exit(main())
