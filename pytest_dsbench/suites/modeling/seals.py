"""Notices changes to downloaded tasks.

The cache fills task by task, so a digest of all of it would change with each download, and differ between hosts.
Each folder's digest is recorded when it is first seen instead, and only a departure from that enters a fingerprint.
"""

import os
from collections.abc import Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import digest_of, files_in, write_whole
from pytest_dsbench.suites.modeling.files import Files


def changes(root: Path, files: Files) -> list[str]:
    """The digest of each of a task's folders that is not as it was downloaded. One without a seal gets one."""
    parts = {files.answers.parent: {files.answers.name: files.answers}, files.inputs: files.all_given()}
    if not (os.path.isdir(root / "seals") or os.access(root, os.W_OK)):  # Reading it all would be in vain.
        return []
    digests = (_changed_digest(_seal_of(root, folder), paths) for folder, paths in parts.items() if folder.exists())
    return [digest for digest in digests if digest]


def forget(root: Path, folder: Path) -> None:
    """For a folder that is being downloaded anew."""
    _seal_of(root, folder).unlink(missing_ok=True)


def _seal_of(root: Path, folder: Path) -> Path:
    return root / "seals" / f"{folder.parent.name}-{folder.name}"


def _changed_digest(seal: Path, paths: Mapping[str, Path]) -> str | None:
    """A seal has the files' digest, and their state when they last had it, so that most runs read none of them."""
    stats = {name: path.stat() for name, path in files_in(paths)}
    facts = [(name, stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns) for name, stat in stats.items()]
    state = sha256(ascii(facts).encode()).hexdigest()
    sealed_digest = sealed_state = ""
    with suppress(OSError, ValueError):
        sealed_digest, sealed_state = seal.read_text().split()
    if state == sealed_state:
        return None
    digest = digest_of(paths)
    if sealed_digest and digest != sealed_digest:
        return digest
    with suppress(OSError):  # The cache may be read-only.
        seal.parent.mkdir(exist_ok=True)
        write_whole(seal, f"{digest} {state}".encode())
    return None
