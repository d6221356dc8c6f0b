"""Renders a file once: workers and later runs find the text in the cache, under the digest of its bytes."""

import hashlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from pytest_dsbench.extend import BrokenEnvironment, DataError, cache_dir, exclusive, recalc
from pytest_dsbench.suites.analysis.inputs import kind_of
from pytest_dsbench.suites.analysis.sheets import package
from pytest_dsbench.suites.analysis.sheets.delimited import read_csv
from pytest_dsbench.suites.analysis.sheets.grid import MISSING_PARTS, NO_VALUE, Sheet, show_text
from pytest_dsbench.suites.analysis.sheets.xlsb import read_xlsb
from pytest_dsbench.suites.analysis.sheets.xlsx import Workbook

MAX_CALCULATION_SECONDS = 300
_RECALC = recalc.FOLDER / "recalc.py"


def render(path: Path, *, fills: bool = False) -> list[Sheet]:
    with _reading(path):
        if kind_of(path) == "table":
            return read_csv(path)
        with package.opened(path) as opened:
            if opened.main.endswith(".bin"):
                sheets = read_xlsb(path, opened)
            else:
                book = Workbook(opened)
                sheets = book.sheets(fills=fills)
                if book.lacks_results:
                    sheets = _calculated(path, book, fills=fills)
            missing = [Sheet(MISSING_PARTS, list(map(show_text, sorted(opened.missing))))]
            return sheets + missing * bool(opened.missing)


def cached(path: Path, version: int, *, fills: bool = False) -> list[Sheet]:
    """``version`` is that of the notation. A cache that is damaged or read-only only costs time."""
    with _reading(path), path.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    entry = cache_dir() / "workbooks" / f"{digest[:32]}-{kind_of(path)}{'-fills' * fills}-v{version}.json"
    with ExitStack() as stack:
        with suppress(BrokenEnvironment):
            stack.enter_context(exclusive(entry))
        with suppress(OSError, ValueError, TypeError):
            return [Sheet(*sheet) for sheet in json.loads(entry.read_bytes())]
        sheets = render(path, fills=fills)
        with suppress(OSError):
            entry.write_text(json.dumps([(sheet.heading, sheet.lines, sheet.pictures) for sheet in sheets]))
        return sheets


def _calculated(path: Path, book: Workbook, *, fills: bool) -> list[Sheet]:
    """The sheets, with the results that the file lacks. The engine gets a process of its own, which can be stopped."""
    from pytest_dsbench.extend.recalc.recalc import REFUSED

    with tempfile.TemporaryDirectory() as folder:
        copy = Path(folder, "calculated.xlsx")
        command = [sys.executable, "-P", str(_RECALC), str(path.absolute()), str(copy), "--strict"]
        try:
            done = subprocess.run(command, capture_output=True, text=True, timeout=MAX_CALCULATION_SECONDS)
        except subprocess.TimeoutExpired:
            trouble = f"they take over {MAX_CALCULATION_SECONDS} seconds"
        else:
            if done.returncode == REFUSED:
                return book.sheets(fills=fills, results=book.results())
            if not done.returncode:
                stored = {cell: shown for cell, shown in book.results().items() if shown != NO_VALUE}
                with package.opened(copy) as opened:
                    return Workbook(opened).sheets(fills=fills, results=stored)
            trouble = done.stderr.strip().rpartition("\n")[2] or f"exit code {done.returncode}"
    raise DataError(f"{path} has formulas without results, which could not be calculated ({trouble}); save it in Excel")


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    try:
        package.check_size(path)
        yield
    except OSError as problem:
        raise DataError(f"{path} cannot be read: {problem.strerror or problem}") from None
