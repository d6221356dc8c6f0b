"""Hands items to xdist's workers: long tasks first, then batches, and last the items that are run ahead.

Workers on other hosts have graders of their own, which pay seconds to load a library. So each free worker gets a whole
batch of tasks that use the same one. Only when every batch is taken does it take over the far half of the longest.
"""

from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import pytest
from xdist.scheduler import LoadScheduling

from pytest_dsbench.engine.entries import Entry
from pytest_dsbench.plugin.state import SharedState

_HELD = 2
"""xdist starts an item only once the worker also holds the one after it."""


class Scheduler(LoadScheduling):  # type: ignore[misc]
    collection: list[str] | None

    def __init__(
        self,
        config: pytest.Config,
        entries: Mapping[str, Entry],
        state: SharedState,
        begin: Callable[[Sequence[str]], None],
    ) -> None:
        super().__init__(config)
        self.pending: set[int] = set()
        self._entries, self._state, self._begin = entries, state, begin
        self._ids: list[str] = []
        self._long: list[int] = []
        self._batches: list[deque[int]] = []
        self._runs: dict[Any, deque[int]] = {}
        self._ahead: deque[int] = deque()

    def schedule(self) -> None:
        if self.collection is None:
            if not self._check_nodes_have_same_collection():
                return
            self.collection = self._ids = next(iter(self.node2collection.values()))
            self._begin(self._ids)
            self._divide()
        # One at a time, so that every worker has a task before any has two.
        for held in range(1, _HELD + 1):
            for node in self.nodes:
                self._fill(node, held)

    def check_schedule(self, node: Any, duration: float = 0) -> None:
        self._fill(node, _HELD)

    def mark_test_pending(self, item: str) -> None:
        """A rerun plugin's wish after a crash. It is not granted for a benchmark item."""
        if item not in self._entries:
            self._put_back([self._ids.index(item)])

    def remove_node(self, node: Any) -> str | None:
        held = self.node2pending.pop(node)
        # Another worker can report these just as well.
        self._ahead.extendleft(reversed(ahead := [index for index in held if self._is_ahead(index)]))
        self.pending.update(ahead)
        held = [index for index in held if index not in ahead]
        running = [index for index in held if self._owner(index) == node.gateway.id]
        running = running or [index for index in held[:1] if self._ids[index] not in self._entries]
        self._put_back([index for index in held if index not in running and not self._owner(index)])
        return self._ids[running[0]] if running else None

    def _divide(self) -> None:
        self.pending = set(range(len(self._ids)))
        self._ahead.extend(filter(self._is_ahead, range(len(self._ids))))
        inline = sorted(self.pending.difference(self._ahead))
        self._long = [i for i in inline if self._ids[i] in self._entries and self._entries[self._ids[i]].is_long]
        batches: dict[int, deque[int]] = defaultdict(deque)
        for index in sorted(set(inline).difference(self._long)):
            entry = self._entries.get(self._ids[index])
            batches[entry.batch if entry else 0].append(index)
        self._batches = [batches[number] for number in sorted(batches)]

    def _fill(self, node: Any, wanted: int) -> None:
        # A replacement worker is listed before it has collected.
        if self.collection is None or node not in self.node2collection:
            return
        held = self.node2pending[node]
        while len(held) < wanted and not node.shutting_down:
            if self._state.is_stopped:  # What was run ahead until then is still to be reported.
                self.pending.intersection_update(self._ahead)
                self._long, self._batches, self._runs = [], [], {}
            if (index := self._next(node)) is None:
                node.shutdown()
            else:
                try:
                    held.append(index)
                    self.pending.discard(index)
                    node.send_runtest_some([index])
                except OSError:  # It has just died, and `remove_node` is about to be called.
                    return

    def _next(self, node: Any) -> int | None:
        # A long task must not wait behind another while a worker is free. So it is offered to
        # several, and the first to reach it claims it from the shared state.
        self._long = [index for index in self._long if not self._owner(index)]
        if waiting := [index for index in self._long if index not in self.node2pending[node]]:
            return min(waiting, key=lambda index: sum(index in held for held in self.node2pending.values()))
        run = self._runs.setdefault(node, deque())
        if not run and self._batches:
            run += self._batches.pop(0)
        if not run:
            longest = max(self._runs.values(), key=len)
            run.extendleft([longest.pop() for _ in range((len(longest) + 1) // 2)])
        source = run or self._ahead
        return source.popleft() if source else None

    def _is_ahead(self, index: int) -> bool:
        return self._ids[index] in self._state.ahead

    def _put_back(self, indices: Sequence[int]) -> None:
        if short := [index for index in indices if index not in self._long]:
            self.pending.update(short)
            self._batches.append(deque(short))
        # Until the replacement worker has them, xdist must not take the run for finished.
        self.pending.update(set(indices).difference(*self.node2pending.values()))

    def _owner(self, index: int) -> str | None:
        return self._state.claims.get(self._ids[index])
