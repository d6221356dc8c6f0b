"""The verified edition's comparison overlooks what it is told to, and never another value."""

import random

import numpy as np
import pandas as pd
import pytest

from pytest_dsbench.suites.ds1000.inside.leniency import USUALLY_IGNORED, lenient

EVERYTHING = USUALLY_IGNORED | {"dtype", "container", "shape", "index", "row_order", "column_order", "column_labels"}
TABLE = pd.DataFrame({"key": ["b", None, "a"], "day": pd.date_range("2020", periods=3), "n": [3, 1, 2], "x": 0.3})
ARRAY = np.array([0.3, 0.0, 7.0])


def identical(result, expected):
    assert type(result) is type(expected)
    if isinstance(expected, pd.DataFrame | pd.Series):
        pd.testing.assert_frame_equal(pd.DataFrame(result), pd.DataFrame(expected), check_exact=True)
    else:
        np.testing.assert_array_equal(result, expected, strict=True)
    return 1


def passes(result, expected, ignored):
    try:
        return bool(lenient(identical, ignored)(result, expected))
    except AssertionError:
        return False


@pytest.mark.parametrize(
    ("aspect", "result", "expected"),
    [
        ("rounding", np.array([0.1 + 0.2, 1e-17, 7.0]), ARRAY),
        ("rounding", 0.1 + 0.2, 0.3),
        ("rounding", [0.1 + 0.2, 1.0], [0.3, 1.0]),
        ("rounding", TABLE.assign(x=0.1 + 0.2), TABLE),
        ("names", TABLE.rename_axis(index="row", columns="variable"), TABLE),
        ("names", TABLE["n"].rename("count"), TABLE["n"]),
        ("storage", TABLE.astype({"n": "int32"}), TABLE),
        ("storage", TABLE.astype({"day": "datetime64[s]"}), TABLE),
        ("storage", TABLE.astype({"key": object}), TABLE.astype({"key": "string"})),
        ("storage", np.arange(3, dtype="int8"), np.arange(3)),
        ("dtype", TABLE.astype({"n": float}), TABLE),
        ("dtype", TABLE.astype({"key": "category"}), TABLE),
        ("dtype", np.array([True, False]), np.array([1, 0])),
        ("container", ARRAY.tolist(), ARRAY),
        ("container", TABLE[["n"]], TABLE["n"]),
        ("container", np.array([3, 1, 2]), TABLE["n"]),
        ("shape", ARRAY[:, None], ARRAY),
        ("index", TABLE.set_axis([7, 8, 9]), TABLE),
        ("row_order", TABLE[::-1], TABLE),
        ("row_order", [[3, 4], [1, 2]], [[1, 2], [3, 4]]),
        ("row_order", ARRAY[::-1], ARRAY),
        ("column_order", TABLE.iloc[:, ::-1], TABLE),
        ("column_labels", TABLE.set_axis(range(4), axis=1), TABLE),
    ],
)
def test_an_aspect_is_overlooked_only_when_asked(aspect, result, expected):
    assert passes(result, expected, USUALLY_IGNORED | {aspect})
    assert not passes(result, expected, USUALLY_IGNORED - {aspect})


@pytest.mark.parametrize(
    ("result", "expected"),
    [
        (ARRAY + 1e-7, ARRAY),
        (np.array([2**60]), np.array([2**60 + 1])),
        (np.ma.masked_all(3), ARRAY),
        (np.full(3, np.nan), ARRAY),
        (ARRAY[:2], ARRAY),
        (None, TABLE),
        (0.3, TABLE["x"]),
        (TABLE.astype({"n": str}), TABLE),
        (TABLE.astype({"day": str}), TABLE),
        (TABLE.fillna(""), TABLE),
        (TABLE.assign(n=[1, 2, 3]), TABLE),
    ],
)
def test_other_values_never_pass(result, expected):
    assert not passes(result, expected, EVERYTHING)


@pytest.mark.parametrize("seed", range(20))
def test_a_shuffled_table_passes_until_one_cell_changes(seed):
    rng = random.Random(seed)
    cells = [(rng.choice("abc"), rng.randrange(3), rng.choice([0.5, 1.5, np.nan])) for _ in range(rng.randint(1, 9))]
    expected = pd.DataFrame(cells, columns=["key", "n", "x"])
    result = expected.sample(frac=1, random_state=seed).sample(frac=1, axis=1, random_state=seed)
    result, ignored = result.reset_index(drop=True), EVERYTHING - {"column_labels"}
    assert passes(result, expected, ignored)
    result.loc[rng.randrange(len(result)), "n"] += 1
    assert not passes(result, expected, ignored)


def test_a_property_that_the_comparison_checks_is_not_overlooked():
    expected = np.asfortranarray(np.eye(2))
    assert not lenient(lambda result, expected: result.flags.f_contiguous, EVERYTHING)(np.eye(2), expected)
