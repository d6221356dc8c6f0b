import os

import pytest
from ray_cluster import Cluster

from pytest_dsbench.sandbox.environment import ensure_layer


@pytest.fixture(scope="module")
def cluster(request, tmp_path_factory):
    """A head and two nodes, which start with the module's ``LAYERS`` and see none of the tests' files."""
    if os.geteuid():
        pytest.skip("needs root, for network namespaces")
    for layer in request.module.LAYERS:
        ensure_layer(layer, print)
    with Cluster(request.module.LAYERS, hidden=[tmp_path_factory.getbasetemp()]) as cluster:
        cluster.add("node1", "node2")
        yield cluster


@pytest.fixture
def driver(project, cluster):
    """A project whose commands run on the head's network. It is the only place where Ray may be started."""
    project.prefix = cluster.prefix
    project.env |= cluster.env
    return project
