"""Both ends of xdist: what the controller hands a worker, and how one on another host gets ready."""

import os
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from importlib.metadata import version
from typing import Any

import pytest

from pytest_dsbench.core.errors import Outage
from pytest_dsbench.engine.fingerprint import fingerprint
from pytest_dsbench.engine.sweep import Member, check_agents
from pytest_dsbench.plugin.collection import Collection
from pytest_dsbench.plugin.controller import Controller
from pytest_dsbench.plugin.interrupts import GRACE_SECONDS, Interrupts
from pytest_dsbench.plugin.protocol import ItemProtocol
from pytest_dsbench.plugin.remote import WorkerChannel
from pytest_dsbench.plugin.state import WorkerInfo
from pytest_dsbench.store.folder import differences
from pytest_dsbench.util.secrets import redact
from pytest_dsbench.util.threads import spawn

_ASK_VERSION = """
from importlib.metadata import distributions
channel.send(next((found.version for found in distributions(name="pytest-dsbench")), "not installed"))
"""
_RESTARTS_PER_WORKER = 4
_REPORTING_WORKERS = 2
_SIGNAL_POLLS = 10


def choose_distribution(config: pytest.Config) -> None:
    """Before xdist reads its options."""
    if specs := config.getoption("tx", None):
        config.option.dist = "load"  # Without it, xdist would ignore --tx.
        if config.option.maxworkerrestart is None and not config.option.numprocesses:
            # xdist would replace a worker that cannot start for ever.
            counts = [int(count) if (count := spec.partition("*")[0]).isdecimal() else 1 for spec in specs]
            config.option.maxworkerrestart = str(_RESTARTS_PER_WORKER * sum(counts))


def spare_workers(config: pytest.Config, members: Iterable[Member]) -> list[str]:
    """Workers that could only report what the controller runs are not worth their start. Gives a note on that."""
    count = len(config.getoption("tx", None) or ()) if config.getoption("numprocesses", None) else 0
    here = config.invocation_params.dir
    conftests = any((folder / "conftest.py").exists() for folder in (here, *here.parents))
    plugins = os.environ.get("PYTEST_PLUGINS") or any(not name.startswith("no:") for name in config.option.plugins)
    are_built_in = all(member.agent.concurrent for member in members)
    if count <= _REPORTING_WORKERS or not are_built_in or config.args or conftests or plugins:
        return []
    config.option.tx = ["popen"] * _REPORTING_WORKERS
    return [f"{_REPORTING_WORKERS} workers will do for -n {count}: --dsbench-concurrency sets how many episodes run"]


class Workers:
    """The controller's end."""

    def __init__(
        self, config: pytest.Config, controller: Controller, interrupts: Interrupts, agents: Sequence[str]
    ) -> None:
        """``agents`` are the values of ``--agent``."""
        self._config, self._agents = config, agents
        self._interrupts = interrupts
        self._controller = controller
        self._state = controller.state
        self._channels: dict[Any, WorkerChannel] = {}
        self._hosts: list[str] = []

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_setupnodes(self, specs: Sequence[Any]) -> None:
        self._hosts = list(map(_host, specs))

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_newgateway(self, gateway: Any) -> None:
        if _is_remote(gateway.spec):
            theirs, ours = gateway.remote_exec(_ASK_VERSION).receive(), version("pytest-dsbench")
            if theirs != ours:
                raise pytest.UsageError(
                    f"On {_name(gateway)}, pytest-dsbench is {theirs}, but here it is {ours}. "
                    "Install the same version there, and name its interpreter with //python=PATH."
                )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        channel = node.gateway.newchannel()
        self._channels[node] = WorkerChannel(self._state, channel)
        signals = node.gateway.newchannel()
        signals.setcallback(lambda _: signals.send(self._interrupts.arrived))
        sweep = self._controller.sweep
        node.workerinput["dsbench"] = {
            "settings": sweep.engine.settings.to_json(),
            "agents": list(self._agents),
            "members": list(sweep.members),
            "state": channel,
            "signals": signals,
            "items": sweep.resumed_items,
            "suites": {name: list(run.resumed.info.suites) for name, run in sweep.runs.items() if run.resumed},
            "host": _name(node.gateway) if _is_remote(node.gateway.spec) else "",
            "neighbours": self._hosts.count(_host(node.gateway.spec)),
        }

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._channels[node].close()
        self._state.lose(node.gateway.id)

    @pytest.hookimpl(optionalhook=True)
    def pytest_xdist_node_collection_finished(self, node: Any) -> None:
        info = self._state.workers.get(node.gateway.id, WorkerInfo())
        if info.problem:
            raise pytest.UsageError(f"On {_name(node.gateway)}: {info.problem}")
        for name, theirs in info.fingerprints.items():
            member, suites = self._controller.sweep.members[name], {key.partition(".")[0] for key in theirs}
            ours = fingerprint(member.engine, member.agent, suites)
            if found := differences(theirs, ours, "there", "here"):
                raise pytest.UsageError(f"{_name(node.gateway)} would score differently:\n  " + "\n  ".join(found))

    @pytest.hookimpl(optionalhook=True, tryfirst=True)
    def pytest_xdist_make_scheduler(self) -> object:
        from pytest_dsbench.plugin.scheduler import Scheduler

        return Scheduler(self._config, self._controller.entries, self._state, self._controller.begin)

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        """Before xdist ends the workers."""
        for node, channel in self._channels.items():
            node.shutdown()  # Else one that waits for items would have to be killed, ten seconds later.
            channel.close()


