"""Filling the cache so that an interruption or a second run never leaves half a thing."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pytest_dsbench.core.errors import BrokenEnvironment
from pytest_dsbench.core.records import Progress


@contextmanager
def exclusive(target: Path, progress: Progress | None = None) -> Iterator[None]:
    """Be the only process that works on ``target``. Check again inside whether work is still needed."""
    from filelock import FileLock, Timeout

    lock = FileLock(target.with_name(f"{target.name}.lock"))
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except Timeout:
        if progress:
            progress(f"waiting for another run that is preparing {target.name}")
        lock.acquire()
    except OSError as problem:
        raise BrokenEnvironment(
            f"The cache {target.parent} cannot be written: {problem.strerror}. Set DSBENCH_CACHE to another folder."
        ) from None
    try:
        yield
    finally:
        lock.release()


@contextmanager
def building(folder: Path) -> Iterator[Path]:
    """An empty folder that takes ``folder``'s place if the block ends well. Hold ``exclusive`` around it."""
    draft = folder.with_name(f"{folder.name}.partial")
    shutil.rmtree(draft, ignore_errors=True)
    draft.mkdir()
    try:
        yield draft
        shutil.rmtree(folder, ignore_errors=True)
        draft.rename(folder)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
