"""Joins the Ray cluster that ``RAY_ADDRESS`` names."""

import logging
import os
import socket
import sys
from importlib.util import find_spec
from urllib.parse import urlsplit

from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.util.secrets import hide_keys
from pytest_dsbench.util.text import one_line
from pytest_dsbench.util.threads import once, spawn

_ON_A_NODE = "Run on a machine of the cluster; `ray start --address=HEAD:6379 --num-cpus=0` makes this one join."


@once
def connect() -> None:
    """A program that has called ``ray.init`` itself keeps its connection."""
    if not find_spec("ray"):
        raise SandboxError("Ray is not installed. Run `pip install '.[ray]'` in a checkout, here and on each node.")
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        return
    address = os.environ.get("RAY_ADDRESS", "").strip()
    _require_reachable(address)
    if any(hide_keys(word) != word for word in sys.orig_argv):
        raise SandboxError("Ray would record this command line, which holds a key. Give the key in a variable.")
    # Otherwise Ray takes SIGTERM for a crash, and a late call at exit would start a cluster on this machine.
    os.environ.update(RAY_DISABLE_FAILURE_SIGNAL_HANDLER="1", RAY_ENABLE_AUTO_CONNECT="0")
    import ray
    from ray._private import ray_constants

    # Under `uv run`, Ray would upload the working folder, with its keys and gold answers, to every node.
    ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV = False
    try:
        # On the main thread, Ray would replace the run's own handler of SIGTERM.
        spawn(lambda: ray.init(address, logging_level=logging.ERROR, log_to_driver=False)).result()
    except Exception as problem:
        cause = one_line(str(problem.__cause__ or problem), 400)
        raise SandboxError(f"the Ray cluster at {address} cannot be joined: {cause} {_ON_A_NODE}") from None


def _require_reachable(address: str) -> None:
    """Ray itself would try for many minutes."""
    if not address or address == "local":
        raise SandboxError("set RAY_ADDRESS to the head of a running Ray cluster, as in 10.0.0.1:6379, or to auto.")
    if "://" in address:
        raise SandboxError(f"RAY_ADDRESS must be the head's HOST:PORT, without a scheme. {_ON_A_NODE}")
    if address == "auto":
        return
    try:
        head = urlsplit(f"//{address}")
        if not head.port:
            raise ValueError("it must be HOST:PORT")
        socket.create_connection((head.hostname, head.port), 10).close()
    except (OSError, ValueError) as problem:
        raise SandboxError(f"no Ray cluster answers at RAY_ADDRESS={address}: {problem}") from None
