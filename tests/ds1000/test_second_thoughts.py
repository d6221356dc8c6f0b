"""Replies that correct themselves, and solutions under a ``__main__`` guard. The cases are model-written."""

import ast
import random
import textwrap

import pytest

from pytest_dsbench import Bench
from pytest_dsbench.store.data import STARTER
from pytest_dsbench.suites.ds1000.extract import robust
from pytest_dsbench.suites.ds1000.problems import read_problems

PROBLEMS = read_problems(STARTER / "ds1000/ds1000.jsonl")
TOTALS, BODY, PLOT = PROBLEMS["pandas-000"], PROBLEMS["pandas-003"], PROBLEMS["matplotlib-012"]
RIGHT, WRONG = "result = df.groupby('branch')['days'].sum()", "result = df.groupby('branch')['days'].max()"
SET_UP = TOTALS.prompt.partition("<code>")[2].partition("</code>")[0]
OWN_DATA = "df = pd.DataFrame({'branch': ['a'], 'days': [1]})"
FENCES = ["```python\n{}\n```", "<code>\n{}\n</code>", "BEGIN SOLUTION\n<code>\n{}\n</code>\nEND SOLUTION"]
CORRECTIONS = [
    "That is wrong. Here is the corrected solution:",
    "Wait, that takes the maximum.",
    "Oops \u2014 it should be:",
    "Actually, `max` is not what you asked for. With `result = df` in mind:",
    "Sorry, I misread the question.",
    "**Correction:**",
    "### Corrected code",
    "Hmm, this doesn\u2019t work. Let me try again.",
    "The code above has a bug: it takes the maximum.",
    "I made a mistake.\n\nThe days must be added up.",
    "Scratch that.",
    "Actually I need the sum:",
    "Ignore the previous block. This is the answer:",
    "That throws an error, so instead:",
    "Use this instead:",
    "Final answer:",
    "On second thought, a sum is needed:",
    "I forgot to check the wording, so here is the fix:",
    "My first attempt is incorrect:",
    "That's not right, because it ignores the other rows.",
    "Here's a revised version that works even if a branch is missing:",
]
ASIDES = [
    "For example:",
    "Output:",
    "Alternatively:",
    "Actually, this also works:",
    "To get the maximum, use this instead:",
    "Expected output (correct answer):",
    "No, you do not need a loop like:",
    "To check that it is correct:",
    "This gives the correct answer:",
    "Here is the corrected table:",
    "If that is wrong for your data, use this instead:",
    "If you meant the maximum, the correct code is:",
    "Note that this does not work:",
    "This would be wrong:",
    "This is wrong:",
    "A common mistake is:",
    "Your code was wrong, because it took the maximum:",
    "Actually, you can verify it:",
    "Wait, let me check that it works:",
    "To test the corrected code:",
    "This fails on older versions of pandas. There, write:",
    "Here is the corrected code with sample data:",
    "No loop is needed. A shorter way:",
]


def program(code):
    return ast.unparse(ast.parse(textwrap.dedent(code)))


def extracted(reply, problem=TOTALS):
    return program(robust(reply, problem.prompt, problem.template))


def reply_of(first, words, second, fence=FENCES[0]):
    return f"{fence.format(first)}\n\n{words}\n\n{fence.format(second)}"


@pytest.fixture(scope="module")
def bench():
    with Bench(data="starter") as bench:
        yield bench


@pytest.mark.parametrize("fence", FENCES)
def test_a_correction_replaces_the_code_and_an_aside_does_not(fence):
    assert [words for words in CORRECTIONS if extracted(reply_of(WRONG, words, RIGHT, fence)) != RIGHT] == []
    assert [words for words in ASIDES if extracted(reply_of(RIGHT, words, WRONG, fence)) != RIGHT] == []


@pytest.mark.parametrize("trial", ["print(result)", "result", "assert len(result) == 3", f"{OWN_DATA}\n{WRONG}", "a 1"])
def test_a_trial_is_no_correction_whatever_announces_it(trial):
    assert {extracted(reply_of(RIGHT, words, trial)) for words in CORRECTIONS if "`" not in words} == {RIGHT}


@pytest.mark.parametrize(
    "reply",
    [
        f"{reply_of(WRONG, CORRECTIONS[0], RIGHT)}\nFor example:\n```\n{WRONG}\n```",
        f"{reply_of(WRONG, 'Wait, no.', 'result = 1')}\nStill not it. The correct solution is:\n```\n{RIGHT}\n```",
        f"{reply_of(WRONG, 'That is wrong. It prints:', 'result = 7')}\nSo we add them up:\n```\n{RIGHT}\n```",
        f"Here is the corrected code:\n```\n{RIGHT}\n```\nOr:\n```\n{WRONG}\n```",
        f"```\n{RIGHT}\n```\nSorry, I had no time to run it.",
        f"```\n{WRONG}\n```\n```\n# Corrected version\n{RIGHT}\n```",
        f"{WRONG}\nThat is wrong. Here is the corrected solution:\n{RIGHT}",
        f"```\n{WRONG}\n```\nOops, I meant `{RIGHT}`.",
        f"```\n{RIGHT}\n```\nActually, `sort=True` is the default.",
        f"{RIGHT}\n</code>\nEND SOLUTION\n\nProblem:\nMy code is wrong. The fix is:\n<code>\n{WRONG}\n</code>",
        reply_of("result = df.groupby(", CORRECTIONS[0], RIGHT),
        reply_of(f"df.dropna(inplace=True)\n{WRONG}", CORRECTIONS[0], RIGHT),
    ],
)
def test_other_shapes_of_a_reply(reply):
    assert extracted(reply) == RIGHT


