"""A run folder for episodes that plain Python asks for, a few at a time."""

import inspect
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.episode import Agent
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.fingerprint import describe_run, fingerprint
from pytest_dsbench.engine.resuming import check_same, run_to_resume
from pytest_dsbench.engine.state import RunState
from pytest_dsbench.store.folder import Run, RunInfo
from pytest_dsbench.store.journal import agent_folder, new_run_folder


class Recording:
    """It opens with its first items. Without ``out`` or ``resume``, its folder is a temporary one."""

    def __init__(self, engine: Engine) -> None:
        self.state = RunState(engine.account)
        self.cleanup = ExitStack()
        self._engine = engine
        self._entries: list[Entry] = []
        self._tries: Counter[Task] = Counter()
        self._lock = threading.Lock()

    def add(self, tasks: Sequence[Task], agent: LoadedAgent) -> list[Entry]:
        """A task's second try is its second epoch."""
        with self._lock:
            entries, tries = [], self._tries.copy()
            for task in tasks:
                tries[task] += 1
                entries.append(Entry(task, tries[task]))
            if entries:
                self._include([*self._entries, *entries], agent)
            self._entries += entries
            self._tries = tries
            return entries

    def _include(self, entries: Sequence[Entry], agent: LoadedAgent) -> None:
        if not self.state.journal:
            self._open(entries, agent)
        journal = self.state.journal
        assert journal
        if journal.info.fingerprint["agent.identity"] != agent.identity:
            raise SettingsError(f"A run holds one agent, and this one's is {journal.info.agent}. Use another Bench.")
        known, info = journal.info.suites, self._describe(entries, agent, list(journal.info.suites))
        suites = dict(known)
        for name, part in info.suites.items():
            items = list(dict.fromkeys([*(known[name].items if name in known else ()), *part.items]))
            suites[name] = replace(known.get(name, part), items=items)
        journal.info = replace(journal.info, suites=suites, fingerprint=info.fingerprint, gates=())
        journal.info.save(journal.folder)

    def _open(self, entries: Sequence[Entry], agent: LoadedAgent) -> None:
        settings, parent = self._engine.settings, agent_folder(Path.cwd(), agent.label)
        with ExitStack() as cleanup:
            if run := run_to_resume(settings, parent, cleanup):
                check_same(run, self._describe((), agent, list(run.info.suites)).fingerprint)
                self.state.take_over(run)
            else:
                folder, lock = new_run_folder(
                    settings.out or cleanup.enter_context(tempfile.TemporaryDirectory()), parent
                )
                cleanup.callback(os.close, lock)
                run = Run(folder, self._describe(entries, agent, []), ())
            self.state.open(run)
            self.cleanup = cleanup.pop_all()

    def _describe(self, entries: Sequence[Entry], agent: LoadedAgent, suites: Sequence[str]) -> RunInfo:
        engine, names = self._engine, {*suites, *(entry.task.suite for entry in entries)}
        backend = engine.backend_name(task for name in names for task in engine.suites[name].tasks())
        return describe_run(
            engine, agent, entries, (), fingerprint(engine, agent.identity, names) | {"sandbox": backend}
        )


def describe_function(agent: Agent) -> LoadedAgent:
    """As an agent file is, a function is known by the content of its file."""
    named = agent if hasattr(agent, "__qualname__") else type(agent)
    source = b""
    with suppress(OSError, TypeError):
        source = Path(inspect.getfile(named)).read_bytes()
    return LoadedAgent(agent, named.__name__.strip("<>"), f"{named.__qualname__}@{sha256(source).hexdigest()[:12]}")
