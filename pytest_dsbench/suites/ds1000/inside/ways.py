"""The ways to change an input's values. Each keeps what a question may take for granted without saying so.

A way gives new values for each part, or ``None`` to leave it. Shapes, types, labels and missing values' number stay.
"""

import re
import string
import sys
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import groupby
from typing import Any

from pytest_dsbench.suites.ds1000.inside.parts import Part

_LABEL = re.compile(r"(?i)(^|_|\b)(id|idx|key|index|indices|labels?|lens?|lengths|year|month|day|shape|dims?)(_|\b|$)")
_INITIAL = r"\b[A-Za-z]\b"
_DATE = r"\d+[-/.]\d+[-/.]\d+"
_MOST_DECIMALS = 6
_MOST_READ = 1000
_MOST_REDRAWN = 20_000
"""Among more numbers than this, none has room to move."""


@dataclass(frozen=True)
class Source:
    """An official input, and what may be changed in it."""

    parts: Sequence[Part]
    free: Sequence[Part]
    numbers: Collection[float]
    """Those that the reference names. They may be thresholds or markers."""
    words: Collection[str]
    """Those in the reference's strings."""
    rng: Any

    @property
    def data(self) -> list[Part]:
        return [part for part in self.free if not part.is_parameter and part.values.size]

    @property
    def numeric(self) -> list[Part]:
        return [part for part in self.data if _is_numeric(part.values)]


Changes = dict[Part, Any]


def redraw(source: Source) -> Changes:
    """Numbers move a little within their range, and those that occur once change places. No tie is made or broken."""
    numpy = sys.modules["numpy"]
    numeric = [part for part in source.parts if _is_numeric(part.values)]
    if sum(part.values.size for part in numeric) > _MOST_REDRAWN:
        return {}
    named = numpy.array([0, *source.numbers], dtype=float)
    pool, holders = numpy.unique(
        numpy.concatenate([named, *(numpy.unique(part.values) for part in numeric)]), return_counts=True
    )
    changes = {}
    for part in source.numeric:
        siblings = [other.values.ravel() for other in numeric if other.variable == part.variable]
        values, counts = numpy.unique(numpy.concatenate(siblings), return_counts=True)
        single = numpy.isin(part.values, values[counts == 1])
        moved = part.values if _LABEL.search(_name(part)) else _nudged(part.values, pool, holders, source.rng)
        changes[part] = moved if _is_ordered(part.values) else _shuffled(moved, single, source.rng, keep_order=True)
    return changes


def rows(source: Source) -> Changes:
    """Rows change places, alike in all parts of one length. Columns of dates stay, and sorted or grouped ones."""
    orders: dict[int, Any] = {}
    changes = {}
    for part in source.data:
        values = part.values
        order = orders.setdefault(len(values), source.rng.permutation(len(values)))
        if values.ndim == 1:
            if not (_is_arranged(values) or _is_time(values) or _words_in(values[:_MOST_READ], _DATE)):
                changes[part] = values[order]
        elif values.shape[0] == values.shape[-1] and values.ndim == 2 and (values == values.T).all():
            changes[part] = values[order][:, order]
        else:
            changes[part] = values[order]
    return changes


def scale(source: Source) -> Changes:
    """Numbers are multiplied, which keeps every order and tie, also among sums and distances. Fractions shrink."""
    whole, fraction = int(source.rng.integers(2, 8)), int(source.rng.integers(55, 96)) / 100
    return _computed(source, lambda values: values * (whole if _is_whole(values.real) else fraction))


def shift(source: Source) -> Changes:
    """One number is added to all that are above 0."""
    step = int(source.rng.integers(1, 10))
    return _computed(source, lambda values: values + step * (values > 0))


def letters(source: Source) -> Changes:
    """Words get other letters after their first, alike everywhere and in the same alphabetical order."""
    return _reworded(source, r"[A-Za-z]{2,}", 1)


def initials(source: Source) -> Changes:
    """Single letters move along the alphabet together. They are often labels, so only a recipe asks for it."""
    step = int(source.rng.choice([-3, -2, -1, 1, 2, 3]))
    changes = {}
    for part in source.free:
        if not all(chr(ord(letter) + step).isalpha() for letter in _words_in(part.values, _INITIAL)):
            continue
        changes[part] = _replaced(part.values, _INITIAL, lambda letter: chr(ord(letter) + step))
    return changes


