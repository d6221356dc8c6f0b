"""Finds the weaknesses of a problem's tests."""

import re
from collections.abc import Callable, Iterator, Mapping

from pytest_dsbench.extend import Verdict, reference_findings
from pytest_dsbench.suites.ds1000 import pictures
from pytest_dsbench.suites.ds1000.inside.cases import input_names
from pytest_dsbench.suites.ds1000.jobs import SEED, is_usual
from pytest_dsbench.suites.ds1000.problems import Problem

EMPTY = {
    "none": "None",
    "nan": "NaN",
    "empty_array": "an empty array",
    "emptied": "a result with no items",
    "nans": "a result full of NaN",
    "masked": "a masked result",
}
"""Probes of ``probes.py``, and what they give."""


def findings(problem: Problem, grade: Callable[..., Verdict], repeats: int, *, is_strict: bool) -> Mapping[str, str]:
    """``grade`` takes code, and a ``probe`` or a ``seed``."""
    found = reference_findings([grade(problem.reference, seed=SEED + repeat) for repeat in range(repeats)])
    if "reference_fails" in found:
        return found
    if grade(_no_code(problem)).reward:
        found["accepts_empty"] = "an answer with no code passes"
    if not pictures.is_standard(problem.tests):
        for finding, probe, what in _probes(problem, is_strict=is_strict):
            if finding not in found and grade(problem.reference, probe=probe).reward:
                found[finding] = f"{what} passes"
    return found


def _no_code(problem: Problem) -> str:
    """A function's body cannot be left out."""
    return re.sub(r"\S.*", "pass", problem.reference, count=1, flags=re.DOTALL)


def _probes(problem: Problem, *, is_strict: bool) -> Iterator[tuple[str, str, str]]:
    yield from (("accepts_anything", probe, f"an arbitrary {probe}") for probe in ("text", "number"))
    yield from (("accepts_empty", probe, what) for probe, what in EMPTY.items())
    if not is_usual(problem.tests):
        yield "accepts_input", "input:0", "a function that returns its first argument"
    else:
        for place, name in enumerate(input_names(problem.template)):
            yield "accepts_input", f"input:{place}", f"the unchanged {name}"
    yield "accepts_constant", "constant", "the first right result, given every time,"
    if is_strict and is_usual(problem.tests):  # The official tests always accept it.
        yield "accepts_memorised", "memorised", "a table of the official cases' results"
