"""The warm sandboxes in which solutions are graded: one for each of the engine's grading slots."""

import threading
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path

from pytest_dsbench.extend import (
    Backend,
    Layer,
    Limits,
    Program,
    Progress,
    SandboxSpec,
    Slot,
    Slots,
    WorkerSandbox,
    queueing,
)
from pytest_dsbench.suites.ds1000.libraries import in_order, layers_for, program_for
from pytest_dsbench.suites.ds1000.problems import Problem


class Pool:
    def __init__(self, backend: Callable[[], Backend], spec: Callable[[], SandboxSpec], slots: Slots) -> None:
        self._backend, self._spec, self._slots = backend, spec, slots
        self._layers: tuple[Layer, ...] = ()
        self._sandboxes: dict[Slot, tuple[SandboxSpec, WorkerSandbox]] = {}
        self._loaded: set[str] = set()
        self._loading: dict[str, threading.Lock] = {}
        self._lock = threading.Lock()

    @property
    def limits(self) -> Limits:
        return self._spec().limits

    def provide(self, layers: Collection[Layer], progress: Progress = lambda line: None) -> None:
        """Have these layers built, and in every sandbox from now on."""
        if set(layers) <= set(self._layers):
            return
        with self._lock:
            if (wanted := in_order({*self._layers, *layers})) != self._layers:
                self._backend().prepare(wanted, progress)
                self._layers = wanted

    def warm(self, problem: Problem) -> None:
        """Raise now if this problem's libraries do not load."""
        layers = layers_for(problem)
        program = program_for(problem, "", layers)
        with self._loading.setdefault(program.key, threading.Lock()):
            if program.key not in self._loaded:
                # Ahead of the answers that wait: no request goes to the model until this is known.
                with self.sandbox({}, layers, program, urgent=True) as sandbox:
                    sandbox.warm(program)
                self._loaded.add(program.key)

    @contextmanager
    def sandbox(
        self, mounts: Mapping[str, Path], layers: Collection[Layer], program: Program, *, urgent: bool = False
    ) -> Iterator[WorkerSandbox]:
        """A sandbox with these inputs. While a job in it is slow, others may pass."""
        with queueing():
            self.provide(layers)
        with self._slots.take(program.key, urgent=urgent) as slot:
            common = self._spec()
            spec = replace(common, layers=self._layers, inputs={**common.inputs, **mounts})
            held, sandbox = self._sandboxes.get(slot, (spec, None))
            if sandbox and not (set(layers) <= set(held.layers) and held.inputs == spec.inputs and sandbox.is_alive()):
                sandbox.close()
                sandbox = None
            if sandbox is None:
                sandbox = WorkerSandbox(self._backend, spec, partial(self._slots.step_aside, slot))
                self._sandboxes[slot] = spec, sandbox
            try:
                yield sandbox
            except BaseException:
                self._loaded.clear()  # Whatever broke may keep libraries from loading, too.
                sandbox.close()
                raise

    def close(self) -> None:
        while self._sandboxes:
            self._sandboxes.popitem()[1][1].close()
