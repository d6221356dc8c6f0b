"""The host's part of the strict tests: each problem's options, and the two scores."""

import tomllib
from collections.abc import Mapping, Sequence
from functools import cache
from hashlib import sha256
from pathlib import Path
from statistics import fmean
from typing import Any

from pytest_dsbench.extend import Metric, Result
from pytest_dsbench.suites.ds1000.extract import without_repeats
from pytest_dsbench.suites.ds1000.problems import Problem, number_of

_VERSION = 1
"""Raise it with any change of code that can alter a strict verdict."""
_RECIPES = Path(__file__).with_name("recipes.toml")


def identity(seed: int) -> str:
    return f"v{_VERSION}-{sha256(repr(sorted(_recipes().items())).encode()).hexdigest()[:12]} seed={seed}"


def options_for(problem: Problem, code: str, seed: int, *, is_benchmark: bool) -> Mapping[str, Any]:
    """What ``inside/strict.py`` takes. A right answer that repeats the prompt's input would overwrite a further one."""
    recipe = {**_recipes().get(number_of(problem.task), {}), **problem.recipe} if is_benchmark else {}
    solution = without_repeats(code, problem.prompt, problem.template, any_part=problem.is_verified)
    return {"reference": problem.reference, "solution": solution, "recipe": recipe, "seed": seed}


def both_scores(results: Sequence[Result]) -> Sequence[Metric]:
    """Nothing, unless the strict tests ran. An episode that gave no answer passes neither."""
    if not any("official_passed" in result.details for result in results):
        return ()
    official = fmean(bool(result.details.get("official_passed")) for result in results)
    strict = fmean(result.reward or 0 for result in results)
    passes = [result for result in results if result.reward]
    unvaried = sum(not result.details.get("strict_inputs") for result in passes)
    return [
        Metric("official_score", "official tests", official, f"{official:.1%}"),
        Metric("strict_score", "strict tests", strict, f"{strict:.1%}, which is this run's score"),
        Metric("strict_unvaried", "passes with no input to change", unvaried, f"{unvaried} of {len(passes)}"),
    ]


@cache
def _recipes() -> Mapping[int, Mapping[str, Any]]:
    return {
        number: {key: recipe[key] for key in ("ways", "keep", "vary") if key in recipe}
        for recipe in tomllib.loads(_RECIPES.read_text())["recipe"]
        for number in recipe["problems"]
    }
