"""A user's own tasks: ``data_modeling/tasks/NAME/`` with ``task.yaml``, ``input/`` and ``answers.csv``."""

import math
import re
from collections.abc import Mapping
from pathlib import Path

from pytest_dsbench.core.errors import DataError
from pytest_dsbench.store.data import read_text
from pytest_dsbench.suites.modeling.competitions import Competition, benchmark
from pytest_dsbench.suites.modeling.metrics import METRICS
from pytest_dsbench.util.text import suggestion

FILE_NAMES = ("task.yaml", "task.yml")
MAX_YAML_BYTES = 1 << 20
_REQUIRED = ("description", "metric", "id", "target", "baseline")
_KEYS = (*_REQUIRED, "best")


def own_tasks(root: Path) -> dict[str, Competition]:
    if stray := sorted(path for folder in (root.parent, root) for path in folder.glob("*.y*ml")):
        raise DataError(f"{stray[0]} is not read there; a task's file is {root}/NAME/{FILE_NAMES[0]}")
    folders = sorted(path for path in root.glob("*") if path.is_dir() and not path.name.startswith((".", "_")))
    return {folder.name: _read(folder) for folder in folders}


def _read(folder: Path) -> Competition:
    files = [path for path in folder.iterdir() if path.name.lower() in FILE_NAMES]
    if len(files) != 1:
        raise DataError(f"{folder} must hold exactly one {FILE_NAMES[0]}")
    if not re.fullmatch(r"[A-Za-z0-9][\w.-]*", folder.name, re.ASCII):
        raise DataError(f"{folder}: a task's name may hold only letters, digits, dots, hyphens and underscores")
    if folder.name.lower() in benchmark():
        raise DataError(f"{folder}: that is the name of one of the benchmark's tasks; choose another")
    try:
        return _competition(folder, _mapping(files[0]))
    except ValueError as problem:
        raise DataError(f"{files[0]}: {problem}") from None


def _mapping(path: Path) -> dict[str, str | list[str]]:
    """Values stay text, so that a column may be called ``no`` or ``007``."""
    import yaml

    if path.stat().st_size > MAX_YAML_BYTES:
        raise ValueError(f"it is larger than the limit of {MAX_YAML_BYTES >> 20} MB")
    try:
        document = yaml.compose(read_text(path).replace(":\N{NO-BREAK SPACE}", ": "), yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as problem:
        raise ValueError(f"not valid YAML: {' '.join(str(problem).split())}") from None
    if not isinstance(document, yaml.MappingNode):
        raise ValueError(f"it must have the keys {', '.join(_REQUIRED)}")
    values: dict[str, str | list[str]] = {}
    for key_node, node in document.value:
        line = f"line {key_node.start_mark.line + 1}"
        key = key_node.value.strip().lower() if isinstance(key_node, yaml.ScalarNode) else "?"
        key = "target" if key == "targets" else key
        if key not in _KEYS:
            raise ValueError(f"{line}: there is no key {key}.{suggestion(key, list(_KEYS))}")
        if key in values:
            raise ValueError(f"{line}: {key} is given twice")
        items = node.value if key == "target" and isinstance(node, yaml.SequenceNode) else [node]
        if not items or not all(isinstance(item, yaml.ScalarNode) and item.value.strip() for item in items):
            raise ValueError(f"{line}: {key} needs one value{' or a list of them' * (key == 'target')}")
        texts = [item.value.strip() for item in items]
        values[key] = texts if key == "target" else texts[0]
    return values


def _competition(folder: Path, values: Mapping[str, str | list[str]]) -> Competition:
    if missing := [key for key in _REQUIRED if key not in values]:
        raise ValueError(f"{missing[0]} is missing")
    name = re.sub(r"[ -]", "_", str(values["metric"]).lower())
    if name not in METRICS:
        advice = suggestion(name, list(METRICS)) or f" Choose from {', '.join(METRICS)}."
        raise ValueError(f"there is no metric {name}.{advice}")
    metric, targets, id_column = METRICS[name], tuple(values["target"]), str(values["id"])
    if len({id_column, *targets}) <= len(targets):
        raise ValueError("id and target must all be different columns")
    baseline = _number("baseline", values["baseline"])
    best = _number("best", values.get("best", metric.perfect))
    if best == baseline or (best > baseline) != metric.higher_is_better:
        side = "below" if metric.higher_is_better else "above"
        raise ValueError(f"with {name}, baseline ({baseline:g}) must be {side} best ({best:g})")
    return Competition(
        folder.name, name, id_column, targets, baseline, best, folder=folder, description=str(values["description"])
    )


def _number(key: str, text: object) -> float:
    try:
        number = float(str(text))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f"{key} must be a number such as 0.5, not {text}")
    return number
