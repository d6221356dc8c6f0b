"""What a user's own problem declares, in ``task.yaml`` or a record's metadata: packages, tags and input files."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path

from pytest_dsbench.extend import Result, Task, Usage, parse_requirements

MOST_TAGS = 50
_USAGE = [field.name for field in fields(Usage)]
# Tags become JUnit properties and table columns, beside these.
_RESERVED = {"agent", "run", "outcome", *(field.name for field in fields(Result)), *_USAGE}
_RESERVED |= {f"judge_{name}" for name in _USAGE}
_WITHOUT_VALUE = "yes"


def packages_in(value: object) -> tuple[str, ...]:
    """Like the other readers here, it raises ``ValueError``."""
    items = value if isinstance(value, list) else [value or ""]
    if not all(isinstance(item, str) for item in items):
        raise ValueError("packages must be a list, such as [polars, pandas>=2]")
    return parse_requirements(",".join(map(str, items)))


def with_tags(task: Task, value: object) -> Task:
    """``value`` has names with values, or names alone."""
    tags: dict[str, str] = {}
    for given, text in _pairs(value):
        name = re.sub(r"\s+", "_", str(given).strip().lower())
        if not isinstance(given, str) or not re.fullmatch(r"\w[\w.-]{0,59}", name):
            raise ValueError(f"{given!r:.80} cannot be a tag's name: use up to 60 letters, digits, hyphens and dots")
        if name in _RESERVED:
            raise ValueError(f"a tag cannot be called {name}, as every result has a {name} of its own")
        if not isinstance(text, str | int | float) or not 0 < len(str(text).strip()) <= 200:
            raise ValueError(f"the tag {name} needs one value, of up to 200 characters")
        if name in tags:
            raise ValueError(f"the tag {name} is given twice")
        tags[name] = " ".join(str(text).split())
    if len(tags) > MOST_TAGS:
        raise ValueError(f"it has more than the limit of {MOST_TAGS} tags")
    keywords = tuple(f"{name}:{text.replace(' ', '_')}" for name, text in tags.items())
    return replace(task, tags={**task.tags, **tags}, keywords=keywords)


def _pairs(value: object) -> Iterable[tuple[object, object]]:
    if isinstance(value, dict):
        yield from value.items()
        return
    for item in value if isinstance(value, list) else filter(str.strip, re.split("[,;]", str(value or ""))):
        yield from item.items() if isinstance(item, dict) else [(item, _WITHOUT_VALUE)]


def inputs_in(folder: Path, suite_folder: Path) -> Mapping[str, Path]:
    """The entries of an ``input`` folder. A link may lead to shared data, but never to a test or a solution."""
    if not folder.is_dir():
        raise ValueError(f"{folder} must be a folder")
    inputs = {path.name: path for path in sorted(folder.iterdir()) if not path.name.startswith(".")}
    root = suite_folder.resolve()
    task = folder.parent.resolve()
    for path in inputs.values():
        if not path.exists():
            raise ValueError(f"{path} is a link to nothing")
        real = path.resolve()
        for private in (root, task):
            is_input = real.is_relative_to(private) and _is_in_an_input(real.relative_to(private).parts)
            if private.is_relative_to(real) or (real.is_relative_to(private) and not is_input):
                raise ValueError(f"{path} leads to {real}, where it would show tests or solutions to the agent")
        if inner := next((inner for inner in path.rglob("*") if inner.is_symlink()), None):
            raise ValueError(f"{inner} is a link, which a sandbox can follow only directly in {folder}")
    return inputs


def _is_in_an_input(parts: tuple[str, ...]) -> bool:
    place = 2 if parts[:1] == ("tasks",) else 0
    return len(parts) > place and parts[place].lower() == "input"
