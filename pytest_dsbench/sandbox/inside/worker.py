"""The worker's main loop: answers the host's requests, one at a time, until the host goes.

``setup`` comes from the backend and the sandbox's spec:

``python``, ``env``      the interpreter and the whole environment of every job
``layers``               each layer's folder, by name
``libraries``            where the interpreter's own shared library is, if the system would not find it
``writable``             the working folder, then the other folders that jobs may write to
``input``, ``sources``   the folder of inputs, and the paths that its links lead to
``limits``, ``network``  as in ``SandboxSpec``, and so is ``has_output``
``uid``                  the user to become, when started as root
``own_user``             whether the kernel counts this sandbox's processes apart from all others
``landlock``             paths by right, when Landlock is the wall
``scratch``              the host folder that holds the writable ones, to be removed at the end
"""

import json
import os
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, NoReturn

from pytest_dsbench.sandbox.inside.confine import confine_job, keep_to_cpus, shield_for
from pytest_dsbench.sandbox.inside.files import SPREAD, read_file, read_outputs, wipe, write_file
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
    private_network,
    private_shared_memory,
)
from pytest_dsbench.sandbox.inside.lent import lend, was_touched
from pytest_dsbench.sandbox.inside.notebook import CellWatch, Notebook
from pytest_dsbench.sandbox.inside.parents import Parent, memory_file
from pytest_dsbench.sandbox.inside.processes import end_descendants
from pytest_dsbench.sandbox.inside.seccomp import complete_landlock, install
from pytest_dsbench.sandbox.inside.tunnel import Tunnel, TunnelWatch
from pytest_dsbench.sandbox.inside.watch import JobWatch, Stream, Watch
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
        self._tunnel: Tunnel | None = None
        self._notebook: Notebook | None = None
        if "uid" in setup:
            become(setup["uid"])
        if "landlock" in setup:
            self._walls = _landlock(setup)
        adopt_orphans()
        hide_memory()
        os.chdir(setup["writable"][0])
        self._link_inputs()
        if setup["has_output"]:
            os.mkdir("output")

    def run(self, script: bytes, seconds: float) -> Reply:
        return self._shell(script, self._watch(seconds))

    def listen(self, _: bytes) -> Reply:
        """Open the port whose connections ``run_served`` carries to the host."""
        if self._walls and not self._setup["network"] and not self._tunnel:
            try:
                private_network()  # Landlock can allow a port, but not on one address alone.
            except OSError as problem:
                return {"refused": problem.strerror}, b""
            self._walls = self._walls[0], _system_calls(network=True)
        self._tunnel = self._tunnel or Tunnel(_send)
        return {"port": self._tunnel.listener.getsockname()[1]}, b""

    def run_served(self, script: bytes) -> Reply:
        assert self._tunnel
        try:
            return self._shell(script, TunnelWatch(self._setup, self._spared, self._pulse, self._tunnel))
        finally:
            self._tunnel.drop_all()

    def python(self, code: bytes, seconds: float) -> Reply:
        """Run one cell. ``report`` says if the variables of earlier ones are lost."""
        notebook, self._notebook = self._notebook or Notebook(self._setup, self._confinement()), None
        watch = CellWatch(self._setup, seconds, self._spared, self._pulse)
        limit, raised, stream = notebook.run(code, watch)
        self._notebook = None if raised is None else notebook
        exit_code = notebook.end() if raised is None else raised
        end_descendants(self._spared())
        reply = {"limit": limit, "exit_code": exit_code, "waited": watch.waited}
        return reply | {"report": "" if self._notebook else "lost"}, stream.finish()

    def read(self, _: bytes, path: str, max_bytes: int) -> Reply:
        roots = [*self._setup["writable"], self._setup["input"], *self._setup["sources"]]
        if path.startswith("~/"):
            path = self._setup["env"]["HOME"] + path[1:]
        return self._file_work(lambda: read_file(path, max_bytes, roots))

    def outputs(self, _: bytes) -> Reply:
        """The files follow one another in the raw bytes."""
        listing: dict[str, Any] = {}

        def read() -> bytes:
            files, listing["skipped"] = read_outputs("output")
            listing["sizes"] = {name: len(data) for name, data in files.items()}
            return b"".join(files.values())

        refusal, data = self._file_work(read)
        return refusal or listing, data

    def write(self, data: bytes, path: str) -> Reply:
        return self._file_work(lambda: write_file(path, data, self._setup["writable"]))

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

    def call(self, blob: bytes, key: str, seconds: float, shares_checker: bool, payload_size: int) -> Reply:
        """Run one job below a warm parent, in empty folders. A tar file of inputs may follow the payload."""
        if not self.warm(b"", key)[0]["warm"]:
            return {"cold": True}, b""
        parent = self._parents[key] = self._parents.pop(key)  # The most recently used is last.
        payload, archive = blob[:payload_size], blob[payload_size:]
        if archive and not lend(archive, self._setup["input"], self._setup["writable"][1]):
            self._wipe()
            return {"needs_mount": True}, b""
        watch = JobWatch(self._setup, seconds, self._spared, self._pulse, _say_slow, parent.pids)
        if parent.checker and not shares_checker:
            parent.checker = 0
            end_descendants(self._spared())
        (output, job_output), (report, job_report) = os.pipe(), os.pipe()
        streams = Stream(output), Stream(report)
        others = [pid for pid in self._spared() if pid not in parent.pids]
        parent.fork([memory_file(payload), job_output, job_report], others)
        limit, code = watch.until(parent.control.fileno(), streams, parent.exit_code)
        if limit and not parent.usable:
            parent.exit_code()
        if not parent.usable:
            self._parents.pop(key).end()
            end_descendants(self._spared())
        reply = {"limit": limit, "exit_code": code, "report": streams[1].finish().decode("latin-1")}
        needs_mount = bool(archive) and was_touched()
        self._wipe()
        return {**reply, "seconds": watch.charged, "needs_mount": needs_mount}, streams[0].finish()

    def _confinement(self) -> Callable[[], None]:
        shield = shield_for([os.getpid()])

        def confine() -> None:
            self._enter_walls()
            confine_job(self._setup, shield)
            keep_to_cpus(self._setup["limits"]["cpus"])

        return confine

    def _shell(self, script: bytes, watch: Watch) -> Reply:
        output, job_output = os.pipe()
        fd = memory_file(script)  # An argument could hold only 128 KB.
        shell = subprocess.Popen(
            ["bash", "-c", f'eval "$(cat <&{fd})" {fd}<&-'],
            stdin=subprocess.DEVNULL,
            stdout=job_output,
            stderr=job_output,
            pass_fds=[fd],
            env=self._setup["env"],
            start_new_session=True,
            preexec_fn=self._confinement(),
        )
        os.close(job_output)
        os.close(fd)
        stream, done = Stream(output), pidfd_open(shell.pid)
        limit, code = watch.until(done, [stream], shell.wait)
        os.close(done)
        return {"limit": limit, "exit_code": code, "waited": watch.waited}, stream.finish()

    def _spared(self) -> list[int]:
        pids = [pid for parent in self._parents.values() for pid in parent.pids]
        return [*pids, self._notebook.process.pid] if self._notebook else pids

    def _file_work(self, action: Callable[[], bytes | None]) -> Reply:
        """A notebook could wake itself and swap a checked path for a link. Then a thread inside the walls does it."""
        if not (self._notebook and (walls := self._walls)):
            return _or_refusal(action)
        replies = []

        def work() -> None:
            drop_privileges()
            landlock_enter(walls[0])
            replies.append(_or_refusal(action))

        thread = threading.Thread(target=work)
        thread.start()
        thread.join()
        return replies[0]

    def _watch(self, seconds: float) -> Watch:
        return Watch(self._setup, seconds, self._spared, self._pulse)

    def _wipe(self) -> None:
        for folder in self._setup["writable"]:
            wipe(folder)
        self._link_inputs()

    def _link_inputs(self) -> None:
        inputs = self._setup["input"]
        if os.path.isdir(f"{inputs}/{SPREAD}"):
            os.mkdir("input")
            targets = {
                name: f"{folder}/{name}" for folder in (f"{inputs}/{SPREAD}", inputs) for name in os.listdir(folder)
            }
            for name in targets.keys() - {SPREAD}:
                os.symlink(targets[name], f"input/{name}")
        elif self._setup["sources"]:
            os.symlink(inputs, "input")

    def _enter_walls(self) -> None:
        drop_privileges()
        die_with_parent()
        if self._walls:
            landlock_enter(self._walls[0])
            install(self._walls[1])

    def _pulse(self, waited: float = 0.0, is_slow: bool = False) -> None:
        """Let the host tell a long job from a dead worker."""
        if time.monotonic() - self._last_pulse > 1:
            self._last_pulse = time.monotonic()
            _send({"pulse": True, "waited": waited, "slow": is_slow})


