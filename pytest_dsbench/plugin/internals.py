"""Every use of a name that pytest keeps private. CI runs them on the oldest and the newest supported release."""

from collections.abc import Iterator
from contextlib import suppress

import pytest
from _pytest.runner import pytest_runtest_protocol
from _pytest.skipping import evaluate_skip_marks, evaluate_xfail_marks

from pytest_dsbench.plugin import item as item_module


class SuiteModule(pytest.Module):
    """A suite's node. It has no file of its own, and collects the one test in ``item.py``."""

    def _getobj(self) -> object:
        return item_module

    def funcnamefilter(self, name: str) -> bool:
        """Whatever the project's ``python_functions`` says."""
        return name == "test_task"


def run_once(item: pytest.Item, nextitem: pytest.Item | None) -> bool:
    """pytest's own protocol, without the plugins that would replace it."""
    return pytest_runtest_protocol(item, nextitem)


def pass_over(item: pytest.Item, nextitem: pytest.Item | None) -> None:
    """Tear down what the next item does not need, as running this one would have."""
    item.session._setupstate.teardown_exact(nextitem)


def fixtures_of(item: pytest.Item) -> Iterator[pytest.FixtureDef[object]]:
    """Every definition of every fixture that an item uses, also those that a later one overrides."""
    assert isinstance(item, pytest.Function)
    known, manager = item._fixtureinfo.name2fixturedefs, item.session._fixturemanager
    for name in item.fixturenames:  # A hook may have added some since collection.
        yield from known.get(name) or manager.getfixturedefs(name, item) or ()


def is_skipped(item: pytest.Item) -> bool:
    with suppress(Exception, pytest.fail.Exception):  # pytest reports a faulty mark when it gets to the item.
        expected_failure = evaluate_xfail_marks(item)
        return bool(evaluate_skip_marks(item) or (expected_failure and not expected_failure.run))
    return True


def stop_capturing(config: pytest.Config) -> bool:
    """Go on as under ``-s``. False if output was not being captured."""
    capture = config.pluginmanager.get_plugin("capturemanager")
    if not (capture and capture.is_globally_capturing()):
        return False
    capture.stop_global_capturing()
    capture._method = "no"
    capture.start_global_capturing()
    return True
