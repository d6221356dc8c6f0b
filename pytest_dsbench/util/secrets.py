"""Knows the secrets of this process, and masks them in text.

A value is registered as one of three kinds, by how sure it is to be a secret:

- A *key* is masked everywhere, also in what an agent or a judge reads.
- A *suspect*, such as the value of ``PARTITION_KEY``, may be a task's own word. It is masked only in records.
- A *short* password would garble any text, so it is masked only in a server's errors.
"""

import hashlib
import json
import os
import re
from base64 import b64decode, b64encode
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote, unquote_plus

MASK = "[redacted]"
_KEY_NAME = re.compile(
    r"((api|access|secret|private|subscription|auth)[_-]?key|token|secret|passw(or)?d|passphrase|credentials?"
    r"|auth|authorization|cookie|signature|(^|[_-])(sig|pass|pw))$",
    re.IGNORECASE,
)
_SUSPECT_NAME = re.compile(r"(keys?|token|secrets?|password|credentials?|auth)([_-]|$)", re.IGNORECASE)
_PUBLIC_FIELD = re.compile(r"(version|beta|referer|title|user-agent|content-type|accept)$", re.IGNORECASE)
_WORD = r"([A-Z]?[a-z]{1,13}|[A-Z]{1,13}|\d{1,4})"
_WORDS = re.compile(rf"{_WORD}([_ ,.]{_WORD})*")
_URL = re.compile(r"\w{1,20}://\S+")
# Local servers take placeholders such as "EMPTY" or "ollama". Masking those would mangle honest text.
_SHORTEST_SECRET = 10
_SHORTEST_WORD = 12
_SHORTEST_PASSWORD = 6
_SHORTEST_GENERATED = 16
_ASSIGNED_KEY = re.compile(
    rf"""(?i)(?:key|token|secret|password) *= *["']?(?=[\w+-]*\d)[\w+-]{{{_SHORTEST_GENERATED}}}"""
)

_keys: set[str] = set()
_secrets: set[str] = set()
"""The keys and the suspects."""
_short: set[str] = set()


def keep_secret(value: str, *, is_key: bool = True) -> None:
    """Mask ``value`` from now on, unless it is short enough to be a placeholder."""
    if len(value) >= (_SHORTEST_WORD if value.replace("_", "").isalpha() else _SHORTEST_SECRET):
        _register(value, is_key=is_key and not _WORDS.fullmatch(value))


def keep_key(value: str) -> None:
    """``keep_secret`` for a value that is given as a key. A short one counts too, unless it is a word or a number."""
    keep_secret(value)
    if len(value) >= _SHORTEST_PASSWORD and not re.fullmatch(r"[A-Za-z_ -]+|[\d.]+", value):
        _register(value, is_key=False)


def keep_environment_secret() -> None:
    for name, value in os.environ.items():
        _keep_variable(name, value)
        if name.endswith("_CUSTOM_HEADERS"):  # The SDKs send its lines by themselves.
            for line in value.splitlines():
                header, _, text = line.partition(":")
                keep_field(header.strip(), text)


def keep_named_secrets(variables: Mapping[str, str]) -> None:
    """Mask the secrets among the variables that an agent file gives to a command."""
    for name, value in variables.items():
        if "${" not in value:
            _keep_variable(name, value)
        keep_secrets_in(value)


def is_key_name(name: str) -> bool:
    return bool(_KEY_NAME.search(name))


def keep_field(name: str, value: str) -> None:
    """Mask a header or a query parameter. A server may echo only a part of it, as the X of ``Bearer X``."""
    if _PUBLIC_FIELD.search(name):
        return
    value = value.strip()
    credential = re.sub(r"^[A-Za-z-]+ +", "", value)
    pairs = re.findall(r'[\w-]="?([^\s;,"=][^\s;,"]*)', credential)
    is_key = is_key_name(name) or name.lower() == "key"
    for part in (credential, *pairs):
        if is_key:
            _keep_password(part)
        else:
            keep_secret(part, is_key=False)
    if value.lower().startswith("basic "):
        with suppress(ValueError):
            _keep_login(*b64decode(credential).decode().partition(":")[::2])


