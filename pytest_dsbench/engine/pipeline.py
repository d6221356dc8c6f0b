"""Keeps many items in flight, each on a thread of its own."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial

from pytest_dsbench.core.agent import DeclaredAgent
from pytest_dsbench.core.records import Result
from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.engine.run import Start
from pytest_dsbench.engine.runner import Runner
from pytest_dsbench.util.threads import background, supervised

BACKLOG = 1024
"""Items whose episode is over and that are not done with yet. More of them hold new episodes back."""
_POLL_SECONDS = 0.05


class Pipeline:
    """Runs what ``take`` gives until it gives None or the run stops, and tells ``done`` of each.

    ``done`` gets None for an item that the run's stop left without a result.
    """

    def __init__(
        self,
        runner: Runner,
        agent: DeclaredAgent,
        concurrency: int | str | None,
        take: Callable[[], Entry | None],
        done: Callable[[Entry, Result | None], None],
    ) -> None:
        self.backlog: Callable[[], int] = lambda: BACKLOG
        """How many answers may wait for their grade."""
        self.limit: Callable[[], int] = self._usual_limit
        """How many episodes to keep in flight."""
        self._runner, self._agent, self._take, self._done = runner, agent, take, done
        self._fixed_limit = concurrency if isinstance(concurrency, int) else None
        self._episodes: set[int] = set()
        self._items: set[int] = set()
        self._changed = threading.Condition()

    def start(self) -> Future[None]:
        """The future ends with the last item."""
        with supervised(self._runner.fail):
            return background(self._feed)

    def wait(self, seconds: float | None = None) -> None:
        """Wait for the items that have started."""
        with self._changed:
            self._changed.wait_for(lambda: not self._items, seconds)

    def _feed(self) -> None:
        try:
            while self._start_next():
                pass
        except BaseException as error:
            self._runner.fail(error)
        self.wait()

    def _start_next(self) -> bool:
        with self._changed:
            # Polled, because a server can raise the limit while no episode ends.
            while not (self._has_room() or self._runner.is_closed):
                self._changed.wait(_POLL_SECONDS)
        entry = self._take()
        if entry is None:
            return False
        start = None
        try:
            start = self._runner.admit(entry, self._agent, self._fixed_limit)
            if start:
                with self._changed:
                    self._episodes.add(start.ticket)
                    self._items.add(start.ticket)
                background(partial(self._work, entry, start))
                return True
        except BaseException as error:
            self._runner.fail(error)
        self._end(entry, start, None)
        return False

    def _usual_limit(self) -> int:
        pace = self._agent.pace
        return self._fixed_limit or (pace.episodes if pace else 4 * self._runner.engine.pools.cpus)

    def _has_room(self) -> bool:
        limit = self.limit()
        return len(self._episodes) < limit and len(self._items) < limit + self.backlog()

    def _work(self, entry: Entry, start: Start) -> None:
        result = None
        try:
            on_answer = partial(self._remove, start, self._episodes)
            result = self._runner.run(entry, self._agent, start, own_thread=True, on_answer=on_answer)
        except BaseException as error:
            self._runner.fail(error)
        finally:
            self._end(entry, start, result)

    def _end(self, entry: Entry, start: Start | None, result: Result | None) -> None:
        try:
            self._done(entry, result)
        finally:
            if start:
                self._remove(start, self._episodes, self._items)

    def _remove(self, start: Start, *tickets: set[int]) -> None:
        with self._changed:
            for held in tickets:
                held.discard(start.ticket)
            self._changed.notify_all()
