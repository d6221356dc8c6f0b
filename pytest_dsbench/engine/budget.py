"""What a run has spent, what the requests under way may yet cost, and whether it must stop."""

import itertools
import threading
from collections.abc import Callable
from typing import Protocol

from pytest_dsbench.core.errors import Stopped
from pytest_dsbench.core.metering import Budget
from pytest_dsbench.core.records import Completion
from pytest_dsbench.core.suite import Judge
from pytest_dsbench.util.clock import queueing

INTERRUPTED = "the run was interrupted"
_ROUNDING = 1e-12


class RunBudget(Budget, Protocol):
    """All that an engine asks of the budget, which may be kept in another process."""

    def reserve(self, cost: float, begun: bool = False) -> int:
        """What has ``begun`` goes first: at the cap, all that unfinished episodes have spent is lost."""

    def stop(self, reason: str) -> None: ...

    def cap_reason(self) -> str | None: ...


class Account:
    def __init__(self, max_cost: float | None) -> None:
        self.spent = 0.0
        self.on_spend: Callable[[float], None] = lambda cost: None
        self._max_cost = max_cost
        self._dearest: float | None = None
        self._reserved: dict[int, float] = {}
        self._begun_waiting = 0
        self._numbers = itertools.count()
        self._stop_reason: str | None = None
        self._cap_reason: str | None = None
        self._changed = threading.Condition()

    def carry_over(self, spent: float) -> None:
        with self._changed:
            self.spent += spent
            if self._max_cost is not None and self.spent >= self._max_cost - _ROUNDING:
                self._reach_cap(f"the run has spent ${self.spent:.4f}, and --dsbench-max-cost is ${self._max_cost:g}")

    def reserve(self, cost: float, begun: bool = False) -> int:
        with self._changed:
            self._begun_waiting += begun
            try:
                self._changed.wait_for(lambda: (begun or not self._begun_waiting) and self._has_room(cost, begun))
            finally:
                self._begun_waiting -= begun
                if begun and not self._begun_waiting:
                    self._changed.notify_all()
            number = next(self._numbers)
            self._reserved[number] = cost
            return number

    def release(self, reservation: int) -> None:
        with self._changed:
            self._reserved.pop(reservation, None)
            self._changed.notify_all()

    def spend(self, cost: float | None) -> None:
        with self._changed:
            if cost is not None:
                self._dearest = max(cost, self._dearest or 0.0)
                self.carry_over(cost)
            elif self._max_cost is not None:
                self._reach_cap("--dsbench-max-cost cannot be kept, because a reply's cost is unknown")
        if cost:
            self.on_spend(cost)

    def stop(self, reason: str) -> None:
        self._stop_reason = self._stop_reason or reason

    def stop_reason(self) -> str | None:
        """Why no episode may take another turn."""
        return self._stop_reason

    def cap_reason(self) -> str | None:
        """Why nothing more may be spent, not even on grading."""
        return self._cap_reason

    def _reach_cap(self, reason: str) -> None:
        self._cap_reason = self._cap_reason or reason
        self.stop(reason)

    def _has_room(self, cost: float, begun: bool) -> bool:
        """A request that is alone always has room, so the run gets as far as its cap and one reply past it at most."""
        if self._max_cost is None or self._cap_reason or not self._reserved:
            return True
        if self._dearest is None:  # No estimate is trusted before the server has billed once.
            return False
        dearest = self._dearest
        expected = sum(max(estimate, dearest) for estimate in (cost, *self._reserved.values()))
        # A new episode leaves as much again, for the next turns of those that have begun.
        return self.spent + expected * (1 if begun else 2) <= self._max_cost + _ROUNDING


class Stoppable:
    """A budget for episodes that have one more reason to stop."""

    def __init__(self, budget: RunBudget, reason: Callable[[], str | None]) -> None:
        self._budget, self._reason = budget, reason
        self._begun = False

    def for_episode(self) -> "Stoppable":
        return Stoppable(self._budget, self._reason)

    def reserve(self, cost: float) -> int:
        begun, self._begun = self._begun, True
        return self._budget.reserve(cost, begun)

    def release(self, reservation: int) -> None:
        self._budget.release(reservation)

    def spend(self, cost: float | None) -> None:
        self._budget.spend(cost)

    def stop_reason(self) -> str | None:
        return self._reason() or self._budget.stop_reason()


class MeteredJudge:
    """A judge whose replies count against the cap."""

    def __init__(self, judge: Judge, budget: Callable[[], RunBudget]) -> None:
        self._judge, self._budget = judge, budget

    @property
    def identity(self) -> str:
        return self._judge.identity

    def check(self) -> None:
        self._judge.check()

    def highest_cost(self, system: str, user: str) -> float:
        return self._judge.highest_cost(system, user)

    def complete(self, system: str, user: str) -> Completion:
        budget = self._budget()
        with queueing():
            reservation = budget.reserve(self.highest_cost(system, user), True)
        try:
            if reason := budget.cap_reason():
                raise Stopped(reason)
            completion = self._judge.complete(system, user)
            budget.spend(completion.usage.cost)
            return completion
        finally:
            budget.release(reservation)
