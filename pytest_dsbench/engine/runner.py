"""The one loop: runs an episode, journals its answer, grades it and records the result. Every front end calls it."""

import traceback
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import partial

from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.episode import Episode
from pytest_dsbench.core.errors import AgentError, EpisodeOver, Outage, Status, restated
from pytest_dsbench.core.records import Attempt, Brief, Result, Step, Submission, Verdict
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.engine.agent_calls import call_agent
from pytest_dsbench.engine.budget import INTERRUPTED, Ticket
from pytest_dsbench.engine.engine import Engine
from pytest_dsbench.engine.entries import Entry, error_result, result_of
from pytest_dsbench.engine.run import Run, Start
from pytest_dsbench.util.output import captured
from pytest_dsbench.util.secrets import redact, redact_bytes
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import supervised

_UNADMITTED = Start(ticket=-2)
"""For an episode that its caller drives, and that waits for no room in the run."""
_MOST_RESTARTS = 3


class Runner:
    """Threads may share one. In a pytest worker, ``run`` stands for the controller's."""

    def __init__(self, engine: Engine, run: Run) -> None:
        self.engine, self._run = engine, run
        self._sandboxes: set[Sandbox] = set()
        self.is_closed = False

    def stop(self, reason: str) -> None:
        self._run.stop(reason)

    def stop_reason(self) -> str | None:
        return self._run.stop_reason()

    def fail(self, error: BaseException) -> None:
        """End the run for an exception in our own code."""
        self.stop(_cause(error))

    def close(self) -> None:
        """Record nothing more, and end the sandboxes."""
        self.is_closed = True
        for sandbox in self._sandboxes.copy():
            sandbox.close()

    def admit(self, entry: Entry, agent: DeclaredAgent, most_in_flight: int | None) -> Start | None:
        """Wait until the run has room for this item. None if it stops instead."""
        if self.is_closed or self.stop_reason():
            return None
        turn_limit = self.engine.limits(entry.task, agent.limits).turns
        return self._run.admit(entry.key, turn_limit, agent.resumes, most_in_flight)

    def run(
        self,
        entry: Entry,
        agent: DeclaredAgent,
        start: Start,
        *,
        sandbox: Sandbox | None = None,
        own_thread: bool = False,
        on_answer: Callable[[], None] = lambda: None,
    ) -> Result | None:
        """Take an admitted item to its result. It has none if the run's stop cut it off before it cost anything."""
        try:
            attempt = start.attempt
            if attempt is None:
                if self.stop_reason():  # Since it was admitted.
                    return None
                attempt = self.attempt(entry, agent, start, sandbox=sandbox, own_thread=own_thread)
                if sandbox is None:
                    attempt = self._restart_if_lost(entry, agent, start, attempt, own_thread)
                if not self._is_worth_keeping(attempt, agent):
                    return None
                self._run.add_attempt(entry.key, attempt)
                attempt = replace(attempt, transcript=(), files={})  # A thousand of them may wait for a grader.
            self._run.end_episode(start.ticket)
            on_answer()
            return self.grade(entry, attempt)
        except Outage as outage:
            if outage.fatal:
                self.stop(one_line(str(outage)))
            return self._run.add_result(error_result(entry, outage.status, str(outage)))
        except Exception as bug:
            self.fail(bug)
            return self._run.add_result(error_result(entry, Status.INTERNAL_ERROR, _cause(bug)), traceback.format_exc())
        finally:
            self._run.leave(start.ticket)

    @contextmanager
    def episode(
        self,
        entry: Entry,
        agent: DeclaredAgent | None = None,
        start: Start = _UNADMITTED,
        *,
        sandbox: Sandbox | None = None,
        waits: bool = True,
    ) -> Iterator[Episode]:
        """An episode, with a sandbox that ends with the ``with`` block unless it was given.

        Without ``agent``, the caller drives it call by call. Only those calls then count on its clock, and an
        outage in the set-up is raised here.
        """
        engine, task = self.engine, entry.task
        with ExitStack() as cleanup:
            if sandbox is None:
                sandbox = cleanup.enter_context(closing(engine.sandbox(task, waits=waits)))
                self._sandboxes.add(sandbox)
                cleanup.callback(self._sandboxes.remove, sandbox)
            brief = self._brief(entry, sandbox) if agent is None or agent.reads_inputs else Brief("")
            if agent is None and isinstance(brief, Outage):
                raise brief
            add_step = partial(self._add_step, entry)
            handle = _Handle(self._run.account, start.ticket, self.stop_reason, add_step)
            limits = engine.limits(task, agent.limits if agent else {})
            episode = Episode(task, brief, sandbox, limits, handle, engine.given_limits, entry.epoch, driven=not agent)
            episode.earlier_steps.extend(start.steps)
            if engine.model:
                from pytest_dsbench.providers.episode_model import EpisodeModel

                episode.metered_model = cleanup.enter_context(closing(EpisodeModel(engine.model, episode)))
            yield episode

    def attempt(
        self,
        entry: Entry,
        agent: DeclaredAgent,
        start: Start = _UNADMITTED,
        *,
        sandbox: Sandbox | None = None,
        own_thread: bool = False,
    ) -> Attempt:
        """Let ``agent`` run one episode."""
        with self.episode(entry, agent, start, sandbox=sandbox) as episode, captured() as printed:
            try:
                with supervised(lambda error: episode.abort(Outage(_cause(error), fatal=True))):
                    _take_reply(episode, _reply_of(agent, episode, own_thread))
            except EpisodeOver:
                pass
            except Outage as outage:
                episode.abort(outage)
            except BaseException as bug:
                if not (own_thread or isinstance(bug, Exception | SystemExit)):
                    raise
                episode.record("error", text=traceback.format_exc())
                if agent.runs_on_host and not _is_thread_limit(bug):
                    episode.abort(AgentError(f"the agent raised {bug!r} at {_place(bug)}"))
                else:
                    episode.abort(Outage(_cause(bug), fatal=_is_thread_limit(bug)))
        if episode.fatal:
            self.stop(one_line(episode.fatal))
        if printed.tell():
            episode.record("note", text=f"the agent printed:\n{printed.getvalue()}")
        return attempt_of(episode)

    def grade(self, entry: Entry, attempt: Attempt) -> Result:
        """Grade an attempt, and record its result. An outage gives one whose ``reward`` is ``None``."""
        verdict, seconds = attempt.verdict, 0.0
        if verdict is None:
            assert attempt.submission
            try:
                verdict, seconds = self.engine.graders.grade_submission(entry.task, attempt.submission)
            except Outage as outage:
                if outage.fatal:
                    self.stop(one_line(str(outage)))
                verdict = Verdict(outage.status, str(outage), reward=None)
        suite = self.engine.suites[entry.task.suite]
        if verdict.reward is not None and not suite.context.is_training:
            verdict = suite.annotated(entry.task, verdict)
        result = result_of(entry.task, attempt, verdict, seconds, entry.epoch)
        if self.is_closed:
            return result
        return self._run.add_result(result, redact(verdict.log), verdict.picture, verdict.evidence)

    def _restart_if_lost(
        self, entry: Entry, agent: DeclaredAgent, start: Start, attempt: Attempt, own_thread: bool
    ) -> Attempt:
        """Start an episode again whose sandbox was lost with a cluster's node and could not be rebuilt."""
        lost_turns = 0
        for _ in range(_MOST_RESTARTS):
            is_lost = attempt.verdict and attempt.verdict.status is Status.WORKER_LOST
            if not is_lost or self.is_closed or self.stop_reason():
                break
            self._run.add_attempt(entry.key, attempt)  # So that the run's totals count what it cost.
            self._run.forget_steps(entry.key)
            lost_turns += attempt.turns
            attempt = self.attempt(entry, agent, replace(start, steps=()), own_thread=own_thread)
            attempt = replace(attempt, details={**attempt.details, "turns_lost_with_node": lost_turns})
        return attempt

    def _add_step(self, entry: Entry, step: Step) -> None:
        """A paid reply is kept even after ``close``, but not the result of a command that this has cut short."""
        if step["kind"] == "reply" or not self.is_closed:
            self._run.add_step(entry.key, step)

    def _brief(self, entry: Entry, sandbox: Sandbox) -> Brief | Outage:
        """An outage is a new one, because the original's traceback leads to the suite and its answers."""
        try:
            brief = self.engine.brief(entry.task, sandbox)
            self.engine.graders.check_grader(entry.task)
        except Outage as outage:
            return restated(outage, str(outage), fatal=outage.fatal)
        except Exception as bug:
            return Outage(f"the suite raised {bug!r} at {_place(bug)}")
        return brief

    def _is_worth_keeping(self, attempt: Attempt, agent: DeclaredAgent) -> bool:
        reason = self.stop_reason()
        if self.is_closed:
            return False
        if reason and attempt.verdict and attempt.verdict.status is Status.STOPPED:
            return attempt.usage is not None
        # Ctrl-C also hits the child processes of a user's agent, which could spoil its answer.
        return not (agent.runs_on_host and reason == INTERRUPTED)


