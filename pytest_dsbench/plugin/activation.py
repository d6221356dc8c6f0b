"""Sets a pytest process up for a benchmark run."""

import os
from collections.abc import Mapping
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.settings import LATEST, Settings, option_name
from pytest_dsbench.engine.budget import JUDGE, Ticket
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.fingerprint import fingerprint
from pytest_dsbench.engine.resuming import check_same
from pytest_dsbench.engine.run import Run
from pytest_dsbench.plugin import fixtures, heap, other_plugins
from pytest_dsbench.plugin.background import BackgroundEpisodes
from pytest_dsbench.plugin.collection import Collection, take_benchmark_args
from pytest_dsbench.plugin.controller import Controller
from pytest_dsbench.plugin.interrupts import InterruptibleRunner, Interrupts
from pytest_dsbench.plugin.plan import FIXTURE_AGENT
from pytest_dsbench.plugin.protocol import PROTOCOL, ItemProtocol
from pytest_dsbench.plugin.remote import ControllerProxy
from pytest_dsbench.plugin.state import MAIN, SharedState, WorkerInfo
from pytest_dsbench.plugin.terminal import Terminal
from pytest_dsbench.plugin.workers import (
    Workers,
    WorkerStart,
    choose_distribution,
    controller_is_interrupted,
    spare_workers,
)
from pytest_dsbench.store.journal import refuse_used
from pytest_dsbench.util.secrets import redact


def activate(config: pytest.Config) -> None:
    interrupts = Interrupts(config)
    for name, suite in SUITES.items():
        for marker, meaning in {name: f"tasks of the {name} suite", **suite.markers}.items():
            config.addinivalue_line("markers", f"{marker}: {meaning}")
    if worker := getattr(config, "workerinput", None):
        state: Any = ControllerProxy(worker["dsbench"]["state"], interrupts.abandon_task)
        interrupts.is_for_whole_run = partial(controller_is_interrupted, worker["dsbench"]["signals"])
        try:
            plugins = _worker_plugins(config, worker["workerid"], worker["dsbench"], state, interrupts)
        except Outage as problem:
            # If this worker died, xdist would print a traceback and start another.
            state.add_worker(worker["workerid"], WorkerInfo(problem=redact(str(problem))))
            config.args = []
            return
    else:
        try:
            plugins = _controller_plugins(config, interrupts)
        except Outage as problem:
            raise pytest.UsageError(redact(str(problem))) from None
    for name, plugin in {**plugins, "fixtures": fixtures, "heap": heap, "other-plugins": other_plugins}.items():
        config.pluginmanager.register(plugin, f"dsbench-{name}")


def _controller_plugins(config: pytest.Config, interrupts: Interrupts) -> dict[str, object]:
    other_plugins.check_options(config)
    choose_distribution(config)
    engine, agent = _load(config, _given_settings(config))
    run = Run(engine)
    config.add_cleanup(run.unlock)
    run.resume(agent, config.invocation_params.dir)
    if resumed := run.resumed:
        # A fixture's identity can be compared only once the items are collected.
        then = resumed.info.fingerprint.get("agent.identity", "")
        is_fixture = then.startswith(FIXTURE_AGENT) and not resumed.info.first_run
        known = replace(agent, identity=then, original=None) if is_fixture else agent
        check_same(resumed, fingerprint(engine, known, resumed.info.suites))
    elif engine.settings.out and not config.option.collectonly:
        refuse_used(Path(engine.settings.out).expanduser())
    collection = Collection(engine, agent, take_benchmark_args(config), resumed.info.items if resumed else None)
    state, runner = SharedState(run, config.option.maxfail or 0), InterruptibleRunner(engine, run, interrupts)
    background = BackgroundEpisodes(config, runner, agent.declared, state, MAIN)
    controller = Controller(config, state, agent, collection, background, interrupts)
    controller.notes += spare_workers(config, agent)
    protocol = config.stash[PROTOCOL] = ItemProtocol(runner, agent, collection, state, MAIN, background)
    return {
        "background": background,
        "controller": controller,
        "workers": Workers(config, controller, interrupts),
        "terminal": Terminal(config, controller),
        "protocol": protocol,
        "collection": collection,
    }


def _worker_plugins(
    config: pytest.Config, name: str, handed: Mapping[str, Any], state: Any, interrupts: Interrupts
) -> dict[str, object]:
    settings = handed["settings"]
    if handed["host"] and os.environ.get("DSBENCH_DATA") and settings["data"] != "starter":
        settings = {**settings, "data": ""}  # This host keeps its copy in another place.
    engine, agent = _load(config, settings)
    collection = Collection(engine, agent, take_benchmark_args(config), handed["items"])
    engine.judge_budget = Ticket(state, JUDGE)
    engine.pools.divide(handed["neighbours"])
    if not handed["host"]:
        engine.graders = state
    runner, background = InterruptibleRunner(engine, state, interrupts), None
    if handed["host"] or agent.declared.runs_on_host:
        background = BackgroundEpisodes(config, runner, agent.declared, state, name)
    protocol = config.stash[PROTOCOL] = ItemProtocol(runner, agent, collection, state, name, background)
    start = WorkerStart(protocol, collection, handed["host"], handed["suites"])
    plugins = {"protocol": protocol, "collection": collection, "worker-start": start, "background": background}
    return {name: plugin for name, plugin in plugins.items() if plugin}


def _load(config: pytest.Config, settings: Mapping[str, object]) -> tuple[Engine, LoadedAgent]:
    engine = Engine(Path.cwd(), config.rootpath, **settings)
    config.add_cleanup(engine.close)
    return engine, engine.load_agent()


def _given_settings(config: pytest.Config) -> dict[str, object]:
    """Options, over the ini file. Paths in that file are relative to it."""
    given: dict[str, object] = {}
    for setting in fields(Settings):
        key = f"dsbench_{setting.name}"
        value = config.getoption(key)
        if value is None:
            value = config.getini(key)
            if value and setting.metadata["metavar"] == "DIR" and value not in ("starter", LATEST) and config.inipath:
                value = config.inipath.parent / Path(value).expanduser()
        elif value in ("", [""]) and setting.name in ("fail_under", "baseline", "resume", "shard"):
            # Most likely a variable that a CI job did not set. Going on would drop a gate, or pay for a whole run.
            raise SettingsError(f"{option_name(setting.name)} is empty.")
        given[setting.name] = value
    return given
