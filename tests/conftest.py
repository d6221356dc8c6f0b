"""Decides which of the project's own tests can run on this machine. In CI, all must."""

import os

import pytest

from support import DATA, Project

_NEEDS = {
    "shared": (DATA.is_dir(), "needs the real data in ../shared"),
    "docker": ("DSBENCH_TEST_IMAGE" in os.environ, "needs a Docker engine, and DSBENCH_TEST_IMAGE naming a base image"),
    "full": ("DSBENCH_TEST_FULL" in os.environ, "sweeps a whole benchmark; set DSBENCH_TEST_FULL=1"),
    "slow": ("DSBENCH_TEST_ALL" in os.environ, "is slow; set DSBENCH_TEST_ALL=1"),
}


def pytest_collection_modifyitems(items):
    """Files with slow or Docker tests go first, so that no worker is left alone with one at the end."""
    slow = {item.path for item in items if item.get_closest_marker("slow") or item.get_closest_marker("docker")}
    items.sort(key=lambda item: item.path not in slow)


def pytest_runtest_setup(item):
    for marker, (available, reason) in _NEEDS.items():
        if item.get_closest_marker(marker) and not available:
            pytest.skip(reason)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and "DSBENCH_TEST_ALL" in os.environ and os.environ.get("CI"):
        report.outcome, report.longrepr = "failed", f"no test may be skipped in CI: {report.longrepr}"
    return report


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


_LEVELS = ["bwrap", "landlock", pytest.param("docker", marks=pytest.mark.docker)]


@pytest.fixture(scope="module", params=os.environ.get("DSBENCH_TEST_LEVEL", "").split() or _LEVELS)
def level(request):
    """Each sandbox level that isolates. ``tests/cluster`` names ``ray`` for a run on its cluster."""
    return request.param
