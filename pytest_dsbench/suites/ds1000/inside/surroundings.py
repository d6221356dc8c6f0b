"""The state that the official tests share with a solution, besides its input and the working folder.

That is the random generators, the submodules that the tests have imported, and the settings of plots and graphs.
"""

import marshal
import random
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from itertools import islice
from typing import Any

_SHARED_PACKAGES = ("numpy.", "pandas.", "scipy.", "sklearn.", "matplotlib.", "mpl_toolkits.", "seaborn.")
"""``import sklearn`` gives a solution ``sklearn.svm`` only because the tests have imported that."""
_entropy = random.Random()


def seed_all(seed: int) -> None:
    random.seed(seed)
    _entropy.seed(seed)
    if numpy := sys.modules.get("numpy"):
        numpy.random.seed(seed)
        numpy.random.bit_generator.randbits = _entropy.getrandbits  # What default_rng() draws on.
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    if tensorflow := sys.modules.get("tensorflow"):
        tensorflow.random.set_seed(seed)


def random_state() -> bytes:
    """Of all the generators that ``seed_all`` seeds. Of TensorFlow's, only the seed can be read."""
    state: dict[str, object] = {"random": random.getstate(), "entropy": _entropy.getstate()}
    if numpy := sys.modules.get("numpy"):
        name, key, *place = numpy.random.get_state()
        state["numpy"] = name, key.tobytes(), *place
    if torch := sys.modules.get("torch"):
        state["torch"] = torch.get_rng_state().numpy().tobytes()
    if "tensorflow" in sys.modules:
        state["tensorflow"] = sys.modules["tensorflow.python.eager.context"].global_seed()
    return marshal.dumps(state, 2)  # Later versions also record which objects are shared.


def restore_random_state(data: bytes) -> None:
    state = marshal.loads(data)
    random.setstate(state["random"])
    _entropy.setstate(state["entropy"])
    if "numpy" in state:
        numpy, (name, key, *place) = import_module("numpy"), state["numpy"]
        numpy.random.set_state((name, memoryview(key).cast("I").tolist(), *place))
        numpy.random.bit_generator.randbits = _entropy.getrandbits
    if "torch" in state:
        torch = import_module("torch")
        torch.set_rng_state(torch.frombuffer(bytearray(state["torch"]), dtype=torch.uint8))
    if "tensorflow" in state:
        import_module("tensorflow").random.set_seed(state["tensorflow"])


class Surroundings:
    """The checker's. Make it before the tests run."""

    def __init__(self) -> None:
        self._given: list[str] | None = None
        self._modules = len(sys.modules)
        self._style = _style()

    def name_modules(self, modules: Sequence[str]) -> None:
        """Take these for all that the tests import, in place of watching which are loaded."""
        self._given = list(modules)

    def news(self) -> dict[str, Any]:
        """What ``adopt`` takes."""
        if self._given is None:
            # Reading older entries would write to their pages, and so copy them.
            fresh = list(islice(reversed(sys.modules), max(0, len(sys.modules) - self._modules)))[::-1]
        else:
            fresh, self._given = self._given, []
        style, before = _style(), self._style
        self._modules, self._style = len(sys.modules), style
        state: dict[str, Any] = {
            "modules": [name for name in fresh if f"{name}.".startswith(_SHARED_PACKAGES) and "._" not in name],
            "style": {name: value for name, value in style.items() if value is not before.get(name, value)},
            "random": random_state(),
        }
        if tensorflow := sys.modules.get("tensorflow"):
            state["builds_graph"] = not tensorflow.executing_eagerly()
        return state


def adopt(state: Mapping[str, Any]) -> None:
    for name in state["modules"]:
        with suppress(ImportError):
            import_module(name)
    if state["style"]:
        dict.update(sys.modules["matplotlib"].rcParams, state["style"])
    if state.get("builds_graph"):
        import_module("tensorflow").compat.v1.disable_eager_execution()
    restore_random_state(state["random"])


def open_figures() -> dict[int, object]:
    """By number, with the current one last."""
    helpers = sys.modules.get("matplotlib._pylab_helpers")
    return {number: manager.canvas.figure for number, manager in helpers.Gcf.figs.items()} if helpers else {}


def _style() -> dict[str, Any]:
    matplotlib = sys.modules.get("matplotlib")
    return dict(dict.items(matplotlib.rcParams)) if matplotlib else {}
