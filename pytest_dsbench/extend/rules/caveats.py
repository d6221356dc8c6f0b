"""Finds the caveats that follow an explicit answer. They are not read, so they cannot change its verdict.

After "Final answer:" or "Answer:", all is a caveat that does not correct the answer or give another one outright.
After "the answer is", a sentence that names another answer is a caveat only if it says what would have been.
"""

import re

from pytest_dsbench.extend.rules import phrases
from pytest_dsbench.extend.rules.mentions import Mention, Weight, before, opens
from pytest_dsbench.extend.rules.reply import Reply, Sentence

_MAX_ANNOUNCEMENTS = 20


def caveats_start(reply: Reply) -> int | None:
    """Where the reply's closing caveats start, if it has any."""
    text = reply.text
    for cue in _announcements(text)[-_MAX_ANNOUNCEMENTS:] if reply.live else ():
        sentence = reply.sentence_at(cue.end())
        mentions = sentence.after(cue.end())
        if not mentions or _is_supposed(text, reply.sentence_at(cue.start()), cue.start()):
            continue
        answer, is_final = mentions[0], _is_final(text, cue)
        if not is_final and not phrases.NOTHING_BETWEEN.fullmatch(text, cue.end(), answer.start):
            continue
        later = [other for other in reply.sentences if other.start >= sentence.end]
        if phrases.RETRACTS.search(text, answer.end) or any(_calls_wrong(text, m, answer) for m in reply.rejected):
            continue
        if not any(_reopens(reply, other, answer, is_final=is_final) for other in later):
            end = _clause_start(text, reply.extent(answer)[1], sentence.end) if is_final else sentence.end
            return end if end < len(text) else None
    return None


def without_caveats(text: str) -> str:
    """For an answer of several parts, which may take several lines: up to the first sentence that supposes."""
    for cue in _announcements(text)[-_MAX_ANNOUNCEMENTS:]:
        first, *later = re.split(r"(?<=\n)|(?<=\. )", text[cue.end() :].lstrip(": \n"))
        if phrases.SUPPOSES.search(cue[0] + first) or phrases.RETRACTS.search(text) or any(map(_overrules, later)):
            continue
        signs = (phrases.COUNTERFACTUAL, *([phrases.SUPPOSES, phrases.DOUBTS] if _is_final(text, cue) else []))
        for place, sentence in enumerate(later):
            if any(sign.search(sentence) for sign in signs) and not any(map(_announces_outright, later)):
                return text[: -sum(map(len, later[place:]))].rstrip()
    return text


def _announcements(text: str) -> list[re.Match[str]]:
    cues = (cue for cue in phrases.ANNOUNCES.finditer(text) if cue["link"])
    return [cue for cue in cues if not phrases.DISOWNS.search(before(text, cue.start()))]


def _is_final(text: str, cue: re.Match[str]) -> bool:
    is_label = phrases.LABELS_THE_ANSWER.match(text, cue.start()) and opens(text, cue.start())
    return bool(cue["final"] or is_label)


def _is_supposed(text: str, sentence: Sentence, place: int) -> bool:
    return bool(re.search(r"(?i)\b(?:if|unless|otherwise)\b", text[sentence.start : place]))


def _calls_wrong(text: str, other: Mention, answer: Mention) -> bool:
    is_same = other.start > answer.start and other.meaning == answer.meaning
    return is_same and bool(phrases.CALLS_WRONG.match(text, other.end))


def _overrules(sentence: str) -> bool:
    """Whether it corrects the answer, adds an alternative to it, or is a final answer itself."""
    sentence = sentence.strip(" \n(")
    if re.match(r"(?i)or\b", sentence) or phrases.CORRECTS.match(sentence):
        return True
    if phrases.SUPPOSES.search(sentence):
        return False
    announces = any(_is_final(sentence, cue) for cue in _announcements(sentence))
    return announces or bool(phrases.CORRECTS.search(sentence) or phrases.CHANGES_MIND.search(sentence))


def _announces_outright(sentence: str) -> bool:
    """ "The answer is E", but not "The answer could be E"."""
    announces = _announcements(sentence) or re.search(r"(?i)\b(?:is|are) (?:the )?(?:correct|right)\b", sentence)
    return bool(announces and not phrases.DOUBTS.search(sentence) and not phrases.SUPPOSES.search(sentence))


def _reopens(reply: Reply, sentence: Sentence, answer: Mention, *, is_final: bool) -> bool:
    """Whether a later sentence is more than a caveat."""
    words = reply.text[sentence.start : sentence.end]
    rivals = [m for m in sentence.mentions if m.meaning != answer.meaning and m.weight > Weight.ASIDE]
    if _overrules(words):
        return True
    if rivals and not is_final and not phrases.COUNTERFACTUAL.search(words):
        return True
    if phrases.SUPPOSES.search(words):
        return False
    if rivals and reply.is_bare(sentence):
        return True
    return _announces_outright(words) and bool(rivals or phrases.NOTHING_FITS.search(words))


def _clause_start(text: str, start: int, end: int) -> int:
    """In "D, though E would fit if the day were excluded", the caveat starts in the answer's own sentence."""
    clause = phrases.CAVEAT_CLAUSE.match(text, start, end)
    rest = text[clause.end() : end] if clause else ""
    if clause and phrases.WOULD.search(rest) and not re.search(r"\bor\b", rest) and not phrases.CORRECTS.search(rest):
        return clause.end()
    return end
