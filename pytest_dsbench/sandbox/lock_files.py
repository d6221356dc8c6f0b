"""The lock files of a user's own tasks, in ``locks/`` of a suite's folder."""

import re
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.sandbox.additions import kept_lock, layer_of, resolve
from pytest_dsbench.store.data import read_text
from pytest_dsbench.util.files import write_whole


class LockFile:
    """Pins the packages that a task asks for. Tasks with the same packages share its ``path``.

    Args:
        suite_folder: The suite's folder in the user's data folder.
        packages: As ``Declarations`` has them.
        where: The task, for messages.
        base: The layer that they are added to. Without one, they are the whole environment.
    """

    def __init__(self, suite_folder: Path, packages: Sequence[str], where: str, base: Layer | None = None) -> None:
        self._packages, self._where, self._base = tuple(packages), where, base
        names = "-".join(re.split(r"[^\w.-]", package)[0] for package in packages)[:60]
        digest = sha256(repr((self._packages, base is None)).encode()).hexdigest()
        self.path = suite_folder / "locks" / f"{names}-{digest[:8]}.txt"

    def layer(self, prefix: str) -> Layer:
        """The file's packages or, without the file, those that this machine first resolved. Keep the result.

        Its name is ``prefix`` and a digest. Raises ``DataError`` if the packages cannot be had.
        """
        if self.path.exists():
            lock = read_text(self.path).strip() + "\n"
            if not re.search(r"^[\w.-]+==\S+ \\\n\s+--hash=", lock, re.MULTILINE):
                raise DataError(f"{self.path} pins no package; delete it, and run `dsbench lock` again")
        else:
            lock = self._resolved(newest=False)
        return layer_of(f"{prefix}-{sha256(lock.encode()).hexdigest()[:8]}", lock)

    def write(self, *, upgrade: bool) -> Path:
        """For ``Suite.write_locks``. Without ``upgrade``, a file stays, and a new one pins what earlier runs used."""
        if upgrade or not self.path.exists():
            lock = self._resolved(newest=upgrade)
            try:
                self.path.parent.mkdir(exist_ok=True)
                write_whole(self.path, lock.encode())
            except OSError as cause:
                raise DataError(f"{self.path} cannot be written: {cause.strerror}") from None
        return self.path

    def _resolved(self, *, newest: bool) -> str:
        try:
            return (resolve if newest else kept_lock)(self._packages, self._base)
        except ValueError as cause:
            raise DataError(f"{self._where}: {cause}") from None
