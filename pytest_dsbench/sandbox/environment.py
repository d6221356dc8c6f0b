"""Builds layers with uv, for the backends that run on this machine."""

import os
import platform
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from hashlib import sha256
from importlib.metadata import distribution
from pathlib import Path

from pytest_dsbench.core.errors import BrokenEnvironment
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.store.cache import building, exclusive
from pytest_dsbench.util.threads import once

PYTHON = "3.11"
COMPILE = ("-I", "-m", "compileall", "-qq", "-j", "0", "-x", "/tests/")
"""A layer is read-only inside, so its bytecode is made beforehand. The libraries' own tests are half of it."""
_SEAL = ".seal"
_PIP = '#!/bin/sh\nexec "${0%/*}/python" -m pip "$@"\n'
_in_use: dict[Path, int] = {}


@dataclass(frozen=True)
class Interpreter:
    prefix: Path
    executable: Path


def layer_dir(layer: Layer) -> Path:
    return cache_dir() / "environments" / layer.key


def ensure_layer(layer: Layer, progress: Progress) -> None:
    folder = layer_dir(layer)
    if not _is_whole(folder):
        _build(layer, folder, progress)
    if folder not in _in_use:
        import fcntl

        _in_use[folder] = os.open(folder, os.O_RDONLY)
        fcntl.flock(_in_use[folder], fcntl.LOCK_SH)


