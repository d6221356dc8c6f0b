"""Seeded simulations. Groups have the sizes of the real ones, and a difficulty of their own."""

import itertools
import math
import random
import subprocess
import sys
from collections import Counter
from statistics import NormalDist, fmean

import pytest
from runs.kit import make_run

from pytest_dsbench.reports.comparison import Comparison, Pair
from pytest_dsbench.reports.scores import suite_scores
from pytest_dsbench.reports.statistics import _critical_value, holm, pass_at_k, score_interval, sign_flip_test
from pytest_dsbench.suites.analysis import challenges
from pytest_dsbench.suites.ds1000 import problems

DS1000 = list(Counter(task.group for task in problems.indexed_tasks()).values())
ANALYSIS = list(Counter(task.group for task in challenges.indexed_tasks()).values())


def chances(rng, sizes, mean):
    """Each task's group and chance of passing. Siblings correlate by one third."""
    own = [rng.betavariate(2 * mean, 2 * (1 - mean)) for _ in sizes]
    return [(group, own[group]) for group, size in enumerate(sizes) for _ in range(size)]


@pytest.mark.parametrize(
    ("sizes", "mean", "epochs"),
    [(DS1000, 0.5, 1), (ANALYSIS, 0.3, 1), (DS1000[:25], 0.9, 1), (DS1000[:40], 0.5, 5), ([1] * 74, 0.1, 1)],
    ids=["ds1000", "analysis", "small-and-high", "epochs", "low"],
)
def test_intervals_cover_about_95_percent(sizes, mean, epochs):
    rng, covered = random.Random(0), []
    for _ in range(1000):
        rewards = [(group, float(rng.random() < p)) for group, p in chances(rng, sizes, mean) * epochs]
        low, high = score_interval(rewards)
        covered.append(low <= mean <= high)
    print(f"coverage {fmean(covered):.3f}")
    assert 0.93 <= fmean(covered) <= 0.98


def test_intervals_cover_for_rewards_between_0_and_1():
    rng = random.Random(0)
    samples = ([(n, rng.random() * (rng.random() < 0.6)) for n in range(74)] for _ in range(1000))
    coverage = fmean(low <= 0.3 <= high for low, high in map(score_interval, samples))
    print(f"coverage {coverage:.3f}")
    assert 0.93 <= coverage <= 0.98


@pytest.mark.parametrize(
    ("sizes", "drop", "least", "most"),
    [(DS1000[:120], 0, 0.025, 0.07), (ANALYSIS, 0, 0.025, 0.07), (DS1000[:120], 0.15, 0.9, 1)],
    ids=["ds1000-noise", "analysis-noise", "real-drop"],
)
def test_the_gate_fails_noise_one_time_in_twenty_and_a_real_drop_nearly_always(sizes, drop, least, most):
    rng, alarms, covered = random.Random(0), [], []
    for _ in range(600):
        # Each run also has good and bad days on whole groups, which a test of single tasks would take for a change.
        moods = [[rng.uniform(-0.2, 0.2) for _ in sizes] for _ in range(2)]
        pairs = []
        for number, (group, p) in enumerate(chances(rng, sizes, 0.5)):
            p = 0.35 + 0.45 * p
            before, after = (
                float(rng.random() < p + mood[group] - less) for mood, less in zip(moods, (0, drop), strict=True)
            )
            pairs.append(Pair(str(number), str(group), before, after))
        found = Comparison.of("suite", pairs)
        alarms.append(found.is_worse)
        covered.append(found.interval[0] <= -drop <= found.interval[1])
    print(f"alarms {fmean(alarms):.3f}, coverage of the difference {fmean(covered):.3f}")
    assert least <= fmean(alarms) <= most
    assert 0.92 <= fmean(covered) <= 0.98


