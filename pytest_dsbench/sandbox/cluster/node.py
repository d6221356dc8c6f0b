"""The driver's side of one node's actor, and of a sandbox on it."""

import io
import math
import threading
import time
import uuid
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import GetTimeoutError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from pytest_dsbench.core.errors import BrokenEnvironment, Outage, SandboxError
from pytest_dsbench.core.sandbox import Layer, Limits, SandboxSpec
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.sandbox.cluster.actor import MOST_CALLS, NodeActor, keys_of, release
from pytest_dsbench.sandbox.cluster.inputs import send_tar, stamp_of, tree_digest
from pytest_dsbench.sandbox.remote import Machine, RemoteLink
from pytest_dsbench.util.clock import queueing
from pytest_dsbench.util.secrets import holds_key
from pytest_dsbench.util.slots import Slots
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import once

_CHECK_SECONDS, _CLOSE_SECONDS = 120, 25
_PULSE_SECONDS = 1.5
"""A working sandbox is heard from sooner. Longer silence is the cluster's doing, and is on nobody's clock."""
_ACTOR = ray.remote(num_cpus=0, max_concurrency=MOST_CALLS, enable_task_events=False)(NodeActor)
_digests: dict[tuple[Path, int], Callable[[], str]] = {}
"""By an input's path and stamp."""


class NodeGone(ConnectionError):
    """The node's actor cannot be reached."""


class NodeFault(BrokenEnvironment):
    """The node has answered that it cannot do something."""


class Node:
    def __init__(self, info: Mapping[str, Any], settings: Settings) -> None:
        """``info`` is an entry of ``ray.nodes()``."""
        self.id: str = info["NodeID"]
        self.name = f"{info['NodeManagerHostname']} ({info['NodeManagerAddress']})"
        self.machine = Machine(math.ceil(info["Resources"]["CPU"]), int(info["Resources"].get("memory", 0)) >> 20)
        room = self.machine.memory_mb // Limits().under(settings).memory_mb
        self.commands = Slots(settings.max_sandboxes or max(1, room))
        self.isolation = ""
        """The name of its own backend, once it has been checked."""
        self.problem = ""
        """Why it is left out, if it is."""
        self.failures: list[str] = []
        """Why its latest sandboxes have failed, one after another, while it could be reached."""
        self.recheck_at = math.inf
        self.checked = threading.Event()
        self._image = settings.image
        self._environments: dict[tuple[Layer, ...], Callable[[], list[str]]] = {}
        self._inputs: dict[str, Callable[[], Path]] = {}
        on_it = NodeAffinitySchedulingStrategy(self.id, soft=False)
        self._actor: Any = _ACTOR.options(scheduling_strategy=on_it).remote()

    @property
    def is_usable(self) -> bool:
        return bool(self.isolation) and not self.problem

    def check(self) -> None:
        """Raises ``NodeFault`` if it cannot run this driver's sandboxes."""
        try:
            theirs = self.call("release", timeout=_CHECK_SECONDS)
            if theirs != release():
                raise NodeFault(f"it has pytest-dsbench {theirs}, and the driver has {release()}. Install the same.")
            self.isolation = self.call("start", self._image, timeout=_CHECK_SECONDS)
        except OSError as problem:
            raise NodeFault(f"pytest-dsbench does not start there. Is it installed beside Ray? {problem}") from None

    def prepare(self, layers: Sequence[Layer]) -> list[str]:
        """Have the environment built. Gives the node's lines of progress, to the first caller alone."""
        lines = self._environments.setdefault(tuple(layers), once(partial(self.call, "prepare", tuple(layers))))()
        said, lines[:] = lines.copy(), []
        return said

    def launch(self, spec: SandboxSpec, boot: str, on_close: Callable[[], None]) -> "NodeLink":
        self.prepare(spec.layers)
        stamps = {path: stamp_of(path) for path in spec.inputs.values()}
        copies = {
            name: self._upload(path, None) if name in spec.private else self._kept_copy(path, stamps[path])
            for name, path in spec.inputs.items()
        }
        name = uuid.uuid4().hex
        setup = self.call("launch", name, replace(spec, layers=(), inputs=copies), keys_of(spec.layers), boot)
        return NodeLink(self, name, setup, stamps, on_close)

    def call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        """Call a method of ``actor.Host``. Raises ``NodeFault``, ``NodeGone`` or ``TimeoutError``."""
        try:
            reply = self._actor.call.remote(method, *arguments)
            with suppress(GetTimeoutError):
                return ray.get(reply, timeout=_PULSE_SECONDS)
            with queueing():
                return ray.get(reply, timeout=timeout)
        except GetTimeoutError:
            raise TimeoutError(f"it did not answer within {timeout:g} seconds") from None
        except RayTaskError as error:
            cause = error.cause
            raise NodeFault(str(cause) if isinstance(cause, Outage) else repr(cause)) from None
        except RayError as error:
            self.recheck_at = min(self.recheck_at, time.monotonic())  # If the node lives, it gets a new actor.
            raise NodeGone(one_line(str(error).strip().splitlines()[-1], 300)) from None

    def end_if_hung(self) -> None:
        """Calls that have no time limit then fail, and the node is checked anew."""
        with suppress(NodeGone, NodeFault):
            try:
                self.call("release", timeout=_CHECK_SECONDS)
            except TimeoutError:
                self.recheck_at = time.monotonic()
                self.close()

    def close(self) -> None:
        """End its actor, and with that any sandbox that is still open."""
        ray.kill(self._actor)

    def _kept_copy(self, path: Path, stamp: int) -> Path:
        digest = _digests.setdefault((path, stamp), once(partial(tree_digest, path)))()
        return self._inputs.setdefault(digest, once(lambda: self.call("find", digest) or self._upload(path, digest)))()

    def _upload(self, path: Path, digest: str | None) -> Path:
        upload = uuid.uuid4().hex
        send_tar(path, partial(self.call, "append", upload))
        copy: Path = self.call("unpack", upload, digest)
        return copy


