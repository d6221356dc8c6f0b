"""The Docker backend. Everything travels over the engine's API, so the engine may be anywhere."""

import socket
import struct
import sys
import tarfile
import tempfile
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.sandbox import WRITABLE, Layer, Link, SandboxSpec
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.sandbox.client import SILENCE_SECONDS
from pytest_dsbench.sandbox.handles import Handle
from pytest_dsbench.sandbox.images import Images
from pytest_dsbench.sandbox.owner import is_gone, this_owner

OWNER_LABEL = "dsbench.owner"
_NOBODY = "65534:65534"
_WARM_PARENTS_MB = 2048
_SENT_AT_ONCE = 1 << 20
_STREAM_HEADER = struct.Struct("!BxxxI")


@contextmanager
def engine_errors(doing: str) -> Iterator[None]:
    from docker.errors import DockerException

    try:
        yield
    except (DockerException, OSError) as problem:
        cause = getattr(problem, "explanation", None) or f"the engine does not answer ({_root_cause(problem)})"
        raise SandboxError(f"Docker could not {doing}: {cause}") from None


class Docker:
    name = "docker"

    def __init__(self, settings: Settings) -> None:
        self._base = settings.image
        self._images: dict[tuple[Layer, ...], str] = {}

    @cached_property
    def api(self) -> Any:
        import docker

        with engine_errors("be reached. Start it, or set DOCKER_HOST"):
            return docker.from_env(timeout=120).api

    def check(self) -> None:
        if self._engine["OSType"] != "linux":
            raise SandboxError("the engine runs Windows containers; switch it to Linux containers")
        from docker.errors import NotFound

        with engine_errors(f"find the base image {self._base}. Pull it, or name another with --dsbench-image"):
            try:
                self.api.inspect_image(self._base)
            except NotFound:
                with suppress(NotFound):  # Podman lacks this route. The pull will tell whether the image exists.
                    self.api.inspect_distribution(self._base)
        self.remove_leftovers()

    def prepare(self, layers: Sequence[Layer], progress: Progress) -> None:
        if tuple(layers) not in self._images:
            with engine_errors("prepare the image"):
                self._images[tuple(layers)] = Images(self.api, self._base).ensure(layers, progress)

    def launch(self, spec: SandboxSpec, boot: str) -> Link:
        self.prepare(spec.layers, lambda line: None)
        setup = {
            "python": "/opt/venv/bin/python",
            "layers": {layer.name: f"/opt/layers/{layer.key}" for layer in spec.layers},
            "writable": list(WRITABLE),
            "input": "/input",
            "sources": [f"/input/{name}" for name in spec.inputs],
        }
        from docker.errors import APIError

        with engine_errors("start a container"):
            bind = bool(spec.inputs) and self._shares_files and all(map(_is_public, spec.inputs.values()))
            try:
                container = self._create(spec, [setup["python"], "-I", "-S", "-c", boot], bind)
            except APIError:
                if not bind:
                    raise
                bind = self._shares_files = False  # The engine has our name, but not our files.
                container = self._create(spec, [setup["python"], "-I", "-S", "-c", boot], bind)
            link = ContainerLink(self.api, container, setup)
            try:
                if spec.inputs and not bind:
                    self._copy(container, spec.inputs)
                link.start()
            except BaseException:
                link.close()
                raise
        return link

    def remove_leftovers(self) -> int:
        """Remove the containers of ended runs, such as one that was created and never started."""
        from docker.errors import APIError

        with engine_errors("list containers"):
            containers = self.api.containers(all=True, filters={"label": OWNER_LABEL})
            ended = [entry["Id"] for entry in containers if is_gone(entry["Labels"][OWNER_LABEL])]
            for container in ended:
                with suppress(APIError):  # Another run may be removing it too.
                    self.api.remove_container(container, force=True, v=True)
        return len(ended)

    @cached_property
    def _engine(self) -> Mapping[str, Any]:
        with engine_errors("describe itself"):
            return dict(self.api.info())

    @cached_property
    def _shares_files(self) -> bool:
        local = sys.platform == "linux" and self.api.base_url == "http+docker://localhost"
        return bool(local and self._engine["Name"] == socket.gethostname())

    def _create(self, spec: SandboxSpec, command: Sequence[object], bind: bool) -> str:
        created = self.api.create_container(
            self._images[spec.layers],
            entrypoint=command,
            user=_NOBODY,
            stdin_open=True,  # When the host goes, this closes, the worker ends, and the engine removes it.
            labels={OWNER_LABEL: this_owner()},
            healthcheck={"test": ["NONE"]},
            use_config_proxy=False,
            host_config=self._host_config(spec, bind),
        )
        return str(created["Id"])

    def _host_config(self, spec: SandboxSpec, bind: bool) -> Any:
        from docker.types import Mount

        limits = spec.limits
        mounts = [Mount(f"/input/{name}", str(path.resolve()), "bind", True) for name, path in spec.inputs.items()]
        if spec.inputs and not bind:
            mounts = [Mount("/input", None)]  # A volume that goes with its container.
        # The worker keeps the exact limits. These are the engine's backstops, with room for the worker.
        memory = f"{2 * limits.memory_mb + len(WRITABLE) * limits.disk_mb + _WARM_PARENTS_MB}m"
        tmpfs = dict.fromkeys(WRITABLE, f"rw,exec,mode=1777,size={limits.disk_mb}m")
        cpus = min(limits.cpus, self._engine["NCPU"]) if self._engine.get("CpuCfsQuota") else 0
        return self.api.create_host_config(
            auto_remove=True,
            read_only=True,
            init=False,
            cap_drop=["ALL"],
            security_opt=["no-new-privileges"],
            network_mode="default" if spec.network else "none",
            ipc_mode="none",
            tmpfs={**tmpfs, "/dev/mqueue": "ro"},
            mounts=mounts,
            mem_limit=memory,
            memswap_limit=memory,
            pids_limit=8 * limits.processes,
            nano_cpus=cpus * 10**9,
            log_config={"type": "none"},
        )

    def _copy(self, container: str, inputs: Mapping[str, Path]) -> None:
        def read_only(entry: tarfile.TarInfo) -> tarfile.TarInfo:
            entry.uid = entry.gid = 0
            entry.mode = 0o555 if entry.isdir() or entry.mode & 0o100 else 0o444
            return entry

        with tempfile.TemporaryFile() as file:
            with tarfile.open(fileobj=file, mode="w") as archive:
                for name, path in inputs.items():
                    archive.add(path.resolve(), name, filter=read_only)
            file.seek(0)
            self.api.put_archive(container, "/input", file)


