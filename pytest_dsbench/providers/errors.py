"""Tells from a server's error what to do about it, by the words in ``known_errors.toml`` and else by its status."""

import re
import time
import tomllib
from collections.abc import Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import StrEnum, auto
from functools import cache
from pathlib import Path
from typing import Any

from pytest_dsbench.core.records import Usage
from pytest_dsbench.util.secrets import redact_error
from pytest_dsbench.util.text import one_line

LONGEST_WAIT = 900
"""Seconds. A server that asks for more has run out of quota."""


class Kind(StrEnum):
    TRANSIENT = auto()
    UNREACHABLE = auto()
    SILENT = auto()
    RATE = auto()
    KEY = auto()
    QUOTA = auto()
    MODEL = auto()
    NOT_FOUND = auto()
    """A 404 that may be about the address, the model or a part of the request."""
    CONTEXT = auto()
    OVERSIZED = auto()
    """Too large for the account or the server, which says nothing about the model."""
    FILTER = auto()
    OUTPUT = auto()
    """The reply reached its limit, and this server makes an error of that."""
    CALL = auto()
    """The model wrote a malformed tool call, and this server makes an error of that."""
    UNSUPPORTED = auto()
    REQUEST = auto()
    """Refused, for a reason that is not known."""


_STATUS_IN_STREAM = {
    "overloaded_error": 529,
    "server_is_overloaded": 503,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
    "invalid_request_error": 400,
    "content_filter": 400,
}
_SECONDS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}
_DURATION = r"(\d+(?:\.\d+)?) ?(ms|s|m|h)"


class RequestError(Exception):
    """One request that brought no reply."""

    def __init__(
        self, kind: Kind, text: str, *, parameter: str = "", wait: float | None = None, status: int = 0
    ) -> None:
        super().__init__(redact_error(text))
        self.kind, self.parameter, self.wait, self.status = kind, parameter, wait, status
        self.body: object = None
        """The server's own words, for a program behind the bridge."""
        self.billed: Usage | None = None
        """What it has cost all the same."""
        self.is_estimate = False
        self.tries = 1
        self.advice = ""

    @property
    def is_overload(self) -> bool:
        """Whether fewer requests at once would help."""
        return self.kind is Kind.RATE or (self.kind is Kind.TRANSIENT and self.status in (503, 529))


@cache
def known() -> dict[str, list[dict[str, Any]]]:
    return tomllib.loads(Path(__file__).with_name("known_errors.toml").read_text(encoding="utf-8"))


def finish_reason(said: str) -> str | None:
    """Our word for a server's own, if it has one."""
    return next((row["means"] for row in known()["finish_reasons"] if re.search(row["pattern"], said, re.I)), None)


def classify(status: int, body: object, headers: Mapping[str, str]) -> RequestError:
    error = body[0] if isinstance(body, list) and body else body
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    fields = error if isinstance(error, dict) else {}
    message = str(fields.get("message") or fields.get("error") or fields.get("detail") or error or "")
    if isinstance(fields.get("metadata"), dict):  # OpenRouter's own message only says that its provider failed.
        message = f"{message} {fields['metadata'].get('raw') or ''}"
    message, code = one_line(message, 600), fields.get("code")
    if status == 200:  # A gateway that has begun to answer can only put the status in the body.
        named = _STATUS_IN_STREAM.get(str(code)) or _STATUS_IN_STREAM.get(str(fields.get("type")), 502)
        status = int(str(code)) if re.fullmatch("[45][0-9]{2}", str(code)) else named
    details = str(fields.get("details") or "")  # Gemini's wait and the name of its quota, and Anthropic's code.
    wait = _wait(headers, f"{message} {details}")
    kind = _kind(status, f"{code} {fields.get('type')} {message} {details}", wait)
    text = f"HTTP {status}: {message}".rstrip(": ")
    found = RequestError(kind, text, parameter=str(fields.get("param")), wait=wait, status=status)
    found.body = body
    return found


def _kind(status: int, text: str, wait: float | None) -> Kind:
    if wait is not None and wait > LONGEST_WAIT:
        return Kind.QUOTA
    if status == 402:  # OpenRouter names a wait when it is only the requests in flight that have used the budget.
        return Kind.QUOTA if wait is None else Kind.RATE
    for row in known()["errors"]:
        holds = re.fullmatch(row.get("statuses", "4(?!29).."), str(status)) and (wait is None or "no_wait" not in row)
        if holds and re.search(row["pattern"], text, re.IGNORECASE):
            return Kind(row["kind"])
    if status >= 500 or status in (408, 409, 425):
        return Kind.TRANSIENT
    by_status = {401: Kind.KEY, 403: Kind.KEY, 407: Kind.KEY, 404: Kind.NOT_FOUND, 405: Kind.NOT_FOUND}
    return (by_status | {413: Kind.OVERSIZED}).get(status, Kind.REQUEST)


def _wait(headers: Mapping[str, str], message: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        value = headers.get(name, "").strip()
        if re.fullmatch(r"\d+(\.\d+)?", value, re.ASCII):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    asked = rf"(?:(?:retry|try again) (?:in|after) |retrydelay['\"]: ['\"])((?:{_DURATION})+)"
    found = re.search(asked, message.lower(), re.ASCII)
    return sum(float(number) * _SECONDS[unit] for number, unit in re.findall(_DURATION, found[1])) if found else None
