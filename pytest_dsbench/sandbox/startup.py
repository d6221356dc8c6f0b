"""What a new worker is sent: its source, and its setup."""

import re
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from pathlib import Path
from typing import Any

from pytest_dsbench.core.sandbox import SandboxSpec

INSIDE = "pytest_dsbench.sandbox.inside"
_ROOT = Path(__file__).parents[2]
_THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "NUMEXPR_NUM_THREADS",
    "LOKY_MAX_CPU_COUNT",
    "TF_NUM_INTRAOP_THREADS",
    "TF_NUM_INTEROP_THREADS",
)


def worker_setup(spec: SandboxSpec, places: Mapping[str, Any]) -> dict[str, Any]:
    temp = places["writable"][1]
    libraries = [*places.get("libraries", ()), *(f"{layer}/.libs" for layer in places["layers"].values())]
    env = {
        "PATH": f"{places['python'].rpartition('/')[0]}:/usr/local/bin:/usr/bin:/bin",
        "PYTHONPATH": ":".join(places["layers"].values()),
        "HOME": temp,
        "TMPDIR": temp,
        "JOBLIB_TEMP_FOLDER": temp,
        "USER": "sandbox",
        "LANG": "C.UTF-8",
        "TZ": "UTC",
        "PYTHONHASHSEED": "0",
        "PYTHONDONTWRITEBYTECODE": "1",
        "PIP_DISABLE_PIP_VERSION_CHECK": "1",
        "MPLBACKEND": "Agg",
        "TF_CPP_MIN_LOG_LEVEL": "3",
        **dict.fromkeys(_THREAD_VARIABLES, str(spec.limits.cpus)),
        "LD_LIBRARY_PATH": ":".join(libraries),
        **{name: value.replace("$INPUT", places["input"]) for name, value in spec.env.items()},
    }
    return {**places, "env": env, "limits": asdict(spec.limits), "network": spec.network, "has_output": spec.has_output}


@cache
def source_of(module: str) -> str:
    return _ROOT.joinpath(*module.split(".")).with_suffix(".py").read_text(encoding="utf-8")


@cache
def sources_of(*modules: str) -> dict[str, str]:
    """The modules, each after those of ours that it imports."""
    ordered: dict[str, str] = {}
    for module in modules:
        ordered |= sources_of(*re.findall(r"^from (pytest_dsbench\S+) import", source_of(module), re.MULTILINE))
        ordered[module] = source_of(module)
    return ordered
