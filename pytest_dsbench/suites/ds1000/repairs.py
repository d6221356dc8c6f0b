"""The verified edition's repairs: small edits that are applied to the downloaded problems."""

import re
import textwrap
import tomllib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache
from hashlib import sha256
from pathlib import Path
from typing import Any, Literal

import msgspec

from pytest_dsbench.extend import DataError
from pytest_dsbench.suites.ds1000.inside.leniency import USUALLY_IGNORED
from pytest_dsbench.suites.ds1000.problems import VERIFIED_FOLDER, Problem

FAULTS = ("by_product", "hidden_input", "unstated", "disagreement", "dropped")
"""The kinds of repair on whose problems the official tests can reject a right answer."""
_ADAPTATIONS = ("port", "rule")
"""The kinds that only fit a problem to the edition's libraries, or to its general rules."""
_ANSWER_STARTS = re.compile(r"^(A:|# SOLUTION START)", re.MULTILINE)
_COMPARISON = re.compile(
    r"^(def exec_test\(.*\n(?:(?: .*\n)*?    if not sample_image_stat:\n)?)(?:(?: .*)?\n)+", re.MULTILINE
)
_CONSTRAINT = re.compile(r"^def test_string\(.*\n(?:(?: .*)?(?:\n|\Z))+", re.MULTILINE)
_TOKENS = """\
def test_string(solution: str):
    import io, tokenize
    tokens = [token.string for token in tokenize.generate_tokens(io.StringIO(solution).readline)]
"""

Edits = Sequence[tuple[str, str]]
Aspect = Literal["dtype", "container", "shape", "index", "row_order", "column_order", "column_labels"]


class Repair(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """One entry of ``verified/repairs/``. Each pair of an edit is a text that must occur, and what replaces it."""

    problems: Sequence[int]
    kind: Literal["by_product", "hidden_input", "unstated", "disagreement", "dropped", "weak", "port", "rule"]
    reason: str
    say: str = ""
    """A sentence to add to the question."""
    prompt: Edits = ()
    reference: Edits = ()
    tests: Edits = ()
    everywhere: Edits = ()
    """For whichever of the prompt, the reference and the tests have the text."""
    compare: str = ""
    """The new body of ``exec_test``. For a plot, the assertions that a different picture must meet."""
    constraint: str | None = None
    """The new assertions on a solution's ``tokens``. Empty for none."""
    ignore: Sequence[Aspect] = ()
    """What else the comparison overlooks."""
    exact: Sequence[Literal["rounding", "names", "storage"]] = ()
    """What it usually overlooks, but this question is about."""
    recipe: Mapping[Literal["ways", "keep", "vary", "inputs"], Sequence[str]] = {}
    """For the strict tests, over what ``recipes.toml`` has."""
    changes_result: bool = False
    """Whether the reference now gives another result than in the official edition."""

    @property
    def is_adaptation(self) -> bool:
        return self.kind in _ADAPTATIONS


def read_repairs(files: Sequence[Path]) -> dict[int, list[Repair]]:
    """By the problem's number. Ports come first, so that the other edits can build on them."""
    entries: list[Any] = [entry for file in files for entry in tomllib.loads(file.read_text()).get("repair", ())]
    found: dict[int, list[Repair]] = {}
    for repair in sorted(msgspec.convert(entries, list[Repair]), key=lambda repair: repair.kind != "port"):
        for number in repair.problems:
            found.setdefault(number, []).append(repair)
    return found


def repairs_of(number: int) -> Sequence[Repair]:
    return _shipped().get(number, ())


def identity() -> str:
    return sha256(msgspec.json.encode(sorted(_shipped().items()))).hexdigest()[:12]


def repaired(problem: Problem, repairs: Sequence[Repair]) -> Problem:
    """The problem as the verified edition has it."""
    problem = replace(problem, is_verified=True, ignored=USUALLY_IGNORED)
    for repair in repairs:
        problem = _apply(problem, repair)
    return problem


def _files() -> list[Path]:
    return sorted((VERIFIED_FOLDER / "repairs").glob("*.toml"))


@cache
def _shipped() -> Mapping[int, Sequence[Repair]]:
    return read_repairs(_files())


def _apply(problem: Problem, repair: Repair) -> Problem:
    texts = {"prompt": problem.prompt, "reference": problem.reference, "tests": problem.tests}
    edits = [(list(texts), pair) for pair in repair.everywhere]
    edits += [([name], pair) for name in texts for pair in getattr(repair, name)]
    for names, (old, new) in edits:
        if not any(old in texts[name] for name in names):
            raise DataError(f"a repair does not fit {problem.task.id}: {old!r} is not in its {' or '.join(names)}")
        texts.update({name: texts[name].replace(old, new) for name in names})
    prompt, tests = texts["prompt"], texts["tests"]
    if repair.say:
        prompt = _with_sentence(prompt, repair.say)
    if repair.compare:
        tests = _COMPARISON.sub(lambda found: found[1] + _body(found[1], repair.compare), tests, count=1)
    if repair.constraint is not None:
        tests = _CONSTRAINT.sub("", tests)
    if repair.constraint:
        tests += f"\n{_TOKENS}{textwrap.indent(repair.constraint.strip(), '    ')}\n"
    return replace(
        problem,
        prompt=prompt,
        reference=texts["reference"],
        tests=tests,
        ignored=problem.ignored.union(repair.ignore).difference(repair.exact),
        recipe={**problem.recipe, **repair.recipe},  # type: ignore[dict-item]
    )


def _with_sentence(prompt: str, sentence: str) -> str:
    """At the question's end. A plot's question is a comment."""
    *_, last = _ANSWER_STARTS.finditer(prompt)
    head, tail = prompt[: last.start()], prompt[last.start() :]
    return f"{head}# {sentence}\n{tail}" if tail.startswith("#") else f"{head.rstrip()}\n{sentence}\n\n{tail}"


def _body(head: str, assertions: str) -> str:
    indent = " " * (8 if head.endswith("sample_image_stat:\n") else 4)
    return f"{textwrap.indent(assertions.strip(), indent)}\n    return 1\n\n\n"