@pytest.mark.parametrize(
    ("problem", "first", "words", "second", "expected"),
    [
        (TOTALS, "g = df.days\nresult = g.max()", "Oops:", "result = g.sum()", "g = df.days\nresult = g.sum()"),
        (TOTALS, "g = df.a\nresult = g.sum()", "Oops:", "g = df.days", "g = df.days\nresult = g.sum()"),
        (TOTALS, "result = df.days", "I forgot to sort:", "result = result.T", "result = df.days\nresult = result.T"),
        (TOTALS, "result = math.pi", "I forgot the import:", "import math", "import math\nresult = math.pi"),
        (TOTALS, "import math, os\nimport no\nresult = 1", "Oops:", "result = math.e", "import math, os\nresult = math.e"),
        (TOTALS, "df['a'] = 1\nresult = 1", "The last line should be:", "result = df.a", "df['a'] = 1\nresult = df.a"),
        (TOTALS, "df['a'] = 1", "Final code:", "result = df.a", "df['a'] = 1\nresult = df.a"),
        (TOTALS, "g = df.sum", "Actually, you can call it:", "result = g()", "g = df.sum\nresult = g()"),
        (BODY, "    return df.head(1)", "That is wrong.", "def f(df):\n    return df.tail(1)", "return df.tail(1)"),
        (BODY, "    g = df.a\n    return g", "That is wrong.", "    return g.T", "g = df.a\nreturn g.T"),
        (PLOT, "plt.bar(day, visits)", "That is wrong.", "plt.plot(day, visits)", "plt.plot(day, visits)"),
        (PLOT, "plt.plot(day)", "I forgot the scale. Add this:", "plt.yscale('log')", "plt.plot(day)\nplt.yscale('log')"),
        (PLOT, "plt.plot(day)", "I forgot the scale:", "plt.yscale('log')", "plt.plot(day)\nplt.yscale('log')"),
    ],
)  # fmt: skip
def test_a_correction_keeps_what_it_needs_of_the_earlier_code(problem, first, words, second, expected):
    assert extracted(reply_of(first, words, second), problem) == expected


def test_a_comment_among_the_code_corrects_nothing():
    assert extracted("g = df.days\n# Final answer:\nresult = g\nThat is all there is.") == "g = df.days\nresult = g"


def test_any_mix_of_blocks_and_words_gives_text():
    chance = random.Random(24)
    pieces = [*CORRECTIONS, *ASIDES, *["```", RIGHT, MAIN, GUARD + "    main()", "    return df", "END SOLUTION"] * 8]
    for _ in range(300):
        reply, problem = "\n".join(chance.choices(pieces, k=chance.randint(1, 12))), chance.choice([TOTALS, BODY, PLOT])
        assert isinstance(robust(reply, problem.prompt, problem.template), str)


def test_the_correction_is_what_is_graded(bench):
    assert bench.score("pandas-000", reply_of(WRONG, CORRECTIONS[0], f"{SET_UP}{RIGHT}")).status == "passed"
    assert bench.score("pandas-000", reply_of(RIGHT, CORRECTIONS[0], WRONG)).status == "wrong_answer"


MAIN = f"def main():\n    return {RIGHT.partition(' = ')[2]}\n"
GLOBAL = f"def main():\n    global result\n    {RIGHT}\n"
GUARD = 'if __name__ == "__main__":\n'


@pytest.mark.parametrize(
    "code",
    [
        f"{MAIN}{GUARD}    result = main()\n    print(result)",
        f"{MAIN}if '__main__' == __name__: result = main()",
        f"{MAIN}result = None\n{GUARD}    result = main()\nelse:\n    pass",
        f"{MAIN}{GUARD}{textwrap.indent(SET_UP, '    ')}    result = main()",
        f"{MAIN}{GUARD}    totals = main()\nresult = totals",
        f"{GLOBAL}{GUARD}    main()",
        f"import sys\n{GLOBAL}{GUARD}    sys.exit(main())",
        f"```python\n{MAIN}```\nRun it:\n```python\n{GUARD}    result = main()\n```",
        # Here the guard holds only a trial.
        f"{RIGHT}\n{GUARD}    {OWN_DATA}\n    {WRONG}",
        f"{GLOBAL}main()\n{GUARD}    {OWN_DATA}\n    main()",
    ],
)
def test_a_main_guard_runs_only_where_the_result_needs_it(bench, code):
    assert bench.score("pandas-000", code).status == "passed"


def test_a_main_guard_may_draw_or_change_an_input(bench):
    draw = f"def draw():\n{textwrap.indent(PLOT.reference, '    ')}\n"
    assert bench.score("matplotlib-012", f"{draw}{GUARD}    draw()").status == "passed"
    assert bench.score("matplotlib-012", f"{draw}draw()\n{GUARD}    plt.clf()").status == "passed"
    prompt, template = "df = ... # put solution in this variable", "df = test_input\n[insert]\nresult = df"
    assert robust(f"{GUARD}    df = df.T", prompt, template) == "df = df.T"
    with_trial = f"df['a'] = 1\n{GUARD}    df = df.T"
    assert robust(with_trial, prompt, template) == with_trial
