"""The ``task.yaml`` of a user's own task."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import BaseModel, Field, FiniteFloat, StringConstraints, ValidationError, field_validator, model_validator

from pytest_dsbench.extend import DECLARED_KEYS, Declarations, read_task_yaml, suggestion
from pytest_dsbench.suites.modeling.metrics import METRICS

_Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
_NUMBER = "must be a number such as 0.5"


class TaskFile(BaseModel):
    """A field's description is what its error says."""

    description: _Text
    metric: _Text
    id: _Text
    target: tuple[_Text, ...] = Field(min_length=1, description="needs one value or a list of them")
    baseline: FiniteFloat = Field(description=_NUMBER)
    best: FiniteFloat | None = Field(None, description=_NUMBER)

    @property
    def goal(self) -> float:
        return float(METRICS[self.metric].perfect if self.best is None else self.best)

    @field_validator("target", mode="before")
    @classmethod
    def _listed(cls, value: object) -> object:
        return [value] if isinstance(value, str) else value

    @field_validator("metric")
    @classmethod
    def _known(cls, given: str) -> str:
        name = re.sub(r"[ -]", "_", given.lower())
        if name not in METRICS:
            advice = suggestion(name, list(METRICS)) or f" Choose from {', '.join(METRICS)}."
            raise ValueError(f"there is no metric {name}.{advice}")
        return name

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if len({self.id, *self.target}) <= len(self.target):
            raise ValueError("id and target must all be different columns")
        rises = METRICS[self.metric].higher_is_better
        if self.goal == self.baseline or (self.goal > self.baseline) != rises:
            side = "below" if rises else "above"
            raise ValueError(f"with {self.metric}, baseline ({self.baseline:g}) must be {side} best ({self.goal:g})")
        return self


def read_task_file(path: Path) -> tuple[TaskFile, Declarations]:
    """Raises ``ValueError`` with the first fault."""
    known = TaskFile.model_fields
    # A description is part of the task's identity, and so are its spaces.
    read = read_task_yaml(path, [*known, "targets", *DECLARED_KEYS], keeps_no_break_spaces=True)
    values, lines = dict(read.values), dict(read.lines)
    if not values:
        raise ValueError(f"it must have the keys {', '.join(key for key in known if known[key].is_required())}")
    if "targets" in values:
        if "target" in values:
            raise ValueError(f"line {max(lines['target'], lines['targets'])}: target is given twice")
        values["target"], lines["target"] = values["targets"], lines["targets"]
    declared = Declarations.parse(values)
    if "metric" in declared.tags:
        raise ValueError(f"line {lines['tags']}: a tag cannot be called metric, as the task's metric is a tag already")
    return _validated(values, lines), declared


def _validated(values: dict[str, Any], lines: dict[str, int]) -> TaskFile:
    try:
        return TaskFile.model_validate(values)
    except ValidationError as problems:
        first = problems.errors()[0]
    if first["type"] == "value_error":
        raise ValueError(first["ctx"]["error"])
    key = str(first["loc"][0])
    if key not in values:
        raise ValueError(f"{key} is missing")
    raise ValueError(f"line {lines[key]}: {key} {TaskFile.model_fields[key].description or 'needs one value'}")
