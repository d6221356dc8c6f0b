"""Reads a CSV file however it was saved. Every cell stays text until its column's use is known."""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from pytest_dsbench.extend import NOT_UTF8, decode

DELIMITERS = ",;\t|"
MAX_TITLE_LINES = 20
MAX_COLUMNS = 20_000
_HEAD_BYTES = 4 << 20
_BLOCK_BYTES = 8 << 20
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive or a workbook",
    b"\x1f\x8b": "gzipped",
    b"PAR1": "a Parquet file",
    b"\x93NUMPY": "a NumPy file",
}


class Malformed(Exception):
    """A file cannot be used. The message follows the file's name in a sentence."""


def column_key(name: str) -> str:
    """What two spellings of one header have in common."""
    return re.sub(r"[\s_\ufeff\"']", "", name).casefold()


def shown(value: object) -> str:
    text = str(value)
    return repr(text if len(text) <= 40 else f"{text[:37]}...")


def listed(names: Sequence[str], limit: int = 6) -> str:
    return ", ".join(map(shown, names[:limit])) + (f" and {len(names) - limit:,} more" if len(names) > limit else "")


class Sheet:
    """``expected`` names columns by which the header row and the delimiter are recognised."""

    def __init__(self, data: bytes, expected: Collection[str]) -> None:
        self._data = _as_utf8(data)
        self.delimiter, self.header, self._start = _find_header(self._data, set(map(column_key, expected)))
        if len(self.header) > MAX_COLUMNS:
            raise Malformed(f"has {len(self.header):,} columns, and the limit is {MAX_COLUMNS:,}")
        self._fit_header_to_rows()
        self._places: dict[str, list[int]] = {}
        for place, name in enumerate(self.header):
            self._places.setdefault(column_key(name), []).append(place)

    def find(self, name: str) -> int | None:
        """The place of a column. Letter case and spaces matter only where they tell columns apart."""
        places = self._places.get(column_key(name), [])
        if len(places) > 1:
            exact = [place for place in places if self.header[place] == name]
            if len(exact) != 1:
                raise Malformed(f"has {len(places)} columns named {shown(name)}")
            return exact[0]
        return places[0] if places else None

    def read(self, places: Sequence[int]) -> list[pa.Array]:
        """These columns, without the rows in which all of them are blank."""
        names = [str(place) for place in places]
        body = pa.py_buffer(self._data)[self._start :]
        if not body.size:
            return [pa.array([], pa.string()) for _ in places]
        ragged: list[str] = []

        def on_ragged_row(row: pyarrow.csv.InvalidRow) -> str:
            if not row.text.strip(f" `\x1a{DELIMITERS}"):
                return "skip"
            ragged.append(
                f"has {row.actual_columns} cells in the row {shown(row.text)}, but {row.expected_columns} in its header"
            )
            return "error"

        try:
            table = pyarrow.csv.read_csv(
                body,
                pyarrow.csv.ReadOptions(
                    column_names=list(map(str, range(len(self.header)))), block_size=_BLOCK_BYTES, use_threads=False
                ),
                pyarrow.csv.ParseOptions(
                    delimiter=self.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged_row
                ),
                pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string()), include_columns=names),
            )
        except pa.ArrowInvalid as problem:
            cause = "a quote is left open, or a row is over 8 MB" if "straddl" in str(problem) else problem
            raise Malformed(ragged[0] if ragged else f"cannot be read as CSV: {cause}") from None
        return [column.combine_chunks() for column in _without_empty_rows(table).columns]

    def _fit_header_to_rows(self) -> None:
        """R writes row names without a header cell, and some programs end each row with a delimiter."""
        first = next((line for line, _ in _lines(self._data, self._start) if line.strip(f" {DELIMITERS}")), "")
        cells = _cells(first, self.delimiter)
        if first.count('"') % 2 or not cells:
            return
        if len(cells) == len(self.header) + 1 and not cells[-1].strip():
            self.header.append("")
        elif len(cells) == len(self.header) + 1 and re.match(r'"\d+"', first):
            self.header.insert(0, "")
        elif len(cells) == len(self.header) - 1 and not self.header[-1]:
            self.header.pop()


def _without_empty_rows(table: pa.Table) -> pa.Table:
    """Spreadsheets save an empty row as delimiters alone."""
    filled = None
    for column in table.columns:
        here = pc.not_equal(pc.utf8_trim_whitespace(column), "")
        filled = here if filled is None else pc.or_(filled, here)
        if pc.all(filled).as_py():
            return table
    return table.filter(filled)


def _as_utf8(data: bytes) -> bytes:
    for signature, kind in _OTHER_FORMATS.items():
        if data.startswith(signature):
            raise Malformed(f"is {kind}, not CSV text")
    if data.isascii() and b"\0" not in data[:_HEAD_BYTES]:  # Most are, and a copy of a large one takes memory.
        return data
    try:
        text = decode(data)
    except UnicodeDecodeError:
        raise Malformed(NOT_UTF8) from None
    if "\0" in text:
        raise Malformed("holds NUL bytes, so it is not CSV text")
    return text.encode()


def _lines(data: bytes, start: int) -> Iterator[tuple[str, int]]:
    """The first lines that are not empty, each with the offset of what follows it."""
    found = re.compile(rb"([^\r\n]+)[\r\n]*").finditer(data, start, start + _HEAD_BYTES)
    for line in islice(found, MAX_TITLE_LINES):
        yield line[1].decode(errors="replace"), line.end()


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    except csv.Error:
        return [line]


def _find_header(data: bytes, expected: set[str]) -> tuple[str, list[str], int]:
    """The line and delimiter that give the most expected names, or else the first line."""
    readings = [
        (delimiter, [cell.strip() for cell in _cells(line, delimiter)], end)
        for line, end in _lines(data, 0)
        if line.strip()
        for delimiter in DELIMITERS
    ]
    if not readings:
        raise Malformed("is empty")
    return max(readings, key=lambda reading: len(expected.intersection(map(column_key, reading[1]))))