def digits(source: Source) -> Changes:
    """Numbers in strings get another last digit, alike everywhere and in the same order."""
    return _reworded(source, r"[0-9]+", -1)


def dates(source: Source) -> Changes:
    """Dates move back by a multiple of 28 years, which keeps their weekdays and leap days."""
    pandas = sys.modules["pandas"]
    years = 28 * int(source.rng.integers(1, 4))
    changes = {}
    for part in source.free:
        if part.values.size and _is_time(part.values):
            changes[part] = (pandas.Series(part.values) - pandas.DateOffset(years=years)).to_numpy()
        else:
            changes[part] = _replaced(part.values, r"(?<![\d.])20[0-4]\d(?!\d)", lambda year: str(int(year) - years))
    return changes


def parameters(source: Source) -> Changes:
    """Some single numbers move a little, and keep their sign."""
    changes = {}
    for part in source.free:
        if part.is_parameter and _is_numeric(part.values) and source.rng.random() < 0.6:
            if _is_whole(part.values):
                step = int(source.rng.choice([-1, 1, 2])) if abs(part.values[0]) > 2 else 1
                changes[part] = part.values + step * sys.modules["numpy"].sign(part.values)
            else:
                changes[part] = (part.values * source.rng.uniform(0.7, 0.95)).round(_decimals(part.values) + 1)
    return changes


def mix(source: Source) -> Changes:
    """All values of a column change places, sorted or not. This can make ties, so only a recipe asks for it."""
    numpy = sys.modules["numpy"]
    return {
        part: _shuffled(part.values, numpy.ones(part.values.shape, bool), source.rng, keep_order=False)
        for part in source.data
    }


WAYS: Mapping[str, Callable[[Source], Changes]] = {
    way.__name__: way for way in (redraw, rows, scale, shift, letters, digits, dates, parameters, initials, mix)
}


def _name(part: Part) -> str:
    return part.column or part.variable


def _is_numeric(values: Any) -> bool:
    return values.dtype.kind in "iuf"


def _is_time(values: Any) -> bool:
    return values.ndim == 1 and (values.dtype.kind == "M" or all(hasattr(value, "tzinfo") for value in values))


def _finite(values: Any) -> Any:
    return values[sys.modules["numpy"].isfinite(values)]


def _is_whole(values: Any) -> bool:
    return values.dtype.kind in "iu" or not (_finite(values) % 1).any()


def _decimals(values: Any) -> int:
    """Of numbers as they were typed. Computed ones have more than any limit."""
    sample = _finite(values)[:200]
    return next((count for count in range(_MOST_DECIMALS) if (sample.round(count) == sample).all()), 12)


def _is_ordered(values: Any) -> bool:
    cells = _finite(values) if _is_numeric(values) else values
    return bool((cells[1:] >= cells[:-1]).all() or (cells[1:] <= cells[:-1]).all())


def _is_arranged(values: Any) -> bool:
    """Whether equal values are together, or first appear in order. Then sorted and unsorted groups look alike."""
    numpy = sys.modules["numpy"]
    with suppress(TypeError, ValueError):  # Cells that cannot be hashed or compared.
        cells = [cell for cell in values[:_MOST_READ].tolist() if cell is not None and cell == cell]
        distinct = list(dict.fromkeys(cells))
        if set(distinct) == {0, 1} and len(cells) > 2:
            return False  # Flags, which may belong together across columns.
        is_grouped = len(list(groupby(cells))) == len(distinct) < len(cells) - 1
        return is_grouped or _is_ordered(numpy.array(distinct, dtype=object))
    return False


def _nudged(values: Any, pool: Any, holders: Any, rng: Any) -> Any:
    """Each value that only this part holds moves less than halfway to the next in ``pool``. An even grid stays."""
    numpy = sys.modules["numpy"]
    old = numpy.unique(_finite(values))
    if len(old) < 2 or (len(old) > 2 and numpy.allclose(numpy.diff(old), old[1] - old[0])) or abs(old).max() > 1e15:
        return values
    place = numpy.searchsorted(pool, old)
    low = numpy.fmax((pool[(place - 1).clip(0)] + old) / 2, old[0])
    high = numpy.fmin((pool[(place + 1).clip(max=len(pool) - 1)] + old) / 2, old[-1])
    new = rng.uniform(low, high).round(_decimals(old)).astype(values.dtype)
    new = numpy.where((holders[place] == 1) & (low < new) & (new < high), new, old)
    changed, known = values.copy(), numpy.isfinite(values)
    changed[known] = new[numpy.searchsorted(old, values[known])]
    return changed


