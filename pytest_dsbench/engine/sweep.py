"""The agents of one command, each with a run of its own. They share the graders, the sandboxes and the cost cap.

One agent is the usual case. It has no name within the sweep, and its run folder has no sweep's folder around it.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import ApiError, Outage, SettingsError, restated
from pytest_dsbench.core.settings import LATEST
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.run import Run
from pytest_dsbench.store.folder import Key, read_run
from pytest_dsbench.store.journal import agent_folder, new_run_folder, refuse_used
from pytest_dsbench.store.sweeps import FOLDER_NAME, agents_in, is_sweep, mark_as_sweep, runs_in
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import side_by_side

_LONGEST_NAME = 120


@dataclass(frozen=True)
class Member:
    """An agent, and the engine that runs it."""

    name: str
    """Of its folder, and in its items' ids. Empty if it is the only agent."""
    engine: Engine
    agent: LoadedAgent


def load_members(engine: Engine, names: Sequence[str]) -> dict[str, Member]:
    """By name. ``names`` are the values of ``--agent``."""
    choices = engine.agents_named(names)
    if len(choices) == 1:
        name, combination = choices[0]
        return {"": Member("", engine, engine.load_agent(combination, agent=name))}
    members: dict[str, Member] = {}
    for given, combination in choices:
        own = engine.for_agent(given)
        agent = own.load_agent(combination)
        agent, name = _named_apart(agent, members.values())
        members[name] = Member(name, own, agent)
    return members


def check_agents(members: Iterable[Member], runs: Mapping[str, Run]) -> None:
    """In a sweep, a server that refuses one agent stops only its run. A mistake in the set-up is raised."""

    def check(member: Member) -> None:
        try:
            member.agent.check()
            runs[member.name].check_served(member.agent.served_as)
        except Outage as problem:
            if not member.name:
                raise
            if not isinstance(problem, ApiError):
                raise restated(problem, f"{member.name}: {problem}", fatal=problem.fatal) from None
            runs[member.name].stop(one_line(str(problem)))

    side_by_side((partial(check, member) for member in members), width=len(runs) + 1)


class Sweep:
    """A front end calls ``resume``, then each run's ``include``, ``open``, and each run's ``close``."""

    def __init__(self, engine: Engine, members: Mapping[str, Member], root: Path) -> None:
        """``root`` holds the folder ``reports``."""
        self.engine, self.members, self._root = engine, members, root
        self.runs = {name: Run(member.engine, name) for name, member in members.items()}
        self.folder: Path | None = None
        """Around the run folders of several agents, once it is known."""

    @property
    def has_one_agent(self) -> bool:
        return len(self.members) == 1

    @property
    def resumed_items(self) -> dict[str, list[Key]]:
        """Each agent's selection, if this is a resume. One that has no run yet gets the others' items."""
        own = {name: run.resumed.info.items for name, run in self.runs.items() if run.resumed}
        everything = list(dict.fromkeys(key for items in own.values() for key in items))
        return {name: own.get(name, everything) for name in self.runs} if own else {}

    def resume(self) -> None:
        """Take over the runs that the settings name, if they name any."""
        if self.has_one_agent:
            self.runs[""].resume(self.members[""].agent, self._root)
            return
        self.folder = self._folder_to_resume()
        for name, run in self.runs.items():
            if self.folder and (self.folder / name / "run.json").exists():
                run.resume(self.members[name].agent, self._root, self.folder / name)

    def refuse_used_folder(self) -> None:
        """Before anything is downloaded or asked."""
        out = self.engine.settings.out
        if out and not (self.folder or any(run.resumed for run in self.runs.values())):
            for name in {"", *self.runs}:
                refuse_used(Path(out).expanduser() / name)

    def open(self, names: Collection[str]) -> None:
        """Start the journals of these agents, which have items."""
        if self.has_one_agent:
            self.runs[""].open(self._root)
            return
        earlier = [run.resumed for run in self.runs.values() if run.resumed]
        joining = [name for name in names if not self.runs[name].resumed]
        if joining and any(run.info.settings.get("shard") for run in earlier):
            raise SettingsError(f"{joining[0]} cannot join a shard that has begun. Run it apart, in the same shards.")
        if not self.folder:
            self.folder, lock = new_run_folder(self.engine.settings.out, agent_folder(self._root, FOLDER_NAME))
            os.close(lock)
        mark_as_sweep(self.folder, self.members)
        left_out = [folder for folder in runs_in(self.folder) if folder.name not in names]
        self.engine.account.spent += sum(read_run(folder).spent for folder in left_out)
        for name in names:
            self.runs[name].open(self._root, self.folder / name)

    def stop(self, reason: str) -> None:
        for run in self.runs.values():
            run.stop(reason)

    def unlock(self) -> None:
        for run in self.runs.values():
            run.unlock()

    def _folder_to_resume(self) -> Path | None:
        settings = self.engine.settings
        if not settings.resume:
            return None
        out = Path(settings.out).expanduser().resolve() if settings.out else None
        if settings.resume == LATEST and out:
            return out if is_sweep(out) else None  # So that a CI job's first try and its retries can be one command.
        if settings.resume == LATEST:
            parent = agent_folder(self._root, FOLDER_NAME)
            same = [folder for folder in sorted(parent.glob("*")) if set(agents_in(folder)) == self.members.keys()]
            if not same:
                raise SettingsError(f"{parent} holds no sweep of these agents. Name its folder: --dsbench-resume=DIR.")
            return same[-1]
        folder = Path(settings.resume).expanduser().resolve()
        if out and out != folder:
            raise SettingsError("A resumed sweep stays in its own folder, so --dsbench-out cannot name another.")
        if is_sweep(folder.parent) and not is_sweep(folder):
            raise SettingsError(f"{folder} is one run of a sweep. Resume {folder.parent}, and choose agents with -k.")
        if not is_sweep(folder):
            raise SettingsError(f"{len(self.members)} agents are named, but {folder} holds no sweep to resume.")
        return folder


def _named_apart(agent: LoadedAgent, others: Collection[Member]) -> tuple[LoadedAgent, str]:
    """Its name suits a folder, a node id and ``-k``. If another has that name, it and the label get a number."""
    plain = re.sub(r"[^\w.+-]+", "_", agent.label, flags=re.ASCII)[:_LONGEST_NAME].strip("._") or "agent"
    taken = {"sweep.json", *(other.name.lower() for other in others)}  # Some file systems ignore case.
    name, number = plain, 1
    while name.lower() in taken:
        number += 1
        name = f"{plain}-{number}"
    if number > 1 and any(other.agent.label == agent.label for other in others):
        agent = replace(agent, label=f"{agent.label}-{number}")
    return agent, name
