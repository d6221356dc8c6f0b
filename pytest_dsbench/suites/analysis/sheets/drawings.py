"""What lies on top of a sheet's cells: text boxes, pictures and charts. Both workbook formats store these as XML."""

import posixpath
from xml.etree.ElementTree import Element, fromstring

from pytest_dsbench.suites.analysis.errata import is_logo
from pytest_dsbench.suites.analysis.sheets.grid import Sheet, column_name, show_text
from pytest_dsbench.suites.analysis.sheets.package import Package


def add_drawings(package: Package, part: str, sheet: Sheet) -> None:
    for drawing in package.linked(part, "drawing"):
        pictures = set(package.linked(drawing, "image"))
        targets = package.links(drawing)
        for anchor in fromstring(package.read(drawing)):
            for box in anchor.iterfind(".//{*}txBody"):
                paragraphs = ("".join(run.text or "" for run in p.iterfind(".//{*}t")) for p in box.iterfind("{*}p"))
                if text := " ".join(paragraphs).strip():
                    sheet.lines.append(f"Text box: {show_text(text)}")
            for link in (value for blip in anchor.iterfind(".//{*}blip") for value in blip.attrib.values()):
                picture = targets.get(link, ("", ""))[1]
                if picture in pictures and not is_logo(package.read(picture)):
                    sheet.lines.append(f"Picture{_place(anchor)}: {show_text(posixpath.basename(picture))}")
                    sheet.pictures.append(picture)
            if anchor.find(".//{*}chart") is not None:
                sheet.lines.append(f"Chart{_place(anchor)}: not shown")


def _place(anchor: Element) -> str:
    column, row = (anchor.findtext(f".//{{*}}from/{{*}}{name}") for name in ("col", "row"))
    return f" at {column_name(int(column) + 1)}{int(row) + 1}" if column and row else ""
