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
_FEWEST_GAPS, _STEADIER = 4, 2


@dataclass(frozen=True)
class _Sample:
    load: int
    times: tuple[float, float]
    """Logarithms: of the reply's seconds, and of its seconds a token."""


@dataclass(frozen=True)
class _Level:
    """Sums up the samples of about one load, by each measure of time."""

    count: int
    load: float
    means: list[float]
    squares: list[float]

    @classmethod
    def of(cls, samples: deque[_Sample]) -> "_Level":
        measures = list(zip(*(sample.times for sample in samples), strict=True))
        means = [fmean(times) for times in measures]
        squares = [sum((time - mean) ** 2 for time in times) for times, mean in zip(measures, means, strict=True)]
        return cls(len(samples), fmean([sample.load for sample in samples]), means, squares)


class Capacity:
    """A server with c slots takes ``max(1, load / c)`` times its usual time. This finds the c that fits best."""

    def __init__(self) -> None:
        self._levels: dict[int, deque[_Sample]] = {}
        self._outdated: set[int] = set()

    def add(self, load: int, seconds: float, tokens: int) -> None:
        """``load`` counts the requests that were under way when this one was sent, and itself."""
        level = _level(load)
        if level in self._outdated or level not in self._levels:
            self._outdated.discard(level)
            self._levels[level] = deque(maxlen=_KEPT)
        self._levels[level].append(_Sample(load, _times(seconds, tokens)))

    def renew(self, lowest_load: int) -> None:
        """Replies may have become slower for other reasons, so new ones are to replace what is known."""
        self._levels = {level: kept for level, kept in self._levels.items() if level >= _level(lowest_load)}
        self._outdated = set(self._levels)

    def slots(self) -> int | None:
        """None while there is no clear sign of a queue."""
        levels = [_Level.of(samples) for samples in self._levels.values()]
        count, highest = sum(level.count for level in levels), max((level.load for level in levels), default=0)
        errors = {level.load: _squared_error(levels, level.load) for level in levels if 1.7 * level.load <= highest}
        if count < 3 or not errors:
            return None
        least = min(errors.values())
        variance = max(least / (count - 2), _LEAST_VARIANCE)
        if _squared_error(levels, highest) - least <= _SIGNIFICANCE * variance:
            return None
        # Few replies come at a low load, so several may fit. Too many would charge an agent for the queue.
        return round(min(load for load, error in errors.items() if error <= least + 2 * variance))


class FirstReplies:
    """The first requests leave together and can overtake one another, so their loads may not be their places in line.

    One slot shows in any order: the gaps between its replies are their own times, and steadier than their whole times.
    """

    def __init__(self) -> None:
        self._replies: list[tuple[int, int, float, int]] = []
        self._wholes: deque[_Sample] = deque()
        self._gaps: deque[_Sample] = deque()

    def add(self, load: int, answered: int, seconds: float, gap: float, tokens: int) -> None:
        self._replies.append((load, answered, seconds, tokens))
        self._wholes.append(_Sample(load, _times(seconds, tokens)))
        self._gaps.append(_Sample(load, _times(min(gap, seconds), tokens)))

    def has_one_slot(self) -> bool:
        gaps, wholes = (min(_Level.of(samples).squares) for samples in (self._gaps, self._wholes))
        count = len(self._replies)
        return count >= _FEWEST_GAPS and _STEADIER * max(gaps, count * _LEAST_VARIANCE) < wholes

    def capacity(self) -> Capacity:
        capacity, has_one_slot = Capacity(), self.has_one_slot()
        for load, answered, seconds, tokens in self._replies:
            capacity.add(answered + 1 if has_one_slot else load, seconds, tokens)
        return capacity


def _times(seconds: float, tokens: int) -> tuple[float, float]:
    time = math.log(seconds + _OVERHEAD_SECONDS)
    return time, time - math.log(tokens + _PROMPT_TOKENS)


def _level(load: int) -> int:
    return round(2 * math.log2(load))


def _squared_error(levels: list[_Level], slots: float) -> float:
    """By whichever measure of time fits better: not every server's time follows its tokens."""
    count, errors = sum(level.count for level in levels), []
    for measure in (0, 1):
        usual = [(level, level.means[measure] - math.log(max(1, level.load / slots))) for level in levels]
        mean = sum(level.count * time for level, time in usual) / count
        errors.append(sum(level.squares[measure] + level.count * (time - mean) ** 2 for level, time in usual))
    return min(errors)
