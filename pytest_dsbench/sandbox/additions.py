"""Packages that a user asks for, resolved once into a locked layer."""

import platform
import re
import tempfile
from collections.abc import Sequence
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.core.errors import SettingsError
from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.sandbox.environment import PYTHON, uv
from pytest_dsbench.store.cache import exclusive
from pytest_dsbench.util.files import write_whole

_VERSION = r"(?:[=!~]=|[<>]=?)\s*\d[\w.*+!]*"
_REQUIREMENT = re.compile(
    rf"([A-Za-z0-9][\w.-]*(?:\[[\w.,\s-]+\])?(?:\s*{_VERSION}(?:\s*,\s*{_VERSION})*)?)(?:[\s,;]+|$)", re.ASCII
)
_TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def parse_requirements(typed: str) -> tuple[str, ...]:
    """Names with optional extras and versions. Addresses, paths and options cannot be locked, so none is taken."""
    text, position, found = typed.strip(" ,;\t\r\n"), 0, set()
    while position < len(text):
        if not (match := _REQUIREMENT.match(text, position)):
            raise ValueError(
                f"{text[position:].split()[0]} is not a package's name. "
                "Give names with optional versions, such as 'torch catboost==1.2.8'."
            )
        found.add("".join(match[1].lower().split()))
        position = match.end()
    return tuple(sorted(found))


def requirements_in(setting: str) -> tuple[str, ...]:
    """Those of ``--dsbench-packages``."""
    try:
        return parse_requirements(setting)
    except ValueError as problem:
        raise SettingsError(f"--dsbench-packages: {problem}") from None


def added_layers(base: Layer, requirements: Sequence[str]) -> tuple[Layer, ...]:
    """What the ``requirements`` of ``--dsbench-packages`` need beyond ``base``."""
    try:
        lock = kept_lock(requirements, base) if requirements else ""
    except ValueError as problem:
        raise SettingsError(f"--dsbench-packages: {problem}") from None
    return (layer_of(f"{base.name}-added", lock),) if lock else ()


def layer_of(name: str, lock: str) -> Layer:
    torch = re.search(r"^torch==[\d.]+(?=\s)", lock, re.MULTILINE)
    shortcut = (_TORCH_CPU_INDEX, f"{torch[0]}+cpu") if torch else None
    needs_openmp = re.search(r"^lightgbm==", lock, re.MULTILINE)
    return Layer(name, lock, shortcut=shortcut, system_packages=("libgomp1",) if needs_openmp else ())


def kept_lock(requirements: Sequence[str], base: Layer | None) -> str:
    """What ``requirements`` need, beyond ``base`` if there is one. Raises ``ValueError`` if they cannot be met.

    The first resolution is kept, so later runs get the same.
    """
    key = sha256(" ".join([base.key if base else "", _machine(), *requirements]).encode()).hexdigest()[:12]
    path = cache_dir() / "locks" / f"added-{key}.txt"
    if not path.exists():
        with exclusive(path):
            if not path.exists():
                write_whole(path, resolve(requirements, base).encode())
    return path.read_text()


def resolve(requirements: Sequence[str], base: Layer | None) -> str:
    """``kept_lock``, with the newest versions that the package index has now."""
    options = ["--python-version", PYTHON, "--python-platform", f"{_machine()}-manylinux_2_28"]
    options += ["--only-binary", ":all:", "--generate-hashes", "--no-header", "--no-annotate", "--quiet"]
    pinned = base.lock if base else ""
    with tempfile.TemporaryDirectory() as folder:
        pins = Path(folder, "locked.txt")
        pins.write_text(pinned)
        done = uv("pip", "compile", *options, "--constraint", pins, "-", stdin="\n".join(requirements))
    if done.returncode:
        failure = f"added to the locked {base.name} environment" if base else "installed together"
        raise ValueError(
            f"{' '.join(requirements)} cannot be {failure}. "
            f"Each needs a wheel for Python {PYTHON}, and a package index once. uv said:\n{done.stderr.strip()[-1500:]}"
        )
    present = set(re.findall(r"^([\w.-]+)==", pinned, re.MULTILINE))
    entries = re.split(r"\n(?=\w)", done.stdout.strip())
    return "".join(f"{entry}\n" for entry in entries if entry.partition("==")[0] not in present)


def _machine() -> str:
    return "aarch64" if platform.machine().lower() in ("arm64", "aarch64") else "x86_64"
