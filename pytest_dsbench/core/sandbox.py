"""What a sandbox is asked to be, and the protocols of sandboxes and backends."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from hashlib import sha256
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Protocol

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.settings import Settings

WRITABLE = ("/workspace", "/tmp", "/dev/shm")
"""The writable folders of a sandbox that has a root of its own. The first is the working folder."""


@dataclass(frozen=True)
class Limits:
    """For one command or graded solution, with everything that it starts."""

    seconds: float = 120.0
    cpus: int = 1
    memory_mb: int = 2048
    disk_mb: int = 512
    processes: int = 128
    output_mb: int = 256

    def under(self, settings: Settings) -> Limits:
        return replace(
            self,
            seconds=settings.command_timeout or self.seconds,
            cpus=settings.cpus or self.cpus,
            memory_mb=settings.memory or self.memory_mb,
            disk_mb=settings.disk or self.disk_mb,
        )

    def explain(self, status: Status) -> str:
        """How a limit was passed, as the end of a sentence."""
        return {
            Status.TIMEOUT: f"ran for more than {self.seconds:g} seconds",
            Status.MEMORY_LIMIT: f"needed more than {self.memory_mb} MB of memory",
            Status.DISK_LIMIT: f"wrote more than {self.disk_mb} MB of files",
            Status.PROCESS_LIMIT: f"started more than {self.processes} processes",
            Status.OUTPUT_LIMIT: f"printed more than {self.output_mb} MB",
        }[status]


@dataclass(frozen=True)
class Layer:
    """Pinned packages in a folder of their own. An environment is one or more layers on Python 3.11.

    Example:
        >>> Layer("mine", Path("requirements.txt").read_text())  # From: uv pip compile --generate-hashes
    """

    name: str
    lock: str = field(repr=False)
    """A complete requirements file with hashes."""
    modules: tuple[str, ...] = ()
    """Top-level imports that only this layer provides."""
    shortcut: tuple[str, str] | None = None
    """An index and a requirement that give the same on x86-64 in a smaller download, if reachable."""
    system_packages: tuple[str, ...] = ()
    """Debian packages that its wheels link against."""

    @property
    def key(self) -> str:
        return f"{self.name}-{sha256(self.lock.encode()).hexdigest()[:12]}"


@dataclass(frozen=True)
class SandboxSpec:
    """What a sandbox holds. Without layers it has Python 3.11, its standard library and bash."""

    layers: tuple[Layer, ...] = ()
    limits: Limits = field(default_factory=Limits)
    inputs: Mapping[str, Path] = field(default_factory=dict)
    """Host files or folders, by the name under which ``input/`` in the working folder shows them."""
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    """``$INPUT`` in a value stands for the absolute path of ``input/``."""
    network: bool = False
    has_output: bool = False
    """Whether the working folder has ``output/``, whose files become part of any answer that the agent hands in."""
    private: Collection[str] = ()
    """The names of the inputs that hold answers. A cluster's node has them only while this sandbox lasts."""
    may_wait: bool = False
    """Whether a full cluster can keep it waiting, because no other sandbox's end depends on it. The engine sets it."""


@dataclass(frozen=True)
class Finished:
    """How a command or job ended."""

    output: str
    """Standard output and error together. The middle of a long one is cut, and says so."""
    exit_code: int
    """Negative for a signal."""
    limit: Status | None = None
    """The limit that ended it, if one did."""
    report: bytes = b""
    """What a warm job wrote to its private channel. After a Python cell, it is not empty if the variables are lost."""


class Service(Protocol):
    """What answers, on the host, at a sandbox's one port."""

    def serve(self, incoming: BufferedIOBase, send: Callable[[bytes], None]) -> None:
        """Handle one connection, on a thread of its own. Returning closes it."""

    def is_over(self) -> bool:
        """Asked each second. True ends the command, as a timeout."""


class Sandbox(Protocol):
    """Files last from call to call; processes do not. Relative paths start in the working folder.

    Misuse raises ``ToolError``, and a broken sandbox ``SandboxError``.
    """

    def run(self, command: str, timeout: float | None = None) -> Finished:
        """Run ``command`` with bash."""

    def python(self, code: str) -> Finished:
        """Run ``code`` as a notebook's next cell. This one process does last. The exit code is 1 if the cell raised."""

    def listen(self) -> int:
        """Open a port on the sandbox's loopback, for ``run_served``."""

    def run_served(self, command: str, service: Service) -> Finished:
        """``run``, with the port's connections going to ``service``, which also keeps the time."""

    def read(self, path: str, max_bytes: int) -> bytes:
        """A regular file in the working, temporary or input folder."""

    def outputs(self) -> tuple[dict[str, bytes], list[str]]:
        """The regular files in ``output/`` by their paths there, and the paths of what else it holds, such as links."""

    def write(self, path: str, data: bytes) -> None:
        """Create or replace a file, and the folders above it."""

    def grant(self, *, env: Mapping[str, str], inputs: Mapping[str, Path], network: bool) -> None:
        """Let more in. Only possible before first use."""

    @property
    def limits(self) -> Limits: ...

    @property
    def has_output(self) -> bool: ...

    def close(self) -> None: ...


class Link(Protocol):
    """The standard streams of a launched worker."""

    @property
    def setup(self) -> Mapping[str, Any]:
        """Where things are inside, and how the worker must confine itself: see ``docs/extending.md``."""

    def send(self, data: bytes) -> None: ...

    def receive(self, size: int, timeout: float) -> bytes:
        """Up to ``size`` bytes, or none at the end. Raises ``TimeoutError``."""

    def close(self) -> str:
        """End the worker and all that it started. Returns what it wrote to standard error."""


class Backend(Protocol):
    """A kind of sandbox. Backends differ only in how they build environments and launch the worker.

    Its class is named in the entry point group ``pytest_dsbench.sandboxes``, has that ``name`` as a class attribute,
    and is called with the run's settings.
    """

    @property
    def name(self) -> str: ...

    def check(self) -> None:
        """Raise ``SandboxError``, with the remedy, if this backend cannot work here."""

    def prepare(self, layers: Sequence[Layer], progress: Progress) -> None:
        """Build the environment unless it is there and whole. Safe beside other runs."""

    def launch(self, spec: SandboxSpec, boot: str) -> Link:
        """Start ``python -c boot`` in a new sandbox whose layers are prepared."""
