"""The installed sandbox backends, and the choice among them."""

from collections.abc import Callable, Sequence

from pytest_dsbench.core.errors import SandboxError, SettingsError
from pytest_dsbench.core.registry import Registry
from pytest_dsbench.core.sandbox import Backend
from pytest_dsbench.core.settings import AUTO, Settings

BACKENDS = Registry[Callable[[Settings], Backend]]("pytest_dsbench.sandboxes")
AUTO_ORDER = ("bwrap", "docker", "landlock")
"""Another package's backend is used only by name, since nothing here knows how well it isolates."""


def backend_names(settings: Settings) -> Sequence[str]:
    """Those to try, in order."""
    if settings.sandbox == AUTO:
        return AUTO_ORDER
    if settings.sandbox not in BACKENDS:
        choices = ", ".join([AUTO, *BACKENDS])
        raise SettingsError(f"--dsbench-sandbox={settings.sandbox} is not valid: choose from {choices}.")
    return [settings.sandbox]


def choose_backend(settings: Settings) -> Backend:
    """The one that was asked for; for ``auto``, the first that works."""
    reasons = []
    for name in backend_names(settings):
        backend = BACKENDS[name](settings)
        try:
            backend.check()
        except SandboxError as problem:
            reasons.append(f"{name}: {problem}")
        else:
            return backend
    raise SandboxError("No sandbox is available.\n  " + "\n  ".join(reasons), fatal=True)
