"""A reply as sentences and mentions: which mentions it rejects, and which it lists side by side."""

import re
from bisect import bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_dsbench.extend.rules import phrases
from pytest_dsbench.extend.rules.mentions import Mention, Weight, before, closes

_SENTENCE_END = re.compile(r"""(?<!approx)(?<!incl|excl)(?<!\bi\.e)(?<!\be\.g)(?<!\bvs)[.!?]+[)"']?(?: |$)|\n|\Z""")


@dataclass(frozen=True)
class Sentence:
    start: int
    end: int
    mentions: list[Mention]
    """Without the rejected ones."""

    def after(self, place: int) -> list[Mention]:
        return [mention for mention in self.mentions if mention.start >= place]


class Reply:
    def __init__(self, text: str, mentions: Sequence[Mention]) -> None:
        self.text = text
        self.rejected = set(_rejected(text, mentions))
        self.live = [mention for mention in mentions if mention not in self.rejected]
        self._places = {mention: place for place, mention in enumerate(self.live)}
        self.sentences = list(self._split({place for m in mentions for place in range(m.start, m.end - 1)}))
        self._ends = [sentence.end for sentence in self.sentences]

    def sentence_at(self, place: int) -> Sentence:
        """The one that holds this place, or else the next."""
        while self.text[place : place + 1].isspace():
            place += 1
        return self.sentences[min(bisect_right(self._ends, place), len(self._ends) - 1)]

    def without_mentions(self) -> str:
        starts, ends = [0, *(m.end for m in self.live)], [*(m.start for m in self.live), len(self.text)]
        return " ".join(self.text[start:end] for start, end in zip(starts, ends, strict=True))

    def is_bare(self, sentence: Sentence) -> bool:
        """Whether it is an answer and no more than a unit."""
        first = sentence.mentions[0]
        leads = phrases.NOTHING_BETWEEN.fullmatch(self.text, sentence.start, first.start)
        return bool(
            leads and phrases.ONLY_A_UNIT.fullmatch(self.text, min(self.extent(first)[1], sentence.end), sentence.end)
        )

    def extent(self, mention: Mention) -> tuple[int, int]:
        """With the other spellings of it that stand beside it, as in "9.424% or 0.09424"."""
        return self._outermost(mention, -1).start, self._outermost(mention, 1).end

    def joined(self, mention: Mention) -> Mention | None:
        """A different answer that is listed with this one."""
        for step in (1, -1):
            edge = self._outermost(mention, step)
            if (other := self._neighbour(edge, step)) is None or not (join := self._join(edge, other)):
                continue
            if phrases.EQUATES.fullmatch(join[0]) and not (other if step == -1 else mention).is_named:
                continue  # "The cost for 2020 is 500" lists nothing.
            comparable = other.weight >= mention.weight or (other.weight > Weight.ASIDE and other.is_named)
            if join["alternative"] and (comparable or mention.weight < Weight.LETTER):
                return other
            if step == 1:
                listed = closes(self.text, other.end) and (other.is_named or "(" not in join[0])
            else:
                listed = not re.search("[\n.(]", join[0]) or self.is_bare(self.sentence_at(other.start))
            if comparable and listed and "\n\n" not in join[0]:
                return other
        return None

    def _outermost(self, mention: Mention, step: int) -> Mention:
        while (
            (other := self._neighbour(mention, step))
            and other.meaning == mention.meaning
            and self._join(mention, other)
        ):
            mention = other
        return mention

    def _neighbour(self, mention: Mention, step: int) -> Mention | None:
        place = self._places[mention] + step
        return self.live[place] if 0 <= place < len(self.live) else None

    def _join(self, one: Mention, other: Mention) -> re.Match[str] | None:
        start, end = min(one.end, other.end), max(one.start, other.start)
        return phrases.JOINS.fullmatch(self.text, start, end) if end - start < 60 else None

    def _split(self, inside_mentions: set[int]) -> Iterator[Sentence]:
        start = place = 0
        for stop in _SENTENCE_END.finditer(self.text):
            if stop.start() in inside_mentions or stop.end() == start:
                continue
            first = place
            while place < len(self.live) and self.live[place].start < stop.end():
                place += 1
            if self.text[start : stop.end()].strip():
                yield Sentence(start, stop.end(), self.live[first:place])
            start = stop.end()


def _rejected(text: str, mentions: Sequence[Mention]) -> Iterator[Mention]:
    """ "Not" reaches over a whole list, as in "not A, B or C", but not over a comma alone."""
    lists: list[list[Mention]] = []
    for mention in mentions:
        if lists and phrases.LISTS.fullmatch(text, lists[-1][-1].end, mention.start):
            lists[-1].append(mention)
        else:
            lists.append([mention])
    for listed in lists:
        # "D, and C is wrong" is two clauses, but "A, B, and C are wrong" is one.
        is_whole = re.search(r"\b(?:or|nor|and)\b", text[listed[0].end : listed[-1].start])
        if phrases.NEGATES.search(before(text, listed[0].start)):
            yield from listed if is_whole else listed[:1]
        elif verdict := phrases.DISMISSES.match(text, listed[-1].end):
            yield from listed if is_whole and re.search(r"\b(?:are|were|aren't)\b", verdict[0]) else listed[-1:]
