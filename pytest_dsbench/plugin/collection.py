"""Injects the benchmark's items, with ids that are the same from every folder."""

import re
from collections.abc import Generator, Iterable, Sequence
from pathlib import Path
from typing import Any

import pytest

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.agents.stored import Replay
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.selection import choose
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
    def __init__(self, engine: Engine, agent: LoadedAgent, args: Sequence[str], resumed: Sequence[Key] | None) -> None:
        """``resumed`` has the items of a run that is being finished, which fix the selection."""
        self._settings, self._is_resumed = engine.settings, resumed is not None
        self._agent = agent
        within = resumed or (agent.play.items if isinstance(agent.play, Replay) else None)
        epochs = engine.settings.epochs or max((split_item(item)[1] for _, item in within or ()), default=1)
        pasted = [int(found[1]) for arg in args if (found := re.search(r"@(\d{1,2})]$", arg))]
        numbers = sorted({*range(1, epochs + 1), *pasted})
        repeats = (Entry(task, epoch) for task in engine.tasks() for epoch in numbers if epoch)
        everything = {entry.nodeid: entry for entry in repeats}
        self._within = set(within) if within else None
        self.entries = _named(everything, args, engine) if args else everything
        self.plan = Plan()
        """Known after collection."""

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
                    pytest.param(entry, id=entry.name, marks=[getattr(pytest.mark, m) for m in entry.task.marks])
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
        self.plan = make_plan(kept, self._agent, self._settings, shards)
        config.hook.pytest_deselected(items=list(ours.keys() - kept))
        items[:] = [item for item in items if item not in ours] + kept

    def _choose(self, selected: set[str]) -> tuple[list[str], list[Entry]]:
        """The node ids of all shards, if the run is one, and the items to run."""
        entries = [
            entry
            for nodeid, entry in self.entries.items()
            if nodeid in selected
            and (self._agent.suites is None or entry.task.suite in self._agent.suites)
            and (self._within is None or entry.key in self._within)
        ]
        if self._is_resumed:
            return [], entries
        planned, dealt = map(set, choose(list(dict.fromkeys(entry.task for entry in entries)), self._settings))
        shards = [entry.nodeid for entry in entries if entry.task in planned] if self._settings.shard else []
        return shards, [entry for entry in entries if entry.task in dealt]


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
    for arg in args:
        # An id without an epoch names all of its task's.
        starts = (f"{arg}/", f"{arg}::", f"{arg}[", f"{arg.removesuffix(']')}@")
        found = [nodeid for nodeid in entries if nodeid == arg or nodeid.startswith(starts)]
        if not found:
            engine.refuse_left_out(split_item(arg.partition("[")[2].removesuffix("]"))[0])
            known = [*entries, *(f"dsbench/{name}" for name in SUITES)]
            raise SettingsError(f"{arg} is not a task of this data.{suggestion(arg, known)}")
        wanted.update(found)
    return {nodeid: entry for nodeid, entry in entries.items() if nodeid in wanted}
