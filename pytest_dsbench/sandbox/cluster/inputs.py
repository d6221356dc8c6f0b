"""A sandbox's inputs on their way to a node: how the driver names and packs them, and how the node keeps them."""

import hashlib
import os
import shutil
import stat
import subprocess
import tarfile
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from pytest_dsbench.core.errors import DataError, SandboxError
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.sandbox.owner import is_gone, this_owner
from pytest_dsbench.util.secrets import assigns_key, holds_key

_PART_BYTES = 8 << 20
_MOST_SEARCHED_BYTES = 1 << 20
_SCRATCH_PREFIX = "scratch."
# It outlives its parent, which Ray ends with SIGKILL, and acts when that parent's end of the pipe closes.
_REMOVE_AT_END = 'exec 3<&0; (cat <&3; rm -rf -- "$0") &'


def inputs_dir() -> Path:
    return cache_dir() / "inputs"


def stamp_of(path: Path) -> int:
    """Changes when anything at or below ``path`` does. It reads no file."""
    with _reading():
        entries = _entries(os.path.realpath(path))
        return hash(tuple((name, info.st_ino, info.st_size, info.st_mtime_ns) for name, info in entries))


def tree_digest(path: Path) -> str:
    """Of the names and contents at and below ``path``, wherever it lies."""
    top = path.resolve()
    total = hashlib.sha256()
    with _reading():
        for name, info in _entries(str(top)):
            content = os.readlink(name) if stat.S_ISLNK(info.st_mode) else ""
            if stat.S_ISREG(info.st_mode):
                with open(name, "rb") as file:
                    content = hashlib.file_digest(file, "sha256").hexdigest()
            kind = stat.S_IFMT(info.st_mode) | info.st_mode & stat.S_IXUSR
            total.update(ascii((os.path.relpath(name, top.parent), kind, content)).encode())
    return total.hexdigest()[:32]


def send_tar(path: Path, send: Callable[[bytes], object]) -> None:
    """Send a tar file of ``path`` in parts. A link inside it stays a link, as in a mount."""

    def readable(entry: tarfile.TarInfo) -> tarfile.TarInfo | None:
        if entry.isfile() and entry.size <= _MOST_SEARCHED_BYTES:
            _require_no_key(top.parent / entry.name)
        entry.uid = entry.gid = 0
        entry.uname = entry.gname = ""
        entry.mode = 0o755 if entry.isdir() or entry.mode & stat.S_IXUSR else 0o644
        return None if entry.isdev() else entry

    def write(data: bytes) -> None:
        part.extend(data)
        if len(part) >= _PART_BYTES:
            send(bytes(part))
            part.clear()

    top, part = path.resolve(), bytearray()
    stream: Any = SimpleNamespace(write=write)
    with _reading(), tarfile.open(fileobj=stream, mode="w|") as archive:
        archive.add(top, top.name, filter=readable)
    send(bytes(part))


class InputStore:
    """The node's copies. Those with a digest stay in its cache, and the others end with this process at the latest."""

    def __init__(self) -> None:
        import fcntl

        self._root = inputs_dir()
        self._root.mkdir(mode=0o700, parents=True, exist_ok=True)
        fcntl.flock(os.open(self._root, os.O_RDONLY), fcntl.LOCK_SH)  # So that `dsbench clean` spares it.
        for left in self._root.glob(f"{_SCRATCH_PREFIX}*"):
            if is_gone(left.name.split(".")[1]):
                shutil.rmtree(left, ignore_errors=True)
        self._scratch = Path(tempfile.mkdtemp(prefix=f"{_SCRATCH_PREFIX}{this_owner()}.", dir=self._root))
        self._remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVE_AT_END, self._scratch], stdin=subprocess.PIPE, start_new_session=True
        )

    def find(self, digest: str) -> Path | None:
        return next((self._root / digest).glob("*"), None)

    def append(self, upload: str, part: bytes) -> None:
        with (self._scratch / f"{upload}.tar").open("ab") as file:
            file.write(part)

    def unpack(self, upload: str, digest: str | None) -> Path:
        """Where the input now is. Without a digest, it is there until ``forget``."""
        folder, packed = self._scratch / upload, self._scratch / f"{upload}.tar"
        with tarfile.open(packed) as archive:
            archive.extraction_filter = lambda entry, path: entry  # The driver made it, and links must stay.
            archive.extractall(folder)
        packed.unlink()
        if digest:
            with suppress(OSError):  # Another run may have brought the same.
                folder.rename(self._root / digest)
            shutil.rmtree(folder, ignore_errors=True)
            folder = self._root / digest
        [path] = folder.iterdir()
        return path

    def forget(self, paths: Iterable[Path]) -> None:
        """Remove those of these inputs that have no digest."""
        for path in paths:
            if path.is_relative_to(self._scratch):
                shutil.rmtree(path.parent, ignore_errors=True)


def _require_no_key(path: Path) -> None:
    data = path.read_bytes()
    if holds_key(data) or ("env" in path.name.split(".")[1:] and assigns_key(data.decode(errors="replace"))):
        raise SandboxError(f"{path} holds a key, which must not reach the cluster's nodes. Move it away.", fatal=True)


def _entries(path: str) -> Iterator[tuple[str, os.stat_result]]:
    info = os.lstat(path)
    yield path, info
    if stat.S_ISDIR(info.st_mode):
        for name in sorted(os.listdir(path)):
            yield from _entries(f"{path}/{name}")


@contextmanager
def _reading() -> Iterator[None]:
    try:
        yield
    except ConnectionError:  # With a node.
        raise
    except OSError as problem:
        raise DataError(f"an input cannot be read: {problem}") from None
