"""The input files of a user's own problem."""

from collections.abc import Mapping
from pathlib import Path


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
