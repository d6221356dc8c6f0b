"""A sweep's folder. It holds a run folder for each agent, and ``sweep.json``, which lists them."""

import json
from collections.abc import Iterable
from pathlib import Path

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.util.files import write_whole

FOLDER_NAME = "sweep"
"""In ``reports``, beside the folders of single agents."""
_LIST = "sweep.json"


def is_sweep(folder: Path) -> bool:
    return (folder / _LIST).is_file()


def runs_in(folder: Path) -> list[Path]:
    """A sweep's run folders, in the order in which its agents were named. Any other folder stands for itself."""
    if not is_sweep(folder):
        return [folder]
    found = {path.parent.name: path.parent for path in sorted(folder.glob("*/run.json"))}
    listed = [found.pop(name) for name in agents_in(folder) if name in found]
    return [*listed, *found.values()]


def agents_in(folder: Path) -> list[str]:
    """The names of the latest invocation's agents. None are known if the list is damaged."""
    try:
        return [str(name) for name in json.loads((folder / _LIST).read_bytes())["agents"]]
    except (OSError, ValueError, KeyError, TypeError):
        return []


def mark_as_sweep(folder: Path, agents: Iterable[str]) -> None:
    try:
        write_whole(folder / _LIST, json.dumps({"agents": list(agents)}, indent=1).encode())
    except OSError as problem:
        raise SettingsError(f"The folder {folder} cannot be written: {problem.strerror}.") from None
