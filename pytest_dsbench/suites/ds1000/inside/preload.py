"""Imports libraries ahead of time, without letting a solution notice."""

import builtins
import os
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from importlib.metadata import version
from types import ModuleType, SimpleNamespace
from typing import Any

from pytest_dsbench.suites.ds1000.inside.drawing import speed_up_drawing, warm_up_drawing
from pytest_dsbench.suites.ds1000.inside.learning import speed_up_learning

_AVX2_KERNELS = {
    "OPENBLAS_CORETYPE": "Haswell",
    "ATEN_CPU_CAPABILITY": "avx2",
    "MKL_CBWR": "COMPATIBLE",  # The one setting that MKL honours on AMD's processors too.
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "TF_ENABLE_ONEDNN_OPTS": "0",
}


def load_libraries(options: Mapping[str, Any]) -> None:
    _pin_kernels()
    for package, pinned in options["versions"].items():
        if version(package) != pinned:
            raise ImportError(f"{package} is at version {version(package)}, not {pinned}")
    concealed = [name for name in options["preload"] if name.startswith(("sklearn", "seaborn"))]
    for name in options["preload"]:
        if name not in concealed:
            import_module(name)
    brings = import_all(concealed)
    if "matplotlib.pyplot" in options["preload"]:
        if options["shortcuts"]:
            speed_up_drawing()
        warm_up_drawing()
    if options["shortcuts"] and any(name.startswith("sklearn") for name in concealed):
        speed_up_learning()
    conceal("sklearn", brings)
    if "seaborn" in concealed:
        conceal_seaborn(brings)


def _pin_kernels() -> None:
    """Each kernel rounds in its own way, and some tests compare floats bit for bit."""
    with open("/proc/cpuinfo") as file:
        flags = next((line.split() for line in file if line.startswith("flags")), [])
    if "avx2" in flags and "fma" in flags:
        os.environ.update(_AVX2_KERNELS)


def import_all(names: Sequence[str]) -> dict[str, set[str]]:
    """Import ``names``. Gives, for each module, the ones that running it imported."""
    brings: dict[str, set[str]] = defaultdict(set)
    running = [""]
    original = builtins.__import__

    # Python sets this flag around running a module, and reads it at each later import, even from C.
    def read_flag(spec: ModuleSpec) -> bool:
        brings[running[-1]].add(spec.name)
        return spec.name in running

    def set_flag(spec: ModuleSpec, starts: bool) -> None:
        if starts:
            brings[running[-1]].add(spec.name)
            running.append(spec.name)
        else:
            running.remove(spec.name)

    # It does not for `from package import module`.
    def recording(name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0) -> Any:
        module = original(name, globals, locals, fromlist, level)
        brings[running[-1]].update(f"{module.__name__}.{item}" for item in fromlist or ())
        return module

    builtins.__import__ = recording
    ModuleSpec._initializing = property(read_flag, set_flag)  # type: ignore[attr-defined]
    try:
        for name in names:
            import_module(name)
    finally:
        builtins.__import__ = original
        del ModuleSpec._initializing  # type: ignore[attr-defined]
    return brings


def conceal(package: str, brings: dict[str, set[str]], on_import: Callable[[], None] = lambda: None) -> None:
    """Make ``package`` look not yet imported, and bring its modules back one import at a time.

    Otherwise ``import sklearn`` followed by ``sklearn.svm.SVC`` would work here and nowhere else.
    """
    hidden = {name: sys.modules.pop(name) for name in list(sys.modules) if name.partition(".")[0] == package}
    specs = {name: module.__spec__ for name, module in hidden.items()}
    attached = set()
    for name, module in hidden.items():
        parent, _, child = name.rpartition(".")
        if parent in hidden and vars(hidden[parent]).get(child) is module:
            delattr(hidden[parent], child)
            attached.add(name)

    def reveal(name: str) -> None:
        parent, _, child = name.rpartition(".")
        if parent in hidden:
            reveal(parent)
        if module := hidden.pop(name, None):
            module.__spec__ = specs[name]
            sys.modules[name] = module
            if name in attached:
                setattr(sys.modules[parent], child, module)
            for other in brings.get(name, ()):
                reveal(other)
            if name == package:
                on_import()

    def execute(module: ModuleType) -> None:
        reveal(module.__name__)

    loader: Any = SimpleNamespace(create_module=lambda spec: hidden[spec.name], exec_module=execute)

    def find(name: str, *_: object) -> ModuleSpec | None:
        if name not in hidden:
            return None
        return ModuleSpec(name, loader, origin=getattr(specs[name], "origin", None))

    sys.meta_path.insert(0, SimpleNamespace(find_spec=find))


def on_missing(modules: Collection[str], request: Callable[[str], object]) -> Any:
    """End the job with a request for the layer when one of ``modules`` is imported and is not there.

    Gives the finder that it adds to ``sys.meta_path``.
    """

    def find(name: str, *_: object) -> None:
        if name in modules and not _torch_is_surveying():
            request(name)
            os._exit(1)

    finder = SimpleNamespace(find_spec=find)
    sys.meta_path.append(finder)
    return finder


def _torch_is_surveying() -> bool:
    """Its optimisers load a module that looks up where TensorFlow and others are, and imports none of them."""
    spec = getattr(sys.modules.get("torch._dynamo.skipfiles"), "__spec__", None)
    return getattr(spec, "_initializing", False)


def conceal_seaborn(brings: dict[str, set[str]]) -> None:
    """Importing it also registers colour maps, and notes the settings for ``reset_orig``."""
    matplotlib, seaborn = import_module("matplotlib"), import_module("seaborn")
    maps = {name + end: getattr(seaborn.cm, name + end) for name in seaborn.cm._lut_dict for end in ("", "_r")}
    for name in maps:
        matplotlib.colormaps.unregister(name)

    def on_import() -> None:
        vars(seaborn)["_orig_rc_params"] = matplotlib.rcParams.copy()
        for name, colours in maps.items():
            seaborn._compat.register_colormap(name, colours)

    conceal("seaborn", brings, on_import)
