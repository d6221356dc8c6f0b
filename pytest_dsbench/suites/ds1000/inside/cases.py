"""Makes further test cases from a problem's official ones. All of it runs in the checker's process."""

import ast
import builtins
import re
import sys
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass
from functools import cached_property
from inspect import unwrap
from types import CodeType, FunctionType
from typing import Any

from pytest_dsbench.suites.ds1000.inside.difference import agrees, as_array
from pytest_dsbench.suites.ds1000.inside.parts import parts_of, with_values
from pytest_dsbench.suites.ds1000.inside.surroundings import random_state
from pytest_dsbench.suites.ds1000.inside.ways import WAYS, Source

_USUAL_WAYS = ("redraw", "rows")
_SPARE_WAYS = ("scale", "letters", "dates", "digits", "shift", "parameters")
"""Tried in turn, and only until one gives a case."""
_MOST_DRAWS = 12
_MOST_TRIES = 4
"""Of one way's draws, this many that differ from the official input are run."""


@dataclass(frozen=True)
class Case:
    test_input: Any
    expected: Any
    way: str = ""


class Oracle:
    """What a problem's own code says of any input."""

    def __init__(self, namespace: Mapping[str, Any], reference: str) -> None:
        self._namespace = namespace
        self._exec_test = namespace["exec_test"]
        self._generate_test_case = unwrap(namespace["generate_test_case"])
        self.template: str = namespace["exec_context"]
        self.program = self.template.replace("[insert]", reference)

    @cached_property
    def variables(self) -> list[str]:
        return input_names(self.template)

    @cached_property
    def generate_ans(self) -> Callable[[Any], Any] | None:
        """DS-1000 defines it inside ``generate_test_case``."""
        for code in self._generate_test_case.__code__.co_consts:
            if isinstance(code, CodeType) and code.co_name == "generate_ans" and not code.co_freevars:
                return FunctionType(code, self._generate_test_case.__globals__)
        return self._namespace.get("generate_ans")

    def case_of(self, expression: str) -> Case:
        """For the input that an expression gives, among the names of the problem's tests."""
        test_input = eval(expression, dict(self._namespace))
        return Case(test_input, (self.generate_ans or self.reference_result)(deepcopy(test_input)))

    def reference_result(self, test_input: object) -> Any:
        variables = {"test_input": deepcopy(test_input)}
        builtins.exec(self._compiled, variables)
        return variables["result"]

    def accepts(self, result: object, expected: object) -> bool:
        """Many tests compare floats bit for bit, which a right answer meets on new numbers only by luck."""
        return agrees(result, expected) or self.passes(result, expected)

    def passes(self, result: object, expected: object) -> bool:
        """By the problem's own comparison."""
        try:
            return bool(self._exec_test(result, copied(expected)))
        except Exception:
            return False

    @cached_property
    def _compiled(self) -> CodeType:
        return compile(self.program, "<reference>", "exec", dont_inherit=True)


def input_names(template: str) -> list[str]:
    """The variables that a template unpacks its input to."""
    found = re.search(r"^\(?([\w, ]+?)\)? = test_input\s*$", template, re.MULTILINE)
    return re.findall(r"\w+", found[1]) if found else []


def copied(value: object) -> object:
    """A comparison may change what it is given. A tensor with a gradient cannot be copied."""
    try:
        return deepcopy(value)
    except Exception:
        return value


def further_cases(oracle: Oracle, official: Sequence[Case], recipe: Mapping[str, Any], seed: int) -> list[Case]:
    """The recipe's own inputs, and at most one case for each of its ways."""
    given = [oracle.case_of(expression) for expression in recipe.get("inputs", ())]
    if not (oracle.generate_ans and official) or recipe.get("ways") == []:
        return given
    maker = _Maker(oracle, official, recipe, seed)
    cases = [case for way in recipe.get("ways", _USUAL_WAYS) if (case := maker.case(way))]
    for way in () if "ways" in recipe else _SPARE_WAYS:
        if not cases and (case := maker.case(way)):
            cases.append(case)
    return given + cases