class ContainerLink:
    def __init__(self, api: Any, container: str, setup: Mapping[str, Any]) -> None:
        self.setup = setup
        self._api = api
        self._container = container
        self._socket: Any = None
        self._handle = Handle(self._free)
        self._unread = 0
        self._errors = b""

    def start(self) -> None:
        streams = dict.fromkeys(("stdin", "stdout", "stderr", "stream"), 1)
        self._attached = self._api.attach_socket(self._container, streams)
        self._socket = getattr(self._attached, "_sock", self._attached)
        self._api.start(self._container)

    def send(self, data: bytes) -> None:
        # Another thread may be receiving, so the socket must not be switched to blocking.
        with self._handle.use():
            self._socket.settimeout(SILENCE_SECONDS)
            for start in range(0, len(data), _SENT_AT_ONCE):
                self._socket.sendall(data[start : start + _SENT_AT_ONCE])

    def receive(self, size: int, timeout: float) -> bytes:
        with self._handle.use():
            self._socket.settimeout(timeout)
            while not self._unread:
                stream, length = _STREAM_HEADER.unpack(self._exactly(_STREAM_HEADER.size))
                if stream == 1:
                    self._unread = length
                else:
                    self._errors = (self._errors + self._exactly(length))[-2000:]
            data: bytes = self._socket.recv(min(size, self._unread))
        self._unread -= len(data)
        return data

    def close(self) -> str:
        from docker.errors import APIError

        if self._socket:
            with suppress(OSError), self._handle.use():
                self._socket.shutdown(socket.SHUT_RDWR)
            self._handle.close()
        # The engine's own removal may be under way. Either way, return only when the container is gone.
        for _ in range(200):
            try:
                self._api.remove_container(self._container, force=True, v=True)
            except APIError as refusal:
                if refusal.status_code == 409:
                    time.sleep(0.05)
                    continue
            except OSError:
                pass
            break
        return self._errors.decode(errors="replace")

    def _free(self) -> None:
        # The SDK keeps its HTTP response here. Left open, Python 3.13 complains when it is collected.
        if (response := getattr(self._attached, "_response", None)) is not None:
            response.close()
        self._attached.close()
        self._socket.close()

    def _exactly(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            if not (part := self._socket.recv(size - len(data))):
                raise EOFError
            data += part
        return data


def _is_public(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o004)


def _root_cause(problem: BaseException) -> str:
    while deeper := problem.__cause__ or problem.__context__:
        problem = deeper
    return getattr(problem, "strerror", None) or str(problem)
