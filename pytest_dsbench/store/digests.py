"""Digests of input files, which depend on their names and content and not on where they are."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.core.settings import cache_dir

REMEMBERED_FROM_BYTES = 32 << 20
"""Files that take this much in all are read once, and again only after a change to one of them."""
_TEXT_ENDINGS = (".csv", ".tsv", ".txt", ".md", ".json", ".jsonl")


def files_in(inputs: Mapping[str, Path]) -> Iterator[tuple[str, Path]]:
    """The given files and all those below the given folders, each after its name as an agent sees it."""
    for name, top in sorted(inputs.items()):
        for path in sorted(top.rglob("*")) if os.path.isdir(top) else [top]:
            if os.path.isfile(path):
                yield Path(name, path.relative_to(top)).as_posix(), path


def digest_of(inputs: Mapping[str, Path]) -> str:
    """Of files and folders, by name. Line ends do not count in text files, as git may change them."""
    files = dict(files_in(inputs))
    stats = {name: path.stat() for name, path in files.items()}
    if sum(stat.st_size for stat in stats.values()) < REMEMBERED_FROM_BYTES:
        return _read(files)
    # Any write sets the change time, even if the size stays and the modification time is put back.
    state = [(name, str(files[name]), s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for name, s in stats.items()]
    entry = cache_dir() / "digests" / sha256(ascii(state).encode()).hexdigest()
    with suppress(OSError):
        if len(known := entry.read_bytes()) == sha256().digest_size:
            return known.hex()
    digest = _read(files)
    with suppress(OSError):  # A read-only cache only costs time.
        entry.parent.mkdir(parents=True, exist_ok=True)
        entry.write_bytes(bytes.fromhex(digest))
    return digest


def _read(files: Mapping[str, Path]) -> str:
    total = sha256()
    for name, path in files.items():
        content, is_text = sha256(), name.lower().endswith(_TEXT_ENDINGS)
        with suppress(OSError), path.open("rb") as file:  # The task that needs an unreadable file reports it.
            while block := file.read(1 << 20):
                content.update(block.replace(b"\r", b"") if is_text else block)
        total.update(ascii((name, content.hexdigest())).encode())
    return total.hexdigest()
