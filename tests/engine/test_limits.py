"""The rules that set the pace, on a simulated clock, and the pools' sizes."""

import heapq
import random
from collections import deque
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest

from pytest_dsbench.providers.throttle import MOST, Level, Request
from pytest_dsbench.util.machine import cpu_count, memory_mb
from pytest_dsbench.util.slots import Slots


def simulate(slots, reply, *, queues, tasks=1000, refuses=lambda now: False, lag=0):
    """``reply(number)`` gives a reply's seconds and tokens. ``refuses`` stands for causes other than load.

    A refusal takes ``lag`` seconds to arrive, so replies that come together can all be heard before it.
    """
    level, events, line = Level(), [], deque()
    seen = SimpleNamespace(refused=0, work=0.0, limits=[], now=0.0)
    left, places, working, under_way = deque(range(tasks)), 0, 0, set()

    def start(number, request):
        seconds, tokens = reply(number)
        heapq.heappush(events, (seen.now + seconds, number, (request, seconds, tokens)))

    while left or events:
        while left and places < level.value:
            places, number = places + 1, left.popleft()
            seen.now += 1e-6
            level.sent(request := Request(seen.now, len(under_way) + 1))
            under_way.add(request)
            if refuses(seen.now) or not (queues or working < slots):
                seen.refused += 1
                heapq.heappush(events, (seen.now + lag, number, request))
            elif working < slots:
                working += 1
                start(number, request)
            else:
                line.append((number, request))
        due, number, ended = heapq.heappop(events)
        seen.now = max(seen.now, due)
        if isinstance(ended, Request):
            under_way.remove(ended)
            level.refused(ended, under_way)
            heapq.heappush(events, (seen.now + 2, number, None))
            continue
        places -= 1
        if ended is None:
            left.appendleft(number)
            continue
        request, seconds, tokens = ended
        under_way.remove(request)
        if line:
            start(*line.popleft())
        else:
            working -= 1
        seen.work += seconds
        level.replied(request, seen.now - request.sent, tokens)
        seen.limits.append(level.value)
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
@pytest.mark.parametrize("slots", [1, 4, 30, 60])
@pytest.mark.parametrize(("queues", "lag"), [(False, 0), (False, 0.3), (True, 0)])
def test_a_server_is_kept_full_with_few_refusals(kind, slots, queues, lag):
    for seed in range(3):
        seen = simulate(slots, replies(kind, seed), queues=queues, tasks=2000 if slots > 4 else 300, lag=lag)
        assert seen.fill >= 0.8
        assert seen.refused <= len(seen.limits) / 4
        if slots <= 4:
            assert sorted(seen.limits)[len(seen.limits) // 2] <= (128 if queues else 2 * slots)


@pytest.mark.parametrize("kind", ["even", "by tokens", "random"])
def test_a_server_that_keeps_up_gets_all(kind):
    for seed in range(6):
        assert simulate(10_000, replies(kind, seed), queues=True).limits[-1] == MOST


@pytest.mark.parametrize("start", [0, 7, 12, 31])
def test_an_outage_costs_its_own_time_and_little_more(start):
    clean = simulate(10_000, lambda number: (5, 100), queues=True, tasks=4000)
    broken = simulate(
        10_000, lambda n: (5, 100), queues=True, tasks=4000, refuses=lambda now: start <= now < start + 12
    )
    assert broken.now <= clean.now + 12 + 3 * 5


@pytest.mark.parametrize("share", [0.1, 0.3])
def test_refusals_at_random_are_not_taken_for_a_full_server(share):
    clean = simulate(10_000, lambda number: (5, 100), queues=True, tasks=400)
    for seed in range(20):
        rng = random.Random(seed)
        seen = simulate(10_000, lambda n: (5, 100), queues=True, tasks=400, refuses=lambda now: rng.random() < share)  # noqa: B023
        assert seen.now <= 3 * clean.now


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
