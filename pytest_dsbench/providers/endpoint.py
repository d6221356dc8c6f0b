"""Where a model is served, and one request to it. Each provider's module has a subclass."""

import json
import os
import re
import socket
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import ClassVar
from urllib.parse import parse_qsl, urlsplit

from requests import Response, Session
from requests.adapters import HTTPAdapter
from urllib3.connection import HTTPConnection

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.settings import MOST_IN_FLIGHT
from pytest_dsbench.providers.config import ModelConfig, expanded
from pytest_dsbench.providers.dialects import Dialect, Json
from pytest_dsbench.providers.errors import classify
from pytest_dsbench.providers.streams import Chunks, Patience, receive
from pytest_dsbench.util.secrets import keep_body_secrets, keep_field, keep_key, keep_secrets_in, keep_url_secrets
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import once

CONNECT_SECONDS = 15
_SURROGATE = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Access:
    url: str
    query: dict[str, str] = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    key: str = field(repr=False)


@dataclass(frozen=True)
class Route:
    """One kind of model request."""

    dialect: Dialect
    path: str
    """Below the server's address."""
    model: str | None = None
    """If the path names it, and not the body."""
    streams: bool = False
    """If the path says so, and not the body."""
    usage_on_demand: bool = False
    """Whether a stream tells its usage only when asked to."""


class Endpoint(ABC):
    url_variable: ClassVar[str]
    key_variables: ClassVar[tuple[str, ...]]
    hosted: ClassVar[str]
    """The provider's own address."""
    tail: ClassVar[str]
    """A pattern for what users paste after an address."""
    models_path: ClassVar[str] = "/models"
    header_variables: ClassVar[Mapping[str, str]] = {}
    """The headers that the provider's SDKs fill from variables. The one without a name takes lines of any."""
    own_domains: ClassVar[tuple[str, ...]] = ()
    """Further domains under which every host is the provider's."""

    def __init__(self, config: ModelConfig) -> None:
        self._config = config
        known = (name for name in self.key_variables if os.environ.get(name, "").strip())
        self.key_variable = config.api_key_env or next(known, self.key_variables[0])
        key = os.environ.get(self.key_variable, "").strip()
        chosen = config.base_url or os.environ.get(self.url_variable, "").strip()
        self._url = (chosen or self.hosted).strip()
        self._is_own = not config.base_url or self._is_providers(self._url)
        """Whether the server may have what the provider's variables hold."""
        self._sends_key = self._is_own or bool(config.api_key_env)
        self._key = key if self._sends_key else ""
        self._needs_key = bool(config.api_key_env) or not chosen or (self._is_own and not self.hosted)
        keep_key(key)
        keep_url_secrets(self._url)
        keep_body_secrets(config.extra_body)
        if not key:  # The key itself may have been written in place of its variable's name.
            keep_secrets_in(self.key_variable)
        for name, value in config.headers.items():
            with suppress(SettingsError):  # `access` reports a variable that is not set.
                keep_field(name, expanded({name: value})[name])

    @property
    @abstractmethod
    def own_route(self) -> Route:
        """Of the requests that this package writes itself."""

    @abstractmethod
    def route(self, path: str) -> Route | None:
        """For the path that a program asks the bridge for, if that is a model request."""

    @abstractmethod
    def variables(self, root: str, key: str) -> dict[str, str]:
        """What leads the provider's SDKs to a bridge at ``root``. The first is the address."""

    @abstractmethod
    def _signed(self, access: Access, route: Route) -> Access:
        """The whole address of a request, with the key among the headers."""

    def models(self) -> list[str]:
        """What the server says that it has, if it will say."""
        with suppress(Exception):
            listing = replace(self.own_route, path=self.models_path)
            with _send("GET", self._signed(self.access, listing), {}, None, 5) as response:
                return [one_line(model["id"]) for model in response.json()["data"]]
        return []

    @property
    def name(self) -> str:
        """The address, without the parts that may hold a password."""
        return re.sub(r"(?<=//)[^/]*@|[?#].*", "", self._url).rstrip("/")

    @property
    def key_advice(self) -> str:
        """What to do when the server refuses a request for its key."""
        if self._sends_key:
            return f"Check the key in {self.key_variable}."
        return (
            f"The key in {self.key_variable} was not sent, because base_url names another server. To send a key, "
            f"name its variable in the agent file, as in `api_key_env: {self.key_variable}`."
        )

    @cached_property
    def access(self) -> Access:
        """Raises if the address or the key cannot be right."""
        url, query = self._address()
        if self._needs_key and not self._key:
            raise SettingsError(
                f"{self._config.model} needs a key in {self.key_variable}, which is not set.", fatal=True
            )
        given = self._headers_of_environment() | expanded(self._config.headers)
        headers = {name.strip().lower(): value.strip() for name, value in given.items()}
        if not all(text.isascii() and text.isprintable() for text in (self._key, *headers, *headers.values())):
            raise SettingsError(f"{self.key_variable} or a header has a character that HTTP forbids.", fatal=True)
        return Access(url, query, headers, self._key or "none")

    def post(self, route: Route, headers: Mapping[str, str], body: bytes, data: bytearray, patience: Patience) -> None:
        """Put the server's answer into ``data`` as it comes, or raise a ``RequestError``."""
        access = self._signed(self.access, route)

        def request() -> Chunks:
            with _send("POST", access, headers, body, patience.seconds * patience.rounds) as response:
                if response.status_code != 200:
                    raise classify(response.status_code, _json_or_text(response.text), response.headers)
                yield from iter(partial(response.raw.read1, 1 << 16, decode_content=True), b"")

        receive(request, data, patience, self._config.stall_timeout)

    def _headers_of_environment(self) -> dict[str, str]:
        variables = self.header_variables if self._is_own else {}
        headers = {name: os.environ[variable] for name, variable in variables.items() if os.environ.get(variable)}
        lines = (line.partition(":") for line in headers.pop("", "").splitlines())
        return headers | {name: value for name, colon, value in lines if colon}

    def _is_providers(self, url: str) -> bool:
        """Whether ``url`` is on the provider's own API, or on the server that the provider's variable names."""
        with suppress(ValueError):
            scheme, host, port = _origin(url)
            domains = filter(None, (urlsplit(self.hosted).hostname, *self.own_domains))
            if scheme == "https" and any(f".{host}".endswith(f".{domain}") for domain in domains):
                return True
            return (scheme, host, port) == _origin(os.environ.get(self.url_variable, "").strip())
        return False

    def _address(self) -> tuple[str, dict[str, str]]:
        source = "base_url" if self._config.base_url else self.url_variable
        if not self._url:
            raise SettingsError(f"An Azure model needs base_url, or the variable {source}.", fatal=True)
        with suppress(ValueError):
            parts = urlsplit(self._url)
            if parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and " " not in self._url:
                path = re.sub(f"({self.tail})$", "", parts.path.rstrip("/"))
                return f"{parts.scheme}://{parts.netloc}{path}", dict(parse_qsl(parts.query))
        # In an address that does not parse, all before the last @ may be a password.
        shown = re.sub(r"(?s)^(\w+://)?.*@|[?#].*", r"\1", self._url)
        raise SettingsError(f"{source} must be an address such as http://localhost:8000/v1, not {shown}.", fatal=True)


