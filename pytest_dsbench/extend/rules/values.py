"""Numbers, dates and times, as people write them."""

import calendar
import re
from collections.abc import Iterator
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from functools import cached_property

from pytest_dsbench.extend.rules.mentions import is_introduced, opens

SCALES = {
    **dict.fromkeys(("%", "percent", "per cent", "pct"), -2),
    **dict.fromkeys(("k", "thousand", "thousands", "(in thousands)", "in thousands", "(thousands)"), 3),
    **dict.fromkeys(("m", "mm", "mn", "mil", "million", "millions", "(in millions)", "in millions"), 6),
    **dict.fromkeys(("bn", "billion", "billions"), 9),
}
SCALE = "|".join(map(re.escape, sorted(SCALES, key=len, reverse=True)))
_CURRENCIES = {"usd": "$", "aud": "$", "us$": "$", "a$": "$", "eur": "€", "gbp": "£"}
_NUMBER = re.compile(
    r"(?P<open>\()?(?P<sign>(?<![\w)%])-|\bnegative |(?<!\d )\bminus )?"
    r"(?:(?P<currency>\b(?:US|A)\$|(?:\b(?:USD|AUD) ?)?[$€£]|\b(?:USD|AUD|EUR|GBP)) ?(?P<late>[-(])?|(?<![\w.]))"
    r"(?P<digits>(?:\d{1,3}(?:,\d{3}){1,8}(?!\d)|\d{1,3}(?:[ '_]\d{3}){1,8}(?![\d,])|\d{1,30})(?:\.\d{1,30})?|"
    r"\.\d{1,30})"
    r"(?:(?:e\{?| ?[*x·] ?10 ?\^ ?(?:\{ ?|(?P<bracket>\())?)(?P<power>[-+]?\d{1,2})(?(bracket)\)|(?: ?\})?))?(?!\.?\d)"
    rf"(?: ?(?P<scale>{SCALE})(?![a-z\d])|(?P<b>b)\b)?"
    r"(?P<unit>[a-z]{1,12}\b)?(?(open)(?P<close> ?\))?)",
    re.IGNORECASE,
)
_SMALL = (
    "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen "
    "seventeen eighteen nineteen"
)
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
_WORDS = {word: n for n, word in enumerate(_SMALL.split())} | {w: 10 * n for n, w in enumerate(_TENS.split(), 2)}
_SPELLED = re.compile(
    rf"\b(?:({'|'.join(_TENS.split())})[- ]({'|'.join(_SMALL.split()[1:10])})|({'|'.join(_WORDS)}))\b"
    r"(?! (?:hundred|thousand|million)|-)",
    re.IGNORECASE,
)

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_MONTH = (
    r"(?P<month>jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|nov(?:ember)?|dec(?:ember)?)\.?"
)
_DAY = r"(?P<day>\d{1,2})(?:st|nd|rd|th)?"
_DATES = [
    re.compile(rf"(?<![\w.]){pattern}(?!\w|[.,]\d)", re.IGNORECASE)
    for pattern in (
        r"(?P<year>\d{4})[-/.](?P<month>\d{1,2})[-/.](?P<day>\d{1,2})(?:[T ]00:00(?::00)?Z?)?",
        rf"(?P<year>\d{{4}})[- /]{_MONTH}[- /]{_DAY}",
        rf"{_DAY}(?: of |\.? |[-/])?{_MONTH}(?:,? |[-/])?(?P<year>\d{{4}}|'?\d\d)",
        rf"{_MONTH}[- /](?:the )?{_DAY}(?:, ?|[- /])(?P<year>\d{{4}})",
        r"(?P<day>\d{1,2})(?P<mark>[-/.])(?P<either>\d{1,2})(?P=mark)(?P<year>\d{4}|\d\d)",
        rf"{_MONTH}(?:,? | of |-)(?P<year>\d{{4}}|(?<=-)\d\d)",
    )
]
_TIME = re.compile(r"(?<![\w:.])(\d{1,2}):(\d\d)(?::00)?(?![\d:])(?: ?([ap])(?:\. ?m\b\.?|m\b))?", re.IGNORECASE)

Day = tuple[int, int, int]
"""Year, month and day. The day is 0 where only a month is given."""


class Form(Enum):
    """How a reply gives a number."""

    WRITTEN = auto()
    COMPUTED = auto()
    """As a fraction, a power or a root."""
    UNKNOWN = auto()
    """As an expression that the rules do not work out."""


