"""The pinned libraries: their layers, and which of them a piece of code needs."""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from pathlib import Path

from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.sandbox.client import Program

TORCH_CPU = ("https://download.pytorch.org/whl/cpu", "torch==2.2.0+cpu")


def _layer(name: str, *modules: str, shortcut: tuple[str, str] | None = None) -> Layer:
    lock = (Path(__file__).parent / "locks" / f"{name}.txt").read_text()
    return Layer(f"ds1000-{name}", lock, modules, shortcut)


BASE = _layer("base")
EXTRAS = (
    _layer("tensorflow", "tensorflow", "keras", "tensorboard", "grpc", "clang"),
    _layer("torch", "torch", "torchgen", "functorch", shortcut=TORCH_CPU),
    _layer("xgboost", "xgboost"),
)
"""The large ones, which are installed only when some code imports them."""
LAYERS = (BASE, *EXTRAS)
VERSIONS = dict(re.findall(r"^([\w-]+)==(\S+)", BASE.lock, re.MULTILINE))
WITHOUT_AVX512 = {
    "NPY_DISABLE_CPU_FEATURES": "AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL"
}
"""NumPy's AVX-512 sort puts ties in another order, so that a verdict would depend on the processor."""

# What a warm parent imports. None of it may change what a solution can do without importing it:
# SciPy loads its subpackages on attribute access anyway, and scikit-learn and seaborn are concealed.
_ALWAYS = (
    "numpy",
    "numpy.testing",
    "pandas",
    "pandas.testing",
    "pandas.io.formats.string",
    "pandas.core.reshape.reshape",
    "pandas.core.resample",
)
_SCIPY = (
    "cluster",
    "fft",
    "fftpack",
    "integrate",
    "interpolate",
    "ndimage",
    "optimize",
    "signal",
    "sparse",
    "stats",
)
_SKLEARN = (
    "calibration", "cluster", "compose", "datasets", "decomposition", "ensemble", "feature_extraction.text",
    "feature_selection", "linear_model", "metrics", "model_selection", "pipeline", "preprocessing", "svm", "tree",
)  # fmt: skip
_SCIENCE = (*(f"scipy.{name}" for name in _SCIPY), *(f"sklearn.{name}" for name in _SKLEARN))
_PLOTS = ("matplotlib.pyplot", "pandas.plotting._matplotlib", "scipy.stats", "seaborn")


def layers_for(*code: str) -> set[Layer]:
    """The layers that the code visibly imports. The grader catches the remaining imports as they happen."""
    imported = {name for text in code for name in _imports(text)}
    return {BASE, *(layer for layer in EXTRAS if imported.intersection(layer.modules))}


def in_order(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    chosen = set(layers)
    return tuple(layer for layer in LAYERS if layer in chosen)


def program_for(tests: str, solution: str, layers: Collection[Layer]) -> Program:
    """The warm parent for a job. It depends on the job alone, never on what else is installed."""
    preload = list(_ALWAYS)
    frameworks = [layer.modules[0] for layer in EXTRAS[:2] if layer in layers]
    if re.search(r"^(import matplotlib\.|from matplotlib import )py(plot|lab)", tests, re.MULTILINE):
        preload += _PLOTS
    elif not frameworks and not {"scipy", "sklearn"}.isdisjoint(_imports(tests) | _imports(solution)):
        preload += _SCIENCE
    checked = {name: VERSIONS[name] for name in ("numpy", "pandas", "scipy", "scikit-learn", "matplotlib")}
    options = {"preload": [*preload, *frameworks], "versions": checked}
    return Program(f"{__package__}.inside.checker", [layer.name for layer in in_order(layers)], options)


@lru_cache(maxsize=64)
def _imports(code: str) -> frozenset[str]:
    lines = re.findall(r"\bfrom[ \t]+(\w+)[\w.]*[ \t]+import\b|\bimport[ \t]+([\w., \t]+)", code)
    return frozenset(word for package, names in lines for word in (package, *re.findall(r"(?:^|,)\s*(\w+)", names)))
