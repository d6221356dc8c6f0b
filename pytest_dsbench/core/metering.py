"""What an episode may use, what it has used, and how it ended."""

import threading
import weakref
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Protocol

from pytest_dsbench.core.errors import EpisodeOver, Outage, Status, Stopped
from pytest_dsbench.core.records import EpisodeLimits, Submission, Usage, Verdict
from pytest_dsbench.util.clock import Clock
from pytest_dsbench.util.secrets import redact


class Budget(Protocol):
    """The run's side of an episode, shared by all episodes."""

    def reserve(self, cost: float) -> int:
        """Wait until a request that may cost this much fits under the cap. Gives a number for ``release``."""

    def release(self, reservation: int) -> None: ...

    def spend(self, cost: float | None) -> None: ...

    def stop_reason(self) -> str | None: ...


class Metered:
    """The half of ``Episode`` that the built-in agents, the model bridge and the engine use."""

    def __init__(self, limits: EpisodeLimits, budget: Budget | None, overrides: Mapping[str, Any]) -> None:
        """``overrides`` are the limits that the user set for the run, which an agent's own do not replace."""
        self.clock = Clock()
        self.limits = replace(limits, **overrides)
        self.fatal = ""
        """The message of an outage that must stop the run, even if the agent swallowed it."""
        self.on_new_limits: Callable[[], None] = lambda: None
        self._overrides = overrides
        # Weakly, because it leads to the suites and their answers. The caller keeps it alive.
        self._budget = weakref.ref(budget) if budget else lambda: None
        self._counting = threading.RLock()  # Not the lock of tool calls, because requests go on while a tool runs.
        self._waits = self._tokens = self._turns = 0
        self._usage: Usage | None = None
        self._ending: Submission | Verdict | None = None

    @property
    def is_waiting(self) -> bool:
        return bool(self._waits)

    @property
    def finished(self) -> bool:
        """Whether the episode has ended: with an answer, at a limit or in an outage."""
        return self._ending is not None

    @property
    def seconds_left(self) -> float:
        """Of the episode's working time. Waits for a sandbox, a grader or a rate limit do not count."""
        # The clock is read first, because reading `starved` can itself wait for the interpreter.
        return self.limits.seconds - max(0.0, self.clock.seconds - self.clock.starved)

    def prefer_limits(self, limits: Mapping[str, Any]) -> None:
        """Replace the suite's defaults with the agent's own."""
        self.limits = replace(self.limits, **{**limits, **self._overrides})
        self.on_new_limits()

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            self.time_out()

    def begin_turn(self) -> None:
        """Call before each model request. Raises if there must be none."""
        self.check_time()
        with self._counting:
            if self._turns >= self.limits.turns:
                self.fail(Status.TURN_LIMIT, f"no answer within {self.limits.turns} turns")
            if self._tokens >= self.limits.tokens:
                self.fail(Status.TOKEN_LIMIT, f"no answer within {self.limits.tokens:,} tokens")
            self.check_stop()
            self._turns += 1

    def is_last_turn(self, tokens: float) -> bool:
        """Whether the limits allow no turn after the next one, if that takes this many tokens."""
        return self._turns + 1 >= self.limits.turns or self._tokens + tokens >= self.limits.tokens

    def cancel_turn(self) -> None:
        """Give back a turn that brought no reply."""
        with self._counting:
            self._turns -= 1

    def check_going(self) -> None:
        """Raises if the episode has ended, or the run is ending early."""
        if self.finished:
            raise EpisodeOver(Status.STOPPED, "the episode is over")
        self.check_stop()

    def check_stop(self) -> None:
        """Raises if the run is ending early."""
        if (budget := self._budget()) and (reason := budget.stop_reason()):
            raise Stopped(reason)

    @contextmanager
    def waiting(self) -> Iterator[None]:
        """Hold off the alarm during a wait that has its own time limit, and may yet be excluded from the clock."""
        with self._counting:
            self._waits += 1
        try:
            with self.clock.current():
                yield
        finally:
            with self._counting:
                self._waits -= 1

    @contextmanager
    def reserving(self, cost: float) -> Iterator[None]:
        """Around a model request that may cost this much, and the ``spend`` that follows it."""
        if not (budget := self._budget()):
            yield
            return
        with self.clock.paused():
            reservation = budget.reserve(cost)
        try:
            yield
        finally:
            budget.release(reservation)

    def spend(self, usage: Usage) -> None:
        """Count one model reply, also one that came too late."""
        with self._counting:
            self._usage = usage if self._usage is None else self._usage + usage
            self._tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)
        if budget := self._budget():
            budget.spend(usage.cost)

    def exclude_time(self, seconds: float) -> None:
        """Give back time that was lost to something other than the agent, such as a rate limit."""
        self.clock.exclude(seconds)

    excuse = exclude_time  # Its name in the first release.

    def fail(self, status: Status, message: str) -> NoReturn:
        """End the episode as the agent's failure."""
        self._end(Verdict(status, message))
        raise EpisodeOver(status, message)

    def time_out(self) -> NoReturn:
        self.fail(Status.TIMEOUT, f"no answer within the episode's {self.limits.seconds:g} seconds")

    def abort(self, outage: Outage) -> None:
        """End the episode as an error. It stays one, whatever the agent does with the exception."""
        if outage.fatal:
            self.fatal = self.fatal or str(outage)
        self._end(Verdict(outage.status, str(outage), reward=None))

    def _end(self, verdict: Verdict) -> None:
        if not self.finished:
            self._ending = replace(verdict, message=redact(verdict.message))
