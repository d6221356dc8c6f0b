"""Writes the page and its documents as a static site.

A document is a script, because a page that is opened from disk may load those but may fetch nothing.
"""

import shutil
from collections.abc import Iterator, Sequence
from itertools import combinations, pairwise
from pathlib import Path

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.reports.page import MOST_PER_TASK, to_json
from pytest_dsbench.reports.viewer.catalog import Catalog, Listing
from pytest_dsbench.reports.viewer.documents import Documents, start_of

MOST_RUNS_ALL_COMPARED = 20
_DATA = "dsbench-data"


def export(catalog: Catalog, target: Path) -> None:
    """It replaces an earlier export, and nothing else."""
    data, page = target / _DATA, target / "index.html"
    if page.exists() and not data.is_dir():
        raise SettingsError(f"{page} is not from an earlier export, so it is not replaced. Name another folder.")
    if data.exists():
        shutil.rmtree(data)
    documents = Documents(catalog, MOST_PER_TASK)
    for path in _paths(documents):
        file = data.joinpath(*path[:-1], f"{path[-1]}.js")
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(f"loaded({to_json(documents.get(path))});\n", encoding="ascii")
    page.write_bytes(documents.page(live=False))


def _paths(documents: Documents) -> Iterator[Sequence[str]]:
    catalog = documents.catalog
    runs = [listing for listing in catalog.listings.values() if not listing.problem]
    suites = documents.get(["index"])["suites"]
    tasks = {(entry.suite, task) for listing in runs for entry in listing.entries for task in entry.groups}
    yield ["index"]
    yield from ([kind, suite] for kind in ("board", "tasks") for suite in suites)
    yield from (["task", *key] for key in tasks)
    for listing in runs:
        yield from (["run", listing.id], ["texts", listing.id])
        yield from (["item", listing.id, *key] for key in catalog.run(listing.id).info.items)
    # In one order only: the page turns a comparison round.
    yield from (
        ["compare", *pair] for pair in sorted({tuple(sorted(pair)) for pair in _pairs(documents, runs, suites)})
    )


def _pairs(documents: Documents, runs: Sequence[Listing], suites: Sequence[str]) -> set[tuple[str, str]]:
    """Among many runs, those that the pages link to, and each of an agent's runs with its next."""
    if len(runs) <= MOST_RUNS_ALL_COMPARED:
        return {(before.id, after.id) for before, after in combinations(runs, 2)}
    rows = [row for suite in suites for board in documents.get(["board", suite]) for row in board["rows"]]
    linked = {(test["run"], row["run"]) for row in rows for test in (row["next"], row["leader"]) if test}
    in_time = pairwise(sorted(runs, key=lambda listing: (listing.agent, start_of(listing))))
    if latest := documents.get(["index"])["pair"]:
        linked.add(latest)
    return linked | {(before.id, after.id) for before, after in in_time if before.agent == after.agent}
