"""The backend itself. It imports Ray only once it is used."""

import logging
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import wait
from functools import partial
from typing import TYPE_CHECKING

from pytest_dsbench.core.errors import BrokenEnvironment, SandboxError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.sandbox import Layer, Limits, Link, SandboxSpec
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.sandbox.cluster.connection import connect
from pytest_dsbench.sandbox.remote import Machine, RemoteBackend
from pytest_dsbench.util.secrets import assigns_key, hide_keys
from pytest_dsbench.util.threads import spawn

if TYPE_CHECKING:
    from pytest_dsbench.sandbox.cluster.node import Node
    from pytest_dsbench.sandbox.cluster.nodes import Nodes

_MOST_TRIES = 8
_QUIET_SECONDS = 5
_NO_NETWORK = (
    "a sandbox with a network could reach Ray's ports, which run any code on any node. "
    "Leave out --dsbench-network and an agent file's `network`, or use shards."
)
_log = logging.getLogger(__name__)


class Ray(RemoteBackend):
    name = "ray"

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._on_change: Callable[[Sequence[Machine]], None] = lambda machines: None
        self._untold: list[str] = []
        self._progress: Progress | None = None
        self._nodes: Nodes | None = None
        self._lock = threading.Lock()

    @property
    def nodes(self) -> "Nodes":
        with self._lock:
            if not self._nodes:
                connect()
                from pytest_dsbench.sandbox.cluster.nodes import Nodes

                self._nodes = Nodes(self._settings, self._tell)
                self._nodes.on_change = lambda machines: self._on_change(machines)
            return self._nodes

    def check(self) -> None:
        if self._settings.network:
            raise SandboxError(_NO_NETWORK)
        nodes, limits = self.nodes, Limits().under(self._settings)
        try:
            if not nodes.checked():  # A request makes an autoscaler start the first.
                nodes.free(nodes.reserve(limits, may_wait=True))
            if not nodes.fitting(limits):
                raise SandboxError(nodes.why_none_fits(limits))
        except BaseException:
            self.close()
            raise

    def watch(self, on_change: Callable[[Sequence[Machine]], None]) -> None:
        self._on_change = on_change
        on_change([node.machine for node in self.nodes.usable()])

    def isolations(self) -> set[str]:
        return {node.isolation for node in self.nodes.usable()}

    def prepare(self, layers: Sequence[Layer], progress: Progress) -> None:
        """On all nodes at once. One that joins later builds it for its first sandbox."""
        if not self._progress:  # The first caller is the run itself, whose user should hear of the nodes.
            self._progress = progress
            while self._untold:
                progress(self._untold.pop(0))
        if any(hide_keys(layer.lock) != layer.lock for layer in layers):
            raise BrokenEnvironment("A lock file holds a key, which must not reach the cluster's nodes.", fatal=True)
        builds = {node: spawn(partial(node.prepare, layers)) for node in self.nodes.usable()}
        if wait(builds.values(), _QUIET_SECONDS).not_done:
            progress(f"waiting for the nodes to prepare {', '.join(layer.name for layer in layers) or 'Python'}")
        faults: dict[Node, BrokenEnvironment] = {}
        for node, build in builds.items():
            try:
                for line in build.result():
                    progress(f"{node.name}: {line}")
            except BrokenEnvironment as fault:
                faults[node] = fault
            except ConnectionError:
                continue
        if faults and all(build.exception() for build in builds.values()):
            raise _first(faults)
        self._leave_out(faults)

    def launch(self, spec: SandboxSpec, boot: str) -> Link:
        _require_safe(spec)
        if not (nodes := self._nodes):
            raise SandboxError("the run has ended")
        faults: dict[Node, BrokenEnvironment] = {}
        for _ in range(_MOST_TRIES):
            place = nodes.reserve(spec.limits, may_wait=spec.may_wait, avoid=faults)
            link = None
            try:
                link = place.node.launch(spec, boot, partial(nodes.free, place))
            except BrokenEnvironment as fault:
                faults[place.node] = fault
            except ConnectionError:
                continue
            finally:
                if not link:
                    nodes.free(place)
            if link:
                self._leave_out(faults)
                return link
            if faults.keys() >= set(nodes.fitting(spec.limits)):
                break
        raise _first(faults) if faults else SandboxError(f"{_MOST_TRIES} nodes in a row were lost as it started")

    def close(self) -> None:
        with self._lock:
            nodes, self._nodes = self._nodes, None
        if nodes:
            nodes.close()

    def _leave_out(self, faults: "dict[Node, BrokenEnvironment]") -> None:
        """Call it once another node has done what these could not, which shows that the fault is theirs."""
        for node, fault in faults.items():
            self.nodes.leave_out(node, fault)

    def _tell(self, line: str) -> None:
        (self._progress or self._untold.append)(line)
        _log.warning(line)  # Plain Python shows no progress.


def _require_safe(spec: SandboxSpec) -> None:
    if spec.network:
        raise SandboxError(_NO_NETWORK, fatal=True)
    for name, value in spec.env.items():
        if hide_keys(value) != value or assigns_key(f"{name}={value}"):
            raise SandboxError(
                f"the sandbox's variable {name} holds a key, which must not reach the cluster's nodes. "
                "Give the agent's file a `model`, and the key stays here.",
                fatal=True,
            )


def _first(faults: "dict[Node, BrokenEnvironment]") -> BrokenEnvironment:
    node, fault = next(iter(faults.items()))
    return BrokenEnvironment(f"On the node {node.name}: {fault}")
