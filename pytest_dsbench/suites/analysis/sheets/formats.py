"""Shows a stored number as what its format makes of it: a date, a time, a percentage, or a number amid words."""

import operator
import re
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import partial

from pytest_dsbench.suites.analysis.sheets.grid import show_number, show_text

Shower = Callable[[float], str]

# Quoted text, escaped and padding characters, and colours or conditions; but not [h], which is elapsed time.
_LITERALS = re.compile(r'"[^"]*"|[\\_*].|\[(?!h+\]|m+\]|s+\])[^\]]*\]|general', re.IGNORECASE)
_TOKEN = re.compile(r'"[^"]*"|[\\_*].|\[[^\]]*\]|general|e[-+]|y+|m+|d+|.', re.IGNORECASE | re.DOTALL)
_CONDITION = re.compile(r"\[(<>|[<>]=?|=) ?(-?\d+(?:\.\d+)?)\]")
_COMPARISONS = {
    "=": operator.eq,
    "<>": operator.ne,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
}
_WORDS = re.compile(r"[^\W\d_]|[$€£¥₹]")
_REGIONAL_DATES = {*range(27, 37), *range(50, 59)}
_MONTHS = "January February March April May June July August September October November December"
_DAYS = "Monday Tuesday Wednesday Thursday Friday Saturday Sunday"


def shower(format_id: int, custom: dict[int, str], *, from_1904: bool) -> Shower:
    """Numbers keep their precision whatever the format. Where words stand in for a value, it follows in brackets."""
    sections = _sections(custom.get(format_id, ""))
    has_words = any(_WORDS.search(_literal(token)) for section in sections[:3] for token in section)
    code = _code(format_id, custom)
    if "[" in code:
        return show_duration
    if re.search("[dy]", code) or re.fullmatch("m+", code):
        names = "ddd" in code or ("mmm" in code and not re.search("[dy]", code))
        if re.search("[hs]", code) or not (names or any(_WORDS.search(_literal(token)) for token in sections[0])):
            return partial(_date, from_1904)
        return partial(_named_date, sections[0], from_1904)
    if re.search("[hs]", code):
        return lambda serial: show_duration(serial) if serial < 1 else _date(from_1904, serial)
    plain = show_percent if "%" in code else show_number
    return partial(_amid_words, sections[:3], plain) if has_words else plain


def show_moment(moment: datetime) -> str:
    return moment.isoformat(" ", "seconds").removesuffix(":00").removesuffix(" 00:00")


def show_percent(number: float) -> str:
    return f"{show_number(number * 100)}%"


def show_duration(days: float) -> str:
    if not 0 <= days < 1e7:
        return show_number(days)
    minutes, seconds = divmod(round(days * 86400), 60)
    return f"{minutes // 60:02d}:{minutes % 60:02d}" + (f":{seconds:02d}" if seconds else "")


def _moment(from_1904: bool, serial: float) -> datetime | None:
    if not (0 if from_1904 else 1) <= serial < 2_957_000:
        return None
    # Excel counts a 29 February 1900, which never was.
    start = datetime(1904, 1, 1) if from_1904 else datetime(1899, 12, 31 if serial < 60 else 30)
    return start + timedelta(seconds=round(serial * 86400))


def _date(from_1904: bool, serial: float) -> str:
    moment = _moment(from_1904, serial)
    return show_moment(moment) if moment else show_number(serial)


def _named_date(section: list[str], from_1904: bool, serial: float) -> str:
    """Such as "April (2015-04-30)"."""
    moment = _moment(from_1904, serial)
    if not moment:
        return show_number(serial)
    # Excel's weekdays are a day behind until its 29 February 1900.
    weekday = moment.weekday() - (not from_1904 and serial < 60)
    month, day = _MONTHS.split()[moment.month - 1], _DAYS.split()[weekday]
    parts = {"y": f"{moment:%y}", "yy": f"{moment:%y}", "yyy": str(moment.year), "yyyy": str(moment.year)}
    parts |= {"m": str(moment.month), "mm": f"{moment:%m}", "mmm": month[:3], "mmmm": month, "mmmmm": month[0]}
    parts |= {"d": str(moment.day), "dd": f"{moment:%d}", "ddd": day[:3], "dddd": day}
    shown = "".join(parts.get(token.lower()) or (token if token in ",./" else _literal(token)) for token in section)
    return show_text(f"{shown.strip()} ({show_moment(moment)})")


def _amid_words(sections: list[list[str]], plain: Shower, number: float) -> str:
    """Such as "CY Q1", "0.75 USD" and "Yes (1)"."""
    section = _section_for(sections, number)
    digits = [place for place, token in enumerate(section) if token.lower() in ("0", "#", "?", "general")]
    words = "".join(map(_literal, section)).strip()
    if not _WORDS.search(words):
        return plain(number)
    if not digits or any(_WORDS.search(_literal(token)) for token in section[digits[0] : digits[-1]]):
        return plain(number) if digits else show_text(f"{words} ({plain(number)})")
    # The number keeps its own sign, in place of the format's minus or brackets.
    before, after = ("".join(map(_literal, part)) for part in (section[: digits[0]], section[digits[-1] + 1 :]))
    if number < 0 and section is not sections[0]:
        before, after = re.sub("[-(]", "", before, count=1), "".join(after.rsplit(")", "(" in before))
    # Each comma that no digit follows divides by a thousand.
    scale = sum(run.count(",") for run in re.findall(r"[0#?](,+)(?![0#?,])", _LITERALS.sub("", "".join(section))))
    if scale:
        return show_text(f"{before}{plain(number / 1000**scale)}{after}".strip() + f" ({plain(number)})")
    return show_text(f"{before}{plain(number)}{after}".strip())


def _section_for(sections: list[list[str]], number: float) -> list[str]:
    usual = (number > 0 or (number == 0 and len(sections) < 3), number < 0, True)
    conditions = [next(filter(None, map(_CONDITION.fullmatch, section)), None) for section in sections]
    for section, condition, applies in zip(sections, conditions, usual, strict=False):
        if condition:
            applies = _COMPARISONS[condition[1]](number, float(condition[2]))
        elif any(conditions) and section is sections[-1]:
            applies = True
        if applies:
            return section
    return [] if any(conditions) else sections[0]


def _sections(code: str) -> list[list[str]]:
    """The tokens for positive numbers, negative numbers, zero and text."""
    sections: list[list[str]] = [[]]
    for token in _TOKEN.findall(code):
        if token == ";":
            sections.append([])
        else:
            sections[-1].append(token)
    return sections


def _literal(token: str) -> str:
    """What a token prints as it stands."""
    if token.startswith('"'):
        return token.strip('"')
    if token.startswith("\\"):
        return token[1:]
    if token.startswith("[$"):  # A currency, then a locale.
        return token[2:-1].partition("-")[0]
    return token if len(token) == 1 and (token in "$ -+():" or not token.isascii()) else ""


def _code(format_id: int, custom: dict[int, str]) -> str:
    """The part of a format that applies to positive numbers, without its literal text."""
    from openpyxl.styles.numbers import BUILTIN_FORMATS

    built_in = "yyyy" if format_id in _REGIONAL_DATES else BUILTIN_FORMATS.get(format_id, "")
    return _LITERALS.sub("", custom.get(format_id, built_in)).split(";")[0].lower()
