"""What the pages show of one item: its prompt, transcript, answer and grading, cut to a size."""

import json
import os
import re
from base64 import b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from pytest_dsbench.reports.evidence import evidence_blocks
from pytest_dsbench.reports.outputs import output_blocks
from pytest_dsbench.store.finding import lies_in
from pytest_dsbench.store.folder import (
    EVIDENCE_FILE,
    EXPECTED_PICTURE_FILE,
    PICTURE_FILE,
    SUBMISSION_FILES,
    Key,
    read_episode,
    task_folder,
)
from pytest_dsbench.util.text import cut_middle, printable

Block = dict[str, Any]
"""``kind`` and ``text``. It may have a ``name``, a ``language``, a model's ``usage``, and ``images``."""

_CSV_PREVIEW_BYTES = 2000
_LEAST_PER_BLOCK = 200
_MOST_FILE_BYTES = 8 << 20
_QUESTION = "\n\n# Question\n"
_GOLD = re.compile(r"--- gold answer\n(.*?)(?:\n(?=--- )|\Z)", re.DOTALL)
_GRADED = re.compile(r"--- graded code\n(.*?)\n--- output\n", re.DOTALL)
_IMAGE = re.compile(r"data:image/(png|jpeg);base64,[A-Za-z0-9+/=]+")
_PICTURES = {
    PICTURE_FILE: ("picture", "The answer's picture"),
    EXPECTED_PICTURE_FILE: ("expected", "The expected picture"),
}
_TERMINAL_CODE = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)|[()][0-B]|[78=>M])")
_PRINTED = ("result", "log", "note", "error")
_LANGUAGES = {"command": "shell", "code": "python"}


