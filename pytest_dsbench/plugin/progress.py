"""One line that says how a run is going."""

import time
from collections import defaultdict
from collections.abc import Collection
from statistics import fmean

from pytest_dsbench.core.agent import Pace
from pytest_dsbench.plugin.state import SharedState
from pytest_dsbench.reports.scores import percent
from pytest_dsbench.store.folder import Key

_ENOUGH_FOR_A_RATE = 5


class ProgressLine:
    """From the shared state, because pytest's own reports come in order and so lag behind."""

    def __init__(self, state: SharedState, pace: Pace | None, keys: Collection[Key]) -> None:
        self._state, self._keys = state, keys
        self._pace = pace
        self._earlier = len(keys) - len(state.unfinished(list(keys)))
        self._started = time.monotonic()

    def text(self) -> str:
        run = self._state.run
        results = [run.finished[key] for key in self._keys if key in run.finished]
        rewards = defaultdict(list)
        for result in results:
            if result.reward is not None:
                rewards[result.suite].append(result.reward)
        parts = [f"{len(run.in_flight)} in flight"]
        if grading := run.account.admitted - len(run.in_flight):
            parts.append(f"{grading} grading")
        parts += [f"{suite} {percent(fmean(own))}" for suite, own in rewards.items()]
        parts += _counted(sum(result.reward is None for result in results), "error")
        parts += [f"${run.account.spent:,.2f}"] if run.account.spent else []
        parts += _counted(self._pace.rate_limited if self._pace else 0, "rate-limit wait")
        new, left = len(results) - self._earlier, len(self._keys) - len(results)
        if left and new >= _ENOUGH_FOR_A_RATE:
            parts.append(f"{_duration((time.monotonic() - self._started) * left / new)} left")
        return f"[{len(results)}/{len(self._keys)}] " + ", ".join(parts)


def _counted(count: int, noun: str) -> list[str]:
    if count > 1:
        return [f"{count} {noun}s"]
    return [f"1 {noun}"] if count else []


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
