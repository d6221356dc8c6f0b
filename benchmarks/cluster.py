"""Measures the ray backend on a head and two nodes on this machine: ``python benchmarks/cluster.py [PART ...]``.

``replay``  pytest replays recorded DS-1000 answers: with bwrap before the cluster starts, and then through Ray.
``driver``  The driver's CPU time and memory for each reward, open episode and turn, and the cores that it could feed.

It needs root, for the namespaces. Starting the cluster and building environments are not timed.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1] / "tests"))

from model_server import ModelServer, call
from ray_cluster import Cluster, process_tree
from samples import SHARED, Stopwatch, add_options, groups_of_eight, tasks_by_number

from pytest_dsbench import Bench, RewardFunction
from pytest_dsbench.sandbox.environment import layer_dir
from pytest_dsbench.suites.ds1000.libraries import BASE, EXTRAS

TURNS = 12


def cpu_seconds(roots):
    """Of these processes, all below them, and the children that those have waited for."""
    ticks = sum(int(field) for root in roots for fields in process_tree(root).values() for field in fields[11:15])
    return ticks / os.sysconf("SC_CLK_TCK")


def resident_mb():
    return int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


def machines_of(cluster):
    return [machine.process.pid for machine in (cluster.head, *cluster.nodes.values())]


def replay_once(options, cluster=None):
    """The seconds of the whole command, and each task's status."""
    command = [sys.executable, "-m", "pytest", f"--agent=replay:{options.replayed}", f"--dsbench-data={options.data}"]
    command += [
        "--dsbench-extract=official",
        "--dsbench-out=run",
        f"--dsbench-sample={options.sample}",
        "-k",
        options.k,
    ]
    command.append(f"--dsbench-sandbox={'ray' if cluster else 'bwrap'}")
    prefix, env, roots = (cluster.prefix, cluster.env, machines_of(cluster)) if cluster else ([], {}, [])
    before = most = cpu_seconds(roots)
    with tempfile.TemporaryDirectory() as folder:
        with Stopwatch() as watch:
            process = subprocess.Popen([*prefix, *command], cwd=folder, env=os.environ | env, stdout=subprocess.DEVNULL)
            while process.poll() is None:
                try:
                    process.wait(2)
                except subprocess.TimeoutExpired:
                    most = max(most, cpu_seconds(roots))  # An ended actor's time drops out of the sum.
        results = map(json.loads, Path(folder, "run/results.jsonl").read_text().splitlines())
        statuses = {result["task"]: result["status"] for result in results}
    passed = sum(status == "passed" for status in statuses.values())
    nodes = f", and {most - before:.1f} CPU s on the cluster" if cluster else ""
    print(f"{'ray' if cluster else 'bwrap'}: {watch}{nodes}; {passed} of {len(statuses)} pass", flush=True)
    return watch.seconds, statuses


