"""Answers with several parts, all of which must be right: compounds such as "OS 4, 17236 k", and dictionaries."""

import re
from collections.abc import Iterator, Mapping, Sequence

from pytest_dsbench.extend.rules import phrases
from pytest_dsbench.extend.rules.caveats import without_caveats
from pytest_dsbench.extend.rules.final import rule_on
from pytest_dsbench.extend.rules.keys import Numbers
from pytest_dsbench.extend.rules.mentions import Key, Ruling, Weight, before, word_before
from pytest_dsbench.extend.rules.values import Number

_HEDGE = Ruling("wrong", "the answer hedges in one of its parts")
_WORD_COUNT = r"(?im)(?:\b(?:are|found) |^|(?<=[:;,] ))(\d+) (?:valid |possible )?words\b"
_SCORE = r"(?i),? (?:(?:with a score of|scoring) (\d+)|(?:with |worth |at |for |\()(\d+) (?:points|pts)\b\)?)"
_NUMBER_OF_THE_QUESTION = "q"
# Challenge 9's questions name these fields differently from its gold answers.
_SYNONYMS = {
    "#": r"(?:#|number|num|no\.?|count|total)",
    "of": "(?:of)?",
    "words": r"(?:(?:valid|possible)[ _])?words(?:[ _]found)?",
    "xth": r"(?:x[ -]?th|\d+ ?(?:st|nd|rd|th)|first|second|third)",
    "highest": r"(?:highest|best|top|max(?:imum)?)(?:[ _-]?scoring)?",
    "word": r"word(?:[ _]in[ _](?:the[ _])?list)?",
}


def rule_on_parts(parts: Sequence[tuple[str, Number]], question: str, text: str) -> Ruling:
    """``parts`` are numbers, each with the label that the gold answer gives it, if any."""
    finder, text = Numbers(question), without_caveats(text)
    asked = set(re.findall(r"(?<!operating )scenario (\d+)", " ".join(question.lower().split())))
    for passage in _final_passages(text):
        found: list[Number] = []
        passage = re.sub(r"\(\d+ to \d+\)|\b\d+ (?:st|nd|rd|th)\b", "", passage)
        passage = re.sub(r"\b([A-Za-z]{2,4})[#-]?(?=\d{1,2}\b)", r"\1 ", passage)
        for number, weight in finder.find(passage):
            names_part = any(label and _is_labelled(passage, number, label) for label, _ in parts)
            is_new_scenario = word_before(passage, number.start) == "scenario" and str(number.digits) not in asked
            counts = weight > Weight.ASIDE or names_part or is_new_scenario
            rejected = phrases.NEGATES.search(before(passage, number.start))
            if counts and phrases.OPEN_BEFORE.search(before(passage, number.start)):
                return _HEDGE
            if counts and not rejected and not any(number.gives(other) for other in found):
                found.append(number)
        if len(found) > len(parts) and (phrases.DOUBTS.search(passage) or " or " in passage):
            return _HEDGE
        if len(found) == len(parts):
            for place, (label, _) in enumerate(parts):  # A part that is named may come out of turn.
                if label and (named := [number for number in found if _is_labelled(passage, number, label)]):
                    found.remove(named[0])
                    found.insert(place, named[0])
            pairs = zip(found, parts, strict=True)
            wrong = [
                n for n, (number, (label, gold)) in enumerate(pairs, 1) if not number.gives(gold, exact=bool(label))
            ]
            if wrong:
                return Ruling("wrong", f"part {wrong[0]} of {len(parts)} is wrong")
            return _unless_doubted(text[text.rfind(passage[:10]) :], f"all {len(parts)} parts are right")
    if len(text.split()) <= 3:
        return Ruling("wrong", f"the answer does not have {len(parts)} parts")
    return Ruling("undecided", f"the rules cannot find the {len(parts)} parts of the final answer")


def rule_on_fields(fields: Mapping[str, Key], text: str) -> Ruling:
    keys = {name: key for name, key in fields.items() if name.lower() != _NUMBER_OF_THE_QUESTION} or fields
    text = without_caveats(text)
    for passage in _final_passages(_untabled(text)):
        given = _labelled(list(keys), passage) or _positional(list(keys), passage, len(fields) - len(keys))
        if not given:
            continue
        rulings = {name: [rule_on(keys[name], value) for value in values] for name, values in given.items()}
        for name, own in rulings.items():
            if all(ruling.outcome == "wrong" for ruling in own):
                return Ruling("wrong", f"in {name!r}, {own[-1].reason}")
        for name, own in rulings.items():
            if any(ruling.outcome != "right" for ruling in own):
                return Ruling("undecided", f"the rules find no single value for {name!r}")
        return _unless_doubted(text[text.rfind(passage[:10]) :], f"all {len(keys)} fields are right")
    if len(text.split()) < len(keys) or re.fullmatch(r"\{[^{}]*\}", text):
        return Ruling("wrong", f"the answer does not have the fields {', '.join(keys)}")
    return Ruling("undecided", f"the rules cannot find all of the fields {', '.join(keys)}")


