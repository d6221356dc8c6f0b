"""Tells one Python function from another, so that a run that one began is not finished by the other."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from enum import Enum
from functools import partial
from hashlib import sha256
from pathlib import Path, PurePath

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.agent import Agent

_DEEPEST = 6


def describe_function(agent: Agent) -> LoadedAgent:
    """As an agent file is, a function is known by the content of its file; and by the values that it is bound to."""
    named: object = agent
    while isinstance(named, partial):
        named = named.func
    kind = named if hasattr(named, "__qualname__") else type(named)
    name = str(getattr(kind, "__qualname__", ""))
    digest = sha256(b"".join(_parts(agent, 0, with_lists=False))).hexdigest()[:12]
    return LoadedAgent(agent, name.rpartition(".")[2].strip("<>"), f"{name}@{digest}")


def _parts(value: object, depth: int, *, with_lists: bool) -> Iterator[bytes]:
    """All of a value that is the same in every process.

    A list in a closure or an attribute is mostly a log that the agent appends to, so lists count only in arguments.
    """
    inner: list[object] = []
    if value is None or isinstance(value, str | bytes | int | float | PurePath | Enum):
        yield ascii(value).encode()
    elif isinstance(value, partial):
        inner, with_lists = [value.func, value.args, value.keywords], True
    elif isinstance(value, tuple) or (isinstance(value, list) and with_lists):
        inner = list(value)
    elif type(value) is dict:
        inner = list(value.items())
    elif inspect.ismethod(value):
        inner = [value.__func__, value.__self__]
    elif inspect.isfunction(value):
        yield _source(value)
        if depth or "<" in value.__qualname__:  # Lambdas and inner functions share their names.
            yield ascii((value.__qualname__, value.__code__.co_firstlineno, value.__code__.co_names)).encode()
            inner.append(value.__code__.co_consts)
        inner += [*(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).items()]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # It is not bound yet.
                inner.append(cell.cell_contents)
    elif not (inspect.ismodule(value) or inspect.isclass(value)):
        if callable(value):
            yield _source(type(value))
        inner = [item for item in getattr(value, "__dict__", {}).items() if depth < 2 or not item[0].startswith("_")]
    for part in inner if depth < _DEEPEST else ():
        yield from _parts(part, depth + 1, with_lists=with_lists)


def _source(function: object) -> bytes:
    with suppress(OSError, TypeError):
        return Path(inspect.getfile(function)).read_bytes()  # type: ignore[arg-type]
    return b""
