"""The two pictures of a plotting problem: the reference's and the solution's."""

import builtins
import os
import sys
from binascii import b2a_base64
from contextlib import suppress
from functools import lru_cache
from hashlib import sha256
from io import BytesIO
from typing import Any

from pytest_dsbench.sandbox.inside.kernel import memfd_create

EXPECTED_PICTURE = "ans.png"
OUTPUT_PICTURE = "output.png"
_LARGEST_SHOWN = 180_000  # In base64, it must fit the part of a report that the worker keeps.
_MOST_SHRUNK_PIXELS = 4_000_000


def keep_pictures_apart() -> None:
    """The working folder is shared. So the expected picture stays in memory, and the solution's must be a PNG file."""
    original, memory = builtins.open, memfd_create(b"picture")

    def open_file(file: Any, mode: str = "r", *arguments: Any, **keywords: Any) -> Any:
        name = os.path.basename(file) if isinstance(file, str | os.PathLike) else None
        if name == EXPECTED_PICTURE:
            if "w" in mode:
                os.ftruncate(memory, 0)
            os.lseek(memory, 0, os.SEEK_SET)
            return original(os.dup(memory), mode)
        if name == OUTPUT_PICTURE and mode == "rb":
            return BytesIO(_drawn(file))
        return original(file, mode, *arguments, **keywords)

    builtins.open = open_file


def picture_facts(status: str, *, shrinks: bool) -> tuple[str, str]:
    """What a plotting problem saved, in base64 for reports. For a wrong answer, also a summary of its pixels."""
    if status not in ("passed", "wrong_answer"):
        return "", ""
    try:
        data = _drawn(OUTPUT_PICTURE)
    except OSError:
        return "", ""
    small = _shrunk(data) if shrinks and len(data) > _LARGEST_SHOWN else data
    shown = b2a_base64(small, newline=False).decode() if len(small) <= _LARGEST_SHOWN else ""
    return shown, _pixels(data) if status == "wrong_answer" else ""


def has_pixels(pixels: str) -> bool:
    """Whether the solution has saved the picture with this summary."""
    try:
        return _pixels(_drawn(OUTPUT_PICTURE)) == pixels
    except OSError:
        return False


def _shrunk(data: bytes) -> bytes:
    """With a palette, and no larger than a page shows it. Unchanged if it is so large that reading it takes long."""
    with suppress(Exception):
        picture = sys.modules["PIL.Image"].open(BytesIO(data), formats=["PNG"])
        if picture.width * picture.height <= _MOST_SHRUNK_PIXELS:
            picture.thumbnail((900, 900))
            file = BytesIO()
            picture.quantize().save(file, "PNG")
            return file.getvalue()
    return data


def _drawn(path: Any) -> bytes:
    with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as file:
        data = file.read()
    if not data or not data.startswith(b"\x89PNG"):
        raise OSError(f"{OUTPUT_PICTURE} is not a PNG file")
    return data


@lru_cache(maxsize=1)
def _pixels(data: bytes) -> str:
    """The size, the ink in each channel, and a digest."""
    with suppress(Exception):
        picture = sys.modules["PIL.Image"].open(BytesIO(data), formats=["PNG"])
        ink = [0, 0, 0, 0]
        for index, count in enumerate(picture.histogram()):
            ink[index // 256] += count * (255 - index % 256)
        return " ".join(map(str, [*picture.size, *ink, sha256(picture.tobytes()).hexdigest()]))
    return ""
