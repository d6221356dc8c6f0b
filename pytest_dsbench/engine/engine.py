"""Joins suites, sandboxes and agents. pytest, the server and ``Bench`` all run their episodes here."""

import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from contextvars import ContextVar
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import Any, Protocol, Self

from pytest_dsbench.agents.loading import LoadedAgent, load_agent, load_judge, load_model, with_model
from pytest_dsbench.core.episode import Agent, Episode, MeteredModel
from pytest_dsbench.core.errors import AgentError, EpisodeOver, Outage, SettingsError, Status, restated
from pytest_dsbench.core.metering import Budget
from pytest_dsbench.core.records import Attempt, Brief, Progress, Result, Submission, Task, Verdict
from pytest_dsbench.core.replies import split_reply
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.engine.agent_calls import call_agent
from pytest_dsbench.engine.budget import Account, MeteredJudge, RunBudget
from pytest_dsbench.engine.entries import result_of
from pytest_dsbench.engine.pools import PooledSandbox, Pools
from pytest_dsbench.engine.suites import build_suites, checked_tasks, checked_verdict
from pytest_dsbench.sandbox.backends import backend_names, choose_backend
from pytest_dsbench.sandbox.tools import with_python
from pytest_dsbench.util.clock import Clock
from pytest_dsbench.util.machine import allow_many_files
from pytest_dsbench.util.output import captured
from pytest_dsbench.util.secrets import keep_environment_secret
from pytest_dsbench.util.text import one_line, suggestion
from pytest_dsbench.util.threads import once

fatal_listener: ContextVar[Callable[[str], None] | None] = ContextVar("fatal_listener", default=None)
"""Hears of this thread's fatal outages in place of ``on_fatal``, so that they stop one batch of episodes alone."""


def _silent(line: str) -> None:
    """The default ``Progress``."""


