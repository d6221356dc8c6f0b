"""The split into tasks to train on and tasks to hold out."""

import random
from collections import Counter

import pytest

from pytest_dsbench import Bench, Outage, Task
from pytest_dsbench.engine.splits import split


def test_the_benchmarks_split_is_stratified_seeded_and_labelled(monkeypatch):
    monkeypatch.delenv("DSBENCH_DATA", raising=False)
    parts = Bench(sample=5).split("ds1000")
    everything = Counter(task.tags["library"] for task in Bench().tasks("ds1000"))
    held = Counter(task.tags["library"] for task in parts.held_out)
    assert all(abs(held[library] - count / 5) <= 4 for library, count in everything.items()), held
    assert parts.label == f"{len(parts.held_out)} of 1000 tasks held out with seed 0: not the benchmark's score"
    assert [task.id for task in parts.held_out[:3]] == ["pandas-002", "pandas-003", "pandas-004"]
    assert len(set(parts.held_out) & set(Bench().split("ds1000", seed=1).held_out)) < 100


def test_no_group_is_divided_no_part_is_empty_and_order_does_not_matter():
    rng = random.Random(0)
    for seed in range(300):
        sizes = [rng.choice([1, 1, 2, 3, 9]) for _ in range(rng.randint(2, 40))]
        groups = [f"g{number}" for number, size in enumerate(sizes) for _ in range(size)]
        tasks = [Task("ds1000", f"t{n}", {"library": rng.choice("abc")}, group=group) for n, group in enumerate(groups)]
        share = rng.uniform(0.01, 0.99)
        parts = split(tasks, share, seed)
        assert 0 < len(parts.held_out) < len(tasks)
        assert Counter([*parts.train, *parts.held_out]) == Counter(tasks)
        assert {task.group for task in parts.train}.isdisjoint(task.group for task in parts.held_out)
        assert abs(len(parts.held_out) - share * len(tasks)) <= max(sizes)
        assert set(split(rng.sample(tasks, len(tasks)), share, seed).held_out) == set(parts.held_out)


@pytest.mark.parametrize(
    ("groups", "share", "seed", "complaint"),
    [
        ("ab", 20, 0, "between 0 and 1"),
        ("ab", 0.0, 0, "between 0 and 1"),
        ("ab", 0.5, "1", "whole number"),
        ("aa", 0.5, 0, "this data has 1"),
    ],
)
def test_a_split_that_cannot_be_made_is_refused(groups, share, seed, complaint):
    with pytest.raises(Outage, match=complaint):
        split([Task("ds1000", f"t{n}", group=group) for n, group in enumerate(groups)], share, seed)
