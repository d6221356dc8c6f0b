"""The events of one episode, as plain JSON with no key in it. ``docs/formats.md`` lists their kinds."""

import math
import time
from base64 import b64encode
from collections.abc import Mapping, Sequence
from typing import Any

from pytest_dsbench.core.records import Image, ToolOutput
from pytest_dsbench.util.secrets import MASK, is_key_name, redact

_DEEPEST_RECORD = 20
_LARGEST_KEPT_IMAGE = 2 << 20


class Transcript:
    def __init__(self, started: float) -> None:
        """``started`` is the episode's start, by ``time.monotonic``."""
        self.events: list[dict[str, Any]] = []
        self._started = started

    def add(self, kind: str, content: Mapping[str, object]) -> None:
        if kind == "request":
            content = _without_keys(content)
        self.events.append(_plain({"kind": kind, "time": round(time.monotonic() - self._started, 3), **content}))

    def add_result(self, tool: str, output: ToolOutput) -> None:
        self.add("tool_result", {"name": tool, "text": output.text, **(_shown(output.images) if output.images else {})})

    def replace_result(self, output: ToolOutput) -> None:
        """Put this in place of the last event, which is a tool's result."""
        self.add_result(self.events.pop()["name"], output)

    def set_opening(self, system: str, prompt: str, images: Sequence[Image]) -> None:
        """Put these in place of any earlier system prompt and prompt."""
        later = [event for event in self.events if event["kind"] not in ("system", "prompt")]
        opening = [{"kind": "system", "time": 0.0, "text": system}] if system else []
        opening.append({"kind": "prompt", "time": 0.0, "text": prompt, **_shown(images)})
        self.events = [*_plain(opening), *later]


def _shown(images: Sequence[Image]) -> dict[str, list[str]]:
    """An event's fields for its images, which reports show."""
    urls = [
        f"data:{image.media_type};base64,{b64encode(image.data).decode()}" * (len(image.data) <= _LARGEST_KEPT_IMAGE)
        for image in images
    ]
    return {"images": [image.name for image in images], **({"image_urls": urls} if urls else {})}


def _without_keys(value: Any) -> Any:
    """A request's parameters, masked by their names: a key in ``extra_body`` may be a number, or too short to find."""
    if isinstance(value, Mapping):
        return {name: MASK if is_key_name(str(name)) else _without_keys(inner) for name, inner in value.items()}
    return [_without_keys(inner) for inner in value] if isinstance(value, list) else value


def _plain(value: object, depth: int = 0) -> Any:
    if value is None or type(value) in (bool, int) or (type(value) is float and math.isfinite(value)):
        return value
    if depth > _DEEPEST_RECORD:
        return "..."
    if isinstance(value, Mapping):
        return {redact(str(key)): _plain(inner, depth + 1) for key, inner in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(inner, depth + 1) for inner in value]
    return redact(str(value) if isinstance(value, str) else repr(value))
