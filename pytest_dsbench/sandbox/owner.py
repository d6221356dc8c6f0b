"""Marks what a process creates, so that leftovers can be told from another live run's things.

A process holds a lock for as long as it lives. The kernel frees it, however the process ends.
"""

import secrets
import socket
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.util.threads import once

if TYPE_CHECKING:
    from filelock import BaseFileLock


def this_owner() -> str:
    return _claim()[0]


def is_gone(owner: str) -> bool:
    """True only for an ended process that used this machine and this cache. Of others nothing is known."""
    from filelock import FileLock, Timeout

    if not owner.startswith(f"{_home()}-") or not owner.replace("-", "").isalnum() or owner == this_owner():
        return False
    try:
        with FileLock(_lock_file(owner), timeout=0):
            pass
    except Timeout:
        return False
    _lock_file(owner).unlink(missing_ok=True)
    return True


def forget_ended() -> None:
    for file in _lock_file("").parent.glob("*.lock"):
        is_gone(file.stem)


@once
def _claim() -> "tuple[str, BaseFileLock]":
    from filelock import FileLock

    owner = f"{_home()}-{secrets.token_hex(6)}"
    _lock_file(owner).parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(_lock_file(owner), thread_local=False)
    lock.acquire()
    return owner, lock


def _home() -> str:
    return sha256(f"{socket.gethostname()} {cache_dir()}".encode()).hexdigest()[:12]


def _lock_file(owner: str) -> Path:
    return cache_dir() / "owners" / f"{owner}.lock"
