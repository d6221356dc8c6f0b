import ast
import gzip
import json
import random
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pytest_dsbench import Bench
from pytest_dsbench.store.data import STARTER
from pytest_dsbench.suites.ds1000.extract import official, robust
from pytest_dsbench.suites.ds1000.problems import read_problems
from pytest_dsbench.suites.ds1000.syntax import statements_of
from support import DATA, SHARED

PROBLEMS = read_problems(STARTER / "ds1000/ds1000.jsonl")
TOTALS, BODY, PLOT = PROBLEMS["pandas-000"], PROBLEMS["pandas-003"], PROBLEMS["matplotlib-012"]
WRAPPINGS = [
    "{}",
    "{}\n",
    "<code>\n{}\n</code>",
    "<code>{}</code>",
    "{}\n</code>\nEND SOLUTION\n\nProblem: another one\n<code>\nx = 1\n</code>",
    "```python\n{}\n```",
    "```py\n{}\n```\nThis keeps the order.",
    "Here is how:\n\n```Python\n{}```",
    "Sure\n```\n{}\n```\n```\nEND SOLUTION\n```",
    "You can do it like this.\n{}",
    "{}\n\nThat gives the table that you want.",
    "BEGIN SOLUTION\n<code>\n{}\n</code>\nEND SOLUTION",
    "try <code>result = df</code> no</think><code>{}</code>",
    "<think>\n```python\nresult = 1\n```\n</think>\n```python\n{}\n```",
]


def extracted(reply, problem):
    return robust(reply, problem.prompt, problem.template)


def essence(code):
    return [line.rstrip() for line in code.split("\n") if line.strip()]


@pytest.mark.parametrize(
    ("reply", "code"),
    [
        ("a = 1\n</code>b", "a = 1\n"),
        ("```python\n  a\n```\nb", "\n  a\n"),
        ("text\n```py\na\n```", "text\n"),
        ("<code>a\nEND SOLUTION\nb", "a"),
        ("a # END SOLUTION", "a # END SOLUTION"),
    ],
)
def test_official_follows_the_benchmarks_steps(reply, code):
    assert official(reply) == code


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_robust_finds_every_starter_reference(wrapping, newline):
    for problem in PROBLEMS.values():
        reply = wrapping.replace("{}", problem.reference.rstrip()).replace("\n", newline)
        assert essence(extracted(reply, problem)) == essence(problem.reference)


@pytest.mark.parametrize("damage", [str.strip, textwrap.dedent])
def test_robust_gives_a_body_its_indentation_back(damage):
    body = "    for column in df:\n        if column:\n            pass\n    return df"
    assert extracted(f"```python\n{damage(body)}\n```", BODY) == body


def test_robust_takes_the_body_of_a_repeated_function():
    reply = "import pandas as pd\ndf = pd.DataFrame()\ndef f(df):\n    return df.head(1)\nprint(f(df))"
    assert extracted(reply, BODY) == "    import pandas as pd\n    return df.head(1)"


def test_robust_drops_the_prompts_repeated_code():
    shown = TOTALS.prompt.partition("<code>")[2].partition("</code>")[0]
    for reply in (f"{shown}result = df.days", f"<code>{shown}</code>\nBEGIN SOLUTION\n<code>\nresult = df.days"):
        assert essence(extracted(reply, TOTALS)) == ["import numpy as np", "import pandas as pd", "result = df.days"]
    assert "np.arange" not in extracted(f"{PLOT.prompt}plt.plot(day)", PLOT)


def test_robust_joins_blocks_only_until_the_result_is_set():
    reply = "First:\n```\ng = df.groupby('branch')\n```\nThen:\n```\nresult = g.sum()\n```\nOr:\n```\nresult = 2\n```"
    assert essence(extracted(reply, TOTALS)) == ["g = df.groupby('branch')", "result = g.sum()"]


def test_robust_leaves_code_alone():
    code = "result = '```python </think> </code>'"
    assert extracted(code, TOTALS) == code
    assert extracted("result = df.sum(", TOTALS) == "result = df.sum("


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    st.lists(
        st.sampled_from(
            [
                "```",
                "<code>",
                "</code>",
                "\n",
                "  ",
                "def f(df):",
                "x = 1",
                "(",
                "\0",
                "\ud83d",
                "END SOLUTION",
                "Hi there",
                "#",
                "return",
            ]
        )
    )
)
def test_robust_gives_text_for_any_reply(parts):
    for problem in (TOTALS, BODY):
        assert isinstance(extracted("".join(parts), problem), str)