class Batch(Runner):
    """A runner for one of a caller's batches of episodes. What stops it does not stop the caller's next."""

    _reason: str | None = None

    def stop(self, reason: str) -> None:
        self._reason = self._reason or reason

    def stop_reason(self) -> str | None:
        return self._reason or super().stop_reason()


@dataclass(frozen=True, eq=False)
class _Handle(Ticket):
    """A ``RunHandle``."""

    stop_reason: Callable[[], str | None]
    add_step: Callable[[Step], None]


def attempt_of(episode: Episode) -> Attempt:
    """End an episode, if nothing else has, and say what came of it."""
    if episode.metered_model:
        episode.metered_model.close()
    with suppress(EpisodeOver):
        episode.fail(Status.NO_ANSWER, "the agent ended without an answer")
    ending = episode.ending
    return Attempt(
        submission=ending if isinstance(ending, Submission) else None,
        verdict=ending if isinstance(ending, Verdict) else None,
        transcript=tuple(episode.transcript.events),
        usage=episode.usage,
        turns=episode.turns or episode.calls,
        seconds=episode.clock.seconds,
        model_seconds=episode.model_clock.seconds + episode.idle_seconds,
        details=dict(episode.details),
        files={name: redact_bytes(data) for name, data in episode.files.items()},
    )


def _reply_of(agent: DeclaredAgent, episode: Episode, own_thread: bool) -> object:
    try:
        return call_agent(agent, episode, own_thread=own_thread)
    finally:
        # If the agent gave up because its model's server refused a request, that is the cause.
        if episode.metered_model and not episode.finished:
            episode.metered_model.check_last_request()


def _take_reply(episode: Episode, reply: object) -> None:
    if reply is None or episode.finished:
        return
    if not isinstance(reply, str):
        raise AgentError(f"the agent returned {type(reply).__name__}; it must return text or None")
    episode.record("reply", text=reply)
    if reply.strip():
        episode.submit(Submission(reply, is_reply=True))


def _is_thread_limit(error: BaseException) -> bool:
    return isinstance(error, RuntimeError) and "start new thread" in str(error)


def _cause(error: BaseException) -> str:
    if _is_thread_limit(error):
        return "this machine can't start a new thread; lower --dsbench-concurrency, or raise its limit on processes"
    return f"pytest-dsbench itself raised {one_line(repr(error))} at {_place(error)}"


def _place(error: BaseException) -> str:
    frame = traceback.extract_tb(error.__traceback__)[-1]
    return f"{frame.filename}:{frame.lineno}"
