"""One line that says how a run is going."""

import time
from collections import defaultdict
from collections.abc import Collection
from statistics import fmean

from pytest_dsbench.core.episode import Agent
from pytest_dsbench.plugin.state import SharedState
from pytest_dsbench.reports.scores import percent
from pytest_dsbench.store.folder import Key

_ENOUGH_FOR_A_RATE = 5


class ProgressLine:
    """From the shared state, because pytest's own reports come in order and so lag behind."""

    def __init__(self, state: SharedState, agent: Agent, keys: Collection[Key]) -> None:
        self._state, self._keys = state, keys
        self._throttle = getattr(agent, "throttle", None)
        self._earlier = len(keys) - len(state.unfinished(list(keys)))
        self._started = time.monotonic()

    def text(self) -> str:
        state = self._state
        results = [state.finished[key] for key in self._keys if key in state.finished]
        rewards = defaultdict(list)
        for result in results:
            if result.reward is not None:
                rewards[result.suite].append(result.reward)
        parts = [f"{len(state.in_flight)} in flight"]
        parts += [f"{state.grading} grading"] if state.grading else []
        parts += [f"{suite} {percent(fmean(own))}" for suite, own in rewards.items()]
        parts += _counted(sum(result.reward is None for result in results), "error")
        parts += [f"${state.account.spent:,.2f}"] if state.account.spent else []
        parts += _counted(self._throttle.rate_limited if self._throttle else 0, "rate-limit wait")
        new, left = len(results) - self._earlier, len(self._keys) - len(results)
        if left and new >= _ENOUGH_FOR_A_RATE:
            parts.append(f"{_duration((time.monotonic() - self._started) * left / new)} left")
        return f"[{len(results)}/{len(self._keys)}] " + ", ".join(parts)


def _counted(count: int, noun: str) -> list[str]:
    return [f"{count} {noun}{'s' * (count > 1)}"] if count else []


def _duration(seconds: float) -> str:
    if seconds < 100:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 6000 else f"{seconds / 3600:.1f} h"