class _Maker:
    def __init__(self, oracle: Oracle, official: Sequence[Case], recipe: Mapping[str, Any], seed: int) -> None:
        self._oracle, self._official = oracle, official
        self._rng = sys.modules["numpy"].random.default_rng(seed)
        self._parts = [parts_of(case.test_input, oracle.variables) for case in official]
        premises = self._fixed_parameters() | self._selectors()
        self._keep = {*recipe.get("keep", ()), *premises.difference(recipe.get("vary", ()))}
        self._exhausted: set[str] = set()
        constants = [node.value for node in ast.walk(ast.parse(oracle.program)) if isinstance(node, ast.Constant)]
        constants = [value for value in constants if type(value) is not bool]
        self._numbers = {sign * value for value in constants if isinstance(value, int | float) for sign in (1, -1)}
        texts = " ".join(value for value in constants if isinstance(value, str))
        self._words = set(re.findall(r"[A-Za-z]+|[0-9]+", texts))

    def case(self, way: str) -> Case | None:
        if way in self._exhausted:
            return None
        for _, (test_input, base) in zip(range(_MOST_TRIES), self._inputs(way), strict=False):
            with suppress(Exception), warnings.catch_warnings():
                warnings.simplefilter("ignore")
                assert self._oracle.generate_ans
                expected = self._oracle.generate_ans(deepcopy(test_input))
                if self._counts(test_input, expected, base):
                    return Case(test_input, expected, way)
        self._exhausted.add(way)
        return None

    def _selectors(self) -> set[str]:
        """Whole numbers or names beside a larger variable are mostly positions in it, its labels or its bins."""
        found = set()
        for parts in self._parts:
            sizes: Counter[str] = Counter()
            for part in parts:
                sizes[part.variable] += part.values.size
            found |= {
                part.variable
                for part in parts
                if not (part.is_parameter or part.column or part.values.dtype.kind in "fc")
                and sizes[part.variable] < max(sizes.values())
            }
        return found

    def _fixed_parameters(self) -> set[str]:
        """A number or a name that all official cases share may be the question's own, unless it is the whole input."""
        values: dict[str, set[str]] = {}
        for parts in self._parts:
            for variable in {part.variable for part in parts if part.is_parameter}:
                held = [part.values.tolist() for part in parts if part.is_parameter and part.variable == variable]
                values.setdefault(variable, set()).add(repr(held))
        return {name for name, held in values.items() if len(held) == 1 and len(self._parts[0]) > 1}

    def _inputs(self, way: str) -> Iterator[tuple[object, Case]]:
        first = int(self._rng.integers(len(self._official)))
        for draw in range(first, first + _MOST_DRAWS):
            base, parts = self._official[draw % len(self._official)], self._parts[draw % len(self._official)]
            free = [part for part in parts if self._keep.isdisjoint((part.variable, part.column))]
            with suppress(TypeError, ValueError, OverflowError):  # Values that this way cannot change.
                changes = WAYS[way](Source(parts, free, self._numbers, self._words, self._rng))
                if any(new is not None and not agrees(new, part.values) for part, new in changes.items()):
                    yield with_values(base.test_input, self._oracle.variables, list(map(changes.get, parts))), base

    def _counts(self, test_input: object, expected: object, base: Case) -> bool:
        oracle = self._oracle
        if _outline(expected) != _outline(base.expected):
            return False
        if any(agrees(case.expected, expected) for case in self._official):
            return False
        if any(oracle.accepts(copied(result), expected) for result in self._official_results):
            return False
        # The reference repeats what generate_ans did, from another random state. If it uses that, it runs again.
        before = random_state()
        if not oracle.accepts(oracle.reference_result(test_input), expected):
            return False
        return random_state() == before or oracle.accepts(oracle.reference_result(test_input), expected)

    @cached_property
    def _official_results(self) -> list[Any]:
        """An expected value may be a set of alternatives or a tolerance, and so not itself a passing result."""
        return [
            case.expected
            if self._oracle.passes(copied(case.expected), case.expected)
            else self._oracle.reference_result(case.test_input)
            for case in self._official
        ]


def _outline(value: Any) -> object:
    """What a changed input must leave alone, or it has reached an edge that the question may not cover."""
    numpy = sys.modules["numpy"]
    if type(value) is tuple:
        return [_outline(item) for item in value]
    array = as_array(value)
    if array is None:
        return type(value), hasattr(value, "__len__") and not len(value)
    has_gaps = not numpy.isfinite(array).all() if array.dtype.kind in "fc" else bool((array != array).any())
    return array.ndim, array.size == 0, has_gaps
