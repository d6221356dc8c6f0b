"""The key for a multiple-choice question. An option is named by its letter, by its value, or by both."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from decimal import Decimal

from pytest_dsbench.extend.rules.keys import Numbers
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
from pytest_dsbench.extend.rules.options import split_options
from pytest_dsbench.extend.rules.values import Form, Number, dates, numbers, times, whole_date

_LETTER = re.compile(
    r"(?<![\w$&°\\^])(?<!\w['.])(?<!\w\w[-/])(?P<mark>\$[{(]?|#)?(?P<letter>[A-Za-z])"
    r"(?![\w$#^]|['.&][A-Za-z]|[-/]\w\w|\+\+|:\\)"
)
# Single letters that make one word, as in "I/O", or a range of columns.
_COMPOUND = re.compile(r"(?<![\w$])\$?[A-Za-z](?:(?:[-/:\\]| / )\$?[A-Za-z](?!\w))+")
# The pronoun, where an insertion keeps it from its verb.
_INTERRUPTED = re.compile(r"I(?:, [a-z ]{1,20},| \([a-z ]{1,20}\)|\.\.\.) (?:cannot|can|could|do|don't|did|am|have)\b")
# What comes before "$B" where it stands for billions or for a column.
_BEFORE_A_UNIT = re.compile(r"(?:\b(?:in|columns?) |\d ?|[a-z] \(|!)\Z")
_NAMES_AN_OPTION = frozenset({"option", "options", "choice", "choices", "letter", "answer"})
_NAMES_A_THING = frozenset(
    {"company", "part", "class", "column", "station", "tariff", "tranche", "scenario", "plan", "product", "appendix"}
)
# What follows "A" and "I" when they are letters, and never when they are words.
_NOT_A_WORD = re.compile(r" (?:is|or|and|because|since|as|with|which|seems|looks|matches|fits|gives|has|if|for)\b")
_ATTACHED = re.compile(r"""[ .:)\]("'=,-]{1,6}(?:(?:which is|i\.e\.,?|option|choice) \(?)?""", re.IGNORECASE)
_LAST_WORDS = re.compile(r"""(?: [\w/]+)?[ )"']*(?:\.(?!\w)|$)""", re.MULTILINE)


