"""What the backends that run on this machine have in common."""

import os
import select
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.sandbox import Layer, Link, SandboxSpec
from pytest_dsbench.core.settings import Settings, cache_dir
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.sandbox.environment import PYTHON, ensure_layer, interpreter
from pytest_dsbench.sandbox.handles import Handle
from pytest_dsbench.sandbox.inside.files import wipe

SYSTEM = tuple(map(Path, ("/usr", "/bin", "/sbin", "/lib", "/lib64")))
ETC = tuple(Path("/etc", name) for name in ("ld.so.cache", "alternatives", "passwd", "group", "nsswitch.conf"))
NETWORK_ETC = tuple(
    Path("/etc", name) for name in ("resolv.conf", "hosts", "ssl/certs", "pki/tls/certs", "pki/ca-trust")
)


class LocalBackend:
    name: str

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def check(self) -> None:
        require_linux()
        with closing(WorkerSandbox(lambda: self, SandboxSpec())) as sandbox:
            trial = sandbox.run("python -c pass")
        if trial.exit_code:
            raise SandboxError(f"Python does not start inside: {trial.output.strip()}")

    def prepare(self, layers: Sequence[Layer], progress: Progress) -> None:
        for layer in layers:
            ensure_layer(layer, progress)

    def launch(self, spec: SandboxSpec, boot: str) -> Link:
        raise NotImplementedError

    def wrapper(self, spec: SandboxSpec) -> Sequence[str]:
        """For a subclass: the words to put before the command that starts a sandbox.

        That program gets an empty environment, and must pass standard input and output on.
        """
        return ()

    def private_paths(self) -> list[Path]:
        """Folders to keep out even where they lie below a system folder, as in ``/usr/src/app``."""
        packages = f"lib/python{PYTHON}/site-packages"
        paths = [
            Path(__file__).parents[1],
            Path.home(),
            Path.cwd(),
            cache_dir(),
            interpreter().prefix / packages,
        ]
        paths += map(Path, (*site.getsitepackages(), self._settings.data or ".", self._settings.out or "."))
        paths += [path for suite in SUITES.values() for path in suite.private_paths()]
        paths += [Path("/usr/share/fonts"), Path("/usr/local/share/fonts")]  # They would change plots.
        needed = [*SYSTEM, *python_folders(), interpreter().executable, interpreter().prefix / "lib"]
        real = {path.resolve() for path in paths if path.is_dir()}
        hidden = {path for path in real if not any(need.is_relative_to(path) for need in needed)}
        return sorted(path for path in hidden if hidden.isdisjoint(path.parents))


def require_linux() -> None:
    if sys.platform != "linux":
        raise SandboxError("it needs Linux; use --dsbench-sandbox=docker")


def python_folders() -> list[Path]:
    """The interpreter's own folders, unless the system's already hold them."""
    prefix = interpreter().prefix
    return [] if prefix.is_relative_to("/usr") else [prefix / "bin", prefix / "lib"]


class ProcessLink:
    """A ``Link`` to a worker that is a child process, or that one relays, such as ``ssh``.

    Args:
        command: What ends up running ``python -I -S -c BOOT``.
        setup: See ``Link.setup``.
        env: The command's whole environment.
    """

    def __init__(self, command: Sequence[str | Path], setup: Mapping[str, Any], env: Mapping[str, str]) -> None:
        self.setup = setup
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        # In a session of its own, it has no terminal and outlives Ctrl-C long enough to clean up.
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._errors,
            bufsize=0,
            cwd="/",
            env=env,
            start_new_session=True,
        )
        assert self._process.stdin
        assert self._process.stdout
        self._input, self._output = self._process.stdin, self._process.stdout
        self._sending, self._receiving = Handle(self._input.close), Handle(self._output.close)

    def send(self, data: bytes) -> None:
        rest = memoryview(data)
        with self._sending.use():
            while rest:
                rest = rest[self._input.write(rest) :]

    def receive(self, size: int, timeout: float) -> bytes:
        with self._receiving.use():
            poller = select.poll()
            poller.register(self._output, select.POLLIN)
            if not poller.poll(timeout * 1000):
                raise TimeoutError
            return os.read(self._output.fileno(), size)

    def close(self) -> str:
        self._sending.close()
        self._receiving.close()
        try:
            self._process.wait(20)
        except subprocess.TimeoutExpired:
            os.killpg(self._process.pid, 9)
            self._process.wait()
        if scratch := self.setup.get("scratch"):
            with suppress(OSError):  # The worker has removed it, unless it was killed.
                wipe(scratch)
                os.rmdir(scratch)
        with suppress(ValueError), self._errors:  # Another thread may close the link too.
            self._errors.seek(0)
            return self._errors.read(2000).decode(errors="replace")
        return ""
