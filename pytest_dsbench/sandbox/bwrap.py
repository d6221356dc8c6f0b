"""The bubblewrap backend: new namespaces, and a root that holds only what is bound into it."""

import os
import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.sandbox import WRITABLE, Link, SandboxSpec
from pytest_dsbench.sandbox.environment import empty_venv, interpreter, layer_dir
from pytest_dsbench.sandbox.local import (
    ETC,
    NETWORK_ETC,
    SYSTEM,
    LocalBackend,
    ProcessLink,
    python_folders,
    require_linux,
)

_PYTHON = Path("/opt/python")
_INSTALL = "Install the bubblewrap package, with apt or dnf."
_ALLOW = (
    "Ordinary users need user namespaces. On Ubuntu 24.04, give bwrap an AppArmor profile or run "
    "`sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0`. Most containers forbid them."
)


class Bubblewrap(LocalBackend):
    """Namespaces and a root of its own. A subclass with another ``name`` can add a ``wrapper``."""

    name = "bwrap"

    def check(self) -> None:
        require_linux()
        if not shutil.which("bwrap"):
            raise SandboxError(f"bwrap is not installed. {_INSTALL}")
        try:
            super().check()
        except SandboxError as problem:
            raise SandboxError(f"{problem} {_ALLOW}") from None

    def launch(self, spec: SandboxSpec, boot: str) -> Link:
        setup: dict[str, Any] = {
            "python": "/opt/venv/bin/python",
            "layers": {layer.name: f"/opt/layers/{layer.name}" for layer in spec.layers},
            "writable": list(WRITABLE),
            "input": "/input",
            "sources": [f"/input/{name}" for name in spec.inputs],
            "own_user": True,
            # An interpreter that was built in place looks for its library at the old path.
            "libraries": [f"{_PYTHON}/lib"] if python_folders() else [],
        }
        command = [
            *self.wrapper(spec),
            shutil.which("bwrap") or "bwrap",
            "--as-pid-1",
            "--unshare-pid",
            "--unshare-ipc",
        ]
        command += ["--unshare-uts", "--hostname", "sandbox", *([] if spec.network else ["--unshare-net"])]
        if os.geteuid() == 0:
            # Root ignores the process limit, and a shared user would share it between sandboxes.
            setup["uid"] = 2_000_000_000 + secrets.randbelow(100_000_000)
            command += ["--cap-drop", "ALL", "--cap-add", "CAP_SETUID", "--cap-add", "CAP_SETGID"]
            _require_readable(spec)
        else:
            command.append("--unshare-user")
        command += [str(word) for mount in self._mounts(spec) for word in mount]
        command += ["--setenv", "LD_LIBRARY_PATH", ":".join(setup["libraries"])]
        return ProcessLink([*command, setup["python"], "-I", "-S", "-c", boot], setup, env={})

    def _mounts(self, spec: SandboxSpec) -> Iterator[tuple[str | Path, ...]]:
        python = interpreter()
        shown = {path: path for path in SYSTEM if path.exists() and not path.is_symlink()}
        shown |= {path: _PYTHON / path.name for path in python_folders()}
        executable = _PYTHON / "bin" / python.executable.name if python_folders() else python.executable
        binds = {target: source for source, target in shown.items()}
        binds |= {path: path for path in ETC + NETWORK_ETC * spec.network if path.exists()}
        binds[Path("/opt/venv")] = empty_venv(executable)
        binds |= {Path("/opt/layers", layer.name): layer_dir(layer) for layer in spec.layers}
        binds |= {Path("/input", name): path.resolve() for name, path in spec.inputs.items()}

        for folder in sorted({parent for target in binds for parent in target.parents[:-1]}):
            yield "--perms", "0755", "--dir", folder
        yield from (("--ro-bind", source, target) for target, source in binds.items())
        yield from (("--symlink", os.readlink(path), path) for path in SYSTEM if path.is_symlink())
        for private in self.private_paths():
            for source, target in shown.items():
                if source in private.parents:
                    mask = target / private.relative_to(source)
                    yield "--tmpfs", mask, "--remount-ro", mask
        yield "--proc", "/proc", "--dev", "/dev"
        for folder_name in WRITABLE:
            yield "--perms", "1777", "--size", str(spec.limits.disk_mb << 20), "--tmpfs", folder_name
        yield "--remount-ro", "/dev", "--remount-ro", "/", "--chdir", "/"


def _require_readable(spec: SandboxSpec) -> None:
    for path in spec.inputs.values():
        if not path.stat().st_mode & 0o004:
            raise SandboxError(
                f"root's sandboxes run as another user, who may not read {path}. Run chmod -R a+rX on it."
            )
