"""The suites by name, for parts that must not import one."""

from collections.abc import Iterator, Mapping
from pkgutil import resolve_name

from pytest_dsbench.core.suite import Suite


class _Suites(Mapping[str, type[Suite]]):
    """Loads a suite when it is asked for. That must stay cheap: every pytest worker loads all."""

    def __init__(self, **paths: str) -> None:
        self._paths = paths

    def __getitem__(self, name: str) -> type[Suite]:
        suite: type[Suite] = resolve_name(self._paths[name])
        return suite

    def __iter__(self) -> Iterator[str]:
        return iter(self._paths)

    def __len__(self) -> int:
        return len(self._paths)


SUITES = _Suites(
    ds1000="pytest_dsbench.suites.ds1000.suite:Ds1000",
    analysis="pytest_dsbench.suites.analysis.suite:Analysis",
    modeling="pytest_dsbench.suites.modeling.suite:Modeling",
)
