"""The cluster's nodes as they join and leave, and each sandbox's reservation on one of them."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import ray
from ray.exceptions import RayError
from ray.util import placement_group, placement_group_table, remove_placement_group

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.sandbox import Limits
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.sandbox.cluster.node import Node, NodeFault
from pytest_dsbench.sandbox.remote import Machine
from pytest_dsbench.util.threads import background

_SHARE = 1 / 8
"""Of its CPUs and memory, which a sandbox reserves. It mostly waits, and a command waits for the rest of the memory."""
_POLL_SECONDS = 1.0
_PING_SECONDS, _RECHECK_SECONDS = 10, 300
_SIMILAR_SIZE = 0.75
_MOST_FAILURES = 3
"""One fewer than a sandbox has tries, so that its last is on another node."""
_PATIENCE = "DSBENCH_RAY_WAIT"
_FULL_SECONDS = 30


@dataclass(eq=False)
class Place:
    """A sandbox's node, and its placement group, which Ray removes by itself if the driver dies."""

    node: Node
    group: Any
    may_wait: bool


class Nodes:
    """Those with CPUs. ``tell`` gets what the user should know of them."""

    def __init__(self, settings: Settings, tell: Progress) -> None:
        self.on_change: Callable[[Sequence[Machine]], None] = lambda machines: None
        self._settings, self._tell, self._patience = settings, tell, _patience()
        self._nodes: dict[str, Node] = {}
        self._places: set[Place] = set()
        self._has_said_full = False
        self._lock = threading.RLock()
        self._closed = threading.Event()
        atexit.register(self.close)  # This runs before Ray's own hook disconnects.
        background(self._follow)

    def checked(self) -> list[Node]:
        """All that there are now, once each has been checked."""
        nodes = list(self._refresh().values())
        for node in nodes:
            node.checked.wait()
        return nodes

    def usable(self) -> list[Node]:
        return [node for node in self._nodes.values() if node.is_usable]

    def leave_out(self, node: Node, problem: object) -> None:
        with self._lock:
            if node.problem or self._closed.is_set():
                return
            node.problem, node.recheck_at = str(problem), time.monotonic() + _RECHECK_SECONDS
            self._report_size()
        self._tell(f"the node {node.name} is left out: {problem}")

    def reserve(self, limits: Limits, *, may_wait: bool, avoid: Collection[Node] = ()) -> Place:
        """Wait until Ray has placed a sandbox on a node that can hold it. Hand the place to ``free``."""
        while True:
            unfit = [node.id for node in self._nodes.values() if node in avoid or node.problem or _lacks(node, limits)]
            group = placement_group(
                [{"CPU": limits.cpus * _SHARE, "memory": int(limits.memory_mb * _SHARE * (1 << 20))}],
                bundle_label_selector=[{"ray.io/node-id": f"!in({','.join(unfit)})"}] if unfit else None,
            )
            place = None
            try:
                place = self._await_place(group, limits, may_wait, avoid)
            finally:
                if not place:
                    remove_placement_group(group)
            if place:
                return place

    def free(self, place: Place) -> None:
        with self._lock:
            self._places.discard(place)
        self._leave_out_if_broken(place.node)
        if ray.is_initialized():
            with suppress(RayError):
                remove_placement_group(place.group)

    def close(self) -> None:
        atexit.unregister(self.close)
        with self._lock:
            self._closed.set()
            nodes, self._nodes = self._nodes, {}
        if ray.is_initialized():
            for node in nodes.values():
                node.close()

    def why_none_fits(self, limits: Limits) -> str:
        needs = f"a sandbox with {limits.cpus} CPU{'s' if limits.cpus > 1 else ''} and {limits.memory_mb:,} MB"
        lines = [
            f"\n    {node.name}: {node.problem or f'it has {node.machine.cpus} CPUs and {node.machine.memory_mb:,} MB'}"
            for node in self._nodes.values()
        ]
        return f"no node of the cluster can hold {needs}.{''.join(lines) or ' None has CPUs.'}"

    def fitting(self, limits: Limits) -> list[Node]:
        return [node for node in self.usable() if not _lacks(node, limits)]

    def _leave_out_if_broken(self, node: Node) -> None:
        """Unless it is the only one of its size, for then some sandboxes would have none to try."""
        if len(failures := node.failures) >= _MOST_FAILURES:
            others = (other for other in self.usable() if other is not node)
            if any(other.machine.memory_mb >= node.machine.memory_mb * _SIMILAR_SIZE for other in others):
                self.leave_out(node, f"its sandboxes keep failing: {failures[-1]}")

    def _await_place(self, group: Any, limits: Limits, may_wait: bool, avoid: Collection[Node]) -> Place | None:
        """None if Ray has chosen a node that turns out not to do."""
        ready = group.ready()
        asked = last_possible = time.monotonic()
        while not ray.wait([ready], timeout=_POLL_SECONDS)[0]:
            with self._lock:
                if self._closed.is_set():
                    raise SandboxError("the run has ended")
                fitting = [node for node in self.fitting(limits) if node not in avoid]
                if fitting and self._waits_for_itself(may_wait):
                    # Its group stays in Ray's queue, where the autoscaler sees it.
                    return self._hold(min(fitting, key=self._load), group, may_wait)
                if fitting:
                    last_possible = time.monotonic()
                    self._say_if_full(last_possible - asked)
                elif time.monotonic() - last_possible > self._patience:
                    waited = f"\n  None joined in {self._patience:g} seconds; {_PATIENCE} sets that time."
                    raise SandboxError(self.why_none_fits(limits) + waited, fatal=not self.usable())
        chosen = placement_group_table(group)["bundles_to_node_id"][0]
        node = self._nodes.get(chosen)
        if not node or node.recheck_at <= time.monotonic():
            node = self._refresh().get(chosen)
        if not node:
            return None
        node.checked.wait()
        return self._hold(node, group, may_wait) if node in self.fitting(limits) else None

    def _waits_for_itself(self, may_wait: bool) -> bool:
        """Whether the room may be held by our own sandboxes that wait for this one, or by idle graders."""
        if may_wait and any(place.may_wait for place in self._places):
            return False  # That one's episode will end by itself.
        return bool(self._places)

    def _say_if_full(self, waited: float) -> None:
        if waited > _FULL_SECONDS and not (self._places or self._has_said_full):
            self._has_said_full = True
            self._tell("waiting for Ray: other jobs hold the cluster's CPUs or memory")

    def _load(self, node: Node) -> float:
        return sum(place.node is node for place in self._places) / node.machine.cpus

    def _hold(self, node: Node, group: Any, may_wait: bool) -> Place:
        place = Place(node, group, may_wait)
        with self._lock:
            self._places.add(place)
        return place

    def _follow(self) -> None:
        while not self._closed.wait(_POLL_SECONDS) and ray.is_initialized():
            with suppress(RayError, SandboxError):
                self._refresh()

    def _refresh(self) -> dict[str, Node]:
        with self._lock:
            if self._closed.is_set():
                raise SandboxError("the run has ended")
            before, now = self._nodes, {}
            for node_id, info in _live_nodes().items():
                node = before.get(node_id)
                # Not during its check, or a node whose actor never starts would get one after another.
                if not node or (node.checked.is_set() and node.recheck_at <= time.monotonic()):
                    node = Node(info, self._settings)
                    background(partial(self._check, node))
                now[node_id] = node
            self._nodes = now
            if now != before:
                self._report_size()
        for node in before.values():
            if node.id not in now and not node.problem:
                self._tell(f"the node {node.name} has left; its work goes to the others")
        return now

    def _check(self, node: Node) -> None:
        try:
            node.check()
            if node.isolation == "landlock":
                self._tell(f"the node {node.name} isolates with landlock, as bubblewrap does not work there")
            self._report_size()
        except NodeFault as problem:
            if ray.is_initialized() and node.id in _live_nodes():  # One that has died meanwhile is not at fault.
                self.leave_out(node, problem)
        finally:
            node.checked.set()
        while not self._closed.wait(_PING_SECONDS) and ray.is_initialized() and self._nodes.get(node.id) is node:
            if node.is_usable:
                node.end_if_hung()

    def _report_size(self) -> None:
        with self._lock:
            self.on_change([node.machine for node in self.usable()])


def _live_nodes() -> dict[str, Any]:
    return {info["NodeID"]: info for info in ray.nodes() if info["Alive"] and info["Resources"].get("CPU")}


def _lacks(node: Node, limits: Limits) -> bool:
    """Fewer CPUs than the limit only make a sandbox slower, as on one machine. Less memory could change a verdict."""
    return node.machine.memory_mb < limits.memory_mb or node.machine.cpus < limits.cpus * _SHARE


def _patience() -> float:
    """The seconds that an autoscaler gets to bring a node, when none will do."""
    given = os.environ.get(_PATIENCE) or "60"
    if not given.isdecimal():
        raise SandboxError(f"{_PATIENCE} must be a whole number of seconds, not {given!r}.")
    return int(given)
