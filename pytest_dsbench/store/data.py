"""Chooses the data folder, and reads the text and JSON files in it."""

import gzip
import json
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.settings import Settings, cache_dir
from pytest_dsbench.core.suite import Suite
from pytest_dsbench.util.text import NOT_UTF8, decode, suggestion

STARTER = Path(__file__).parents[1] / "data" / "starter"
MAX_TEXT_BYTES = 256 << 20
_SMALL_FILE_BYTES = 1 << 15
_JSON_START = re.compile(r"[^\s\ufeff]")  # Files that were joined keep their byte order marks.


@dataclass(frozen=True)
class DataFolder:
    """Only the cache is ever written to."""

    root: Path
    kind: Literal["cache", "starter", "folder"]


def data_folder(settings: Settings) -> DataFolder:
    if not settings.data:
        return DataFolder(cache_dir() / "data", "cache")
    if settings.data == "starter":
        return DataFolder(STARTER, "starter")
    root = Path(settings.data).expanduser().resolve()
    if not root.is_dir():
        raise DataError(f"The data folder {root} does not exist. Name a folder, or starter for the built-in set.")
    folders = [folder_of(suite) for suite in SUITES.values()]
    if not any((root / name).is_dir() for name in folders):
        raise DataError(f"The data folder {root} has none of the folders {', '.join(folders)}.")
    return DataFolder(root, "starter" if root == STARTER.resolve() else "folder")


def folder_of(suite: type[Suite]) -> str:
    return suite.folder or suite.name


def answer_paths(settings: Settings) -> list[Path]:
    """The files and folders of every suite that hold gold answers, and that no agent may see."""
    roots = (data_folder(settings).root, cache_dir() / "data")
    paths = [root / folder_of(suite) for root in roots for suite in SUITES.values()]
    paths += [path for suite in SUITES.values() for path in suite.private_paths()]
    return [path for path in paths if path.exists()]


def read_text(path: Path) -> str:
    """A text file, gzipped or not, with any line ending."""
    try:
        with path.open("rb") as file:
            zipped = file.peek(2)[:2] == b"\x1f\x8b"
            stream = gzip.GzipFile(fileobj=file) if zipped else file
            data = stream.read(_SMALL_FILE_BYTES)  # Asking for the limit at once would set that much memory aside.
            if len(data) == _SMALL_FILE_BYTES:
                data += stream.read(MAX_TEXT_BYTES)
    except (OSError, EOFError, zlib.error) as problem:
        raise DataError(f"{path} cannot be read: {getattr(problem, 'strerror', None) or problem}") from None
    if len(data) > MAX_TEXT_BYTES:
        raise DataError(f"{path} is larger than the limit of {MAX_TEXT_BYTES >> 20} MB")
    try:
        text = decode(data)
    except UnicodeDecodeError:
        raise DataError(f"{path} {NOT_UTF8}") from None
    if "\0" in text:
        raise DataError(f"{path} is damaged, or is not text; save it as UTF-8")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def json_objects(path: Path) -> Iterator[tuple[str, dict[str, Any]]]:
    """Each object of a file, after its place for messages.

    The objects may follow one another, as in JSON Lines but on any number of lines, or be the items of an array.
    """
    text, decoder = read_text(path), json.JSONDecoder(object_pairs_hook=_without_repeats)
    line, start, end = 1, 0, 0
    while found := _JSON_START.search(text, end):
        line += text.count("\n", start, found.start())
        start, where = found.start(), f"{path}:{line}"
        try:
            value, end = decoder.raw_decode(text, start)
        except json.JSONDecodeError as problem:
            cause = f"{problem.msg.removesuffix(' at')} at line {problem.lineno}, column {problem.colno}"
            raise DataError(f"{where}: not valid JSON ({cause})") from None
        except (ValueError, RecursionError) as problem:
            raise DataError(f"{where}: not valid JSON ({problem})") from None
        records = {where: value}
        if isinstance(value, list):
            records = {f"{where}, item {number}": item for number, item in enumerate(value, 1)}
        for place, record in records.items():
            if not isinstance(record, dict):
                raise DataError(f"{place}: this must be a JSON object, not a {type(record).__name__}")
            yield place, record


def check_keys(where: str, given: Iterable[str], known: Sequence[str]) -> None:
    """Refuses a key that would have no effect."""
    for key in given:
        if key not in known:
            advice = suggestion(key, list(known)) or f" The keys are {', '.join(known)}."
            raise DataError(f"{where}: there is no key {key}.{advice}")


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record: dict[str, Any] = {}
    for key, value in pairs:
        if key in record:
            raise ValueError(f"{key} is given twice")
        record[key] = value
    return record
