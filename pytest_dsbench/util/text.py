"""Decodes users' files, and makes untrusted text safe to store and show."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_|$)", re.IGNORECASE)
# Local servers take placeholders such as "EMPTY" or "ollama". Masking those would mangle honest text.
_SHORTEST_SECRET = 10
_SHORTEST_WORD = 12
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")
_BINARY_HEAD = 4096
_secrets: set[str] = set()


def decode(data: bytes) -> str | None:
    """A text file in UTF-8, UTF-16 or Windows-1252, without its byte order mark. ``None`` if it is none of them."""
    from charset_normalizer import from_bytes

    # Its ranking by likely language misreads short files, so every reading counts, and Unicode comes first.
    readings = from_bytes(data, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=1e9, preemptive_behaviour=False)
    found = min(readings, key=lambda reading: reading.encoding != "utf_8" and not reading.bom, default=None)
    return None if found is None or "\0" in str(found)[:_BINARY_HEAD] else str(found)


def keep_secret(value: str) -> None:
    """Have ``redact`` mask ``value`` from now on."""
    if len(value) >= (_SHORTEST_WORD if value.replace("_", "").isalpha() else _SHORTEST_SECRET):
        _secrets.add(value)


def keep_environment_secret() -> None:
    keep_named_secrets(os.environ)


def keep_named_secrets(variables: Mapping[str, str]) -> None:
    """Mask the value of every variable that is named like a key."""
    for name, value in variables.items():
        if _SECRET_NAME.search(name) and not os.path.isabs(value):
            keep_secret(value.strip())


def redact(text: str) -> str:
    for secret in sorted(_secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, "[redacted]")
    return text


def redact_bytes(data: bytes) -> bytes:
    return redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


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
