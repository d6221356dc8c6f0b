"""The JSON that the viewer's page asks for. A request names runs and tasks that the catalog lists, never a file."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from itertools import combinations, product
from typing import Any

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import item_name
from pytest_dsbench.reports import evidence
from pytest_dsbench.reports.causes import explain
from pytest_dsbench.reports.excerpts import excerpts
from pytest_dsbench.reports.gold import item_without_gold
from pytest_dsbench.reports.leaderboard import Entry, by_data, heading, leaderboard
from pytest_dsbench.reports.overview import overview
from pytest_dsbench.reports.page import html, run_excerpts
from pytest_dsbench.reports.scores import suite_scores
from pytest_dsbench.reports.viewer.catalog import Catalog, Listing
from pytest_dsbench.store.folder import EVIDENCE_FILE, EXPECTED_PICTURE_FILE, StoredRun, task_folder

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
                run = self.catalog.run(name)
                return {"/".join(key): _texts(self._shown(item, run)) for key, item in run_excerpts(run, 0)}
            case ["item", name, suite, item] if name in runs:
                run = self.catalog.run(name)
                if suite in run.info.suites and item in run.info.suites[suite].items:
                    return self._shown(excerpts(run.folder, (suite, item), self._allowance, _IMAGE_CHARACTERS), run)
            case ["compare", before, after] if before in runs and after in runs:
                return explain(self.catalog.run(before), self.catalog.run(after))
        raise NotFound(f"This folder has no {' '.join(path)}.")

    def _shown(self, item: dict[str, Any], run: StoredRun) -> dict[str, Any]:
        return item if self.catalog.with_gold else item_without_gold(item, run.info)

    def _index(self) -> dict[str, Any]:
        listings = list(self.catalog.listings.values())
        suites = Counter(entry.suite for listing in listings for entry in listing.entries)
        return {
            "folder": self.catalog.root.name,
            "stamp": sha256(ascii([(found.id, found.stamp, found.state) for found in listings]).encode()).hexdigest(),
            "suites": [suite for suite, _ in suites.most_common()],
            "pair": _latest_pair(listings),
            "runs": [
                {name: getattr(listing, name) for name in _LISTED}
                | {"scores": [(e.suite, e.score, [*filter(None, [e.variant]), *e.caveats]) for e in listing.entries]}
                | {"boards": {entry.suite: entry.board for entry in listing.entries}}
                for listing in listings
            ],
        }

    def _parts(self, suite: str) -> list[list[Entry]]:
        return by_data(e for listing in self.catalog.listings.values() for e in listing.entries if e.suite == suite)

    def _tasks(self, entries: Sequence[Entry]) -> dict[str, Any]:
        """A run solves a task if any try passes. One without a grade for it has not tried it."""
        tried = Counter(task for entry in entries for task in entry.rewards)
        solved = Counter(task for entry in entries for task in _passed(entry))
        tags = self._tags(entries, tried)
        statuses: dict[str, set[str]] = defaultdict(set)
        faults: dict[str, dict[str, Any]] = {}
        for entry in entries:
            for task, status, found in zip(entry.tries.tasks, entry.tries.statuses, entry.tries.faults, strict=True):
                statuses[task].add(status)
                if found:
                    faults[task] = found
        rows = [
            {"task": task, "tags": tags.get(task, {}), "tried": tried[task], "solved": solved[task]}
            | {"statuses": sorted(statuses[task]), "faults": faults.get(task)}
            for task in tried
        ]
        return {**heading(entries[0]), "runs": len(entries), "tasks": rows}

    def _task(self, entries: Sequence[Entry], task: str) -> dict[str, Any]:
        tries = [
            _try(entry.run, item_name(task, epoch), status, reward, message) | {"faults": faults}
            for entry in entries
            for name, _, epoch, status, reward, message, faults in zip(*entry.tries, strict=True)
            if name == task
        ]
        tags = self._tags(entries, [task]).get(task, {})
        example = self._example(entries[0].suite, tries)
        return {**heading(entries[0]), "tags": tags, "tries": tries, "example": example}

    def _example(self, suite: str, tries: Sequence[Mapping[str, Any]]) -> tuple[str, str] | None:
        """The run and the item whose folder shows most of the task."""
        for name in (EXPECTED_PICTURE_FILE, EVIDENCE_FILE, "grading.log", "episode.json"):
            for found in tries:
                folder = self.catalog.root / self.catalog.listings[found["run"]].path
                if os.path.exists(task_folder(folder, (suite, found["name"])) / name):
                    return found["run"], found["name"]
        return None

    def _tags(self, entries: Sequence[Entry], tasks: Iterable[str]) -> dict[str, Mapping[str, str]]:
        """From as few runs as have these tasks."""
        wanted = set(tasks)
        tags: dict[str, Mapping[str, str]] = {}
        for entry in entries:
            if not wanted.isdisjoint(entry.groups):
                tags |= {r.task: r.tags for r in self.catalog.run(entry.run).results if r.suite == entry.suite}
                wanted -= entry.groups.keys()
        return tags


def _texts(item: Mapping[str, Any]) -> list[str]:
    """For a search in transcripts, which would be misled by the words of a reference."""
    return [block["text"] for block in item["blocks"] if block["kind"] not in evidence.KINDS]


def _latest_pair(listings: Sequence[Listing]) -> tuple[str, str] | None:
    """The latest two runs that have a graded task in common, the earlier one first."""
    for later, earlier in combinations(sorted(listings, key=start_of, reverse=True), 2):
        for ours, theirs in product(earlier.entries, later.entries):
            is_alike = (ours.suite, ours.board) == (theirs.suite, theirs.board)
            if is_alike and not ours.rewards.keys().isdisjoint(theirs.rewards):
                return earlier.id, later.id
    return None


def start_of(listing: Listing) -> float:
    """As a timestamp, since runs come from different time zones. 0 if it is unknown."""
    try:
        return datetime.fromisoformat(listing.started).timestamp()
    except ValueError:
        return 0.0


def _passed(entry: Entry) -> set[str]:
    tries = zip(entry.tries.tasks, entry.tries.statuses, strict=True)
    return {task for task, status in tries if status is Status.PASSED}


def _try(run: str, item: str, status: Status, reward: float | None, message: str) -> dict[str, Any]:
    return {"run": run, "name": item, "status": status, "outcome": status.outcome, "reward": reward, "message": message}
