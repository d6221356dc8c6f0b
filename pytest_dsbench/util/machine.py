"""The CPUs, memory and open files that this process may use."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

_ASSUMED_MEMORY_MB = 8192
_OPEN_FILES = 16384


def cpu_count(root: Path = Path("/")) -> int:
    counts = [len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1]
    for folder in _cgroups(root, "cpu"):
        words = _words(folder / "cpu.max") or _words(folder / "cpu.cfs_quota_us") + _words(folder / "cpu.cfs_period_us")
        if words and words[0].isdecimal():
            counts.append(math.ceil(int(words[0]) / int(words[1])))
    return min(counts)


def memory_mb(root: Path = Path("/")) -> int:
    has_size = "SC_PHYS_PAGES" in getattr(os, "sysconf_names", ())
    sizes = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") >> 20 if has_size else _ASSUMED_MEMORY_MB]
    for folder in _cgroups(root, "memory"):
        words = _words(folder / "memory.max") + _words(folder / "memory.limit_in_bytes")
        sizes += [int(word) >> 20 for word in words if word.isdecimal()]
    return min(sizes)


def allow_many_files() -> None:
    """Each request and sandbox holds some open, and the usual soft limit is 1,024 or less."""
    with suppress(ImportError, ValueError, OSError):
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < _OPEN_FILES:
            resource.setrlimit(resource.RLIMIT_NOFILE, (_OPEN_FILES if hard < 0 else min(hard, _OPEN_FILES), hard))


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """This process's groups and all above them, in either version. A container sees its own as the topmost."""
    for line in _words(root / "proc/self/cgroup"):
        _, _, rest = line.partition(":")
        controllers, _, path = rest.partition(":")
        if not controllers or controller in controllers.split(","):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / group for group in (own, *own.parents))


def _words(path: Path) -> list[str]:
    with suppress(OSError):
        return path.read_text().split()
    return []