def keep_body_secrets(value: object, name: str = "") -> None:
    """Mask the keys in a request's JSON, at any depth. All that is below a key's name counts as one."""
    if isinstance(value, Mapping):
        for inner_name, inner in value.items():
            keep_body_secrets(inner, name if is_key_name(name) else inner_name)
    elif isinstance(value, list):
        for inner in value:
            keep_body_secrets(inner, name)
    elif is_key_name(name) and type(value) in (str, int):
        keep_field(name, str(value))
    elif isinstance(value, str):
        _keep_variable(name, value)
        keep_secrets_in(value)


def keep_url_secrets(url: str) -> None:
    """Mask an address's password and query, and a token in its path."""
    place, _, query = url.partition("://")[2].partition("?")
    if "@" in place.partition("/")[0]:
        user, _, password = place.partition("/")[0].rpartition("@")[0].partition(":")
        _keep_password(password)
        _keep_login(unquote(user), unquote(password))
    for pair in query.split("&"):
        name, _, value = pair.partition("=")
        for spelling in (value, unquote(value), unquote_plus(value)):
            keep_field(name, spelling)
    _keep_random_words(url)


def keep_secrets_in(text: str) -> None:
    """Mask what looks like a key in free text, such as a command line."""
    for url in _URL.findall(text):
        keep_url_secrets(url.rstrip("\"';"))
    for name, value in re.findall(r"""(?<![\w-])(?=([\w-]+)["']?[=: ]+["']?(?:Bearer )?([^\s"'$;]+))""", text):
        if is_key_name(name) and not _WORDS.fullmatch(value):
            _keep_variable(name, value)
    _keep_random_words(text)


def _keep_variable(name: str, value: str) -> None:
    value = value.strip()
    if _URL.fullmatch(value):
        keep_url_secrets(value)
    if os.path.isabs(value) and os.path.exists(value):  # It says where a key is kept.
        return
    if is_key_name(name):
        keep_key(value.removeprefix("Bearer "))
    elif _SUSPECT_NAME.search(name) and not _WORDS.fullmatch(value):
        keep_secret(value, is_key=False)


def _keep_random_words(text: str) -> None:
    """Generated tokens give themselves away by a long stretch in which letters and digits alternate."""
    for word in re.findall(r"[\w-]{16,}", text):
        stretches = re.findall(r"[A-Za-z0-9]{12,}", word)
        if word.startswith("sk-") or any(len(re.findall(r"\d+", stretch)) > 1 for stretch in stretches):
            keep_secret(word, is_key=False)


def _keep_login(user: str, password: str) -> None:
    _keep_password(password or user)  # A token can stand in the user's place.
    for encoding in ("utf-8", "latin-1"):  # Basic authentication, as httpx and as requests write it.
        _keep_password(b64encode(f"{user}:{password}".encode(encoding, errors="replace")).decode().rstrip("="))


def _keep_password(value: str) -> None:
    """``keep_key`` for a value that is no placeholder, however short it is."""
    keep_key(value)
    if value and value not in _secrets:
        _short.update(_spellings(value))


def _register(value: str, *, is_key: bool) -> None:
    _secrets.update(_spellings(value))
    if is_key:
        _keys.update(_spellings(value))
    # A server may spell the odd characters in yet another way, but leaves what is between them.
    for stretch in re.findall(rf"[\w-]{{{_SHORTEST_PASSWORD},}}", value, re.ASCII):
        if re.search(r"\d", stretch) and re.search(r"[A-Za-z]", stretch):
            _secrets.add(stretch)


