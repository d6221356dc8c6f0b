"""Reads CSV as spreadsheets save it: with commas, semicolons or tabs."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path

from pytest_dsbench.extend import NOT_UTF8, DataError, decode
from pytest_dsbench.suites.analysis.sheets.grid import Row, Sheet, lay_out, show_text

_END = "\ud800"  # No decoded text holds it.


def read_csv(path: Path) -> list[Sheet]:
    text = _decode(path)
    declared = re.match(r"sep=(.)\r?\n", text)
    text = text[declared.end() :] if declared else text
    delimiter = declared[1] if declared else max("\t;,|", key=lambda candidate: _evenness(text, candidate))
    return [lay_out("Table", _rows(path, text, delimiter))]


def _rows(path: Path, text: str, delimiter: str) -> Iterator[Row]:
    # The reader takes an open quote to run to the end of the file. Then it swallows this last line too.
    lines = io.StringIO(text, newline=None).readlines()
    reader = csv.reader(chain(lines, [_END]), delimiter=delimiter, skipinitialspace=True)
    line = 1
    try:
        for number, row in enumerate(reader, 1):
            if row == [_END]:
                return
            if row and row[-1].endswith(_END):
                raise csv.Error("a quote is never closed")
            if reader.line_num > line:
                _check_quotes(lines[line - 1 : reader.line_num], delimiter, len(row))
            cells = enumerate(map(str.strip, row), 1)
            yield number, [(column, show_text(cell), None) for column, cell in cells if cell]
            line = reader.line_num + 1
    except csv.Error as problem:
        raise DataError(f"{path}:{line}: this is not valid CSV ({problem})") from None


def _check_quotes(lines: list[str], delimiter: str, width: int) -> None:
    """Refuses a record of several lines that may be rows which two stray quotes have joined."""
    try:
        list(csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True))
        ambiguous = width > 1 and all(line.count(delimiter) == width - 1 for line in lines)
    except csv.Error:
        ambiguous = True
    if ambiguous:
        raise csv.Error(f'a quote joins {len(lines)} lines into one row; if it is text, quote the cell and write it ""')


def _decode(path: Path) -> str:
    try:
        text = decode(path.read_bytes())
    except UnicodeDecodeError:
        raise DataError(f"{path} {NOT_UTF8}") from None
    if "\0" in text:
        raise DataError(f"{path} is corrupt or not a CSV file: it holds binary data")
    if not text.strip():
        raise DataError(f"{path} is empty")
    return text


def _evenness(text: str, delimiter: str) -> int:
    """How many of the first rows this delimiter splits into the same number of cells."""
    try:
        rows = list(islice(csv.reader(io.StringIO(text[:100_000], newline=None), delimiter=delimiter), 50))
    except csv.Error:
        return 0
    return max(Counter(len(row) for row in rows if len(row) > 1).values(), default=0)
