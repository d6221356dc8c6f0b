"""Reads an .xlsx file's formulas and values, and writes it again with only its cells changed."""

import io
import posixpath
import re
import zipfile
from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree.ElementTree import Element, SubElement, fromstring, tostring

from .cells import Area, Cell, Value, position
from .tables import Table

_CELLS = re.compile(rb"<((?:\w+:)?sheetData)\b.*</\1>", re.DOTALL)
_ESCAPE = re.compile("_x([0-9A-Fa-f]{4})_")


class Formula(NamedTuple):
    kind: str
    """``normal``, ``array`` or ``dataTable``."""
    text: str
    written_at: Cell
    """The cell for which the text is written: another one, if the file stores only that this is a copy."""
    area: Area
    """The cells that hold its results."""


class Workbook:
    def __init__(self, data: bytes) -> None:
        self._package = zipfile.ZipFile(io.BytesIO(data))
        self._spellings = {_spelling(name): name for name in self._package.namelist()}
        main = next((part for kind, part in self._links("").values() if kind == "officeDocument"), "xl/workbook.xml")
        self._book = self._xml(main)
        if not self._book.tag.endswith("}workbook"):
            raise ValueError("it is another kind of document")
        self._space = self._book.tag.removesuffix("workbook")
        self._parts = self._links(main)
        entries = self._book.findall("{*}sheets/{*}sheet")
        self.sheets = [entry.attrib["name"] for entry in entries]
        links = {entry.attrib["name"]: self._parts[_link(entry)] for entry in entries}
        self._sheet_parts = {sheet: part for sheet, (kind, part) in links.items() if kind == "worksheet"}
        self._grids: dict[str, Element] = {}
        self._rows: dict[tuple[str, int], Element] = {}
        self._cells: dict[Cell, Element] = {}
        for sheet, part in self._sheet_parts.items():
            self._read_cells(sheet, part)
        self._edited: set[str] = set()
        self._cleared: set[Cell] = set()

    @property
    def iterates(self) -> bool:
        """Whether the file asks Excel to solve circular references."""
        return any(part.get("iterate") in ("1", "true") for part in self._book.iterfind("{*}calcPr"))

    @cached_property
    def names(self) -> dict[tuple[str, str], str]:
        """Each defined name's formula, by its sheet (empty for the whole workbook) and name in lower case."""
        names = {}
        for entry in self._book.iterfind("{*}definedNames/{*}definedName"):
            scope = entry.get("localSheetId")
            sheet = self.sheets[int(scope)] if scope else ""
            names[sheet.lower(), entry.attrib["name"].lower()] = (entry.text or "").removeprefix("=")
        return names

    @cached_property
    def tables(self) -> dict[str, Table]:
        tables = {}
        for sheet, sheet_part in self._sheet_parts.items():
            for kind, part in self._links(sheet_part).values():
                if kind == "table":
                    table = self._xml(part)
                    columns = [_unescaped(entry.attrib["name"]) for entry in table.iterfind(".//{*}tableColumn")]
                    margins = int(table.get("headerRowCount", 1)), int(table.get("totalsRowCount", 0))
                    area = Area.parse(table.attrib["ref"])
                    tables[table.attrib["displayName"].lower()] = Table(sheet, area, columns, *margins)
        return tables

    @cached_property
    def linked_sheets(self) -> set[str]:
        """The sheets of other workbooks from which this one keeps values, in lower case, such as ``[1]prices``."""
        kept = set()
        for number, entry in enumerate(self._book.iterfind("{*}externalReferences/*"), 1):
            part = self._parts.get(_link(entry), ("", ""))[1]
            if part in self._package.NameToInfo:
                link = self._xml(part)
                names = [name.get("val", "") for name in link.iterfind(".//{*}sheetName")]
                for sheet in link.iterfind(".//{*}sheetData[{*}row]"):
                    kept.add(f"[{number}]{names[int(sheet.attrib['sheetId'])]}".lower())
        return kept

    @cached_property
    def strings(self) -> list[str]:
        """The texts that cells share."""
        parts = [part for kind, part in self._parts.values() if kind == "sharedStrings"]
        return [_string(item) for part in parts if part in self._package.NameToInfo for item in self._xml(part)]

    def texts(self) -> Iterator[str]:
        yield from self.strings
        for grid in self._grids.values():
            yield from map(_string, grid.iter(f"{self._space}is"))

    def formulas(self) -> dict[Cell, Formula]:
        formulas: dict[Cell, Formula] = {}
        shared: dict[tuple[str, str | None], tuple[str, Cell]] = {}
        for cell, element in self._cells.items():
            stored = element.find(f"{self._space}f")
            if stored is None:
                continue
            kind, text, written_at = stored.get("t", "normal"), (stored.text or "").removeprefix("="), cell
            area = Area(cell.row, cell.column, cell.row, cell.column)
            if kind == "shared":
                kind, group = "normal", (cell.sheet, stored.get("si"))
                if text:
                    shared.setdefault(group, (text, cell))
                else:
                    text, written_at = shared.get(group, ("", cell))
            elif kind != "normal":
                area = Area.parse(stored.get("ref") or str(area))
            elif not text:
                continue  # Some programs mark the other cells of an array so.
            formulas[cell] = Formula(kind, text, written_at, area)
        return formulas

    def spills(self, cell: Cell) -> bool:
        """Whether a formula is a dynamic array, whose size follows its result."""
        return "cm" in self._cells[cell].attrib

    def is_empty(self, cell: Cell) -> bool:
        return len(self._cells.get(cell, ())) == 0 and cell not in self._cleared

    def value(self, cell: Cell) -> Value:
        element = self._cells.get(cell)
        if element is None:
            return Value("n", "0")
        kind, text = element.get("t", "n"), element.findtext(f"{self._space}v") or ""
        if kind == "s":
            return Value("str", self.strings[int(text)])
        return Value(kind, text or "0") if kind == "n" else Value(kind, text)

    def set_value(self, cell: Cell, value: Value | None) -> None:
        """Stores a result, or drops it, and keeps the cell's formula and style."""
        if value is None and cell not in self._cells:
            return
        element = self._edit(cell)
        element[:] = element.findall(f"{self._space}f")
        element.attrib.pop("t", None)
        element.attrib.pop("vm", None)
        if value:
            element.set("t", value.kind)
            stored = SubElement(element, f"{self._space}v")
            stored.text = value.text
            if value.text != value.text.strip():
                stored.set("xml:space", "preserve")

    def set_array_formula(self, cell: Cell, text: str, area: Area) -> None:
        element = self._edit(cell)
        element[:] = []
        SubElement(element, f"{self._space}f", t="array", ref=str(area)).text = text

    def set_area(self, cell: Cell, area: Area) -> None:
        for stored in self._edit(cell).iterfind(f"{self._space}f"):
            stored.set("ref", str(area))

    def clear(self, cell: Cell) -> None:
        """Drops a result and its formula from the file. The cell does not count as empty."""
        self._cleared.add(cell)
        self.set_value(cell, None)
        if cell in self._cells:
            self._cells[cell][:] = []

    def save(self, compression: int = zipfile.ZIP_DEFLATED) -> bytes:
        edited = {self._sheet_parts[sheet]: self._grid_xml(sheet) for sheet in self._edited}
        with zipfile.ZipFile(saved := io.BytesIO(), "w", compression) as target:
            for part in self._package.namelist():
                content = self._package.read(part)
                if part in edited:
                    # ElementTree would drop the namespace prefixes that the sheet's root names only in attributes.
                    found = _CELLS.search(content)
                    if not found:
                        raise ValueError(f"{part} is not UTF-8")
                    content = content[: found.start()] + edited[part] + content[found.end() :]
                target.writestr(part, content)
        return saved.getvalue()

    def _grid_xml(self, sheet: str) -> bytes:
        """A sheet's cells in order, and with no prefix on their tags, which some readers do not expect."""
        grid = self._grids[sheet]
        grid[:] = sorted(grid, key=lambda row: int(row.attrib["r"]))
        for row in grid:
            row[:] = sorted(row, key=lambda cell: position(cell.get("r", "ZZZ1")))
        tags = [(element, element.tag) for element in grid.iter()]
        for element, tag in tags:
            element.tag = tag.removeprefix(self._space)
        grid.set("xmlns", self._space.strip("{}"))
        xml = tostring(grid, encoding="unicode").replace("\r", "&#13;")
        for element, tag in tags:
            element.tag = tag
        return xml.encode()

    def _edit(self, cell: Cell) -> Element:
        self._edited.add(cell.sheet)
        if cell not in self._cells:
            key = cell.sheet, cell.row
            if key not in self._rows:
                self._rows[key] = SubElement(self._grids[cell.sheet], f"{self._space}row", r=str(cell.row))
            self._rows[key].attrib.pop("spans", None)
            address = str(Area(cell.row, cell.column, cell.row, cell.column))
            self._cells[cell] = SubElement(self._rows[key], f"{self._space}c", r=address)
        return self._cells[cell]

    def _read_cells(self, sheet: str, part: str) -> None:
        for grid in self._xml(part).iterfind("{*}sheetData"):
            self._grids[sheet] = grid
            number = 0
            for row in grid:
                number = int(row.attrib.setdefault("r", str(number + 1)))
                self._rows[sheet, number] = row
                column = 0
                for element in row.iterfind(f"{self._space}c"):
                    if "r" not in element.attrib:
                        element.set("r", str(Area(number, column + 1, number, column + 1)))
                    column = position(element.attrib["r"])[1]
                    self._cells[Cell(sheet, number, column)] = element

    def _xml(self, part: str) -> Element:
        return fromstring(self._package.read(part))

    def _links(self, part: str) -> dict[str, tuple[str, str]]:
        """The kind and name of each part that ``part`` refers to, by id."""
        folder, name = posixpath.split(part.replace("\\", "/"))
        listing = self._spellings.get(_spelling(posixpath.join(folder, "_rels", f"{name}.rels")))
        links = {}
        for link in self._xml(listing) if listing else ():
            target = posixpath.normpath(posixpath.join(folder, link.attrib["Target"].replace("\\", "/")))
            kind = link.attrib["Type"].rpartition("/")[2]
            links[link.attrib["Id"]] = kind, self._spellings.get(_spelling(target), target)
        return links


def _spelling(part: str) -> str:
    return unquote(part).replace("\\", "/").lstrip("/").lower()


def _link(entry: Element) -> str:
    return next((value for key, value in entry.items() if key.endswith("}id")), "")


def _string(item: Element) -> str:
    return "".join(run.text or "" for run in item.findall("{*}t") + item.findall("{*}r/{*}t"))


def _unescaped(text: str) -> str:
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)
