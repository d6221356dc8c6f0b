"""Intervals and tests for rewards that come in groups, such as sibling problems or one task's repeats."""

import math
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Sequence
from functools import cache, lru_cache
from statistics import fmean

Interval = tuple[float, float]
Grouped = Sequence[tuple[Hashable, float]]
"""Each value after the group that it belongs to."""

CONFIDENCE = 0.95
_MOST_EPOCHS = 64


def score_interval(rewards: Grouped) -> Interval:
    """Wilson's interval, for as many independent tasks as would give the clustered variance.

    Unlike the mean plus or minus two standard errors, it holds near 0 and 1 and for few groups.
    """
    mean, variance, groups = _clustered(rewards)
    if groups < 2:
        return 0.0, 1.0
    if mean in (0, 1):  # There is no variance to go by, so take the exact bound for that many groups.
        bound = ((1 - CONFIDENCE) / 2) ** (1 / groups)
        return (bound, 1.0) if mean else (0.0, 1 - bound)
    size = mean * (1 - mean) / variance if variance > 1e-15 else groups
    weight = _critical_value(groups) ** 2 / size
    centre = (mean + weight / 2) / (1 + weight)
    reach = math.sqrt(weight * mean * (1 - mean) + weight**2 / 4) / (1 + weight)
    return max(0.0, min(mean, centre - reach)), min(1.0, max(mean, centre + reach))


def difference_interval(differences: Grouped) -> Interval:
    """For the mean of paired differences, with Student's t on the clustered standard error."""
    mean, variance, groups = _clustered(differences)
    if groups < 2:
        return -1.0, 1.0
    if variance < 1e-15:  # All changed alike, so take the exact bound on the share of groups that would not.
        share = 1 - ((1 - CONFIDENCE) / 2) ** (1 / groups)
        return mean - share * (1 + mean), mean + share * (1 - mean)
    reach = _critical_value(groups) * math.sqrt(variance)
    return max(-1.0, mean - reach), min(1.0, mean + reach)


def sign_flip_test(differences: Grouped) -> tuple[float, float]:
    """The p-values of a sum this low and of one this high, if each group's sum were as likely to have the other sign.

    They are exact for passes and failures, with epochs too. Other rewards get SciPy's permutation test, which is exact
    for up to 13 groups and takes seeded draws for more.
    """
    import numpy as np

    sums = np.array(sorted(total for total in map(sum, _by_group(differences)) if abs(total) > 1e-12))
    if len(sums) == 1:  # SciPy refuses a single value, whose size makes no difference.
        sums = np.sign(sums)
    for epochs in range(1, _MOST_EPOCHS + 1):
        passes = np.rint(sums * epochs)
        if np.all(np.abs(sums - passes / epochs) < 1e-12):
            return _counted_tails(passes.astype(int).tolist())
    return _permuted_tails(tuple(sums))


def holm(p_values: Sequence[float]) -> list[float]:
    """Adjusted so that, among all of them, noise passes a threshold no more often than it would in one test."""
    adjusted, floor = list(p_values), 0.0
    for place, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = floor = min(1.0, max(floor, (len(p_values) - place) * p_values[index]))
    return adjusted


def pass_at_k(tries: int, passes: int, k: int) -> float:
    """The chance that ``k`` of these tries, drawn without replacement, hold a pass."""
    return 1 - math.comb(tries - passes, k) / math.comb(tries, k)


def _clustered(values: Grouped) -> tuple[float, float, int]:
    """The mean, its variance, and the number of groups."""
    groups, plain = list(_by_group(values)), [value for _, value in values]
    mean, count = fmean(plain), len(plain)
    if len(groups) < 2:
        return mean, math.inf, len(groups)
    # Each residual is scaled up by its group's share of the mean, which few or uneven groups need.
    clustered = sum((sum(group) - mean * len(group)) ** 2 / (1 - len(group) / count) for group in groups) / count**2
    # Groups never make a mean more certain; an estimate that says so is chance.
    independent = math.dist(plain, [mean] * count) ** 2 / (count * (count - 1))
    return mean, max(clustered, independent), len(groups)


def _by_group(values: Grouped) -> Iterable[list[float]]:
    groups = defaultdict(list)
    for group, value in values:
        groups[group].append(value)
    return groups.values()


def _counted_tails(sums: Sequence[int]) -> tuple[float, float]:
    """McNemar's exact test, for groups of any size."""
    import numpy as np
    from scipy.stats import binom

    chances = np.ones(1)  # Of each total of the groups that rise.
    for size, groups in Counter(map(abs, sums)).items():
        totals = np.zeros(size * groups + 1)
        totals[::size] = binom.pmf(np.arange(groups + 1), groups, 0.5)
        chances = np.convolve(chances, totals)
    risen = sum(total for total in sums if total > 0)
    return min(1.0, float(chances[: risen + 1].sum())), min(1.0, float(chances[risen:].sum()))


@lru_cache(maxsize=1024)  # The viewer ranks the same runs again whenever one of them changes.
def _permuted_tails(sums: tuple[float, ...]) -> tuple[float, float]:
    import numpy as np
    from scipy.stats import permutation_test

    both_ways = np.outer([1, -1], sums)
    options = {"permutation_type": "samples", "alternative": "less", "axis": -1, "batch": 1000}
    low, high = permutation_test([both_ways], np.sum, random_state=np.random.default_rng(0), **options).pvalue
    return float(low), float(high)


@cache
def _critical_value(groups: int) -> float:
    """Student's t, from ``scipy.special``, which loads in a fraction of the time of ``scipy.stats``."""
    from scipy.special import stdtrit

    return float(stdtrit(groups - 1, (1 + CONFIDENCE) / 2))
