"""All that the controller checks, fetches and says between the selection of items and the first task."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from pytest_dsbench.agents.loading import LoadedAgent
from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.records import Task
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.estimate import estimate
from pytest_dsbench.engine.resuming import FIXTURE_LABEL, resume_notes
from pytest_dsbench.engine.sweep import Member, Sweep, check_agents
from pytest_dsbench.plugin.collection import Collection
from pytest_dsbench.plugin.state import SharedState
from pytest_dsbench.store.folder import RunInfo


class Preparation:
    def __init__(self, sweep: Sweep, state: SharedState, collection: Collection) -> None:
        self._sweep, self._state, self._entries = sweep, state, collection.entries
        workers = state.workers.values()
        self.plans = next((info.plans for info in workers), collection.plans)
        """By agent. With workers, only they have collected."""
        self.runs_tasks_here = not workers or not all(info.sandboxes for info in workers)
        self._said: set[str] = set()

    def prepare(self, selected: Mapping[str, Sequence[Entry]], notes: Iterable[str]) -> None:
        """``selected`` has the items of each agent that has any. ``notes`` are for the header."""
        sweep = self._sweep
        self._refuse_one_fixture_for_all()
        episodes: dict[str, list[Task]] = {}
        for name, entries in selected.items():
            member, run = sweep.members[name], sweep.runs[name]
            planned = [self._entries[nodeid] for nodeid in self.plans[name].shards if nodeid in self._entries]
            info = run.include(self._acting_agent(member), entries, planned, self._other_hosts_backend(member, entries))
            self._say_header(member, info, notes)
            tasks = [entry.task for entry in entries if entry.key not in run.finished]
            if tasks and self.runs_tasks_here:
                episodes[name] = tasks
        check_agents([sweep.members[name] for name in episodes], sweep.runs)
        stopped = {name: reason for name in selected if (reason := sweep.runs[name].stop_reason())}
        if stopped and len(stopped) == len(selected):
            raise SettingsError("\n".join(f"{name}: {reason}" for name, reason in stopped.items()))
        self._say_agents_notes()  # The check can add some. They may also say why nothing is selected.
        for name, reason in stopped.items():
            self._say(f"stopped, and the others go on: {reason}", sweep.members[name])
        self._fetch([(sweep.members[name], tasks) for name, tasks in episodes.items() if name not in stopped])

    def _fetch(self, work: Sequence[tuple[Member, Sequence[Task]]]) -> None:
        self._sweep.engine.check_judge(task for _, tasks in work for task in tasks)
        for member, tasks in work:
            member.engine.prepare(dict.fromkeys(tasks), self._state.say, inputs=self.plans[member.name].needs_inputs)
        if cost := estimate(work):
            self._say(cost)

    def _refuse_one_fixture_for_all(self) -> None:
        if not self._sweep.has_one_agent and any(plan.replaces_agent for plan in self.plans.values()):
            raise SettingsError(
                "An `agent` fixture replaces the named agents, so the sweep would measure that one again and again. "
                "Have it take the argument `agent` and wrap it, or name one agent."
            )

    def _say_header(self, member: Member, info: RunInfo, notes: Iterable[str]) -> None:
        run, plan = self._sweep.runs[member.name], self.plans[member.name]
        self._state.say(f"agent {info.agent}, sandbox {info.fingerprint['sandbox']}{self._pace(member)}")
        for name, selection in info.suites.items():
            facts = ", ".join(f"{key} {value}" for key, value in member.engine.suites[name].identity().items())
            epochs = f" in {selection.epochs} epochs" if selection.epochs > 1 else ""
            count = len(selection.tasks)
            self._say(f"{name}, {count} {'task' if count == 1 else 'tasks'}{epochs}: {facts}")
        for note in notes:
            self._say(note)
        if plan.obstacle:
            self._say(f"items that use {plan.obstacle} run one at a time in each worker; -n sets the workers")
        own = run.gates.check(info)
        if run.resumed:
            own += resume_notes(run.resumed, member.agent.declared.resumes and not plan.wraps_agent)
        for note in own:
            self._say(note, member)

    def _say_agents_notes(self) -> None:
        members = self._sweep.members.values()
        for member in members:
            for note in member.agent.notes:
                is_common = all(note in other.agent.notes for other in members)
                self._say(note, None if is_common else member)

    def _say(self, line: str, member: Member | None = None) -> None:
        """Once, however many agents it holds for."""
        if member and member.name:
            line = f"{member.name}: {line}"
        if line not in self._said:
            self._said.add(line)
            self._state.say(line)

    def _pace(self, member: Member) -> str:
        if not self.plans[member.name].ahead:
            return ""
        engine = member.engine
        graders = f", {engine.pools.graders.size} graders" if self.runs_tasks_here else ""
        return f", concurrency {engine.settings.concurrency or ('auto' if member.agent.concurrent else 1)}{graders}"

    def _acting_agent(self, member: Member) -> LoadedAgent:
        identity = self.plans[member.name].agent_identity
        if not identity:
            return member.agent
        return replace(member.agent, label=FIXTURE_LABEL, identity=identity, settings={}, original=None)

    def _other_hosts_backend(self, member: Member, entries: Sequence[Entry]) -> str:
        """The sandbox backend of the workers on other hosts, if there are any. All hosts must use the same."""
        workers = self._state.workers.items()
        backends = {info.sandboxes[member.name]: worker for worker, info in workers if info.sandboxes}
        if backends and self.runs_tasks_here:
            backends[member.engine.backend_name({entry.task.suite for entry in entries})] = "this host"
        if len(backends) > 1:
            found = ", ".join(f"{backend} on {place}" for backend, place in backends.items())
            raise SettingsError(f"The hosts would use different sandboxes: {found}. Choose one with --dsbench-sandbox.")
        return next(iter(backends), "")
