"""Reads .xlsx and .xlsm in one pass. openpyxl would need two, one for values and one for formulas."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from xml.etree.ElementTree import Element, TreeBuilder, XMLParser, fromstring

from pytest_dsbench.suites.analysis.sheets.drawings import add_drawings
from pytest_dsbench.suites.analysis.sheets.fills import fill_colours, fill_lines
from pytest_dsbench.suites.analysis.sheets.formats import Shower, shower
from pytest_dsbench.suites.analysis.sheets.formulas import Formulas, column_number
from pytest_dsbench.suites.analysis.sheets.grid import NO_VALUE, Cell, Row, Sheet, lay_out, show_number, show_text
from pytest_dsbench.suites.analysis.sheets.package import Package

# Most numbers are stored just as they are shown, which saves converting them twice.
_IS_SHOWN = re.compile(r"-?[1-9][0-9]{0,7}(?:\.[0-9]{0,2}[1-9])?").fullmatch
_ESCAPE = re.compile("_x(00[0-9A-Fa-f]{2})_")
_UNKNOWN = "#NAME?"
"""What ``recalc`` stores for a result that it does not know."""
# The engine may give these for what it does not support, too.
_DOUBTFUL = (_UNKNOWN, "#REF!", "#VALUE!", "#NUM!", "#N/A", "#CALC!", "#SPILL!", "#NULL!")

Results = Mapping[tuple[str, int, int], str]
"""Formulas' results as they are shown, by sheet, row and column."""


class Workbook:
    def __init__(self, package: Package) -> None:
        self._package = package
        self._book = book = fromstring(package.read(package.main))
        if not book.tag.endswith("}workbook"):
            raise ValueError("it is another kind of document")
        self._space = space = book.tag.removesuffix("workbook")
        from_1904 = any(part.get("date1904") in ("1", "true") for part in book.iterfind("{*}workbookPr"))
        self._showers = _showers(package, from_1904)
        self._strings = [
            show_text(_string(item))
            for part in package.linked(package.main, "sharedStrings")
            for item in _stream(package, part, f"{space}sst")
            if item.tag == f"{space}si"
        ]
        self._entries = book.findall("{*}sheets/{*}sheet")
        self._stored: set[str | None] = set()
        """Of the formulas read so far: "0" if one stores zero, "other" for any other result, ``None`` for none."""

    @property
    def lacks_results(self) -> bool:
        """Known once ``sheets`` has run."""
        return None in self._stored or self._has_placeholders

    def sheets(self, *, fills: bool = False, results: Results | None = None) -> list[Sheet]:
        """``results`` replace those that the file stores, which are then taken for the engine's."""
        colours = fill_colours(self._package, self._package.main) if fills else {}
        sheets = []
        for entry in self._entries:
            name, part = entry.attrib["name"], self._part(entry)
            title = sheet_title(name, hidden=entry.get("state", "visible") != "visible")
            if part is None:
                sheets.append(Sheet(f"{title}: a chart or dialog, not shown", []))
                continue
            rows = self._rows(part)
            sheet = lay_out(title, rows if results is None else self._completed(name, rows, results))
            if colours:
                columns, rows_again = (self._children(part, holder) for holder in ("cols", "sheetData"))
                sheet.lines.extend(fill_lines(columns, rows_again, colours))
            sheet.lines.extend(_notes(self._package, part))
            add_drawings(self._package, part, sheet)
            sheets.append(sheet)
        defined = list(_defined_names(self._book, [entry.attrib["name"] for entry in self._entries]))
        return sheets + [Sheet("Defined names", defined)] * bool(defined)

    def results(self) -> dict[tuple[str, int, int], str]:
        """Every formula's stored result, or ``NO_VALUE``. Known once ``sheets`` has run."""
        has_placeholders = self._has_placeholders
        return {
            (entry.attrib["name"], number, column): NO_VALUE if has_placeholders else shown
            for entry in self._entries
            if (part := self._part(entry))
            for number, cells in self._rows(part)
            for column, shown, formula in cells
            if formula
        }

    @property
    def _has_placeholders(self) -> bool:
        """XlsxWriter stores 0 for every formula, and asks Excel to calculate them on loading."""
        asks = any(part.get("fullCalcOnLoad") in ("1", "true") for part in self._book.iterfind("{*}calcPr"))
        return asks and self._stored == {"0"}

    def _part(self, entry: Element) -> str | None:
        link = next((value for key, value in entry.items() if key.endswith("}id")), "")
        return self._package.sheet_part(entry.attrib["name"], link)

    def _children(self, part: str, holder: str) -> Iterator[Element]:
        return _stream(self._package, part, f"*/{self._space}{holder}")

    def _completed(self, name: str, rows: Iterator[Row], results: Results) -> Iterator[Row]:
        for number, cells in rows:
            for place, (column, shown, formula) in enumerate(cells):
                # Of an array's cells, only the first has the formula.
                is_unknown = shown in _DOUBTFUL if formula else shown == _UNKNOWN
                cells[place] = column, results.get((name, number, column), NO_VALUE if is_unknown else shown), formula
            yield number, cells

    def _rows(self, part: str) -> Iterator[Row]:
        formulas, strings, showers = Formulas(), self._strings, self._showers
        value_tag, formula_tag, inline_tag = (self._space + name for name in ("v", "f", "is"))
        number = 0
        for row in self._children(part, "sheetData"):
            number = int(row.get("r") or number + 1)
            cells: list[Cell] = []
            column = 0
            for cell in row:
                address = cell.get("r")
                column = column_number(address.rstrip("0123456789")) if address else column + 1
                if not len(cell):
                    continue
                kind, stored = cell.get("t", "n"), cell.findtext(value_tag)
                if kind == "inlineStr":
                    shown = "".join(show_text(_string(inline)) for inline in cell.findall(inline_tag))
                elif not stored:
                    shown = ""
                elif kind == "n":
                    show = showers.get(cell.get("s", "0"), show_number)
                    shown = stored if show is show_number and _IS_SHOWN(stored) else show(float(stored))
                elif kind == "s":
                    shown = strings[int(stored)]
                elif kind == "b":
                    shown = "TRUE" if stored in ("1", "true") else "FALSE"
                else:
                    shown = show_text(stored) if kind == "str" else stored.removesuffix("T00:00:00")
                if (element := cell.find(formula_tag)) is not None:
                    blank = '""' if kind == "str" and stored is not None else NO_VALUE
                    self._stored.add("0" if stored == "0" else None if (shown or blank) == NO_VALUE else "other")
                    cells.append((column, shown or blank, formulas.read(element, number, column)))
                elif shown:
                    cells.append((column, shown, None))
            yield number, cells


