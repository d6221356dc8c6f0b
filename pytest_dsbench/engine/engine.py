"""What one process needs in order to run episodes: the settings, suites, sandboxes, graders, models and agents."""

import copy
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from pathlib import Path
from types import TracebackType
from typing import Any, Protocol, Self

from pytest_dsbench.agents.combinations import Combination
from pytest_dsbench.agents.loading import LoadedAgent, agents_named, load_agent, load_judge, load_model, with_model
from pytest_dsbench.core.errors import Outage, SettingsError, Status
from pytest_dsbench.core.records import Brief, EpisodeLimits, Progress, Submission, Task, Verdict
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.budget import JUDGE, Account, Cap, Ticket
from pytest_dsbench.engine.pools import PooledSandbox, Pools
from pytest_dsbench.engine.suites import build_suites, checked_tasks, checked_verdict
from pytest_dsbench.sandbox.backends import backend_names
from pytest_dsbench.sandbox.tools import with_python
from pytest_dsbench.util.clock import Clock
from pytest_dsbench.util.machine import allow_many_files
from pytest_dsbench.util.secrets import keep_environment_secret
from pytest_dsbench.util.text import suggestion
from pytest_dsbench.util.threads import once

_judges_payer: ContextVar[Ticket] = ContextVar("judges_payer")
"""A sweep's runs share the judge, and each pays for the verdicts on its own answers."""


def silent(line: str) -> None:
    """The default ``Progress``."""


class Graders(Protocol):
    """An engine's own, or those of another process on the same machine. Both methods raise an ``Outage``."""

    def check_grader(self, task: Task) -> None:
        """Find out, before tokens are spent on a task, whether its answer could be graded."""

    def grade_submission(self, task: Task, submission: Submission) -> tuple[Verdict, float]:
        """The verdict, and the seconds that grading took once a grader was free."""


