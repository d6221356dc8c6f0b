"""The host's side of a worker: starts it on first use and speaks its protocol."""

import io
import json
import re
import tarfile
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, closing, nullcontext
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import BrokenEnvironment, DataError, SandboxError, Status, ToolError
from pytest_dsbench.core.sandbox import Backend, Finished, Limits, Link, SandboxSpec, Service
from pytest_dsbench.sandbox.inside.wire import boot_message, pack, unpack
from pytest_dsbench.sandbox.remote import RemoteLink, SandboxLost
from pytest_dsbench.sandbox.startup import INSIDE, source_of, sources_of, worker_setup
from pytest_dsbench.sandbox.tunnel import Tunnel
from pytest_dsbench.util.clock import Clock, charged, exclude, queueing

SILENCE_SECONDS = 180
"""A working worker sends a pulse each second."""
_OUT_OF_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|can't allocate memory|std::bad_alloc")
_COMMANDS = ("run", "python")
_CHANGES = (*_COMMANDS, "write")
"""The requests that leave something behind in a sandbox."""
_MOST_LOSSES = 4
_KILLED = (-9, -15, 128 + 9, 128 + 15)
_SHUTDOWN_SECONDS = 1.0

Answer = tuple[dict[str, Any], bytes]


@dataclass(frozen=True)
class Program:
    """What a warm parent runs: a module as ``inside/warm.py`` describes, on some of the layers."""

    module: str
    layers: Sequence[str]
    options: Mapping[str, Any] = field(default_factory=dict)

    @cached_property
    def key(self) -> str:
        return json.dumps(asdict(self))


