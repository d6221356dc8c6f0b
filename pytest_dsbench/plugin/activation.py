"""Sets a pytest process up for a benchmark run."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from functools import partial
from pathlib import Path
from typing import Any

import pytest

from pytest_dsbench.core.errors import Outage, SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.settings import LATEST, Settings, option_name
from pytest_dsbench.engine.budget import JUDGE, Ticket
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.fingerprint import fingerprint
from pytest_dsbench.engine.resuming import check_same
from pytest_dsbench.engine.sweep import Member, Sweep, load_members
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
from pytest_dsbench.store.folder import StoredRun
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
    names = _agent_names(config)
    engine, members = _load(config, _given_settings(config) | {"agent": names[0]}, names)
    sweep = Sweep(engine, members, config.invocation_params.dir)
    config.add_cleanup(sweep.unlock)
    sweep.resume()
    for name, run in sweep.runs.items():
        if run.resumed:
            _check_resumed(run.resumed, members[name])
    if not config.option.collectonly:
        sweep.refuse_used_folder()
    collection = Collection(engine, members, take_benchmark_args(config), sweep.resumed_items)
    state = SharedState(sweep.runs, collection.entries, config.option.maxfail or 0)
    runners = {name: InterruptibleRunner(run.engine, run, interrupts) for name, run in sweep.runs.items()}
    background = BackgroundEpisodes(config, members.values(), runners, state, MAIN)
    controller = Controller(config, state, sweep, collection, background, interrupts)
    controller.notes += spare_workers(config, members.values())
    protocol = config.stash[PROTOCOL] = ItemProtocol(members, runners, collection, state, MAIN, background)
    return {
        "background": background,
        "controller": controller,
        "workers": Workers(config, controller, interrupts, names),
        "terminal": Terminal(config, controller),
        "protocol": protocol,
        "collection": collection,
    }


def _check_resumed(resumed: StoredRun, member: Member) -> None:
    agent, then = member.agent, resumed.info.fingerprint.get("agent.identity", "")
    if then.startswith(FIXTURE_AGENT) and not resumed.info.first_run:
        # A fixture's identity can be compared only once the items are collected.
        agent = replace(agent, identity=then, original=None)
    check_same(resumed, fingerprint(member.engine, agent, resumed.info.suites))


def _worker_plugins(
    config: pytest.Config, worker: str, handed: Mapping[str, Any], state: Any, interrupts: Interrupts
) -> dict[str, object]:
    settings = handed["settings"]
    if handed["host"] and os.environ.get("DSBENCH_DATA") and settings["data"] != "starter":
        settings = {**settings, "data": ""}  # This host keeps its copy in another place.
    engine, members = _load(config, settings, handed["agents"])
    if list(members) != handed["members"]:
        raise SettingsError("the agent files there name other agents than the controller's.")
    collection = Collection(engine, members, take_benchmark_args(config), handed["items"])
    engine.pools.divide(handed["neighbours"])
    runners = {}
    for name, member in members.items():
        run = state.run_of(name)
        member.engine.judge_budget = Ticket(run, JUDGE)
        if not handed["host"]:
            member.engine.graders = run
        runners[name] = InterruptibleRunner(member.engine, run, interrupts)
    run_here = [member for member in members.values() if handed["host"] or member.agent.declared.runs_on_host]
    background = BackgroundEpisodes(config, run_here, runners, state, worker) if run_here else None
    protocol = config.stash[PROTOCOL] = ItemProtocol(members, runners, collection, state, worker, background)
    start = WorkerStart(protocol, collection, handed["host"], handed["suites"])
    plugins = {"protocol": protocol, "collection": collection, "worker-start": start, "background": background}
    return {name: plugin for name, plugin in plugins.items() if plugin}


def _load(
    config: pytest.Config, settings: Mapping[str, object], agents: Sequence[str]
) -> tuple[Engine, dict[str, Member]]:
    engine = Engine(Path.cwd(), config.rootpath, **settings)
    config.add_cleanup(engine.close)
    return engine, load_members(engine, agents)


def _agent_names(config: pytest.Config) -> list[str]:
    """The command line's agents replace those of ``addopts``, which would otherwise be paid for unasked."""
    given = config.getoption("dsbench_agent") or config.getini("dsbench_agent").splitlines()
    arguments, typed = list(map(str, config.invocation_params.args)), set()
    for argument, following in zip(arguments, [*arguments[1:], ""], strict=False):
        option, equals, value = argument.partition("=")
        if option in ("--agent", "--dsbench-agent"):
            typed.add(value if equals else following)
    chosen = [name for name in given if name in typed] or given
    return [name.strip() for name in chosen if name.strip()]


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