def _landlock(setup: dict[str, Any]) -> tuple[int, bytes]:
    if private_shared_memory(setup["limits"]["disk_mb"]):
        setup["writable"].append("/dev/shm")
        setup["own_user"] = os.getuid() != 0
    return landlock_ruleset(setup["landlock"]), _system_calls(network=setup["network"])


def _system_calls(*, network: bool) -> bytes:
    abi = landlock_abi()
    return complete_landlock(network=network, unix_sockets=abi >= ABI_WITH_SOCKET_PATHS, truncate=abi >= 3)


def _or_refusal(action: Callable[[], bytes | None]) -> Reply:
    try:
        return {}, action() or b""
    except (OSError, ValueError) as problem:
        return {"refused": getattr(problem, "strerror", None) or str(problem)}, b""
    except RecursionError:
        return {"refused": "it has too many levels of folders or links"}, b""


def _send(message: Mapping[str, Any], blob: bytes = b"") -> None:
    data = memoryview(pack(message, blob))
    while data:
        data = data[os.write(1, data) :]


def _say_slow() -> None:
    _send({"pulse": True, "slow": True})


def main(_: object, setup: dict[str, Any]) -> NoReturn:
    # Process 1 of a namespace gets only the signals that it handles, so handle none.
    # Jobs would also inherit those that the launcher ignores or blocks, as nohup and Ray do.
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGHUP):
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, ())
    try:
        worker = Worker(setup)
        _send({"ready": True})
        while True:
            request, blob = unpack(lambda size: os.read(0, size))
            if "op" in request:  # Otherwise a tunnel's frame that crossed the end of its job.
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
