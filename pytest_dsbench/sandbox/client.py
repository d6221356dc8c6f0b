"""The host's side of a worker: starts it on first use and speaks its protocol."""

import io
import json
import re
import tarfile
from collections.abc import Callable, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import BrokenEnvironment, DataError, SandboxError, Status, ToolError
from pytest_dsbench.core.sandbox import Backend, Finished, Limits, Link, SandboxSpec, Service
from pytest_dsbench.sandbox.inside.wire import boot_message, pack, unpack
from pytest_dsbench.sandbox.tunnel import Tunnel
from pytest_dsbench.util.clock import exclude, queueing

SILENCE_SECONDS = 180
"""A working worker sends a pulse each second."""
_ROOT = Path(__file__).parents[2]
_INSIDE = "pytest_dsbench.sandbox.inside"
_OUT_OF_MEMORY = re.compile(r"MemoryError|Cannot allocate memory|can't allocate memory|std::bad_alloc")
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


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

    def __init__(self, backend: Callable[[], Backend], spec: SandboxSpec) -> None:
        self._backend = backend
        self._spec = spec
        self._link: Link | None = None
        self._closed = False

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
        return int(reply["port"])

    def run_served(self, command: str, service: Service) -> Finished:
        if not (link := self._link):
            raise SandboxError("the sandbox has ended")
        request = pack({"op": "run_served"}, command.encode(errors="backslashreplace"))
        with closing(Tunnel(link, service)) as tunnel:
            return _finished(*self._exchange(link, request, tunnel))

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
            "boot": _source(f"{_INSIDE}.boot"),
            "sources": _sources(program.module, f"{_INSIDE}.warm"),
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
        topic: str = "",
        inputs: Mapping[str, Path] | None = None,
        on_slow: Callable[[], None] = lambda: None,
    ) -> tuple[Finished, float] | None:
        """Run one job below a warm parent. Gives how it ended, and the seconds that it was charged.

        ``topic`` is the same for jobs with the same tests. ``on_slow`` is called if the job sleeps or takes long.
        ``inputs`` are copied into ``input/`` for this job alone. If it changes the copies, or there is no room for
        them, it has no outcome: run it in a sandbox that has them mounted.
        """
        self.warm(program)
        text = json.dumps(payload).encode()
        blob = text + _archive(inputs) if inputs else text
        arguments = {"key": program.key, "seconds": seconds, "topic": topic, "payload_size": len(text)}
        reply, output = self._ask("call", blob, on_slow, **arguments)
        return None if reply["needs_mount"] else (_finished(reply, output), reply["seconds"])

    def is_alive(self) -> bool:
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

    def _ask(
        self, op: str, blob: bytes = b"", on_slow: Callable[[], None] | None = None, /, **arguments: object
    ) -> tuple[dict[str, Any], bytes]:
        if self._closed:
            raise SandboxError("the sandbox has ended")
        if self._link is None:
            with queueing():
                self._start()
        if not (link := self._link):
            raise SandboxError("the sandbox has ended")
        return self._exchange(link, pack({"op": op, **arguments}, blob), on_slow=on_slow)

    def _start(self) -> None:
        link = self._link = self._backend().launch(self._spec, _source(f"{_INSIDE}.boot"))
        if self._closed:  # By another thread, meanwhile.
            self.close()
            return
        self._exchange(link, boot_message(_sources(f"{_INSIDE}.worker"), _setup(self._spec, link.setup)))

    def _exchange(
        self, link: Link, request: bytes, tunnel: Tunnel | None = None, on_slow: Callable[[], None] | None = None
    ) -> tuple[dict[str, Any], bytes]:
        try:
            link.send(request)
            answer = _await_answer(link, tunnel, on_slow)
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
        self._link, self._closed = None, True
        raise SandboxError(f"the {self._backend().name} sandbox failed: {cause}. {link.close().strip()}".strip())


def _await_answer(
    link: Link, tunnel: Tunnel | None, on_slow: Callable[[], None] | None
) -> tuple[dict[str, Any], bytes]:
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
        if on_slow and "slow" in message:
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


def _setup(spec: SandboxSpec, places: Mapping[str, Any]) -> dict[str, Any]:
    temp = places["writable"][1]
    libraries = [*places.get("libraries", ()), *(f"{layer}/.libs" for layer in places["layers"].values())]
    env = {
        "PATH": f"{places['python'].rpartition('/')[0]}:/usr/local/bin:/usr/bin:/bin",
        "PYTHONPATH": ":".join(places["layers"].values()),
        "HOME": temp,
        "TMPDIR": temp,
        "JOBLIB_TEMP_FOLDER": temp,
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "MPLBACKEND": "Agg",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        **dict.fromkeys(_THREAD_VARIABLES, str(spec.limits.cpus)),
        "LD_LIBRARY_PATH": ":".join(libraries),
        **{name: value.replace("$INPUT", places["input"]) for name, value in spec.env.items()},
    }
    return {**places, "env": env, "limits": asdict(spec.limits), "network": spec.network, "has_output": spec.has_output}


@cache
def _source(module: str) -> str:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")


@cache
def _sources(*modules: str) -> dict[str, str]:
    """The modules, each after those of ours that it imports."""
    ordered: dict[str, str] = {}
    for module in modules:
        ordered |= _sources(*re.findall(r"^from (pytest_dsbench\S+) import", _source(module), re.MULTILINE))
        ordered[module] = _source(module)
    return ordered