def weigh_rewards(options, bench):
    tasks = tasks_by_number(bench)
    groups = [(tasks[number], codes) for number, codes in groups_of_eight(options.answers, 1000, options.seed)]
    chosen = [(task, codes) for task, codes in groups if task.tags["library"] in ("Pandas", "Numpy")]
    # The nodes have only the base layer, and a few of these problems need another.
    others = [module for layer in EXTRAS for module in layer.modules]
    question = bench.suites["ds1000"].question
    chosen = [(task, codes) for task, codes in chosen if not re.search("|".join(others), question(task) + str(codes))]
    answers = [(task.id, code) for task, codes in chosen[: options.rewards // 8 + 2] for code in codes]
    reward = RewardFunction(bench)

    def grade(batch):
        assert None not in reward(completions=[code for _, code in batch], task=[task for task, _ in batch])

    grade(answers[:16])  # Starts the graders.
    timed, memory = answers[16:], resident_mb()
    nodes, own = -cpu_seconds(options.nodes), -time.process_time()
    grade(timed)
    own += time.process_time()
    nodes += cpu_seconds(options.nodes)
    print(f"{len(timed)} strict rewards of Pandas and NumPy; the driver has {memory:.0f} MB before them")
    grown = resident_mb() - memory
    print(f"  each: {1000 * own / len(timed):.2f} CPU ms and {1000 * grown / len(timed):.0f} KB on the driver,")
    print(f"  and {1000 * nodes / len(timed):.0f} CPU ms on the nodes: one core of the driver feeds {nodes / own:.0f}")


def weigh_episodes(options, bench):
    task, count = bench.tasks("ds1000")[0], options.episodes
    with ExitStack() as stack:
        for _ in range(2):  # These start the nodes' actors and a grader.
            stack.enter_context(bench.episode(task)).call("bash", command="true")
        memory, opening = resident_mb(), -time.process_time()
        episodes = [stack.enter_context(bench.episode(task)) for _ in range(count)]
        for episode in episodes:
            assert episode.call("bash", command="echo up") == "up\n"
        opening += time.process_time()
        memory, calling = resident_mb() - memory, -time.process_time()
        for episode in episodes * 4:
            episode.call("bash", command="true")
        calling += time.process_time()
        idle = -time.process_time()
        time.sleep(5)
        idle += time.process_time()
    print(f"{count} open episodes, which take {idle / 5:.1%} of a core while they wait")
    print(f"  each: {1000 * opening / count:.1f} CPU ms to open, and {1000 * memory / count:.0f} KB")
    print(
        f"  a command: {250 * calling / count:.2f} CPU ms: at a second each, one core feeds {4 * count / calling:.0f}"
    )


def weigh_turns(bench):
    first, *tasks = bench.tasks("ds1000")[:25]
    bench.run(first, "test-model")  # Loads the model's client.
    own = -time.process_time()
    turns = sum(result.turns for result in bench.run_many(tasks, "test-model", concurrency=8))
    own += time.process_time()
    print(f"{turns} turns of the built-in agent, each with a request and a command, in episodes of {TURNS}")
    print(f"  each: {1000 * own / turns:.2f} CPU ms: at a second for its command, one core feeds {turns / own:.0f}")


def as_driver(options):
    with Bench(data=options.data, sandbox="ray", extract="official") as bench:
        weigh_episodes(options, bench)  # First, or they would fit into memory that the rewards have freed.
        weigh_rewards(options, bench)
        weigh_turns(bench)


def play(request):
    return call("bash", command="true") if len(request.results) < TURNS - 1 else call("submit", code="result = df")


def main(options):
    is_met = True
    if "replay" in options.parts:
        fetch = [sys.executable, "-m", "pytest_dsbench.cli", "fetch", "ds1000", f"--data={options.data}"]
        subprocess.run([*fetch, "--sandbox=bwrap"], check=True)
        local = replay_once(options)
    layers = [layer for layer in (BASE, *EXTRAS) if layer_dir(layer).exists()] if "replay" in options.parts else [BASE]
    with Cluster(layers) as cluster:
        cluster.add("node1", "node2", memory_gb=8)
        if "replay" in options.parts:
            remote = replay_once(options, cluster)
            print(
                f"{remote[0] / local[0]:.2f} times the local time (target: 1.3); same verdicts: {remote[1] == local[1]}"
            )
            is_met = remote[0] <= 1.3 * local[0] and remote[1] == local[1]
        if "driver" in options.parts:
            nodes = [str(node.process.pid) for node in cluster.nodes.values()]
            with cluster.network(), ModelServer(play) as server:
                command = [*cluster.prefix, sys.executable, *sys.argv, "--nodes", *nodes]
                subprocess.run(command, env=os.environ | cluster.env | server.env, check=True)
    return is_met


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["replay", "driver"])
    add_options(parser, 1000, "problems to replay; in a small sample, joining the cluster weighs more")
    parser.add_argument("-k", default="ds1000", help="pytest's -k, for the replay")
    parser.add_argument("--replayed", type=Path, default=SHARED / "recorded/ds1000/gpt-4-0613-answers.jsonl")
    parser.add_argument("--rewards", type=int, default=240)
    parser.add_argument("--episodes", type=int, default=128)
    parser.add_argument("--nodes", type=int, nargs="*", help=argparse.SUPPRESS)  # Given to the driver's process.
    arguments = parser.parse_args()
    arguments.data, arguments.replayed = arguments.data.resolve(), arguments.replayed.resolve()
    if arguments.nodes:
        as_driver(arguments)
    else:
        sys.exit(not main(arguments))
