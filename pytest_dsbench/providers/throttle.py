"""How many requests go to a server at once. It only has to be efficient: no verdict depends on it."""

import threading
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import fmean

START = 16
MOST = 512
_WINDOW, _OVERLOAD = 24, 14
"""If of the latest 24 requests 14 were refused, the cause is their number and not chance."""
_BATCH = 16
"""Replies from which one throughput is taken."""
_PROMPT_TOKENS = 50
"""Reading a prompt takes about as long as writing this many."""
_GAIN = 1.25
"""By this factor twice the load must raise the throughput, to be worth keeping."""


@dataclass(eq=False)
class Request:
    sent: float
    load: int
    """Requests under way when it was sent, with itself, and without those that were then refused."""
    was_refused: bool = False


@dataclass(frozen=True)
class _Known:
    """A load that was worth having, and the level to return to if more is not."""

    load: float
    throughput: float
    level: int


class Level:
    """The rules alone, without threads or a clock."""

    def __init__(self) -> None:
        self.value = START
        self.replies = 0
        self._ceiling = START
        """The value before it last fell."""
        self._recent: deque[Request] = deque(maxlen=_WINDOW)
        self._answered: deque[int] = deque(maxlen=MOST)
        """The loads of the latest requests that got a reply."""
        self._batch: list[tuple[int, float, int]] = []
        self._known = _Known(0.0, 0.0, START)
        self._grows_after = self._stops = 0

    def sent(self, request: Request) -> None:
        self._recent.append(request)

    def replied(self, request: Request, seconds: float, tokens: int) -> None:
        self.replies += 1
        self._answered.append(request.load)
        if self.replies > self._grows_after:
            # Replies can come all together, before any refusal. So it grows slowly near a known limit.
            growth = 1 if self._stops or any(other.was_refused for other in self._recent) else 3
            # A queue delays the replies that would show it, so the value stays near what is known to be of use.
            most = min(4 * max(self._known.level, START), MOST)
            self.value = self._ceiling = max(self.value, min(self.value + growth, most))
        self._batch.append((request.load, seconds, tokens + _PROMPT_TOKENS))
        if len(self._batch) == _BATCH:
            self._compare_throughput()

    def refused(self, request: Request, under_way: Collection[Request]) -> None:
        """The server had no room for it."""
        request.was_refused = True
        for other in under_way:
            if other.sent > request.sent:
                other.load = max(1, other.load - 1)
        if sum(other.was_refused for other in self._recent) < _OVERLOAD:
            return
        # What has worked lately is a floor, so an outage, which refuses any number, costs no level.
        worked = max([len(under_way), *list(self._answered)[-max(self._ceiling, _BATCH) :]])
        self._stop_at(min(worked or START, self._ceiling))
        if not under_way:
            self._grows_after = self._stops = 0

    def timed_out(self, request: Request) -> None:
        self._stop_at(min(self.value, max(1, request.load // 2)))

    def _compare_throughput(self) -> None:
        """By Little's law, from the load and the speed of each reply."""
        batch, self._batch = self._batch, []
        load = fmean(load for load, _, _ in batch)
        throughput = sum(load * tokens for load, _, tokens in batch) / sum(seconds for _, seconds, _ in batch)
        if self.replies <= self._grows_after:  # Tasks change, so the next try is compared with the latest replies.
            self._known = _Known(min(load, self.value), throughput, self.value)
        elif load < 2 * self._known.load:
            return
        elif throughput >= _GAIN * self._known.throughput:
            self._known, self._stops = _Known(load, throughput, round(1.5 * load)), 0
        else:  # The server queues the rest, or shares its speed among them.
            self._stop_at(min(self.value, self._known.level))

    def _stop_at(self, value: int) -> None:
        """Stay there for a while, and twice as long each time that more has been of no use."""
        self.value, self._batch = value, []
        if self.replies >= self._grows_after:
            self._stops += 1
            self._grows_after = self.replies + max(value, _BATCH) * 2**self._stops


class Throttle:
    """One model's requests, from any thread. Unless ``adaptive``, it holds none back."""

    def __init__(self, *, adaptive: bool, most_episodes: int = MOST) -> None:
        self.rate_limited = 0
        """How many requests the server has had no room for."""
        self.is_adaptive = adaptive
        self.places = 0
        """Requests that are under way, or pause before another try."""
        self._most_episodes = most_episodes
        self._level = Level()
        self._under_way: set[Request] = set()
        self._waiting: deque[threading.Event] = deque()
        self._lock = threading.Lock()

    @property
    def episodes(self) -> int:
        """More than the requests, because episodes also spend time in their tools."""
        return min(2 * self._level.value, self._most_episodes)

    @property
    def replies(self) -> int:
        return self._level.replies

    @property
    def is_over_level(self) -> bool:
        return self.is_adaptive and self.places > self._level.value

    @contextmanager
    def place(self) -> Iterator[None]:
        """Held through the pauses between tries: if a refusal freed it, all that wait would be refused in turn."""
        granted = threading.Event()
        with self._lock:
            self._waiting.append(granted)
            self._admit()
        try:
            granted.wait()
            yield
        finally:
            with self._lock:
                if granted.is_set():
                    self.places -= 1
                else:
                    self._waiting.remove(granted)
                self._admit()

    @contextmanager
    def request(self) -> Iterator[Request]:
        with self._lock:
            request = Request(time.monotonic(), len(self._under_way) + 1)
            self._under_way.add(request)
            self._level.sent(request)
        try:
            yield request
        finally:
            with self._lock:
                self._under_way.remove(request)

    def replied(self, request: Request, tokens: int) -> None:
        with self._lock:
            self._level.replied(request, time.monotonic() - request.sent, tokens)

    def refused(self, request: Request) -> bool:
        """The server had no room for it. True if it is at work on earlier ones, so that room will come."""
        with self._lock:
            self.rate_limited += 1
            self._level.refused(request, self._under_way)
            self._admit()
            return any(other.sent < request.sent for other in self._under_way)

    def timed_out(self, request: Request) -> None:
        with self._lock:
            self._level.timed_out(request)

    def _admit(self) -> None:
        while self._waiting and (self.places < self._level.value or not self.is_adaptive):
            self.places += 1
            self._waiting.popleft().set()
