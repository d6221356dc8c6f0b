"""Tells from reply times how many requests a server works on at once, where it queues the rest in silence."""

import math
from collections import deque
from dataclasses import dataclass
from statistics import fmean

_KEPT = 8
"""Replies for each level of load."""
_OVERHEAD_SECONDS = 0.02
_PROMPT_TOKENS = 50
"""Reading a prompt takes about as long as writing this many."""
_LEAST_VARIANCE = 0.15**2
_SIGNIFICANCE = 15


@dataclass(frozen=True)
class _Sample:
    load: int
    times: tuple[float, float]
    """Logarithms: of the reply's seconds, and of its seconds a token."""


class Capacity:
    """A server with c slots takes ``max(1, load / c)`` times its usual time. This finds the c that fits best."""

    def __init__(self) -> None:
        self._levels: dict[int, deque[_Sample]] = {}
        self._outdated: set[int] = set()

    def add(self, load: int, seconds: float, tokens: int) -> None:
        """``load`` counts the requests that were under way when this one was sent, and itself."""
        level, time = _level(load), math.log(seconds + _OVERHEAD_SECONDS)
        if level in self._outdated or level not in self._levels:
            self._outdated.discard(level)
            self._levels[level] = deque(maxlen=_KEPT)
        self._levels[level].append(_Sample(load, (time, time - math.log(tokens + _PROMPT_TOKENS))))

    def renew(self, lowest_load: int) -> None:
        """Replies may have become slower for other reasons, so new ones are to replace what is known."""
        self._levels = {level: kept for level, kept in self._levels.items() if level >= _level(lowest_load)}
        self._outdated = set(self._levels)

    def slots(self) -> int | None:
        """None while there is no clear sign of a queue."""
        samples = [sample for kept in self._levels.values() for sample in kept]
        highest = max((sample.load for sample in samples), default=0)
        candidates = {kept[-1].load for kept in self._levels.values() if 1.7 * kept[-1].load <= highest}
        if len(samples) < 3 or not candidates:
            return None
        error, slots = min((_squared_error(samples, slots), slots) for slots in candidates)
        gain = _squared_error(samples, highest) - error
        return slots if gain > _SIGNIFICANCE * max(error / (len(samples) - 2), _LEAST_VARIANCE) else None


def _level(load: int) -> int:
    return round(2 * math.log2(load))


def _squared_error(samples: list[_Sample], slots: int) -> float:
    """By whichever measure of time fits better: not every server's time follows its tokens."""
    waits = [math.log(max(1, sample.load / slots)) for sample in samples]
    errors = []
    for measure in (0, 1):
        usual = [sample.times[measure] - wait for sample, wait in zip(samples, waits, strict=True)]
        mean = fmean(usual)
        errors.append(sum((time - mean) ** 2 for time in usual))
    return min(errors)
