"""The backends that share the host's file system: ``landlock``, and ``none``."""

import mimetypes
import re
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.sandbox import Backend, Link, SandboxSpec
from pytest_dsbench.core.settings import cache_dir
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
from pytest_dsbench.sandbox.owner import this_owner
from pytest_dsbench.sandbox.remote import RemoteBackend

SCRATCH_PREFIX = "dsbench-sandbox-"
_DEVICES = ("/dev/null", "/dev/zero", "/dev/full", "/dev/random", "/dev/urandom", "/dev/shm")
_NAMES_TMP = re.compile(r"""(?:(?<=['"\s>=])|(?<=sqlite:///))/tmp(?![\w.-])""")
_DENIED_PATH = re.compile(r"Permission denied: '(/tmp(?:/[^']*)?)'")
_NEEDS_MODES_OR_SOCKETS = re.compile(r"\bchmod\b|Manager\(|\bAF_UNIX\b")


class Unconfined(LocalBackend):
    """Limits and a clean environment, but the user's files and network, unless a subclass adds a ``wrapper``."""

    name = "none"

    def launch(self, spec: SandboxSpec, boot: str) -> Link:
        python = empty_venv(interpreter().executable) / "bin" / "python"
        scratch = Path(tempfile.mkdtemp(prefix=f"{SCRATCH_PREFIX}{this_owner()}.")).resolve()
        for name in ("workspace", "tmp", "input"):
            (scratch / name).mkdir()
        for name, source in spec.inputs.items():
            link = scratch / "input" / name
            link.parent.mkdir(parents=True, exist_ok=True)
            link.symlink_to(source.resolve())
        setup: dict[str, Any] = {
            "python": str(python),
            "layers": {layer.name: str(layer_dir(layer)) for layer in spec.layers},
            "scratch": str(scratch),
            "writable": [str(scratch / "workspace"), str(scratch / "tmp")],
            "input": str(scratch / "input"),
            "sources": [str(source.resolve()) for source in spec.inputs.values()],
            "libraries": [str(folder) for folder in python_folders()[-1:]],
        }
        env = {"LD_LIBRARY_PATH": ":".join(setup["libraries"])}
        command: list[str | Path] = [*self.wrapper(spec), python, "-I", "-S", "-c", boot]
        return ProcessLink(command, setup | self._walls(spec, setup), env)

    def _walls(self, spec: SandboxSpec, setup: dict[str, Any]) -> dict[str, Any]:
        return {}


class Landlock(Unconfined):
    name = "landlock"

    def check(self) -> None:
        require_linux()
        try:
            super().check()
        except SandboxError as problem:
            raise SandboxError(f"{problem} It needs Linux 5.13 or newer with Landlock enabled.") from None

    def _walls(self, spec: SandboxSpec, setup: dict[str, Any]) -> dict[str, Any]:
        system = {path.resolve() for path in (*SYSTEM, *python_folders()) if path.exists()}
        private = self.private_paths()
        read: list[Path | str] = [part for root in system for part in _all_but(root, private)]
        read += [
            *ETC,
            *NETWORK_ETC * spec.network,
            *map(Path, mimetypes.knownfiles),  # Landlock cannot hide them, and Python opens each one that it sees.
            "/proc",
            "/sys/devices/system",
            "/sys/fs/cgroup",
            Path(setup["python"]).parents[1],
        ]
        read += [*setup["layers"].values(), setup["input"], *setup["sources"]]
        paths = {"list": system, "read": read, "write": [*setup["writable"], *_DEVICES]}
        return {"landlock": {right: [str(path) for path in group] for right, group in paths.items()}}


def uses_landlock(backend: Backend) -> bool:
    """Whether any of its sandboxes may have Landlock as their wall."""
    if isinstance(backend, RemoteBackend):
        return Landlock.name in backend.isolations()
    return isinstance(backend, Landlock)


def with_own_tmp(code: str) -> str:
    """``code`` with the sandbox's temporary folder in place of ``/tmp``, which under Landlock is the host's."""
    return _NAMES_TMP.sub("../tmp", code)


def is_own_refusal(code: str, log: str) -> bool:
    """Whether the log of ``code`` shows Landlock refusing what a sandbox with a root of its own allows."""
    if "PermissionError" in log and _NEEDS_MODES_OR_SOCKETS.search(code):
        return True
    # Inputs and libraries may lie below /tmp too, and no backend lets code write to those.
    paths = [path for path in _DENIED_PATH.findall(log) if SCRATCH_PREFIX not in path]
    return any(not Path(path).is_relative_to(cache_dir()) for path in paths)


def _all_but(root: Path, private: Sequence[Path]) -> Iterator[Path]:
    """Landlock can only allow, so a folder with something private in it is allowed piece by piece."""
    if not any(root in path.parents for path in private):
        yield root
        return
    for child in root.iterdir():
        if child not in private and not child.is_symlink():
            yield from _all_but(child, private)