class Graders(Protocol):
    """An engine's own, or those of another process on the same machine."""

    def check_grader(self, task: Task) -> Verdict | None:
        """The error that grading this task would end in, if that is known before tokens are spent on it."""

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
        self.backend = once(partial(choose_backend, self.settings))
        self.pools = Pools(self.settings)
        self.account = Account(self.settings.max_cost)
        self.budget: RunBudget = self.account
        """A pytest worker replaces it, and may replace ``graders``, with the controller's."""
        self.graders: Graders = self
        self.on_fatal: Callable[[str], None] = _silent
        self._folders = folders or (Path.cwd(),)
        self._agent_runs_code = False
        self._installers: list[Callable[[Progress], object]] = []
        self.model = load_model(self.settings.model, self.settings, self._folders) if self.settings.model else None
        self._judge = None
        if self.settings.judge:
            self._judge = MeteredJudge(load_judge(self.settings, self._folders), lambda: self.budget)
        self.suites = build_suites(self.settings, self.backend, self.pools.graders, self._judge)
        self._prepared: set[tuple[Task, bool]] = set()
        self._preparing = threading.Lock()

    def tasks(self, suite: str | None = None) -> list[Task]:
        """The tasks of one suite, or of all."""
        if suite is not None and suite not in self.suites:
            raise SettingsError(f"There is no suite {suite}.{suggestion(suite, list(self.suites))}")
        return [task for name in ([suite] if suite else self.suites) for task in checked_tasks(self.suites[name])]

    @contextmanager
    def episode(self, task: Task, *, waits: bool = True) -> Iterator[Episode]:
        """An episode to drive call by call. Its sandbox ends with the ``with`` block."""
        self.prepare([task])
        with closing(self.sandbox(task, waits=waits)) as sandbox:
            suite = self.suites[task.suite]
            brief = self._suite_brief(task, sandbox)
            suite.check(task)
            episode = Episode(
                task, brief, sandbox, suite.limits, self.budget, self._limit_overrides(), 1, self._models()
            )
            with closing(episode):
                yield episode

    def grade(self, episode: Episode) -> Result:
        """End an episode and grade it. An outage gives a result whose ``reward`` is ``None``."""
        attempt = episode.attempt()
        return result_of(episode.task, attempt, *self.grade_attempt(episode.task, attempt))

    def close(self) -> None:
        self.pools.graders.cancel_waiting()
        for suite in self.suites.values():
            suite.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    # The steps below are for callers that put fixtures or a journal between them.

    def load_agent(self, **overrides: Any) -> LoadedAgent:
        """The agent that the settings name."""
        settings = replace(self.settings, **overrides)
        agent = load_agent(settings.agent, self.suites, self._folders, settings)
        self._agent_runs_code |= getattr(agent.play, "needs_sandbox", False)
        self._installers.append(agent.prepare)
        return with_model(agent, self.model, settings) if self.model else agent

    def prepare(self, tasks: Iterable[Task], progress: Progress = _silent, *, inputs: bool = True) -> None:
        new = [task for task in tasks if (task, inputs) not in self._prepared]
        if not new:
            return
        with self._preparing:
            for name, suite in self.suites.items():
                if chosen := [task for task in new if task.suite == name]:
                    suite.prepare(chosen, progress, inputs=inputs)
            if self._agent_runs_code:
                self.backend().prepare((), progress)
            for install in self._installers:
                install(progress)
            self._prepared.update((task, inputs) for task in new)

    def check_judge(self, tasks: Iterable[Task]) -> None:
        if self._judge and any(self.suites[task.suite].uses_judge for task in tasks):
            self._judge.check()

    def backend_name(self, tasks: Iterable[Task]) -> str:
        """The backend that these tasks run in, or ``unused`` if nothing runs code."""
        samples = [(self.suites[name], task) for name, task in {task.suite: task for task in tasks}.items()]
        runs_code = any(suite.uses_sandbox or suite.workspace(task).layers for suite, task in samples)
        return self.backend().name if runs_code or self._agent_runs_code else "unused"

    def sandbox(self, task: Task, *, waits: bool = True) -> PooledSandbox:
        """The agent's sandbox, which starts on first use."""
        spec = self.suites[task.suite].workspace(task)
        spec = replace(spec, limits=spec.limits.under(self.settings), network=self.settings.network)
        return PooledSandbox(self.backend, spec, self.pools, waits=waits)

    def run_episode(
        self,
        task: Task,
        agent: Agent,
        sandbox: Sandbox,
        budget: Budget | None = None,
        *,
        epoch: int = 1,
        own_thread: bool = False,
    ) -> Attempt:
        """Let ``agent`` run one episode."""
        brief = self._brief(task, sandbox) if reads_inputs(agent) else Brief("")
        limits = self.suites[task.suite].limits
        budget = budget or self.budget
        episode = Episode(task, brief, sandbox, limits, budget, self._limit_overrides(), epoch, self._models())
        with captured() as printed:
            try:
                episode.prefer_limits(getattr(agent, "limits", {}))
                try:
                    reply = call_agent(agent, episode, own_thread=own_thread)
                finally:
                    episode.check_model()
                _take_reply(episode, reply)
            except EpisodeOver:
                pass
            except Outage as outage:
                episode.abort(outage)
            except BaseException as bug:
                if not (own_thread or isinstance(bug, Exception | SystemExit)):
                    raise
                episode.record("error", text=traceback.format_exc())
                place = traceback.extract_tb(bug.__traceback__)[-1]
                episode.abort(AgentError(f"the agent raised {bug!r} at {place.filename}:{place.lineno}"))
        if episode.fatal:
            self._note(Outage(episode.fatal, fatal=True))
        if printed.tell():
            episode.record("note", text=f"the agent printed:\n{printed.getvalue()}")
        return episode.attempt()

    def grade_attempt(self, task: Task, attempt: Attempt) -> tuple[Verdict, float]:
        """The verdict on an attempt, and the seconds that grading took."""
        if attempt.submission is None:
            assert attempt.verdict is not None
            return attempt.verdict, 0.0
        return self.graders.grade_submission(task, attempt.submission)

    # Their names in the first release.
    play, judge, sandbox_level = run_episode, grade_attempt, backend_name

    def check_grader(self, task: Task) -> Verdict | None:
        try:
            self.suites[task.suite].check(task)
        except Outage as outage:
            return self._error(outage)
        return None

    def grade_submission(self, task: Task, submission: Submission) -> tuple[Verdict, float]:
        if submission.is_reply and isinstance(submission.content, str) and split_reply(submission.content).is_cut_off:
            return Verdict(Status.TRUNCATED, "the reply ends inside its reasoning, before any answer"), 0.0
        clock = Clock()
        try:
            with clock.current():
                verdict = checked_verdict(self.suites[task.suite].grade(task, submission))
        except Outage as outage:
            verdict = self._error(outage)
        except Exception as bug:
            verdict = Verdict(Status.INTERNAL_ERROR, f"the grader raised {bug!r}", None, log=traceback.format_exc())
        return verdict, clock.seconds

    def _brief(self, task: Task, sandbox: Sandbox) -> Brief | Outage:
        """An outage is a new one, because the original's traceback leads to the suite and its answers."""
        try:
            brief = self._suite_brief(task, sandbox)
        except Outage as outage:
            return restated(outage, str(outage), fatal=outage.fatal)
        if error := self.graders.check_grader(task):
            ungradable = Outage(error.message)
            ungradable.status = error.status
            return ungradable
        return brief

    def _suite_brief(self, task: Task, sandbox: Sandbox) -> Brief:
        brief = self.suites[task.suite].brief(task, sandbox)
        return replace(brief, tools=with_python(brief.tools, sandbox)) if self.settings.python_tool else brief

    def _models(self) -> Callable[[Episode], MeteredModel] | None:
        if not self.model:
            return None
        from pytest_dsbench.providers.episode_model import EpisodeModel

        return partial(EpisodeModel, self.model)

    def _error(self, outage: Outage) -> Verdict:
        self._note(outage)
        return Verdict(outage.status, str(outage), reward=None)

    def _note(self, outage: Outage) -> None:
        if outage.fatal:
            (fatal_listener.get() or self.on_fatal)(one_line(str(outage)))

    def _limit_overrides(self) -> dict[str, Any]:
        names: Sequence[str] = ("turns", "tokens", "seconds", "tool_output")
        return {name: value for name in names if (value := getattr(self.settings, f"max_{name}"))}


def _require_posix() -> None:
    try:
        import fcntl  # noqa: F401  (Run folders and the cache are locked with it.)
    except ImportError:
        raise SettingsError("Benchmarks do not run on Windows itself: use WSL 2 or a Linux container.") from None


def reads_inputs(agent: Agent) -> bool:
    """False for agents that only repeat stored answers, and so work without the input files."""
    return bool(getattr(agent, "reads_inputs", True))


def _take_reply(episode: Episode, reply: object) -> None:
    if reply is None or episode.finished:
        return
    if not isinstance(reply, str):
        raise AgentError(f"the agent returned {type(reply).__name__}; it must return text or None")
    episode.record("reply", text=reply)
    if reply.strip():
        episode.submit(Submission(reply, is_reply=True))
