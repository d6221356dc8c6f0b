"""What an episode may use, what it has used, and how it ended."""

import threading
import weakref
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, NoReturn, Protocol

from pytest_dsbench.core.errors import EpisodeOver, Outage, Status, Stopped
from pytest_dsbench.core.records import EpisodeLimits, Step, Submission, Usage, Verdict
from pytest_dsbench.util.clock import Clock
from pytest_dsbench.util.secrets import redact

LAST_TURN = "[You have reached your limits: this is your last turn. Hand in your answer now.]"


class Budget(Protocol):
    """The run's cost cap, as one episode or the judge sees it."""

    def reserve(self, cost: float) -> int:
        """Wait until a request that may cost this much fits under the cap. Gives a number for ``release``."""

    def release(self, reservation: int) -> None: ...

    def spend(self, cost: float | None, estimated: bool) -> None: ...


class RunHandle(Budget, Protocol):
    """One episode's line to its run."""

    def stop_reason(self) -> str | None:
        """Why the episode may take no further turn."""

    def add_step(self, step: Step) -> None:
        """Journal a paid reply or a tool's result."""


class Metered:
    """The half of ``Episode`` that the built-in agents, the model bridge and the engine use."""

    def __init__(self, limits: EpisodeLimits, run: RunHandle | None, overrides: Mapping[str, Any]) -> None:
        """``overrides`` are the limits that the user set for the run, which an agent's own do not replace."""
        self.clock = Clock()
        self.model_clock = Clock()
        """Runs while a request to the model is under way, and ``clock`` does not."""
        self.model_clock.pause()
        self.limits = replace(limits, **overrides)
        self.turns = self.tokens = 0
        self.usage: Usage | None = None
        self.ending: Submission | Verdict | None = None
        self.fatal = ""
        """The message of an outage that must stop the run, even if the agent swallowed it."""
        self.earlier_steps: deque[Step] = deque()
        """What the journal has of this episode from before a resume, and the agent has yet to go through."""
        self._overrides = overrides
        # Weakly, because it leads to the suites and their answers. The engine keeps it alive.
        self._run = weakref.ref(run) if run else lambda: None
        self._counting = threading.RLock()  # Not the lock of tool calls, because requests go on while a tool runs.

    @property
    def finished(self) -> bool:
        """Whether the episode has ended: with an answer, at a limit or in an outage."""
        return self.ending is not None

    @property
    def seconds_left(self) -> float:
        """Of the episode's working time, which is that of its commands and of the agent's own code."""
        return self.limits.seconds - self.clock.seconds

    @property
    def budget(self) -> Budget | None:
        return self._run()

    def prefer_limits(self, limits: Mapping[str, Any]) -> None:
        """Replace the suite's defaults with the agent's own."""
        self.limits = replace(self.limits, **{**limits, **self._overrides})

    def check_time(self) -> None:
        if self.seconds_left <= 0:
            self.time_out()

    def begin_turn(self) -> None:
        """Call before each model request. Raises if there must be none."""
        self.check_time()
        with self._counting:
            if self.turns >= self.limits.turns:
                self.fail(Status.TURN_LIMIT, f"no answer within {self.limits.turns} turns")
            if self.tokens >= self.limits.tokens:
                self.fail(Status.TOKEN_LIMIT, f"no answer within {self.limits.tokens:,} tokens")
            self.check_stop()
            self.turns += 1

    def cancel_turn(self) -> None:
        """Give back a turn that brought no reply."""
        with self._counting:
            self.turns -= 1

    def check_going(self) -> None:
        """Raises if the episode has ended, or the run is ending early."""
        if self.finished:
            raise EpisodeOver(Status.STOPPED, "the episode is over")
        self.check_stop()

    def check_stop(self) -> None:
        """Raises if the run is ending early."""
        run = self._run()
        if run and (reason := run.stop_reason()):
            raise Stopped(reason)

    def is_last_turn(self, tokens: float = 0) -> bool:
        """Whether the limits allow no turn after the next one, if that takes this many tokens."""
        return self.turns + 1 >= self.limits.turns or self.tokens + tokens >= self.limits.tokens

    @contextmanager
    def waiting_for_model(self) -> Iterator[None]:
        """A model's speed is not its skill, so this time is reported apart, and no limit applies to it."""
        self.model_clock.resume()
        try:
            with self.clock.paused():
                yield
        finally:
            self.model_clock.pause()

    def count(self, usage: Usage) -> None:
        """Add a paid reply to the episode's usage, also one that was of no use."""
        with self._counting:
            self.usage = usage if self.usage is None else self.usage + usage

    def use_tokens(self, usage: Usage) -> None:
        """Hold a turn's reply against the token limit."""
        with self._counting:
            self.tokens += (usage.input_tokens or 0) + (usage.output_tokens or 0)

    def journal(self, kind: str, **content: object) -> None:
        """Keep a step on disk at once, with the time that the episode has used so far."""
        if run := self._run():
            run.add_step({"kind": kind, **content, "seconds": self.clock.seconds, "waited": self.model_clock.seconds})

    def take_step(self) -> Step:
        """The next of ``earlier_steps``. The clocks are set to what they showed then."""
        step = self.earlier_steps.popleft()
        self.clock.exclude(self.clock.seconds - step["seconds"])
        self.model_clock.exclude(self.model_clock.seconds - step["waited"])
        return step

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
            self.ending = replace(verdict, message=redact(verdict.message))
