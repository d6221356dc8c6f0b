"""Inputs that come with one job. It could write to these copies, so the kernel is asked to report any change."""

import io
import os
import select
import tarfile
from contextlib import suppress
from functools import cache

from pytest_dsbench.sandbox.inside.kernel import call

_CHANGES = 0xFCE
"""inotify's events for writing, changing attributes, closing after opening to write, moving, making and deleting."""


def lend(archive: bytes, mounted: str, temporary: str) -> bool:
    """Link ``input`` to a tar file's entries and the ``mounted`` folder's. False if it cannot be written or watched."""
    folder = os.path.join(temporary, ".input")
    try:
        os.mkdir(folder)
        with tarfile.open(fileobj=io.BytesIO(archive), mode="r:") as files:
            files.extractall(folder)
            names = ["", *files.getnames()]
        for name in os.listdir(mounted) if os.path.isdir(mounted) else ():
            if name not in names:
                os.symlink(os.path.join(mounted, name), os.path.join(folder, name))
        if os.path.islink("input"):
            os.unlink("input")
        os.symlink(folder, "input")
        for name in names:
            call("inotify_add_watch", _events(), os.fsencode(os.path.join(folder, name)), _CHANGES)
    except OSError:
        return False
    with suppress(BlockingIOError):
        while os.read(_events(), 1 << 16):  # These are about the last job's files.
            pass
    return True


def was_touched() -> bool:
    """Whether the job did to its inputs what a read-only mount refuses. Ask once all its processes have ended."""
    return bool(select.select([_events()], [], [], 0)[0])


@cache
def _events() -> int:
    return call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
