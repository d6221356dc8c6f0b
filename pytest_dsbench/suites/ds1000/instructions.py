"""What an agent is told beside a problem's prompt."""

import re
from collections.abc import Mapping

from pytest_dsbench.suites.ds1000.libraries import VERSIONS, pins_of
from pytest_dsbench.suites.ds1000.problems import Problem

_COMPLETION = (
    "You are completing a Python program for a data science question. The question's own code has already "
    "run, so give only the code that follows it: do not repeat its set-up or redefine its inputs, as other "
    "inputs will be tried. If the question stops inside a function, give the rest of that function's body, "
    "indented."
)
_MODULE = (
    "You are writing a Python module for a data science task. Give all of it, with its imports. Tests will "
    "import it, and use the names that the task asks for."
)
_MOST_FILES = 50


def instructions_for(problem: Problem) -> Mapping[str, str]:
    """By mode. The problem's environment must be known."""
    task = " ".join([_MODULE if problem.is_folder else _COMPLETION, *_surroundings(problem)])
    return {
        "tools": f"{task} You may try things out with the bash tool. Then call submit once with your code.",
        "direct": f"{task} Reply with that code alone, between <code> and </code>.",
    }


def _surroundings(problem: Problem) -> list[str]:
    sentences = []
    if problem.packages:
        pins = {name: version for layer in problem.environment for name, version in pins_of(layer).items()}
        names = [re.sub(r"[_.]", "-", re.split(r"[^\w.-]", wanted)[0]) for wanted in problem.packages]
        sentences.append(f"It runs on Python 3.11 with {', '.join(f'{n} {pins[n]}' for n in names if n in pins)}.")
    elif problem.is_folder:
        usual = ", ".join(f"{name} {VERSIONS[name]}" for name in ("numpy", "pandas", "scipy", "scikit-learn"))
        sentences.append(f"It runs on Python 3.11 with {usual} and other common libraries.")
    if names := [f"input/{name}" for name in problem.inputs]:
        more = len(names) - _MOST_FILES
        sentences.append(f"It can read {', '.join(names[:_MOST_FILES])}{f' and {more} more' * (more > 0)}.")
    return sentences
