"""The keys for gold answers that are one number, date, list or word."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from pytest_dsbench.extend.rules.arithmetic import with_expressions
from pytest_dsbench.extend.rules.mentions import (
    Mention,
    Weight,
    before,
    closes,
    is_introduced,
    opens,
    without_overlaps,
    word_before,
)
from pytest_dsbench.extend.rules.values import Day, Form, Number, dates, numbers, times

_LABELS = frozenset({"question", "scenario", "step", "part", "row", "column", "sheet", "table", "figure", "case"})
_COMMON = frozenset(
    re.findall(
        r"\w+",
        "a about after all also an and answer approximately are as at based be because but by correct data done "
        "excel example explanation final for formula from function has have hence here however i if in is it its "
        "maybe name no none not note of ok on option or perhaps possibly result so sure syntax team than that the then "
        "there therefore this thus to true false unknown us use vba was we were which with word yes you",
    )
)
_NUMBERED = _LABELS | {"cost", "item", "year", "period", "profile", "option", "account", "plan", "phase", "type"}
_IN_UNITS = {
    6: re.compile(r"\bin (?:\w{3} |[$€£] ?)?millions?\b|\([$€£] ?(?:m|mm|millions?)\)|\bin [$€£]m\b"),
    3: re.compile(r"\bin (?:\w{3} |[$€£] ?)?thousands?\b|\([$€£] ?(?:k|'?000s?)\)|\bin [$€£](?:k|'?000s?)\b"),
}
_OPERATOR = re.compile(r"[ ()]*(?:[-+*/x^]|plus|minus|less|times)[ ()]*")
_TIME_UNITS = r"(second|minute|hour|day|week|month|year)s?\b"
_JOINED = re.compile(r"""(?:\b(?:or|and|maybe|not)|[,/|])[ ("']*\Z""", re.IGNORECASE)


class Numbers:
    """Finds the numbers in a reply that could be its answer to a question."""

    def __init__(self, question: str) -> None:
        asked = numbers(question)
        self._echoes = {pair for number in asked for pair in _neighbours(question, number)}
        lower = question.lower()
        self.counts = bool(re.search(r"how many|(what|which)( calendar)? year", lower)) and not re.search(
            r"nearest|round|closest|average|tonnes", lower
        )
        """Whether the answer is a whole number by nature, so that a fraction is no more precise but wrong."""
        self._scale = next((scale for scale, words in _IN_UNITS.items() if words.search(lower)), 0)
        labels = [(_label(question, number), number.value) for number in asked]
        self._labels = {
            (word.lower(), value)
            for word, value in labels
            if (word.lower() in _NUMBERED or (word[:1].isupper() and word.lower() not in _COMMON))
            # To "Which scenario is best?", "Scenario 2" is an answer.
            and not re.search(rf"\b(?:which|what) (?:[a-z]+ ){{0,3}}?{re.escape(word.lower())}s?\b(?! #?\d)", lower)
        }

    def is_label(self, text: str, number: Number) -> bool:
        """Whether it is part of a name that the question uses, such as "Cost 4"."""
        return (_label(text, number).lower(), number.value) in self._labels

    def gives(self, number: Number, gold: Number, *, exact: bool) -> bool:
        """A question that asks for millions leaves them unsaid in its gold answer, but a reply may say them."""
        in_units = replace(gold, scale=gold.scale or self._scale)
        return number.gives(gold, exact=exact) or number.gives(in_units, exact=exact)

    def find(self, text: str) -> Iterator[tuple[Number, Weight]]:
        spans = [(date.start, date.end) for date in dates(text)] + [(start, end) for start, end, _ in times(text)]
        taken = {place for start, end in spans for place in range(start, end)}
        found = [number for number in numbers(text) if number.end - 1 not in taken and number.start not in taken]
        found = with_expressions(text, found)
        operands = _operands(text, found)
        for number in found:
            if number.start in operands or re.fullmatch("[a-w]|st|nd|rd|th", number.unit):
                continue
            starts_line = before(text, number.start, 1)[-1:] in ("", "\n")
            numbers_a_step = (
                starts_line and number.end - number.start < 3 and re.match(r"[.)] \S", text[number.end :][:3])
            )
            aside = word_before(text, number.start) in _LABELS or not self._echoes.isdisjoint(_neighbours(text, number))
            yield number, Weight.ASIDE if aside or numbers_a_step else Weight.VALUE


class NumberKey:
    noun = "number"

    def __init__(self, gold: Number, question: str) -> None:
        self.question, self._gold, self._numbers = question, gold, Numbers(question)
        self._exact = self._numbers.counts and not gold.scale and gold.digits.as_tuple().exponent == 0
        asked = re.search(rf"\(in {_TIME_UNITS}\)", question)
        self._time_unit = asked[1] if asked else None

    def mentions(self, text: str) -> list[Mention]:
        found = []
        for number, weight in self._numbers.find(text):
            if self._numbers.is_label(text, number):
                continue
            if number.form is Form.UNKNOWN:
                found.append(Mention(number.start, number.end, number, None, weight))
                continue
            unit = re.match(f" ?{_TIME_UNITS}", text[number.end : number.end + 9])
            other_unit = bool(unit and self._time_unit and unit[1] != self._time_unit)
            right = self._numbers.gives(number, self._gold, exact=self._exact) and not other_unit
            if not right and _restates(text, number, self._gold):
                weight = Weight.ASIDE
            meaning = (right, (self._gold if right else number).value)
            found.append(Mention(number.start, number.end, meaning, right, weight))
        return found


class DateKey:
    noun = "date"

    def __init__(self, gold: Day, question: str) -> None:
        self.question, self._gold = question, gold
        self._asked = {date.readings for date in dates(question)}

    def mentions(self, text: str) -> list[Mention]:
        found = []
        for date in dates(text):
            readings = {(year, month, day if self._gold[2] else 0) for year, month, day in date.readings}
            lacks_day = bool(self._gold[2]) and readings == {(*self._gold[:2], 0)}
            right = None if lacks_day or (self._gold in readings and len(readings) > 1) else self._gold in readings
            weight = Weight.ASIDE if lacks_day or date.readings in self._asked else Weight.VALUE
            found.append(Mention(date.start, date.end, frozenset(readings), right, weight))
        return found


class ListKey:
    noun = "list"
    _ITEM = r"\d{1,6}(?: ?[a-z]\b(?<! a)|\b)"
    _LIST = re.compile(
        rf"(?<![\w$.,]){_ITEM}(?:(?:[\"']? ?[,;+&] ?(?:and )?[\"']?| and |"
        rf" )(?:[a-z]{{4,12}} (?<!with )(?<!from )(?=\d\w?\b(?!,\d{{3}})))?{_ITEM})*(?![.,]?\d)",
        re.IGNORECASE,
    )

    def __init__(self, gold: str, question: str) -> None:
        self.question, self._gold = question, self._items(gold)

    def mentions(self, text: str) -> list[Mention]:
        found = []
        for match in self._LIST.finditer(text):
            items = self._items(match[0])
            # Whether the order matters is in the question's words.
            right = items == self._gold or (None if sorted(items) == sorted(self._gold) else False)
            is_list = len(items) > 1 and not re.fullmatch(r"\d{1,3}(,\d{3})+", match[0])
            found.append(Mention(*match.span(), items, right, Weight.VALUE if is_list else Weight.ASIDE))
        return found

    def _items(self, text: str) -> tuple[str, ...]:
        return tuple(item.replace(" ", "").lower() for item in re.findall(self._ITEM, text, re.IGNORECASE))


class WordKey:
    """A name, or in capitals a code or an Excel function. Many of those are English words too."""

    noun = "name"

    def __init__(self, gold: str, question: str) -> None:
        self.question, self._gold = question, gold
        self._asked = set(re.findall(r"\w+", question.lower()))
        self._is_code = gold.isupper()
        words = r"\s+".join(map(re.escape, gold.split()))
        self._pattern = re.compile(rf"(?<!\w)(?<!\w[.-]){words}(?!\w|[.-]\w)", re.IGNORECASE)

    def mentions(self, text: str) -> list[Mention]:
        golds = [match for match in self._pattern.finditer(text) if not self._is_code or self._is_name(text, match)]
        rivals = [
            match
            for match in re.finditer(r"(?<!\w)[^\W\d]\w*(?:[.-][^\W\d]\w*)*", text)
            if match[0].lower() not in _COMMON and self._is_rival(text, match)
        ]
        # A phrase can be put in other words, which only a judge can tell.
        wrong = None if " " in self._gold else False
        found = [self._mention(text, match, self._gold.lower(), True) for match in golds]
        found += [self._mention(text, match, match[0].lower(), wrong) for match in rivals]
        return without_overlaps(sorted(found, key=lambda mention: mention.start))

    def _mention(self, text: str, match: re.Match[str], meaning: str, right: bool | None) -> Mention:
        start, end = match.start(), _call_end(text, match.end())
        listed = (opens(text, start) or _JOINED.search(before(text, start))) and closes(text, end)
        is_english = match[0].islower() and end == match.end() and not listed and (self._is_code or not right)
        return Mention(start, end, meaning, right, Weight.ASIDE if is_english else Weight.VALUE)

    def _is_rival(self, text: str, match: re.Match[str]) -> bool:
        word = match[0]
        if self._is_code and word.isupper():
            return len(word) > 1 and not re.fullmatch(r"[A-Z]{1,2}\d+", word)
        if word.lower() in self._asked or len(word) == 1 or text[match.end() : match.end() + 1] == ":":
            return match.span() == (0, len(text))
        if self._is_code:
            return self._is_name(text, match) and not word.endswith("ly")
        is_subject = re.match(
            r" (?:is|was|has|had|won|came|beat|lost|led|[a-z]+ed)\b", text[match.end() : match.end() + 20]
        )
        if word[0].isupper() and (is_subject or not opens(text, match.start())):
            return True
        return _stands_alone(text, match)

    @staticmethod
    def _is_name(text: str, match: re.Match[str]) -> bool:
        used = re.match(r"""\(|["']? (?:function|formula)\b""", text[match.end() : match.end() + 12])
        return match[0].isupper() or bool(used) or _stands_alone(text, match)


def _stands_alone(text: str, match: re.Match[str]) -> bool:
    start = match.start()
    led = opens(text, start) or is_introduced(text, start) or _JOINED.search(before(text, start))
    return bool(led) and closes(text, match.end())


def _call_end(text: str, end: int) -> int:
    """Past a function's arguments: what is nested in them is not the answer."""
    depth = 0
    for place, character in enumerate(text[end : end + 300], end):
        depth += (character == "(") - (character == ")")
        if depth <= 0:
            return place + 1 if place > end else end
    return end


def _label(text: str, number: Number) -> str:
    """The word that a plain whole number follows."""
    is_whole = number.form is Form.WRITTEN and number.digits.as_tuple().exponent == 0
    is_plain = is_whole and not (number.scale or number.currency)
    found = re.search(r"([A-Za-z]{2,})(?: no\.| number)? ?#?\Z", before(text, number.start, 30), re.IGNORECASE)
    return found[1] if found and is_plain else ""


def _neighbours(text: str, number: Number) -> Iterator[tuple[object, object]]:
    if (word := word_before(text, number.start)) and (word not in _COMMON or word in ("in", "and")):
        yield word, number.value
    if (after := re.match(r" ([A-Za-z]+)", text[number.end : number.end + 30])) and after[1].lower() not in _COMMON:
        yield number.value, after[1].lower()


def _operands(text: str, found: Sequence[Number]) -> set[int]:
    """The starts of the numbers in a sum that has a result."""
    chains: list[list[Number]] = []
    for number in found:
        if chains and _OPERATOR.fullmatch(text, chains[-1][-1].end, number.start):
            chains[-1].append(number)
        else:
            chains.append([number])
    return {
        number.start
        for chain in chains
        if (len(chain) > 1 or chain[0].form is not Form.WRITTEN)
        and (
            re.match(r"[ )]*(?:=|is\b|gives\b|equals\b)", text[chain[-1].end : chain[-1].end + 12])
            or re.search(r"\d\S{0,3} ?=[ (]*\Z", before(text, chain[0].start))
        )
        for number in chain
    }


def _restates(text: str, number: Number, gold: Number) -> bool:
    """Whether it is the gold number, rounded further, in brackets after another."""
    return gold.gives(number) and bool(re.search(r"\((?:[a-z.]+ |[~=] ?){0,2}\Z", before(text, number.start)))