class Engine:
    """Agents and judges are looked for by name in the ``agents/`` of the ``folders``, or of the current one."""

    def __init__(self, *folders: Path, **settings: object) -> None:
        _require_posix()
        keep_environment_secret()
        allow_many_files()
        self.settings = Settings.parse(settings)
        backend_names(self.settings)  # A wrong name is refused even if no task turns out to need a sandbox.
        self.pools = Pools(self.settings)
        # An agent's sandbox holds this, so it must not lead back to the engine, whose suites have the tests.
        self.backend = once(self.pools.choose_backend)
        self.account = Account(Cap(self.settings.max_cost))
        self.judge_budget = Ticket(self.account, JUDGE)
        self.graders: Graders = self
        """A pytest worker replaces these two with the controller's."""
        options = {
            name: getattr(self.settings, f"max_{name}") for name in ("turns", "tokens", "seconds", "tool_output")
        }
        self.given_limits = {name: value for name, value in options.items() if value}
        self._folders = folders or (Path.cwd(),)
        self._agent_runs_code = self._is_in_sweep = False
        self._installers: list[Callable[[Progress], object]] = []
        self.model = load_model(self.settings.model, self.settings, self._folders) if self.settings.model else None
        self._judge = None
        if self.settings.judge:
            self._judge = load_judge(self.settings, self._folders, lambda: _judges_payer.get(self.judge_budget))
        self.suites = build_suites(self.settings, self.backend, self.pools.graders, self._judge)
        self._prepared: set[tuple[Task, bool]] = set()
        self._preparing = threading.Lock()
        self._given_tests = self.settings.tests if settings.get("tests") else None
        self._twins: dict[str, Engine] = {}
        self._twinning = threading.Lock()
        self.cleanup = ExitStack()
        """What must end with the engine."""

    def for_training(self, tests: str | None = None) -> "Engine":
        """A twin that gives a trainer's rewards. It shares the pools, backend and account, and closes with this one.

        Its tests are the strict ones, unless ``tests`` or this engine's own settings name the official ones.
        """
        tests = tests and Settings.parse({"tests": tests}).tests
        if tests and self._given_tests not in (None, tests):
            raise SettingsError(f"tests={tests} was asked for, but this Bench has tests={self._given_tests}.")
        tests = tests or self._given_tests or "strict"
        with self._twinning:
            if tests not in self._twins:
                twin = copy.copy(self)
                twin.settings, twin.graders, twin._prepared = replace(self.settings, tests=tests), twin, set()
                twin.suites = build_suites(
                    twin.settings, self.backend, self.pools.graders, self._judge, is_training=True
                )
                self._twins[tests] = twin
            return self._twins[tests]

    def for_agent(self, name: str) -> "Engine":
        """A twin for one agent of a sweep. It has an account of its own under the same cap, and shares all else."""
        twin = copy.copy(self)
        twin.settings, twin.account = replace(self.settings, agent=name), Account(self.account.cap)
        twin.judge_budget, twin.graders = Ticket(twin.account, JUDGE), twin
        twin._installers, twin._is_in_sweep = [], True
        return twin

    def tasks(self, suite: str | None = None) -> list[Task]:
        """The tasks of one suite, or of all."""
        if suite is not None and suite not in self.suites:
            raise SettingsError(f"There is no suite {suite}.{suggestion(suite, list(self.suites))}")
        return [task for name in ([suite] if suite else self.suites) for task in checked_tasks(self.suites[name])]

    def refuse_left_out(self, name: str) -> None:
        """Raise if this task id, or ``SUITE/ID``, is one that the run's edition leaves out."""
        for suite in self.suites.values():
            if reason := suite.left_out().get(name.removeprefix(f"{suite.name}/")):
                raise SettingsError(f"The {self.settings.edition} edition leaves out {name}: {reason}.")

    def agents_named(self, names: Sequence[str]) -> list[tuple[str, Combination | None]]:
        """What ``load_agent`` takes, for each agent that these values of ``--agent`` stand for."""
        return agents_named(names, self._folders)

    def load_agent(self, combination: Combination | None = None, **overrides: Any) -> LoadedAgent:
        """The agent that the settings name."""
        settings = replace(self.settings, **overrides)
        agent = load_agent(self.suites, self._folders, settings, combination)
        if agent.declared.needs_sandbox:
            self._agent_runs_code = True
            self._installers.append(lambda progress: self.backend().prepare((), progress))
        self._installers.append(agent.prepare)
        if self._is_in_sweep and not agent.declared.runs_on_host:  # The model is meant for the sweep's Python agents.
            self.model, self.settings = None, replace(self.settings, model="")
        return with_model(agent, self.model, settings) if self.model else agent

    def prepare(self, tasks: Iterable[Task], progress: Progress = silent, *, inputs: bool = True) -> None:
        """Download and build what these tasks need. Without ``inputs``, only what grading them needs."""
        tasks = list(tasks)
        new = [task for task in tasks if (task, inputs) not in self._prepared]
        if not (new or (tasks and self._installers)):
            return
        with self._preparing:
            for name, suite in self.suites.items():
                if chosen := [task for task in new if task.suite == name]:
                    suite.prepare(chosen, progress, inputs=inputs)
            while self._installers:
                self._installers[0](progress)
                del self._installers[0]
            self._prepared.update((task, inputs) for task in new)

    def check_judge(self, tasks: Iterable[Task]) -> None:
        if self._judge and any(self.suites[task.suite].uses_judge for task in tasks):
            self._judge.check()

    def backend_name(self, suites: Iterable[str]) -> str:
        """The backend that the tasks of these suites run in, or ``unused`` if nothing runs code."""
        for suite in map(self.suites.__getitem__, suites):
            if suite.uses_sandbox or any(suite.workspace(task).layers for task in suite.tasks()[-1:]):
                return self.backend().name
        return self.backend().name if self._agent_runs_code else "unused"

    def limits(self, task: Task, agents_own: Mapping[str, Any]) -> EpisodeLimits:
        """An option outranks the agent's own limit, which outranks the task's and the suite's."""
        return replace(self.suites[task.suite].limits_for(task), **{**agents_own, **self.given_limits})

    def sandbox(self, task: Task, *, waits: bool = True) -> PooledSandbox:
        """The agent's sandbox, which starts on first use."""
        spec = self.suites[task.suite].workspace(task)
        spec = replace(spec, limits=spec.limits.under(self.settings), network=self.settings.network)
        return PooledSandbox(self.backend, spec, self.pools, waits=waits)

    def brief(self, task: Task, sandbox: Sandbox) -> Brief:
        brief = self.suites[task.suite].brief(task, sandbox)
        if not self.settings.python_tool:
            return brief
        fallback = brief.fallback and replace(brief.fallback, tools=with_python(brief.fallback.tools, sandbox))
        return replace(brief, tools=with_python(brief.tools, sandbox), fallback=fallback)

    def check_grader(self, task: Task) -> None:
        with self._paying_judge():
            self.suites[task.suite].check(task)

    def grade_submission(self, task: Task, submission: Submission) -> tuple[Verdict, float]:
        if submission.is_reply and isinstance(submission.content, str) and split_reply(submission.content).is_cut_off:
            return Verdict(Status.TRUNCATED, "the reply ends inside its reasoning, before any answer"), 0.0
        clock = Clock()
        try:
            with clock.current(), self._paying_judge():
                verdict = checked_verdict(self.suites[task.suite].grade(task, submission))
        except Outage:
            raise
        except Exception as bug:
            verdict = Verdict(Status.INTERNAL_ERROR, f"the grader raised {bug!r}", None, log=traceback.format_exc())
        return verdict, clock.seconds

    @contextmanager
    def _paying_judge(self) -> Iterator[None]:
        token = _judges_payer.set(self.judge_budget)
        try:
            yield
        finally:
            _judges_payer.reset(token)

    def close(self) -> None:
        self.cleanup.close()
        self.pools.graders.cancel_waiting()
        for engine in (self, *self._twins.values()):
            for suite in engine.suites.values():
                suite.close()
        self.pools.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()


def _require_posix() -> None:
    try:
        import fcntl  # noqa: F401  (Run folders and the cache are locked with it.)
    except ImportError:
        raise SettingsError("Benchmarks do not run on Windows itself: use WSL 2 or a Linux container.") from None
