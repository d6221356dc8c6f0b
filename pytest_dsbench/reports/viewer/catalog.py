"""Keeps track of the runs under a folder, and reads one again only once it has changed."""

import os
import threading
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.core.errors import DataError, Status
from pytest_dsbench.reports.leaderboard import Entry, entries_of
from pytest_dsbench.store.finding import find_runs, is_being_written, lies_in
from pytest_dsbench.store.folder import Key, NewerFormat, Run, read_run
from pytest_dsbench.util.text import one_line

_RECORDS = ("run.json", "results.jsonl", "spend.jsonl")
_LONGEST_ID = 100
_RUNS_KEPT_WHOLE = 4

Outcome = tuple[int, Status, float | None, str]
"""The epoch, status, reward and message of one try."""


@dataclass(frozen=True)
class Listing:
    """What is kept of a run between requests."""

    id: str
    """Stands for the run in addresses and file names."""
    path: str
    """From the viewed folder."""
    stamp: str
    """Changes whenever the run's records do."""
    state: str
    """``finished``, ``running``, ``unfinished``, ``damaged`` or ``newer format``."""
    problem: str = ""
    agent: str = ""
    started: str = ""
    items: int = 0
    results: int = 0
    entries: Sequence[Entry] = ()
    outcomes: Mapping[Key, Sequence[Outcome]] = field(default_factory=dict)
    """By suite and task."""


class Catalog:
    def __init__(self, root: Path) -> None:
        self.root = root.resolve()
        self.tags: dict[tuple[str, str], dict[str, Mapping[str, str]]] = {}
        """Of each task, by suite and data."""
        self._listings: dict[str, Listing] = {}
        self._scanning = threading.Lock()
        self._read = lru_cache(_RUNS_KEPT_WHOLE)(self._read_run)

    @property
    def listings(self) -> Mapping[str, Listing]:
        """By id, as of the last scan."""
        return self._listings

    def scan(self) -> None:
        with self._scanning:
            self._listings = {listing.id: listing for listing in map(self._listing, find_runs(self.root))}

    def run(self, name: str) -> Run:
        listing = self._listings[name]
        return self._read(self.root / listing.path, listing.stamp)

    def _listing(self, folder: Path) -> Listing:
        path = folder.relative_to(self.root).as_posix()
        name, stamp = _id_of(path), _stamp(folder)
        listing = self._listings.get(name)
        if listing is None or listing.stamp != stamp:
            try:
                listing = self._summary(Listing(name, path, stamp, "finished"), self._read(folder, stamp))
            except (DataError, OSError) as problem:
                state = "newer format" if isinstance(problem, NewerFormat) else "damaged"
                # The page may be published, so it does not say where the viewed folder is.
                return Listing(name, path, stamp, state, one_line(str(problem).replace(f"{self.root}{os.sep}", "")))
        if all(entry.is_complete for entry in listing.entries):
            return listing
        ended = "finished" if listing.results == listing.items else "unfinished"
        return replace(listing, state="running" if is_being_written(folder) else ended)

    def _read_run(self, folder: Path, stamp: str) -> Run:
        for path in (folder, *(folder / name for name in _RECORDS)):
            if not lies_in(path, self.root):
                raise DataError(f"{path} is a link to a place outside the viewed folder, so it is not read")
            if path != folder and path.exists() and not path.is_file():
                raise DataError(f"{path} is not a file")
        return read_run(folder)

    def _summary(self, listing: Listing, run: Run) -> Listing:
        entries = entries_of(run, listing.id)
        tags = {entry.suite: self.tags.setdefault((entry.suite, entry.data), {}) for entry in entries}
        outcomes: dict[Key, tuple[Outcome, ...]] = {}
        for result in run.results:
            key = result.suite, result.task
            outcomes[key] = (*outcomes.get(key, ()), (result.epoch, result.status, result.reward, result.message))
            tags[result.suite].setdefault(result.task, result.tags)
        return replace(
            listing,
            agent=run.info.agent,
            started=run.info.started,
            items=sum(len(selection.items) for selection in run.info.suites.values()),
            results=len(run.results),
            entries=entries,
            outcomes=outcomes,
        )


def _id_of(path: str) -> str:
    """One readable file name that no other path has, and that other runs do not affect."""
    name = "".join(c if c.isascii() and (c.isalnum() or c in "._-@+") else "~" for c in path)
    if name.replace("~", "/") == path and len(name) <= _LONGEST_ID:
        return "run" if path == "." else name
    return f"{name[-_LONGEST_ID:]}~~{sha256(os.fsencode(path)).hexdigest()[:8]}"


def _stamp(folder: Path) -> str:
    facts = []
    for name in _RECORDS:
        try:
            found = os.stat(folder / name)
            facts.append((found.st_ino, found.st_size, found.st_mtime_ns, found.st_ctime_ns))
        except OSError:
            facts.append((0, 0, 0, 0))
    return sha256(ascii(facts).encode()).hexdigest()[:12]
