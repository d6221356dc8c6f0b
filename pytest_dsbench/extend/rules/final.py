"""Finds the one answer that a reply commits to.

In order: the last announcement ("the answer is"), a conclusion, an answer that stands alone, and the sentence
that restates the question. What comes after it may still correct it or take it back, but a caveat after an explicit
answer changes nothing.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from pytest_dsbench.extend.rules import phrases
from pytest_dsbench.extend.rules.caveats import caveats_start
from pytest_dsbench.extend.rules.mentions import (
    Key,
    Mention,
    Ruling,
    Weight,
    before,
    closes,
    is_introduced,
    opens,
)
from pytest_dsbench.extend.rules.reply import Reply, Sentence
from pytest_dsbench.util.text import one_line


class _NoCommitment(Exception):
    def __init__(self, ruling: Ruling) -> None:
        self.ruling = ruling


@dataclass(frozen=True)
class _Claim:
    mention: Mention
    is_final: bool = False


def rule_on(key: Key, text: str) -> Ruling:
    reply = Reply(text, key.mentions(text))
    if (end := caveats_start(reply)) is not None:
        reply = Reply(text[:end], key.mentions(text[:end]))
    try:
        mention = _commitment(reply, key)
    except _NoCommitment as failure:
        return failure.ruling
    said = _quote(reply, mention)
    if mention.right is None:
        return Ruling("undecided", f"the rules cannot tell whether {said} is the gold {key.noun}")
    return Ruling("right", f"{said} is right") if mention.right else Ruling("wrong", f"{said} is wrong")


def _commitment(reply: Reply, key: Key) -> Mention:
    if not reply.live:
        if re.fullmatch(r"\W*([A-Za-z]|[\d.,]+)\W*", reply.text) and key.noun != "option":
            raise _NoCommitment(Ruling("wrong", f"{one_line(reply.text, 40)!r} is not a {key.noun}"))
        raise _undecided(f"the rules find no {key.noun} in the answer")
    mention = _announced(reply) or _implied(reply, key)
    mention = _corrected(reply, mention)
    _refuse_alternatives(reply, mention)
    _refuse_second_thoughts(reply, mention)
    return mention


def _announced(reply: Reply) -> Mention | None:
    claims = sorted(_claims(reply), key=lambda claim: claim.mention.start)
    if not claims:
        return None
    last = next((claim for claim in reversed(claims) if claim.is_final), claims[-1])
    for other in claims:
        if other.mention.meaning == last.mention.meaning:
            continue
        first, second = sorted((other.mention, last.mention), key=lambda mention: mention.start)
        if phrases.SECOND_THOUGHT.search(reply.text, first.end, second.start):
            if second is other.mention:
                last = other
        elif other.is_final or not last.is_final or second is other.mention:
            if _is_conditional(reply, first) or _is_conditional(reply, second):
                raise _hedge(reply, first, second)
            raise _undecided(f"the reply announces both {_quote(reply, first)} and {_quote(reply, second)}")
    return last.mention


def _claims(reply: Reply) -> Iterator[_Claim]:
    text = reply.text
    for cue in phrases.ANNOUNCES.finditer(text):
        if phrases.DISOWNS.search(before(text, cue.start())):
            continue
        sentence = reply.sentence_at(cue.end())
        if not sentence.after(cue.end()) and text[: sentence.end].rstrip().endswith(":"):
            sentence = reply.sentence_at(sentence.end)
        mentions = sentence.after(cue.end())
        leads = bool(mentions and phrases.NOTHING_BETWEEN.fullmatch(text, cue.end(), mentions[0].start))
        if cue["link"] and cue.start() > reply.live[-1].start and phrases.NOTHING_FITS.search(text, cue.end()):
            raise _undecided("the reply ends without an answer")
        if not leads and (not cue["link"] or all(mention.weight is Weight.ASIDE for mention in mentions)):
            continue
        if mention := _pick(reply, mentions, leads=leads):
            yield _Claim(mention, bool(cue["final"]))
        elif cue["final"]:
            raise _undecided(f"the final answer is not clear in {one_line(text[cue.start() : sentence.end], 80)!r}")
    for mention in reply.live:
        if phrases.ENDORSES.match(text, mention.end) and not phrases.DISOWNS.search(before(text, mention.start)):
            yield _Claim(mention)


def _implied(reply: Reply, key: Key) -> Mention:
    """For a reply that announces nothing."""
    text = reply.text
    outside = reply.without_mentions()
    if phrases.GIVES_UP.search(outside) or phrases.DISOWNS_ANYWHERE.search(outside):
        raise _undecided("the reply does not commit to an answer")
    floor = min(max(mention.weight for mention in reply.live), Weight.VALUE)
    telling = [sentence for sentence in reply.sentences if any(m.weight >= floor for m in sentence.mentions)]
    first, last = telling[0], telling[-1]
    opening = _pick_in(reply, first) if first is reply.sentences[0] and reply.is_bare(first) else None
    closing = (
        _pick_in(reply, last) if reply.is_bare(last) or phrases.CONCLUDES.search(text, last.start, last.end) else None
    )
    if opening and closing and opening.meaning != closing.meaning:
        return opening if not reply.is_bare(last) else _either(reply, opening, closing)
    if found := opening or closing:
        return found
    if len(telling) <= 2 and (found := _pick_in(reply, last)) and (reply.joined(found) or _is_open(reply, found)):
        return found
    top = max(mention.weight for mention in reply.live)
    heaviest = [mention for mention in reply.live if mention.weight == top]
    if len({mention.meaning for mention in heaviest}) == 1:
        in_passing = top is Weight.LETTER and not any(opens(text, m.start) or closes(text, m.end) for m in heaviest)
        is_short = not in_passing and (
            (len(reply.sentences) <= 2 and top > Weight.ASIDE) or heaviest[0] in reply.sentences[0].mentions
        )
        if is_short or any(is_introduced(text, m.start) for m in heaviest):
            return heaviest[-1]
    asked = _topic(key.question)
    best = max(reversed(telling), key=lambda sentence: len(asked & _topic(text[sentence.start : sentence.end])))
    stated = _pick_in(reply, last)
    stated = stated if stated and (is_introduced(text, stated.start) or len(reply.sentences) == 1) else None
    if len(asked & _topic(text[best.start : best.end])) >= 2 and (found := _pick_in(reply, best)):
        if not stated or stated.meaning == found.meaning or key.noun == "name":
            return found
    elif key.noun == "name" and first is reply.sentences[0] and (found := _pick_in(reply, first)):
        return found
    elif stated and last is reply.sentences[-1]:
        return stated
    raise _undecided(f"the rules cannot tell which {key.noun} is the final answer")


def _either(reply: Reply, opening: Mention, closing: Mention) -> Mention:
    if phrases.SECOND_THOUGHT.search(reply.text, opening.end, closing.start):
        return closing
    raise _hedge(reply, opening, closing)


def _pick_in(reply: Reply, sentence: Sentence) -> Mention | None:
    mentions = sentence.mentions
    return _pick(
        reply, mentions, leads=bool(phrases.NOTHING_BETWEEN.fullmatch(reply.text, sentence.start, mentions[0].start))
    )


def _pick(reply: Reply, mentions: Sequence[Mention], *, leads: bool) -> Mention | None:
    """The answer among the mentions of one sentence. ``leads`` if no other words come before the first."""
    if not mentions:
        return None
    text, lead = reply.text, mentions[0]
    top = max(mention.weight for mention in mentions)
    heaviest = [mention for mention in mentions if mention.weight == top]
    if len({mention.meaning for mention in heaviest}) == 1:
        return heaviest[0]
    conclusions = list(phrases.CONCLUDES.finditer(text, lead.end, heaviest[-1].start))
    if conclusions:
        heaviest = [mention for mention in heaviest if mention.start >= conclusions[-1].end()]
    elif leads and lead.weight == top:
        if reply.joined(lead):
            return next((mention for mention in heaviest[1:] if is_introduced(text, mention.start)), lead)
        if _is_open(reply, lead) or phrases.EXPLAINS.match(text, lead.end):
            return lead
    if explanation := phrases.BECAUSE.search(text, heaviest[0].end, heaviest[-1].start):
        heaviest = [mention for mention in heaviest if mention.end <= explanation.start()]
    introduced = [mention for mention in heaviest if is_introduced(text, mention.start)]
    central = [mention for mention in heaviest if not phrases.CIRCUMSTANCE.search(before(text, mention.start))]
    for candidates in (heaviest, introduced, central):
        if len({mention.meaning for mention in candidates}) == 1:
            return candidates[0]
    return next((mention for mention in heaviest if reply.joined(mention)), None)


def _corrected(reply: Reply, mention: Mention) -> Mention:
    for sentence in reply.sentences:
        corrections = list(phrases.CORRECTS.finditer(reply.text, max(sentence.start, mention.end), sentence.end))
        later = sentence.after(corrections[-1].end()) if corrections else []
        if later and not _is_conditional(reply, later[0]):
            leads = phrases.NOTHING_BETWEEN.fullmatch(reply.text, corrections[-1].end(), later[0].start)
            if leads and closes(reply.text, later[0].end):
                mention = later[0]
    return mention


def _refuse_alternatives(reply: Reply, mention: Mention) -> None:
    if other := reply.joined(mention):
        raise _hedge(reply, mention, other)
    if _is_open(reply, mention):
        raise _NoCommitment(Ruling("wrong", f"the answer hedges: {_quote(reply, mention)} is only one possibility"))
    sentence = reply.sentence_at(mention.start)
    for other in sentence.mentions:
        if other.start > mention.start and _is_rival(reply, other, mention):
            if phrases.DOUBTS.search(reply.text, mention.end, sentence.end) or _is_offered(reply, other):
                raise _hedge(reply, mention, other)
            unexplained = not re.search(r"[a-z]{2}", reply.text[mention.end : other.start])
            if other.weight is Weight.LETTER and unexplained and closes(reply.text, other.end):
                raise _hedge(reply, mention, other)
        elif _is_rival(reply, other, mention) and phrases.OFFERS.search(reply.text, other.end, mention.start):
            raise _hedge(reply, other, mention)


def _refuse_second_thoughts(reply: Reply, mention: Mention) -> None:
    text, own = reply.text, reply.sentence_at(mention.start)
    if phrases.RETRACTS.search(text, mention.end) or any(
        other.start > mention.start and other.meaning == mention.meaning and phrases.CALLS_WRONG.match(text, other.end)
        for other in reply.rejected
    ):
        raise _undecided(f"the reply takes {_quote(reply, mention)} back")
    reaffirmed = max(other.start for other in reply.live if other.meaning == mention.meaning)
    for sentence in reply.sentences:
        if sentence.end < own.start - 2:
            continue
        if not (rivals := [other for other in sentence.mentions if _is_rival(reply, other, mention)]):
            continue
        span = (text, sentence.start, sentence.end)
        if sentence.start >= own.end:
            leads_to_it = phrases.CONCLUDES.search(text, sentence.start, rivals[-1].start)
            concludes = rivals[-1].start > reaffirmed and rivals[-1] is reply.live[-1] and leads_to_it
            offered = phrases.OTHERWISE.match(*span) or any(_is_offered(reply, rival) for rival in rivals)
            unsettled = phrases.DOUBTS.search(*span) or phrases.CORRECTS.search(*span) or offered or concludes
        else:  # "If costs are nominal, it is C. Otherwise it is D."
            unsettled = phrases.OTHERWISE.match(text, own.start)
        if unsettled:
            raise _undecided(f"the reply gives {_quote(reply, mention)} but also allows {_quote(reply, rivals[-1])}")


def _is_open(reply: Reply, mention: Mention) -> bool:
    """Whether it is a bound, or has an "or" beside it."""
    start, end = reply.extent(mention)
    return bool(phrases.OPEN_AFTER.match(reply.text, end) or phrases.OPEN_BEFORE.search(before(reply.text, start)))


def _is_offered(reply: Reply, mention: Mention) -> bool:
    return bool(phrases.OFFERED.search(before(reply.text, mention.start)))


def _is_rival(reply: Reply, other: Mention, mention: Mention) -> bool:
    """Whether it is put forward as another answer, and is not just a figure in the working."""
    if other.meaning == mention.meaning or other.weight is Weight.ASIDE:
        return False
    if other.is_named:
        return True
    text = reply.text
    offered = is_introduced(text, other.start) or _is_offered(reply, other)
    return other.weight >= mention.weight and bool(offered or phrases.ALSO_POSSIBLE.match(text, other.end))


def _is_conditional(reply: Reply, mention: Mention) -> bool:
    sentence = reply.sentence_at(mention.start)
    return bool(phrases.DOUBTS.search(reply.text, sentence.start, sentence.end) or _is_offered(reply, mention))


def _topic(text: str) -> set[str]:
    return {word[:5] for word in re.findall("[a-z]{4,}", text.lower())} - phrases.EMPTY_WORDS


def _quote(reply: Reply, mention: Mention) -> str:
    return repr(one_line(reply.text[mention.start : mention.end], 60))


def _hedge(reply: Reply, one: Mention, other: Mention) -> _NoCommitment:
    first, second = (_quote(reply, mention) for mention in sorted((one, other), key=lambda mention: mention.start))
    return _NoCommitment(Ruling("wrong", f"the answer hedges between {first} and {second}"))


def _undecided(reason: str) -> _NoCommitment:
    return _NoCommitment(Ruling("undecided", reason))
