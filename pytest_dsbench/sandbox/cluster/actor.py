"""What runs on a node: its own backend, behind the one method of a Ray actor."""

import asyncio
import os
import platform
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from functools import cache
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.sandbox import Backend, Layer, Link, SandboxSpec
from pytest_dsbench.core.settings import AUTO, Settings
from pytest_dsbench.sandbox.backends import choose_backend
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.sandbox.cluster.inputs import InputStore
from pytest_dsbench.sandbox.landlock import Landlock
from pytest_dsbench.util.machine import allow_many_files

MOST_CALLS = 8192
"""At once. Each sandbox that runs a command keeps one waiting."""
_CHOICE = "DSBENCH_NODE_SANDBOX"
_PIPE_BYTES, _REPLY_BYTES = 1 << 16, 4 << 20


@cache
def release() -> str:
    """The package's version, and a digest of the code that the driver and a node must share."""
    package = Path(__file__).parents[2]
    files = [package / "core/sandbox.py", *sorted(package.glob("sandbox/**/*.py"))]
    digest = sha256(b"".join(file.read_bytes() for file in files)).hexdigest()[:8]
    return f"{version('pytest-dsbench')} ({digest}) on {platform.machine()}"


class NodeActor:
    """Ray makes all of a threaded actor's threads at once, so this one is ``async`` and makes them as needed."""

    def __init__(self) -> None:
        self._host = Host()
        self._threads = ThreadPoolExecutor(MOST_CALLS)

    async def call(self, method: str, *arguments: object) -> Any:
        return await asyncio.get_running_loop().run_in_executor(self._threads, getattr(self._host, method), *arguments)


class Host:
    """The driver calls ``release``, then ``start``, then the rest from many threads."""

    def __init__(self) -> None:
        self._environments: dict[tuple[str, ...], tuple[Layer, ...]] = {(): ()}
        self._links: dict[str, tuple[Link, SandboxSpec]] = {}

    def release(self) -> str:
        return release()

    def start(self, image: str) -> str:
        """Choose the node's backend, and give its name. Raises if the node cannot isolate."""
        allow_many_files()
        self._backend = _isolating_backend(Settings(sandbox=os.environ.get(_CHOICE) or AUTO, image=image))
        self._inputs = InputStore()
        self.find, self.append, self.unpack = self._inputs.find, self._inputs.append, self._inputs.unpack
        return self._backend.name

    def prepare(self, layers: tuple[Layer, ...]) -> list[str]:
        """Gives the lines of progress."""
        said: list[str] = []
        self._backend.prepare(layers, said.append)
        self._environments[keys_of(layers)] = layers
        return said

    def launch(self, name: str, spec: SandboxSpec, layers: tuple[str, ...], boot: str) -> Mapping[str, Any]:
        """``layers`` are the keys of prepared ones, whose locks are long. Gives the link's setup."""
        try:
            link = self._backend.launch(replace(spec, layers=self._environments[layers]), boot)
        except BaseException:
            self._inputs.forget(spec.inputs.values())
            raise
        self._links[name] = link, spec
        return link.setup

    def send(self, name: str, data: bytes) -> None:
        self._links[name][0].send(data)

    def exchange(self, name: str, data: bytes, timeout: float) -> bytes:
        """Send ``data``, if there is any, and give what the worker writes next."""
        link = self._links[name][0]
        if data:
            link.send(data)
        parts = [link.receive(_PIPE_BYTES, timeout)]
        # After a full pipe, more of a long answer is likely to follow at once.
        while len(parts[-1]) == _PIPE_BYTES and len(parts) * _PIPE_BYTES < _REPLY_BYTES:
            try:
                parts.append(link.receive(_PIPE_BYTES, 0.05))
            except TimeoutError:
                break
        return b"".join(parts)

    def close(self, name: str) -> str:
        link, spec = self._links.pop(name)
        try:
            return link.close()
        finally:
            self._inputs.forget(spec.inputs.values())


class _NodeLandlock(Landlock):
    def wrapper(self, spec: SandboxSpec) -> Sequence[str]:
        """Ray kills an ended actor's children. With a shell between them, the worker lives to end what it started."""
        return "/bin/sh", "-c", '"$@"; exit', "sh"


def keys_of(layers: Sequence[Layer]) -> tuple[str, ...]:
    return tuple(layer.key for layer in layers)


def _isolating_backend(settings: Settings) -> Backend:
    if settings.sandbox in ("none", "ray"):
        raise SandboxError(f"{_CHOICE}={settings.sandbox} does not isolate.")
    backend = choose_backend(settings)
    if not isinstance(backend, Landlock):
        return backend
    if settings.sandbox == AUTO:
        _require_sealed(backend)
    return _NodeLandlock(settings)


def _require_sealed(landlock: Backend) -> None:
    """Landlock's gaps on some machines would let a sandbox reach Ray, or another sandbox."""
    with closing(WorkerSandbox(lambda: landlock, SandboxSpec())) as sandbox:
        can_signal = not sandbox.run(f"kill -0 {os.getpid()}").exit_code
        shares_memory = sandbox.run("stat -c %d /dev/shm").output.strip() == str(os.stat("/dev/shm").st_dev)
    if can_signal or shares_memory:
        gap = "signal other processes (before Linux 6.12)" if can_signal else "share /dev/shm (without namespaces)"
        raise SandboxError(
            f"only landlock works there, and its sandboxes could {gap}. "
            f"Make bubblewrap work, or accept that with {_CHOICE}=landlock on the node."
        )