class WorkerSandbox:
    """A ``Sandbox`` on any backend. It can also run jobs in warm parents."""

    def __init__(
        self, backend: Callable[[], Backend], spec: SandboxSpec, on_slow: Callable[[], None] = lambda: None
    ) -> None:
        """``on_slow`` is called, perhaps many times, while a command or a job sleeps or takes long."""
        self._on_slow = on_slow
        self._backend = backend
        self._spec = spec
        self._link: Link | None = None
        self._closed = False
        self._history: list[tuple[str, bytes, tuple[object, ...]]] = []
        """On a cluster, the requests that rebuild it: each one's name, its bytes and how it failed."""
        self._is_served = False
        """Whether it holds the work of a program that talks to the host, which only the caller can run again."""

    @property
    def limits(self) -> Limits:
        return self._spec.limits

    @property
    def has_output(self) -> bool:
        return self._spec.has_output

    def grant(self, *, env: Mapping[str, str], inputs: Mapping[str, Path], network: bool) -> None:
        if self._link:
            raise SandboxError("the sandbox has started, so nothing more can be let in")
        spec = self._spec
        self._spec = replace(
            spec, env={**spec.env, **env}, inputs={**spec.inputs, **inputs}, network=spec.network or network
        )

    def run(self, command: str, timeout: float | None = None) -> Finished:
        script = command.encode(errors="backslashreplace")
        finished = _finished(*self._ask("run", script, seconds=timeout or self.limits.seconds))
        if finished.exit_code and not finished.limit and _OUT_OF_MEMORY.search(finished.output[-500:]):
            return replace(finished, limit=Status.MEMORY_LIMIT)
        return finished

    def python(self, code: str) -> Finished:
        return _finished(*self._ask("python", code.encode(errors="backslashreplace"), seconds=self.limits.seconds))

    def listen(self) -> int:
        reply, _ = self._ask("listen")
        if "refused" in reply:
            raise SandboxError(
                f"the landlock sandbox can hold a model bridge only in a network namespace, which this machine refuses "
                f"({reply['refused']}). Use --dsbench-sandbox=bwrap or docker.",
                fatal=True,
            )
        self._is_served = True
        return int(reply["port"])

    def run_served(self, command: str, service: Service) -> Finished:
        if not (link := self._link):
            raise SandboxError("the sandbox has ended")
        request = pack({"op": "run_served"}, command.encode(errors="backslashreplace"))
        with self._room_for_command(link), closing(Tunnel(link, service)) as tunnel:
            answer = self._exchange(link, request, tunnel)
        return _finished(*self._confirmed(link, answer))

    def read(self, path: str, max_bytes: int) -> bytes:
        reply, data = self._ask("read", path=path, max_bytes=max_bytes)
        if "refused" in reply:
            raise ToolError(f"cannot read {path}: {reply['refused']}")
        return data

    def outputs(self) -> tuple[dict[str, bytes], list[str]]:
        if not self.has_output or not (self._link or self._closed):  # One that never started has none.
            return {}, []
        reply, data = self._ask("outputs")
        if "refused" in reply:
            raise ToolError(f"output/ cannot be handed in: {reply['refused']}")
        stream = io.BytesIO(data)
        return {name: stream.read(size) for name, size in reply["sizes"].items()}, reply["skipped"]

    def write(self, path: str, data: bytes) -> None:
        reply, _ = self._ask("write", data, path=path)
        if "refused" in reply:
            raise ToolError(f"cannot write {path}: {reply['refused']}")

    def warm(self, program: Program) -> None:
        """Have a parent for ``program`` ready. Raises if its libraries do not load."""
        if self._ask("warm", key=program.key)[0]["warm"]:
            return
        message = {
            "boot": source_of(f"{INSIDE}.boot"),
            "sources": sources_of(program.module, f"{INSIDE}.warm"),
            "layers": program.layers,
            "arguments": {"program": program.module, "options": program.options},
        }
        reply, trouble = self._ask("warm", json.dumps(message).encode(), key=program.key)
        if not reply["warm"]:
            cause = trouble.decode().strip().splitlines()[-1]
            raise BrokenEnvironment(f"the execution environment does not load: {cause}. Run `dsbench doctor`.")

    def call(
        self,
        program: Program,
        payload: Mapping[str, Any],
        seconds: float,
        *,
        shares_checker: bool = False,
        inputs: Mapping[str, Path] | None = None,
    ) -> tuple[Finished, float] | None:
        """Run one job below a warm parent. Gives how it ended, and the seconds that it was charged.

        Unless it ``shares_checker``, it gets a new one.
        ``inputs`` are copied into ``input/`` for this job alone. If it changes the copies, or there is no room for
        them, it has no outcome: run it in a sandbox that has them mounted.
        """
        text = json.dumps(payload).encode()
        blob = text + _archive(inputs) if inputs else text
        arguments = {
            "key": program.key,
            "seconds": seconds,
            "shares_checker": shares_checker,
            "payload_size": len(text),
        }
        for _ in range(_MOST_LOSSES):
            reply, output = self._ask("call", blob, **arguments)
            if "cold" not in reply:
                return None if reply["needs_mount"] else (_finished(reply, output), reply["seconds"])
            self.warm(program)
        raise SandboxError("the sandbox's warm parent ends as soon as it has started")

    def is_alive(self) -> bool:
        """Whether it can take another job as a new one would."""
        if isinstance(self._link, RemoteLink):  # It is rebuilt if it is lost, so there is no need to ask.
            return self._link.has_current_inputs()
        try:
            self._ask("warm", key="")
        except SandboxError:
            return False
        return True

    def close(self) -> None:
        self._closed = True
        if link := self._link:
            self._link = None
            link.close()

    def _ask(self, op: str, blob: bytes = b"", /, **arguments: object) -> Answer:
        """If the sandbox is lost with its node, it is rebuilt on another and asked again."""
        request, losses = pack({"op": op, **arguments}, blob), 0
        while True:
            before, was_served = charged(), self._is_served
            try:
                link = self._started()
                answer = self._perform(link, op, request)
            except SandboxLost as lost:
                exclude(charged() - before)
                if self._closed or was_served:
                    raise
                losses += 1
                if losses == _MOST_LOSSES:
                    self._closed = True
                    raise SandboxError(f"{lost} It failed {losses} times in a row.") from None
            else:
                if isinstance(link, RemoteLink) and op in _CHANGES and not was_served:
                    self._history.append((op, request, _failure(answer)))
                return answer

    def _started(self) -> Link:
        if self._link is None and not self._closed:
            # Under a clock of its own, so that no wait is taken off the caller's twice.
            with queueing(), Clock().current():
                self._start()
        if self._closed or not (link := self._link):
            raise SandboxError("the sandbox has ended")
        return link

    def _start(self) -> None:
        link = self._link = self._backend().launch(self._spec, source_of(f"{INSIDE}.boot"))
        if self._closed:  # By another thread, meanwhile.
            self.close()
            return
        self._exchange(link, boot_message(sources_of(f"{INSIDE}.worker"), worker_setup(self._spec, link.setup)))
        for op, request, failure in self._history:
            if _failure(self._perform(link, op, request)) not in ((), failure):
                self._link, self._closed = None, True
                link.close()
                raise SandboxLost("the sandbox was lost with its node, and one of its commands failed on the next")

    def _perform(self, link: Link, op: str, request: bytes) -> Answer:
        with self._room_for_command(link) if op in _COMMANDS else nullcontext():
            answer = self._exchange(link, request)
            # A warm parent kills each job's solver itself, and a job that was killed early is run again anyway.
            return answer if op == "call" else self._confirmed(link, answer)

    def _room_for_command(self, link: Link) -> AbstractContextManager[object]:
        return link.commands.take() if isinstance(link, RemoteLink) else nullcontext()

    def _confirmed(self, link: Link, answer: Answer) -> Answer:
        """A node that is shut down may kill a job first, and live just long enough to report that as the job's end."""
        if isinstance(link, RemoteLink) and answer[0].get("exit_code") in _KILLED and not answer[0]["limit"]:
            with queueing():
                time.sleep(_SHUTDOWN_SECONDS)
            self._exchange(link, pack({"op": "warm", "key": ""}))
        return answer

    def _exchange(self, link: Link, request: bytes, tunnel: Tunnel | None = None) -> Answer:
        try:
            if isinstance(link, RemoteLink):
                link.request(request)
            else:
                link.send(request)
            answer = _await_answer(link, tunnel, self._on_slow)
            if "broken" not in answer[0]:
                return answer
            cause = answer[0]["broken"]
        except TimeoutError:
            cause = f"it was silent for {SILENCE_SECONDS} seconds"
        except (OSError, EOFError, ValueError):  # The last, if another thread closed the link.
            cause = "it ended unexpectedly"
        except BaseException:
            self.close()  # The answer that is still to come would be taken for the next request's.
            raise
        self._link, self._is_served = None, False
        if isinstance(link, RemoteLink) and not self._closed:
            link.blame_node(cause)
        else:
            self._closed = True
        kind = SandboxError if self._closed else SandboxLost
        with queueing():
            message = f"the {self._backend().name} sandbox failed: {cause}. {link.close().strip()}".strip()
        raise kind(message)


