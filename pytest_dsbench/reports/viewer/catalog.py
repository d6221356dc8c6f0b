"""Keeps track of the runs under a folder, and reads one again only once it has changed."""

import gc
import os
import pickle
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache, partial
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.reports.gold import without_gold
from pytest_dsbench.reports.leaderboard import Entry, entries_of
from pytest_dsbench.store.finding import find_runs, is_being_written, lies_in
from pytest_dsbench.store.folder import NewerFormat, StoredRun, read_run
from pytest_dsbench.util.text import one_line

_RECORDS = ("run.json", "results.jsonl", "spend.jsonl")
_LONGEST_ID = 100
_RUNS_KEPT_WHOLE = 4
_RUNS_WORTH_FORKING = 12
_MOST_PROCESSES = 4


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


class Catalog:
    def __init__(self, root: Path, *, with_gold: bool = True) -> None:
        self.root, self.with_gold = root.resolve(), with_gold
        self._listings: dict[str, Listing] = {}
        self._scanning = threading.Lock()
        self._read = lru_cache(_RUNS_KEPT_WHOLE)(lambda path, stamp: _read_run(self.root, path, with_gold))

    @property
    def listings(self) -> Mapping[str, Listing]:
        """By id, as of the last scan."""
        return self._listings

    def scan(self) -> None:
        with self._scanning:
            known = {(listing.path, listing.stamp): listing for listing in self._listings.values()}
            found = [(folder.relative_to(self.root).as_posix(), _stamp(folder)) for folder in find_runs(self.root)]
            changed = [key for key in found if key not in known]
            known |= {
                (listing.path, listing.stamp): listing for listing in _list_all(self.root, changed, self.with_gold)
            }
            self._listings = {known[key].id: self._with_state(known[key]) for key in found}

    def run(self, name: str) -> StoredRun:
        listing = self._listings[name]
        return self._read(listing.path, listing.stamp)

    def _with_state(self, listing: Listing) -> Listing:
        if all(entry.is_complete for entry in listing.entries):
            return listing
        ended = "finished" if listing.results == listing.items else "unfinished"
        return replace(listing, state="running" if is_being_written(self.root / listing.path) else ended)


def _list_all(root: Path, runs: Sequence[tuple[str, str]], with_gold: bool) -> list[Listing]:
    """Many are read on several cores, if this process has no other thread and so can be forked.

    A pool's workers would wait for ever once this process is killed. These get their share at birth, and only write.
    """

    def read(share: Sequence[tuple[str, str]]) -> list[Listing]:
        return [_listing(root, *run, with_gold) for run in share]

    if len(runs) < _RUNS_WORTH_FORKING or sys.platform != "linux" or threading.active_count() > 1:
        return read(runs)
    processes = min(_MOST_PROCESSES, len(os.sched_getaffinity(0)))
    shares = [runs[start::processes] for start in range(processes)]
    gc.disable()  # Nothing here has cycles, and searching all the new objects for them takes long.
    try:
        forks = [_fork(partial(read, share)) for share in shares[1:]]
        return [*read(shares[0]), *(listing for collect in forks for listing in collect())]
    finally:
        gc.freeze()
        gc.enable()


def _fork(work: Callable[[], list[Listing]]) -> Callable[[], list[Listing]]:
    """Start ``work`` in a child. The returned function waits for it, and does the work itself if the child has died."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            os.close(reader)
            with open(writer, "wb") as pipe:
                pickle.dump(work(), pipe)
            os._exit(0)
        finally:
            os._exit(1)
    os.close(writer)

    def collect() -> list[Listing]:
        with open(reader, "rb") as pipe:
            data = pipe.read()
        listings: list[Listing] = work() if os.waitpid(child, 0)[1] else pickle.loads(data)
        return listings

    return collect


def _listing(root: Path, path: str, stamp: str, with_gold: bool) -> Listing:
    name = _id_of(path)
    try:
        run = _read_run(root, path, with_gold)
    except (DataError, OSError) as problem:
        state = "newer format" if isinstance(problem, NewerFormat) else "damaged"
        # The page may be published, so it does not say where the viewed folder is.
        return Listing(name, path, stamp, state, one_line(str(problem).replace(f"{root}{os.sep}", "")))
    return Listing(
        name,
        path,
        stamp,
        "finished",
        agent=run.info.agent,
        started=run.info.started,
        items=sum(len(selection.items) for selection in run.info.suites.values()),
        results=len(run.results),
        entries=entries_of(run, name),
    )


def _read_run(root: Path, place: str, with_gold: bool) -> StoredRun:
    folder = root / place
    for path in (folder, *(folder / name for name in _RECORDS)):
        if not lies_in(path, root):
            raise DataError(f"{path} is a link to a place outside the viewed folder, so it is not read")
        if path != folder and path.exists() and not path.is_file():
            raise DataError(f"{path} is not a file")
    run = read_run(folder)
    return run if with_gold else without_gold(run)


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
