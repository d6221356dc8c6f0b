"""The real scheduler and shared state, with workers that follow xdist's rules on a simulated clock."""

import heapq
import random
from collections import deque
from itertools import count, groupby
from types import SimpleNamespace

import pytest

from pytest_dsbench.core.records import Task
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.plugin.scheduler import Scheduler
from pytest_dsbench.plugin.state import SharedState
from pytest_dsbench.suites.ds1000.problems import indexed_tasks

LONG = [Task("modeling", f"long-{number}") for number in range(74)]


class Node:
    def __init__(self, name):
        self.gateway = SimpleNamespace(id=name)
        self.queue, self.ran, self.shutting_down, self.ended = deque(), [], False, 0.0

    def send_runtest_some(self, indices):
        self.queue.extend(indices)

    def shutdown(self):
        self.shutting_down = True


def simulate(tasks, workers, seconds, crashes=()):
    """Gives the workers, and each task's start. A worker dies in each task of ``crashes``."""
    entries = {entry.nodeid: entry for entry in map(Entry, tasks)}
    ids, state = list(entries), SharedState({"": SimpleNamespace(finished={}, stop_reason=lambda: None)}, entries)
    config = SimpleNamespace(getvalue=lambda name: ["popen"] * workers, getoption=lambda name: None)
    scheduler = Scheduler(config, entries, state, lambda ids: None)
    nodes, starts, events, order = [], {}, [], count()

    def add_node():
        nodes.append(node := Node(f"gw{len(nodes)}"))
        scheduler.add_node(node)
        scheduler.add_node_collection(node, ids)
        return node

    def advance(node, now):
        node.ended = now
        if node.queue:
            assert len(node.queue) > 1 or node.shutting_down, "xdist's worker would wait for its next item"
            entry = entries[ids[node.queue[0]]]
            if claimed := state.claim(entry.nodeid, node.gateway.id):
                node.ran.append(entry.task)
                starts[entry.task] = now
            task = entry.task if claimed else None
            heapq.heappush(events, (now + (seconds(task) if task else 0), next(order), node, task))

    for _ in range(workers):
        add_node()
    scheduler.schedule()
    for node in nodes:
        advance(node, 0.0)
    while events:
        now, _, node, task = heapq.heappop(events)
        if task in crashes:
            assert scheduler.remove_node(node) == Entry(task).nodeid
            node = add_node()
            scheduler.schedule()
        else:
            scheduler.mark_test_complete(node, node.queue.popleft())
        advance(node, now)
    assert scheduler.tests_finished
    assert sorted(task.id for node in nodes for task in node.ran) == sorted(task.id for task in tasks)
    return nodes, starts


@pytest.mark.parametrize("workers", [2, 16])
def test_workers_get_runs_of_neighbours_and_end_together(workers):
    tasks, rng = indexed_tasks(), random.Random(1)
    nodes, _ = simulate(tasks, workers, lambda task: 2 + rng.random() * (3 if "matplotlib" in task.id else 0.3))
    warm_ups = sum(len(list(groupby(task.tags["library"] for task in node.ran))) for node in nodes)
    assert warm_ups <= 7 + 2.5 * workers
    numbers = [[int(task.id[-3:]) for task in node.ran] for node in nodes]
    assert sum(after == before + 1 for own in numbers for before, after in zip(own, own[1:], strict=False)) > 930  # noqa: RUF007
    assert max(node.ended for node in nodes) - min(node.ended for node in nodes) <= 10


def test_two_workers_load_each_slow_library_once():
    cost = {"Matplotlib": 0.4, "Sklearn": 0.3, "Tensorflow": 0.15}
    nodes, _ = simulate(indexed_tasks(), 2, lambda task: cost.get(task.tags["library"], 0.05))
    for needs in ("matplotlib-", ("scipy-", "sklearn-"), ("tensorflow-", "numpy-379"), ("pytorch-", "numpy-377")):
        assert sum(any(task.id.startswith(needs) for task in node.ran) for node in nodes) == 1
    assert abs(nodes[0].ended - nodes[1].ended) < 1


@pytest.mark.parametrize("short", [[], indexed_tasks()], ids=["alone", "mixed"])
def test_long_tasks_start_first_and_never_wait_for_a_busy_worker(short):
    rng = random.Random(2)
    nodes, starts = simulate(LONG + short, 16, lambda task: rng.uniform(60, 3600) if task in LONG else 2)
    last_long = max(starts[task] for task in LONG)
    assert all(node.ran[0] in LONG for node in nodes)
    assert all(starts[task] >= last_long - 2 for task in short)
    assert min(node.ended for node in nodes) >= last_long


@pytest.mark.parametrize("seed", range(40))
def test_every_task_runs_once_whichever_workers_die(seed):
    rng = random.Random(seed)
    tasks = LONG[: rng.randint(0, 9)] + indexed_tasks()[: rng.randint(1, 30)]
    crashes = rng.sample(tasks, min(len(tasks), rng.randint(0, 4)))
    _, starts = simulate(tasks, rng.randint(1, 8), lambda task: rng.random(), crashes)
    assert starts.keys() == set(tasks)
