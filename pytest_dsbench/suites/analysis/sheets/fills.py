"""Shows which cells are filled with which colour, for challenges whose texts speak of colours."""

import colorsys
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from xml.etree.ElementTree import Element, fromstring

from pytest_dsbench.suites.analysis.sheets.formulas import column_number
from pytest_dsbench.suites.analysis.sheets.grid import column_name
from pytest_dsbench.suites.analysis.sheets.package import Package

_COLOUR = r"(?:red|orange|amber|yellow|green|blue|purple|pink|brown|gr[ae]y|black|colou?r(?:ed)?)"
_PLACE = r"(?:cell|row|column|box|area|range|field|input)(?:e?s)?"
_SPEAKS_OF_FILLS = re.compile(
    rf"\b{_COLOUR}[\s-]+(?:{_PLACE}|background|fill(?:ed)?|shading|highlight(?:s|ing)?|cod(?:ed|ing))\b"
    rf"|\b(?:{_PLACE}|marked|filled|shown|figures?|values?)\s+(?:\w+\s+)?(?:in|with|is|are)\s+(?:\w+\s+)?{_COLOUR}\b"
    rf"|\b(?:shaded|highlighted|colou?red|(?:fill|background|cell)\s+colou?rs?|colou?r\s+of\s+(?:\w+\s+)?{_PLACE})\b",
    re.IGNORECASE,
)
_HUES = ((15, "red"), (42, "orange"), (70, "yellow"), (170, "green"), (255, "blue"), (310, "purple"), (345, "pink"))
_RANGES_A_LINE = 50


def speaks_of_fills(text: str) -> bool:
    """True of "the yellow cells", and false of "the Yellow line"."""
    return bool(_SPEAKS_OF_FILLS.search(text))


def fill_colours(package: Package, main: str) -> dict[str, str]:
    """The colour of each cell style that has one, other than white."""
    from openpyxl.styles.colors import COLOR_INDEX

    theme: list[str] = []
    for part in package.linked(main, "theme"):
        scheme = fromstring(package.read(part)).iterfind("{*}themeElements/{*}clrScheme/*/*")
        theme = [colour.get("lastClr") or colour.get("val", "") for colour in scheme]
        theme[:4] = theme[1::-1] + theme[3:1:-1]  # Styles count the light colour of each pair first.
    colours = {}
    for part in package.linked(main, "styles"):
        styles = fromstring(package.read(part))
        palette = [entry.get("rgb", "") for entry in styles.iterfind("{*}colors/{*}indexedColors/*")] or COLOR_INDEX
        fills = [_fill(fill, theme, palette) for fill in styles.iterfind("{*}fills/{*}fill")]
        for place, style in enumerate(styles.iterfind("{*}cellXfs/{*}xf")):
            if fills and (colour := fills[int(style.get("fillId", 0))]):
                colours[str(place)] = colour
    return colours


def fill_lines(columns: Iterable[Element], rows: Iterable[Element], colours: dict[str, str]) -> Iterator[str]:
    areas: dict[str, list[str]] = defaultdict(list)
    for element in columns:
        if colour := colours.get(element.get("style", "0")):
            areas[colour].append(":".join(column_name(int(element.attrib[end])) for end in ("min", "max")))
    # The first and last row of each rectangle, by its colour and columns.
    blocks: dict[tuple[str, int, int], list[list[int]]] = defaultdict(list)
    number = 0
    for row in rows:
        number = int(row.get("r") or number + 1)
        if row.get("customFormat") in ("1", "true") and (colour := colours.get(row.get("s", "0"))):
            areas[colour].append(f"{number}:{number}")
        for run in _runs(row, colours):
            if blocks[run] and blocks[run][-1][1] == number - 1:
                blocks[run][-1][1] = number
            else:
                blocks[run].append([number, number])
    rectangles = [(top, left, bottom, right, c) for (c, left, right), own in blocks.items() for top, bottom in own]
    for top, left, bottom, right, colour in sorted(rectangles):
        corners = dict.fromkeys((f"{column_name(left)}{top}", f"{column_name(right)}{bottom}"))
        areas[colour].append(":".join(corners))
    for colour, own in areas.items():
        for start in range(0, len(own), _RANGES_A_LINE):
            yield f"Filled {colour}: {' '.join(own[start : start + _RANGES_A_LINE])}"


def _runs(row: Element, colours: dict[str, str]) -> list[tuple[str, int, int]]:
    runs: list[tuple[str, int, int]] = []
    column = 0
    for cell in row:
        address = cell.get("r")
        column = column_number(address.rstrip("0123456789")) if address else column + 1
        if colour := colours.get(cell.get("s", "0")):
            continues = runs and runs[-1][0] == colour and runs[-1][2] == column - 1
            runs.append((colour, runs.pop()[1] if continues else column, column))
    return runs


def _fill(fill: Element, theme: Sequence[str], palette: Sequence[str]) -> str:
    colour = fill.find("{*}gradientFill/{*}stop/{*}color")
    for pattern in fill.iterfind("{*}patternFill"):
        if pattern.get("patternType", "none") != "none":
            colour = pattern.find("{*}fgColor")
    if colour is None:
        return ""
    table, index = (theme, colour.get("theme")) if "theme" in colour.attrib else (palette, colour.get("indexed"))
    code = colour.get("rgb") or (table[int(index)] if index and int(index) < len(table) else "")
    if not code:
        return ""
    hue, lightness, saturation = colorsys.rgb_to_hls(*(byte / 255 for byte in bytes.fromhex(code[-6:])))
    tint = max(-1.0, min(float(colour.get("tint", 0)), 1.0))
    lightness += tint * (lightness if tint < 0 else 1 - lightness)
    shown = bytes(round(255 * part) for part in colorsys.hls_to_rgb(hue, lightness, saturation))
    return "" if shown == b"\xff\xff\xff" else f"{_name(hue, lightness, saturation)} (#{shown.hex().upper()})"


def _name(hue: float, lightness: float, saturation: float) -> str:
    if lightness < 0.08:
        return "black"
    name = "grey" if saturation < 0.15 else next((name for end, name in _HUES if hue * 360 < end), "red")
    return f"light {name}" if lightness > 0.75 else f"dark {name}" if lightness < 0.25 else name
