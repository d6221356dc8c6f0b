"""What ``report.html`` shows of one task: its prompt, transcript, submission and log, cut to a size."""

import json
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from pytest_dsbench.store.folder import SUBMISSION_FILES, Key, read_episode, task_folder
from pytest_dsbench.util.text import cut_middle

Block = tuple[str, str, str]
"""The section that it stands in, its heading, and its text."""

_CSV_PREVIEW_BYTES = 2000
_LEAST_PER_BLOCK = 200


def excerpts(folder: Path, key: Key, allowance: int) -> list[Block]:
    """About ``allowance`` characters in all. Short blocks stay whole, and long ones share the rest."""
    events = (read_episode(folder, key) or {}).get("transcript") or ()
    blocks = [block for event in events for block in _event_blocks(event)]
    if len(blocks) > (most := max(6, allowance // _LEAST_PER_BLOCK)):
        gap = "Transcript", "note", f"[... {len(blocks) - most // 2 * 2} steps cut ...]"
        blocks = [*blocks[: most // 2], gap, *blocks[-(most // 2) :]]
    blocks += _file_blocks(task_folder(folder, key), allowance)
    limit = _fair_share([len(text) for *_, text in blocks], allowance)
    return [(section, heading, cut_middle(text, limit)) for section, heading, text in blocks]


def _event_blocks(event: Mapping[str, Any]) -> Iterator[Block]:
    kind, text = str(event.get("kind")), str(event.get("text") or "")
    if kind in ("system", "prompt"):
        images = f", with the images {', '.join(map(str, event['images']))}" if event.get("images") else ""
        yield "Prompt", kind + images, text
    elif kind == "tool_call":
        yield "Transcript", f"call {event.get('name')}", _arguments(event.get("arguments"))
    elif kind == "tool_result":
        yield "Transcript", f"result of {event.get('name')}", text
    elif kind == "model":
        # Its tool calls follow as events of their own.
        if event.get("reasoning"):
            yield "Transcript", "reasoning", str(event["reasoning"])
        if text or not event.get("tool_calls"):
            yield "Transcript", "model", text or f"[no text; finish reason: {event.get('finish_reason')}]"
    else:
        rest = {name: value for name, value in event.items() if name not in ("kind", "time")}
        yield "Transcript", kind, text or _arguments(rest)


def _arguments(arguments: object) -> str:
    if not isinstance(arguments, dict):
        return str(arguments)
    shown = {name: value if isinstance(value, str) else json.dumps(value) for name, value in arguments.items()}
    return "\n".join(text if len(shown) == 1 else f"{name}: {text}" for name, text in shown.items())


def _file_blocks(folder: Path, allowance: int) -> Iterator[Block]:
    for section, name, most in (
        ("Submission", SUBMISSION_FILES[str], 4 * allowance),
        ("Submission", SUBMISSION_FILES[bytes], _CSV_PREVIEW_BYTES),
        ("Grading", "grading.log", 1 << 20),
    ):
        try:
            with (folder / name).open("rb") as file:
                text, size = file.read(most).decode(errors="replace"), file.seek(0, 2)
        except OSError:
            continue
        yield section, name, text + (f"\n[... {size - most:,} more bytes ...]" if size > most else "")


def _fair_share(lengths: Sequence[int], total: int) -> int:
    """The largest limit on one length that keeps their sum within ``total``."""
    for place, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - place)):
            return max(share, _LEAST_PER_BLOCK)
        total -= length
    return max(lengths, default=0)
