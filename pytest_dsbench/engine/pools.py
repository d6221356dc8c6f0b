"""How many sandboxes, commands and graders this machine or a cluster can hold, and a sandbox that keeps to that."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from pathlib import Path

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.sandbox import Backend, Limits, Link, SandboxSpec
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.agent_calls import on_event_loop
from pytest_dsbench.sandbox.backends import choose_backend
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.sandbox.remote import Machine, RemoteBackend
from pytest_dsbench.util.clock import queueing
from pytest_dsbench.util.machine import cpu_count, memory_mb
from pytest_dsbench.util.slots import Slot, Slots

_USABLE_MEMORY = 0.75
_WARM_LIBRARIES_MB = 1024
_IDLE_SANDBOX_MB = 256
"""Its worker, and room for its files."""
_MOST_SANDBOXES = 512
"""On one machine."""


class Pools:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.graders, self.sandboxes = Slots(1), Slots(1)
        self.commands = Slots(1)
        """A sandbox mostly waits for the model. Only while it runs a command can it fill its memory limit."""
        self._processes = 1
        self._cluster: RemoteBackend | None = None
        self._fit([Machine(cpu_count(), int(_USABLE_MEMORY * memory_mb()))])

    @property
    def cpus(self) -> int:
        """Of the machines that run sandboxes."""
        return max(1, sum(machine.cpus for machine in self._machines))

    def divide(self, processes: int) -> None:
        """Before first use, leave their shares to the other processes of this run on this machine."""
        self._processes = processes
        self._fit(self._machines)

    def choose_backend(self) -> Backend:
        """If the backend is a cluster's, take the sizes from its nodes from now on."""
        backend = choose_backend(self.settings)
        if isinstance(backend, RemoteBackend):
            here = Pools(replace(self.settings, graders=None))
            self.graders.local = Slots(min(self.graders.size, here.graders.size))
            self._cluster = backend
            backend.watch(self._fit)
        return backend

    def close(self) -> None:
        self.graders.local.cancel_waiting()
        if self._cluster:
            self._cluster.close()

    def _fit(self, machines: Sequence[Machine]) -> None:
        settings, self._machines = self.settings, machines
        job = Limits().under(settings).memory_mb
        rooms = [(machine.cpus, machine.memory_mb // (job + _WARM_LIBRARIES_MB)) for machine in machines]
        graders = settings.graders or sum(max(1, min(cpus, room)) for cpus, room in rooms)
        memory = sum(machine.memory_mb for machine in machines) - graders * _WARM_LIBRARIES_MB
        sandboxes = settings.max_sandboxes or min(_MOST_SANDBOXES * len(machines), memory // _IDLE_SANDBOX_MB)
        commands = settings.max_sandboxes or memory // job
        self.graders.spare = max(1, sum(room for _, room in rooms) - graders) // self._processes
        for slots, size in ((self.graders, graders), (self.sandboxes, sandboxes), (self.commands, commands)):
            slots.resize(max(1, size // self._processes))


class PooledSandbox(WorkerSandbox):
    """An agent's sandbox. It takes its place in the pool at first use."""

    def __init__(self, backend: Callable[[], Backend], spec: SandboxSpec, pools: Pools, *, waits: bool) -> None:
        """Unless it ``waits``, it goes over the limit of a full pool."""
        super().__init__(backend, spec)
        self._pools, self._waits = pools, waits
        self._place: Future[Slot] | None = None
        self._holds_agent = False
        self._lock = threading.RLock()

    def reserve(self) -> Future[Slot]:
        """Get in line for a place, which ``close`` gives up."""
        with self._lock:
            if self._closed:
                raise SandboxError("the sandbox has ended")
            # Those who have the places need the event loop in order to end.
            self._place = self._place or self._pools.sandboxes.request(overdraw=not self._waits or on_event_loop())
            return self._place

    def grant(self, *, env: Mapping[str, str], inputs: Mapping[str, Path], network: bool) -> None:
        super().grant(env=env, inputs=inputs, network=network)
        self._holds_agent = True

    def close(self) -> None:
        with self._lock:
            self._closed = True
            place, self._place = self._place, None
        try:
            super().close()
        finally:
            if place:
                self._pools.sandboxes.release(place)

    @contextmanager
    def _room_for_command(self, link: Link) -> Iterator[None]:
        """Asked for only once the sandbox has started, which on a cluster can wait for others' commands."""
        # A whole agent is one long command, which mostly waits for its model.
        slot = self._pools.commands.take() if self._waits and not self._holds_agent else nullcontext()
        with slot, super()._room_for_command(link):
            yield

    def _start(self) -> None:
        self._await_place()
        super()._start()

    def _await_place(self) -> None:
        # A place that a server has reserved, or that the user's option allows, is promised and needs no second wait.
        if self._waits and not (self._place or self._pools.settings.max_sandboxes or on_event_loop()):
            self._spec = replace(self._spec, may_wait=True)
        try:
            with queueing():
                self.reserve().result()
        except CancelledError:
            raise SandboxError("the sandbox has ended") from None
