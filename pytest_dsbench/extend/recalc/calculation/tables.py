"""Turns a structured reference, such as ``Sales[[#This Row],[Price]]``, into an address."""

import re
from collections.abc import Mapping
from typing import NamedTuple

from .cells import Area, Cell, Uncomputable, quoted

_ITEM = re.compile(r"\[((?:'.|[^\]'])*)\]", re.DOTALL)


class Table(NamedTuple):
    sheet: str
    area: Area
    columns: list[str]
    header_rows: int
    total_rows: int


def address(reference: str, tables: Mapping[str, Table], origin: Cell) -> str:
    """``tables`` are by their names in lower case. ``origin`` holds the formula."""
    name, _, selection = reference[:-1].partition("[")
    table = tables.get(name.lower()) if name else _around(origin, tables)
    if table is None:
        raise Uncomputable(f"{reference} names no table")
    selection = selection.strip()
    items = []
    if selection.startswith("@"):
        items, selection = ["#This Row"], selection[1:]
    if selection.startswith("["):
        items += _ITEM.findall(selection)
    elif selection:
        items.append(selection)

    top, left, bottom, right = table.area
    first, last = top + table.header_rows, bottom - table.total_rows
    bands = {
        "#all": (top, bottom),
        "#data": (first, last),
        "#headers": (top, first - 1),
        "#totals": (last + 1, bottom),
        "#this row": (origin.row, origin.row),
    }
    chosen = [item.lower() for item in items if item.lower() in bands] or ["#data"]
    if "#this row" in chosen and not first <= origin.row <= last:
        return "#VALUE!"
    top, bottom = min(bands[item][0] for item in chosen), max(bands[item][1] for item in chosen)
    if top > bottom:
        return "#REF!"

    known = [column.strip().lower() for column in table.columns]
    wanted = [re.sub("'(.)", r"\1", item).strip().lower() for item in items if item.lower() not in bands]
    if not set(wanted) <= set(known):
        raise Uncomputable(f"{reference} names no column")
    if wanted:
        places = [left + known.index(column) for column in wanted]
        left, right = min(places), max(places)
    return f"{quoted(table.sheet)}!{Area(top, left, bottom, right)}"


def _around(cell: Cell, tables: Mapping[str, Table]) -> Table | None:
    return next((table for table in tables.values() if table.sheet == cell.sheet and table.area.holds(cell)), None)
