"""The worker's side of its warm parents."""

import os
import select
import signal
import socket
import subprocess
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytest_dsbench.sandbox.inside.kernel import memfd_create
from pytest_dsbench.sandbox.inside.watch import Stream
from pytest_dsbench.sandbox.inside.wire import boot_message

WARM_UP_SECONDS = 900
REPORT_SECONDS = 20


def memory_file(data: bytes) -> int:
    fd = memfd_create(b"payload")
    with open(fd, "wb", closefd=False) as file:
        file.write(data)
    os.lseek(fd, 0, os.SEEK_SET)
    return fd


class Parent:
    def __init__(self, setup: Mapping[str, Any], program: Mapping[str, Any], confine: Callable[[], None]) -> None:
        self.control, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
        log, their_log = os.pipe()
        arguments = {**program["arguments"], "setup": setup, "control": theirs.fileno()}
        message = memory_file(boot_message(program["sources"], arguments))
        self.process = subprocess.Popen(
            [setup["python"], "-P", "-c", program["boot"]],
            stdin=message,
            stdout=their_log,
            stderr=their_log,
            pass_fds=[theirs.fileno()],
            env={**setup["env"], "PYTHONPATH": ":".join(setup["layers"][name] for name in program["layers"])},
            start_new_session=True,
            preexec_fn=confine,
        )
        theirs.close()
        os.close(their_log)
        os.close(message)
        self.log = Stream(log)
        self.usable = False
        self.checker = 0
        """The id of the checker that waits for the next job, if one does."""

    @property
    def pids(self) -> list[int]:
        return [self.process.pid, self.checker] if self.checker else [self.process.pid]

    def wait_until_warm(self, pulse: Callable[[], None]) -> str | None:
        """Gives the parent's own words if it failed."""
        for _ in range(WARM_UP_SECONDS):
            ready = select.select([0, self.control.fileno()], [], [], 1)[0]
            if 0 in ready:
                raise EOFError
            while self.log.read():
                pass
            if ready:
                self.usable = self.control.recv(16) == b"ready"
                break
            pulse()
        return None if self.usable else self.end() or "it ended without a word"

    def fork(self, fds: list[int], others: Sequence[int]) -> None:
        """Start a job, whose solver may not signal the ``others``."""
        for pid in self.pids:  # No filter covers every way to stop a process, and another job may have found one.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGCONT)
        self.usable, self.checker = False, 0
        with suppress(OSError):  # A dead parent shows as a job that was killed.
            socket.send_fds(self.control, [b" " + b" ".join(b"%d" % pid for pid in others)], fds)
        for fd in fds:
            os.close(fd)

    def exit_code(self) -> int:
        """Of the last job. A parent that cannot tell is not used again."""
        with suppress(OSError, ValueError):
            if select.select([self.control], [], [], REPORT_SECONDS)[0]:
                code, self.checker = map(int, self.control.recv(64).split())
                self.usable = True
                return code
        return -signal.SIGKILL

    def end(self) -> str:
        self.process.kill()
        self.process.wait()
        self.control.close()
        return self.log.finish().decode(errors="replace")
