"""Keeps the files of a submission in a run folder, under names that can do no harm there."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

from pytest_dsbench.store.finding import lies_in
from pytest_dsbench.util.secrets import hide_keys, mask_answer, redact, unmask_answer

FOLDERS = ("output", "output-renamed")
_PLAIN = re.compile(r"\w[\w .,()+=@-]{0,99}(/\w[\w .,()+=@-]{0,99})*", re.ASCII)
# A run folder often lies in a project, where pytest would run these.
_COLLECTED = re.compile(r".*\.py|test.*\.txt", re.IGNORECASE)


def stored_files(files: Mapping[str, bytes]) -> Iterator[tuple[dict[str, Any], bytes]]:
    """Each file's entry in ``episode.json``, and its masked content."""
    taken: set[str] = set()
    folders: set[str] = set()
    for number, (name, content) in enumerate(files.items(), 1):
        # In lower case, because some file systems do not tell the cases apart.
        path = PurePosixPath(name.lower())
        above = set(map(str, path.parents))
        is_free = str(path) not in folders and taken.isdisjoint({str(path), *above})
        if is_free and _PLAIN.fullmatch(name) and not _COLLECTED.fullmatch(path.name) and redact(name) == name:
            place = f"{FOLDERS[0]}/{name}"
            taken.add(str(path))
            folders |= above
        else:
            place = f"{FOLDERS[1]}/{number}-{re.sub(r'[^A-Za-z0-9.-]', '_', redact(name))[-80:]}.kept"
        data, masked = mask_answer(content)
        entry: dict[str, Any] = {"name": hide_keys(name), "file": place}
        if masked:
            entry["masked"] = masked
        yield entry, data


def read_stored(folder: Path, entries: Iterable[Mapping[str, Any]], *, unmasked: bool) -> dict[str, bytes] | None:
    """The files of a task's folder in a run, by the agent's names. None if one cannot be ``unmasked``."""
    files = {}
    for entry in entries:
        path = folder / entry["file"]
        if not (lies_in(path, folder) and path.is_file()):
            raise FileNotFoundError(path)
        data = path.read_bytes()
        given = unmask_answer(data, entry.get("masked", ())) if unmasked else data
        if given is None:
            return None
        files[entry["name"]] = given
    return files
