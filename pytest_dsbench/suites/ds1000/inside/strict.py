"""The strict tests: no result passes for want of anything to compare, and further inputs must come out right."""

import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import chain
from typing import Any

from pytest_dsbench.suites.ds1000.inside.cases import Case, Oracle, copied, further_cases
from pytest_dsbench.suites.ds1000.inside.difference import agrees, as_array, describe, show
from pytest_dsbench.suites.ds1000.inside.parts import named

Run = Callable[[dict[str, Any]], None]
"""Runs the solution among these variables."""


@dataclass(frozen=True)
class Failure:
    headline: str
    inputs: Mapping[str, object]
    expected: object
    actual: object

    @property
    def message(self) -> str:
        return f"{self.headline[:150]}. " + " ".join(f"{name}: {text}." for name, text in self._shown(55).items())

    @property
    def details(self) -> dict[str, str]:
        return {f"strict_{name.lower()}": text for name, text in self._shown(400).items()}

    @property
    def log(self) -> str:
        return f"{self.headline}\n" + "".join(f"{name}: {text}\n" for name, text in self._shown(2000).items())

    def _shown(self, limit: int) -> dict[str, str]:
        each = max(limit // len(self.inputs), 12)
        given = "; ".join(f"{name} = {show(value, each)}" for name, value in self.inputs.items())
        return {"Input": given, "Expected": show(self.expected, limit), "Actual": show(self.actual, limit)}


class StrictTests:
    """Make it before the official tests run, which it watches. Use it once they have passed."""

    def __init__(
        self, namespace: dict[str, Any], reference: str, solution: str, recipe: Mapping[str, Any], seed: int
    ) -> None:
        self._oracle, self._recipe, self._seed = Oracle(namespace, reference), recipe, seed
        self.program = self._oracle.template.replace("[insert]", solution)
        """What runs on the further inputs."""
        self._official: list[Case] = []
        self._unequal: list[tuple[Case, object]] = []
        """Results that are not plainly the expected value."""
        self._generate, self._compare = namespace["generate_test_case"], namespace["exec_test"]
        namespace.update(generate_test_case=self._generate_test_case, exec_test=self._exec_test)

    def further_cases(self) -> list[tuple[Any, Any]]:
        """Each input with its expected value."""
        cases = further_cases(self._oracle, self._official, self._recipe, self._seed)
        return [(case.test_input, case.expected) for case in cases]

    def first_failure(self, further: Sequence[tuple[Any, Any]], run: Run) -> Failure | None:
        failures = chain(
            (self._vacuous(case, result) for case, result in self._unequal),
            (self._try(Case(*case), run) for case in further),
        )
        return next(filter(None, failures), None)

    def _generate_test_case(self, *arguments: object, **keywords: object) -> object:
        made = self._generate(*arguments, **keywords)
        if isinstance(made, tuple | list) and len(made) == 2:
            self._official.append(Case(made[0], copied(made[1])))
        return made

    def _exec_test(self, result: object, *arguments: object, **keywords: object) -> object:
        if self._official and (result is None or not agrees(result, self._official[-1].expected)):
            self._unequal.append((self._official[-1], copied(result)))
        return self._compare(result, *arguments, **keywords)

    def _try(self, case: Case, run: Run) -> Failure | None:
        variables = {"test_input": case.test_input}
        try:
            run(variables)
            result = variables["result"]
        except Exception as error:
            raised = f"{type(error).__name__}: {error}"
            return self._failure(case, f"On a further input, the solution raised {raised}", error)
        if agrees(result, case.expected):
            return None
        if self._oracle.passes(copied(result), case.expected):
            return self._vacuous(case, result)
        return self._failure(case, f"On a further input, {describe(result, self._right(case))}", result)

    def _vacuous(self, case: Case, result: object) -> Failure | None:
        if flaw := _lacks(result, self._right(case)):
            return self._failure(case, f"The official comparison holds only because the result {flaw}", result)
        return None

    def _right(self, case: Case) -> object:
        """A right result. The expected value need not be one: it may list alternatives, or be left out."""
        try:
            return self._oracle.reference_result(case.test_input)
        except Exception:
            return case.expected

    def _failure(self, case: Case, headline: str, actual: object) -> Failure:
        return Failure(headline, named(case.test_input, self._oracle.variables), self._right(case), actual)


def _lacks(result: Any, model: Any) -> str:
    """What the reference's result has, and without which a comparison has nothing to reject."""
    numpy = sys.modules["numpy"]
    if result is None:
        return "" if model is None else "is None"
    if isinstance(model, list | tuple) and isinstance(result, list | tuple):
        if len(result) < len(model):
            return f"has length {len(result)}, not {len(model)}"
        return next(filter(None, map(_lacks, result, model)), "")
    got, wanted = as_array(result), as_array(model)
    if hasattr(result, "__len__") and hasattr(model, "__len__") and (got is None or wanted is None):
        with suppress(Exception):
            return "is empty" if len(model) and not len(result) else ""
    if got is None or wanted is None:
        return ""
    if numpy.ma.count_masked(got) > numpy.ma.count_masked(wanted):
        return "is masked"
    if wanted.size and not got.size:
        return "is empty"
    with suppress(Exception):
        if (got != got).any() and not (wanted != wanted).any():
            return "holds NaN"
    with suppress(ValueError):
        if got.size != wanted.size and numpy.broadcast_shapes(got.shape, wanted.shape):
            return f"has shape {got.shape}, which broadcasts with {wanted.shape}"
    return ""
