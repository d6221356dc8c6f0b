"""A limit on how many threads use something at once."""

import itertools
import threading
from collections import deque
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field

from pytest_dsbench.util.clock import queueing

_LONGEST_STREAK = 256
"""How many times in a row a slot may serve one key while another key goes unserved."""


@dataclass(eq=False)
class Slot:
    key: str = ""
    streak: int = 0
    served: set[str] = field(default_factory=set)


class Slots:
    """First come, first served, except that a slot keeps to keys that it knows.

    A key names a costly start, such as loading a library, that a slot pays only once.
    """

    def __init__(self, size: int) -> None:
        self.size = size
        self.spare = 0
        """How many holders at once may ``step_aside``."""
        self.local = self
        """The slots for work that this process does itself. They are others only where these are a cluster's."""
        self._slow: list[Slot] = []
        """The held slots that have asked to step aside, in order. The first ``spare`` are not busy."""
        self._free: list[Slot] = []
        self._busy: set[Slot] = set()
        self._waiting: dict[str, deque[tuple[int, Future[Slot]]]] = {}
        self._tickets = itertools.count(1)
        self._lock = threading.RLock()

    @contextmanager
    def take(self, key: str = "", *, urgent: bool = False) -> Iterator[Slot]:
        """The wait does not count on the current clock."""
        request = self.request(key, urgent=urgent)
        try:
            with queueing():
                slot = request.result()
            yield slot
        finally:
            self.release(request)

    def request(self, key: str = "", *, urgent: bool = False, overdraw: bool = False) -> Future[Slot]:
        """Hand it to ``release``, whether or not it was granted. With ``overdraw`` it is granted at once."""
        request: Future[Slot] = Future()
        with self._lock:
            if len(self._busy) < self.size or overdraw:
                self._grant(self._free_slot(key), key, request)
            elif urgent:
                self._waiting.setdefault(key, deque()).appendleft((0, request))
            else:
                self._waiting.setdefault(key, deque()).append((next(self._tickets), request))
        return request

    def release(self, request: Future[Slot]) -> None:
        with self._lock:
            if request.cancel():
                return
            slot = request.result()
            self._busy.discard(slot)
            self._free.append(slot)
            if slot in self._slow:
                self._slow.remove(slot)
                self._busy.difference_update(self._slow[: self.spare])
            self._serve_next(slot)

    def step_aside(self, slot: Slot) -> None:
        """Let another in, once a place is spare, while this slot's slow holder goes on. It still has to release it."""
        with self._lock:
            if slot in self._slow or slot in self._free:
                return
            self._slow.append(slot)
            self._busy.difference_update(self._slow[: self.spare])
            self._serve_next(self._free_slot(slot.key))

    def resize(self, size: int) -> None:
        """Holders beyond a smaller size keep their slots until they release them."""
        with self._lock:
            self.size = size
            while self._waiting and len(self._busy) < size:
                self._serve_next(self._free_slot(""))

    def cancel_waiting(self) -> None:
        """Those who wait in ``take`` get a ``CancelledError``."""
        with self._lock:
            while self._waiting:
                for _, waiter in self._waiting.popitem()[1]:
                    waiter.cancel()

    def _free_slot(self, key: str) -> Slot:
        known = [slot for slot in self._free if key in slot.served]
        return (known or self._free or [Slot()])[-1]

    def _serve_next(self, slot: Slot) -> None:
        while self._waiting and len(self._busy) < self.size:
            key = min(self._waiting, key=lambda key: self._rank(slot, key))
            _, waiter = self._waiting[key].popleft()
            if not self._waiting[key]:
                del self._waiting[key]
            if self._grant(slot, key, waiter):
                return

    def _grant(self, slot: Slot, key: str, request: Future[Slot]) -> bool:
        if not request.set_running_or_notify_cancel():
            return False
        if slot in self._free:
            self._free.remove(slot)
        self._busy.add(slot)
        slot.key, slot.streak = key, slot.streak + 1 if key == slot.key else 1
        slot.served.add(key)
        request.set_result(slot)
        return True

    def _rank(self, slot: Slot, key: str) -> tuple[int, int]:
        """Lowest first."""
        ticket = self._waiting[key][0][0]
        if not ticket:
            return 0, ticket
        if key == slot.key:
            return (1 if slot.streak < _LONGEST_STREAK else 3), ticket
        if key in slot.served:
            return (4 if any(other.key == key for other in self._busy) else 2), ticket
        return (5 if any(key in other.served for other in self._busy) else 2), ticket
