"""The environments of a user's own problems, and their lock files in ``ds1000/locks/``."""

from collections.abc import Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import Layer, LockFile, added_layers
from pytest_dsbench.suites.ds1000.libraries import BASE, EXTRAS, imports_in
from pytest_dsbench.suites.ds1000.problems import Problem


class Environments:
    def __init__(self, suite_folder: Path, added: Sequence[str]) -> None:
        """``added`` are the packages that the run adds to every environment."""
        self._folder, self._added = suite_folder, tuple(added)
        self._known: dict[Path | None, tuple[Layer, ...]] = {}

    def of(self, problem: Problem) -> tuple[Layer, ...]:
        """Empty if the benchmark's libraries will do. The first call may need a package index."""
        lock = self.lock_file(problem)
        key = lock.path if lock else None
        if key not in self._known:
            own = (lock.layer("ds1000-own"),) if lock else ()
            layers = own if problem.packages else (BASE, *own)
            # The large ones come with the base, when code imports them.
            at_hand = [] if problem.packages else [layer.modules[0] for layer in EXTRAS]
            whole = replace(layers[0], lock="".join(layer.lock for layer in layers))
            layers += tuple(map(_named, added_layers(whole, [name for name in self._added if name not in at_hand])))
            self._known[key] = () if layers == (BASE,) else layers
        return self._known[key]

    def lock_file(self, problem: Problem) -> LockFile | None:
        """Its lock, if it needs one. A test may use ``pytest.approx`` or ``pytest.raises`` without asking for it."""
        requirements = sorted({*problem.packages, *({"pytest"} & imports_in(problem.tests))})
        if not requirements:
            return None
        return LockFile(self._folder, requirements, problem.where, None if problem.packages else BASE)


def _named(layer: Layer) -> Layer:
    """A grader's sandbox holds the layers of all problems, by name."""
    return replace(layer, name=f"ds1000-own-{sha256(layer.lock.encode()).hexdigest()[:8]}")
