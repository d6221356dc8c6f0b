"""Grades an answer without a model.

A *key* knows one gold answer, and finds every *mention* of a possible answer in a reply. ``final`` decides
which mention the reply commits to, without looking at which of them are right.
"""

import json
import re
from contextlib import suppress

from pytest_dsbench.extend.rules.choice import ChoiceKey
from pytest_dsbench.extend.rules.final import rule_on
from pytest_dsbench.extend.rules.keys import DateKey, ListKey, NumberKey, WordKey
from pytest_dsbench.extend.rules.mentions import Key, Ruling
from pytest_dsbench.extend.rules.parts import rule_on_fields, rule_on_parts
from pytest_dsbench.extend.rules.text import plain, reply_text
from pytest_dsbench.extend.rules.values import whole_date, whole_number


def rule(gold: str, question: str, answer: str) -> Ruling:
    text, question = reply_text(answer), plain(question)
    if not text:
        return Ruling("undecided", "the reply has no text outside its thinking")
    with suppress(ValueError):
        if isinstance(fields := json.loads(gold), dict):
            return rule_on_fields({name: key_for(str(value), "") for name, value in fields.items()}, text)
    parts = [re.fullmatch(r"(?:([A-Za-z]+) )?(\W?\d.*)", part) for part in plain(gold).split(", ")]
    if len(parts) > 1 and any(part and part[1] for part in parts) and not whole_date(plain(gold)):
        numbers = [(part[1] or "", number) for part in parts if part and (number := whole_number(part[2]))]
        if len(numbers) == len(parts):
            return rule_on_parts(numbers, question, text)
    if re.fullmatch("[A-Za-z]", gold):
        return rule_on(ChoiceKey(gold, question), text)
    return rule_on(key_for(gold, question), text)


def key_for(gold: str, question: str) -> Key:
    gold = plain(gold)
    if number := whole_number(gold):
        return NumberKey(number, question)
    if day := whole_date(gold):
        return DateKey(day, question)
    if re.fullmatch(r"\d+[a-z]?(, ?\d+[a-z]?)+", gold):
        return ListKey(gold, question)
    return WordKey(gold, question)
