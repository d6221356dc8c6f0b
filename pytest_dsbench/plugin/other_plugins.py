"""Keeps a project's own pytest set-up from changing a score.

The runner runs each task once whatever a rerun plugin asks, and the scheduler replaces every
``--dist`` mode. The rest is here.
"""

from collections.abc import Collection, Iterable

import pytest

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.plugin.collection import entry_of

_PICK_BY_OUTCOME = {"lf": "--lf", "stepwise": "--sw", "stepwise_skip": "--sw-skip", "stepwise_reset": "--sw-reset"}


def check_options(config: pytest.Config) -> None:
    for dest, option in _PICK_BY_OUTCOME.items():
        if config.getoption(dest, False):
            raise SettingsError(
                f"{option} cannot be used with --agent: a second try at failed tasks would raise the score. "
                "To finish a run and retry its errors, use --dsbench-resume."
            )


def check_ids(nodeids: Iterable[str], known: Collection[str]) -> None:
    ours = tuple(f"dsbench/{suite}::" for suite in SUITES)
    for nodeid in nodeids:
        if nodeid.startswith(ours) and nodeid not in known:
            raise SettingsError(
                f"A plugin or a parametrized fixture repeats the benchmark's tasks, as in {nodeid}. "
                "Use --dsbench-epochs for repeats, and a further --agent for each agent."
            )


@pytest.hookimpl(optionalhook=True, tryfirst=True)
def pytest_timeout_set_timer(item: pytest.Item) -> bool | None:
    """Episodes have their own limits. pytest-timeout's are meant for the project's tests."""
    return True if entry_of(item) else None
