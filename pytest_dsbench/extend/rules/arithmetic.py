"""Finds fractions, powers, roots and the like, so that a number inside one is not taken for the answer."""

import re
from collections.abc import Sequence
from decimal import Decimal

from pytest_dsbench.extend.rules.values import SCALE, SCALES, Form, Number

_DIGITS = r"(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d{1,30})(?:\.\d{1,30})?"
_GROUP = r"(?:\{(?:[^{}\n]|\{[^{}\n]{0,60}\}){0,120}\}|\((?:[^()\n]|\([^()\n]{0,60}\)){0,120}\))"
_OPERAND = rf"(?:{_GROUP}|-?{_DIGITS}|[a-z]\b)"
_FRACTION = rf"\\[dtc]?frac ?(?:{_GROUP}|\d) ?(?:{_GROUP}|\d)|\d{{1,9}}\u2044\d{{1,9}}"
_FUNCTION = (
    rf"(?:\\(?:sqrt(?:\[\d\])?|(?:log|ln|exp|sin|cos|tan)(?:_{_OPERAND})?)|[√∛]|\b(?:ln|sqrt|(?:square|cube) root of)"
    rf"|\b(?:log\d{{0,2}}|exp|sin|cos|tan)(?=\()) ?{_OPERAND}"
    rf"|\\[dt]?binom{_GROUP}{_GROUP}|\\l(?:floor|ceil)[^\n]{{1,80}}?\\r(?:floor|ceil)"
)
_FACTOR = rf"(?:{_FRACTION}|{_FUNCTION}|π)"
_POWER = rf"(?: ?\^ ?{_OPERAND}| (?:squared|cubed|factorial)\b(?! [a-z])| to the power (?:of )?{_OPERAND})"
_FURTHER_DIGITS = r"(?: (?:and )?\d{1,2}/\d{1,2}(?![\d/])| and a half\b|\.?\\(?:overline|bar|dot) ?\{?\d{1,9}\}?)"
_VARIABLE = r"\b[b-z]\b"
_EXPRESSION = re.compile(
    r"(?P<sign>(?<![\w)}])-)?(?P<body>"
    rf"(?:(?<![\w.]){_DIGITS} ?)?{_FACTOR}(?: ?{_FACTOR}|{_POWER}|(?<=π){_DIGITS}){{0,8}}"
    rf"|(?:(?<![\w.]){_DIGITS}[a-z]?|{_GROUP}|{_VARIABLE})(?:{_POWER}){{1,8}}"
    rf"|(?<![\w.]){_DIGITS}(?:{_FURTHER_DIGITS}| ?[*+/] ?{_VARIABLE}(?<![hdmy]))"
    rf"|(?<![\w.]){_DIGITS}(?: ?- ?[xyn]\b(?!-)|\((?:{_DIGITS}|{_FRACTION})\))|\b[xyn] - {_DIGITS}"
    rf"|{_VARIABLE} ?[*+] ?{_DIGITS}|\b[a-z]_\{{\d{{1,9}}\}}"
    rf")(?: ?(?P<scale>{SCALE})(?![a-z]))?"
)

# The expressions that are worked out, once they have lost their brackets.
_PLAIN = rf" ?(-?{_DIGITS}) ?"
_QUOTIENT = re.compile(rf"(?:(\d+) ?(?:and )?(?<!\d(?=\d)))?(?:\\[dtc]?frac{_PLAIN} {_PLAIN}|(\d+)[/\u2044](\d+))")
_RAISED = re.compile(rf"{_PLAIN}\^ {{0,2}}(-?\d{{1,2}}) ?")
_ROOT = re.compile(rf"(?:\\?sqrt|√|square root of) ?{_PLAIN}")
_IN_SIGNS = {" squared": "^2", " cubed": "^3", " to the power of ": "^", " and a half": " 1/2"}


def with_expressions(text: str, numbers: Sequence[Number]) -> list[Number]:
    """The ``numbers`` of ``text``, where each expression stands as one in place of those that it is made of."""
    owners = {place: number for number in numbers for place in range(number.start, number.end)}
    expressions, parts = [], set()
    for match in _EXPRESSION.finditer(text):
        own = {owners[place] for place in range(*match.span()) if place in owners}
        is_scientific = any(n.start < match.start() and match.end() <= n.end and not n.unit for n in own)
        if is_scientific or not re.search(r"\d", match["body"]):
            continue
        parts |= own
        start = min([match.start(), *(number.start for number in own)])
        value = _value(match["body"])
        if value is None:
            expressions.append(Number(start, match.end(), Decimal(0), form=Form.UNKNOWN))
        else:
            signed, scale = -value if match["sign"] else value, SCALES.get(match["scale"], 0)
            expressions.append(Number(start, match.end(), signed, scale, form=Form.COMPUTED))
    return sorted([*expressions, *(number for number in numbers if number not in parts)], key=lambda n: n.start)


def _value(expression: str) -> Decimal | None:
    for words, signs in _IN_SIGNS.items():
        expression = expression.replace(words, signs)
    expression = re.sub(r"(?<=frac)(\d)(\d)$", r" \1 \2", expression)
    expression = re.sub(r"[{}()]", " ", expression).replace(",", "")
    try:
        if found := _QUOTIENT.fullmatch(expression):
            whole, numerator, denominator = found[1] or 0, found[2] or found[4], found[3] or found[5]
            return Decimal(whole) + Decimal(numerator) / Decimal(denominator)
        if found := _RAISED.fullmatch(expression):
            power = Decimal(found[1]) ** int(found[2])
            return power if power.is_finite() else None
        if found := _ROOT.fullmatch(expression):
            return Decimal(found[1]).sqrt()
    except ArithmeticError:
        return None
    return None
