"""Writes out a function call, in other words where the engine would not give Excel's result."""

import re
import zlib
from random import Random
from typing import NamedTuple

from . import functions
from .cells import ERRORS, Area, Uncomputable

_ERROR_CRITERION = re.compile('"(<>|=)?(#.+)"')
_WITH_CRITERIA = ("AVERAGEIF", "AVERAGEIFS", "COUNTIF", "COUNTIFS", "MAXIFS", "MINIFS", "SUMIF", "SUMIFS")
_GIVE_REFERENCES = ("INDIRECT", "OFFSET")
# Given an array for one of these parameters, Excel calls the function for each item, and the engine does not.
_SINGLE_ITEM = {
    **dict.fromkeys(("LOOKUP", "NPV", "RANK", "RANK.AVG", "RANK.EQ", "SUBTOTAL", "XNPV"), (0,)),
    **dict.fromkeys(("CODE", "LENB", "TEXTAFTER", "TEXTBEFORE"), (0, 2)),
    **dict.fromkeys(("NETWORKDAYS", "NETWORKDAYS.INTL", "WEEKNUM", "WORKDAY", "WORKDAY.INTL"), (0, 1)),
    **dict.fromkeys(("HLOOKUP", "VLOOKUP"), (2,)),
    **dict.fromkeys(_GIVE_REFERENCES, (0, 1, 2, 3, 4)),
}


class Term(NamedTuple):
    """A part of a restated formula."""

    text: str
    is_range: bool = False
    """Whether it may refer to several cells, and so may need intersecting."""
    many: bool = False
    """Whether it is written so as to have several values."""
    area: Area | None = None
    """Its cells, if it is a plain address."""
    arrays: tuple[str, ...] = ()
    """For an array of references, which the engine lacks: ``text`` is one of them, made from an item of each array."""

    def whole(self) -> str:
        """The text, calculated for every item of ``arrays``."""
        if not self.arrays:
            return self.text
        arrays = list(self.arrays)
        if len(arrays) > 1:  # MAP wants one size, where Excel repeats a row or a column.
            everywhere = "+".join(f"ISERROR({array})" for array in arrays)
            arrays = [f"IF(1+{everywhere},{array})" for array in arrays]
        return f"_xlfn.MAP({','.join(arrays)},_xlfn.LAMBDA({','.join(map(_item, self.arrays))},{self.text}))"


def corrected(function: str, spelling: str, arguments: list[Term], random: Random | None) -> Term:
    """A call of ``function``, which the file spells as ``spelling``. With ``random``, its draws are made here."""
    kinds = [functions.parameter(function, place) for place in range(len(arguments))]
    several = [place for place, term in enumerate(arguments) if term.many and not term.arrays and kinds[place] in "vs"]
    arrays = [array for term in arguments for array in term.arrays]
    if arrays or set(several).intersection(_SINGLE_ITEM.get(function, ())):
        arguments = list(arguments)
        for place in several:
            arrays.append(arguments[place].text)
            arguments[place] = Term(_item(arguments[place].text))
    arrays = list(dict.fromkeys(arrays))

    text = _reworded(function, arguments, random) or f"{spelling}({','.join(term.text for term in arguments)})"
    if function in _GIVE_REFERENCES:
        return Term(text, is_range=True, many=bool(arrays) or _is_wide(function, arguments), arrays=tuple(arrays))
    if arrays:
        return Term(Term(text, arrays=tuple(arrays)).whole(), many=True)
    passed = [term for term, kind in zip(arguments, kinds, strict=True) if kind == "p"]
    many = bool(several) or function in functions.GIVE_ARRAYS or any(term.many for term in passed)
    if function == "INDEX":
        passed = arguments[:1]
        many = many or any(index.text in ("", "0") for index in arguments[1:])
    elif function == "XLOOKUP":
        passed = arguments[2:3]
    return Term(text, is_range=not several and any(term.is_range for term in passed), many=many)


