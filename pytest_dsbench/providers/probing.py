"""Finds which part of a request a server refuses, by leaving parts out. Its words only say what to try first."""

import re
import struct
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache

from pytest_dsbench.core.records import Image
from pytest_dsbench.providers.adapter import CHAT_API, Adapter, Parts
from pytest_dsbench.providers.config import CAPS
from pytest_dsbench.providers.dialects import THINKING_OFF, Conversation, Reply
from pytest_dsbench.providers.errors import Kind, RequestError
from pytest_dsbench.util.clock import queueing

CHECK_PROMPT = "Reply with the word OK."
ABOUT_A_PART = (Kind.REQUEST, Kind.UNSUPPORTED, Kind.NOT_FOUND)
_IMAGE_PIXELS = 224
"""Some servers refuse a very small image."""
_RESPONSES = re.compile("v1/responses|Responses API", re.IGNORECASE)
_RANGE = re.compile(r"too (large|big|high|small|low)|at (most|least)|(less|greater) than|between\b|m(ax|in)imum|[<>]=")
_ONE_BAD_IMAGE = re.compile(r"unsupported image|format|mime|media.type|size|too large|dimension", re.IGNORECASE)
_LACKS = {"images": "image|multimodal|vision", "system": r"\bsystem\b", "stream": r"\bstream"}


@dataclass(frozen=True)
class Trial:
    """A request that can be sent with any parts left out."""

    conversation: Conversation
    cap: int | None
    send: Callable[[Parts], Reply]


def probe_like(conversation: Conversation) -> Conversation:
    """A short request with the same kinds of parts, and nothing of any task."""
    images = [trial_image()] if conversation.images or conversation.tool_images else []
    system = CHECK_PROMPT if conversation.system else ""
    prompt = f"This is a test. {CHECK_PROMPT}" if conversation.question else CHECK_PROMPT
    return Conversation(system, prompt, images, conversation.tools, question=CHECK_PROMPT)


@cache
def trial_image() -> Image:
    def chunk(data: bytes) -> bytes:
        return struct.pack(">I", len(data) - 4) + data + struct.pack(">I", zlib.crc32(data))

    header = struct.pack(">4sIIBBxxx", b"IHDR", _IMAGE_PIXELS, _IMAGE_PIXELS, 8, 2)
    white = zlib.compress((b"\0" + b"\xff" * 3 * _IMAGE_PIXELS) * _IMAGE_PIXELS)
    return Image(
        "white.png", "image/png", b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT" + white) + chunk(b"IEND")
    )


def send_adapting(adapter: Adapter, request: Trial, probe: Trial) -> Reply:
    """The reply to ``request``, without the parts that the server refuses. Those are searched for with ``probe``."""
    while True:
        known = adapter.refused
        try:
            return _follow_hints(adapter, request, known)
        except RequestError as error:
            if error.kind not in ABOUT_A_PART or _is_out_of_range(error, adapter.parameters(request.cap, known)):
                raise
            with queueing(), adapter.searching:
                if adapter.refused != known:  # Another thread has found it.
                    continue
                if probe is not request and _accepts(probe, known):
                    error.kind = Kind.REQUEST  # It is about this task alone.
                    raise
                found = _search(adapter, probe, known)
                if found is None:
                    error.advice = _advice(adapter, probe, known)
                if found is None or found == known:
                    raise
                adapter.remember(found)


def _follow_hints(adapter: Adapter, request: Trial, refused: Parts) -> Reply:
    """Leaves out what each error names. Only a reply proves that this was right."""
    guessed: list[str] = []
    while True:
        try:
            reply = request.send(refused.union(guessed))
        except RequestError as error:
            left = adapter.optional_parts(request.conversation, request.cap, refused.union(guessed))
            if request.conversation.tool_images and "images" in left:
                left.remove("images")  # One agent's odd picture must not cost all others theirs, so the probe decides.
            left += [CHAT_API] * (adapter.may_switch_api and CHAT_API not in refused.union(guessed))
            if adapter.config.thinking == 0 and THINKING_OFF not in refused:
                left.append(THINKING_OFF)
            named = _named_part(error, [*guessed, *left])
            if named is None or named in guessed:
                raise
            guessed.append(named)
        else:
            adapter.remember(refused.union(guessed))
            return reply


