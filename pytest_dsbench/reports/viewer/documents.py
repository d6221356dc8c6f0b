"""The JSON that the viewer's page asks for. A request names runs and tasks that the catalog lists, never a file."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import item_name
from pytest_dsbench.reports.causes import explain
from pytest_dsbench.reports.excerpts import excerpts
from pytest_dsbench.reports.leaderboard import Entry, by_data, leaderboard
from pytest_dsbench.reports.overview import overview
from pytest_dsbench.reports.page import html, run_excerpts
from pytest_dsbench.reports.scores import suite_scores
from pytest_dsbench.reports.viewer.catalog import Catalog

_SCRIPTS = ("charts", "board", "diff", "compare", "tasks", "viewer")
_IMAGE_CHARACTERS = 30_000_000
_LISTED = ("id", "path", "stamp", "state", "problem", "agent", "started", "items", "results")


class NotFound(LookupError):
    """The path names no document."""


class Documents:
    def __init__(self, catalog: Catalog, allowance: int) -> None:
        """``allowance`` is the number of characters that is shown of one item."""
        self.catalog = catalog
        self._allowance = allowance

    def page(self, *, live: bool) -> bytes:
        loader, sources = ("served", "; connect-src 'self'") if live else ("exported", " 'self' file:")
        return b"".join(html(self.catalog.root.name, [loader, *_SCRIPTS], sources))

    def get(self, path: Sequence[str]) -> Any:
        runs = self.catalog.listings
        match path:
            case ["index"]:
                return self._index()
            case ["board", suite]:
                return [leaderboard(part) for part in self._parts(suite)]
            case ["tasks", suite]:
                return [self._tasks(part) for part in self._parts(suite)]
            case ["task", suite, task]:
                return [found for part in self._parts(suite) if (found := self._task(part, task))["tries"]]
            case ["run", name] if name in runs:
                run = self.catalog.run(name)
                return overview(run, suite_scores(run))
            case ["texts", name] if name in runs:
                items = run_excerpts(self.catalog.run(name), 0)
                return {f"{suite}/{item}": [b["text"] for b in shown["blocks"]] for (suite, item), shown in items}
            case ["item", name, suite, item] if name in runs:
                run = self.catalog.run(name)
                if suite in run.info.suites and item in run.info.suites[suite].items:
                    return excerpts(run.folder, (suite, item), self._allowance, _IMAGE_CHARACTERS)
            case ["compare", before, after] if before in runs and after in runs:
                return explain(self.catalog.run(before), self.catalog.run(after))
        raise NotFound(f"This folder has no {' '.join(path)}.")

    def _index(self) -> dict[str, Any]:
        listings = list(self.catalog.listings.values())
        suites = Counter(entry.suite for listing in listings for entry in listing.entries)
        return {
            "folder": self.catalog.root.name,
            "stamp": sha256(ascii([(found.id, found.stamp, found.state) for found in listings]).encode()).hexdigest(),
            "suites": [suite for suite, _ in suites.most_common()],
            "runs": [
                {name: getattr(listing, name) for name in _LISTED}
                | {"scores": [(entry.suite, entry.score, entry.caveats) for entry in listing.entries]}
                for listing in listings
            ],
        }

    def _parts(self, suite: str) -> list[list[Entry]]:
        return by_data(e for listing in self.catalog.listings.values() for e in listing.entries if e.suite == suite)

    def _tasks(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """A run solves a task if any try passes. One without a grade for it has not tried it."""
        first = entries[0]
        tried = Counter(task for entry in entries for task in entry.rewards)
        solved = Counter(task for entry in entries for task in _passed(entry))
        tags = self._tags(entries, tried)
        rows = [
            {"task": task, "tags": tags.get(task, {}), "tried": tried[task], "solved": solved[task]} for task in tried
        ]
        return {"data": first.data, "origin": first.origin, "runs": len(entries), "tasks": rows}

    def _task(self, entries: Sequence[Entry], task: str) -> dict[str, Any]:
        first = entries[0]
        tries = [
            _try(entry.run, item_name(task, epoch), status, reward, message)
            for entry in entries
            for name, _, epoch, status, reward, message in zip(*entry.tries, strict=True)
            if name == task
        ]
        tags = self._tags(entries, [task]).get(task, {})
        return {"data": first.data, "origin": first.origin, "tags": tags, "tries": tries}

    def _tags(self, entries: Sequence[Entry], tasks: Iterable[str]) -> dict[str, Mapping[str, str]]:
        """From as few runs as have these tasks."""
        wanted = set(tasks)
        tags: dict[str, Mapping[str, str]] = {}
        for entry in entries:
            if not wanted.isdisjoint(entry.groups):
                tags |= {r.task: r.tags for r in self.catalog.run(entry.run).results if r.suite == entry.suite}
                wanted -= entry.groups.keys()
        return tags


def _passed(entry: Entry) -> set[str]:
    tries = zip(entry.tries.tasks, entry.tries.statuses, strict=True)
    return {task for task, status in tries if status is Status.PASSED}


def _try(run: str, item: str, status: Status, reward: float | None, message: str) -> dict[str, Any]:
    return {"run": run, "name": item, "status": status, "outcome": status.outcome, "reward": reward, "message": message}
