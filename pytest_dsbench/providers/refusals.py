"""Tells from a server's error what to do about it. Servers agree on little but the words that they use."""

import re
import time
from collections.abc import Collection, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime
from enum import Enum, auto

from pytest_dsbench.util.text import one_line

LONGEST_WAIT = 900
"""Seconds. A server that asks for more has run out of quota."""


class Kind(Enum):
    PASSING = auto()
    UNREACHABLE = auto()
    SILENT = auto()
    RATE = auto()
    KEY = auto()
    QUOTA = auto()
    MODEL = auto()
    CONTEXT = auto()
    OUTPUT = auto()
    """The reply reached its limit, and this server makes an error of that."""
    CALL = auto()
    """The model wrote a malformed tool call, and this server makes an error of that."""
    REQUEST = auto()


def _words(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_CONTEXT = _words(
    r"context[ _](length|window|size|limit)",
    r"(prompt|input)( is)? too long",
    r"max(imum)?[ _](model|prompt|sequence)[ _]len",
    r"input token count.{0,40}exceeds",
    r"input tokens exceed",
    r"exceeds the maximum allowed input length",
    r"`inputs` tokens \+ `max_new_tokens`",
)
_SURELY_CONTEXT = _words(r"maximum context length|context length is only|exceeds the (available )?context")
_QUOTA = _words(
    r"insufficient[ _](quota|credit|balance|funds)",
    r"spend_limit|reached your (specified )?(workspace )?API usage limits",
    r"quota.{0,20}exhausted|exhausted (\w+ )?quota",
    r"billing_|hard limit|credit balance|budget (has been )?exceeded",
)
_KEY = _words(r"(invalid|incorrect)[ _]api[ _]key", r"api[ _]key.{0,10}(not valid|invalid|expired)")
_MODEL = _words(
    r"model_not_found|DeploymentNotFound",
    r"(unknown|invalid|no such|not a valid) model",
    r"model\b.{0,120}(not found|not exist)",
)
_FILTER = _words(r"content[ _](filter|policy|management)|flagged|moderation")
_RANGE = _words(r"too (large|big|high|small|low)|at (most|least)|(less|greater) than|between|m(ax|in)imum|[<>]=")
_UNSUPPORTED = _words(
    r"not support|n't support|unsupported|not enabled|only supported|not a multimodal",
    r"no endpoints found that support|unknown variant",
)
_BAD_IMAGE = _words(r"unsupported image|format|mime|media.type|size|too large|dimension")
_STATUSES = {
    "overloaded_error": 529,
    "server_is_overloaded": 503,
    "rate_limit_error": 429,
    "rate_limit_exceeded": 429,
    "context_length_exceeded": 400,
    "invalid_prompt": 400,
}
"""Of the errors that come inside a stream."""


class Refusal(Exception):
    """One request that brought no reply."""

    def __init__(
        self, kind: Kind, text: str, *, parameter: str = "", wait: float | None = None, status: int = 0
    ) -> None:
        super().__init__(text)
        self.kind, self.parameter, self.wait, self.status = kind, parameter, wait, status
        self.body: object = None
        """The server's own words, for a program behind the bridge."""

    @property
    def is_overload(self) -> bool:
        """Whether fewer requests at once would help."""
        return self.kind is Kind.RATE or (self.kind is Kind.PASSING and self.status in (503, 529))

    def blames(self, sent: Collection[str]) -> str | None:
        """Which of these parameters the server does not take. A value out of range is the user's to mend."""
        text = str(self)
        if self.kind is not Kind.REQUEST or _FILTER.search(text) or (_RANGE.search(text) and not self.lacks("")):
            return None
        if self.parameter in sent:
            return self.parameter
        places = {name: found.start() for name in sent if (found := re.search(rf"\b{name}\b", text))}
        return min(places, key=places.__getitem__, default=None)

    def lacks_vision(self) -> bool:
        """As against a complaint about one image."""
        return self.lacks("image|multimodal|vision") and not _BAD_IMAGE.search(str(self))

    def lacks(self, feature: str) -> bool:
        """Whether the server says that it does not support what this pattern names."""
        return bool(_UNSUPPORTED.search(str(self)) and re.search(feature, str(self), re.IGNORECASE))


def refusal(status: int, body: object, headers: Mapping[str, str]) -> Refusal:
    error = body[0] if isinstance(body, list) and body else body
    while isinstance(error, dict) and isinstance(error.get("error"), dict):
        error = error["error"]
    fields = error if isinstance(error, dict) else {}
    message = one_line(str(fields.get("message") or fields.get("error") or fields.get("detail") or error or ""), 600)
    code = fields.get("code")
    if status == 200:  # A gateway that has begun to answer can only put the status in the body.
        status = code if isinstance(code, int) and code >= 400 else _STATUSES.get(str(code or fields.get("type")), 502)
    details = str(fields.get("details") or "")  # Gemini's wait and the name of its quota, and Anthropic's code.
    wait = _wait(headers, f"{message} {details}")
    kind = _kind(status, f"{code} {fields.get('type')} {message} {details}", wait)
    text = f"HTTP {status}: {message}".rstrip(": ")
    found = Refusal(kind, text, parameter=str(fields.get("param")), wait=wait, status=status)
    found.body = body
    return found


def _kind(status: int, text: str, wait: float | None) -> Kind:
    # Some servers call a limit for each minute a quota, but then they say when to come back.
    if status == 402 or "insufficient_quota" in text or (_QUOTA.search(text) and wait is None):
        return Kind.QUOTA
    # Gemini asks for a wait of seconds even when it is the day's quota that is used up.
    if (wait is not None and wait > LONGEST_WAIT) or (status == 429 and "PerDay" in text):
        return Kind.QUOTA
    if status == 429:
        return Kind.REQUEST if "request too large" in text.lower() else Kind.RATE
    if "tool_use_failed" in text:
        return Kind.CALL
    if status < 500 and _FILTER.search(text):
        return Kind.REQUEST
    if "exceeded your current quota" in text:
        return Kind.QUOTA
    if status in (401, 403, 407) or _KEY.search(text):
        return Kind.KEY
    # A 5xx may speak of the context when memory ran out, or when other requests have filled a shared cache.
    if (_CONTEXT if status < 500 else _SURELY_CONTEXT).search(text):
        return Kind.CONTEXT
    if "output limit was reached" in text:
        return Kind.OUTPUT
    if status >= 500 or status in (408, 409, 425):
        return Kind.PASSING
    return Kind.MODEL if status in (404, 405) or _MODEL.search(text) else Kind.REQUEST


def _wait(headers: Mapping[str, str], message: str) -> float | None:
    for name, unit in (("retry-after-ms", 0.001), ("retry-after", 1)):
        if re.fullmatch(r"\d+(\.\d+)?", value := headers.get(name, "").strip(), re.ASCII):
            return float(value) * unit
    with suppress(ValueError, OverflowError):
        return max(0.0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    asked = r"(?:(?:retry|try again) (?:in|after) |retryDelay': ')(\d+(?:\.\d+)?) ?(ms|s)"
    found = re.search(asked, message, re.IGNORECASE | re.ASCII)
    return float(found[1]) * (0.001 if found[2].lower() == "ms" else 1) if found else None
