"""The environments of a user's own problems, and their lock files in ``ds1000/locks/``."""

import re
from collections.abc import Callable, Sequence
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import DataError, Layer, added_layers, kept_lock, layer_of, read_text, resolve, write_whole
from pytest_dsbench.suites.ds1000.libraries import BASE, EXTRAS, imports_in
from pytest_dsbench.suites.ds1000.problems import Problem

LOCKS = "locks"


class Environments:
    def __init__(self, suite_folder: Path, added: Sequence[str]) -> None:
        """``added`` are the packages that the run adds to every environment."""
        self._folder, self._added = suite_folder / LOCKS, tuple(added)
        self._known: dict[tuple[Path | None, bool], tuple[Layer, ...]] = {}

    def of(self, problem: Problem) -> tuple[Layer, ...]:
        """Empty if the benchmark's libraries will do. The first call may need a package index."""
        key = self.lock_file(problem), bool(problem.packages)
        if key not in self._known:
            own = (_named(layer_of("ds1000-own", self._lock(key[0], problem))),) if key[0] else ()
            layers = own if problem.packages else (BASE, *own)
            # The large ones come with the base, when code imports them.
            at_hand = [] if problem.packages else [layer.modules[0] for layer in EXTRAS]
            whole = replace(layers[0], lock="".join(layer.lock for layer in layers))
            layers += tuple(map(_named, added_layers(whole, [name for name in self._added if name not in at_hand])))
            self._known[key] = () if layers == (BASE,) else layers
        return self._known[key]

    def lock_file(self, problem: Problem) -> Path | None:
        """Where its lock belongs, if it needs one. Problems with the same packages share it."""
        if not (requirements := _requirements(problem)):
            return None
        names = "-".join(re.split(r"[^\w.-]", requirement)[0] for requirement in requirements)[:60]
        digest = sha256(repr((requirements, bool(problem.packages))).encode()).hexdigest()
        return self._folder / f"{names}-{digest[:8]}.txt"

    def write_lock(self, file: Path, problem: Problem, *, newest: bool) -> None:
        """Unless ``newest``, it pins what earlier runs on this machine have used."""
        lock = _resolved(problem, resolve if newest else kept_lock)
        try:
            file.parent.mkdir(exist_ok=True)
            write_whole(file, lock.encode())
        except OSError as cause:
            raise DataError(f"{file} cannot be written: {cause.strerror}") from None

    def _lock(self, file: Path, problem: Problem) -> str:
        """Without a lock file, as this machine first resolved it."""
        if file.exists():
            lock = read_text(file).strip() + "\n"
            if not re.search(r"^[\w.-]+==\S+ \\\n\s+--hash=", lock, re.MULTILINE):
                raise DataError(f"{file} pins no package; delete it, and run `dsbench lock` again")
            return lock
        return _resolved(problem, kept_lock)


def _resolved(problem: Problem, resolver: Callable[[Sequence[str], Layer | None], str]) -> str:
    try:
        return resolver(_requirements(problem), None if problem.packages else BASE)
    except ValueError as cause:
        raise DataError(f"{problem.where}: {cause}") from None


def _requirements(problem: Problem) -> tuple[str, ...]:
    """A test may use ``pytest.approx`` or ``pytest.raises`` without asking for pytest."""
    for_tests = {"pytest"} & imports_in(problem.tests)
    return tuple(sorted({*problem.packages, *for_tests}))


def _named(layer: Layer) -> Layer:
    """A grader's sandbox holds the layers of all problems, by name."""
    return replace(layer, name=f"ds1000-own-{sha256(layer.lock.encode()).hexdigest()[:8]}")
