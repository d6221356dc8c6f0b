"""What an agent is told beside a problem's prompt."""

import re
from collections.abc import Mapping, Sequence

from pytest_dsbench.suites.ds1000.libraries import imports_in, in_order, layers_for, pins_of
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
# Named whenever a problem has them, as a solution may use one that its prompt does not import.
_WELL_KNOWN = (
    "numpy", "pandas", "scipy", "scikit-learn", "matplotlib", "seaborn", "torch", "tensorflow", "keras", "xgboost",
)  # fmt: skip


def instructions_for(problem: Problem, added: Sequence[str] = ()) -> Mapping[str, str]:
    """By mode. The problem's environment must be known. ``added`` are the packages that the run adds to it."""
    task = " ".join([_MODULE if problem.is_folder else _COMPLETION, _libraries(problem, added), *_inputs(problem)])
    return {
        "tools": f"{task} You may try things out with the bash tool. Then call submit once with your code.",
        "direct": f"{task} Reply with that code alone, between <code> and </code>.",
    }


def _libraries(problem: Problem, added: Sequence[str]) -> str:
    """The sentence that names their versions. Which libraries the reference imports stays unsaid."""
    layers = in_order(layers_for(problem, problem.prompt))
    pins = {name: version for layer in layers for name, version in pins_of(layer).items()}
    requested = [re.split(r"[^\w.-]", requirement)[0] for requirement in (*problem.packages, *added)]
    wanted = [*requested, *_WELL_KNOWN, *sorted(imports_in(problem.prompt))]
    names = dict.fromkeys(re.sub(r"[-_.]+", "-", name.lower()) for name in wanted)
    listed = ", ".join(f"{name} {pins[name]}" for name in names if name in pins)
    others = "" if problem.packages else " and other common libraries"
    return f"It runs on Python 3.11 with {listed}{others}."


def _inputs(problem: Problem) -> list[str]:
    names = [f"input/{name}" for name in problem.inputs]
    if not names:
        return []
    more = f" and {len(names) - _MOST_FILES} more" if len(names) > _MOST_FILES else ""
    return [f"It can read {', '.join(names[:_MOST_FILES])}{more}."]
