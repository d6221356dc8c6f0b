"""Tells whether a connection on loopback comes from the user who runs this process."""

import os
import shutil
import socket
import struct
import subprocess
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

Address = tuple[Any, ...]
"""As ``getpeername`` gives it."""
PeerCheck = Callable[[Address, Address], bool]
"""Takes the client's address and the server's."""

UNCHECKED = "This system does not tell who connects, so every user of the machine can."

# From sock_diag(7).
_NETLINK_SOCK_DIAG = 4
_SOCK_DIAG_BY_FAMILY = 20
_NLM_F_REQUEST = 1
_ALL_BITS = 0xFFFFFFFF
_HEADER = struct.Struct("=IHH8x")
_REPLY = struct.Struct("=xB62xII")
_TCP_LISTEN = 10


class _Socket(NamedTuple):
    state: int
    uid: int
    inode: int


def own_user_check() -> PeerCheck | None:
    """The first check whose source knows a socket of our own, or ``None`` if this system has none."""
    with socket.create_server(("127.0.0.1", 0)) as trial:
        address = trial.getsockname()
        if _find_socket(address, address):
            return ask_kernel
        if _lsof_name(address) in _own_sockets(address[1]):
            return ask_lsof
    return None


def ask_kernel(client: Address, server: Address) -> bool:
    """Checks the owner of the client's socket, on Linux. Root passes too, because port relays run as root."""
    found = _find_socket(client, server)
    # A socket that its client has closed has no inode, and may be reported as root's.
    if found is None or found.inode == 0 or found.state == _TCP_LISTEN:
        return False
    return found.uid in (0, os.geteuid())


def ask_lsof(client: Address, server: Address) -> bool:
    """Looks for the client's socket among those of the user's processes. It is slower, and works on macOS."""
    return f"{_lsof_name(client)}->{_lsof_name(server)}" in _own_sockets(client[1])


def _find_socket(local: Address, remote: Address) -> _Socket | None:
    """The TCP socket with these two ends, or else the one that listens at ``local``."""
    if sys.platform != "linux":
        return None
    family = socket.AF_INET6 if ":" in local[0] else socket.AF_INET
    hosts = [socket.inet_pton(family, address[0]) for address in (local, remote)]
    request = struct.pack("=BBxxI", family, socket.IPPROTO_TCP, _ALL_BITS)
    request += struct.pack("!HH16s16s4xII", local[1], remote[1], *hosts, _ALL_BITS, _ALL_BITS)
    try:
        with socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM, _NETLINK_SOCK_DIAG) as kernel:
            kernel.send(_HEADER.pack(_HEADER.size + len(request), _SOCK_DIAG_BY_FAMILY, _NLM_F_REQUEST) + request)
            reply = kernel.recv(8192)
    except OSError:
        return None
    if _HEADER.unpack_from(reply)[1] != _SOCK_DIAG_BY_FAMILY:
        return None
    return _Socket(*_REPLY.unpack_from(reply, _HEADER.size))


def _own_sockets(port: int) -> list[str]:
    """lsof's names for the user's TCP sockets that have this port at either end."""
    program = shutil.which("lsof") or shutil.which("/usr/sbin/lsof")
    if not program:
        return []
    command = [program, "-nP", "-Fn", "-a", f"-u{os.geteuid()}", f"-iTCP:{port}"]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    return [line[1:] for line in listing.splitlines() if line.startswith("n")]


def _lsof_name(address: Address) -> str:
    host, port = address[:2]
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
