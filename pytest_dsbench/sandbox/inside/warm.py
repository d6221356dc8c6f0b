"""A warm parent: imports libraries once, then forks a solver for each job, and a checker whenever it has none.

The parent handles only descriptors. A job's payload is read by the checker alone.

A program is a module with three functions. ``warm_up(options)`` runs in the parent. ``solve(incoming, outgoing)``
runs in the solver, and never returns. ``check(jobs)`` runs in the checker, and takes one ``Job`` after another.
"""

import gc
import os
import signal
import socket
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from types import ModuleType
from typing import Any, NoReturn

from pytest_dsbench.sandbox.inside.confine import confine_job, shield_for
from pytest_dsbench.sandbox.inside.job import RETIRED, Job
from pytest_dsbench.sandbox.inside.kernel import hide_memory, pidfd_open
from pytest_dsbench.sandbox.inside.processes import status_bytes

_shield_for = lru_cache(maxsize=1)(shield_for)


class WarmParent:
    def __init__(self, program: ModuleType, setup: Mapping[str, Any], control: socket.socket) -> None:
        self._program, self._setup, self._control = program, setup, control
        self._ancestors = os.getpid(), os.getppid()
        self._size = status_bytes("self", b"VmData")
        self._checker = 0
        self._to_checker: socket.socket

    def serve(self) -> NoReturn:
        """A request lists the sandbox's other lasting processes, and carries the job's descriptors."""
        while True:
            others, fds, _, _ = socket.recv_fds(self._control, 1024, 3)
            if not fds:
                os._exit(0)
            self._control.send(self._run(fds, [int(pid) for pid in others.split()]))

    def _run(self, fds: Sequence[int], others: Sequence[int]) -> bytes:
        """Gives the exit code, and the checker's id or 0 if it has ended."""
        if not self._checker or os.waitpid(self._checker, os.WNOHANG)[0]:
            self._start_checker(fds)
        solver, pipes = self._start_solver(fds, others)
        handed = [*fds, *pipes, pidfd_open(solver)]
        answer = b""
        with suppress(OSError):  # The checker's exit code will tell.
            socket.send_fds(self._to_checker, [b"job"], handed)
        for fd in handed:
            os.close(fd)
        with suppress(OSError):
            answer = self._to_checker.recv(1)
        os.kill(solver, signal.SIGKILL)
        code = _exit_code(solver)
        if not answer:
            checkers_code, self._checker = _exit_code(self._checker), 0
            if checkers_code != RETIRED:
                code = checkers_code
        return b"%d %d" % (code, self._checker)

    def _start_checker(self, fds: Sequence[int]) -> None:
        self._to_checker, to_parent = socket.socketpair(type=socket.SOCK_SEQPACKET)
        self._checker = os.fork()
        if not self._checker:
            try:
                self._become_child(fds, shield_for(self._ancestors))
                self._program.check(_jobs(to_parent))
                os._exit(RETIRED)
            finally:
                os._exit(1)
        to_parent.close()

    def _start_solver(self, fds: Sequence[int], others: Sequence[int]) -> tuple[int, tuple[int, int]]:
        (request, to_solver), (from_solver, reply) = os.pipe(), os.pipe()
        shield = _shield_for((*self._ancestors, self._checker, *others))
        solver = os.fork()
        if not solver:
            try:
                os.dup2(fds[1], 1)
                os.dup2(fds[1], 2)
                self._become_child([*fds, to_solver, from_solver], shield)
                self._program.solve(request, reply)
            finally:
                os._exit(1)
        os.close(request)
        os.close(reply)
        return solver, (from_solver, to_solver)

    def _become_child(self, private: Sequence[int], shield: bytes) -> None:
        self._control.close()
        self._to_checker.close()
        for fd in private:
            os.close(fd)
        os.setsid()
        confine_job(self._setup, shield, self._size)


def _jobs(parent: socket.socket) -> Iterator[Job]:
    while fds := socket.recv_fds(parent, 16, 6)[1]:
        for fd in fds:
            os.set_inheritable(fd, False)
        yield Job(*fds)
        for fd in fds:
            os.close(fd)
        parent.send(b".")


def _exit_code(child: int) -> int:
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def main(modules: Mapping[str, ModuleType], arguments: Mapping[str, Any]) -> NoReturn:
    hide_memory()
    program = modules[arguments["program"]]
    control = socket.socket(fileno=arguments["control"])
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    gc.disable()
    program.warm_up(arguments["options"])
    # Frozen objects are never visited by a child's collector, so their pages stay shared.
    gc.freeze()
    gc.enable()
    parent = WarmParent(program, arguments["setup"], control)
    sys.stdout.flush()
    control.send(b"ready")
    parent.serve()
