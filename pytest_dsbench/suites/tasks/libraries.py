"""The packages in a task's sandboxes."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from pytest_dsbench.extend import Layer, LockFile, added_layers
from pytest_dsbench.extend.libraries import BASE, PACKAGES

if TYPE_CHECKING:
    from pytest_dsbench.suites.tasks.folders import TaskFolder

_LOCKS = Path(__file__).parent / "locks"
DEFAULT = (BASE, Layer("tasks-base", (_LOCKS / "base.txt").read_text()))
"""Modeling's libraries, and a few more for databases and workbooks."""
_NAMED = (*PACKAGES, "pillow", "duckdb", "polars", "openpyxl", "python-calamine", "xlsxwriter")


class Libraries:
    def __init__(self, root: Path, added: Sequence[str]) -> None:
        """``added`` are the packages that the run adds to every task's."""
        self._root, self._added = root, tuple(added)
        self._known: dict[tuple[str, ...], tuple[Layer, ...]] = {}

    def layers(self, folder: TaskFolder) -> tuple[Layer, ...]:
        """The first call for a list of packages may need a package index."""
        packages = folder.declared.packages
        if packages not in self._known:
            layers = (self.lock_file(folder).layer("tasks-own"),) if packages else DEFAULT
            whole = replace(layers[-1], lock="".join(layer.lock for layer in layers))
            self._known[packages] = (*layers, *added_layers(whole, self._added))
        return self._known[packages]

    def lock_file(self, folder: TaskFolder) -> LockFile:
        return LockFile(self._root, folder.declared.packages, str(folder.path))

    def has_recalc(self, folder: TaskFolder) -> bool:
        return "formulon" in self._versions(folder)

    def describe(self, folder: TaskFolder) -> str:
        """The packages that were asked for, with their versions."""
        versions = self._versions(folder)
        asked = [re.split(r"[^\w.-]", name)[0] for name in (*(folder.declared.packages or _NAMED), *self._added)]
        names = dict.fromkeys(re.sub(r"[._]", "-", name) for name in asked)
        return ", ".join(f"{name} {versions.get(name, '')}".strip() for name in names)

    def _versions(self, folder: TaskFolder) -> dict[str, str]:
        """A lock that spans several Pythons lists the oldest's first, which is the sandbox's."""
        lock = "".join(layer.lock for layer in self.layers(folder))
        return dict(reversed(re.findall(r"^([\w.-]+?)(?:-cpu)?==(\S+)", lock, re.MULTILINE)))
