"""The pinned libraries: their layers, and which of them a piece of code needs."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from pathlib import Path

from pytest_dsbench.extend import Layer, Program
from pytest_dsbench.suites.ds1000.problems import OFFICIAL_FOLDER, VERIFIED_FOLDER, Problem

_TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


@dataclass(frozen=True)
class Libraries:
    """One edition's."""

    base: Layer
    extras: tuple[Layer, ...]
    """The large ones, which are installed only when some code imports them."""
    avx512: str
    """NumPy's names for these features. Their sort puts ties in another order, so that a verdict would depend on the
    processor."""

    @classmethod
    def read(cls, folder: Path, prefix: str, avx512: str) -> "Libraries":
        def layer(name: str, *modules: str) -> Layer:
            return Layer(f"{prefix}-{name}", (folder / "locks" / f"{name}.txt").read_text(), modules)

        torch = layer("torch", "torch", "torchgen", "functorch")
        extras = (
            layer("tensorflow", "tensorflow", "keras", "tensorboard", "grpc", "clang"),
            replace(torch, shortcut=(_TORCH_CPU_INDEX, f"torch=={pins_of(torch)['torch']}+cpu")),
            layer("xgboost", "xgboost"),
        )
        return cls(layer("base"), extras, avx512)

    @property
    def layers(self) -> tuple[Layer, ...]:
        return (self.base, *self.extras)


@cache
def pins_of(layer: Layer) -> Mapping[str, str]:
    return dict(re.findall(r"^([\w.-]+)==(\S+)", layer.lock, re.MULTILINE))


OFFICIAL = Libraries.read(
    OFFICIAL_FOLDER, "ds1000", "AVX512F AVX512CD AVX512_KNL AVX512_KNM AVX512_SKX AVX512_CLX AVX512_CNL AVX512_ICL"
)
VERIFIED = Libraries.read(VERIFIED_FOLDER, "ds1000-verified", "X86_V4 AVX512_ICL AVX512_SPR")
BASE, EXTRAS = OFFICIAL.base, OFFICIAL.extras
LAYERS = (*OFFICIAL.layers, *VERIFIED.layers)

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


def layers_for(problem: Problem, *code: str) -> set[Layer]:
    """The layers that its tests and ``code`` visibly import. The grader catches other imports as they happen."""
    imported = {name for text in (problem.tests, *code) for name in imports_in(text)}
    wanted = (layer for layer in _extras(problem) if imported.intersection(layer.modules))
    return {*(problem.environment or (_libraries(problem).base,)), *wanted}


def absent_for(problem: Problem, layers: Collection[Layer]) -> Mapping[str, Layer]:
    """The modules whose import asks for a layer beyond ``layers``."""
    absent = (layer for layer in _extras(problem) if layer not in layers)
    return {module: layer for layer in absent for module in layer.modules}


def in_order(layers: Iterable[Layer]) -> tuple[Layer, ...]:
    chosen = set(layers)
    others = sorted(chosen.difference(LAYERS), key=lambda layer: layer.name)
    return (*(layer for layer in LAYERS if layer in chosen), *others)


def program_for(problem: Problem, solution: str, layers: Collection[Layer]) -> Program:
    """The warm parent for a job. It depends on the job alone, never on what else is installed."""
    base = _libraries(problem).base
    if base in layers:
        preload = _preloaded(problem, solution, layers)
        checked = {name: pins_of(base)[name] for name in ("numpy", "pandas", "scipy", "scikit-learn", "matplotlib")}
    else:  # Other libraries may start threads on import, which a fork would lose.
        pinned = {name: version for layer in layers for name, version in pins_of(layer).items()}
        checked = {name: pinned[name] for name in ("numpy", "pandas") if name in pinned}
        preload = list(checked)
    options = {"preload": preload, "versions": checked, "shortcuts": not problem.is_verified}
    return Program(f"{__package__}.inside.checker", [layer.name for layer in in_order(layers)], options)


def _libraries(problem: Problem) -> Libraries:
    return VERIFIED if problem.is_verified else OFFICIAL


def _extras(problem: Problem) -> Sequence[Layer]:
    """They are built for the base's versions, and yield to a package of the same name that the user added."""
    if problem.environment and BASE not in problem.environment:
        return ()
    added = {name for layer in problem.environment for name in pins_of(layer)}
    return [layer for layer in _libraries(problem).extras if layer.modules[0] not in added]


def _preloaded(problem: Problem, solution: str, layers: Collection[Layer]) -> list[str]:
    tests = problem.tests
    frameworks = [layer.modules[0] for layer in _libraries(problem).extras[:2] if layer in layers]
    if "torch" in frameworks:
        # Each takes up to a second to import: one at the first comparison, if PyTorch is recent, and one at the first
        # optimiser.
        frameworks += ["torch.distributed.tensor", "torch._dynamo"] if problem.is_verified else ["torch._dynamo"]
    if re.search(r"^(import matplotlib\.|from matplotlib import )py(plot|lab)", tests, re.MULTILINE):
        return [*_ALWAYS, *_PLOTS, *frameworks]
    if not frameworks and not {"scipy", "sklearn"}.isdisjoint(imports_in(tests) | imports_in(solution)):
        return [*_ALWAYS, *_SCIENCE]
    return [*_ALWAYS, *frameworks]


@lru_cache(maxsize=64)
def imports_in(code: str) -> frozenset[str]:
    lines = re.findall(r"\bfrom[ \t]+(\w+)[\w.]*[ \t]+import\b|\bimport[ \t]+([\w., \t]+)", code)
    return frozenset(word for package, names in lines for word in (package, *re.findall(r"(?:^|,)\s*(\w+)", names)))
