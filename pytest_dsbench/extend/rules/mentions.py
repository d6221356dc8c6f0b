"""What the rules pass among themselves, and the words that surround an answer."""

import re
from collections.abc import Hashable
from dataclasses import dataclass
from enum import IntEnum
from typing import Literal, Protocol


@dataclass(frozen=True)
class Ruling:
    outcome: Literal["right", "wrong", "undecided"]
    reason: str
    """It never gives the gold answer away: reports are published."""


class Weight(IntEnum):
    ASIDE = 0
    """Probably not meant as the answer: it repeats the question, or labels something."""
    VALUE = 1
    LETTER = 2


@dataclass(frozen=True)
class Mention:
    start: int
    end: int
    meaning: Hashable
    """Equal for two spellings of one answer."""
    right: bool | None
    """``None`` where the rules cannot tell."""
    weight: Weight = Weight.VALUE

    @property
    def is_named(self) -> bool:
        """True of an option or a name, and false of a figure, which may well be working."""
        return isinstance(self.meaning, str)


class Key(Protocol):
    noun: str
    """What the question asks for."""
    question: str

    def mentions(self, text: str) -> list[Mention]:
        """In order, and without overlaps."""


FILLER = (
    r"""(?:[\s("'\[{:=>~]|\b(?:the|an?|about|approx|approximately|around|roughly|exactly|therefore|thus|then|"""
    r"clearly|simply|probably|likely|most|definitely|indeed|actually|still|just|only|option|choice|letter|"
    r"answer|final|excel|function|team)\b\.?)*"
)
_LINK = (
    r"[:=]|'s\b|\b(?:is|are|was|were|be|equals|(?:to|would) equal|gives?|giving|yields?|leaves?|leaving|gets?|"
    r"got|totals?|totall?ing|(?:gives?|giving|yields?|gets?|results? in) an?(?: [a-z]+){2,3} of|"
    r"use|(?:total|value|result|sum|an? [a-z]+) of|(?:comes?|amounts?|equal|out|rounds|up|closest) to|arrive at)\b"
)
_INTRODUCED = re.compile(rf"(?:{_LINK}){FILLER}\Z", re.IGNORECASE)
_OPENS = re.compile(rf"(?:\A|\n|[.!?] ){FILLER}\Z", re.IGNORECASE)
_CLOSES = re.compile(r"""[ )\]}"']*(?:$|[,;:!?/|&(]|\.(?!\w)|- |(?:or|and|because|since)\b)""", re.IGNORECASE | re.M)


def before(text: str, place: int, size: int = 60) -> str:
    """The text that leads up to a place. It starts with a stop character if it is cut."""
    return text[:place] if place <= size else "\0" + text[place - size : place]


def is_introduced(text: str, start: int) -> bool:
    """Whether it follows a word such as "is"."""
    return bool(_INTRODUCED.search(before(text, start)))


def opens(text: str, start: int) -> bool:
    """Whether its sentence starts with it."""
    return bool(_OPENS.search(before(text, start)))


def closes(text: str, end: int) -> bool:
    """Whether its clause ends with it."""
    return bool(_CLOSES.match(text, end))


def word_before(text: str, start: int) -> str:
    found = re.search(r"([A-Za-z]\w*) \Z", before(text, start, 30))
    return found[1].lower() if found else ""


def without_overlaps(*layers: list[Mention]) -> list[Mention]:
    """Where two overlap, the one that is given first stays."""
    taken: set[int] = set()
    kept = []
    for mention in (mention for layer in layers for mention in layer):
        if taken.isdisjoint(places := range(mention.start, mention.end)):
            taken.update(places)
            kept.append(mention)
    return sorted(kept, key=lambda mention: mention.start)
