"""System call filters, for what neither namespaces nor Landlock cover."""

import ctypes
import errno
import os
import struct
from collections.abc import Iterable, Sequence

from pytest_dsbench.sandbox.inside.kernel import prctl

# Numbers on x86-64 and on 64-bit Arm, which lacks some old calls.
_NUMBERS: dict[str, tuple[int, int | None]] = {
    "kill": (62, 129), "tkill": (200, 130), "tgkill": (234, 131), "rt_sigqueueinfo": (129, 138),
    "rt_tgsigqueueinfo": (297, 240), "pidfd_open": (434, 434), "pidfd_send_signal": (424, 424),
    "prlimit64": (302, 261), "sched_setaffinity": (203, 122), "sched_setscheduler": (144, 119),
    "setpriority": (141, 140), "ptrace": (101, 117), "process_vm_readv": (310, 270),
    "process_vm_writev": (311, 271), "shmget": (29, 194), "shmat": (30, 196), "semget": (64, 190),
    "msgget": (68, 186), "mq_open": (240, 180), "add_key": (248, 217), "request_key": (249, 218),
    "keyctl": (250, 219), "io_uring_setup": (425, 425), "unshare": (272, 97), "setns": (308, 268),
    "mount": (165, 40), "fsopen": (430, 430), "bpf": (321, 280), "perf_event_open": (298, 241),
    "userfaultfd": (323, 282), "socket": (41, 198), "socketpair": (53, 199),
    "truncate": (76, 45), "chmod": (90, None),
    "fchmod": (91, 52), "fchmodat": (268, 53), "fchmodat2": (452, 452), "chown": (92, None),
    "fchown": (93, 55), "lchown": (94, None), "fchownat": (260, 54), "utime": (132, None),
    "utimes": (235, None), "futimesat": (261, None), "utimensat": (280, 88), "setxattr": (188, 5),
    "lsetxattr": (189, 6), "fsetxattr": (190, 7), "setxattrat": (463, 463), "removexattr": (197, 14),
    "lremovexattr": (198, 15), "fremovexattr": (199, 16), "removexattrat": (466, 466),
}  # fmt: skip
_ARCHITECTURES = {"x86_64": (0, 0xC000003E), "aarch64": (1, 0xC00000B7)}
_FIRST_ARGUMENT_IS_A_PID = (
    "kill", "tkill", "tgkill", "rt_sigqueueinfo", "rt_tgsigqueueinfo", "pidfd_open",
    "sched_setaffinity", "sched_setscheduler",
)  # fmt: skip
# These reach other processes, outlive a job, or widen the kernel's surface. No honest task needs them.
_NEVER = (
    "pidfd_send_signal", "ptrace", "process_vm_readv", "process_vm_writev", "shmget", "shmat", "semget",
    "msgget", "mq_open", "add_key", "request_key", "keyctl", "io_uring_setup", "unshare", "setns", "mount",
    "fsopen", "bpf", "perf_event_open", "userfaultfd",
)  # fmt: skip
_METADATA = [name for name in _NUMBERS if any(word in name for word in ("chmod", "chown", "utime", "xattr"))]

_LOAD, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000
_REFUSE = _ERRNO | errno.EPERM
_AF_UNIX, _AF_INET, _AF_INET6 = 1, 2, 10
_STREAM, _SEQPACKET = 1, 5

Instruction = tuple[int, int, int, int]


def protect(pids: Sequence[int]) -> bytes:
    """A filter that keeps a job's hands off the given processes and off the kernel's lasting state."""
    targets = [-1, *pids, *(-pid for pid in pids)]
    rules = [_by_argument(name, 0, targets, _REFUSE, _ALLOW) for name in _FIRST_ARGUMENT_IS_A_PID]
    rules.append(_by_argument("setpriority", 1, pids, _REFUSE, _ALLOW))
    # The id of any thread would do to set a whole process's limits, so only the caller's own may be set.
    rules.append(_by_argument("prlimit64", 0, [0], _ALLOW, _REFUSE))
    return _program([*rules, *(_always(name, _REFUSE) for name in _NEVER)])


def complete_landlock(*, network: bool, unix_sockets: bool, truncate: bool) -> bytes:
    """A filter for what Landlock leaves open.

    A filter cannot see paths, so changes of mode, owner and time are dropped everywhere. They report
    success, because copying a file makes such calls.
    """
    families = [_AF_UNIX] * unix_sockets + [_AF_INET, _AF_INET6] * network
    rules = [_by_argument("socket", 0, families, _ALLOW, _REFUSE), *(_always(n, _ERRNO) for n in _METADATA)]
    if not unix_sockets:  # One end of a pair of datagram sockets could still send to any address.
        connected = [kind | flags for kind in (_STREAM, _SEQPACKET) for flags in (0, 0x800, 0x80000, 0x80800)]
        rules.append(_by_argument("socketpair", 1, connected, _ALLOW, _REFUSE))
    return _program(rules if truncate else [*rules, _always("truncate", _REFUSE)])


def install(program: bytes) -> None:
    buffer = ctypes.create_string_buffer(program)
    prctl(22, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)))


def _architecture() -> tuple[int, int]:
    machine = os.uname().machine
    if machine not in _ARCHITECTURES:
        raise OSError(errno.ENOSYS, f"system call filters are not written for {machine}")
    return _ARCHITECTURES[machine]


def _when(name: str, body: list[Instruction]) -> list[Instruction]:
    number = _NUMBERS[name][_architecture()[0]]
    return [] if number is None else [(_IF_EQUAL, 0, len(body), number), *body]


def _always(name: str, action: int) -> list[Instruction]:
    return _when(name, [(_RETURN, 0, 0, action)])


def _by_argument(name: str, index: int, values: Sequence[int], match: int, other: int) -> list[Instruction]:
    tests = [(_IF_EQUAL, len(values) - n, 0, value & 0xFFFFFFFF) for n, value in enumerate(values)]
    return _when(name, [(_LOAD, 0, 0, 16 + 8 * index), *tests, (_RETURN, 0, 0, other), (_RETURN, 0, 0, match)])


def _program(rules: Iterable[list[Instruction]]) -> bytes:
    refuse, x32_calls = (_RETURN, 0, 0, _REFUSE), 0x40000000
    start = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _architecture()[1]), refuse]
    start += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, x32_calls), refuse]
    body = [instruction for rule in rules for instruction in rule]
    return b"".join(struct.pack("HBBI", *step) for step in (*start, *body, (_RETURN, 0, 0, _ALLOW)))
