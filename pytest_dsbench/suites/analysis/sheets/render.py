"""Renders a file once: workers and later runs find the text in the cache, under the digest of its bytes."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pytest_dsbench.core.errors import BrokenEnvironment, DataError
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.store.cache import exclusive
from pytest_dsbench.suites.analysis.inputs import kind_of
from pytest_dsbench.suites.analysis.sheets import package
from pytest_dsbench.suites.analysis.sheets.delimited import read_csv
from pytest_dsbench.suites.analysis.sheets.grid import Sheet
from pytest_dsbench.suites.analysis.sheets.xlsb import read_xlsb
from pytest_dsbench.suites.analysis.sheets.xlsx import read_xlsx


def render(path: Path) -> list[Sheet]:
    with _reading(path):
        if kind_of(path) == "table":
            return read_csv(path)
        with package.opened(path) as opened:
            return read_xlsb(path, opened) if package.main_part(opened).endswith(".bin") else read_xlsx(opened)


def cached(path: Path, version: int) -> list[Sheet]:
    """``version`` is that of the notation. A cache that is damaged or read-only only costs time."""
    with _reading(path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    entry = cache_dir() / "workbooks" / f"{digest[:32]}-{kind_of(path)}-v{version}.json"
    with ExitStack() as stack:
        with suppress(BrokenEnvironment):
            stack.enter_context(exclusive(entry))
        with suppress(OSError, ValueError, TypeError):
            return [Sheet(*sheet) for sheet in json.loads(entry.read_bytes())]
        sheets = render(path)
        with suppress(OSError):
            entry.write_text(json.dumps([(sheet.heading, sheet.lines) for sheet in sheets]))
        return sheets


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        package.check_size(path)
        yield
    except OSError as problem:
        raise DataError(f"{path} cannot be read: {problem.strerror or problem}") from None
