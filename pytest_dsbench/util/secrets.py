"""Knows the keys of this process, and masks them in text."""

import os
import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(r"(KEY|TOKEN|SECRET|PASSWORD|CREDENTIALS?)(_|$)", re.IGNORECASE)
# Local servers take placeholders such as "EMPTY" or "ollama". Masking those would mangle honest text.
_SHORTEST_SECRET = 10
_SHORTEST_WORD = 12
_secrets: set[str] = set()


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
