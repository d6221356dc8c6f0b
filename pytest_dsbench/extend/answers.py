"""Grades a short answer in free text without a model. The rules find what a reply commits to."""

import re
from dataclasses import dataclass, replace
from decimal import Decimal

from pytest_dsbench.core.errors import Status
from pytest_dsbench.core.records import Verdict
from pytest_dsbench.extend.rules import key_for, rule
from pytest_dsbench.extend.rules.final import rule_on
from pytest_dsbench.extend.rules.keys import Numbers, WordKey
from pytest_dsbench.extend.rules.mentions import Mention, Ruling
from pytest_dsbench.extend.rules.text import ANSWER_TAGS, plain, reply_text
from pytest_dsbench.extend.rules.values import Form, Number, whole_number

__all__ = ["ANSWER_TAGS", "Expected", "grade_answer", "number_in", "parse_expected", "rule"]

_TOLERANCE = re.compile(r"(?:±|\+/?-)? *((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,2})?) *(%?)", re.IGNORECASE)
_STATUSES = {"right": Status.PASSED, "wrong": Status.WRONG_ANSWER, "undecided": Status.UNDECIDED}
_PERCENT = -2


@dataclass(frozen=True)
class Expected:
    """A task's right answer."""

    text: str
    number: Number | None = None
    margin: Decimal = Decimal(0)
    """How far off a number may be, in the unit in which ``text`` is written."""


def number_in(text: str) -> Number | None:
    """The number that the text is, with its unit, if it is nothing more."""
    return whole_number(plain(text))


def parse_expected(answer: object, tolerance: object) -> Expected | None:
    """Raises ``ValueError``. Without a tolerance, a number counts to its last decimal, and a whole one exactly."""
    if answer is None:
        if tolerance is not None:
            raise ValueError("tolerance needs an answer")
        return None
    if not isinstance(answer, str) or not answer.strip():
        raise ValueError("answer needs one value, such as 12.5 or north; for more, write a grade.py")
    text = answer.strip()
    number = number_in(text)
    if tolerance is None:
        exponent = int(number.digits.as_tuple().exponent) if number else 0
        return Expected(text, number, Decimal(5).scaleb(exponent - 1) if exponent < 0 else Decimal(0))
    if number is None:
        raise ValueError(f"with a tolerance, answer must be a number such as 1234.5, not {text!r:.60}")
    found = _TOLERANCE.fullmatch(tolerance.strip()) if isinstance(tolerance, str) else None
    if not found:
        raise ValueError("tolerance must be a number such as 0.01, or a share of the answer such as 1%")
    amount = Decimal(found[1])
    return Expected(text, number, abs(number.digits) * amount / 100 if found[2] else amount)


def grade_answer(expected: Expected, prompt: str, answer: str) -> Verdict:
    if not answer.strip():
        return Verdict(Status.NO_ANSWER, "the answer is empty")
    ruling = _ruling(expected, prompt, answer)
    reward = float(ruling.outcome == "right")
    return Verdict(_STATUSES[ruling.outcome], ruling.reason, reward, log=f"--- gold answer\n{expected.text}\n")


def _ruling(expected: Expected, prompt: str, answer: str) -> Ruling:
    text = reply_text(answer)
    if _bare(text) == _bare(plain(expected.text)) or answer.strip() == expected.text:
        return Ruling("right", "the answer is the gold one")
    if not text:
        return Ruling("undecided", "the reply has no text outside its thinking")
    if expected.number:
        return rule_on(_NearKey(expected.number, expected.margin, plain(prompt)), text)
    ruling = rule(expected.text, prompt, answer)
    if ruling.outcome == "right" and _is_longer_name(expected.text, text):
        return Ruling("wrong", f"{text!r:.60} is not the gold name, but a longer one")
    return ruling


def _bare(text: str) -> str:
    return " ".join(text.casefold().split()).removesuffix(".").strip("\"'")


def _is_longer_name(gold: str, text: str) -> bool:
    """Whether a reply of a few words and no sentence only contains the name, as "North East" contains "North"."""
    is_name = len(gold) > 1 and isinstance(key_for(gold, ""), WordKey)
    is_few_words = re.fullmatch(r"\w+(?:[ -]\w+){1,3}\.?", text) and not re.search(r"\b(?:is|was|the)\b", text.lower())
    return bool(is_name and is_few_words)


class _NearKey:
    """Finds the numbers in a reply, and says which are within a margin of the gold one."""

    noun = "number"

    def __init__(self, gold: Number, margin: Decimal, question: str) -> None:
        self.question, self._gold, self._margin = question, gold, margin
        self._numbers = Numbers(question)

    def mentions(self, text: str) -> list[Mention]:
        found = []
        for number, weight in self._numbers.find(text):
            if number.form is Form.UNKNOWN:
                found.append(Mention(number.start, number.end, number, None, weight))
            elif not self._numbers.is_label(text, number):
                right = any(abs(value - self._gold.digits) <= self._margin for value in self._readings(number))
                found.append(Mention(number.start, number.end, True if right else (number.value,), right, weight))
        return found

    def _readings(self, number: Number) -> list[Decimal]:
        """Its value in the gold number's unit. Either may leave unsaid a unit such as % or millions."""
        gold = self._gold
        if number.currency and gold.currency not in ("", number.currency):
            return []
        readings = [number.value.scaleb(-gold.scale)]
        asks_for_percent = number.scale == _PERCENT and re.search(r"%|per ?cent", self.question, re.IGNORECASE)
        asks_for_scale = self._numbers.gives(replace(gold, scale=number.scale), gold, exact=True)
        if not number.scale or (not gold.scale and (asks_for_percent or asks_for_scale)):
            readings.append(number.digits)
        return readings
