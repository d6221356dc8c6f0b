"""Properties of the rules over all 466 real questions."""

import json
import random
import re
from datetime import datetime, timedelta
from decimal import Decimal

import openpyxl
import pytest

from pytest_dsbench import Bench, Outage
from pytest_dsbench.extend.rules import rule
from pytest_dsbench.extend.rules.options import split_options
from pytest_dsbench.extend.rules.text import plain
from pytest_dsbench.suites.analysis import errata
from pytest_dsbench.suites.analysis.challenges import indexed_tasks, read_questions
from pytest_dsbench.suites.analysis.inputs import given_files
from support import DATA

pytestmark = pytest.mark.shared

FRAMES = (
    "The answer is {}.",
    "**{}**",
    "Answer: {}",
    "I built a model of 12 periods.\nA first pass gave 3 errors, which I mended.\n\nFinal answer: {}",
    "<think>It may be B, or 7.</think>\n{}",
    "\\boxed{{{}}}",
)


@pytest.fixture(scope="module")
def questions():
    return list(read_questions(DATA / "data_analysis").values())


def spellings(question, others):
    """Right answers and wrong ones."""
    gold = question.gold
    if question.kind == "choice":
        options = split_options(plain(question.text()))[1]
        letter = gold.upper()
        right = [letter, letter.lower(), f"({letter})", f"Option {letter}"]
        wrong = [other for other in "ABCDEFGHI" if other != letter]
        if options:
            right += [options[letter], f"{letter}. {options[letter]}"]
            wrong += [value for other, value in options.items() if other != letter]
        return right, wrong
    if gold.startswith("{"):
        fields = json.loads(gold)
        names = ("# of words", "Xth word in list", "Highest Scoring Word", "Highest Score")
        values = list(fields.values())[1:]
        lines = ", ".join(f"{name}: {value}" for name, value in zip(names, values, strict=True))
        changed = [{**fields, k: v + 1 if isinstance(v, int) else v + "S"} for k, v in fields.items() if k != "Q"]
        return [repr(fields), gold.lower(), lines, ", ".join(map(str, values))], list(map(json.dumps, changed))
    if found := re.fullmatch(r"(OS \d, )?\$?(\d+(?:,\d{3})*(?:\.\d+)?)( k|m|%)?", gold):
        lead, number, unit = found[1] or "", Decimal(found[2].replace(",", "")), found[3] or ""
        step = Decimal(1).scaleb(number.as_tuple().exponent)
        full = number.scaleb({" k": 3, "m": 6, "%": -2, "": 0}[unit])
        right = [
            f"{number}{unit}",
            f"{number:,}{unit.strip()}",
            f"{number + step * Decimal('0.00')}{unit}",
            f"{full:,f}",
        ]
        wrong = [f"{near}{unit}" for near in (number + step, number - step, number * 10, -number, f"1{number}")]
        return [lead + text for text in right], [lead + text for text in wrong] + [f"OS 1, {number}{unit}"] * bool(lead)
    if re.fullmatch(r"\d+ \w+ \d+", gold):
        day = datetime.strptime(gold, "%d %b %Y")
        forms = ("%Y-%m-%d", "%B %d, %Y", "%d/%m/%Y", "%m/%d/%Y", "%d-%b-%y")
        near = [day + timedelta(days) for days in (-1, 1, 365)]
        return [day.strftime(form) for form in forms], [other.strftime(form) for other in near for form in forms[:2]]
    if gold == "2,3,4a":
        return ["2, 3, 4a", "2, 3 and 4a"], ["2,3,4b", "234", "2,4a", "1,2,3,4a"]
    calls = [f"={gold}()", f"the {gold} function"] * (question.challenge.label == "c42")
    siblings = [other.gold for other in others if other.challenge == question.challenge and other.gold != gold]
    return [gold.lower(), gold.upper(), gold.title(), *calls], [
        f"X{gold}",
        f"{gold}S",
        *siblings[:: len(siblings) // 6],
    ]


@pytest.mark.slow
def test_spellings_of_the_gold_answer_pass_and_near_misses_and_hedges_fail(questions):
    chance, mistakes = random.Random(466), []
    for question in questions:
        text = question.text()
        right, wrong = spellings(question, questions)
        trials = [(frame.format(question.gold), True) for frame in chance.sample(FRAMES, 2)]
        trials += [(chance.choice(("{}", *FRAMES)).format(answer), True) for answer in right]
        trials += [(chance.choice(("{}", *FRAMES)).format(answer), False) for answer in wrong]
        pair = chance.sample([question.gold, wrong[0]], 2)
        trials.append((chance.choice(("{}", *FRAMES)).format(" or ".join(pair)), False))
        for answer, passes in trials:
            if ((ruling := rule(question.gold, text, answer)).outcome == "right") != passes:
                mistakes.append(f"{question.id} {answer!r}: {ruling}")
    assert len(questions) == 466
    assert not mistakes, "\n".join(mistakes)


def test_the_options_of_every_question_are_found(questions):
    without = [
        question.id
        for question in questions
        if question.kind == "choice" and question.gold.upper() not in split_options(plain(question.text()))[1]
    ]
    assert without == ["c20-q37"]  # Its gold answer belongs to question 35.


NOTE = "\n\nNote: if the end date were exclusive, the answer would be {}."


@pytest.mark.parametrize(
    ("name", "answer", "passes"),
    [
        ("c01-q06", "Final answer: D" + NOTE.format("E (76)"), True),
        ("c01-q06", "Final answer: E" + NOTE.format("D (75)"), False),
        ("c01-q06", "Final answer: D\nThis assumes both dates are inclusive; otherwise it would be E.", True),
        ("c01-q06", "March adds \\boxed{12}.\n**Answer: D**", True),
        ("c04-q49", "Final answer: Cost 4 is never paid.", False),
        ("c04-q49", "I could not compute how often Cost 4 is paid.", False),
        ("c29-q01", "Final answer: 4,829.07 million units", True),
        ("c34-q01", "B. 612", True),
        ("c09-q01", "Final answer: 7 words; the 1st word is ALIBI; the highest scoring word is BIALY with 21 points", True),
        ("c17-q31", "$257,609", True),
    ],
)  # fmt: skip
def test_replies_to_real_questions(questions, name, answer, passes):
    question = next(question for question in questions if question.id == name)
    assert (rule(question.gold, question.text(), answer).outcome == "right") == passes


def test_a_caveat_about_another_option_changes_no_verdict(questions):
    chance = random.Random(16)
    for question in (question for question in questions if question.kind == "choice" and not question.broken):
        options = split_options(plain(text := question.text()))[1]
        pair = chance.sample(
            [question.gold.upper(), chance.choice(sorted(options.keys() - {question.gold.upper()}))], 2
        )
        reply = f"Final answer: {pair[0]}" + NOTE.format(f"{pair[1]} ({options[pair[1]]})")
        expected = "right" if pair[0] == question.gold.upper() else "wrong"
        assert rule(question.gold, text, reply).outcome == expected, f"{question.id}: {reply}"


def test_the_errata_fit_the_data(questions):
    restored = {question.id: question for question in questions if question.text() != question.stored_text()}
    assert restored.keys() == errata.CUT_SHORT.keys()
    assert errata.restored("c17-q31", "Another text") == "Another text"
    for name, question in restored.items():
        values = list(split_options(plain(question.text()))[1].values())
        if question.kind == "choice" and errata.CUT_SHORT[name]["append"].isdigit():
            *_, first, second, last = (int(re.sub(r"\D", "", value)) for value in values)
            assert last - second == second - first, name
    files = {q.challenge.label: given_files(q.challenge) for q in questions if q.challenge.label in ("c29", "c35")}
    assert [path.name for path in files["c35"]] == ["MO13-Hard-Times-Assumptions.xlsx", "image.jpg"]
    assert not any(
        cell.data_type == "f" for sheet in openpyxl.load_workbook(*files["c29"]) for row in sheet for cell in row
    )


def test_the_index_lists_the_same_tasks_as_the_data(questions):
    assert indexed_tasks() == [question.task for question in questions]


@pytest.mark.parametrize("data", [DATA, ""])
def test_the_verified_edition_leaves_out_the_broken_questions(data):
    with Bench(data=data, edition="verified") as bench:
        sound = [task for task in indexed_tasks() if task.id not in errata.BROKEN]
        assert len(sound) == 450
        assert bench.tasks("analysis") == sound
        for name in ("c32-q05", "analysis/c32-q05"):
            with pytest.raises(Outage, match=f"verified edition leaves out {name}: needs a Contracts sheet"):
                bench.score(name, "B")


def test_only_the_benchmark_s_questions_have_editions():
    for data, added in ((DATA, {"edition": errata.VERIFIED_EDITION}), ("starter", {})):
        official, verified = (Bench(data=data, edition=name).suites["analysis"] for name in ("official", "verified"))
        assert "edition" not in official.identity()
        assert verified.identity() == {**official.identity(), **added}


def test_an_official_failure_on_a_broken_question_names_the_fault():
    with Bench(data=DATA) as bench:
        right, wrong, sound = bench.score("c32-q05", "B"), bench.score("c32-q05", "C"), bench.score("c32-q01", "C")
    assert (right.reward, wrong.reward, sound.reward) == (1, 0, 0)
    assert wrong.details["known_fault"] == errata.BROKEN["c32-q05"]
    assert wrong.message.endswith("known fault)")
    assert "known_fault" not in {**right.details, **sound.details}


def test_pytest_says_why_a_question_is_gone_and_replays_the_others(project):
    answers = project.write_lines("answers.jsonl", [{"task": name, "answer": "B"} for name in ("c32-q01", "c32-q05")])
    options = f"--agent=replay:{answers}", "--dsbench-edition=verified"
    assert project.pytest(*options, "-k", "c32-q01 or c32-q05", data=DATA).statuses == {"c32-q01": "passed"}
    run = project.pytest(*options, "dsbench/analysis::test_task[c32-q05]", data=DATA)
    assert run.code == pytest.ExitCode.USAGE_ERROR
    assert "The verified edition leaves out c32-q05: needs a Contracts sheet" in run.output