def _spellings(value: str) -> Iterator[str]:
    """The value as it is, in an address, in JSON and in a ``repr``."""
    data = value.encode(errors="replace")
    yield from (value, quote(data), quote(data, safe=""), quote_plus(data), repr(value)[1:-1])
    yield from (json.dumps(value)[1:-1], json.dumps(value)[1:-1].replace("/", r"\/"))


def redact(text: str) -> str:
    """Mask keys and suspects, for a record or the terminal."""
    return _replace(text, _secrets)


def redact_bytes(data: bytes) -> bytes:
    return redact(data.decode(errors="surrogateescape")).encode(errors="surrogateescape")


def redact_json(value: Any) -> Any:
    """Mask the texts in a record, and leave its field names and numbers readable."""
    if isinstance(value, Mapping):
        return {name: redact_json(inner) for name, inner in value.items()}
    if isinstance(value, list | tuple):
        return [redact_json(inner) for inner in value]
    return redact(value) if isinstance(value, str) else value


def redact_error(text: str) -> str:
    """Mask all three kinds, in what a server says about a request that it refuses."""
    text = redact(text)
    for secret in sorted(_short.copy(), key=len, reverse=True):
        text = re.sub(rf"(?<![A-Za-z0-9]){re.escape(secret)}(?![A-Za-z0-9])", MASK, text)
    return text


def hide_keys(text: str) -> str:
    """Mask only keys, in text that an agent or a judge works with."""
    return _replace(text, _keys)


def holds_key(data: bytes) -> bool:
    """Whether it has a key that is too long to be a placeholder, which honest text may have too."""
    return any(len(key) >= _SHORTEST_GENERATED and _encoded(key) in data for key in _keys.copy())


def assigns_key(text: str) -> bool:
    """Whether a line gives a generated value to a variable with a key's name. The value need not be known."""
    return bool(_ASSIGNED_KEY.search(text))


def _replace(text: str, secrets: set[str]) -> str:
    for secret in sorted(secrets.copy(), key=len, reverse=True):
        text = text.replace(secret, MASK)
    return text


def mask_answer(data: bytes) -> tuple[bytes, list[dict[str, Any]]]:
    """An answer's copy for storing, and a description of each masked value by which ``unmask_answer`` finds it."""
    present = {_encoded(secret): secret for secret in _secrets.copy() if _encoded(secret) in data}
    if not present:
        return data, []
    pattern = b"|".join(map(re.escape, sorted(present, key=len, reverse=True)))
    offsets: dict[bytes, list[int]] = {}
    shift = 0
    for found in re.finditer(pattern, data):
        offsets.setdefault(found[0], []).append(found.start() + shift)
        shift += len(MASK) - len(found[0])
    masked = [
        {"digest": _digest(value), "bytes": len(value), "is_key": present[value] in _keys, "offsets": places}
        for value, places in offsets.items()
    ]
    return re.sub(pattern, MASK.encode(), data), masked


def unmask_answer(data: bytes, masked: Sequence[Mapping[str, Any]]) -> bytes | None:
    """The answer as it was given, from the values that this process knows. None if it lacks a suspect.

    A key that it lacks stays masked: no task's right answer depends on a user's key.
    """
    values: dict[int, bytes] = {}
    for entry in masked:
        candidates = (text for text in (*_secrets, *os.environ.values()) if len(_encoded(text)) == entry["bytes"])
        value = next((text for text in candidates if _digest(_encoded(text)) == entry["digest"]), None)
        if value is not None:
            _register(value, is_key=entry["is_key"])
            values |= dict.fromkeys(entry["offsets"], _encoded(value))
        elif not entry["is_key"]:
            return None
    return re.sub(re.escape(MASK.encode()), lambda found: values.get(found.start(), found[0]), data) if values else data


def _encoded(text: str) -> bytes:
    return text.encode(errors="surrogatepass")


@cache
def _digest(value: bytes) -> str:
    """Slow on purpose, because it is stored and the value may be a password that can be guessed."""
    return hashlib.pbkdf2_hmac("sha256", value, b"pytest-dsbench", 600_000).hex()[:16]
