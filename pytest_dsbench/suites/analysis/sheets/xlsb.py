"""Reads .xlsb. Calamine gives the values but no formats, so percentages are looked up in the file's records."""

import struct
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path
from zipfile import ZipFile

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.suites.analysis.sheets.formats import Shower, is_percent, show_duration, show_moment, show_percent
from pytest_dsbench.suites.analysis.sheets.grid import Cell, Row, Sheet, lay_out, show_number, show_text
from pytest_dsbench.suites.analysis.sheets.package import linked, links, main_part
from pytest_dsbench.suites.analysis.sheets.xlsx import sheet_title

MAX_AREA = 20_000_000
"""Calamine holds a sheet's whole rectangle in memory, empty cells included."""

# Record types of the binary format.
_ROW, _FORMAT, _STYLE, _SHEET, _CELL_STYLES = 0, 44, 47, 156, 617
_FILLED_CELLS = range(2, 12)


def read_xlsb(path: Path, package: ZipFile) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    main = main_part(package)
    targets, percent_styles = links(package, main), _percent_styles(package, main)
    sheets = []
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for record in (body for kind, body in _records(package.read(main)) if kind == _SHEET):
            link, end = _string(record, 8)
            name, (kind, part) = _string(record, end)[0], targets.get(link, ("", ""))
            if kind == "worksheet":
                percents = _survey(f"{path}, sheet {name},", package.read(part), percent_styles)
                sheet = book.get_sheet_by_name(name)
                rows = _rows(sheet.to_python(), sheet.start or (0, 0), percents)
                sheets.append(lay_out(sheet_title(name, hidden=record[0] != 0) + ", values only", rows))
    except BaseException as problem:
        # A panic in calamine's Rust is no Exception, and its class cannot be imported.
        if isinstance(problem, CalamineError) or type(problem).__name__ == "PanicException":
            raise ValueError(problem) from None
        raise
    return sheets


def _rows(values: Sequence[Sequence[object]], start: tuple[int, int], percents: set[tuple[int, int]]) -> Iterator[Row]:
    for row, line in enumerate(values, start[0]):
        cells: list[Cell] = [
            (column + 1, _show(value, show_percent if (row, column) in percents else show_number), None)
            for column, value in enumerate(line, start[1])
            if value != ""
        ]
        yield row + 1, cells


def _show(value: object, number: Shower) -> str:
    match value:
        case bool():
            return str(value).upper()
        case int() | float():
            return number(value)
        case datetime():
            return show_moment(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return show_duration(value / timedelta(days=1))
    return show_text(str(value))


def _survey(what: str, sheet: bytes, percent_styles: set[int]) -> set[tuple[int, int]]:
    """The cells that hold percentages. It refuses a sheet that would exhaust the memory."""
    percents = set()
    row = height = width = 0
    for kind, body in _records(sheet):
        if kind == _ROW:
            (row,) = struct.unpack_from("<I", body)
        elif kind in _FILLED_CELLS:
            column, style = struct.unpack_from("<II", body)
            height, width = max(height, row + 1), max(width, column + 1)
            if style & 0xFFFFFF in percent_styles:
                percents.add((row, column))
    if height * width > MAX_AREA:
        raise DataError(f"{what} is too large: it spans more than the limit of {MAX_AREA:,} cells")
    return percents


def _percent_styles(package: ZipFile, main: str) -> set[int]:
    custom: dict[int, str] = {}
    formats: list[int] = []
    for part in linked(package, main, "styles"):
        for kind, body in _records(package.read(part)):
            if kind == _FORMAT:
                custom[struct.unpack_from("<H", body)[0]] = _string(body, 2)[0]
            elif kind == _CELL_STYLES:
                formats.clear()  # Those before it belong to named styles, which cells do not refer to.
            elif kind == _STYLE:
                formats.append(struct.unpack_from("<H", body, 2)[0])
    return {place for place, format_id in enumerate(formats) if is_percent(format_id, custom)}


def _records(data: bytes) -> Iterator[tuple[int, bytes]]:
    place = 0
    while place < len(data):
        kind, place = _integer(data, place)
        size, place = _integer(data, place)
        if place + size > len(data):
            raise ValueError("a record is cut short")
        yield kind, data[place : place + size]
        place += size


def _integer(data: bytes, place: int) -> tuple[int, int]:
    """Seven bits a byte, lowest first."""
    value = 0
    for shift in (0, 7, 14, 21):
        value |= (data[place] & 127) << shift
        place += 1
        if data[place - 1] < 128:
            break
    return value, place


def _string(body: bytes, place: int) -> tuple[str, int]:
    (length,) = struct.unpack_from("<i", body, place)
    end = place + 4 + 2 * max(length, 0)
    return body[place + 4 : end].decode("utf-16-le", "replace"), end
