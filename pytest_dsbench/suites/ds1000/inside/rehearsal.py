"""Runs in the warm parent what most jobs will run, on made-up values.

Code imports modules, fills caches and is rewritten by the interpreter on its first uses. Each solver would otherwise
pay for that again, and copy every page that it touches.
"""

import sys
from collections.abc import Collection
from importlib import import_module
from typing import Any

from pytest_dsbench.suites.ds1000.inside.data.codec import dumps, loads
from pytest_dsbench.suites.ds1000.inside.inputs import pickled, unpickled
from pytest_dsbench.suites.ds1000.inside.surroundings import Surroundings, restore_random_state

_TIMES = 10
"""Python 3.11 specialises a function at its eighth call."""


def rehearse(preloaded: Collection[str]) -> None:
    if "pandas" in preloaded:
        for _ in range(_TIMES):
            _send(unpickled(pickled(_use_pandas())))
            restore_random_state(Surroundings().news()["random"])
    if "matplotlib.pyplot" in preloaded:
        pyplot = sys.modules["matplotlib.pyplot"]
        pyplot.plot([0, 1], label="x")
        pyplot.legend()
        _send(pyplot.gcf())
        pyplot.close("all")


def _use_pandas() -> Any:
    pandas = import_module("pandas")
    table = pandas.DataFrame({"key": ["a", "b"], "day": pandas.to_datetime(["1 Jan 2020", "2 Jan 2020"]), "n": 1.5})
    sums = table.groupby("key")["n"].sum()
    sums.reset_index().merge(table).sort_values("day").to_string()
    pandas.testing.assert_frame_equal(table, pandas.concat([table]).copy())
    return [table, sums, sums.to_numpy()]


def _send(value: object) -> None:
    loads(*dumps({"value": value}, lambda _: []), lambda *_: print, masks=False)
