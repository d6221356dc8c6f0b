"""Samples and shards. They depend on task ids and the seed alone, so every process draws the same."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256

from pytest_dsbench.core.records import Task
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.settings import Settings, shard_of


def choose(tasks: Sequence[Task], settings: Settings) -> tuple[list[Task], list[Task]]:
    """The sample that the settings ask for, and this shard's part of it."""
    drawn = sample(tasks, settings.sample, settings.seed or 0) if settings.sample else set(tasks)
    planned = [task for task in tasks if task in drawn]
    dealt = shard(planned, *shard_of(settings.shard)) if settings.shard else drawn
    return planned, [task for task in planned if task in dealt]


def sample(tasks: Sequence[Task], size: int, seed: int) -> set[Task]:
    """Each suite, and each value of its first breakdown, gets a share in proportion to its tasks."""

    def rank(name: str) -> bytes:
        return sha256(f"{seed} {name}".encode()).digest()

    suites = _split(tasks, [task.suite for task in tasks])
    shares = _shares({name: len(own) for name, own in suites.items()}, size, sorted(suites, key=rank))
    for name in shares:
        # A suite without a task would be missing from the check.
        if not shares[name] and shares[largest := max(shares, key=shares.__getitem__)] > 1:
            shares[name], shares[largest] = 1, shares[largest] - 1
    chosen: set[Task] = set()
    for name, own in suites.items():
        tag = next(iter(SUITES[name].breakdowns), "")
        strata = _split(own, [task.tags.get(tag, "") for task in own])
        sizes = {value: len(part) for value, part in strata.items()}
        for value, share in _shares(sizes, shares[name], sorted(strata, key=rank)).items():
            chosen.update(sorted(strata[value], key=lambda task: rank(task.id))[:share])
    return chosen


def shard(tasks: Sequence[Task], number: int, count: int) -> set[Task]:
    """Dealt out in turn, so that shards take about equally long."""
    return set(tasks[number - 1 :: count])


def _split(tasks: Iterable[Task], keys: Iterable[str]) -> dict[str, list[Task]]:
    parts = defaultdict(list)
    for task, key in zip(tasks, keys, strict=True):
        parts[key].append(task)
    return parts


def _shares(sizes: Mapping[str, int], wanted: int, tie_order: Sequence[str]) -> dict[str, int]:
    """Round down, then give what is left to the largest remainders."""
    total = sum(sizes.values())
    wanted = min(wanted, total)
    shares = {name: size * wanted // total for name, size in sizes.items()}
    for name in sorted(tie_order, key=lambda name: -(sizes[name] * wanted % total))[: wanted - sum(shares.values())]:
        shares[name] += 1
    return shares
