"""The replies that a program has had, for when it has to start again on another node.

Its requests then differ in ids and times. So a reply is found by its place in the conversation and by the words
of the tool results. Once a command says something else, the old replies no longer fit and the model is asked.
"""

import json
import re
from contextlib import suppress
from dataclasses import dataclass

from pytest_dsbench.providers.dialects import MALFORMED, Json, Reply
from pytest_dsbench.providers.endpoint import Route

_EXIT_CODE = re.compile(r"(?:exit|return)[a-z_ ]{0,12}code\W{0,4}(\d+)", re.IGNORECASE)


@dataclass(frozen=True)
class Request:
    """What is kept of one."""

    place: tuple[object, ...]
    last_message: int
    """A hash. It tells apart a program's subagents, whose conversations can be equally far."""

    @classmethod
    def of(cls, route: Route, body: Json) -> "Request":
        lists = (body.get(name) for name in ("messages", "input", "contents"))
        messages = next((found for found in lists if isinstance(found, list)), [])
        place: list[object] = [type(route.dialect), route.streams or bool(body.get("stream")), bool(body.get("tools"))]
        with suppress(*MALFORMED):
            place += [len(messages), *(_wording(result.text) for result in route.dialect.results(body))]
        return cls(tuple(place), hash(json.dumps(messages[-1:])))


def _wording(text: str) -> int:
    """A hash of its words, without ids and without numbers other than exit codes."""
    return hash((*filter(str.isalpha, re.findall(r"\w+", text)), *_EXIT_CODE.findall(text)))


class PaidReplies:
    def __init__(self) -> None:
        self._all: list[tuple[Request, Reply]] = []
        self._unused: list[tuple[Request, Reply]] = []

    @property
    def unused(self) -> int:
        """How many the program has not asked for since it last started."""
        return len(self._unused)

    def add(self, request: Request, reply: Reply) -> None:
        self._all.append((request, reply))

    def rewind(self) -> None:
        self._unused = list(self._all)

    def take(self, request: Request) -> Reply | None:
        fitting = [index for index, (other, _) in enumerate(self._unused) if other.place == request.place]
        same = [index for index in fitting if self._unused[index][0] == request]
        return self._unused.pop((same or fitting)[0])[1] if fitting else None