def _failure(answer: Answer) -> tuple[object, ...]:
    """How a request failed. Empty if it did not."""
    return tuple(filter(None, map(answer[0].get, ("exit_code", "limit", "refused"))))


def _await_answer(link: Link, tunnel: Tunnel | None, on_slow: Callable[[], None]) -> Answer:
    """A command's waiting for a CPU comes off the current clock as the worker reports it."""
    excluded = 0.0
    while True:
        message, blob = unpack(lambda size: link.receive(size, SILENCE_SECONDS))
        waited = message.get("waited", 0.0)
        if waited > excluded:
            exclude(waited - excluded)
            excluded = waited
        if "pulse" not in message and "connection" not in message:
            return message, blob
        if tunnel:
            tunnel.hear(message, blob)
        if message.get("slow"):
            on_slow()


def _archive(inputs: Mapping[str, Path]) -> bytes:
    file = io.BytesIO()
    try:
        with tarfile.open(fileobj=file, mode="w", format=tarfile.GNU_FORMAT, dereference=True) as archive:
            for name, path in inputs.items():
                archive.add(path, name)
    except OSError as problem:
        raise DataError(f"an input cannot be read: {problem}") from None
    return file.getvalue()


def _finished(reply: Mapping[str, Any], output: bytes) -> Finished:
    limit = Status(reply["limit"]) if reply["limit"] else None
    return Finished(
        output.decode(errors="replace"), reply["exit_code"], limit, reply.get("report", "").encode("latin-1")
    )
