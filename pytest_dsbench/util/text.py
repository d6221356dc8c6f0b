"""Decodes users' files, and makes untrusted text safe to store and show."""

import json
import re

from pytest_dsbench.util.secrets import redact

_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
NOT_UTF8 = 'is not UTF-8 text; save it as UTF-8 (in Excel, as "CSV UTF-8")'
"""Follows the name of a file that ``decode`` refuses."""


def decode(data: bytes, errors: str = "strict") -> str:
    """Unicode text without its byte order mark. A code page is never guessed: it raises ``UnicodeDecodeError``."""
    return data.decode(json.detect_encoding(data), errors)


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
