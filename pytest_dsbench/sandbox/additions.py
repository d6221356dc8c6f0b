"""Packages that a user adds to a locked environment, resolved once into a further locked layer."""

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

_VERSION = r"(?:[=!~]=|[<>]=?)\s*\d[\w.*+!]*"
_REQUIREMENT = re.compile(
    rf"([A-Za-z0-9][\w.-]*(?:\[[\w.,\s-]+\])?(?:\s*{_VERSION}(?:\s*,\s*{_VERSION})*)?)(?:[\s,;]+|$)", re.ASCII
)
_TORCH_CPU_INDEX = "https://download.pytorch.org/whl/cpu"


def requirements_in(setting: str) -> tuple[str, ...]:
    """Names with optional extras and versions. Addresses, paths and options cannot be locked, so none is taken."""
    text, position, found = setting.strip(" ,;\t\r\n"), 0, set()
    while position < len(text):
        if not (match := _REQUIREMENT.match(text, position)):
            raise SettingsError(
                f"--dsbench-packages: {text[position:].split()[0]} is not a package's name. "
                "Give names with optional versions, such as 'torch catboost==1.2.8'."
            )
        found.add("".join(match[1].lower().split()))
        position = match.end()
    return tuple(sorted(found))


def added_layers(base: Layer, requirements: Sequence[str]) -> tuple[Layer, ...]:
    """What ``requirements`` need beyond ``base``. The first resolution is kept, so later runs get the same."""
    if not requirements:
        return ()
    machine = "aarch64" if platform.machine().lower() in ("arm64", "aarch64") else "x86_64"
    key = sha256(" ".join([base.key, machine, *requirements]).encode()).hexdigest()[:12]
    path = cache_dir() / "locks" / f"added-{key}.txt"
    if not path.exists():
        with exclusive(path):
            if not path.exists():
                draft = path.with_suffix(".partial")
                draft.write_text(_resolve(base, requirements, machine))
                draft.rename(path)
    if not (lock := path.read_text()):
        return ()
    torch = re.search(r"^torch==[\d.]+(?=\s)", lock, re.MULTILINE)
    shortcut = (_TORCH_CPU_INDEX, f"{torch[0]}+cpu") if torch else None
    return (Layer(f"{base.name}-added", lock, shortcut=shortcut),)


def _resolve(base: Layer, requirements: Sequence[str], machine: str) -> str:
    options = ["--python-version", PYTHON, "--python-platform", f"{machine}-manylinux_2_28", "--only-binary", ":all:"]
    options += ["--generate-hashes", "--no-header", "--no-annotate", "--quiet"]
    with tempfile.TemporaryDirectory() as folder:
        pins = Path(folder, "locked.txt")
        pins.write_text(base.lock)
        done = uv("pip", "compile", *options, "--constraint", pins, "-", stdin="\n".join(requirements))
    if done.returncode:
        raise SettingsError(
            f"--dsbench-packages: {' '.join(requirements)} cannot be added to the locked {base.name} environment. "
            f"Each needs a wheel for Python {PYTHON}, and a package index once. uv said:\n{done.stderr.strip()[-1500:]}"
        )
    present = set(re.findall(r"^([\w.-]+)==", base.lock, re.MULTILINE))
    entries = re.split(r"\n(?=\w)", done.stdout.strip())
    return "".join(f"{entry}\n" for entry in entries if entry.partition("==")[0] not in present)
