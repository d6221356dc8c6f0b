"""A task's files as a sandbox gets them. Nothing is copied: each link is followed here, and its target is mounted."""

import os
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import cache
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.extend import DataError, digest_of
from pytest_dsbench.suites.tasks.folders import TaskFolder

MOST_MOUNTS = 1000
_FEW_MOUNTS = 50
_LEFTOVERS = ("output", "__pycache__")
"""What trying a task by hand leaves in its folder."""
_SMALL_BYTES = 1 << 20


class Files:
    """Remembers what it has read of the data that tasks share."""

    def __init__(self, root: Path) -> None:
        self._root = root.resolve()
        self._has_links = cache(_has_links)
        self._digest_of = cache(lambda path: digest_of({os.path.basename(path): Path(path)}))

    def of(self, folder: TaskFolder, role: str) -> dict[str, Path]:
        """The mounts of its ``input`` or ``private`` folder, by their paths in it. An empty path is the whole."""
        top = folder.file(role)
        if top is None:
            return {}
        if not top.is_dir():
            raise DataError(f"{top} must be a folder")
        if not os.access(top, os.R_OK):
            raise DataError(f"{top} cannot be read: Permission denied")
        names = sorted(os.listdir(top))
        if len(names) > _FEW_MOUNTS and not self._has_links(str(top.resolve())):
            return {"": top.resolve()}
        return self._mounts(top, names)

    def inputs(self, folder: TaskFolder) -> dict[str, Path]:
        """What the agent gets. Raises if a link would show it more than data."""
        inputs = self.of(folder, "input")
        own = [path.resolve() for role in ("yaml", "grader", "solution", "private") if (path := folder.file(role))]
        for name, target in inputs.items():
            holds_own = any(path.is_relative_to(target) or target.is_relative_to(path) for path in own)
            if holds_own or self._root.is_relative_to(target) or self._is_another_tasks(target):
                where = folder.path / folder.names["input"] / name
                raise DataError(f"{where} leads to {target}, which would show the agent how a task is graded")
        return inputs

    def for_grader(self, folder: TaskFolder) -> dict[str, Path]:
        """The whole folder, so that ``grade.py`` can import a module that lies beside it."""
        apart = [folder.names.get(role) for role in ("input", "private", "solution")]
        mounts = self._mounts(folder.path, [name for name in _own_names(folder) if name not in apart])
        for role in ("input", "private"):
            mounts |= {str(Path(role, name)): path for name, path in self.of(folder, role).items()}
        return mounts

    def digest(self, folders: Mapping[str, TaskFolder]) -> str:
        """Of all that the tasks hold, wherever it lies."""
        total = sha256()
        for task, folder in folders.items():
            for name in _own_names(folder):
                total.update(ascii(list(self._digests(f"{task}/{name}", f"{folder.path}/{name}"))).encode())
        return total.hexdigest()

    def _digests(self, name: str, path: str, depth: int = 0) -> Iterator[tuple[str, str]]:
        """Plain strings and no ``Path``, because this runs for every file of every task."""
        if os.path.isdir(path):
            if os.path.islink(path) and not self._has_links(real := os.path.realpath(path)):
                yield name, self._digest_of(real)
            elif depth < 20:  # A circle of links is that task's error, when it runs.
                for entry in sorted(os.listdir(path)) if os.access(path, os.R_OK) else ():
                    if entry != "__pycache__":
                        yield from self._digests(f"{name}/{entry}", f"{path}/{entry}", depth + 1)
        elif os.path.isfile(path) and os.access(path, os.R_OK):
            if os.path.islink(path) or os.path.getsize(path) > _SMALL_BYTES:
                yield name, self._digest_of(os.path.realpath(path))
                return
            with open(path, "rb") as file:
                data = file.read()
            # git may change the line ends of a text file.
            yield name, sha256(data if b"\0" in data else data.replace(b"\r\n", b"\n")).hexdigest()

    def _mounts(self, top: Path, names: list[str]) -> dict[str, Path]:
        """A folder with links in it is mounted piece by piece, as they would lead nowhere in a sandbox."""
        mounts = {}
        waiting: list[tuple[str, tuple[Path, ...]]] = [(name, (top.resolve(),)) for name in names]
        for name, above in waiting:
            path = top / name
            if not (path.is_file() or path.is_dir()):
                raise DataError(f"{path} is no file or folder, or is a link that leads nowhere")
            target = path.resolve()
            if any(place.is_relative_to(target) for place in above):
                raise DataError(f"{path} leads to {target}, which holds that link itself")
            if not os.access(target, os.R_OK):
                raise DataError(f"{path} cannot be read: Permission denied")
            if target.is_dir() and self._has_links(str(target)):
                waiting += [(f"{name}/{inner}", (*above, target)) for inner in sorted(os.listdir(target))]
            else:
                mounts[name] = target
            if len(waiting) > MOST_MOUNTS:
                raise DataError(
                    f"{top} has more than the limit of {MOST_MOUNTS:,} links, and entries beside them. "
                    "Move them into a folder without links, which may hold any number."
                )
        return mounts

    def _is_another_tasks(self, target: Path) -> bool:
        """Whether it is part of a task's folder, and not of its inputs."""
        if not target.is_relative_to(self._root):
            return False
        first, *rest = target.relative_to(self._root).parts
        is_task = not first.startswith((".", "_")) and (self._root / first).is_dir()
        return is_task and (not rest or rest[0].lower() != "input")


def _own_names(folder: TaskFolder) -> list[str]:
    return sorted(name for name in os.listdir(folder.path) if name not in _LEFTOVERS and not name.startswith("."))


def _has_links(folder: str) -> bool:
    folders = [folder]
    while folders:
        with suppress(OSError), os.scandir(folders.pop()) as entries:
            for entry in entries:
                if entry.is_symlink():
                    return True
                if entry.is_dir():
                    folders.append(entry.path)
    return False