def _unless_doubted(ending: str, reason: str) -> Ruling:
    if re.search(r"(?i)\b(?:or|alternatively|otherwise|either|could also|might also)\b", ending):
        return Ruling("undecided", "the reply goes on to allow another answer")
    if phrases.RETRACTS.search(ending) or phrases.DISOWNS_ANYWHERE.search(ending) or re.match(r"(?i)not\b", ending):
        return Ruling("undecided", "the reply does not commit to an answer")
    return Ruling("right", reason)


def _final_passages(text: str) -> Iterator[str]:
    """Where the final answer may be, likeliest first."""
    paragraphs = text.split("\n\n")
    cues = [cue for cue in phrases.ANNOUNCES.finditer(text) if cue["link"]]
    cues = [cue for cue in cues if not phrases.DISOWNS.search(before(text, cue.start()))]
    if cues:
        rest = text[cues[-1].end() :].lstrip(": \n")
        if len(cues) > 1 and not cues[-1]["final"] and not phrases.SECOND_THOUGHT.search(text):
            yield text[cues[0].end() :]
            return
        yield from (rest, rest.partition("\n\n")[0], re.split(r"\n|\. | because | since ", rest)[0])
        return
    yield text
    yield paragraphs[-1]
    last = re.split(r"\n|\. ", text)[-1]
    if conclusions := list(phrases.CONCLUDES.finditer(last)):
        yield last[conclusions[-1].end() :]


def _is_labelled(text: str, number: Number, label: str) -> bool:
    """The label may be spelled out, as "Operating Scenario" is for "OS"."""
    spelled = " ".join(rf"{re.escape(letter)}[a-z]+" for letter in label)
    return bool(re.search(rf"(?i)\b(?:{label}|{spelled})(?: is)?[ :=#\"]*\Z", before(text, number.start)))


def _labelled(names: Sequence[str], text: str) -> dict[str, list[str]] | None:
    """Each field's values, if every field has one."""
    labels = [r"[ _-]?".join(_SYNONYMS.get(word, re.escape(word)) for word in name.lower().split()) for name in names]
    labels = [
        f"{label}|word[ _]?count" if name == "# of words" else label for name, label in zip(names, labels, strict=True)
    ]
    longest_first = sorted(range(len(names)), key=lambda place: -len(names[place]))
    either = "|".join(f"(?P<f{place}>{labels[place]})" for place in longest_first)
    link = r"""(?: ?\([^()\n]{0,30}\))?["']?(?: ?(?:[:=|]|- |\bis\b|\bwas\b)|(?= [\dA-Z]))"""
    if "# of words" in names:
        text = re.sub(_WORD_COUNT, r"; # of words: \1.", text)
        text = re.sub(_SCORE, r"; Highest Score: \1\2", text)
    found = list(re.finditer(rf"(?<![a-z])(?i:{either})(?![a-z]){link}", text))
    given: dict[str, list[str]] = {}
    for match, end in zip(found, [*(match.start() for match in found[1:]), len(text)], strict=False):
        value = re.split(r"\n|\. |[,;] ?[\"']?(?:and )?(?:[Tt]he )?$|\}", text[match.end() : end].lstrip(" \n|"))[0]
        if value := value.strip(" |\"',"):
            given.setdefault(names[int(str(match.lastgroup)[1:])], []).append(value)
    return given if len(given) == len(names) else None


def _positional(names: Sequence[str], text: str, optional: int) -> dict[str, list[str]] | None:
    values = re.split(r"""["']?(?: ?[,;|/\n] ?| )["']?""", text.strip("[]().\"'| \n"))
    values = values[optional:] if len(values) == len(names) + optional else values
    if len(values) != len(names) or not all(re.fullmatch(r"[\w.$%-]+", value) for value in values):
        return None
    return {name: [value] for name, value in zip(names, values, strict=True)}


def _untabled(text: str) -> str:
    """Turns a Markdown table with one row under its headings into lines of "heading: value"."""

    def lines(table: re.Match[str]) -> str:
        headings, values = (row.strip("| ").split("|") for row in table.groups())
        return "\n".join(
            f"{heading.strip()}: {value.strip()}" for heading, value in zip(headings, values, strict=False)
        )

    return re.sub(r"(?m)^(\|.*)\n\|[-:| ]+\n(\|.*)$(?!\n\|)", lines, text)