def _shuffled(values: Any, movable: Any, rng: Any, *, keep_order: bool) -> Any:
    """Along the first axis that is longer than 1, so that a table's values stay in their column."""
    numpy = sys.modules["numpy"]
    length = next((size for size in values.shape if size > 1), 1)
    columns, movable = values.reshape(length, -1).copy(), movable.reshape(length, -1)
    for column, may_move in zip(columns.T, movable.T, strict=True):
        if not (keep_order and _is_ordered(column)):
            places = numpy.flatnonzero(may_move & (column == column))
            column[places] = column[rng.permutation(places)]
    return columns.reshape(values.shape)


def _is_quantity(part: Part) -> bool:
    """Not flags, labels or positions."""
    if part.values.dtype.kind in "fc" and not _is_whole(part.values.real):
        return True
    if not _is_numeric(part.values) or _LABEL.search(_name(part)):
        return False
    cells = _finite(part.values)
    return not (cells.size and cells.min() == 0 and cells.max() == 1)


def _computed(source: Source, compute: Callable[[Any], Any]) -> Changes:
    """Nothing if a value would overflow, or come to lie on what may be a threshold."""
    numpy = sys.modules["numpy"]
    limits = [number for number in source.numbers if abs(number) > 2 or number % 1]
    limits += [part.values[0] for part in source.parts if part.is_parameter and _is_numeric(part.values)]
    changes = {}
    for part in filter(_is_quantity, source.data):
        exact = compute(part.values.astype(float) if part.values.dtype.kind in "iu" else part.values)
        changes[part] = exact.astype(part.values.dtype)
        overflows = part.values.dtype.kind in "iu" and ((changes[part] != exact).any() or abs(exact).max() > 1e15)
        if overflows or (numpy.isin(limits, exact) & ~numpy.isin(limits, part.values)).any():
            return {}
    return changes


def _replaced(values: Any, pattern: str, replace: Callable[[str], str]) -> Any:
    def cell(value: object) -> object:
        if isinstance(value, bytes):
            return str(cell(value.decode("latin-1"))).encode("latin-1")
        if type(value) is list:
            return [cell(item) for item in value]
        return re.sub(pattern, lambda found: replace(found[0]), value) if isinstance(value, str) else value

    return sys.modules["numpy"].frompyfunc(cell, 1, 1)(values) if values.dtype.kind == "O" else None


def _words_in(values: Any, pattern: str) -> set[str]:
    found: set[str] = set()

    def note(word: str) -> str:
        found.add(word)
        return word

    _replaced(values, pattern, note)
    return found


def _reworded(source: Source, pattern: str, start: int) -> Changes:
    """The words of the reference and of columns' names stay. So do the other categories beside one of those."""
    seen: set[str] = set()
    fixed = {*source.words, "nan", "NaN", "None", "null", "NULL", "True", "False"}
    for part in source.parts:
        fixed.update(re.findall(pattern, part.column))
        has_categories = not _words_in(part.values, r"^[A-Za-z]{2,}$").isdisjoint(source.words)
        (seen if part in source.free and not has_categories else fixed).update(_words_in(part.values, pattern))
    words = sorted(seen | fixed)
    new = dict(zip(words, words, strict=True))
    for place, word in enumerate(words):
        other = word[:start] + "".join(_like(character, source.rng) for character in word[start:])
        is_after = not place or new[words[place - 1]] < other
        if word not in fixed and is_after and (place + 1 == len(words) or other < words[place + 1]):
            new[word] = other
    return {part: _replaced(part.values, pattern, new.__getitem__) for part in source.free}


def _like(character: str, rng: Any) -> str:
    if character.isdigit():
        return character if character == "0" else str(rng.integers(1, 10))
    return str(rng.choice(list(string.ascii_uppercase if character.isupper() else string.ascii_lowercase)))