def _origin(url: str) -> tuple[str, str | None, int]:
    parts = urlsplit(url)
    return parts.scheme, parts.hostname, parts.port or (443 if parts.scheme == "https" else 80)


def _json_or_text(text: str) -> object:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return text


def encode(body: Json) -> bytes:
    """Without lone surrogates, which a model can write and UTF-8 cannot carry back."""
    return _SURROGATE.sub("\ufffd", json.dumps(body, ensure_ascii=False)).encode()


def _send(method: str, access: Access, headers: Mapping[str, str], body: bytes | None, seconds: float) -> Response:
    # A session of its own, because threads cannot share cookies. Closing it would close the shared connections.
    session = Session()
    for scheme in ("http://", "https://"):
        session.mount(scheme, _connections())
    return session.request(
        method,
        access.url,
        params=access.query,
        headers={"content-type": "application/json", "user-agent": "pytest-dsbench", **headers, **access.headers},
        data=body,
        auth=None if "@" in access.url else lambda unchanged: unchanged,  # Not from ~/.netrc.
        timeout=(min(seconds, CONNECT_SECONDS), seconds),
        stream=True,
        allow_redirects=False,  # The key would follow.
        verify=os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR") or True,
    )


@once
def _connections() -> HTTPAdapter:
    """With TCP's keep-alive, because routers forget a connection that is idle while an episode's command runs."""
    options = [*HTTPConnection.default_socket_options, (socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    if hasattr(socket, "TCP_KEEPIDLE"):
        options.append((socket.IPPROTO_TCP, socket.TCP_KEEPIDLE, 60))
    adapter = HTTPAdapter()
    adapter.init_poolmanager(10, MOST_IN_FLIGHT, socket_options=options)
    return adapter
