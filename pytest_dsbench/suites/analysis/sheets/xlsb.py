"""Reads .xlsb. Calamine gives the values but no formats, so these are looked up in the file's records."""

import struct
from collections.abc import Iterator, Sequence
from datetime import date, datetime, time, timedelta
from pathlib import Path

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.analysis.sheets.drawings import add_drawings
from pytest_dsbench.suites.analysis.sheets.formats import Shower, show_duration, show_moment, shower
from pytest_dsbench.suites.analysis.sheets.grid import Cell, Row, Sheet, lay_out, show_number, show_text
from pytest_dsbench.suites.analysis.sheets.package import Package
from pytest_dsbench.suites.analysis.sheets.xlsx import sheet_title

MAX_AREA = 20_000_000
"""Calamine holds a sheet's whole rectangle in memory, empty cells included."""

# Record types of the binary format.
_ROW, _FORMAT, _STYLE, _SHEET, _CELL_STYLES = 0, 44, 47, 156, 617
_FILLED_CELLS = range(2, 12)

_Formats = dict[tuple[int, int], Shower]
"""By row and column, for the cells that are not plain numbers."""


def read_xlsb(path: Path, package: Package) -> list[Sheet]:
    from python_calamine import CalamineError, CalamineWorkbook

    showers = _showers(package)
    sheets = []
    try:
        with path.open("rb") as file:
            book = CalamineWorkbook.from_filelike(file)
        for record in (body for kind, body in _records(package.read(package.main)) if kind == _SHEET):
            link, end = _string(record, 8)
            name = _string(record, end)[0]
            title, part = sheet_title(name, hidden=record[0] != 0), package.sheet_part(name, link)
            if part is None:
                sheets.append(Sheet(f"{title}: a chart or dialog, not shown", []))
                continue
            formats = _survey(f"{path}, sheet {name},", package.read(part), showers)
            values = book.get_sheet_by_name(name)
            sheets.append(lay_out(f"{title}, values only", _rows(values.to_python(), values.start or (0, 0), formats)))
            add_drawings(package, part, sheets[-1])
    except BaseException as problem:
        # A panic in calamine's Rust is no Exception, and its class cannot be imported.
        if isinstance(problem, CalamineError) or type(problem).__name__ == "PanicException":
            raise ValueError(problem) from None
        raise
    return sheets


def _rows(values: Sequence[Sequence[object]], start: tuple[int, int], formats: _Formats) -> Iterator[Row]:
    for row, line in enumerate(values, start[0]):
        cells: list[Cell] = [
            (column + 1, _show(value, formats.get((row, column), show_number)), None)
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
        case date() if number is not show_number:
            return number(_serial(value))
        case datetime():
            return show_moment(value)
        case date() | time():
            return value.isoformat()
        case timedelta():
            return show_duration(value / timedelta(days=1))
    return show_text(str(value))


def _serial(day: date) -> float:
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    days = (moment - datetime(1899, 12, 30)) / timedelta(days=1)
    return days - (days < 61)  # Excel counts a 29 February 1900.


def _survey(what: str, sheet: bytes, showers: dict[int, Shower]) -> _Formats:
    """It refuses a sheet that would exhaust the memory."""
    formats = {}
    row = height = width = 0
    for kind, body in _records(sheet):
        if kind == _ROW:
            (row,) = struct.unpack_from("<I", body)
        elif kind in _FILLED_CELLS:
            column, style = struct.unpack_from("<II", body)
            height, width = max(height, row + 1), max(width, column + 1)
            if style & 0xFFFFFF in showers:
                formats[row, column] = showers[style & 0xFFFFFF]
    if height * width > MAX_AREA:
        raise DataError(f"{what} is too large: it spans more than the limit of {MAX_AREA:,} cells")
    return formats


def _showers(package: Package) -> dict[int, Shower]:
    custom: dict[int, str] = {}
    formats: list[int] = []
    for part in package.linked(package.main, "styles"):
        for kind, body in _records(package.read(part)):
            if kind == _FORMAT:
                custom[struct.unpack_from("<H", body)[0]] = _string(body, 2)[0]
            elif kind == _CELL_STYLES:
                formats.clear()  # Those before it belong to named styles, which cells do not refer to.
            elif kind == _STYLE:
                formats.append(struct.unpack_from("<H", body, 2)[0])
    # Calamine has already applied the workbook's date system.
    showers = {place: shower(format_id, custom, from_1904=False) for place, format_id in enumerate(formats)}
    return {place: show for place, show in showers.items() if show is not show_number}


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
