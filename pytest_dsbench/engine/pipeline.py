"""Keeps many items in flight, each on a thread of its own."""

import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import closing
from dataclasses import replace
from functools import partial

from pytest_dsbench.core.episode import Agent
from pytest_dsbench.core.errors import Outage, Status
from pytest_dsbench.core.records import Attempt, Result
from pytest_dsbench.core.sandbox import Sandbox
from pytest_dsbench.engine.agent_calls import ends_itself
from pytest_dsbench.engine.budget import INTERRUPTED, Stoppable
from pytest_dsbench.engine.engine import Engine, fatal_listener
from pytest_dsbench.engine.entries import Entry, error_result, result_of
from pytest_dsbench.engine.state import Recorder
from pytest_dsbench.util.machine import cpu_count
from pytest_dsbench.util.secrets import redact
from pytest_dsbench.util.threads import spawn

BACKLOG = 1024
"""Answers that may wait for a grader before episodes are held back."""
_POLL_SECONDS = 0.05


def episode_limit(concurrency: int | str | None, agent: Agent) -> Callable[[], int]:
    """For ``auto``, a model's server sets it. Other agents have nothing to go by but the machine."""
    if isinstance(concurrency, int):
        return lambda: concurrency
    if throttle := getattr(agent, "throttle", None):
        return lambda: throttle.limit
    limit = 4 * cpu_count()
    return lambda: limit


class Pipeline:
    def __init__(
        self,
        engine: Engine,
        agent: Agent,
        recorder: Recorder,
        budget: Stoppable,
        limit: Callable[[], int],
        backlog: int = BACKLOG,
    ) -> None:
        self.on_fatal: Callable[[str], None] | None = None
        self._engine, self._agent, self._recorder, self._budget = engine, agent, recorder, budget
        self._limit, self._backlog = limit, backlog
        self._episodes = self._items = 0
        self._sandboxes: set[Sandbox] = set()
        self._closed = False
        self._changed = threading.Condition()

    def start(self, take: Callable[[], Entry | None], done: Callable[[Entry, Result | None], None]) -> Future[None]:
        """Run what ``take`` gives until it gives None. The future ends with the last item.

        ``done`` gets None for an item that the run's stop left without an answer, and that cost nothing.
        """
        return spawn(partial(self._feed, take, done))

    def wait(self, seconds: float | None = None) -> None:
        """For the items that have started."""
        with self._changed:
            self._changed.wait_for(lambda: not self._items, seconds)

    def close(self) -> None:
        """Start nothing more, record nothing more, and end the sandboxes."""
        self._closed = True
        for sandbox in self._sandboxes.copy():
            sandbox.close()

    def _feed(self, take: Callable[[], Entry | None], done: Callable[[Entry, Result | None], None]) -> None:
        fatal_listener.set(self.on_fatal)
        while not self._closed:
            with self._changed:  # Polled, because a server can raise the limit while no episode ends.
                if not self._changed.wait_for(self._has_room, _POLL_SECONDS):
                    continue
            if (entry := take()) is None:
                break
            self._count(episodes=1, items=1)
            spawn(partial(self._work, entry, done))
        self.wait()

    def _has_room(self) -> bool:
        limit = self._limit()
        return self._episodes < limit and self._items < limit + self._backlog

    def _count(self, *, episodes: int = 0, items: int = 0) -> None:
        with self._changed:
            self._episodes += episodes
            self._items += items
            self._changed.notify_all()

    def _work(self, entry: Entry, done: Callable[[Entry, Result | None], None]) -> None:
        result = None
        try:
            result, log, picture = self._run(entry)
            if result and not self._closed:
                self._recorder.add_result(result, redact(log), picture)
        finally:
            try:
                done(entry, result)
            finally:
                self._count(items=-1)

    def _run(self, entry: Entry) -> tuple[Result | None, str, str]:
        try:
            try:
                attempt = self._recorder.begin_episode(entry.key) or self._attempt(entry)
            finally:
                self._count(episodes=-1)
            if attempt is None or self._closed:
                return None, "", ""
            verdict, seconds = self._engine.grade_attempt(entry.task, attempt)
            return result_of(entry.task, attempt, verdict, seconds, entry.epoch), verdict.log, verdict.picture
        except Outage as outage:
            return error_result(entry, outage.status, str(outage)), "", ""
        except Exception as bug:
            return error_result(entry, Status.INTERNAL_ERROR, f"the engine raised {bug!r}"), traceback.format_exc(), ""

    def _attempt(self, entry: Entry) -> Attempt | None:
        attempt = None
        try:
            if not self._budget.stop_reason():
                attempt = self._in_sandbox(entry)
            if attempt and not self._is_worth_keeping(attempt):
                attempt = None
        finally:
            self._recorder.end_episode(entry.key, attempt)
        return attempt and replace(attempt, transcript=(), files={})

    def _in_sandbox(self, entry: Entry) -> Attempt:
        with closing(self._engine.sandbox(entry.task)) as sandbox:
            self._sandboxes.add(sandbox)
            try:
                budget = self._budget.for_episode()
                return self._engine.run_episode(
                    entry.task, self._agent, sandbox, budget, epoch=entry.epoch, own_thread=True
                )
            finally:
                self._sandboxes.remove(sandbox)

    def _is_worth_keeping(self, attempt: Attempt) -> bool:
        if self._closed:
            return False
        if attempt.verdict and attempt.verdict.status is Status.STOPPED and self._budget.stop_reason():
            return attempt.usage is not None
        # Ctrl-C also hits the child processes of a user's agent, which could spoil its answer.
        return ends_itself(self._agent) or self._budget.stop_reason() != INTERRUPTED
