"""Spares the garbage collector what a run has loaded by the time that its first item starts."""

import gc
from functools import cache

import pytest


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop() -> None:
    """pytest and Python both collect several times as they end, and each pass would visit every module again."""
    _freeze_once()


@cache
def _freeze_once() -> None:
    """Frozen cycles are never freed, so a program that calls ``pytest.main`` again must not add more."""
    gc.freeze()
