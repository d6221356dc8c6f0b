"""Sends one request until it gets a reply, within the throttle, or until another try would be of no use."""

import random
import time
from collections.abc import Callable
from contextlib import ExitStack

from tenacity import RetryCallState, Retrying, retry_if_exception_type, wait_exponential

from pytest_dsbench.core.records import Usage
from pytest_dsbench.providers.dialects import Json, Reply
from pytest_dsbench.providers.errors import Kind, RequestError
from pytest_dsbench.providers.throttle import Throttle
from pytest_dsbench.util.clock import exclude

RETRIED = (Kind.TRANSIENT, Kind.UNREACHABLE, Kind.SILENT, Kind.RATE)
UNUSABLE = {Kind.OUTPUT: "length", Kind.CALL: "malformed_call"}
"""Errors that are the model's own doing, with the finish reason that other servers would give."""
_backoff = wait_exponential(max=30)


class Observer:
    """Hears what happens on the way to a reply. This one ignores it."""

    def sending(self, parameters: Json) -> None:
        """Comes before each try, and may raise to prevent it."""

    def lost(self, seconds: float, why: str) -> None:
        """This time went on something other than the model's work."""

    def pause(self, seconds: float) -> None:
        time.sleep(seconds)

    def spent(self, usage: Usage) -> None:
        """A reply that was of no use has to be paid for."""


class Retries:
    """Those of one request."""

    def __init__(self, observer: Observer, throttle: Throttle, allowed: int, seconds: float) -> None:
        self._observer, self._throttle, self._allowed, self._seconds = observer, throttle, allowed, seconds
        self._left = float(allowed)
        self._replies = throttle.replies
        self._failed_after = 0.0

    def run(self, send: Callable[[float], Reply]) -> Reply:
        """``send`` takes the seconds that it may wait. Raises the last ``RequestError``."""
        with ExitStack() as place:

            def queue_again(state: RetryCallState) -> None:
                place.close()
                place.enter_context(self._throttle.place())

            retrying = Retrying(
                before=queue_again,
                retry=retry_if_exception_type(RequestError),
                wait=_pause,
                stop=self._gives_up,
                sleep=self._observer.pause,
                reraise=True,
            )
            return retrying(self._try, send)

    def _try(self, send: Callable[[float], Reply]) -> Reply:
        throttle = self._throttle
        try:
            with throttle.request() as request:
                reply = send(self._seconds * request.turns)
        except RequestError as error:
            self._failed_after = time.monotonic() - request.sent
            if error.kind is Kind.SILENT:
                throttle.timed_out(request)
            # While the server answers our other requests, this one's turn will come.
            is_free = error.is_overload and (throttle.refused(request) or throttle.replies > self._replies)
            self._left -= 0 if is_free else self._price(error)
            self._replies = throttle.replies
            raise
        exclude(throttle.replied(request, reply.usage.output_tokens or 0))
        return reply

    def _price(self, error: RequestError) -> float:
        """How many of the allowed retries another try uses up."""
        if error.kind is Kind.RATE:  # The normal state of a run with many requests.
            return 0.5 if error.wait is None else 0.25
        # One that is silent is slow, and perhaps billed, so it gets only one.
        return max(self._allowed, 1) * 0.6 if error.kind is Kind.SILENT else 1

    def _gives_up(self, state: RetryCallState) -> bool:
        error, pause = _error(state), state.upcoming_sleep
        error.tries = state.attempt_number
        if error.kind in RETRIED and self._left >= 0:
            self._observer.lost(self._failed_after + pause, f"{error}; trying again in {pause:.1f} seconds")
            return False
        self._observer.lost(0 if error.kind in UNUSABLE else self._failed_after, str(error))
        return True


def _error(state: RetryCallState) -> RequestError:
    error = state.outcome.exception() if state.outcome else None
    assert isinstance(error, RequestError)
    return error


def _pause(state: RetryCallState) -> float:
    # Spread out, so that requests that were refused together do not come back together.
    wait = _error(state).wait
    if wait is None:
        return _backoff(state) * random.uniform(0.5, 1)
    return wait + random.uniform(0, min(0.25 * state.attempt_number, 2))
