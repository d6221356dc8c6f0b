"""Reads the prose between blocks of code: whether a later block corrects an earlier one, or only shows it at work."""

import re


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_CODE = r"(?:solution|code|version|answer|attempt|approach|snippet|block|implementation|function|line|one)"
_EARLIER = (
    rf"(?:that|this|it|the above|(?:that|this|my|the)(?: (?:above|previous|first|last|earlier))? {_CODE}(?: above)?)"
)
_FAULTY = (
    r"(?:(?:'s| is| was| looks| seems)(?: \w+ly| still| also)? (?:wrong|incorrect|buggy|broken|flawed|a mistake)"
    r"|(?:'s not| is not| isn't| was not| wasn't)(?: quite)? (?:right|correct|what)"
    r"| (?:does not|doesn't|will not|won't|would not|wouldn't|did not|didn't)(?: quite)? work"
    r"| (?:has|had|contains) an? (?:\w+ )?(?:bug|mistake|error|typo)"
    r"| (?:would |will )?fails?(?! (?:for|on|with|when)\b)"
    r"| (?:gives|returns|produces) (?:the |an? )?(?:wrong|incorrect)"
    r"| (?:raises|throws) an? \w*(?:error|exception)| was a typo)"
)
_ANNOUNCES = _any(
    r"(?<!gives the )(?<!returns the )(?<!prints the )(?<!yields the )(?<!produces the )(?<!get the )"
    rf"\b(?:corrected|fixed|revised|updated|amended|correct|right|working|final) (?:\w+ )?{_CODE}"
    r"\b(?: (?:is|would be|should be|follows|below)\b|[^\w\n]*$)",
    rf"\b(?:here is|here's|below is) (?:the|a|an|my) (?:corrected|fixed|revised|updated|amended|correct) "
    rf"(?:\w+ )?{_CODE}",
    r"^\W*(?:correction|corrected|fix|fixed|revised|edit|instead|take two)\W*?(?::|$)",
    r"\b(?:here is|here's) (?:the|a|my) (?:fix|correction)\b|\bthe (?:fix|(?:correct|right) way) is\b",
    r"\b(?:let me|let's|I'll|I will|I need to|to) (?:fix|correct|redo|rewrite|revise) (?:that|this|it|my\w*|the bug)\b",
    rf"^\W*the (?:corrected|fixed|revised) {_CODE}\b.*:$|^\W*rewriting\b",
    r"\b(?:let me|let's) (?:try again|start over|reconsider)\b",
    r"\b(?:use|try|do) (?:this|the following)(?: \w+)? instead\b|^\W*instead,? (?:use|try|do)\b",
    r"\b(?:replace|change) (?:it|that|this|(?:that|this|the \w+) line) (?:with|to|by)\W*$",
    rf"\b(?:{_EARLIER}) should (?:be|read|have been)\W*$",
)
_RETRACTS = _any(
    r"^\W*(?:(?:but|oh|no|ah|hmm+),? )*(?:wait|actually|oops|whoops|sorry|hold on)\s?[,.!:\u2026\u2013\u2014-]",
    r"^\W*(?:oops|whoops|(?:wait|actually|no,) (?:I|that|we)\b|no[.!])",
    r"\b(?:my (?:mistake|bad|apologies)|scratch that|on (?:second thoughts?|reflection)|I apologi[sz]e)\b",
    r"\bI(?: just)? (?:made (?:an? \w+ |an? )(?:mistake|error|typo)|was wrong|mis(?:read|understood)|forgot|missed|"
    r"overlooked|meant)\b",
    r"\bthere(?:'s| is| was) an? (?:\w+ )?(?:bug|mistake|error|typo) in (?:my|that|the (?:\w+ )?above)\b",
    rf"\b(?:ignore|disregard) {_EARLIER}\W*?(?:[,.;:]|$)",
)
_CALLS_FAULTY = _any(rf"\b{_EARLIER}{_FAULTY}\b")
_SUPPOSES = _any(
    r"\b(?:(?<!even )if|unless|in case|should you|alternative\w*|optional\w*|equivalent\w*)\b",
    r"\byou (?:can|could|may|might) also\b|\balso works\b|^\W*to get\b",
    r"\b(?:older|newer|other) (?:\w+ )?versions?\b|^\W*or\b",
)
_SHOWS = _any(
    r"\b(?:for (?:example|instance|comparison|reference)|(?:an|usage|quick|full|small) example)\b",
    r"\b(?:example usage|demo\w*)\b",
    r"\b(?:to|can|let me|let's) (?:\w+ly )?(?:test|check|verify|confirm|see|call|run|try it|use (?:it|the \w+ \w+))\b",
    r"^\W*(?:examples?|expected|usage|tests?|testing|checking|running|avoid|do not|don't)\b",
    r"\b(?:sample|test|dummy) data\b",
    r"\b(?:output|prints?|gives|returns|yields|shows|get|(?:result|output) (?:is|(?:will|would|should) be))\W*$",
    r"\b(?:(?:output|result) of|common mistake|pitfall|your (?:original )?(?:code|attempt) was)\b",
)
_AMENDS = _any(r"\b(?:first|last|second|this|that|the) line\b|\b(?:add|append) (?:this|the following|it|these)\b")
_MOST_PROSE = 4000


def corrects(prose: str) -> bool:
    """Whether these words take back the code before them, or announce its replacement."""
    for sentence in _sentences(prose):
        retraction = _RETRACTS.search(sentence)
        if retraction and not _SUPPOSES.search(sentence[: retraction.start()]):
            return True
        is_faulted = _CALLS_FAULTY.search(sentence) and not _looks_ahead(sentence)
        if (is_faulted or _ANNOUNCES.search(sentence)) and not _SUPPOSES.search(sentence):
            return True
    return False


def leads_to_an_aside(prose: str) -> bool:
    """Whether the block after these words is a trial, an output, an alternative or a warning."""
    last = "".join(_sentences(prose)[-1:])
    # In "I forgot to check the sign, so here is the fix:" only the end is about the block.
    if announcement := _ANNOUNCES.search(last):
        clause = re.split(r"[,;]", last[: announcement.start()])[-1] + last[announcement.start() :]
        return bool(_SUPPOSES.search(last[: announcement.start()]) or _SHOWS.search(clause))
    return bool(_SUPPOSES.search(last) or _SHOWS.search(last))


def amends(prose: str) -> bool:
    """Whether the block after these words has only the lines to change or to add."""
    return bool(_AMENDS.search("".join(_sentences(prose)[-1:])))


def _looks_ahead(sentence: str) -> bool:
    """True of "This does not work:", which is about the code that follows."""
    return sentence.endswith(":") and not re.search(r"(?i)\b(?:that(?! this)|above|my|so|instead)\b", sentence)


def _sentences(prose: str) -> list[str]:
    """Without emphasis, and without code in backticks, whose ``if`` supposes nothing."""
    words = re.sub(r"`[^`\n]*`", "it", prose[-_MOST_PROSE:]).replace("\u2019", "'").replace("*", "")
    return [sentence.strip() for sentence in re.split(r"(?<=[.!?])\s|\n", words) if sentence.strip()]
