"""The engine for plain Python."""

from pytest_dsbench.engine.engine import Engine


class Bench(Engine):
    """The suites under one set of settings, given as keywords: ``Bench(data="starter")``."""
