"""The worker's main loop: answers the host's requests, one at a time, until the host goes.

``setup`` comes from the back end and the sandbox's spec:

``python``, ``env``      the interpreter and the whole environment of every job
``layers``               each layer's folder, by name
``libraries``            where the interpreter's own shared library is, if the system would not find it
``writable``             the working folder, then the other folders that jobs may write to
``input``, ``sources``   the folder of inputs, and the paths that its links lead to
``limits``, ``network``  as in ``SandboxSpec``
``uid``                  the user to become, when started as root
``own_user``             whether the kernel counts this sandbox's processes apart from all others
``landlock``             paths by right, when Landlock is the wall
``scratch``              the host folder that holds the writable ones, to be removed at the end
"""

import json
import os
import signal
import subprocess
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from pytest_dsbench.sandbox.inside.confine import confine_job, keep_to_cpus, shield_for
from pytest_dsbench.sandbox.inside.files import read_file, wipe, write_file
from pytest_dsbench.sandbox.inside.kernel import (
    ABI_WITH_SOCKET_PATHS,
    adopt_orphans,
    become,
    die_with_parent,
    drop_privileges,
    hide_memory,
    landlock_abi,
    landlock_enter,
    landlock_ruleset,
    pidfd_open,
    private_shared_memory,
)
from pytest_dsbench.sandbox.inside.parents import Parent, memory_file
from pytest_dsbench.sandbox.inside.processes import end_descendants
from pytest_dsbench.sandbox.inside.seccomp import complete_landlock, install
from pytest_dsbench.sandbox.inside.watch import Stream, Watch
from pytest_dsbench.sandbox.inside.wire import pack, unpack

Reply = tuple[dict[str, Any], bytes]
WARM_PARENTS = 5
"""One for each of DS-1000's sets of libraries, so that answers in any order load none twice."""


class Worker:
    """Each public method is a request. It takes the request's raw bytes first."""

    def __init__(self, setup: dict[str, Any]) -> None:
        self._setup = setup
        self._parents: dict[str, Parent] = {}
        self._last_pulse = time.monotonic()
        self._walls: tuple[int, bytes] | None = None
        if "uid" in setup:
            become(setup["uid"])
        if "landlock" in setup:
            self._walls = _landlock(setup)
        adopt_orphans()
        hide_memory()
        os.chdir(setup["writable"][0])
        if setup["sources"]:
            os.symlink(setup["input"], "input")

    def run(self, script: bytes, seconds: float) -> Reply:
        output, job_output = os.pipe()
        fd = memory_file(script)  # An argument could hold only 128 KB.
        shield = shield_for([os.getpid()])

        def confine() -> None:
            self._enter_walls()
            confine_job(self._setup, shield)
            keep_to_cpus(self._setup["limits"]["cpus"])

        watch = self._watch(seconds)
        shell = subprocess.Popen(
            ["bash", "-c", f'eval "$(cat <&{fd})" {fd}<&-'],
            stdin=subprocess.DEVNULL,
            stdout=job_output,
            stderr=job_output,
            pass_fds=[fd],
            env=self._setup["env"],
            start_new_session=True,
            preexec_fn=confine,
        )
        os.close(job_output)
        os.close(fd)
        stream, done = Stream(output), pidfd_open(shell.pid)
        limit, code = watch.until(done, [stream], shell.wait)
        os.close(done)
        return {"limit": limit, "exit_code": code, "waited": watch.waited}, stream.finish()

    def read(self, _: bytes, path: str, max_bytes: int) -> Reply:
        roots = [*self._setup["writable"], self._setup["input"], *self._setup["sources"]]
        return _or_refusal(lambda: read_file(path, max_bytes, roots))

    def write(self, data: bytes, path: str) -> Reply:
        return _or_refusal(lambda: write_file(path, data, self._setup["writable"]))

    def warm(self, program: bytes, key: str) -> Reply:
        """Say whether that parent runs. Given a program, start it first."""
        if key in self._parents and self._parents[key].process.poll() is not None:
            self._parents.pop(key).end()
        if program and key not in self._parents:
            if len(self._parents) >= WARM_PARENTS:
                self._parents.pop(next(iter(self._parents))).end()
            parent = Parent(self._setup, json.loads(program), self._enter_walls)
            if trouble := parent.wait_until_warm(self._pulse):
                return {"warm": False}, trouble.encode()
            self._parents[key] = parent
            self._wipe()
        return {"warm": key in self._parents}, b""

    def call(self, payload: bytes, key: str, seconds: float) -> Reply:
        """Run one job in a fork of a warm parent, in empty folders."""
        parent = self._parents[key] = self._parents.pop(key)  # The most recently used is last.
        (output, job_output), (report, job_report) = os.pipe(), os.pipe()
        streams = Stream(output), Stream(report)
        watch = self._watch(seconds)
        parent.fork([memory_file(payload), job_output, job_report])
        limit, code = watch.until(parent.control.fileno(), streams, parent.exit_code)
        if limit and not parent.usable:
            parent.exit_code()
        if not parent.usable:
            self._parents.pop(key).end()
            end_descendants(self._spared())
        self._wipe()
        reply = {"limit": limit, "exit_code": code, "report": streams[1].finish().decode("latin-1")}
        return reply, streams[0].finish()

    def _spared(self) -> list[int]:
        return [parent.process.pid for parent in self._parents.values()]

    def _watch(self, seconds: float) -> Watch:
        return Watch(self._setup, seconds, self._spared(), self._pulse)

    def _wipe(self) -> None:
        for folder in self._setup["writable"]:
            wipe(folder)

    def _enter_walls(self) -> None:
        drop_privileges()
        die_with_parent()
        if self._walls:
            landlock_enter(self._walls[0])
            install(self._walls[1])

    def _pulse(self, waited: float = 0.0) -> None:
        """Let the host tell a long job from a dead worker."""
        if time.monotonic() - self._last_pulse > 1:
            self._last_pulse = time.monotonic()
            _send({"pulse": True, "waited": waited})


def _landlock(setup: dict[str, Any]) -> tuple[int, bytes]:
    if private_shared_memory(setup["limits"]["disk_mb"]):
        setup["writable"].append("/dev/shm")
        setup["own_user"] = os.getuid() != 0
    abi = landlock_abi()
    calls = complete_landlock(network=setup["network"], unix_sockets=abi >= ABI_WITH_SOCKET_PATHS, truncate=abi >= 3)
    return landlock_ruleset(setup["landlock"]), calls


def _or_refusal(action: Callable[[], bytes | None]) -> Reply:
    try:
        return {}, action() or b""
    except (OSError, ValueError) as problem:
        return {"refused": getattr(problem, "strerror", None) or str(problem)}, b""


def _send(message: Mapping[str, Any], blob: bytes = b"") -> None:
    data = memoryview(pack(message, blob))
    while data:
        data = data[os.write(1, data) :]


def main(_: object, setup: dict[str, Any]) -> NoReturn:
    # Process 1 of a namespace gets only the signals that it handles, so handle none.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        worker = Worker(setup)
        _send({"ready": True})
        while True:
            request, blob = unpack(lambda size: os.read(0, size))
            _send(*getattr(worker, request.pop("op"))(blob, **request))
    except (EOFError, BrokenPipeError):
        pass
    except Exception as problem:
        with suppress(OSError):
            _send({"broken": repr(problem)})
    finally:
        end_descendants(())
        if "scratch" in setup:
            with suppress(OSError):
                wipe(setup["scratch"])
                os.rmdir(setup["scratch"])
        os._exit(0)