def _named_part(error: RequestError, parts: Sequence[str]) -> str | None:
    text = str(error)
    if CHAT_API in parts and 0 < error.status < 500 and _RESPONSES.search(text):
        return CHAT_API
    if THINKING_OFF in parts and error.kind in ABOUT_A_PART and "between_tools" in text:
        return THINKING_OFF
    if error.kind not in ABOUT_A_PART or _is_out_of_range(error, parts):
        return None
    parameters = [name for name in parts if name not in ("tools", "system", "images", THINKING_OFF)]
    if error.parameter in parameters:
        return error.parameter
    places = {name: found.start() for name in parameters if (found := re.search(rf"\b{name}\b", text))}
    if error.kind is Kind.UNSUPPORTED:
        lacking = [name for name in parts if name in _LACKS and re.search(_LACKS[name], text, re.IGNORECASE)]
        places |= {name: len(text) for name in lacking if name != "images" or not _ONE_BAD_IMAGE.search(text)}
    return min(places, key=places.__getitem__, default=None)


def _is_out_of_range(error: RequestError, names: Iterable[str]) -> bool:
    """Such a value is the user's to fix."""
    is_named = any(name == error.parameter or name in str(error) for name in names if name != "model")
    return is_named and error.kind is Kind.REQUEST and bool(_RANGE.search(str(error)))


def _search(adapter: Adapter, probe: Trial, known: Parts) -> Parts | None:
    """The parts to leave out, or ``None`` if that does not help."""
    found = _fewest_left_out(adapter, probe, known)
    if adapter.may_switch_api and CHAT_API not in known and (found is None or "tools" in found - known):
        with suppress(RequestError):
            other = _fewest_left_out(adapter, probe, known | {CHAT_API})
            if other is not None and (found is None or "tools" not in other):
                return other
    return found


def _fewest_left_out(adapter: Adapter, probe: Trial, known: Parts) -> Parts | None:
    """From a bare request, puts back one part after another. So it also finds several, and pairs that clash."""
    parts = [name for name in adapter.optional_parts(probe.conversation, probe.cap, known) if name != "stream_options"]
    bare = known.union(parts)
    # The limit keeps these replies short, and a few servers do nothing but stream.
    starts = dict.fromkeys(bare.difference(kept) | known for kept in (CAPS, (), (*CAPS, "stream")))
    refused = next((start for start in starts if _accepts(probe, start)), None)
    if refused is None:
        return None
    for name in parts:
        if name in refused and _accepts(probe, refused - {name}):
            refused -= {name}
    return refused


def _advice(adapter: Adapter, probe: Trial, known: Parts) -> str:
    """Names the setting that is refused, where it is one that may not be left out."""
    bare = known.union(adapter.optional_parts(probe.conversation, probe.cap, known))
    required = adapter.required_parts(known)
    if not required or not _accepts(probe, bare.union(required)):
        return ""
    blamed = [name for name in required if not _accepts(probe, bare.union(required) - {name})] or required
    advice = f"The server answers without {' and '.join(blamed)}: fix or remove that in the agent file."
    if adapter.config.thinking is not None and {"thinking", "thinking_config"} & {*blamed}:
        advice += (
            " For the least thinking that this model allows, write `reasoning_effort: low` in place of `thinking`."
        )
    return advice


def _accepts(probe: Trial, refused: Parts) -> bool:
    try:
        probe.send(refused)
    except RequestError as error:
        if error.kind not in ABOUT_A_PART:
            raise
        return False
    return True
