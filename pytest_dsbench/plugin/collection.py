"""Injects the benchmark's items, with ids that are the same from every folder."""

import re
from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import product
from pathlib import Path
from typing import Any

import pytest

from pytest_dsbench.agents.stored import Replay
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.selection import choose
from pytest_dsbench.engine.sweep import Member
from pytest_dsbench.plugin.internals import SuiteModule
from pytest_dsbench.plugin.plan import Plan, make_plan, users_code
from pytest_dsbench.store.folder import Key, split_item
from pytest_dsbench.util.text import suggestion

_PARAMETER = "_dsbench_entry"
_BENCHMARK_ARG = re.compile(r"dsbench(/[^/:]*)?/?(::.*)?")


def entry_of(item: pytest.Item) -> Entry | None:
    callspec = getattr(item, "callspec", None)
    return callspec.params.get(_PARAMETER) if callspec else None


def take_benchmark_args(config: pytest.Config) -> list[str]:
    """Remove what names benchmark items from pytest's arguments, and the default paths too."""
    given = config.args if config.args_source is pytest.Config.ArgsSource.ARGS else []
    ours = [arg for arg in given if _is_benchmark_arg(arg)]
    config.args = [arg for arg in given if arg not in ours]
    return [arg.rstrip("/") for arg in ours]


def _is_benchmark_arg(arg: str) -> bool:
    path = arg.partition("::")[0]
    return bool(_BENCHMARK_ARG.fullmatch(arg)) and (path.removeprefix("dsbench/") in SUITES or not Path(path).exists())


class Collection:
    def __init__(
        self, engine: Engine, members: Mapping[str, Member], args: Sequence[str], resumed: Mapping[str, Sequence[Key]]
    ) -> None:
        """``resumed`` has each agent's items if runs are being finished. They fix the selection."""
        self._settings, self._members, self._is_resumed = engine.settings, members, bool(resumed)
        self._within: dict[str, set[Key]] = {}
        pasted = {int(found[1]) for arg in args if (found := re.search(r"@(\d{1,2})]$", arg))}
        epochs: dict[str, set[int]] = {}
        for name, member in members.items():
            play = member.agent.play
            within = resumed.get(name) or (play.items if isinstance(play, Replay) else None) or ()
            last = engine.settings.epochs or max((split_item(item)[1] for _, item in within), default=1)
            self._within[name], epochs[name] = set(within), {*range(1, last + 1), *pasted} - {0}
        # A task's agents follow each other, so that they also advance together if items run one at a time.
        repeats = product(engine.tasks(), sorted(set().union(*epochs.values())), members)
        entries = (Entry(task, epoch, name) for task, epoch, name in repeats if epoch in epochs[name])
        everything = {entry.nodeid: entry for entry in entries}
        self.entries = _named(everything, args, engine) if args else everything
        self.plans = dict.fromkeys(members, Plan())
        """By agent. Known after collection."""

    @pytest.hookimpl(wrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Generator[None, Any, Any]:
        report = yield
        if isinstance(collector, pytest.Session):
            # The folders down to the current one are what makes their conftest files apply.
            root, here = collector.config.rootpath, collector.config.invocation_params.dir
            below = here.relative_to(root).parts if here.is_relative_to(root) else ()
            suites = list(dict.fromkeys(entry.task.suite for entry in self.entries.values()))
            report.result.append(_Folder.from_parent(collector, name="dsbench", path=root, below=below, suites=suites))
        return report

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        if module := metafunc.definition.getparent(SuiteModule):
            metafunc.parametrize(
                _PARAMETER,
                [
                    pytest.param(
                        entry, id=entry.parameter_id, marks=[getattr(pytest.mark, m) for m in entry.task.marks]
                    )
                    for entry in self.entries.values()
                    if entry.task.suite == module.name
                ],
            )

    @pytest.hookimpl(wrapper=True, tryfirst=True)
    def pytest_collection_modifyitems(self, config: pytest.Config, items: list[pytest.Item]) -> Generator[None]:
        """Chooses after ``-k``, ``-m`` and every plugin that reorders."""
        for item in items:
            entry = entry_of(item)
            item.extra_keyword_matches.update(entry.task.keywords if entry else ())
        yield
        ours = {item: entry for item in items if (entry := entry_of(item))}
        shards, chosen = self._choose({entry.nodeid for entry in ours.values()})
        places = {entry.nodeid: place for place, entry in enumerate(sorted(chosen, key=lambda e: not e.is_long))}
        kept = sorted((item for item in ours if ours[item].nodeid in places), key=lambda i: places[ours[i].nodeid])
        kept.sort(key=lambda item: not users_code(item))  # Nothing runs in the background while a user's code does.
        for name, member in self._members.items():
            own = [item for item in kept if ours[item].agent == name]
            self.plans[name] = make_plan(own, member, [entry.nodeid for entry in shards if entry.agent == name])
        config.hook.pytest_deselected(items=list(ours.keys() - kept))
        items[:] = [item for item in items if item not in ours] + kept

    def _choose(self, selected: set[str]) -> tuple[list[Entry], list[Entry]]:
        """The items of all shards, if the run is one, and the items to run. All agents get the same sample."""
        entries = [entry for nodeid, entry in self.entries.items() if nodeid in selected and self._is_open_to(entry)]
        if self._is_resumed:
            return [], entries
        planned, dealt = map(set, choose(list(dict.fromkeys(entry.task for entry in entries)), self._settings))
        shards = [entry for entry in entries if entry.task in planned] if self._settings.shard else []
        return shards, [entry for entry in entries if entry.task in dealt]

    def _is_open_to(self, entry: Entry) -> bool:
        """Whether its agent can answer it, and a resumed or replayed run has it."""
        suites, within = self._members[entry.agent].agent.suites, self._within[entry.agent]
        return (suites is None or entry.task.suite in suites) and (not within or entry.key in within)


class _Folder(pytest.Directory):
    """Its name is never the folder's, which ``-k`` would match."""

    def __init__(self, *, below: Sequence[str], suites: Sequence[str], **keywords: Any) -> None:
        super().__init__(**keywords)
        self._below, self._suites = below, suites

    def collect(self) -> Iterable[pytest.Collector]:
        if self._below:
            path = self.path / self._below[0]
            yield _Folder.from_parent(self, name="dsbench", path=path, below=self._below[1:], suites=self._suites)
            return
        for suite in self._suites:
            module = SuiteModule.from_parent(
                self, name=suite, path=self.path / "dsbench" / suite, nodeid=f"dsbench/{suite}"
            )
            module.add_marker(suite)
            yield module


def _named(entries: dict[str, Entry], args: Sequence[str], engine: Engine) -> dict[str, Entry]:
    wanted: set[str] = set()
    ids = [(nodeid, nodeid) for nodeid in entries]
    ids += [(replace(entry, agent="").nodeid, nodeid) for nodeid, entry in entries.items() if entry.agent]
    for arg in args:
        # An id without an epoch names all of its task's, and one without an agent, all agents'.
        starts = (f"{arg}/", f"{arg}::", f"{arg}[", f"{arg.removesuffix(']')}@")
        found = [nodeid for name, nodeid in ids if name == arg or name.startswith(starts)]
        if not found:
            engine.refuse_left_out(split_item(arg.partition("[")[2].removesuffix("]"))[0])
            known = [*entries, *(f"dsbench/{name}" for name in SUITES)]
            raise SettingsError(f"{arg} is not a task of this data.{suggestion(arg, known)}")
        wanted.update(found)
    return {nodeid: entry for nodeid, entry in entries.items() if nodeid in wanted}
