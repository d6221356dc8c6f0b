"""The English that tells an answer from working, a rejection and a hedge."""

import re

from pytest_dsbench.extend.rules.mentions import FILLER


def _any(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_IS = r"(?:is|are|was|(?:would|should|must|will|might|may|could|has to|seems to|appears to) be|remains|becomes)\b"
_MAYBE = r"(?:maybe|perhaps|possibly|probably|potentially|alternatively|else|even|rather)"
_BOUND = r"(?:above|below|over|under|before|after|up to)"
_BECOMES = r"(?:came|(?:come|amount|round|sum|equal|equate|correspond|lead|rise|fall|grow)(?:s|e?d|ing)?)"
_WRONG = (
    r"(?:incorrect|wrong|false|not (?:correct|right|it|the (?:\w+ )?answer)|a (?:trap|distractor)|ruled out|eliminated)"
)

# Before an answer.
ANNOUNCES = _any(
    r"\b(?:(?P<final>final (?:answer|result|choice|response))|final_answer|answers?|ans|"
    r"(?:correct|right|best|closest|nearest|matching|selected|chosen) (?:option|choice|one|letter|match|value)|"
    r"my (?:\w+ )?(?:guess|choice|pick|selection)|"
    r"(?:I|we)(?: would| will|'d|'ll|'m| am)? (?:choose|pick|select|go(?:ing)? with|say|guess)|"
    r"(?:corresponds? to|corresponding to|matches|matching|closest to|which is|that is|that's)(?= (?:option|choice)))\b"
    rf"""(?P<link>(?: (?:to|for|from|among|of|here)\b[^.:\n]{{0,80}}?)?,? {_IS}|["']? ?(?:[:=\n]|- ))?"""
)
NOTHING_BETWEEN = _any(rf"(?:[,.-]|\b(?:it's|it|is|be|should|must|I think|I believe)\b|{FILLER[:-1]})*+")
CONCLUDES = _any(
    r"\b(?:therefore|thus|hence|so|consequently|in (?:conclusion|summary|total)|overall|finally|giving|leaving|"
    r"leaves)\b",
    "=>",
)
DISOWNS = _any(
    r"(?:\bnot|n't|\bnever) (?:think|believe|say|sure|know|true|certain|tell|mean)\b[^.,;:\n]{0,30}\Z",
    r"\b(?:doubt|whether|unlikely that|tempting|(?:might|may|could) (?:think|say|assume))\b[^.,;:\n]{0,30}\Z",
    r"\b(?:wrong|incorrect|naive|initial|previous|earlier|alternative|example|sample|another) \Z",
)
NEGATES = _any(
    r"(?:\b(?:not|never|neither|nor|cannot|rather than|instead of|unlike|except|excluding|anything but|other than|"
    r"as opposed to|rul(?:e|es|ed|ing) out|eliminat(?:e|es|ed|ing)|reject(?:s|ed)?|confused with)|n't)"
    r"""(?:[ ("'=]|\b(?:be|by|the|an?|options?|choices?|answer|equal|to|exactly|use|choose|pick|select)\b)+\Z"""
)
OPEN_BEFORE = _any(
    r"(?:\b(?:or|either|between|at least|at most|(?:more|less|greater|higher|lower|fewer|later|earlier) than|"
    rf"half of|twice|(?:is|be) (?:just )?{_BOUND})|(?:\A|: ){_BOUND}|(?<![=-])[<>]=?|[≤≥≠±]|!=|plus or minus)"
    rf"""(?:[ ("']|\b(?:{_MAYBE}|option)\b)*\Z"""
)
CIRCUMSTANCE = _any(r"\b(?:over|in|across|during|after|among|within|out of|on|all|[a-z]+ing) (?:the |all )?\Z")
OFFERED = _any(rf"\b(?:or|otherwise|also|{_MAYBE}),?(?: option)? ?\(?\Z")

# After an answer.
ENDORSES = _any(
    rf"""[)"']* {_IS} (?:\w+ly )?(?:the |my |our )?(?:correct|right|best|closest|(?:final )?answer)\b(?! only| if)""",
    r"""[)"']* ?(?:[-:(] ?)?(?:[✓✔✅]|correct\b(?! [a-z]))""",
)
CALLS_WRONG = _any(rf"""[)"']* {_IS} (?:\w+ly |also )?{_WRONG}""")
DISMISSES = _any(
    rf"""[)"']* (?:{_IS} (?:\w+ly |also |all |both )?(?:{_WRONG}|not|too|out|impossible|unlikely)\b|"""
    r"(?:is|are|was|does|do|can|would)n?'t\b|(?:cannot|does not|would not|can be (?:ruled out|eliminated))\b)",
    rf"""[)"']* ?[-:(?] ?(?:no\b(?! \w)|too \w+|{_WRONG})""",
    r"""[)"']* ?[✗✘❌]""",
    r"""[)"']* (?:would be (?:right|correct) (?:only )?if|if (?:\w+ ){1,4}(?:were|had))\b""",
)
EXPLAINS = _any(
    r"""(?: [a-z]+\b)?[ )"']*(?:[,;:(-]|(?:because|since|as|which|with|given|for|in|from|after|based|at|on|per|"""
    r"""over|by|out of)\b)"""
)
BECAUSE = _any(
    r"\b(?:because|since|given|which|whereas|while|compared|ahead of|followed by|versus|by [a-z]+ing)\b", r" \("
)
ONLY_A_UNIT = _any(r"""(?: [a-z/]{1,12})?[\s.!)\]}"']*""")
OPEN_AFTER = _any(
    r"""(?: [a-z]+\b)?[ )"',(]*(?:or\b(?! (?:so|about|approximately|roughly|in|as|equivalently|simply|just|the)\b)|"""
    r"and/or|±|plus or minus|give or take)",
    r" ?[*+] ?\(?\d|\+(?!\S)| (?:x|times|plus|minus|mod|(?:divided|multiplied) by) \d",
)
ALSO_POSSIBLE = _any(r"""[)"']* (?:is also|could|might|may|if|otherwise)\b""")
RETRACTS = _any(
    r"\b(?:that|this|which|it)(?:'s| is| was) (?:wrong|not right|not correct)[.!]?\s*\Z",
    r"\b(?:scratch that|just kidding|I take (?:that|it) back|never mind)\W*\Z",
)

# Between two answers.
LISTS = _any(r"""[)"']*(?:,? (?:or|nor|and) |, ?)(?:option )?[("']*""")
JOINS = _any(
    rf"""(?: (?!{_BECOMES} to )[a-z]{{3,12}}(?= or | to ))?[\s,;.?|&()\[\]"'=]*"""
    rf"(?:(?P<alternative>(?:and/or|or|{_MAYBE})\b|/|(?<=\S)-)|(?:and|to|through|also|then|vs)\b|[-+])?"
    rf"""(?:[\s,()"'=]|\b(?:{_MAYBE}|also|option|choice|the|it|is|could|might|be)\b(?<!\nit)(?<!\. it))*"""
)
EQUATES = _any(r" is (?:the )?| ?= ?")
OFFERS = _any(rf"\b(?:or|otherwise|else|alternatively|also|{_MAYBE}(?<!probably))\b")
SECOND_THOUGHT = _any(
    r"\b(?:wait|actually|correction|sorry|mistake|oops|hmm|on (?:second thoughts?|reflection)|scratch that|I meant?|"
    r"re-?(?:check|calculat|comput|consider|read|examin|vis)\w*|double-check\w*|(?:was|is|'s) (?:wrong|"
    r"not right)|forgot)\b"
)
CORRECTS = _any(
    r"\b(?:wait|actually|correction|sorry|oops|on (?:second thoughts?|reflection)|scratch that|I meant?|"
    r"make that|just kidding)\b(?:,? no\b)?",
    r"\bno,",
)

# After an explicit answer.
LABELS_THE_ANSWER = _any(r"(?:(?:the|my|correct) )*answer ?[:=\n]")
CAVEAT_CLAUSE = _any(
    r"""(?: [a-z]+\b)?[)"']*(?= ?[,;(-] ?(?:but|though|although|however|note|assuming|otherwise|if|this|it)\b)"""
)
SUPPOSES = _any(r"\b(?:if|unless|otherwise|(?<!\bI )would|would have|assum\w+|depend\w*)\b")
COUNTERFACTUAL = _any(r"\b(?:(?<!\bI )would|would have|were|assum\w+|caveat|note)\b")
WOULD = _any(r"\bwould\b")
CHANGES_MIND = _any(
    r"\b(?:I(?: now| would|'d)? prefer|(?:looks|seems|is) better|(?:change|switch|revis)\w* (?:my \w+ |it )?to|"
    r"(?:revised|updated|corrected|alternative|second) answer ?:|I was wrong|my mistake)"
)

# Anywhere in a sentence.
DOUBTS = _any(
    r"\b(?:maybe|perhaps|possibly|possible|plausible|could|might|may(?! \d)|either|if|otherwise|alternativ\w+|"
    r"depend\w*|unless|equally|second (?:choice|guess)|backup|fallback|runner-up|failing that|prefer|hmm|"
    r"(?:looks|seems|is) better|(?:change|switch)\w* (?:my \w+ )?to|also (?:correct|right|valid|acceptable|"
    r"works?|fits?))\b"
)
OTHERWISE = _any(r"(?:otherwise|or|else|alternatively|if|but if)\b")
GIVES_UP = _any(
    r"(?:\b(?:cannot|could not|unable to|impossible to|not possible to|not able to)|n't) (?:be )?(?:determin|answer|"
    r"calculat|comput|tell|say|decid|solv|know|open|access)",
    r"\b(?:do not know|no idea|no answer|not sure (?:which|what)|(?:not enough|insufficient) (?:information|data))\b",
)
NOTHING_FITS = _any(r"\b(?:none|unknown|unclear|undetermined|missing|cannot|not (?:listed|among|known|available))\b")
DISOWNS_ANYWHERE = _any(r"(?:\bnot|n't) (?:think|believe)\b", r"\b(?:doubt|whether|tempting|for example only)\b")
EMPTY_WORDS = frozenset({"what", "which", "that", "this", "with", "from", "your", "answe", "quest", "marks", "there"})
