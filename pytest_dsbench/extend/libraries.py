"""Current libraries for data science, locked: the environment in which agents train their models."""

import re
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from pytest_dsbench.extend import Backend, BrokenEnvironment, Layer, SandboxSpec, WorkerSandbox

_LOCKS = Path(__file__).parent / "locks"
BASE = Layer("modeling-base", (_LOCKS / "base.txt").read_text(), system_packages=("libgomp1",))
PACKAGES = tuple(re.findall(r"^([a-z][\w-]*?)(?:-cpu)?$", (_LOCKS / "requirements.in").read_text(), re.MULTILINE))
"""Those that were asked for, without their dependencies."""

_LOAD_LIGHTGBM = (
    'python -c "import ctypes, importlib.util as u; '
    "ctypes.CDLL(u.find_spec('lightgbm').submodule_search_locations[0] + '/lib/lib_lightgbm.so')\""
)


def check_system_libraries(backend: Backend, layers: Sequence[Layer]) -> None:
    """LightGBM's wheel links against the system's libraries, and a model must not pay to find one missing."""
    if not any("libgomp1" in layer.system_packages for layer in layers):
        return
    with closing(WorkerSandbox(lambda: backend, SandboxSpec(layers=tuple(layers)))) as sandbox:
        trial = sandbox.run(_LOAD_LIGHTGBM)
    if trial.exit_code:
        cause = (trial.output.strip().splitlines() or ["it was killed"])[-1]
        raise BrokenEnvironment(
            f"LightGBM does not load in the modeling sandbox: {cause}. "
            "Install libgomp1 (apt) or libgomp (dnf), or use --dsbench-sandbox=docker."
        )
