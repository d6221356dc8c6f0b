"""Joins suites, sandboxes and agents. pytest, the server and plain Python all play episodes here."""

import signal
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from types import TracebackType
from typing import Any, Self

from pytest_dsbench.agents.loading import LoadedAgent, load_agent, load_judge
from pytest_dsbench.core.episode import Agent, Budget, Episode
from pytest_dsbench.core.errors import AgentError, EpisodeOver, Outage, SettingsError, Status
from pytest_dsbench.core.records import Attempt, Brief, Progress, Result, Submission, Task, Verdict
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.core.settings import Settings
from pytest_dsbench.core.suite import Context, Suite
from pytest_dsbench.sandbox.backends import choose_backend
from pytest_dsbench.sandbox.client import WorkerSandbox
from pytest_dsbench.util.text import keep_environment_secret, one_line, suggestion

# Built-in agents end themselves on time. The alarm is for agents that hang, so it comes later.
_ALARM_GRACE_SECONDS = 2.0


def _silent(line: str) -> None:
    """The default ``Progress``."""


class Engine:
    """The suites under one set of settings, given as keywords: ``Bench(data="starter")``.

    Agents and judges are looked for by name in the ``agents/`` of the ``folders``, or of the current one.
    """

    def __init__(self, *folders: Path, **settings: object) -> None:
        keep_environment_secret()
        self.settings = Settings.parse(settings)
        self.backend = cache(partial(choose_backend, self.settings))
        self._folders = folders or (Path.cwd(),)
        self._agent_runs_code = False
        judge = load_judge(self.settings, self._folders) if self.settings.judge else None
        self._context = context = Context(self.settings, self.backend, judge)
        self.suites: dict[str, Suite] = {name: suite(context) for name, suite in SUITES.items()}
        self.on_fatal: Callable[[str], None] = _silent
        self._prepared: set[tuple[Task, bool]] = set()
        self._preparing = threading.Lock()

    def tasks(self, suite: str | None = None) -> list[Task]:
        """The tasks of one suite, or of all."""
        if suite is not None and suite not in self.suites:
            raise SettingsError(f"There is no suite {suite}.{suggestion(suite, list(self.suites))}")
        return [task for name in ([suite] if suite else self.suites) for task in self.suites[name].tasks()]

    def run(self, task: Task, agent: Agent) -> Result:
        """Let ``agent`` play one episode, and grade it."""
        self.prepare([task], inputs=reads_inputs(agent))
        with closing(self.sandbox(task)) as sandbox:
            attempt = self.play(task, agent, sandbox)
        return result_of(task, attempt, *self.judge(task, attempt))

    @contextmanager
    def episode(self, task: Task) -> Iterator[Episode]:
        """An episode to drive call by call. Its sandbox ends with the ``with`` block."""
        self.prepare([task])
        with closing(self.sandbox(task)) as sandbox:
            suite = self.suites[task.suite]
            suite.check(task)
            yield Episode(task, suite.brief(task, sandbox), sandbox, suite.limits, imposed=self._imposed_limits())

    def grade(self, episode: Episode) -> Result:
        """End an episode and grade it. An outage gives a result whose ``reward`` is ``None``."""
        attempt = episode.attempt()
        return result_of(episode.task, attempt, *self.judge(episode.task, attempt))

    def close(self) -> None:
        for suite in self.suites.values():
            suite.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self.close()

    # The steps below are the plugin's, which puts fixtures and the journal between them.

    def load_agent(self) -> LoadedAgent:
        """The agent that the settings name."""
        agent = load_agent(self.settings.agent, self.suites, self._folders, self.settings)
        self._agent_runs_code = getattr(agent.play, "needs_sandbox", False)
        return agent

    def prepare(self, tasks: Iterable[Task], progress: Progress = _silent, *, inputs: bool = True) -> None:
        with self._preparing:
            new = [task for task in tasks if (task, inputs) not in self._prepared]
            for name, suite in self.suites.items():
                if chosen := [task for task in new if task.suite == name]:
                    suite.prepare(chosen, progress, inputs=inputs)
            if new and self._agent_runs_code:
                self.backend().prepare((), progress)
            self._prepared.update((task, inputs) for task in new)

    def check_judge(self, tasks: Iterable[Task]) -> None:
        if self._context.judge and any(task.suite == "analysis" for task in tasks):
            self._context.judge.check()

    def sandbox_level(self, tasks: Iterable[Task]) -> str:
        """The level that these tasks run in, or ``unused`` if nothing runs code."""
        samples = {task.suite: task for task in tasks}.values()
        runs_code = any(self.suites[task.suite].workspace(task).layers for task in samples)
        return self.backend().name if runs_code or self._agent_runs_code else "unused"

    def sandbox(self, task: Task) -> Sandbox:
        """The agent's sandbox, which starts on first use."""
        spec = self.suites[task.suite].workspace(task)
        spec = replace(spec, limits=spec.limits.under(self.settings), network=self.settings.network)
        return WorkerSandbox(self.backend, spec)

    def play(self, task: Task, agent: Agent, sandbox: Sandbox, budget: Budget | None = None) -> Attempt:
        suite = self.suites[task.suite]
        brief: Brief | Outage
        try:
            brief = suite.brief(task, sandbox) if reads_inputs(agent) else Brief("")
            if reads_inputs(agent):
                suite.check(task)
        except Outage as outage:
            # A copy, because the original's traceback leads to the suite and its answers.
            brief = type(outage)(str(outage), fatal=outage.fatal)
        episode = Episode(task, brief, sandbox, suite.limits, budget, self._imposed_limits())
        try:
            episode.prefer_limits(getattr(agent, "limits", {}))
            with _alarm(episode):
                _take_reply(episode, agent(episode))
        except EpisodeOver:
            pass
        except Outage as outage:
            self._note(outage)
            episode.abort(outage)
        except (Exception, SystemExit) as bug:
            episode.record("error", text=traceback.format_exc())
            place = traceback.extract_tb(bug.__traceback__)[-1]
            episode.abort(AgentError(f"the agent raised {bug!r} at {place.filename}:{place.lineno}"))
        return episode.attempt()

    def judge(self, task: Task, attempt: Attempt) -> tuple[Verdict, float]:
        """The verdict on an attempt, and the seconds that grading took."""
        if attempt.submission is None:
            assert attempt.verdict is not None
            return attempt.verdict, 0.0
        started = time.monotonic()
        try:
            verdict = self.suites[task.suite].grade(task, attempt.submission)
        except Outage as outage:
            self._note(outage)
            verdict = Verdict(outage.status, str(outage), reward=None)
        except Exception as bug:
            verdict = Verdict(Status.INTERNAL_ERROR, f"the grader raised {bug!r}", None, log=traceback.format_exc())
        return verdict, time.monotonic() - started

    def _note(self, outage: Outage) -> None:
        if outage.fatal:
            self.on_fatal(one_line(str(outage)))

    def _imposed_limits(self) -> dict[str, Any]:
        names: Sequence[str] = ("turns", "tokens", "seconds", "tool_output")
        return {name: value for name in names if (value := getattr(self.settings, f"max_{name}"))}


