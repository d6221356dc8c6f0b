"""What a wrong answer is told to have got wrong."""

import random

import numpy as np
import pandas as pd
import pytest
from scipy import sparse

from pytest_dsbench.suites.ds1000.inside.difference import agrees, describe, show

FRAME = pd.DataFrame({"a": [1, 2, 3], "b": ["x", "y", np.nan]}, index=[10, 20, 30])
GRID = np.arange(6).reshape(2, 3)


@pytest.mark.parametrize(
    ("actual", "expected", "text"),
    [
        (FRAME.assign(a=[1, 2, 9], b=["x", "q", np.nan]), FRAME, "result.loc[20, 'b'] is 'q', expected 'y'"),
        (FRAME.assign(a=[1.0, 2.0, 4.0]), FRAME, "result.loc[30, 'a'] is 4.0, expected 3"),
        (FRAME[["b", "a"]], FRAME, "result has the column labels ['b', 'a'], expected ['a', 'b']"),
        (FRAME.head(2), FRAME, "result has shape (2, 2), expected (3, 2)"),
        (FRAME.reset_index(drop=True), FRAME, "result has the index labels [0, 1, 2], expected [10, 20, 30]"),
        (FRAME.astype({"a": float}), FRAME, "result['a'] has dtype float64, expected int64"),
        (FRAME.rename_axis("id"), FRAME, "result.index.names is ['id'], expected [None]"),
        (FRAME["a"], FRAME, "result is of type Series, expected DataFrame"),
        (FRAME["a"].rename("c"), FRAME["a"], "result.name is 'c', expected 'a'"),
        (None, GRID, "result is None, expected ndarray"),
        (GRID.T, GRID, "result has shape (3, 2), expected (2, 3)"),
        (GRID.clip(0, 4).tolist(), GRID, "result[1, 2] is 4, expected 5"),
        (GRID.tolist(), GRID, "result is of type list, expected ndarray"),
        (np.ma.masked_equal(GRID, 1), GRID, "result[0, 1] is masked, expected 1"),
        (np.array([]), 2.0, "result has shape (0,), expected ()"),
        ([np.nan, 1 + 1e-9, 3.0], [np.nan, 1.0, 2.0], "result[2] is 3.0, expected 2.0"),
        (1 / 3, 2 / 3, "result is 0.333333, expected 0.666667"),
        (1 + 1e-9, 1.0, "result is 1.000000001, expected 1.0"),
        (list(GRID.clip(0, 4)), GRID, "result[1][2] is 4, expected 5"),
        (list(GRID), GRID, "result is of type list, expected ndarray"),
        (np.array([1, 2, 4]), FRAME["a"], "result[2] is 4, expected 3"),
        (pd.DataFrame(GRID.clip(0, 4)), GRID, "result.iloc[1, 2] is 4, expected 5"),
        ([GRID[0], GRID[0]], [FRAME["a"] - 1, FRAME["a"]], "result[1][0] is 0, expected 1"),
        (np.array([3.0]), 2.0, "result has shape (1,), expected (); and result[0] is 3.0, expected 2.0"),
        (
            FRAME.assign(a=[1, 2, 9])[["b", "a"]],
            FRAME,
            "result.loc[30, 'a'] is 9, expected 3; and result has the column labels ['b', 'a'], expected ['a', 'b']",
        ),
        (
            pd.Series([1, 2, 9]),
            FRAME["a"],
            "result.loc[2] is 9, expected 3; and result has the index labels [0, 1, 2], expected [10, 20, 30]",
        ),
        (0.1 + 0.2, 0.3, "result is 0.30000000000000004, expected 0.3"),
        (2**60 + 1, 2**60, f"result is {2**60 + 1}, expected {2**60}"),
        (sparse.csr_matrix(GRID * 2), sparse.csr_matrix(GRID), "result[0, 1] is 2, expected 1"),
        ((GRID, {"k": [1, 2]}), (GRID, {"k": [1]}), "result[1]['k'] has length 2, expected 1"),
        ("-" * 500 + "a", "-" * 500 + "b", f"result[480:] is '{'-' * 20}a', expected '{'-' * 20}b'"),
    ],
)
def test_the_first_difference_is_named(actual, expected, text):
    assert describe(actual, expected) == text


class Hostile:
    def __repr__(self):
        raise RuntimeError

    def __eq__(self, other):
        raise RuntimeError


def test_any_two_values_give_one_short_line():
    loop = []
    loop.append(loop)
    values = [FRAME, FRAME["b"], FRAME.index, GRID, np.zeros((300, 300)), np.ma.masked, [[1], [2, 3]], {1: GRID}, {1}]
    values += ["a\nb" * 999, b"x", None, 1j, Hostile(), [Hostile()], loop, pd.NaT, pd.NA, np.array(["a"]), len]
    for actual in values:
        for expected in values:
            text = describe(actual, expected)
            assert text.startswith("result")
            assert len(text) < 400
            assert "\n" not in text


def test_one_changed_cell_is_found_wherever_it_is():
    rng = random.Random(0)
    for _ in range(50):
        shape = [rng.randint(1, 5) for _ in range(rng.randint(1, 4))]
        expected = np.random.default_rng(rng.getrandbits(32)).normal(size=shape)
        actual, place = expected * (1 + 1e-9), [rng.randrange(size) for size in shape]
        assert agrees(actual, expected)
        actual[tuple(place)] += 1
        assert not agrees(actual, expected)
        assert describe(actual, expected).startswith(f"result{place} is ")


def test_a_table_is_shown_as_code_would_write_it():
    assert show(FRAME) == "DataFrame({'a': [1, 2, 3], 'b': ['x', 'y', nan]}, index=[10, 20, 30])"
