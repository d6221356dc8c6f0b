"""What a run has spent, which episodes and requests its cost cap has room for, and whether it must stop."""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass

from pytest_dsbench.core.errors import Stopped

INTERRUPTED = "the run was interrupted"
JUDGE = -1
"""The ticket on which the judge spends."""
_ROUNDING = 1e-9


@dataclass
class _Costs:
    """What the episodes of one suite have cost so far."""

    started: int = 0
    finished: int = 0
    total: float = 0.0
    """Of the finished ones."""
    dearest_episode: float = 0.0
    dearest_reply: float = 0.0
    most_replies: int = 0


@dataclass
class _Episode:
    """One that is under way, or awaits its grade."""

    costs: _Costs
    rank: int
    """How many of its suite started before it."""
    turn_limit: int
    spent: float
    replies: int = 0


class Account:
    def __init__(self, max_cost: float | None) -> None:
        self.spent = 0.0
        self.on_spend: Callable[[float, bool], None] = lambda cost, estimated: None
        self._max_cost = math.inf if max_cost is None else max_cost + _ROUNDING
        self._suites: dict[str, _Costs] = defaultdict(_Costs)
        self._episodes: dict[int, _Episode] = {}
        self._last_reply: dict[int, float] = {}
        """Its cost, by ticket."""
        self._dearest_reply: float | None = None
        self._reserved: dict[int, float] = {}
        self._numbers = itertools.count()
        self._stop_reason: str | None = None
        self._cap_reason: str | None = None
        self._changed = threading.Condition()

    @property
    def admitted(self) -> int:
        """How many episodes are under way, or await their grade."""
        return len(self._episodes)

    def stop(self, reason: str) -> None:
        with self._changed:
            self._stop_reason = self._stop_reason or reason
            self._changed.notify_all()

    def stop_reason(self) -> str | None:
        """Why no episode may start or take another turn."""
        return self._stop_reason

    def learn(self, suite: str, cost: float) -> None:
        """Take in what a finished episode has cost."""
        with self._changed:
            costs = self._suites[suite]
            costs.finished += 1
            costs.total += cost
            costs.dearest_episode = max(costs.dearest_episode, cost)

    def admit(self, suite: str, turn_limit: int, paid: float = 0.0) -> int | None:
        """Wait until the cap has room for a whole episode, and for the rest of those under way. Gives its ticket.

        ``paid`` is what it has cost before a resume. If the run stops instead, there is no ticket.
        """
        with self._changed:
            costs = self._suites[suite]
            self._changed.wait_for(lambda: self._stop_reason or self._has_room(costs, turn_limit))
            usual = costs.total / costs.finished if costs.finished else 0.0
            if self.spent + max(0.0, usual - paid) > self._max_cost:
                self.stop(self._at_cap("episode"))
            if self._stop_reason:
                return None
            ticket = next(self._numbers)
            self._episodes[ticket] = _Episode(costs, costs.started, turn_limit, paid)
            costs.started += 1
            return ticket

    def leave(self, ticket: int) -> None:
        """The episode is graded, or will not be."""
        with self._changed:
            self._episodes.pop(ticket, None)
            self._last_reply.pop(ticket, None)
            self._changed.notify_all()

    def reserve(self, ticket: int, cost: float) -> int:
        """Wait until a request that may cost this much fits beside those under way. Raises ``Stopped`` at the cap."""
        with self._changed:
            self._changed.wait_for(lambda: self._cap_reason or self._fits(cost))
            if self.spent + max(self._last_reply.get(ticket, 0.0), 2 * _ROUNDING) > self._max_cost:
                self._reach_cap(self._at_cap("reply"))
            if self._cap_reason:
                raise Stopped(self._cap_reason)
            number = next(self._numbers)
            self._reserved[number] = cost
            return number

    def release(self, reservation: int) -> None:
        with self._changed:
            self._reserved.pop(reservation, None)
            self._changed.notify_all()

    def spend(self, ticket: int, cost: float | None, estimated: bool) -> None:
        with self._changed:
            if cost is None:
                if self._max_cost < math.inf:
                    self._reach_cap("--dsbench-max-cost cannot be kept, because a reply's cost is unknown")
                return
            self.spent += cost
            self._dearest_reply = max(cost, self._dearest_reply or 0.0)
            if ticket == JUDGE or ticket in self._episodes:
                self._last_reply[ticket] = cost
            if episode := self._episodes.get(ticket):
                episode.spent += cost
                episode.replies += 1
                costs = episode.costs
                costs.dearest_episode = max(costs.dearest_episode, episode.spent)
                costs.dearest_reply = max(costs.dearest_reply, cost)
                costs.most_replies = max(costs.most_replies, episode.replies)
        if cost:
            self.on_spend(cost, estimated)

    def _has_room(self, costs: _Costs, turn_limit: int) -> bool:
        """Caution here costs no result, only time: what is held back starts when others have ended."""
        if self._max_cost == math.inf or not self._episodes:
            return True
        whole: dict[int, float] = {}
        needed = 0.0
        for episode in self._episodes.values():  # The oldest first.
            if id(episode.costs) not in whole:
                whole[id(episode.costs)] = _whole_cost(episode.costs, episode.turn_limit, episode.rank)
            needed += whole[id(episode.costs)] - episode.spent
        if id(costs) in whole:
            needed += whole[id(costs)]
        elif costs.most_replies or costs.finished:  # Else it is the first of its suite, which has to show its cost.
            needed += _whole_cost(costs, turn_limit, costs.started)
        return self.spent + needed <= self._max_cost

    def _fits(self, cost: float) -> bool:
        if self._max_cost == math.inf or not self._reserved:
            return True
        dearest = self._dearest_reply
        if dearest is None:  # No estimate is trusted before the server has billed once.
            return False
        expected = sum(max(estimate, dearest) for estimate in (cost, *self._reserved.values()))
        return self.spent + expected <= self._max_cost

    def _reach_cap(self, reason: str) -> None:
        """Nothing more may be spent, not even on grading."""
        self._cap_reason = self._cap_reason or reason
        self.stop(reason)

    def _at_cap(self, what: str) -> str:
        spent = f"the run has spent ${self.spent:.4f}, and --dsbench-max-cost is ${self._max_cost - _ROUNDING:g}"
        return f"{spent}, which leaves too little for another {what}"


@dataclass(frozen=True, eq=False)
class Ticket:
    """A ``Budget``: the account, for one who spends on it."""

    account: Account
    number: int

    def reserve(self, cost: float) -> int:
        return self.account.reserve(self.number, cost)

    def release(self, reservation: int) -> None:
        self.account.release(reservation)

    def spend(self, cost: float | None, estimated: bool) -> None:
        self.account.spend(self.number, cost, estimated)


def _whole_cost(costs: _Costs, turn_limit: int, ended: int) -> float:
    """What to allow for one episode, when the first ``ended`` of its suite are over.

    Later ones that are over too are no guide, because cheap episodes end first. An episode outdoes all of n others
    once in n + 1 times, and at worst its replies then grow dearer up to the turn limit, as its prompt grows.
    """
    if not costs.most_replies:
        return costs.dearest_episode if ended and costs.finished else math.inf
    worst = costs.dearest_reply / costs.most_replies * turn_limit * (turn_limit + 1) / 2
    return costs.dearest_episode + worst / (ended + 1)
