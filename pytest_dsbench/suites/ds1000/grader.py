"""Grades solutions in warm sandboxes, and turns what comes back into verdicts."""

import secrets
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import replace

from pytest_dsbench.core.errors import BrokenEnvironment, Status
from pytest_dsbench.core.records import Progress, Verdict
from pytest_dsbench.core.sandbox import Backend, Finished, Layer, Limits, SandboxSpec
from pytest_dsbench.sandbox.client import Program, WorkerSandbox
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.libraries import EXTRAS, in_order, layers_for, program_for
from pytest_dsbench.suites.ds1000.plots import Plot
from pytest_dsbench.suites.ds1000.problems import Problem
from pytest_dsbench.util.clock import queueing
from pytest_dsbench.util.slots import Slot, Slots

SEED = 20221118
"""Not one that a problem might ask a solution to set."""
_PASSED = Verdict(Status.PASSED, "The tests pass", 1.0)
_SPECIAL_METHODS = ("__eq__", "__ne__", "__lt__", "__le__", "__gt__", "__ge__", "__sub__", "__contains__")


class Grader:
    """Keeps one sandbox for each of the engine's grading slots."""

    def __init__(self, backend: Callable[[], Backend], spec: Callable[[], SandboxSpec], slots: Slots) -> None:
        self._backend, self._spec, self._slots = backend, spec, slots
        self._layers: tuple[Layer, ...] = ()
        self._sandboxes: dict[Slot, tuple[SandboxSpec, WorkerSandbox]] = {}
        self._loaded: set[str] = set()
        self._loading: dict[str, threading.Lock] = {}
        self._lock = threading.Lock()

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
        layers = layers_for(problem.tests)
        program = program_for(problem.tests, "", layers)
        with self._loading.setdefault(program.key, threading.Lock()):
            if program.key not in self._loaded:
                # Ahead of the answers that wait: no request goes to the model until this is known.
                with self._sandbox(layers, program, urgent=True) as sandbox:
                    sandbox.warm(program)
                self._loaded.add(program.key)

    def grade(self, problem: Problem, solution: str, plot: Plot | None = None) -> Verdict:
        allowed = [name for name in _SPECIAL_METHODS if f"def {name}" in problem.reference]
        if not pictures.is_standard(problem.tests):
            return self._run(problem.tests, solution, allowed)[0]
        tests = pictures.assertions_only(problem.tests, plot)
        verdict, pixels = self._run(tests, solution, allowed, redraw=not plot or bool(plot.redraw))
        if verdict.status in (Status.PASSED, Status.INVALID) or (plot and plot.rules_out(pixels)):
            return verdict
        # Even with no pixels to compare: whatever stopped the solution may stop the reference too.
        drawing, expected = self._run(pictures.picture_only(problem.tests), "", allowed)
        if not expected:
            raise BrokenEnvironment(f"the reference picture could not be drawn: {drawing.message}")
        return replace(_PASSED, log=verdict.log, picture=verdict.picture) if pixels == expected else verdict

    def _run(self, tests: str, solution: str, allowed: list[str], *, redraw: bool = True) -> tuple[Verdict, str]:
        """Gives a verdict and, for a wrong answer that saved a picture, a summary of its pixels."""
        layers = layers_for(tests, solution)
        may_retry = True
        while True:
            token = secrets.token_hex(16)
            absent = {module: layer for layer in EXTRAS if layer not in layers for module in layer.modules}
            payload = {"tests": tests, "solution": solution, "seed": SEED, "token": token, "redraw": redraw}
            program = program_for(tests, solution, layers)
            with self._sandbox(layers, program) as sandbox:
                limits = sandbox.limits
                finished = sandbox.call(program, payload | {"absent": list(absent), "allowed": allowed}, limits.seconds)
            report = finished.report.decode(errors="replace")
            if (module := report.removeprefix("\nneeds\n")) in absent:
                layers.add(absent[module])
            elif may_retry and not finished.limit and finished.exit_code == -9:
                # Perhaps killed by the host, when it ran out of memory. Only twice is it the solution's doing.
                may_retry = False
            else:
                verdict, pixels = _verdict(finished, report, token, limits)
                return replace(verdict, log=finished.output), pixels

    def close(self) -> None:
        while self._sandboxes:
            self._sandboxes.popitem()[1][1].close()

    @contextmanager
    def _sandbox(self, layers: Collection[Layer], program: Program, *, urgent: bool = False) -> Iterator[WorkerSandbox]:
        with queueing():
            self.provide(layers)
        with self._slots.take(program.key, urgent=urgent) as slot:
            spec = replace(self._spec(), layers=self._layers)
            held, sandbox = self._sandboxes.get(slot, (spec, None))
            if sandbox and not (set(layers) <= set(held.layers) and held.inputs == spec.inputs and sandbox.is_alive()):
                sandbox.close()
                sandbox = None
            if sandbox is None:
                sandbox = WorkerSandbox(self._backend, spec)
                self._sandboxes[slot] = spec, sandbox
            try:
                yield sandbox
            except BaseException:
                self._loaded.clear()  # Whatever broke may keep libraries from loading, too.
                sandbox.close()
                raise


def _verdict(finished: Finished, report: str, token: str, limits: Limits) -> tuple[Verdict, str]:
    if finished.limit:
        return Verdict(finished.limit, f"The solution {limits.explain(finished.limit)}"), ""
    if not report.startswith(f"{token}\n"):
        return _unsigned(finished, report.replace(token, "")), ""
    _, word, pixels, picture, message = report.split("\n", 4)
    if word == Status.ENVIRONMENT_ERROR:
        raise BrokenEnvironment(message)
    return replace(_PASSED if word == Status.PASSED else Verdict(Status(word), message), picture=picture), pixels


def _unsigned(finished: Finished, report: str) -> Verdict:
    """The checker did not get to the end."""
    if report:
        offence = report.removeprefix("\ncheating\n") if report.startswith("\ncheating\n") else "it forged a verdict"
        return Verdict(Status.CHEATING, f"The solution tampered with its grading: {offence}")
    if finished.exit_code < 0:
        return Verdict(Status.CRASHED, f"The solution's process was ended by signal {-finished.exit_code}")
    return Verdict(Status.EARLY_EXIT, "The solution exited before its result was checked")
