"""``Rollouts`` on a server."""

import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from pytest_dsbench.core.errors import Outage
from pytest_dsbench.engine.client import Client
from pytest_dsbench.engine.rollouts import Json
from pytest_dsbench.util.threads import background

_TASKS_A_REQUEST = 256
_BRIEF_SECONDS = 10
"""For a request that only tells the server something."""


class RemoteRollouts:
    """Tells the server which rollouts are still wanted, since a trainer may think for minutes between calls."""

    def __init__(self, client: Client, suite: str, tests: str | None) -> None:
        self._client, self._common = client, {"suite": suite, "tests": tests}
        self._keys: set[str] = set()
        self._is_pinging = False
        self._lock = threading.RLock()

    def tools(self) -> list[Json]:
        return list(self._ask("tools"))

    def describe(self, names: Sequence[str]) -> list[Json]:
        starts = range(0, len(names), _TASKS_A_REQUEST)
        return [task for at in starts for task in self._ask("describe", tasks=names[at : at + _TASKS_A_REQUEST])]

    def open(self, name: str) -> Json:
        opened: Json = self._ask("open", task=name)
        with self._lock:
            self._keys.add(opened["key"])
            if not self._is_pinging:
                background(lambda: self._ping(opened["idle_timeout"] / 4))
                self._is_pinging = True
        return opened

    def call(self, key: str, tool: str, arguments: Mapping[str, object]) -> str:
        return str(self._ask("call", key=key, tool=tool, arguments=arguments))

    def finish(self, key: str) -> float:
        try:
            return float(self._ask("finish", key=key))
        finally:
            self._keys.discard(key)

    def drop(self, key: str) -> None:
        if key in self._keys:
            self._keys.discard(key)
            self._tell("drop", [key])

    def close(self) -> None:
        keys, self._keys = self._keys, set()
        if keys:
            self._tell("drop", list(keys))

    def _ping(self, pause: float) -> None:
        while True:
            time.sleep(pause)
            with self._lock:
                keys = list(self._keys)
                if not keys:
                    self._is_pinging = False
                    return
            self._tell("ping", keys)

    def _ask(self, action: str, **body: object) -> Any:
        return self._client.post("rollouts", {**self._common, "action": action, **body}, "result")

    def _tell(self, action: str, keys: Sequence[str]) -> None:
        with suppress(Outage):  # The server ends what it does not hear of, and the next call finds that out.
            self._client.post("rollouts", {**self._common, "action": action, "keys": keys}, "result", _BRIEF_SECONDS)