@dataclass(frozen=True)
class Number:
    start: int
    end: int
    digits: Decimal
    """As written, before the scale. Its exponent is its precision."""
    scale: int = 0
    """The power of ten for which k, m or % stands."""
    currency: str = ""
    unit: str = ""
    """Letters that are glued to it."""
    form: Form = Form.WRITTEN

    @property
    def value(self) -> Decimal:
        return self.digits.scaleb(self.scale)

    def gives(self, gold: "Number", *, exact: bool = False) -> bool:
        """Whether it rounds to ``gold``. A bare number may leave the gold one's k, m or % unsaid."""
        if Form.UNKNOWN in (self.form, gold.form):
            return False
        if self.form is Form.COMPUTED and gold.digits.as_tuple().exponent == 0:
            exact = True  # Whoever writes 23 1/4 says that it is not 23.
        if self.currency and (gold.scale < 0 or gold.currency not in ("", self.currency)):
            return False
        matches = gold.digits.__eq__ if exact else gold._is_rounded_from
        return matches(self.digits.scaleb(self.scale - gold.scale)) or (not self.scale and matches(self.digits))

    def _is_rounded_from(self, digits: Decimal) -> bool:
        excess = self.digits - digits if self.digits < 0 else digits - self.digits
        return -self._half_step <= excess < self._half_step

    @cached_property
    def _half_step(self) -> Decimal:
        return Decimal(5).scaleb(int(self.digits.as_tuple().exponent) - 1)


@dataclass(frozen=True)
class Date:
    start: int
    end: int
    readings: frozenset[Day]
    """Two for the likes of 01/02/2024."""


def numbers(text: str) -> list[Number]:
    found = [_number(text, match) for match in _NUMBER.finditer(text)]
    for match in _SPELLED.finditer(text):
        total = sum(_WORDS.get(word.lower(), 0) for word in match.groups() if word)
        is_pronoun = total == 1 and not re.match(r"\W*$", text[match.end() : match.end() + 2])
        if not is_pronoun and (total != 1 or is_introduced(text, match.start()) or opens(text, match.start())):
            found.append(Number(*match.span(), Decimal(total)))
    return sorted(found, key=lambda number: number.start)


def whole_number(text: str) -> Number | None:
    match = _NUMBER.fullmatch(text)
    number = _number(text, match) if match else None
    return number if number and number.unit in ("", "x") else None


def dates(text: str) -> list[Date]:
    found: list[Date] = []
    taken: set[int] = set()
    for match in (match for pattern in _DATES for match in pattern.finditer(text)):
        if taken.isdisjoint(range(*match.span())):
            taken.update(range(*match.span()))
            found.append(Date(*match.span(), frozenset(_readings(match.groupdict()))))
    return sorted(found, key=lambda date: date.start)


def whole_date(text: str) -> Day | None:
    found = [date for date in dates(text) if (date.start, date.end) == (0, len(text)) and len(date.readings) == 1]
    return min(found[0].readings) if found else None


def times(text: str) -> Iterator[tuple[int, int, frozenset[int]]]:
    """Start, end, and the minutes since midnight that it may mean."""
    for match in _TIME.finditer(text):
        hour, half = int(match[1]), (match[3] or "").lower()
        hours = {hour % 12 + 12 * (half == "p")} if half else {hour, hour + 12 * (0 < hour < 12)}
        yield match.start(), match.end(), frozenset(60 * each + int(match[2]) for each in hours)


def _number(text: str, match: re.Match[str]) -> Number:
    digits = Decimal(re.sub("[, '_]", "", match["digits"])).scaleb(int(match["power"] or 0))
    start, end = match.span()
    # Accountants' brackets, where they are not just an aside to the words before them.
    bracketed = match["close"] and (opens(text, start) or is_introduced(text, start))
    if match["open"] and not bracketed:
        start, end = start + 1, match.start("close") if match["close"] else end
    if match["sign"] or match["late"] or bracketed:
        digits = -digits
    currency = (match["currency"] or "").lower()
    billions = bool(match["b"] and (currency or "." in match["digits"]))  # "4b" is a name.
    scale = 9 if billions else SCALES.get((match["scale"] or "").lower(), 0)
    unit = "" if billions else (match["b"] or match["unit"] or "").lower()
    return Number(start, end, digits, scale, _CURRENCIES.get(currency, currency[-1:]), unit)


def _readings(parts: dict[str, str]) -> Iterator[Day]:
    year, day = int(parts["year"].lstrip("'")), int(parts.get("day", 0))
    year += 2000 * (year < 100)
    if "either" in parts:
        pairs = [(int(parts["either"]), day), (day, int(parts["either"]))]
    else:
        name = parts["month"].casefold()[:3]
        pairs = [(int(name) if name.isdecimal() else _MONTHS.index(name) + 1 if name in _MONTHS else 0, day)]
    for month, day in pairs:
        if 1 <= month <= 12 and day <= calendar.monthrange(year, month)[1]:
            yield year, month, day
