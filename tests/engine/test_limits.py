"""The rules that set the pace, on a simulated clock, and the pools' sizes."""

import heapq
import math
import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pytest_dsbench.providers.throttle import MOST, Limit, Throttle
from pytest_dsbench.util.machine import cpu_count, memory_mb
from pytest_dsbench.util.slots import Slots


def simulate(slots, reply, *, queues, tasks=1000, jitter=None):
    """``reply(number)`` gives a reply's seconds and tokens. ``jitter`` shuffles the first requests on their way."""
    limit, events, line = Limit(), [], deque()
    seen = SimpleNamespace(refused=0, work=0.0, charged=[], own=[], limits=[], now=0.0)
    left, places, working = deque(range(tasks)), 0, 0
    earlier, last = {}, -math.inf

    def start(number, sent, load):
        seconds, tokens = reply(number)
        heapq.heappush(events, (seen.now + seconds, number, (sent, load, seconds, tokens)))

    while left or events:
        while left and places < limit.value:
            places, number, load = places + 1, left.popleft(), working + len(line) + 1
            earlier[number] = limit.replies
            if working < slots:
                working += 1
                start(number, seen.now, load)
            elif queues:
                line.append((number, seen.now, load))
            else:
                seen.refused += 1
                limit.refused(load)
                heapq.heappush(events, (seen.now + 2, number, None))
        if jitter and not limit.replies:
            jitter.shuffle(line)
        seen.now, number, request = heapq.heappop(events)
        places -= 1
        if request is None:
            left.appendleft(number)
            continue
        sent, load, seconds, tokens = request
        if line:
            start(*line.popleft())
        else:
            working -= 1
        seen.work += seconds
        answered, gap, last = limit.replies - earlier[number], seen.now - last, seen.now
        queued = limit.replied(load, seen.now - sent, tokens, working + len(line), answered, gap)
        seen.charged.append(seen.now - sent - queued)
        seen.own.append(seconds)
        seen.limits.append(limit.value)
    seen.fill = seen.work / (seen.now * slots)
    return seen


def replies(kind, seed):
    rng = random.Random(seed)

    def reply(number):
        tokens = int(rng.lognormvariate(6, 0.6))
        seconds = {"even": 20, "by tokens": (tokens + 50) / 25 * rng.uniform(0.8, 1.2), "random": rng.uniform(10, 30)}
        return seconds[kind], tokens

    return reply


@pytest.mark.parametrize("kind", ["even", "by tokens", "random"])
@pytest.mark.parametrize(("slots", "queues"), [(1, False), (4, False), (60, False), (1, True), (4, True), (60, True)])
def test_a_server_is_kept_full_with_few_refusals(kind, slots, queues):
    for seed in range(3):
        seen = simulate(slots, replies(kind, seed), queues=queues, tasks=2000 if slots == 60 else 300)
        assert seen.fill >= 0.8
        assert seen.refused <= len(seen.limits) / 4
        assert sorted(seen.limits)[len(seen.limits) // 2] <= max(4 * slots, 8)


@pytest.mark.parametrize("kind", ["even", "by tokens", "random"])
def test_a_server_that_keeps_up_gets_all_and_no_time_is_forgiven(kind):
    for seed in range(6):
        seen = simulate(10_000, replies(kind, seed), queues=True)
        assert seen.limits[-1] == MOST
        assert sum(seen.charged) >= 0.98 * seen.work


@pytest.mark.parametrize("kind", ["even", "by tokens", "random"])
def test_one_slots_queue_is_forgiven_in_whatever_order_the_requests_arrive(kind):
    """The first few replies come before a queue can be told."""
    for seed in range(100):
        seen = simulate(1, replies(kind, seed), queues=True, tasks=40, jitter=random.Random(seed))
        assert max(seen.charged) <= 8 * max(seen.own)


def test_a_request_may_wait_for_those_that_can_overtake_it():
    throttle = Throttle(adaptive=True)
    with throttle.place(), throttle.place(), throttle.place(), throttle.request() as request:
        assert (request.load, request.turns) == (1, 3)


def test_tasks_that_take_longer_do_not_pass_for_a_queue_for_ever():
    seen = simulate(10_000, lambda number: (2 if number < 16 else 40, 100), queues=True, tasks=3000)
    assert seen.limits[-1] == MOST


def test_a_slot_keeps_to_its_key_but_starves_no_other():
    slots, granted = Slots(2), []
    for key in "ab" * 600 + "c":
        slots.request(key).add_done_callback(lambda request, key=key: granted.append((key, request)))
    for _, request in granted:
        slots.release(request)
    assert [key for key, _ in granted].index("c") < 600
    assert len({request.result() for key, request in granted[:1000] if key == "a"}) == 1


@pytest.mark.parametrize("seed", range(5))
def test_slots_are_never_exceeded_or_lost(seed):
    slots, inside, rng = Slots(3), set(), random.Random(seed)

    def use(key):
        slots.release(slots.request(key))  # One who gives up.
        with slots.take(key, urgent=key == "a") as slot:
            assert slot not in inside
            inside.add(slot)
            count = len(inside)
            inside.remove(slot)
            return count

    with ThreadPoolExecutor(30) as pool:
        assert max(pool.map(use, rng.choices("abcd", k=1000))) <= 3
    assert [slots.request().done() for _ in range(4)] == [True, True, True, False]


@pytest.mark.parametrize(
    "files",
    [
        {"proc/self/cgroup": "0::/a/b", "a/b/cpu.max": "max 100000", "a/cpu.max": "50000 100000", "a/b/memory.max": "max", "memory.max": "1073741824"},
        {"proc/self/cgroup": "4:memory:/docker/x\n2:cpu,cpuacct:/docker/x", "cpu,cpuacct/cpu.cfs_quota_us": "100000", "cpu,cpuacct/cpu.cfs_period_us": "100000", "memory/memory.limit_in_bytes": "1073741824"},
    ],
    ids=["v2", "v1"],
)  # fmt: skip
def test_a_cgroup_lowers_the_machines_size(tmp_path, files):
    assert memory_mb(tmp_path) > 1024
    for name, text in files.items():
        path = tmp_path / (name if name.startswith("proc") else f"sys/fs/cgroup/{name}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text + "\n")
    assert (cpu_count(tmp_path), memory_mb(tmp_path)) == (1, 1024)


def test_a_request_that_was_overtaken_is_not_charged_for_the_one_slots_queue():
    limit = Limit()
    for answered, load in enumerate([1, 2, *range(4, 13)]):
        limit.replied(load, 0.4 * (answered + 1), 10, 0, answered)
    assert limit.slots == 1
    assert limit.replied(3, 4.8, 10, 0, 11) == pytest.approx(4.4)
