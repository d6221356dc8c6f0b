"""Installs an agent's own packages into the cache, apart from the task's libraries."""

import os
import shutil
import subprocess
import sys
import threading
from dataclasses import dataclass
from hashlib import sha256
from pathlib import Path

from pytest_dsbench.core.errors import BrokenEnvironment
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.sandbox.environment import COMPILE, PYTHON, interpreter, uv
from pytest_dsbench.store.cache import building, exclusive

NODE = "nodejs=24.16.0"
"""From conda-forge, for npm packages, unless the agent's file names another."""
BINS = ("bin", "npm/node_modules/.bin", "conda/bin")
"""The folders of an installation that hold its commands."""
_CONDA_CLIENT = "py-rattler==0.30.0"
_CONDA_INSTALL = """
import asyncio, os, sys, rattler

async def install(target, cache, *specs):
    alias = os.environ.get("CONDA_CHANNEL_ALIAS", "").rstrip("/")
    channel, gateway = f"{alias}/conda-forge" if alias else "conda-forge", rattler.Gateway(cache_dir=cache)
    records = await rattler.solve([channel], specs, gateway=gateway, virtual_packages=rattler.VirtualPackage.detect())
    await rattler.install(records, target, cache_dir=f"{cache}/packages", show_progress=False)

asyncio.run(install(*sys.argv[1:]))
os._exit(0)
"""
# -I keeps the task's libraries from the program, and leaves the variables for the commands that it runs.
_LAUNCHER = """#!/bin/sh
exec python -I -c '
import os, runpy, site, sys
home, name = os.path.split(sys.argv.pop(1))
site.addsitedir(f"{home}/../pip")
runpy.run_path(f"{home}/../pip/bin/{name}", run_name="__main__")' "$0" "$@"
"""
_held: set[Path] = set()
_installing = threading.Lock()


@dataclass(frozen=True)
class Packages:
    """Each with its version, as its registry's client spells that."""

    npm: tuple[str, ...] = ()
    pip: tuple[str, ...] = ()
    conda: tuple[str, ...] = ()

    def __str__(self) -> str:
        return ", ".join((*self.npm, *self.pip, *self.from_conda))

    @property
    def from_conda(self) -> tuple[str, ...]:
        lacks_node = self.npm and not any(spec.startswith("nodejs=") for spec in self.conda)
        return (*self.conda, NODE) if lacks_node else self.conda

    @property
    def folder(self) -> Path:
        key = ascii((self.npm, self.pip, self.from_conda, PYTHON, os.uname().machine))
        return cache_dir() / "environments" / f"agent-{sha256(key.encode()).hexdigest()[:12]}"


def ensure_installed(packages: Packages, progress: Progress) -> Path:
    if sys.platform != "linux":
        raise BrokenEnvironment("An agent's packages can be installed on Linux only.", fatal=True)
    import fcntl

    folder = packages.folder
    with _installing:
        if folder not in _held or not folder.exists():
            with exclusive(folder, progress):
                if not folder.exists():
                    progress(f"installing {packages} (once)")
                    with building(folder) as draft:
                        _install(packages, draft)
                fcntl.flock(os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)  # So that `dsbench clean` spares it.
            _held.add(folder)
    return folder


def _install(packages: Packages, folder: Path) -> None:
    downloads, python = folder / "downloads", interpreter().executable
    if specs := packages.from_conda:
        client = ("run", "--no-project", "--python", python, "--with", _CONDA_CLIENT, "python", "-c", _CONDA_INSTALL)
        _require(uv(*client, folder / "conda", downloads, *specs), specs)
    if packages.npm:
        # No package's own script runs on the host.
        command = [
            f"{folder}/conda/bin/npm",
            "install",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--global=false",
        ]
        command += ["--no-update-notifier", "--include=optional", f"--cache={downloads}", f"--prefix={folder}/npm"]
        env = {**os.environ, "PATH": f"{folder}/conda/bin:{os.environ.get('PATH', os.defpath)}"}
        done = subprocess.run([*command, *packages.npm], env=env, cwd="/", capture_output=True, text=True)
        _require(done, packages.npm)
    if packages.pip:
        _require(uv("pip", "install", "--python", python, "--target", folder / "pip", *packages.pip), packages.pip)
        subprocess.run([python, *COMPILE, folder / "pip"], capture_output=True, check=False)
        _write_launchers(folder)
    shutil.rmtree(downloads, ignore_errors=True)
    subprocess.run(["chmod", "-R", "a+rX", folder], check=True)  # Root's sandboxes run as another user.


def _write_launchers(folder: Path) -> None:
    (folder / "bin").mkdir()
    for script in folder.glob("pip/bin/*"):
        launcher = folder / "bin" / script.name
        if script.is_file() and b"python" in (start := script.read_bytes()[:500]) and start.startswith(b"#!"):
            launcher.write_text(_LAUNCHER)
            launcher.chmod(0o755)
        else:
            launcher.symlink_to(f"../pip/bin/{script.name}")


def _require(done: "subprocess.CompletedProcess[str]", specs: tuple[str, ...]) -> None:
    if done.returncode:
        raise BrokenEnvironment(
            f"{', '.join(specs)} could not be installed. That needs the package's registry once. "
            f"The installer said:\n{done.stderr.strip()[-1500:]}",
            fatal=True,
        )