@pytest.mark.shared
def test_robust_finds_every_real_reference():
    choose = random.Random(0).choice
    for problem in read_problems(DATA / "ds1000/ds1000.jsonl.gz").values():
        wrapping = choose(WRAPPINGS)
        found = extracted(wrapping.replace("{}", problem.reference.rstrip()), problem)
        code = [
            [line for line in essence(text) if not line.lstrip().startswith("#")] for text in (found, problem.reference)
        ]
        assert code[0] == code[1], (problem.task.id, wrapping)


def recorded_answers():
    """Pairs of a problem's number and a reply: the three recorded sets, and the 18,000 samples."""
    for path in sorted((SHARED / "recorded/ds1000").glob("*-answers.jsonl")):
        for number, line in enumerate(path.read_text().splitlines()):
            code = json.loads(line)["code"]
            yield number, code if isinstance(code, str) else code[0]
    with gzip.open(SHARED / "recorded/ds1000-samples/samples.jsonl.gz", "rt") as lines:
        for record in map(json.loads, lines):
            yield record["problem_id"], record["code"]


@pytest.mark.shared
@pytest.mark.full
def test_robust_never_fails_a_recorded_answer_that_official_passes():
    """An answer needs grading only if the two give different programs, and the official one compiles."""

    def program(problem, code):
        return [ast.dump(statement) for statement in statements_of(problem.template.replace("[insert]", code))]

    problems = list(read_problems(DATA / "ds1000/ds1000.jsonl.gz").values())
    answers = list(recorded_answers())
    assert len(answers) == 21_000
    differing = []
    for number, reply in sorted(set(answers)):
        problem, theirs = problems[number], official(reply)
        ours = extracted(reply, problem)
        if ours != theirs.strip() and program(problem, theirs) not in ([], program(problem, ours)):
            differing.append((problem.task, reply))
    assert differing
    with Bench(data=DATA, grade_timeout=10) as bench:  # A few of the wrong answers never end.
        failed = [(task, reply) for task, reply in differing if bench.score(task, reply).reward != 1]
    with Bench(data=DATA, extract="official", grade_timeout=10) as bench:
        results = [(task.id, reply, bench.score(task, reply)) for task, reply in failed]
    assert [(name, reply, result.status) for name, reply, result in results if result.reward != 0] == []


@pytest.mark.parametrize("wrapping", ["{}", "<code>\n{}\n", "```python\n{}\n```"])
def test_robust_drops_the_models_own_trial_after_the_end_comment(wrapping):
    reply = wrapping.replace("{}", "    return df.head(1)\n### END SOLUTION\n\nresult = f()\nprint(result)")
    assert extracted(reply, BODY) == "    return df.head(1)"
    assert extracted("g = df.days\n# END SOLUTION\nresult = g", TOTALS).endswith("result = g")


@pytest.mark.parametrize(
    ("problem", "reply"),
    [
        (
            BODY,
            "    # return the solution in this function\n    top = df.head(1)\n    ### END SOLUTION\n    return top",
        ),
        (BODY, "    def top():\n        return df.head(1)\n    ### END SOLUTION\n    return top()"),
        (TOTALS, "# Put it in result\ng = df.days\n# END SOLUTION\nresult = g"),
    ],
)
def test_robust_keeps_a_result_that_comes_after_the_end_comment(problem, reply):
    assert extracted(reply, problem) == reply


@pytest.mark.shared
def test_recorded_answers_that_go_on_after_the_end_comment_pass():
    lines = (SHARED / "recorded/ds1000/gpt-3.5-turbo-0125-answers.jsonl").read_text().splitlines()
    with Bench(data=DATA) as bench:
        for task, number in (("pandas-012", 12), ("numpy-498", 498)):
            code = json.loads(lines[number])["code"]
            assert bench.score(task, code if isinstance(code, str) else code[0]).reward == 1
