"""File work for the host, and the measuring and wiping of writable folders.

No job runs while a file is read, written or wiped, so a path cannot change under a check.
"""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress

MAX_OUTPUT_FILES = 1000
MAX_OUTPUT_MB = 256
_MAX_PATH_BYTES = 250
SPREAD = ".spread"
"""The name for an input folder whose entries are to show in ``input/`` itself, with one mount for any number."""


def read_file(path: str, max_bytes: int, roots: Sequence[str]) -> bytes:
    real = _resolve(path, roots)
    info = os.stat(real)
    _require_regular(info)
    if info.st_size > max_bytes:
        raise OSError(f"it has {info.st_size:,} bytes, and the limit is {max_bytes:,}")
    with open(real, "rb") as file:
        return file.read()


def read_outputs(root: str) -> tuple[dict[str, bytes], list[str]]:
    """The regular files below a folder, and the paths of its links, pipes and the like. Raises past a limit."""
    sizes, skipped = _list_outputs(root)
    if sum(sizes.values()) > MAX_OUTPUT_MB << 20:
        raise OSError(f"its files have {sum(sizes.values()):,} bytes, and the limit is {MAX_OUTPUT_MB} MB")
    return {name: read_file(os.path.join(root, name), sizes[name], [root]) for name in sorted(sizes)}, sorted(skipped)


def _list_outputs(root: str) -> tuple[dict[str, int], list[str]]:
    if os.path.islink(root) or not os.path.isdir(root):
        return {}, ["."] if os.path.lexists(root) else []
    sizes: dict[str, int] = {}
    skipped: list[str] = []
    folders = [""]
    for folder in folders:
        with os.scandir(os.path.join(root, folder)) as entries:
            for entry in entries:
                name = folder + entry.name
                if len(os.fsencode(name)) > _MAX_PATH_BYTES:
                    raise OSError(f"a path in it is longer than the limit of {_MAX_PATH_BYTES} bytes")
                if entry.is_dir(follow_symlinks=False):
                    folders.append(f"{name}/")
                elif entry.is_file(follow_symlinks=False):
                    sizes[name] = entry.stat(follow_symlinks=False).st_size
                else:
                    skipped.append(name)
                if max(len(sizes) + len(skipped), len(folders) - 1) > MAX_OUTPUT_FILES:
                    raise OSError(f"it holds more than the limit of {MAX_OUTPUT_FILES:,} files or folders")
    return sizes, skipped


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