def excerpts(folder: Path, key: Key, allowance: int, image_allowance: int) -> dict[str, Any]:
    """``blocks`` of about ``allowance`` characters, whether anything is ``cut``, and whether it is ``kept``.

    Short blocks stay whole, and long ones share the rest. No file is read that a link leads to outside ``folder``.
    """
    home = task_folder(folder, key)
    names = _files(home, folder)
    episode = read_episode(folder, key) if "episode.json" in names else {}
    blocks = list(_episode_blocks(episode)) if "episode.json" in names else []
    blocks = [block for block in blocks if not block.get("is_repeated")]
    most = max(8, allowance // _LEAST_PER_BLOCK)
    cut = len(blocks) > most
    if cut:
        gap = {"kind": "note", "text": f"[... {len(blocks) - most // 2 * 2} steps cut ...]"}
        blocks = [*blocks[: most // 2], gap, *blocks[-(most // 2) :]]
    blocks += _file_blocks(home, names)
    blocks += output_blocks(home, folder, episode or {})
    if EVIDENCE_FILE in names:
        blocks += evidence_blocks(home / EVIDENCE_FILE)
    for block in blocks:
        if block["kind"] in _PRINTED:
            block["text"] = _as_on_a_terminal(block["text"])
    limit = _fair_share([len(block["text"]) for block in blocks], allowance)
    for block in blocks:
        cut |= block.pop("cut", False) or len(block["text"]) > limit
        if "marked" in block and len(block["text"]) > limit:  # The statement matters more than what is around it.
            first, last = block.pop("marked")
            block["text"] = "\n".join(block["text"].split("\n")[first - 1 : last])
        block["text"] = cut_middle(block["text"], limit)
        for image in block.get("images", ()):
            if len(image.get("url", "")) > image_allowance:
                del image["url"]
                cut = True
            image_allowance -= len(image.get("url", ""))
    has_answer = not names.isdisjoint(SUBMISSION_FILES.values())
    is_kept = has_answer or ("episode.json" in names and not (episode or {}).get("submission"))
    return {"blocks": blocks, "cut": cut, "kept": is_kept}


def _as_on_a_terminal(text: str) -> str:
    """Without codes for colours and the cursor, and with only the last state of a progress bar."""
    lines = _TERMINAL_CODE.sub("", text).split("\n")
    return printable("\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines))


def _files(home: Path, folder: Path) -> set[str]:
    """Those that may be read."""
    if lies_in(home, folder):
        with suppress(OSError), os.scandir(home) as entries:
            return {e.name for e in entries if e.is_file() and (not e.is_symlink() or lies_in(Path(e), folder))}
    return set()


def _episode_blocks(episode: Mapping[str, Any] | None) -> Iterator[Block]:
    events = episode.get("transcript", []) if episode else None
    if not isinstance(events, list) or not all(isinstance(event, dict) for event in events):
        yield {"kind": "error", "text": "episode.json is damaged, so the transcript cannot be shown"}
        return
    turns = 0
    asked: list[Block] = []  # The model's calls that have had no event of their own yet. Some never get one.
    for event in events:
        kind, text = str(event.get("kind")), str(event.get("text") or "")
        if kind == "prompt":
            yield from _prompt_blocks(text, event)
        elif kind == "model":
            turns += 1
            yield from _turn_blocks(turns, event)
            calls = [_asked_block(call) for call in _listed(event.get("tool_calls")) if isinstance(call, dict)]
            asked += calls
            yield from calls
        elif kind == "tool_call":
            yield _made_block(event, asked)
        elif kind == "request":
            yield {"kind": "request", "text": _arguments(event.get("parameters"), named=True)}
        elif kind == "tool_result":
            yield {"kind": "result", "name": str(event.get("name")), "text": text, **_images(event)}
        elif kind in ("system", "user", "reply", "note", "error"):
            yield {"kind": kind, "text": text}
        else:
            rest = {name: value for name, value in event.items() if name not in ("kind", "time")}
            yield {"kind": "event", "name": kind, "text": text or _arguments(rest)}


def _prompt_blocks(text: str, event: Mapping[str, Any]) -> Iterator[Block]:
    """A question that ends a long prompt also stands alone, where no cut reaches it."""
    _, mark, question = f"\n\n{text}".rpartition(_QUESTION)
    if mark:
        yield {"kind": "question", "text": question}
    yield {"kind": "prompt", "text": text, **_images(event)}


def _images(event: Mapping[str, Any]) -> Block:
    images = [{"name": str(name)} for name in _listed(event.get("images"))]
    for image, url in zip(images, _listed(event.get("image_urls")), strict=False):
        if _IMAGE.fullmatch(str(url)):
            image["url"] = url
    return {"images": images} if images else {}


def _turn_blocks(number: int, event: Mapping[str, Any]) -> Iterator[Block]:
    usage = event["usage"] if isinstance(event.get("usage"), dict) else {}
    ending = f"finish reason: {event['finish_reason']}" if event.get("finish_reason") else ""
    known = {name: value for name, value in usage.items() if type(value) is int or isinstance(value, float)}
    yield {"kind": "turn", "name": f"Turn {number}", "text": ending, "usage": known}
    if event.get("reasoning"):
        yield {"kind": "reasoning", "text": str(event["reasoning"])}
    if event.get("text"):
        yield {"kind": "model", "text": str(event["text"])}


def _asked_block(call: Mapping[str, Any]) -> Block:
    arguments = call.get("arguments")
    with suppress(ValueError, RecursionError):
        arguments = json.loads(str(arguments), strict=False)
    return _call_block(call.get("name"), arguments)


def _made_block(event: Mapping[str, Any], asked: list[Block]) -> Block:
    """A call stands beside its result, in place of the model's request. Only that has unreadable arguments."""
    made = _call_block(event.get("name"), event.get("arguments"))
    namesakes = [block for block in asked if block["name"] == made["name"]]
    if namesakes and not event.get("arguments"):
        made = dict(namesakes[0])
    if made in asked:
        asked.pop(asked.index(made))["is_repeated"] = True
    return made


def _call_block(name: object, arguments: object) -> Block:
    block = {"kind": "call", "name": str(name), "text": _arguments(arguments)}
    if isinstance(arguments, dict) and len(arguments) == 1 and (language := _LANGUAGES.get(next(iter(arguments)))):
        block["language"] = language
    return block


def _arguments(arguments: object, *, named: bool = False) -> str:
    if not isinstance(arguments, dict):
        return str(arguments)
    shown = {name: value if isinstance(value, str) else json.dumps(value) for name, value in arguments.items()}
    return "\n".join(text if len(shown) == 1 and not named else f"{name}: {text}" for name, text in shown.items())


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _file_blocks(home: Path, names: set[str]) -> Iterator[Block]:
    for name, most in (
        (SUBMISSION_FILES[str], _MOST_FILE_BYTES),
        (SUBMISSION_FILES[bytes], _CSV_PREVIEW_BYTES),
        *((picture, _MOST_FILE_BYTES) for picture in _PICTURES),
        ("grading.log", _MOST_FILE_BYTES),
    ):
        if name not in names:
            continue
        try:
            with (home / name).open("rb") as file:
                size = os.fstat(file.fileno()).st_size
                data = file.read(min(size, most))
        except OSError as problem:
            yield {"kind": "error", "text": f"{name} cannot be read: {problem.strerror}"}
            continue
        if name in _PICTURES:
            kind, caption = _PICTURES[name]
            image = {"name": caption, "url": f"data:image/png;base64,{b64encode(data).decode()}"}
            yield {"kind": kind, "text": "", "images": [image]}
            continue
        text = data.decode(errors="replace") + (f"\n[... {size - most:,} more bytes ...]" if size > most else "")
        if name == "grading.log":
            yield from ({**block, "cut": size > most} for block in _log_blocks(text))
        else:
            yield {"kind": "submission", "name": name, "text": text, "cut": size > most}


def _log_blocks(log: str) -> Iterator[Block]:
    """Only its start is taken apart: further down, a model's text could pass for a heading."""
    if found := _GOLD.match(log):
        yield {"kind": "gold", "text": found[1].strip()}
    elif found := _GRADED.match(log):
        yield {"kind": "code", "text": found[1], "language": "python"}
    if rest := log[found.end() if found else 0 :].strip("\n"):
        yield {"kind": "log", "text": rest}


def _fair_share(lengths: Sequence[int], total: int) -> int:
    """The largest limit on one length that keeps their sum within ``total``."""
    for place, length in enumerate(sorted(lengths)):
        if length > (share := total // (len(lengths) - place)):
            return max(share, _LEAST_PER_BLOCK)
        total -= length
    return max(lengths, default=0)
