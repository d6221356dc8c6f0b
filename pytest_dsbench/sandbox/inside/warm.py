"""A warm parent: imports libraries once, then forks a child for each job.

The parent handles only descriptors. A job's payload is read by its child alone.

A program is a module with ``warm_up(options)``, whose result is passed to ``job(state, payload, report)`` with two
descriptors. That ends the process. If it is a generator, ``boot.py`` executes the steps that it yields.
"""

import _signal  # type: ignore[import-not-found]
import gc
import os
import socket
import sys
from collections.abc import Iterator, Mapping
from operator import itemgetter
from types import ModuleType
from typing import Any

from pytest_dsbench.sandbox.inside.confine import confine_job, shield_for
from pytest_dsbench.sandbox.inside.kernel import hide_memory
from pytest_dsbench.sandbox.inside.processes import status_bytes


def main(modules: Mapping[str, ModuleType], arguments: Mapping[str, Any]) -> Iterator[list[object]]:
    hide_memory()
    program = modules[arguments["program"]]
    control = socket.socket(fileno=arguments["control"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.disable()
    state = program.warm_up(arguments["options"])
    # Frozen objects are never visited by a child's collector, so their pages stay shared.
    gc.freeze()
    gc.enable()
    shield = shield_for([os.getpid(), os.getppid()])
    size = status_bytes("self", b"VmData")
    sys.stdout.flush()
    control.send(b"ready")
    while True:
        fds = socket.recv_fds(control, 1, 3)[1]
        if not fds:
            os._exit(0)
        if not (child := os.fork()):
            break
        for fd in fds:
            os.close(fd)
        control.send(b"%d" % os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))

    control.close()
    payload, output, report = fds
    os.setsid()
    os.dup2(output, 1)
    os.dup2(output, 2)
    os.close(output)
    os.set_inheritable(report, False)
    confine_job(arguments["setup"], shield, size)
    steps = program.job(state, payload, report)
    # These are joined in C, so that no frame refers to both.
    return map(itemgetter(1), zip(_drop_signal_handlers(), steps, strict=False))


def _drop_signal_handlers() -> Iterator[None]:
    """Runs after each step and before the job resumes: a handler is given the frame that it interrupts.

    One that interrupts this frame may install others, and can change its globals but not its locals.
    """
    get, put, ignore, numbers = _signal.getsignal, _signal.signal, _signal.SIG_IGN, range(1, _signal.NSIG)
    some, each, is_handler = any, map, callable
    while True:
        yield
        while some(each(is_handler, each(get, numbers))):  # One call, which no handler can interrupt.
            for number in numbers:
                if is_handler(get(number)):
                    put(number, ignore)