class ChoiceKey:
    noun = "option"

    def __init__(self, gold: str, question: str) -> None:
        self._gold = gold.upper()
        self.question, self._options = split_options(question)
        self._letters = {*(self._options or "ABCDEFGHI"), self._gold}
        self._labels = {(word.lower(), letter) for word, letter in re.findall(r"(\w{4,}) ([A-Z])\b", self.question)}
        self._finder = Numbers(self.question)
        self._days = {letter: day for letter, value in self._options.items() if (day := whole_date(value))}
        self._times = {
            letter: minutes
            for letter, value in self._options.items()
            for start, end, minutes in times(value)
            if end - start == len(value)
        }
        amounts = {letter: _amount(value) for letter, value in self._options.items()}
        numeric = 2 * sum(map(bool, amounts.values())) > len(amounts) and not self._days and not self._times
        self._amounts = {letter: amount for letter, amount in amounts.items() if amount and numeric}
        self._option_words = {words for _, words in self._amounts.values()}
        self._words_differ = len(self._option_words) > 1
        self._approximate = bool(
            re.search("closest|nearest (?:answer|option)|approximate|average|probability", self.question, re.IGNORECASE)
        )
        # A number that is no option may still mean one: the closest, or "More than 2".
        self._unlisted = None if self._approximate or not all(amounts.values()) else False

    def mentions(self, text: str) -> list[Mention]:
        quoted = sorted(self._quoted(text), key=lambda mention: mention.start - mention.end)
        values = [*self._moments(text), *self._numbers(text)]
        return list(self._paired(text, without_overlaps(quoted, values, list(self._lettered(text)))))

    def _mention(self, start: int, end: int, letters: Sequence[str], weight: Weight = Weight.VALUE) -> Mention:
        if len(letters) == 1:
            return Mention(start, end, letters[0], letters[0] == self._gold, weight)
        return Mention(start, end, tuple(letters), None if self._gold in letters else False, weight)

    def _lettered(self, text: str) -> Iterator[Mention]:
        # "Among options A to I" names none of them.
        text = re.sub(
            rf"(?<=s )\(?A ?(?:-|to|through) ?{max(self._letters)}\b", lambda found: "#" * len(found[0]), text
        )
        text = _COMPOUND.sub(self._hidden_unless_options, text)
        for match in _LETTER.finditer(text):
            letter, (start, end) = match["letter"], match.span()
            if _INTERRUPTED.match(text, start) or (match["mark"] and _BEFORE_A_UNIT.search(before(text, start))):
                continue
            if letter.upper() not in self._letters and len(text.strip("().")) > 1:
                continue
            previous = word_before(text, start)
            if previous in _NAMES_A_THING or (previous, letter) in self._labels:
                continue
            is_word = match[0] in "AaIi" and re.match(r""" ["']?[\w$]""", text[end : end + 3])
            if previous in _NAMES_AN_OPTION and not (is_word and previous == "answer"):
                meant = True
            elif is_word and not _NOT_A_WORD.match(text, end):
                # "A 27" is how a grid gives an option, and no article has a capital in mid-sentence.
                bare_value = re.match(r" [$\d][^\n]{0,16}(?:\n|\Z)", text[end : end + 20])
                meant = bool(bare_value) or (letter == "A" and bool(previous))
            elif letter.isupper():
                meant = True
            else:
                listed = re.search(
                    r"""(?:\b(?:or|and|not|maybe|with|pick|choose)|[(,/])[ "']*\Z""", before(text, start)
                )
                led = opens(text, start) or is_introduced(text, start) or listed
                meant = bool(led and (closes(text, end) or re.match(r"\)| is\b| [\d$]", text[end : end + 4])))
            if meant:
                yield self._mention(start, end, [letter.upper()], Weight.LETTER)

    def _hidden_unless_options(self, compound: re.Match[str]) -> str:
        """Blank out "I/O" and "D:D". "C/D" stays, as it may offer two options."""
        letters = set(re.findall("[A-Z]", compound[0].upper()))
        return compound[0] if letters <= self._letters and ":" not in compound[0] else "_" * len(compound[0])

    def _quoted(self, text: str) -> Iterator[Mention]:
        """Options that are repeated word for word."""
        for letter, value in self._options.items():
            is_plain_number = letter in self._amounts and not re.search(r"[\d,.] [\d,.)]", value)
            if is_plain_number or letter in self._days or letter in self._times or value.upper() in self._letters:
                continue
            twins = [other for other, same in self._options.items() if same.lower() == value.lower()]
            for match in _pattern(value).finditer(text) if value else ():
                if value.lower() not in ("yes", "no") or closes(text, match.end()):
                    yield self._mention(*match.span(), twins)

    def _moments(self, text: str) -> Iterator[Mention]:
        for date in dates(text) if self._days else ():
            months = {(year, month, 0) for year, month, _ in date.readings}
            letters = [letter for letter, day in self._days.items() if day in date.readings | months]
            yield self._mention(date.start, date.end, letters)
        for start, end, minutes in times(text) if self._times else ():
            yield self._mention(start, end, [letter for letter, own in self._times.items() if own & minutes])

    def _numbers(self, text: str) -> Iterator[Mention]:
        for number, weight in self._finder.find(text) if self._amounts else ():
            if self._finder.is_label(text, number) and word_before(text, number.start) not in self._option_words:
                continue
            if number.form is Form.UNKNOWN:
                yield Mention(number.start, number.end, number, None, weight)
                continue
            exact = self._finder.counts and not self._approximate
            letters = [
                letter for letter, (own, _) in self._amounts.items() if self._finder.gives(number, own, exact=exact)
            ]
            if not letters:
                yield Mention(number.start, number.end, number.value, self._unlisted, weight)
                continue
            mention = self._mention(number.start, number.end, letters, weight)
            if self._words_differ:  # "79.0m Asset" and "79.0m Liability"
                near = text[max(number.start - 40, 0) : number.end + 25].lower()
                named = [letter for letter in letters if self._amounts[letter][1] in near]
                unsure = replace(mention, right=None if self._gold in letters else False)
                mention = self._mention(number.start, number.end, named, weight) if named else unsure
                if words := re.match(r" [A-Za-z]+", text[number.end : number.end + 20]):
                    mention = replace(mention, end=number.end + words.end())
            yield mention

    def _paired(self, text: str, mentions: Sequence[Mention]) -> Iterator[Mention]:
        """Makes one mention of "D. 75", and one that is not right of "D. 74"."""
        place = 0
        while place < len(mentions):
            first, second = mentions[place], mentions[min(place + 1, len(mentions) - 1)]
            place += 1
            letter, value = (first, second) if first.weight is Weight.LETTER else (second, first)
            gap = text[first.end : second.start]
            if letter.weight is Weight.LETTER and value.weight is not Weight.LETTER and _ATTACHED.fullmatch(gap):
                both = replace(letter, start=first.start, end=second.end)
                meanings = value.meaning if isinstance(value.meaning, tuple) else (value.meaning,)
                ends = _LAST_WORDS.match(text, second.end) and (first is letter or "." not in gap)
                if letter.meaning in meanings or (ends and letter.meaning == self._closest(value.meaning)):
                    first, place = both, place + 1
                elif ends and any(meaning in self._options for meaning in meanings):
                    first, place = replace(both, meaning=(letter.meaning, value.meaning), right=False), place + 1
                elif ends and first is letter and "(" not in gap and self._unlisted is False:
                    first, place = replace(both, right=None if letter.right else False), place + 1
            yield first

    def _closest(self, value: object) -> str | None:
        """The option that a number stands for, where the question asks for no exact match."""
        if not self._approximate or not isinstance(value, Decimal):
            return None
        return min(self._amounts, key=lambda letter: abs(self._amounts[letter][0].value - value))


def _amount(value: str) -> tuple[Number, str] | None:
    """The number in the likes of "Year 2" and "4 flights", and the words around it."""
    # The questions come from PDFs, which put spaces into numbers: "$54,8 50.23".
    joined = re.sub(r"(?<=[\d,.]) (?=[\d,.)])", "", value)
    found = numbers(joined)
    if len(found) != 1 or not re.search(r"\d", joined) or (len(found[0].unit) == 1 and found[0].unit != "x"):
        return None
    words = f"{joined[: found[0].start]} {joined[found[0].end :]}".strip().lower()
    return (found[0], words.removesuffix("s")) if re.fullmatch("[a-z/$€£]*", words) else None


def _pattern(value: str) -> re.Pattern[str]:
    tokens = re.findall(r"\w+|\S", re.sub(r"(?i)^the (?=\w+ \w)|^=|\.$", "", value))
    body = r"\s?".join("(?:,? and|,)" if token == "," else re.escape(token) for token in tokens)
    if fraction := re.fullmatch(r"(\d+)/(\d+)", value):
        body = rf"(?:{body}|{fraction[1]}\u2044{fraction[2]}|\\[dt]?frac\{{{fraction[1]}\}}\{{{fraction[2]}\}})"
    return re.compile(rf"(?<![\w<>])(?<!\d[.,])(?<!\d, ){body}(?!\w|[.,]\d|[+*^]\w)", re.IGNORECASE)