class WorkerStart:
    """A worker's end. It speaks before xdist tells the controller that it has collected."""

    def __init__(
        self, protocol: ItemProtocol, collection: Collection, host: str, resumed_suites: Mapping[str, Sequence[str]]
    ) -> None:
        self._protocol, self._collection, self._host, self._resumed_suites = protocol, collection, host, resumed_suites

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        protocol = self._protocol
        try:
            info = self._get_ready(session) if self._host else WorkerInfo(self._collection.plans)
        except Outage as problem:
            info = WorkerInfo(problem=redact(str(problem)))
        protocol.state.add_worker(protocol.worker, info)

    def _get_ready(self, session: pytest.Session) -> WorkerInfo:
        protocol, plans = self._protocol, self._collection.plans
        members, fingerprints, sandboxes = protocol.members, {}, {}
        suites = {name: self._suites(session, name) for name in members}
        for name, member in members.items():
            sandboxes[name] = member.engine.backend_name(suites[name])
        tasks = protocol.unfinished_tasks(session)
        check_agents([members[name] for name in tasks], {name: protocol.state.run_of(name) for name in tasks})
        for name, own in tasks.items():
            members[name].engine.check_judge(own)
            members[name].engine.prepare(own, self._say, inputs=plans[name].needs_inputs)
        for name, member in members.items():
            fingerprints[name] = fingerprint(member.engine, member.agent, suites[name])
        return WorkerInfo(plans, fingerprints, sandboxes)

    def _suites(self, session: pytest.Session, agent: str) -> set[str]:
        """Those of the agent's whole run."""
        if agent in self._resumed_suites:
            return set(self._resumed_suites[agent])
        nodeids = self._collection.plans[agent].shards or [item.nodeid for item in session.items]
        entries = filter(None, map(self._collection.entries.get, nodeids))
        return {entry.task.suite for entry in entries if entry.agent == agent}

    def _say(self, line: str) -> None:
        self._protocol.state.say(f"{self._host}: {line}")


def controller_is_interrupted(signals: Any) -> bool:
    """For a worker's signal handler. A worker that is ended alone dies, and the run goes on without it."""

    def ask() -> bool:
        for _ in range(_SIGNAL_POLLS):  # A signal for the whole group may reach the controller a little later.
            signals.send(None)
            if signals.receive():
                return True
            time.sleep(0.1)
        return False

    with suppress(Exception):  # On a thread, as the signal may have come in the middle of a message.
        return spawn(ask).result(GRACE_SECONDS)
    return True


def _is_remote(spec: Any) -> bool:
    """Whether it may have other files, variables or packages than the controller."""
    return bool(not spec.popen or spec.chdir or spec.env or spec.via or spec.python)


def _host(spec: Any) -> str:
    """Empty for this machine."""
    return "".join((spec.ssh or spec.socket or "").split()[-1:])


def _name(gateway: Any) -> str:
    host = _host(gateway.spec)
    return f"worker {gateway.id}" + (f" ({host})" if host else "")
