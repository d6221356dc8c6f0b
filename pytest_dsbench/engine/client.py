"""A client for the plain JSON routes of ``dsbench serve``."""

import json
import os
from collections.abc import Mapping
from typing import Any

from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.util.text import one_line

_CONNECT_SECONDS, _REPLY_SECONDS = 10, 3600


class Client:
    def __init__(self, url: str, token: str | None) -> None:
        if not url.lower().startswith(("http://", "https://")):
            raise SettingsError(f"{url} is neither a Bench nor a URL, such as http://127.0.0.1:8080.")
        self.url = url.rstrip("/")
        self._token = (os.environ.get("DSBENCH_TOKEN", "") if token is None else token).strip()

    def post(self, route: str, body: Mapping[str, object], key: str, seconds: float = _REPLY_SECONDS) -> Any:
        """The ``key`` of the reply. A refusal is a ``SettingsError``, and what may pass is a plain ``Outage``."""
        import requests

        url, headers = f"{self.url}/{route}", {"X-API-Key": self._token, "Content-Type": "application/json"}
        # Whatever a policy writes as an argument must arrive, or it could escape its penalty. requests refuses a NaN.
        data = json.dumps(body, default=repr, skipkeys=True)
        try:
            reply = requests.post(url, data, headers=headers, timeout=(_CONNECT_SECONDS, seconds))
            if not reply.ok:
                passing = reply.status_code >= 500 or reply.status_code in (408, 429)
                raise (Outage if passing else SettingsError)(f"{url}: {reply.status_code} {one_line(reply.text)}")
            return reply.json()[key]
        except (requests.RequestException, ValueError, LookupError, TypeError) as problem:
            raise Outage(f"{url}: {one_line(repr(problem))}") from None
