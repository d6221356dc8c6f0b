"""File work for the host, and the measuring and wiping of writable folders.

No job runs while a file is read, written or wiped, so a path cannot change under a check.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress


def read_file(path: str, max_bytes: int, roots: Sequence[str]) -> bytes:
    real = _resolve(path, roots)
    info = os.stat(real)
    _require_regular(info)
    if info.st_size > max_bytes:
        raise OSError(f"it has {info.st_size:,} bytes, and the limit is {max_bytes:,}")
    with open(real, "rb") as file:
        return file.read()


def write_file(path: str, data: bytes, roots: Sequence[str]) -> None:
    real = _resolve(path, roots)
    if os.path.exists(real):
        _require_regular(os.stat(real))
    os.makedirs(os.path.dirname(real), exist_ok=True)
    with open(real, "wb") as file:
        file.write(data)


def used_bytes(roots: Sequence[str]) -> int:
    total, folders = 0, list(roots)
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                total += max(entry.stat(follow_symlinks=False).st_blocks * 512, 4096)
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
    return total


def wipe(root: str) -> None:
    """Empty a folder, however deep it is and whatever its modes."""
    if not os.access(root, os.R_OK | os.W_OK | os.X_OK):
        os.chmod(root, 0o700)
    while entries := list(os.scandir(root)):
        for entry in entries:
            if _unlink_or_open_up(entry):
                continue
            for inner in list(os.scandir(entry.path)):
                if not _unlink_or_open_up(inner):  # Moving folders up keeps every path short.
                    os.rename(inner.path, os.path.join(root, os.urandom(8).hex()))
            os.rmdir(entry.path)


def _unlink_or_open_up(entry: os.DirEntry[str]) -> bool:
    if entry.is_dir(follow_symlinks=False):
        os.chmod(entry.path, 0o700)
        return False
    os.unlink(entry.path)
    return True


def _resolve(path: str, roots: Sequence[str]) -> str:
    real = os.path.realpath(path)
    if not any(os.path.commonpath([real, root]) == root for root in map(os.path.realpath, roots)):
        raise OSError("it is read-only, or leads outside the working folder")
    return real


def _require_regular(info: os.stat_result) -> None:
    if not stat.S_ISREG(info.st_mode):
        raise OSError("it is a folder" if stat.S_ISDIR(info.st_mode) else "it is not a regular file")