class NodeLink(RemoteLink):
    def __init__(
        self, node: Node, name: str, setup: Mapping[str, Any], stamps: Mapping[Path, int], on_close: Callable[[], None]
    ) -> None:
        self.setup, self.commands = setup, node.commands
        self._node, self._name, self._stamps, self._on_close = node, name, stamps, on_close
        self._unsent = b""
        self._unread = io.BytesIO()
        self._loss = self._failure = ""

    def request(self, data: bytes) -> None:
        if holds_key(data):
            raise SandboxError("a command, a file or an answer holds a key, which must not reach the cluster's nodes")
        self._unsent = data

    def send(self, data: bytes) -> None:
        self._call("send", data)

    def receive(self, size: int, timeout: float) -> bytes:
        if data := self._unread.read(size):
            return data
        unsent, self._unsent = self._unsent, b""
        self._unread = io.BytesIO(self._call("exchange", unsent, timeout, timeout=timeout))
        return self._unread.read(size)

    def blame_node(self, cause: str) -> None:
        self._failure = cause

    def has_current_inputs(self) -> bool:
        return all(stamp_of(path) == stamp for path, stamp in self._stamps.items())

    def close(self) -> str:
        said = self._loss
        if not self._loss:
            self._node.failures = [*self._node.failures, self._failure] if self._failure else []
        try:
            with suppress(OSError):
                said = self._call("close", timeout=0 if self._loss else _CLOSE_SECONDS)
        finally:
            self._on_close()
        return f"It ran on {self._node.name}. {said}"

    def _call(self, method: str, *arguments: object, timeout: float | None = None) -> Any:
        try:
            return self._node.call(method, self._name, *arguments, timeout=timeout)
        except NodeFault as problem:
            raise BrokenPipeError(str(problem)) from None
        except NodeGone as problem:
            self._loss = str(problem)
            raise
