"""Former names, until ``activation.py`` and ``workers.py`` use those of ``state.py``."""

from pytest_dsbench.plugin.state import MAIN
from pytest_dsbench.plugin.state import WorkerInfo as Arrival

__all__ = ["MAIN", "Arrival"]
