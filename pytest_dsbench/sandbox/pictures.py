"""Brings an image out of a sandbox, fit to be sent to a model. It is decoded only in there."""

import json
import re
import shlex
from pathlib import Path

from pytest_dsbench.core.errors import ToolError
from pytest_dsbench.core.records import Image, ToolOutput
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.util.text import one_line

LONGEST_SIDE = 1568
"""Pixels. Anthropic's API refuses more than 2,000 in a request with many images."""
MOST_BYTES = 1 << 20
_SUFFIXES = (".png", ".jpg", ".jpeg", ".gif", ".webp", ".bmp", ".tif", ".tiff")
_SIGNATURE = re.compile(rb"\x89PNG\r\n\x1a\n|\xff\xd8\xff|GIF8[79]a|RIFF....WEBP", re.DOTALL)
_MEDIA_TYPES = {b"\x89PNG\r\n\x1a\n": "image/png", b"\xff\xd8\xff": "image/jpeg"}
_SCRIPT = Path(__file__).parent / "inside" / "picture.py"


def is_image(path: str, data: bytes) -> bool:
    """Whether a file is named like an image, or begins like one."""
    return path.lower().endswith(_SUFFIXES) or bool(_SIGNATURE.match(data))


def view_image(sandbox: Sandbox, path: str) -> ToolOutput:
    """An image file as PNG or JPEG, shrunk if need be, and a line about it. Raises ``ToolError`` for a bad one.

    Use it also on an agent's picture before a judge sees that. Without Pillow, the sandbox can show only small PNGs.
    """
    # With -P and -s, no file of the agent's can stand in for a module.
    command = ["python", "-Ps", "-Wignore", "-c", _SCRIPT.read_text(), path, str(LONGEST_SIDE), str(MOST_BYTES)]
    finished = sandbox.run(shlex.join(command))
    said = finished.output.strip().rpartition("\n")[2]
    try:
        if finished.limit:
            raise ValueError(f"reading it {sandbox.limits.explain(finished.limit)}")
        if finished.exit_code:
            raise ValueError(said or "its decoder crashed")
        copy, width, height = json.loads(said)
        data = sandbox.read(copy, MOST_BYTES)
        media_type = next((kind for start, kind in _MEDIA_TYPES.items() if data.startswith(start)), None)
        if media_type is None:
            raise ValueError("it changed while it was read")
        shrunk = f", shrunk to {LONGEST_SIDE:,} on its longer side" if max(width, height) > LONGEST_SIDE else ""
    except (ValueError, TypeError) as problem:
        raise ToolError(f"{path} cannot be shown as an image: {one_line(str(problem))}") from None
    line = f"[{path} is an image of {width:,} x {height:,} pixels{shrunk}]"
    return ToolOutput(line, (Image(path, media_type, data),))
