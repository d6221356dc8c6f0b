"""How many requests go to a server at once: more while it keeps up, fewer when it refuses or queues them."""

import math
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pytest_dsbench.providers.capacity import Capacity, FirstReplies
from pytest_dsbench.util.clock import queueing

START = 16
MOST = 512
_GROWTH = 3
"""Until the server first objects, each reply makes room for this many more."""
_SHORTEST_ROUND = 16
_SPACING_SECONDS = 0.02
"""Between the first requests, so that they arrive in order and a queue shows in their first replies."""


@dataclass(frozen=True)
class Request:
    sent: float
    load: int
    """Requests under way when it was sent, with itself."""
    turns: int
    """How many times a reply's own time it may take, if the server has no more slots than it has shown."""
    earlier_replies: int


class Limit:
    """The rules alone, without threads or a clock."""

    def __init__(self) -> None:
        self.replies = 0
        self.slots: int | None = None
        """Of a server that queues."""
        self._capacity, self._first = Capacity(), FirstReplies()
        self._allowed = START
        self._widest = 1
        self._step = 0
        """Growth after the next round of replies. It is 0 until the server has objected."""
        self._round = 0
        self._drain_to: int | None = None
        self._next_renewal, self._renewals = 0, 0

    @property
    def value(self) -> int:
        if self._drain_to is not None:
            return self._drain_to
        # With twice its slots, a server always has its next request at hand.
        return min(self._allowed, 2 * self.slots if self.slots else MOST)

    def turns(self, load: int) -> int:
        return min(math.ceil(load / (self.slots or self._widest)), START)

    def replied(
        self, load: int, seconds: float, tokens: int, under_way: int, answered: int = 0, gap: float = math.inf
    ) -> float:
        """Gives the seconds that this request seems to have stood in the queue, while others were ``answered``.

        The last of those came ``gap`` seconds ago.
        """
        self.replies += 1
        if self.replies <= START:
            self._first.add(load, answered, seconds, gap, tokens)
            self._capacity = self._first.capacity()
        else:
            self._capacity.add(load, seconds, tokens)
        if self.replies <= 2 * START and self._first.has_one_slot():  # Some of the first may be under way until then.
            self.slots = 1
        elif self.replies <= 4 * START or self.replies % 8 == 0:
            self.slots = self._capacity.slots()
        if self.slots:
            self._allowed = max(min(self._allowed, 4 * self.slots), 1)
            self._renew(self.slots, under_way)
        else:
            self._drain_to, self._next_renewal = None, 0
        if self.replies > 3 and not self.slots:
            self._widest = max(self._widest, load)
        if not self.slots or self._allowed < 2 * self.slots:
            self._grow()
        # One slot served all of those first, even the ones that were sent later and overtook it on the way.
        overtaken = seconds * answered / (answered + 1) if self.slots == 1 else 0.0
        return max(overtaken, seconds * (1 - self.slots / load) if self.slots else 0.0)

    def refused(self, load: int) -> None:
        """The server had no room for one more than ``load - 1``."""
        self._allowed = max(min(self._allowed, load - 1), self._allowed // 2, 1)
        self._step, self._round = max(1, self._allowed // 50), 0

    def _grow(self) -> None:
        self._round += 1
        if not self._step:
            # Not on the first replies alone: it takes a few to tell that they stood in a queue.
            self._allowed += _GROWTH * (self.replies if self.replies == 4 else self.replies > 4)
        elif self._round >= max(self._allowed, _SHORTEST_ROUND):
            self._allowed += self._step
            self._step, self._round = min(2 * self._step, MOST), 0
        self._allowed = min(self._allowed, MOST)

    def _renew(self, slots: int, under_way: int) -> None:
        """Now and then let the queue run empty, or tasks that merely take longer would pass for one for ever."""
        if not self._next_renewal:
            self._next_renewal = self.replies + (4 * START + 8 * slots) * 2**self._renewals
        if self.replies < self._next_renewal:
            return
        self._drain_to = max(1, slots // 4)
        if under_way < self._drain_to:
            self._capacity.renew(self._drain_to)
            self._drain_to, self._next_renewal, self._renewals = None, 0, self._renewals + 1


class Throttle:
    """One model's requests, from any thread. Unless ``adaptive``, it only watches."""

    def __init__(self, *, adaptive: bool) -> None:
        self.rate_limited = 0
        """How many requests the server has had no room for."""
        self._adaptive = adaptive
        self._limit = Limit()
        self._places = 0
        self._under_way: list[Request] = []
        self._waiting: deque[threading.Event] = deque()
        self._sent, self._next_send, self._last_reply = 0, 0.0, -math.inf
        self._lock = threading.Lock()

    @property
    def limit(self) -> int:
        return self._limit.value

    @property
    def replies(self) -> int:
        return self._limit.replies

    @contextmanager
    def place(self) -> Iterator[None]:
        """For one try and the pause after it: if a refusal freed its place, all that wait would be refused in turn."""
        granted = threading.Event()
        with self._lock:
            self._waiting.append(granted)
            self._admit()
        try:
            with queueing():
                granted.wait()
                self._space_out()
            yield
        finally:
            with self._lock:
                if granted.is_set():
                    self._places -= 1
                else:
                    self._waiting.remove(granted)
                self._admit()

    @contextmanager
    def request(self) -> Iterator[Request]:
        with self._lock:
            load = len(self._under_way) + 1
            turns = self._limit.turns(max(load, self._places))  # Those about to be sent can overtake it.
            request = Request(time.monotonic(), load, turns, self._limit.replies)
            self._under_way.append(request)
        try:
            yield request
        finally:
            with self._lock:
                self._under_way.remove(request)

    def replied(self, request: Request, tokens: int) -> float:
        """Gives the seconds that it seems to have stood in the server's queue."""
        with self._lock:
            now = time.monotonic()
            gap, self._last_reply = now - self._last_reply, now
            answered = self._limit.replies - request.earlier_replies
            return self._limit.replied(request.load, now - request.sent, tokens, len(self._under_way), answered, gap)

    def refused(self, request: Request) -> bool:
        """The server had no room for it. True if it is at work on earlier ones, so that room will come."""
        with self._lock:
            self.rate_limited += 1
            self._limit.refused(request.load)
            return any(other.sent < request.sent for other in self._under_way)

    def timed_out(self, request: Request) -> None:
        with self._lock:
            self._limit.refused(request.load // 2 + 1)

    def _admit(self) -> None:
        while self._waiting and (self._places < self.limit or not self._adaptive):
            self._places += 1
            self._waiting.popleft().set()

    def _space_out(self) -> None:
        with self._lock:
            self._sent += 1
            if self._sent > START + 1:
                return
            now = time.monotonic()
            wait = max(0.0, self._next_send - now)
            self._next_send = now + wait + _SPACING_SECONDS
        time.sleep(wait)
