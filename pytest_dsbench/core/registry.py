"""The installed suites and sandbox backends, from the entry points of every distribution, this one included."""

from collections.abc import Iterator, Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Any, TypeVar

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.suite import Suite

T = TypeVar("T")
_PACKAGE = "pytest_dsbench"


class Registry(Mapping[str, T]):
    """The classes of one entry point group. Each is imported when it is first asked for."""

    def __init__(self, group: str) -> None:
        self._group = group
        self._loaded: dict[str, T] = {}

    def __getitem__(self, name: str) -> T:
        if name not in self._loaded:
            point = _declared(self._group)[name]
            try:
                self._loaded[name] = self._checked(name, point.load())
            except Exception as problem:
                raise SettingsError(
                    f"{name} in {self._group} does not load from {point.value}: {type(problem).__name__}: {problem}. "
                    f"Fix or uninstall {_owner(point)}."
                ) from None
        return self._loaded[name]

    def __iter__(self) -> Iterator[str]:
        return iter(_declared(self._group))

    def __len__(self) -> int:
        return len(_declared(self._group))

    def _checked(self, name: str, loaded: Any) -> Any:
        # Runs are told apart by that name.
        if getattr(loaded, "name", None) != name:
            raise ValueError(f'its class needs name = "{name}"')
        return loaded


class _Suites(Registry[type[Suite]]):
    def __iter__(self) -> Iterator[str]:
        return iter(sorted(super().__iter__(), key=lambda name: (self[name].order, name)))

    def _checked(self, name: str, loaded: Any) -> Any:
        if not (isinstance(loaded, type) and issubclass(loaded, Suite)):
            raise TypeError("it is no subclass of pytest_dsbench.extend.Suite")
        if loaded.__abstractmethods__:
            raise TypeError(f"its class lacks {', '.join(sorted(loaded.__abstractmethods__))}")
        if not name.isidentifier() or name != name.lower() or name.startswith("_") or name in _FINGERPRINT_PARTS:
            raise ValueError(f"a suite's name is a lower-case identifier other than {', '.join(_FINGERPRINT_PARTS)}")
        return super()._checked(name, loaded)


_FINGERPRINT_PARTS = ("agent", "model", "sandbox", "settings")
SUITES = _Suites(f"{_PACKAGE}.suites")


_installed = cache(entry_points)
"""One scan serves both groups."""


@cache
def _declared(group: str) -> dict[str, EntryPoint]:
    by_name: dict[str, EntryPoint] = {}
    for point in _installed().select(group=group):
        first = by_name.setdefault(point.name, point)
        if first.value != point.value:
            raise SettingsError(f"Both {_owner(first)} and {_owner(point)} add {point.name} to {group}. Uninstall one.")
    return by_name


def _owner(point: EntryPoint) -> str:
    return point.dist.name if point.dist else "pytest-dsbench"
