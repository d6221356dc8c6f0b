"""Parses a formula just far enough to find its references, and which argument of which function holds each.

Operators stay in the order in which they were written: their precedence is the engine's business.
"""

import re
from functools import lru_cache
from typing import NamedTuple

from .cells import COLUMNS, ROWS, Uncomputable, column_name, column_number

_TEXT = r'"(?:[^"]|"")*"'
_CELL = r"\$?[A-Z]{1,3}\$?[0-9]+"
_AREA = rf"{_CELL}(?::{_CELL})?|\$?[A-Z]{{1,3}}:\$?[A-Z]{{1,3}}|\$?[0-9]+:\$?[0-9]+"
_NAME = r"""[^\s"'!#$%&()*+,\-/:;<=>@\[\]^{}]+"""
_SHEET = rf"'(?:[^']|'')+'|\[[^\[\]]+\](?:{_NAME})?|(?!{_CELL}:){_NAME}(?::{_NAME})?"
_TOKEN = re.compile(
    rf"""(?P<space>\s+)
    |(?P<text>{_TEXT})
    |(?P<array>\{{(?:{_TEXT}|[^"}}])*\}})
    |(?:(?P<sheet>{_SHEET})!)?(?:
        (?P<error>\#REF!(?:{_AREA}|\#REF!)?|\#N/A|\#NAME\?|\#[A-Z/0]+!)
        |(?P<area>{_AREA})(?![\w.(\[!?])
        |(?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:E[-+]?[0-9]+)?)
        |(?P<call>{_NAME})\(
        |(?P<table>(?:{_NAME})?\[(?:'.|[^\[\]']|\[(?:'.|[^\]'])*\])*\])
        |(?P<name>{_NAME})
    )
    |(?P<operator><>|<=|>=|[-+*/^&=<>%:@\#])
    |(?P<mark>[(),])""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_CORNER = re.compile(r"(?:(\$?)([A-Za-z]+))?(?:(\$?)([0-9]+))?")
_REFERENCES = ("area", "name", "table", "call", "group", "span", "error")
_UNREADABLE = "the formula cannot be parsed"


class Node(NamedTuple):
    kind: str
    """A token's kind, or: ``group`` in parentheses, ``span`` of references joined by ``:`` or a space,
    ``operation`` of operands and operators, ``omitted`` for an argument that is left out."""
    text: str = ""
    sheet: str = ""
    """What is written before ``!``."""
    parts: tuple["Node", ...] = ()


@lru_cache(4096)
def parse(formula: str) -> Node:
    # Each open parenthesis has its token, the arguments that are complete, and the items of the current one.
    stack: list[tuple[Node, list[Node], list[Node]]] = [(Node("group"), [], [])]
    place = 0
    while place < len(formula):
        found = _TOKEN.match(formula, place)
        if not found or not found.lastgroup:
            raise Uncomputable(_UNREADABLE)
        place = found.end()
        token = Node(found.lastgroup, found[found.lastgroup], found["sheet"] or "")
        opener, arguments, items = stack[-1]
        if token.kind == "call":
            stack.append((token, [], []))
        elif token.kind != "mark":
            items.append(_checked(token))
        elif token.text == "(":
            stack.append((Node("group"), [], []))
        elif len(stack) == 1:
            raise Uncomputable(_UNREADABLE)
        else:
            argument = _expression(items)
            if token.text == "," or arguments or argument.kind != "omitted":
                arguments.append(argument)
            items.clear()
            if token.text == ")":
                stack.pop()
                stack[-1][2].append(opener._replace(parts=tuple(arguments)))
    if len(stack) > 1:
        raise Uncomputable(_UNREADABLE)
    return _expression(stack[0][2])


def moved(area: str, rows: int, columns: int) -> str:
    """An area as it reads when its formula is copied that far. As in Excel's names, it wraps at the sheet's edges."""
    corners = []
    for corner in area.split(":"):
        fixed_column, column, fixed_row, row = _corner(corner)
        if column and not fixed_column:
            column = column_name((column_number(column) + columns - 1) % COLUMNS + 1)
        if row and not fixed_row:
            row = str((int(row) + rows - 1) % ROWS + 1)
        corners.append(fixed_column + column + fixed_row + row)
    return ":".join(corners)


def _corner(text: str) -> tuple[str, ...]:
    found = _CORNER.fullmatch(text)
    assert found
    return found.groups("")


def _checked(token: Node) -> Node:
    """A name such as ``YTD2020`` only looks like a cell: there is no such column."""
    if token.kind == "area" and ":" not in token.text:
        _, column, _, row = _corner(token.text)
        if column_number(column) > COLUMNS or not 0 < int(row) <= ROWS:
            return token._replace(kind="name")
    return token


def _expression(items: list[Node]) -> Node:
    """Joins references across the operators that bind tightest, and drops the spaces that mean nothing."""
    parts: list[Node] = []
    spaced = False
    for item in items:
        if item.kind == "space":
            spaced = True
            continue
        if item.kind == "operator" and item.text == "#" and parts:
            parts[-1] = Node("call", "_xlfn.ANCHORARRAY", parts=(parts[-1],))
        elif len(parts) > 1 and parts[-1] == Node("operator", ":"):
            parts[-2:] = [Node("span", ":", parts=(parts[-2], item))]
        elif spaced and parts and parts[-1].kind in _REFERENCES and item.kind in _REFERENCES:
            parts[-1] = Node("span", " ", parts=(parts[-1], item))
        elif spaced and parts and "operator" not in (parts[-1].kind, item.kind):
            raise Uncomputable(_UNREADABLE)
        else:
            parts.append(item)
        spaced = False
    if not parts:
        return Node("omitted")
    return parts[0] if len(parts) == 1 else Node("operation", parts=tuple(parts))
