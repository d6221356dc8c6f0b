"""Finds, measures and ends the processes of a job, through ``/proc``."""

import os
import signal
import time
from collections.abc import Collection
from contextlib import suppress

_TICKS = os.sysconf("SC_CLK_TCK")
_SIZE_AND_RSS = slice(20, 22)
_LISTS_CHILDREN = os.path.exists(f"/proc/self/task/{os.getpid()}/children")


def descendants(spared: Collection[int]) -> dict[int, int]:
    """The parent of every process below this one, except the spared ones themselves."""
    everyone = None if _LISTS_CHILDREN else {int(p): _stat(p)[1:2] for p in _list("/proc") if p.isdigit()}
    found, queue = {}, [os.getpid()]
    for parent in queue:
        if everyone is None:
            lists = (_read(f"/proc/{parent}/task/{thread}/children") for thread in _list(f"/proc/{parent}/task"))
            children = [int(child) for text in lists for child in text.split()]
        else:
            children = [pid for pid, its_parent in everyone.items() if its_parent == [b"%d" % parent]]
        queue += children
        found.update({child: parent for child in children if child not in spared})
    return found


def cpu_seconds(pid: int) -> float:
    """Including the children that it has waited for."""
    return sum(map(int, _stat(pid)[11:15])) / _TICKS


def is_busy(pid: int) -> bool:
    """Whether any thread is running, or waiting for a CPU or a disk."""
    for thread in _list(f"/proc/{pid}/task"):
        task = f"{pid}/task/{thread}"
        state = _stat(task)[:1]
        if state == [b"R"] or (state == [b"D"] and not _waits_in_vfork(task)):
            return True
    return False


def _waits_in_vfork(task: str) -> bool:
    """That has the state of waiting for a disk, for as long as the child likes. The two share their memory."""
    memory = _stat(task)[_SIZE_AND_RSS]
    return any(_stat(int(child))[_SIZE_AND_RSS] == memory for child in _read(f"/proc/{task}/children").split())


def status_bytes(pid: int | str, *names: bytes, file: str = "status") -> int:
    lines = _read(f"/proc/{pid}/{file}").splitlines()
    return 1024 * sum(int(line.split()[1]) for line in lines if line.startswith(names))


def memory_bytes(tree: dict[int, int], limit: int) -> int:
    """What the processes hold together. Pages that forks share count once, when it matters."""
    held = {pid: status_bytes(pid, b"RssAnon", b"RssShmem") for pid in {*tree, *tree.values()}}
    if (rough := sum(held[pid] for pid in tree)) <= limit:
        return rough
    # Forks of the warm parent hide their memory map, so they count by how far they outgrew their parent.
    return sum(
        status_bytes(pid, b"Pss_Anon", b"Pss_Shmem", file="smaps_rollup") or max(0, held[pid] - held[parent])
        for pid, parent in tree.items()
    )


def end_descendants(spared: Collection[int]) -> None:
    """Kill until none is left. Orphans come to this process, so a daemon cannot slip away."""
    clean_looks = 0
    while clean_looks < 2:  # One look can miss an orphan that changes parents meanwhile.
        tree = descendants(spared)
        left = [pid for pid, parent in tree.items() if parent not in spared or not _has_ended(pid)]
        for pid in left:
            with suppress(ProcessLookupError, ChildProcessError):
                os.kill(pid, signal.SIGKILL)
                os.waitpid(pid, os.WNOHANG)
        clean_looks = 0 if left else clean_looks + 1
        if left:
            time.sleep(0.001)


def _has_ended(pid: int) -> bool:
    return _stat(pid)[:1] in ([], [b"Z"]) and len(_list(f"/proc/{pid}/task")) <= 1


def _stat(pid: int | str) -> list[bytes]:
    """The fields after the command's name, which may itself hold spaces and brackets."""
    return _read(f"/proc/{pid}/stat").rpartition(b")")[2].split()


def _read(path: str) -> bytes:
    try:
        with open(path, "rb", buffering=0) as file:
            return file.readall()
    except OSError:
        return b""


def _list(path: str) -> list[str]:
    try:
        return os.listdir(path)
    except OSError:
        return []
