"""Where a model is served, and one request to it through the ``openai`` SDK."""

import json
import os
import re
import threading
import time
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any
from urllib.parse import parse_qsl, urlsplit

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.providers.config import ModelConfig, expanded
from pytest_dsbench.providers.dialects import Json
from pytest_dsbench.providers.refusals import Kind, Refusal, refusal
from pytest_dsbench.util.text import keep_secret, one_line

if TYPE_CHECKING:
    from openai import OpenAI

MAX_REPLY_BYTES = 64 << 20
_CONNECT_SECONDS = 15
_DEFAULTS = {
    "openai": ("OPENAI_BASE_URL", "OPENAI_API_KEY", "https://api.openai.com/v1"),
    "azure": ("AZURE_OPENAI_ENDPOINT", "AZURE_OPENAI_API_KEY", ""),
}
_SURROGATE = re.compile("[\ud800-\udfff]")


class Endpoint:
    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        self._url_variable, key_variable, hosted = _DEFAULTS[config.provider]
        self.key_variable = config.api_key_env or key_variable
        self._key = os.environ.get(self.key_variable, "").strip()
        own = config.base_url or os.environ.get(self._url_variable, "").strip()
        self._needs_key = bool(config.api_key_env) or not own or config.provider == "azure"
        self._url = (own or hosted).strip()
        self._loading = threading.Lock()
        keep_secret(self._key)

    @property
    def name(self) -> str:
        """The address, without the parts that may hold a password."""
        return re.sub(r"(?<=//)[^/]*@|\?.*", "", self._url).rstrip("/")

    @cached_property
    def client(self) -> "OpenAI":
        """Raises if the address or the key cannot be right."""
        url, query = self._address()
        if self._needs_key and not self._key:
            raise SettingsError(
                f"{self._config.model} needs a key in {self.key_variable}, which is not set.", fatal=True
            )
        headers = {name: value.strip() for name, value in expanded(self._config.headers).items()}
        if not all(text.isascii() and text.isprintable() for text in (self._key, *headers, *headers.values())):
            raise SettingsError(f"{self.key_variable} or a header has a character that HTTP forbids.", fatal=True)

        import openai

        options: Json = {"api_key": self._key or "none", "max_retries": 0}
        options |= {"default_headers": headers, "default_query": query}
        if self._config.provider == "azure":
            root = re.sub(r"/openai(/v1)?$", "", url)
            if version := self._config.api_version or os.environ.get("OPENAI_API_VERSION"):
                return openai.AzureOpenAI(base_url=f"{root}/openai", api_version=version, **options)
            url = f"{root}/openai/v1"
        return openai.OpenAI(base_url=url, **options)

    def load(self) -> "OpenAI":
        """The SDK takes seconds to load, and threads that import its parts at once can deadlock."""
        with self._loading:
            self.client.responses if self._config.api == "responses" else self.client.chat.completions  # noqa: B018
            return self.client

    def post(self, body: Json, seconds: float) -> Json:
        """The server's answer, or a ``Refusal``."""
        import openai

        client, deadline = self.load(), time.monotonic() + seconds
        silent = Refusal(Kind.SILENT, f"no reply within {seconds:g} seconds")
        # The body goes in whole, because the SDK would walk every message's types again on each turn.
        options: Json = {"model": body["model"], "extra_body": _encodable(body)}
        options["timeout"] = openai.Timeout(seconds, connect=min(seconds, _CONNECT_SECONDS))
        request: Any
        if self._config.api == "responses":
            request = client.responses.with_streaming_response.create(**options)
        else:
            request = client.chat.completions.with_streaming_response.create(messages=[], **options)
        data = bytearray()
        try:
            with request as response:
                for chunk in response.iter_bytes():  # Gateways send blanks while they wait, which resets a timeout.
                    data += chunk
                    if time.monotonic() > deadline:
                        raise silent
                    if len(data) > MAX_REPLY_BYTES:
                        raise Refusal(Kind.REQUEST, f"the reply is larger than {MAX_REPLY_BYTES >> 20} MB")
        except openai.APIStatusError as error:
            raise refusal(error.status_code, error.body, error.response.headers) from None
        except Refusal:
            raise
        except Exception as error:  # While the body is read, errors are those of the SDK's HTTP library.
            cause = error.__cause__ or error
            if "Timeout" in type(cause).__name__ and "Connect" not in type(cause).__name__:
                raise silent from None
            raise Refusal(Kind.UNREACHABLE, f"the connection failed: {one_line(str(cause) or repr(cause))}") from None
        return _answer(bytes(data))

    def models(self) -> list[str]:
        """What the server says that it has, if it will say."""
        with suppress(Exception):
            return [one_line(model.id) for model in self.client.models.list(timeout=5).data]
        return []

    def _address(self) -> tuple[str, dict[str, str]]:
        source = "base_url" if self._config.base_url else self._url_variable
        if not self._url:
            raise SettingsError(f"An Azure model needs base_url, or the variable {source}.", fatal=True)
        with suppress(ValueError):
            parts = urlsplit(self._url)
            keep_secret(parts.password or "")
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in self._url:
                path = re.sub(r"/(chat/completions|responses)$", "", parts.path.rstrip("/"))
                return f"{parts.scheme}://{parts.netloc}{path}", dict(parse_qsl(parts.query))
        raise SettingsError(
            f"{source} must be an address such as http://localhost:8000/v1, not {self.name}.", fatal=True
        )


def _answer(data: bytes) -> Json:
    text = data.decode(errors="replace")
    try:
        body = json.loads(text)
    except (ValueError, RecursionError):
        body = None
    if not isinstance(body, dict):
        raise Refusal(Kind.PASSING, f"the answer is not a JSON object: {one_line(text, 100) or 'it is empty'}")
    choices = body.get("choices")
    for part in (body, *(choices[:1] if isinstance(choices, list) else ())):
        if isinstance(part, dict) and part.get("error"):
            raise refusal(200, part["error"], {})
    return body


def _encodable(value: Any) -> Any:
    """Without lone surrogates, which a model can write and UTF-8 cannot carry back."""
    if isinstance(value, dict):
        return {key: _encodable(inner) for key, inner in value.items()}
    if isinstance(value, list):
        return [_encodable(inner) for inner in value]
    return _SURROGATE.sub("\ufffd", value) if isinstance(value, str) and not value.isascii() else value
