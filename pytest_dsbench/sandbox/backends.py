"""The sandbox levels, and the choice among them."""

from collections.abc import Callable

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.sandbox import Backend
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.sandbox.bwrap import Bubblewrap
from pytest_dsbench.sandbox.docker import Docker
from pytest_dsbench.sandbox.landlock import Landlock, Unconfined

BACKENDS: dict[str, Callable[[Settings], Backend]] = {
    "bwrap": Bubblewrap,
    "docker": Docker,
    "landlock": Landlock,
    "none": Unconfined,
}
AUTO_ORDER = tuple(name for name in BACKENDS if name != "none")


def choose_backend(settings: Settings) -> Backend:
    """The level that was asked for; for ``auto``, the first that works."""
    reasons = []
    for name in AUTO_ORDER if settings.sandbox == "auto" else [settings.sandbox]:
        backend = BACKENDS[name](settings)
        try:
            backend.check()
        except SandboxError as problem:
            reasons.append(f"{name}: {problem}")
        else:
            return backend
    raise SandboxError("No sandbox is available.\n  " + "\n  ".join(reasons), fatal=True)