def is_in_use(folder: Path) -> bool:
    """Whether a live process has been given this layer."""
    import fcntl

    fd = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(fd, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(fd)
    return False


def _require_glibc() -> None:
    """Else the installer would blame the first package whose wheels are too new."""
    library, version = platform.libc_ver()
    if library == "glibc" and tuple(map(int, version.split(".")[:2])) < (2, 28):
        raise BrokenEnvironment(
            f"The sandbox's libraries need glibc 2.28 or newer, and this machine has {version}: "
            "use --dsbench-sandbox=docker.",
            fatal=True,
        )


def _build(layer: Layer, folder: Path, progress: Progress) -> None:
    with exclusive(folder, progress):
        if _is_whole(folder):
            return
        _require_glibc()
        damaged = ", as its files have changed" if folder.exists() else " (once)"
        progress(f"building the {layer.name} environment{damaged}")
        with building(folder) as draft:
            _install(layer, draft, progress, fresh=folder.exists())
            _lend_openmp(layer, draft)
            # Some packages ship files for other Pythons, which do not compile.
            subprocess.run([interpreter().executable, *COMPILE, draft], capture_output=True, check=False)
            # Root's sandboxes run as another user, whatever the umask was.
            subprocess.run(["chmod", "-R", "a+rX", draft], check=True)
            (draft / _SEAL).write_text(_fingerprint(draft))


def layer_state(layer: Layer) -> str:
    if not layer_dir(layer).exists():
        return "not built; the first run that needs it builds it"
    return "ready" if _is_whole(layer_dir(layer)) else "damaged; the next run that needs it rebuilds it"


def without_shortcut(layer: Layer) -> str:
    """The lock without what the layer's shortcut replaces: the package itself, and its CUDA libraries."""
    assert layer.shortcut
    package = layer.shortcut[1].partition("=")[0]
    entries = re.split(r"\n(?=\w)", layer.lock)
    return "\n".join(entry for entry in entries if not entry.startswith((f"{package}==", "nvidia-", "cuda-")))


@once
def interpreter() -> Interpreter:
    """The Python that runs inside: ours if it has the right version, else one that uv finds or fetches."""
    if platform.python_version().startswith(f"{PYTHON}."):
        return Interpreter(Path(sys.base_prefix).resolve(), Path(sys.executable).resolve())
    find = ("python", "find", "--system", "--no-project", PYTHON)
    if uv(*find).returncode:
        uv("python", "install", "--no-bin", PYTHON)
    found = uv(*find)
    if found.returncode:
        raise BrokenEnvironment(
            f"Solutions run on Python {PYTHON}, which was not found and could not be downloaded. "
            f"Put python{PYTHON} on PATH, or use --dsbench-sandbox=docker. uv said: {found.stderr.strip()[-300:]}"
        )
    ask = [found.stdout.strip(), "-I", "-c", "import sys; print(sys.base_prefix); print(sys.executable)"]
    answer = subprocess.run(ask, capture_output=True, text=True, check=True).stdout
    return Interpreter(*(Path(line).resolve() for line in answer.splitlines()))


def empty_venv(executable: Path) -> Path:
    """A virtual environment around ``executable``, so that nothing installed beside it can be imported.

    It has a copy of our pip, because the system's would list the system's packages.
    """
    key = sha256(bytes(executable) + b" with pip").hexdigest()[:12]
    folder = cache_dir() / "environments" / f"python-{key}"
    if folder.exists():
        return folder
    with exclusive(folder):
        if not folder.exists():
            with building(folder) as draft:
                (draft / "bin").mkdir()
                for version in ("", "3", PYTHON):
                    (draft / f"bin/python{version}").symlink_to(executable)
                    (draft / f"bin/pip{version}").write_text(_PIP)
                    (draft / f"bin/pip{version}").chmod(0o755)
                pip = str(distribution("pip").locate_file("pip"))
                shutil.copytree(pip, draft / f"lib/python{PYTHON}/site-packages/pip")
                (draft / "pyvenv.cfg").write_text(f"home = {executable.parent}\ninclude-system-site-packages = false\n")
                subprocess.run(["chmod", "-R", "a+rX", draft], check=True)
    return folder


def uv(*arguments: str | Path, stdin: str = "", **variables: str) -> subprocess.CompletedProcess[str]:
    from uv import find_uv_bin

    env = {**os.environ, **variables}
    # A user who set up pip for a mirror expects it to be used.
    if mirror := env.get("PIP_INDEX_URL"):
        env.setdefault("UV_DEFAULT_INDEX", mirror)
    if bundle := env.get("PIP_CERT"):
        env.setdefault("SSL_CERT_FILE", bundle)
    command = [find_uv_bin(), *map(str, arguments)]
    # Away from the user's project, whose uv settings could override the lock.
    return subprocess.run(command, input=stdin, env=env, cwd="/", capture_output=True, text=True)


def _install(layer: Layer, target: Path, progress: Progress, *, fresh: bool) -> None:
    install: list[str | Path] = ["pip", "install", "--python", interpreter().executable, "--target", target]
    install += ["--no-deps", "--only-binary", ":all:"]
    if fresh:  # uv links files to its cache, so a file that was edited in place is damaged there too.
        install.append("--no-cache")
    lock = layer.lock
    if layer.shortcut and platform.machine() == "x86_64":
        index, requirement = layer.shortcut
        if uv(*install, "--default-index", index, requirement, UV_HTTP_RETRIES="0").returncode == 0:
            lock = without_shortcut(layer)
        else:
            progress(f"{index} is out of reach; taking the larger build from PyPI")
    done = uv(*install, "--require-hashes", "-r", "-", stdin=lock)
    if done.returncode:
        raise BrokenEnvironment(
            f"The {layer.name} environment could not be built in {target.parent}. It needs a package index "
            f"once; `dsbench fetch` prepares a machine for offline use. uv said:\n{done.stderr.strip()[-1500:]}"
        )


def _lend_openmp(layer: Layer, folder: Path) -> None:
    """A bare machine may lack libgomp, and scikit-learn's wheel has a copy under another name."""
    if "libgomp1" in layer.system_packages and (copies := sorted(folder.glob("scikit_learn.libs/libgomp-*"))):
        (folder / ".libs").mkdir()
        (folder / ".libs" / "libgomp.so.1").symlink_to(".." / copies[0].relative_to(folder))


def _is_whole(folder: Path) -> bool:
    seal = folder / _SEAL
    return seal.is_file() and seal.read_text() == _fingerprint(folder)


def _fingerprint(root: Path) -> str:
    """Changes when a file comes, goes or changes its size."""
    lines, folders, start = [], [str(root)], len(str(root))
    while folders:
        for entry in os.scandir(folders.pop()):
            if entry.name in ("__pycache__", "include", _SEAL):
                continue
            if entry.is_dir(follow_symlinks=False):
                folders.append(entry.path)
            else:
                lines.append(f"{entry.path[start:]} {entry.stat(follow_symlinks=False).st_size}")
    return sha256("\n".join(sorted(lines)).encode()).hexdigest()
