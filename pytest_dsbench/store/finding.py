"""Finds the runs under a folder, and tells which are still being written."""

import os
from pathlib import Path


def find_runs(root: Path) -> list[Path]:
    """At any depth, ``root`` included. A link to a run counts, but no link is searched, nor is an environment."""
    found = []
    for place, folders, files in os.walk(root):
        if "run.json" in files:
            found.append(Path(place))
        if "run.json" in files or "pyvenv.cfg" in files:
            folders.clear()
        folders[:] = [name for name in folders if not name.startswith(".") and name != "node_modules"]
        paths = (os.path.join(place, name) for name in folders)
        found += [Path(path) for path in paths if os.path.islink(path) and os.path.exists(f"{path}/run.json")]
    return sorted(found)


def lies_in(path: Path, folder: Path) -> bool:
    """Also once links are followed. Run folders come from other people, so a link in one may lead anywhere."""
    return Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder))


def is_being_written(folder: Path) -> bool:
    """Whether a process holds the run's lock. False where that cannot be told."""
    try:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
    except (ImportError, OSError):
        return False
    try:
        fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as problem:
        return isinstance(problem, BlockingIOError)
    finally:
        os.close(descriptor)
    return False
