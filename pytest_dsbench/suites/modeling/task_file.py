"""The ``task.yaml`` of a user's own task."""

import re
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from pydantic import BaseModel, Field, FiniteFloat, StringConstraints, ValidationError, field_validator, model_validator

from pytest_dsbench.extend import read_text, suggestion
from pytest_dsbench.suites.modeling.metrics import METRICS

MAX_YAML_BYTES = 1 << 20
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


def read_task_file(path: Path) -> TaskFile:
    """Raises ``ValueError`` with the first fault."""
    values, lines = _mapping(path)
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


def _mapping(path: Path) -> tuple[dict[str, Any], dict[str, int]]:
    """The values and their lines. Values stay text, so that a column may be called ``no`` or ``007``."""
    if path.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_YAML_BYTES >> 20} MB")
    known, values, lines = TaskFile.model_fields, {}, {}
    try:
        loader = yaml.BaseLoader(read_text(path).replace(":\N{NO-BREAK SPACE}", ": "))
        document = loader.get_single_node()
        if not isinstance(document, yaml.MappingNode):
            raise ValueError(f"it must have the keys {', '.join(key for key in known if known[key].is_required())}")
        for key_node, node in document.value:
            line = key_node.start_mark.line + 1
            key = key_node.value.strip().lower() if isinstance(key_node, yaml.ScalarNode) else "?"
            key = "target" if key == "targets" else key
            if key not in known:
                raise ValueError(f"line {line}: there is no key {key}.{suggestion(key, list(known))}")
            if key in values:
                raise ValueError(f"line {line}: {key} is given twice")
            values[key], lines[key] = loader.construct_object(node, deep=True), line
    except (yaml.YAMLError, RecursionError) as problem:
        raise ValueError(f"not valid YAML: {' '.join(str(problem).split())}") from None
    return values, lines