def positions(function: str, cells: Term) -> Term:
    """A call of ``ROW`` or ``COLUMN`` on a range, where it gives an array."""
    if cells.area:
        return Term(f"{function}({cells.text})", many=cells.area.size[function == "COLUMN"] > 1)
    if not cells.many and "INDIRECT(" not in cells.text.upper():
        return Term(f"{function}({cells.text})")
    # For a range that a function gives, the engine keeps only the first number in some places.
    size = f"ROWS({cells.text})" if function == "ROW" else f"1,COLUMNS({cells.text})"
    return Term(f"(_xlfn.SEQUENCE({size})+MIN({function}({cells.text}))-1)", many=True)


def _item(array: str) -> str:
    """The variable that stands for one item of an array."""
    return f"_xlpm.item_{zlib.crc32(array.encode())}"


def _is_wide(function: str, arguments: list[Term]) -> bool:
    """Whether a call of ``INDIRECT`` or ``OFFSET`` is written so as to give several cells."""
    if function == "INDIRECT":
        return any(re.search(':[^"]*"', term.text) for term in arguments[:1])
    return any(term.many for term in arguments[:1]) or any(term.text not in ("", "1") for term in arguments[3:])


def _reworded(function: str, arguments: list[Term], random: Random | None) -> str | None:
    texts = [term.text for term in arguments]
    match function, texts:
        case "RAND", [] if random:
            return repr(random.random()).upper()
        case "RANDBETWEEN", [low, high] if random:
            low, high, draw = f"(-INT(-({low})))", f"INT({high})", repr(random.random()).upper()
            return f"IF({low}>{high},#NUM!,{low}+INT({draw}*({high}-{low}+1)))"
        case "TEXTJOIN", [delimiter, "", *joined]:
            return f"_xlfn.TEXTJOIN({delimiter},TRUE,{','.join(joined)})"
        case "VLOOKUP" | "HLOOKUP", [key, table, index, exact] if exact.upper() in ("", "0", "FALSE", "FALSE()"):
            # The engine finds 0, or an empty key, in an empty cell. Its MATCH does not.
            name = "_xlpm.lookup_key"
            if function == "VLOOKUP":
                matched = f"INDEX({table},MATCH({name},INDEX({table},0,1),0),{index})"
            else:
                matched = f"INDEX({table},{index},MATCH({name},INDEX({table},1,0),0))"
            return f"_xlfn.LET({name},{key},IF({name}=0,{matched},{function}({name},{table},{index},FALSE)))"
        case "SUMIF" | "AVERAGEIF", [tested, _, summed] if summed and not _same_size(arguments[0], arguments[2]):
            # Excel takes only the first cell of the summed range, and the size of the tested one.
            texts[2] = f"OFFSET({summed},0,0,ROWS({tested}),COLUMNS({tested}))"
            return _with_error_criterion(function, texts) or f"{function}({','.join(texts)})"
    return _with_error_criterion(function, texts) if function in _WITH_CRITERIA else None


def _same_size(one: Term, other: Term) -> bool:
    return bool(one.area and other.area and one.area.size == other.area.size)


def _with_error_criterion(function: str, arguments: list[str]) -> str | None:
    """The engine matches no cell to a criterion such as ``"#N/A"``."""
    for argument in arguments:
        found = _ERROR_CRITERION.fullmatch(argument.upper())
        if found and found[2] in ERRORS:
            matches = f"IFERROR(ERROR.TYPE({arguments[0]}),0){found[1] or '='}{ERRORS.index(found[2]) + 1}"
            if function == "COUNTIF":
                return f"SUM(IF({matches},1,0))"
            if function == "SUMIF":
                return f"SUM(IF({matches},{arguments[2] if len(arguments) > 2 else arguments[0]},0))"
            raise Uncomputable(f"an error as a criterion of {function} is not supported")
    return None