@pytest.mark.parametrize(("lost", "won"), [(5, 0), (9, 3), (40, 25), (10, 30)])
def test_for_single_tasks_the_paired_test_is_mcnemars_exact_test(lost, won):
    from scipy.stats import binomtest

    changes = list(enumerate([-1.0] * lost + [1.0] * won + [0.0] * 50))
    exact = binomtest(lost, lost + won, alternative="greater").pvalue
    assert sign_flip_test(changes)[0] == pytest.approx(exact)
    for epochs in (2, 3, 10, 64):
        assert sign_flip_test([(task, change / epochs) for task, change in changes])[0] == pytest.approx(exact)
    drawn = sign_flip_test([(task, change / math.pi) for task, change in changes])
    assert drawn == pytest.approx(sign_flip_test(changes), abs=0.005), "from draws, if there are many"


def test_the_paired_test_counts_every_way_to_flip_the_groups_signs():
    rng = random.Random(0)
    for _ in range(200):
        sums = [rng.randint(-4, 4) / rng.choice([1, 1, 1, 1, 4]) for _ in range(rng.randrange(8))]
        totals = [sum(signed) for signed in itertools.product(*((value, -value) for value in sums))]
        tails = fmean(total <= sum(sums) for total in totals), fmean(total >= sum(sums) for total in totals)
        assert sign_flip_test(list(enumerate(sums))) == pytest.approx(tails)


@pytest.mark.parametrize("groups", [1, 2, 7, 13])
def test_the_paired_test_is_exact_on_few_continuous_rewards(groups):
    rng = random.Random(groups)
    sums = [rng.gauss(-0.02, 0.2) for _ in range(groups)]
    totals = [sum(signed) for signed in itertools.product(*((value, -value) for value in sums))]
    tails = fmean(total <= sum(sums) for total in totals), fmean(total >= sum(sums) for total in totals)
    assert sign_flip_test(list(enumerate(sums))) == pytest.approx(tails)


def test_the_draws_on_many_continuous_rewards_are_the_same_in_any_process_and_order():
    rng = random.Random(0)
    changes = [(group, rng.gauss(-0.02, 0.2)) for group in range(74)]
    code = f"from pytest_dsbench.reports.statistics import sign_flip_test; print(sign_flip_test({changes[::-1]}))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == f"{sign_flip_test(changes)}\n"
    normal = NormalDist(0, math.hypot(*(change for _, change in changes))).cdf(sum(change for _, change in changes))
    assert sign_flip_test(changes) == pytest.approx((normal, 1 - normal), abs=0.02)


def test_holms_adjustment_keeps_the_order_of_the_tests():
    assert holm([0.04, 0.01, 0.03, 0.6]) == pytest.approx([0.09, 0.04, 0.09, 0.6])


def test_independent_tasks_get_about_wilsons_interval():
    from scipy.stats import binomtest

    wilson = binomtest(510, 1000).proportion_ci(method="wilson")
    assert score_interval([(n, float(n < 510)) for n in range(1000)]) == pytest.approx(tuple(wilson), abs=1e-4)


def test_repeats_of_one_answer_do_not_narrow_an_interval():
    once = [(n, float(n % 2)) for n in range(50)]
    assert score_interval(once * 10) == pytest.approx(score_interval(once))


def test_pass_at_k_is_the_share_of_all_draws_that_hold_a_pass():
    for passes, k in itertools.product(range(7), range(1, 7)):
        draws = itertools.combinations([True] * passes + [False] * (6 - passes), k)
        assert pass_at_k(6, passes, k) == pytest.approx(fmean(map(any, draws)))


def test_an_outage_is_no_failed_try():
    (score,) = suite_scores(make_run(None, {"a": [1.0, 0.0, 0.0], "b": [1.0, None, None], "c": [0.0, 0.0, 0.0]}))
    assert score.total.score == pytest.approx(2 / 7)
    assert [figure.value for figure in score.figures] == pytest.approx([4 / 9, 1 / 3, 1 / 2])
    assert score.caveats == ["incomplete: 2 of 9 tries have no grade"]


@pytest.mark.parametrize("groups", [2, 3, 4, 5, 38, 453, 1000, 15_400])
def test_the_critical_value_is_scipys(groups):
    from scipy.stats import t

    assert _critical_value(groups) == pytest.approx(t.ppf(0.975, groups - 1), rel=1e-9)
