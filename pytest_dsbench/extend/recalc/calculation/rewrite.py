"""Restates a formula so that it can be calculated as an array, by spelling out what Excel does implicitly.

The engine is dependable on arrays over plain addresses, and not on the rest. So names and structured references
become what they stand for, and each implicit intersection becomes a call of ``SINGLE``.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from random import Random

from . import engine, functions, tables
from .cells import Area, Cell, Uncomputable
from .corrections import Term, corrected, positions
from .syntax import Node, moved, parse
from .workbook import Formula, Workbook

VOLATILE = "they change with the date or by chance"
_SORTED_BLANK = "the empty cell among the unique values was sorted last, and may come first in Excel"
_PREFIX = re.compile(r"^(?:_xl(?:fn|ws|pm)\.)+", re.IGNORECASE)
_CELL_FACTS = ('"address"', '"col"', '"contents"', '"row"', '"type"')


@dataclass(frozen=True)
class _Context:
    """Where in a formula a node stands."""

    shift: tuple[int, int]
    """The rows and columns by which relative references move."""
    array_formula: bool
    array: bool
    """Whether an array is being calculated here, so that nothing intersects."""
    variables: Mapping[str, Term] = field(default_factory=dict)
    names: tuple[str, ...] = ()
    """The defined names that are being expanded."""


class Rewriter:
    """Restates the formula of one cell. Its attributes say what ``rewrite`` has found."""

    def __init__(self, book: Workbook, cell: Cell, random: Random | None) -> None:
        self._book, self._cell, self._random = book, cell, random
        self.caveats: set[str] = set()
        """Why Excel might show another result."""
        self.may_read_itself = False
        self.called: set[str] = set()
        """The built-in functions that the formula calls."""

    def rewrite(self, formula: Formula) -> str:
        shift = self._cell.row - formula.written_at.row, self._cell.column - formula.written_at.column
        is_array = formula.kind == "array"
        tree = parse(formula.text)
        if tree.kind == "omitted":
            raise Uncomputable("the formula is missing")
        try:
            term = self._value(tree, _Context(shift, is_array, is_array))
        except RecursionError:
            raise Uncomputable("the formula is nested too deeply") from None
        # Excel rounds a last subtraction that is nearly 0, so a plain operation must stay outermost.
        is_plain = not term.many and (tree.kind == "operation" or term.area is not None)
        return term.whole() if is_array or is_plain else f"_xlfn.SINGLE(({term.whole()}))"

    def _value(self, node: Node, context: _Context) -> Term:
        """A node in a place that takes one value."""
        term = self._term(node, context, single=True)
        if term.is_range and not context.array:
            # The engine would bind SINGLE to the first end of a span, even in parentheses.
            cells = term.text if term.area or ":" not in term.text else f"INDEX({term.text},0,0)"
            return Term(f"_xlfn.SINGLE({cells})", many=bool(term.arrays), arrays=term.arrays)
        return term

    def _term(self, node: Node, context: _Context, *, single: bool = False) -> Term:
        if node.sheet and "[" in node.sheet and _sheet_name(node.sheet) not in self._book.linked_sheets:
            raise Uncomputable("it reads another workbook")
        match node.kind:
            case "area":
                area = moved(node.text, *context.shift) if any(context.shift) else node.text
                return self._reference(f"{node.sheet}!{area}" if node.sheet else area)
            case "table":
                return self._reference(tables.address(node.text, self._book.tables, self._cell))
            case "name":
                return self._name(node, context, single=single)
            case "call":
                return self._call(node, context, single=single)
            case "operation":
                terms = [self._value(part, context) for part in node.parts]
                return Term("".join(term.whole() for term in terms), many=any(term.many for term in terms))
            case "span":
                self.may_read_itself = True
                ends = [self._term(part, context).whole() for part in node.parts]
                return Term(node.text.join(ends), is_range=True, many=True)
            case "group" if len(node.parts) == 1:
                term = self._term(node.parts[0], context, single=single)
                return term._replace(text=f"({term.text})")
            case "group":
                return Term(f"({','.join(self._term(part, context).whole() for part in node.parts)})")
            case "error" if node.text.upper().startswith("#REF!"):
                return Term("#REF!")
        return Term(node.text, many=node.kind == "array")

    def _name(self, node: Node, context: _Context, *, single: bool) -> Term:
        name = _PREFIX.sub("", node.text).lower()
        if name in context.variables and not node.sheet:
            bound = context.variables[name]
            # The engine's variables hold values, which cannot be intersected.
            return bound if bound.is_range and bound.many else bound._replace(text=node.text, arrays=())
        definition = self._definition(node)
        if definition is None:
            if name in self._book.tables:
                return self._reference(tables.address(f"{name}[]", self._book.tables, self._cell))
            if "[" in node.sheet:
                raise Uncomputable("it reads another workbook")
            return Term(node.text)
        if name in context.names:
            if definition.kind == "call" and _function(definition) == "LAMBDA":
                return Term(node.text)
            raise Uncomputable(f"the name {node.text} refers to itself")
        # A name is calculated as an array, and its relative references are written as seen from A1.
        inner = _Context((self._cell.row - 1, self._cell.column - 1), True, True, names=(*context.names, name))
        term = self._term(definition, inner, single=single)
        return term._replace(text=f"({term.text})") if definition.kind == "operation" else term

    def _definition(self, node: Node) -> Node | None:
        for scope in (_sheet_name(node.sheet) or self._cell.sheet.lower(), ""):
            if (scope, node.text.lower()) in self._book.names:
                return parse(self._book.names[scope, node.text.lower()])
        return None

    def _call(self, node: Node, context: _Context, *, single: bool) -> Term:
        function = _function(node)
        if function in ("LET", "LAMBDA"):
            return self._binding(node, context, single=single)
        if not engine.has_function(function) and not (function == "CELL" and _asks_position(node)):
            if function.lower() not in context.variables and self._definition(node) is None:
                raise Uncomputable(f"{function} is not supported")
            self._name(node, context, single=False)  # The engine calls it by name, but it may be uncomputable.
            texts = [self._term(part, replace(context, array=True)).whole() for part in node.parts]
            return Term(f"{node.text}({','.join(texts)})")
        self.called.add(function)
        if function in functions.VOLATILE:
            self.caveats.add(VOLATILE)
        if function in ("INDIRECT", "OFFSET"):
            self.may_read_itself = True
        if function == "SORT" and node.parts and self._has_unique_blank(node.parts[0], context):
            self.caveats.add(_SORTED_BLANK)

        kinds = [functions.parameter(function, place) for place in range(len(node.parts))]
        terms = [self._argument(part, kind, context, single) for part, kind in zip(node.parts, kinds, strict=True)]
        if function in ("ROW", "COLUMN") and len(terms) == 1 and not terms[0].arrays:
            if terms[0].is_range:
                return positions(function, terms[0]) if context.array else Term(f"MIN({function}({terms[0].text}))")
            if terms[0].many:
                raise Uncomputable(f"{function} of an array is not supported")
        # In an array, one draw made here would stand for many.
        return corrected(function, node.text, terms, None if context.array else self._random)

    def _reference(self, address: str) -> Term:
        sheet, _, cells = address.rpartition("!")
        if not cells:  # An error, such as #REF!
            return Term(address)
        area = Area.parse(cells)
        if area.holds(self._cell) and _sheet_name(sheet) in ("", self._cell.sheet.lower()):
            self.may_read_itself = True
        return Term(address, is_range=area.size != (1, 1), many=area.size != (1, 1), area=area)

    def _has_unique_blank(self, node: Node, context: _Context) -> bool:
        """Whether a node is a call of ``UNIQUE`` on a range that has an empty cell."""
        if node.kind != "call" or _function(node) != "UNIQUE" or not node.parts:
            return False
        cells = self._term(node.parts[0], replace(context, array=True))
        written = _sheet_name(cells.text.rpartition("!")[0])
        sheet = next((name for name in self._book.sheets if name.lower() == written), self._cell.sheet)
        return cells.area is not None and any(map(self._book.is_empty, cells.area.cells(sheet)))

    def _argument(self, node: Node, kind: str, context: _Context, single: bool) -> Term:
        if kind in "sp":
            context = replace(context, array=context.array_formula)
        elif kind == "a":
            context = replace(context, array=True)
        if kind in "vs" or (kind == "p" and single):
            return self._value(node, context)
        return self._term(node, context)

    def _binding(self, node: Node, context: _Context, *, single: bool) -> Term:
        """A call of ``LET`` or ``LAMBDA``, whose variables hide defined names."""
        if not node.parts:
            raise Uncomputable("the formula cannot be parsed")
        *declared, body = node.parts
        is_let = _function(node) == "LET"
        variables = dict(context.variables)
        context = replace(context, variables=variables)
        if not is_let:
            context = replace(context, array_formula=True, array=True)
        texts = []
        for place, part in enumerate(declared):
            if is_let and place % 2:
                term = self._term(part, context)
                variables[_PREFIX.sub("", declared[place - 1].text).lower()] = term
                texts.append(term.whole())
            else:
                texts.append(part.text)
                if not is_let:
                    variables[_PREFIX.sub("", part.text.strip("[]")).lower()] = Term(part.text)
        result = self._value(body, context) if single else self._term(body, context)
        return result._replace(arrays=(), text=f"{node.text}({','.join([*texts, result.whole()])})")


def _function(call: Node) -> str:
    return _PREFIX.sub("", call.text).upper()


def _sheet_name(written: str) -> str:
    return written.removeprefix("'").removesuffix("'").replace("''", "'").lower()


def _asks_position(call: Node) -> bool:
    """Whether a call of ``CELL`` asks for something that the engine can know, unlike a file's name."""
    return len(call.parts) == 2 and call.parts[0].text.lower() in _CELL_FACTS