def reads_inputs(agent: Agent) -> bool:
    """False for agents that only repeat stored answers, and so work without the input files."""
    return bool(getattr(agent, "reads_inputs", True))


def result_of(task: Task, attempt: Attempt, verdict: Verdict, grade_seconds: float, epoch: int = 1) -> Result:
    return Result(
        suite=task.suite,
        task=task.id,
        epoch=epoch,
        group=task.group or task.id,
        tags={key: one_line(value) for key, value in task.tags.items()},
        status=verdict.status,
        reward=verdict.reward,
        message=one_line(verdict.message),
        details={
            k: one_line(v) if isinstance(v, str) else v for k, v in {**attempt.details, **verdict.details}.items()
        },
        usage=attempt.usage,
        judge_usage=verdict.judge_usage,
        turns=attempt.turns,
        agent_seconds=round(attempt.seconds, 3),
        grade_seconds=round(grade_seconds, 3),
    )


def _take_reply(episode: Episode, reply: object) -> None:
    if reply is None or episode.finished:
        return
    if not isinstance(reply, str):
        raise AgentError(f"the agent returned {type(reply).__name__}; it must return text or None")
    episode.record("reply", text=reply)
    if reply.strip():
        episode.submit(Submission(reply, is_reply=True))


@contextmanager
def _alarm(episode: Episode) -> Iterator[None]:
    """Interrupt an agent that hangs past its deadline, where signals allow it."""
    if threading.current_thread() is not threading.main_thread() or not hasattr(signal, "setitimer"):
        yield
        return

    def ring(*_: object) -> None:
        left = episode.seconds_left + _ALARM_GRACE_SECONDS
        if left <= 0 and not episode.is_waiting:
            episode.fail(Status.TIMEOUT, f"no answer within the episode's {episode.limits.seconds:g} seconds")
        signal.setitimer(signal.ITIMER_REAL, min(max(left, 0.5), 86400))

    previous = signal.signal(signal.SIGALRM, ring)
    episode.on_new_limits = ring
    try:
        ring()
        yield
    finally:
        episode.on_new_limits = lambda: None
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
