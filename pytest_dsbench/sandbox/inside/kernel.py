"""The Linux calls that the standard library lacks: privileges, namespaces and Landlock."""

import ctypes
import fcntl
import os
import socket
import struct
from collections.abc import Mapping, Sequence
from contextlib import suppress

_libc = ctypes.CDLL(None, use_errno=True)
_PR_SET_PDEATHSIG, _PR_SET_DUMPABLE, _PR_CAPBSET_DROP = 1, 4, 24
_PR_SET_CHILD_SUBREAPER, _PR_SET_NO_NEW_PRIVS = 36, 38
_NEW_MOUNTS, _NEW_USERS, _NEW_NETWORK = 0x20000, 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _INTERFACE_UP = 0x8914, 1
_MS_SLAVE_RECURSIVE = 0x80000 | 0x4000
_MFD_CLOEXEC = 1
_PIDFD_OPEN = 434

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR, _TRUNCATE = 1, 2, 4, 8, 1 << 14
_MAKE_DEVICES = 1 << 6 | 1 << 11
_SCOPE_SOCKETS_AND_SIGNALS = 3
ABI_WITH_SCOPES = 6
ABI_WITH_SOCKET_PATHS = 9


def call(name: str, *arguments: int | bytes | None) -> int:
    result: int = getattr(_libc, name)(*(ctypes.c_long(a) if isinstance(a, int) else a for a in arguments))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{name}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int, pointer: bytes | None = None) -> None:
    call("prctl", option, value, pointer, 0, 0)


def memfd_create(name: bytes) -> int:
    """Pythons that were built for old systems, such as conda's, have neither this nor the next in ``os``."""
    return call("memfd_create", name, _MFD_CLOEXEC)


def pidfd_open(pid: int) -> int:
    return call("syscall", _PIDFD_OPEN, pid, 0)


def adopt_orphans() -> None:
    prctl(_PR_SET_CHILD_SUBREAPER, 1)


def die_with_parent() -> None:
    prctl(_PR_SET_PDEATHSIG, 9)


def hide_memory() -> None:
    """Close this process, and its forks, to ptrace and to ``/proc/<pid>/mem`` and ``fd``."""
    prctl(_PR_SET_DUMPABLE, 0)


def become(uid: int) -> None:
    os.setgroups([])
    for candidate in (uid, 65534):  # A user namespace may map only the first 65,536 ids.
        with suppress(OSError):
            os.setresgid(candidate, candidate, candidate)
            os.setresuid(candidate, candidate, candidate)
            return
    raise PermissionError("cannot give up root")


def drop_privileges() -> None:
    """Give up every capability for good, also as root and across ``exec``."""
    with suppress(OSError):
        for capability in range(64):
            prctl(_PR_CAPBSET_DROP, capability)
    prctl(_PR_SET_NO_NEW_PRIVS, 1)
    call("capset", struct.pack("II", 0x20080522, 0), bytes(24))


def private_shared_memory(megabytes: int) -> bool:
    """Mount an empty ``/dev/shm`` that only this process tree sees, where the kernel lets us."""
    uid, gid = os.getuid(), os.getgid()
    if not os.fork():  # Try in a child first: half a namespace cannot be left again.
        os._exit(0 if _mount_shared_memory(uid, gid, megabytes) else 1)
    return os.wait()[1] == 0 and _mount_shared_memory(uid, gid, megabytes)


def _mount_shared_memory(uid: int, gid: int, megabytes: int) -> bool:
    try:
        call("unshare", _NEW_MOUNTS | (_NEW_USERS if uid else 0))
        maps = {"setgroups": "deny", "uid_map": f"{uid} {uid} 1", "gid_map": f"{gid} {gid} 1"}
        for name, text in maps.items() if uid else ():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
        call("mount", None, b"/", None, _MS_SLAVE_RECURSIVE, None)
        call("mount", b"tmpfs", b"/dev/shm", b"tmpfs", 0, b"size=%dm" % megabytes)
    except OSError:
        return False
    return True


def private_network() -> None:
    """Leave the host's network for one with only a loopback. Needs root, or ``private_shared_memory``'s namespace."""
    call("unshare", _NEW_NETWORK)
    with socket.socket() as any_socket:
        fcntl.ioctl(any_socket, _SET_INTERFACE_FLAGS, struct.pack("16sH22x", b"lo", _INTERFACE_UP))


def landlock_abi() -> int:
    """The kernel's Landlock version, or 0."""
    try:
        return call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def landlock_ruleset(paths: Mapping[str, Sequence[str]]) -> int:
    """A ruleset that allows only the paths under ``list``, ``read`` and ``write``."""
    abi = landlock_abi()
    rights = 13 + sum(abi >= since for since in (2, 3, 5, ABI_WITH_SOCKET_PATHS))
    everything = (1 << rights) - 1
    scopes = _SCOPE_SOCKETS_AND_SIGNALS if abi >= ABI_WITH_SCOPES else 0
    ruleset = call("syscall", _CREATE_RULESET, struct.pack("QQQ", everything, 0, scopes), 24, 0)
    allowed = {
        "list": _READ_DIR,
        "read": _EXECUTE | _READ_FILE | _READ_DIR,
        "write": everything & ~_MAKE_DEVICES,
    }
    for kind, access in allowed.items():
        for path in paths[kind]:
            if not os.path.exists(path):
                continue
            applicable = everything if os.path.isdir(path) else _EXECUTE | _WRITE_FILE | _READ_FILE | _TRUNCATE
            target = os.open(path, os.O_PATH)
            call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", access & applicable, target), 0)
            os.close(target)
    return ruleset


def landlock_enter(ruleset: int) -> None:
    call("syscall", _RESTRICT_SELF, ruleset, 0)
