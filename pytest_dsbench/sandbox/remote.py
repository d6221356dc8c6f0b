"""What the rest of the package knows of a backend whose sandboxes run on other machines, which come and go."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_dsbench.core.errors import SandboxError, Status
from pytest_dsbench.util.slots import Slots


@dataclass(frozen=True)
class Machine:
    """What one machine has for sandboxes."""

    cpus: int
    memory_mb: int


class SandboxLost(SandboxError):
    """A sandbox has ended with its node. A ``WorkerSandbox`` raises this only if it cannot be rebuilt on another."""

    status = Status.WORKER_LOST


class RemoteBackend(ABC):
    @abstractmethod
    def watch(self, on_change: Callable[[Sequence[Machine]], None]) -> None:
        """Tell ``on_change`` which machines can run sandboxes: now, and whenever one joins or leaves."""

    @abstractmethod
    def isolations(self) -> set[str]:
        """The names of the nodes' own backends."""

    @abstractmethod
    def close(self) -> None:
        """Let go of the nodes."""


class RemoteLink(ABC):
    """What a ``Link`` to a node adds."""

    commands: Slots
    """For as many commands as the node has memory."""

    @abstractmethod
    def request(self, data: bytes) -> None:
        """``send``, put off until the next ``receive`` so that both take one round trip."""

    @abstractmethod
    def blame_node(self, cause: str) -> None:
        """Say that the sandbox has failed. A node on which that keeps happening is left out."""

    @abstractmethod
    def has_current_inputs(self) -> bool:
        """False once an input has changed here. The node has a copy, which does not follow as a mount would."""
