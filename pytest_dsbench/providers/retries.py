"""Sends one request until it gets a reply, within the throttle and the cost cap, or until another try is of no use."""

import itertools
import random
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager

from pytest_dsbench.core.metering import Budget
from pytest_dsbench.core.records import Usage
from pytest_dsbench.providers.dialects import Json, Reply
from pytest_dsbench.providers.errors import Kind, RequestError
from pytest_dsbench.providers.streams import Patience
from pytest_dsbench.providers.throttle import START, Request, Throttle
from pytest_dsbench.util.clock import queueing

RETRIED = (Kind.TRANSIENT, Kind.UNREACHABLE, Kind.SILENT, Kind.RATE)
UNUSABLE = {Kind.OUTPUT: "length", Kind.CALL: "malformed_call"}
"""Errors that are the model's own doing, with the finish reason that other servers would give."""
_LONGEST_BACKOFF = 30


class Observer:
    """Pays for the tries of a request, if it has a budget, and hears what happens on the way to the reply."""

    def __init__(self, budget: Budget | None = None, count: Callable[[Usage], None] = lambda usage: None) -> None:
        self._budget, self._count = budget, count

    @contextmanager
    def reserving(self, cost: float) -> Iterator[None]:
        """Around a try that may cost this much, and its ``spent``."""
        with ExitStack() as reservation:
            if self._budget:
                with queueing():
                    reservation.callback(self._budget.release, self._budget.reserve(cost))
            yield

    def spent(self, usage: Usage, *, estimated: bool = False) -> None:
        self._count(usage)
        if self._budget:
            self._budget.spend(usage.cost, estimated)

    def sending(self, parameters: Json) -> None:
        """Comes before each try."""

    def check_going(self) -> None:
        """Raises if there must be no further try."""

    def note(self, text: str) -> None:
        """Says why a try has failed."""


class Retries:
    """The tries of one request, which may cost up to ``cost`` and take ``seconds`` each."""

    def __init__(self, observer: Observer, throttle: Throttle, allowed: int, seconds: float, cost: float) -> None:
        self._observer, self._throttle, self._seconds, self._cost = observer, throttle, seconds, cost
        self._allowed, self._left = allowed, float(allowed)
        self._replies = throttle.replies

    def run(self, send: Callable[[Patience], Reply]) -> Reply:
        """Raises the last ``RequestError``."""
        with ExitStack() as place:
            for tries in itertools.count(1):
                if tries == 1 or self._throttle.is_over_level:
                    place.close()
                    with queueing():
                        place.enter_context(self._throttle.place())
                try:
                    return self._try(send)
                except RequestError as error:
                    error.tries = tries
                    if error.kind not in RETRIED or self._left < 0:
                        self._observer.note(str(error))
                        raise
                    self._pause(error)
        raise AssertionError("unreachable")

    def _try(self, send: Callable[[Patience], Reply]) -> Reply:
        observer, throttle = self._observer, self._throttle
        observer.check_going()
        with observer.reserving(self._cost):
            try:
                with throttle.request() as request:
                    reply = send(self._patience())
            except RequestError as error:
                if error.billed:
                    observer.spent(error.billed, estimated=error.is_estimate)
                self._left -= self._price(error, request)
                self._replies = throttle.replies
                raise
            throttle.replied(request, reply.usage.output_tokens or 0)
            observer.spent(reply.usage)
        return reply

    def _patience(self) -> Patience:
        """A request among others may stand in a queue, or share the server's speed. Its time starts again meanwhile."""
        throttle = self._throttle
        at_start = at_last_check = throttle.replies
        others = throttle.places - 1

        def goes_on(is_streaming: bool) -> bool:
            nonlocal at_last_check, others
            others = max(others, throttle.places - 1)
            has_answered, at_last_check = throttle.replies > at_last_check, throttle.replies
            is_overdue = throttle.replies - at_start >= 2 * others
            return (has_answered or is_streaming) and not is_overdue

        return Patience(self._seconds, max(throttle.places, START), goes_on)

    def _price(self, error: RequestError, request: Request) -> float:
        """Tells the throttle of a failure, and gives how many of the allowed retries another try uses up."""
        throttle = self._throttle
        if error.kind is Kind.SILENT:
            throttle.timed_out(request)
            if throttle.is_adaptive and request.load > 1:  # The next try has less company.
                return 0
            return max(self._allowed, 1) * 0.6  # It is slow, and perhaps billed, so it gets only one.
        if error.is_overload and (throttle.refused(request) or throttle.replies > self._replies):
            return 0  # While the server answers our other requests, this one's turn will come.
        if error.kind is Kind.RATE:  # The normal state of a run with many requests.
            return 0.5 if error.wait is None else 0.25
        return 1

    def _pause(self, error: RequestError) -> None:
        """It varies, so that requests that were refused together do not come back together."""
        spread = random.uniform(0.5, 1)
        if error.wait is None:
            seconds = spread * min(2.0 ** min(error.tries - 1, 10), _LONGEST_BACKOFF)
        else:
            seconds = error.wait + (spread - 0.5) * min(0.5 * error.tries, 4)
        self._observer.note(f"{error}; trying again in {seconds:.1f} seconds")
        end = time.monotonic() + seconds
        while (left := end - time.monotonic()) > 0:
            self._observer.check_going()
            time.sleep(min(left, spread))
            is_back = self._throttle.replies > self._replies
            if is_back and error.wait is None and error.kind is not Kind.RATE:
                return
