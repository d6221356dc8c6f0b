"""Decodes users' files, and makes untrusted text safe to store and show."""

import re

from pytest_dsbench.util.secrets import redact

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_BINARY_HEAD = 4096


def decode(data: bytes) -> str | None:
    """A text file in UTF-8, UTF-16 or Windows-1252, without its byte order mark. ``None`` if it is none of them."""
    from charset_normalizer import from_bytes

    # Its ranking by likely language misreads short files, so every reading counts, and Unicode comes first.
    readings = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1e9, preemptive_behaviour=False)
    found = min(readings, key=lambda reading: reading.encoding != "utf_8" and not reading.bom, default=None)
    return None if found is None or "\0" in str(found)[:_BINARY_HEAD] else str(found)


def printable(text: str) -> str:
    """Spell out whatever XML, UTF-8 or a terminal would choke on, keeping newlines and tabs."""
    return _UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str, limit: int = 400) -> str:
    line = printable(" ".join(redact(text)[: limit * 20].split()))
    return line if len(line) <= limit else line[: limit - 3] + "..."


def cut_middle(text: str, limit: int) -> str:
    """Keep ``limit`` characters from the two ends, and say what is gone."""
    if len(text) <= limit:
        return text
    head = limit // 2
    return f"{text[:head]}\n[... {len(text) - limit:,} characters cut ...]\n{text[len(text) - limit + head :]}"


def suggestion(word: str, known: list[str]) -> str:
    """A sentence to append to an error about ``word``, or nothing if no name is close."""
    from difflib import get_close_matches

    close = get_close_matches(word, known, n=1)
    return f" Did you mean {close[0]}?" if close else ""