def sheet_title(name: str, *, hidden: bool) -> str:
    return f"Sheet {json.dumps(name, ensure_ascii=False)}" + " (hidden)" * hidden


def _stream(package: Package, part: str, parent: str) -> Iterator[Element]:
    """The children of one element, a few at a time. ``iterparse`` would also stop at everything inside them."""
    builder = TreeBuilder()
    top = builder.start("top", {})
    parser = XMLParser(target=builder)
    with package.open(part) as file:
        while chunk := file.read(1 << 14):
            parser.feed(chunk)
            for holder in top.findall(parent):
                yield from holder[:-1]  # The last may be unfinished.
                del holder[:-1]
    parser.close()
    for holder in top.findall(parent):
        yield from holder


def _string(item: Element) -> str:
    """Plain or rich text, without its phonetic guide."""
    runs = [part if part.tag.endswith("}t") else part.find("{*}t") for part in item if not part.tag.endswith("}rPh")]
    text = "".join(run.text or "" for run in runs if run is not None)
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "_x" in text else text


def _showers(package: Package, from_1904: bool) -> dict[str, Shower]:
    showers = {}
    for part in package.linked(package.main, "styles"):
        styles = fromstring(package.read(part))
        custom = {int(f.attrib["numFmtId"]): f.get("formatCode", "") for f in styles.iterfind("{*}numFmts/{*}numFmt")}
        for place, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            showers[str(place)] = shower(int(style.get("numFmtId", 0)), custom, from_1904=from_1904)
    return showers


def _notes(package: Package, sheet: str) -> Iterator[str]:
    for part in package.linked(sheet, "comments"):
        for note in fromstring(package.read(part)).iterfind(".//{*}comment"):
            yield f"Note on {note.get('ref')}: {show_text(''.join(map(_string, note.iterfind('{*}text'))))}"


def _defined_names(book: Element, sheets: Sequence[str]) -> Iterator[str]:
    for entry in book.iterfind("{*}definedNames/{*}definedName"):
        name, target = entry.attrib["name"], " ".join((entry.text or "").splitlines())
        if not name.startswith("_xl") and entry.get("hidden") not in ("1", "true") and "#REF!" not in target:
            scope = entry.get("localSheetId")
            yield f"{name}={target}" + (f" (on {sheets[int(scope)]})" if scope else "")
