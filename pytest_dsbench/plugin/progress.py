"""One line that says how a run is going."""

import time
from collections import defaultdict
from collections.abc import Iterable, Sequence
from statistics import fmean

from pytest_dsbench.core.agent import Pace
from pytest_dsbench.plugin.state import SharedState
from pytest_dsbench.reports.scores import percent

_ENOUGH_FOR_A_RATE = 5


class ProgressLine:
    """From the shared state, because pytest's own reports come in order and so lag behind."""

    def __init__(self, state: SharedState, paces: Iterable[Pace], nodeids: Sequence[str]) -> None:
        self._state, self._paces, self._nodeids = state, list(paces), nodeids
        self._earlier = len(nodeids) - len(state.unfinished(nodeids))
        self._started = time.monotonic()

    def text(self) -> str:
        runs = list(self._state.runs.values())
        results = list(filter(None, map(self._state.result, self._nodeids)))
        rewards = defaultdict(list)
        for result in results:
            if result.reward is not None:
                rewards[result.suite].append(result.reward)
        in_flight, spent = sum(len(run.in_flight) for run in runs), runs[0].account.cap.spent
        parts = [f"{in_flight} in flight"]
        if grading := sum(run.account.admitted for run in runs) - in_flight:
            parts.append(f"{grading} grading")
        if len(runs) == 1:  # A mean over several agents is nobody's score.
            parts += [f"{suite} {percent(fmean(own))}" for suite, own in rewards.items()]
        parts += _counted(sum(result.reward is None for result in results), "error")
        parts += [f"${spent:,.2f}"] if spent else []
        parts += _counted(sum(pace.rate_limited for pace in self._paces), "rate-limit wait")
        new, left = len(results) - self._earlier, len(self._nodeids) - len(results)
        if left and new >= _ENOUGH_FOR_A_RATE:
            parts.append(f"{_duration((time.monotonic() - self._started) * left / new)} left")
        return f"[{len(results)}/{len(self._nodeids)}] " + ", ".join(parts)


def _counted(count: int, noun: str) -> list[str]:
    if count > 1:
        return [f"{count} {noun}s"]
    return [f"1 {noun}"] if count else []


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
