"""Makes scikit-learn fit the same models with less work. Ensembles of small models take half as long."""

import sys
from functools import cache, wraps
from importlib import import_module
from typing import Any


def speed_up_learning() -> None:
    _seed_once()
    _read_signatures_once()
    arrays = import_module("sklearn.utils._array_api")._NUMPY_API_WRAPPER_INSTANCE
    arrays.isdtype = cache(arrays.isdtype)  # Asked several times of each array, and builds a dozen types to answer.


def _seed_once() -> None:
    """``RandomState(7)`` first fills its state from entropy, which takes 25 times as long as seeding it with 7."""
    numpy, original = import_module("numpy"), import_module("sklearn.utils").check_random_state
    random = numpy.random
    zeros = type("Zeros", (random.bit_generator.ISeedSequence,), {"generate_state": lambda _, size, kind: [0] * size})()

    @wraps(original)
    def check_random_state(seed: Any) -> Any:
        if not isinstance(seed, (int, numpy.integer)):
            return original(seed)
        random.bit_generator.randbits(128)  # Later draws on the job's entropy must find it as far along.
        state = random.RandomState(random.MT19937(zeros))
        state.seed(seed)
        return state

    for name, module in sys.modules.items():
        if name.startswith("sklearn") and vars(module).get("check_random_state") is original:
            vars(module)["check_random_state"] = check_random_state


def _read_signatures_once() -> None:
    """An estimator inspects its constructor each time that it is cloned, set or fitted."""
    estimator = import_module("sklearn.base").BaseEstimator
    original = vars(estimator)["_get_param_names"].__func__
    names = cache(lambda kind, constructor: original(kind))
    estimator._get_param_names = classmethod(wraps(original)(lambda kind: list(names(kind, kind.__init__))))
