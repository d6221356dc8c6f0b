"""Say what works on this machine, and how to fix the rest."""

import logging
import platform
import shutil
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import closing
from dataclasses import replace
from functools import partial

from pytest_dsbench.cli.commands import add_settings, say, settings_in
from pytest_dsbench.core.errors import BrokenEnvironment, Outage
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.settings import Settings, cache_dir
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.sandbox.backends import BACKENDS, backend_names
from pytest_dsbench.sandbox.cluster.backend import Ray
from pytest_dsbench.sandbox.environment import layer_state

_ROOM_GB = 10


def configure(parser: ArgumentParser) -> None:
    add_settings(parser, "data", "sandbox", "image")


def run(arguments: Namespace) -> int:
    """Fails if a run with these settings could not start."""
    settings = Settings.parse(settings_in(arguments))
    say(f"Python {platform.python_version()} on {platform.system()} {platform.release()}, {platform.machine()}")
    _line("cache", _cache)
    names = backend_names(settings)
    working = [name for name in names if _line(f"sandbox {name}", partial(_sandbox, replace(settings, sandbox=name)))]
    say(f"\nRuns will use {working[0]}.\n" if working else "\nNo sandbox works, so no code can be graded.\n")
    has_data = _line("data", partial(_data, settings))
    if working and working[0] not in ("docker", "ray"):
        for layer in dict.fromkeys(layer for suite in SUITES.values() for layer in suite.layers):
            say(f"     environment {layer.name}: {layer_state(layer)}")
    return 0 if working and has_data else 1


def _line(subject: str, probe: Callable[[], str]) -> bool:
    try:
        say(f"ok   {subject}: {probe()}")
    except Outage as problem:
        say(f"NO   {subject}: {problem}")
        return False
    return True


def _cache() -> str:
    existing = next(path for path in (cache_dir(), *cache_dir().parents) if path.exists())
    free = shutil.disk_usage(existing).free >> 30
    if free < _ROOM_GB:
        raise BrokenEnvironment(
            f"{cache_dir()} has {free} GB free, and all environments may need {_ROOM_GB}. "
            "Make room, or set DSBENCH_CACHE."
        )
    return f"{cache_dir()}, {free} GB free"


def _sandbox(settings: Settings) -> str:
    logging.getLogger(Ray.__module__).disabled = True  # It would name each unfit node a second time.
    backend = BACKENDS[settings.sandbox](settings)
    backend.check()
    if isinstance(backend, Ray):
        with closing(backend):
            return _nodes(backend)
    return "works"


def _nodes(cluster: Ray) -> str:
    nodes = sorted(cluster.nodes.checked(), key=lambda node: node.name)
    for node in nodes:
        if node.problem:
            say(f"NO   node {node.name}: {node.problem}")
        else:
            say(f"ok   node {node.name}: {node.isolation}, {node.machine.cpus} CPUs, {node.machine.memory_mb:,} MB")
    return f"works on {len(cluster.nodes.usable())} of {len(nodes)} nodes"


def _data(settings: Settings) -> str:
    with Engine(**settings.to_json()) as engine:
        counts = ", ".join(f"{len(suite.tasks())} {name}" for name, suite in engine.suites.items())
    return f"{counts} tasks in {settings.data or 'the cache, which is filled on first use or by `dsbench fetch`'}"
