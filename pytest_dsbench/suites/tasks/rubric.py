"""The ``rubric`` of a ``task.yaml``: weighted criteria, which the judge decides one by one."""

import math
import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from pytest_dsbench.extend import suggestion
from pytest_dsbench.suites.tasks.inside.harness import MOST_PARTS
from pytest_dsbench.suites.tasks.marks import Marks

_KEYS = ("criterion", "weight", "name")
_SHAPE = "rubric needs a list of criteria, each a sentence or {criterion: SENTENCE, weight: 2}"


@dataclass(frozen=True)
class Criterion:
    name: str
    text: str
    weight: float


def parse_rubric(value: object) -> tuple[Criterion, ...]:
    """Raises ``ValueError``."""
    items = [{text: weight} for text, weight in value.items()] if isinstance(value, dict) else value
    if not isinstance(items, list) or not items:
        raise ValueError(_SHAPE)
    if len(items) > MOST_PARTS:
        raise ValueError(f"rubric has more than the limit of {MOST_PARTS} criteria")
    criteria: dict[str, Criterion] = {}
    for number, item in enumerate(items, 1):
        try:
            criterion = _criterion(item)
        except ValueError as problem:
            raise ValueError(f"criterion {number} of rubric: {problem}") from None
        name = f"{criterion.name}_{number}" if criterion.name in criteria else criterion.name
        criteria[name] = Criterion(name, criterion.text, criterion.weight)
    return tuple(criteria.values())


def grade_rubric(rubric: Sequence[Criterion], is_met: Callable[[str], bool]) -> Marks:
    met = [criterion for criterion in rubric if is_met(criterion.text)]
    reward = math.fsum(criterion.weight for criterion in met) / math.fsum(criterion.weight for criterion in rubric)
    parts = {criterion.name: float(criterion in met) for criterion in rubric}
    message = f"the judge finds {len(met)} of {len(rubric)} criteria met"
    if missed := [criterion.text for criterion in rubric if criterion not in met]:
        message += f", but not: {' | '.join(missed)}"
    return Marks(reward, parts, message)


def _criterion(item: object) -> Criterion:
    fields = _fields(item)
    text = " ".join(fields.get("criterion", "").split())
    if not text:
        raise ValueError("it has no criterion, the sentence that the judge decides")
    try:
        weight = float(fields.get("weight", "1").strip().removesuffix("%"))
    except ValueError:
        weight = 0.0
    if not 0 < weight < 1e9:
        raise ValueError("its weight must be a number above 0, such as 2 or 0.5; put a sentence with a colon in quotes")
    words = re.findall(r"\w+", unicodedata.normalize("NFC", fields.get("name") or text).lower())
    name = "_".join(words[:6])[:50]
    return Criterion(name or "criterion", text, weight)


def _fields(item: object) -> dict[str, str]:
    if isinstance(item, str):
        return {"criterion": item}
    if not isinstance(item, dict) or not all(isinstance(value, str) for value in item.values()):
        raise ValueError(_SHAPE)
    fields = {str(key).strip().lower(): value for key, value in item.items()}
    if len(item) == 1 and fields.keys().isdisjoint(_KEYS):
        ((text, weight),) = item.items()
        return {"criterion": text, "weight": weight}
    for key in fields:
        if key not in _KEYS:
            advice = suggestion(key, list(_KEYS)) or f" The keys are {', '.join(_KEYS)}."
            raise ValueError(f"there is no key {key}.{advice}")
    return fields
