"""What a run has spent, which episodes and requests the cost cap has room for, and whether the run must stop."""

import itertools
import math
import threading
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from pytest_dsbench.core.errors import Stopped
from pytest_dsbench.store.folder import Key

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

    @property
    def usual(self) -> float:
        return self.total / self.finished if self.finished else 0.0


@dataclass
class _Episode:
    """One that is under way, or awaits its grade."""

    costs: _Costs
    rank: int
    """How many of its suite started before it."""
    turn_limit: int
    spent: float
    replies: int = 0


class Cap:
    """The limit on what its accounts spend together. A sweep has an account for each agent."""

    def __init__(self, max_cost: float | None) -> None:
        self.limit = math.inf if max_cost is None else max_cost + _ROUNDING
        self.accounts: list[Account] = []
        self.reason: str | None = None
        """Why nothing more may be spent, not even on grading."""
        self.changed = threading.Condition()

    @property
    def spent(self) -> float:
        return sum(account.spent for account in self.accounts)

    def stop(self, reason: str) -> None:
        for account in self.accounts:
            account.stop(reason)

    def reach(self, reason: str) -> None:
        self.reason = self.reason or reason
        self.stop(reason)

    def too_little_for(self, what: str) -> str:
        spent = f"the run has spent ${self.spent:.4f}, and --dsbench-max-cost is ${self.limit - _ROUNDING:g}"
        return f"{spent}, which leaves too little for another {what}"


class Account:
    """One run's spending, and what its episodes are likely to cost."""

    def __init__(self, cap: Cap) -> None:
        self.cap, self.spent = cap, 0.0
        self.on_spend: Callable[[float, bool], None] = lambda cost, estimated: None
        self._expected: set[Key] = set()
        self._suites: dict[str, _Costs] = defaultdict(_Costs)
        self._episodes: dict[int, _Episode] = {}
        self._last_reply: dict[int, float] = {}
        """Its cost, by ticket."""
        self._dearest_reply: float | None = None
        self._reserved: dict[int, float] = {}
        self._numbers = itertools.count()
        self._stop_reason: str | None = None
        self._changed = cap.changed
        cap.accounts.append(self)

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

    def expect(self, keys: Iterable[Key]) -> None:
        """Have the other accounts start one of these items only if there is room for this one's episode of it too."""
        with self._changed:
            self._expected.update(keys)

    def admit(self, key: Key, turn_limit: int, paid: float = 0.0) -> int | None:
        """Wait until the cap has room for a whole episode, and for the rest of those under way. Gives its ticket.

        ``paid`` is what it has cost before a resume. If the run stops instead, there is no ticket.
        """
        with self._changed:
            cap, costs = self.cap, self._suites[key[0]]
            self._changed.wait_for(lambda: self._stop_reason or self._has_room(key, turn_limit))
            self._expected.discard(key)
            others = self._others_costs(key)
            needed = max(0.0, costs.usual - paid) + sum(other.usual for other in others)
            if cap.spent + needed > cap.limit and not self._stop_reason:
                cap.stop(cap.too_little_for("episode of each agent" if others else "episode"))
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
            self._changed.wait_for(lambda: self.cap.reason or self._fits(cost))
            if self.cap.spent + max(self._last_reply.get(ticket, 0.0), 2 * _ROUNDING) > self.cap.limit:
                self.cap.reach(self.cap.too_little_for("reply"))
            if self.cap.reason:
                raise Stopped(self.cap.reason)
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
                if self.cap.limit < math.inf:
                    self.cap.reach("--dsbench-max-cost cannot be kept, because a reply's cost is unknown")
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

    def _has_room(self, key: Key, turn_limit: int) -> bool:
        """Caution here costs no result, only time: what is held back starts when others have ended."""
        costs = self._suites[key[0]]
        # Each agent's first episode has to show its cost, and need not wait for the others' to do so.
        accounts = self.cap.accounts if costs.started else [self]
        if self.cap.limit == math.inf or not any(account._episodes for account in accounts):
            return True
        whole: dict[int, float] = {}
        needed = sum(other.dearest_episode for other in self._others_costs(key))
        for episode in (episode for account in accounts for episode in account._episodes.values()):  # The oldest first.
            if id(episode.costs) not in whole:
                whole[id(episode.costs)] = _whole_cost(episode.costs, episode.turn_limit, episode.rank)
            needed += whole[id(episode.costs)] - episode.spent
        if id(costs) in whole:
            needed += whole[id(costs)]
        elif costs.most_replies or costs.finished:  # Else it is the first of its suite, which has to show its cost.
            needed += _whole_cost(costs, turn_limit, costs.started)
        return self.cap.spent + needed <= self.cap.limit

    def _others_costs(self, key: Key) -> list[_Costs]:
        """Of the other agents that have yet to start this item."""
        others = (account for account in self.cap.accounts if account is not self and not account._stop_reason)
        return [other._suites[key[0]] for other in others if key in other._expected]

    def _fits(self, cost: float) -> bool:
        accounts = self.cap.accounts
        if self.cap.limit == math.inf or not any(account._reserved for account in accounts):
            return True
        if self._reserved and self._dearest_reply is None:  # No estimate is trusted before the server has billed once.
            return False
        expected = max(cost, self._dearest_reply or 0.0)
        for account in accounts:
            expected += sum(max(estimate, account._dearest_reply or 0.0) for estimate in account._reserved.values())
        return self.cap.spent + expected <= self.cap.limit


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
