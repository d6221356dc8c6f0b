"""What the pages show of the files that an agent left in ``output/``."""

from base64 import b64encode
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pytest_dsbench.store.finding import lies_in

_MOST_FILES = 20
_PREVIEW_BYTES = 20_000
_MOST_IMAGE_BYTES = 4 << 20
_IMAGE_STARTS = {b"\x89PNG\r\n\x1a\n": "png", b"\xff\xd8\xff": "jpeg"}


def output_blocks(home: Path, run_folder: Path, episode: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """A block for each file: a picture, the start of a text, or a size. An HTML or SVG file stays text."""
    submission = episode.get("submission")
    entries = submission.get("files") if isinstance(submission, dict) else None
    if not isinstance(entries, list):
        return
    for entry in entries[:_MOST_FILES]:
        if isinstance(entry, dict):
            shown = _preview(home / str(entry.get("file")).replace("\0", ""), run_folder)
            yield {"kind": "file", "name": f"output/{entry.get('name')}", **shown}
    if len(entries) > _MOST_FILES:
        yield {"kind": "file", "name": "output/", "text": f"[{len(entries) - _MOST_FILES:,} more files]", "cut": True}


def _preview(path: Path, run_folder: Path) -> dict[str, Any]:
    try:
        if not (lies_in(path, run_folder) and path.is_file()):
            return {"text": "[not kept in this folder]"}
        size = path.stat().st_size
        with path.open("rb") as file:
            data = file.read(_PREVIEW_BYTES)
            kind = next((kind for start, kind in _IMAGE_STARTS.items() if data.startswith(start)), None)
            if kind and size <= _MOST_IMAGE_BYTES:
                url = f"data:image/{kind};base64,{b64encode(data + file.read()).decode()}"
                return {"text": f"[{size:,} bytes]", "images": [{"name": f"{size:,} bytes", "url": url}]}
    except OSError as problem:
        return {"text": f"[cannot be read: {problem.strerror}]"}
    if b"\0" in data:
        return {"text": f"[{size:,} bytes, not text]"}
    if size > len(data):
        return {"text": f"{data.decode(errors='replace')}\n[... {size - len(data):,} more bytes ...]", "cut": True}
    return {"text": data.decode(errors="replace")}
