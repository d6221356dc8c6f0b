"""Remove old environments, old Docker images and what killed runs left behind."""

import shutil
import tempfile
from argparse import ArgumentParser, Namespace
from collections.abc import Collection, Iterator
from pathlib import Path

from pytest_dsbench.cli.commands import say
from pytest_dsbench.core.errors import SandboxError
from pytest_dsbench.core.registry import SUITES
from pytest_dsbench.core.settings import Settings, cache_dir
from pytest_dsbench.sandbox.cluster.inputs import inputs_dir
from pytest_dsbench.sandbox.docker import Docker, engine_errors
from pytest_dsbench.sandbox.environment import is_in_use
from pytest_dsbench.sandbox.images import LAYERS_LABEL, REPOSITORY, layer_keys
from pytest_dsbench.sandbox.inside.files import used_bytes, wipe
from pytest_dsbench.sandbox.landlock import SCRATCH_PREFIX
from pytest_dsbench.sandbox.owner import forget_ended, is_gone

Freed = tuple[str, int]


def configure(parser: ArgumentParser) -> None:
    parser.add_argument("--all", action="store_true", help="also the current environments and images")


def run(arguments: Namespace) -> int:
    """Downloaded data and run folders are never touched."""
    kept = set() if arguments.all else {layer.key for suite in SUITES.values() for layer in suite.layers}
    total = 0
    for removals in (_environments(kept), _inputs(), _scratch_folders(), _docker(kept, everything=arguments.all)):
        for what, size in removals:
            say(f"removed {what}" + f" ({size / 1e6:,.0f} MB)" * bool(size))
            total += size
    forget_ended()
    say(f"freed {total / 1e6:,.0f} MB")
    return 0


def _environments(kept: Collection[str]) -> Iterator[Freed]:
    from filelock import FileLock, Timeout

    for folder in sorted((cache_dir() / "environments").glob("*")):
        if not folder.is_dir() or folder.name in kept or folder.name.startswith("python-"):
            continue
        try:
            with FileLock(folder.with_name(f"{folder.name.removesuffix('.partial')}.lock"), timeout=0):
                if is_in_use(folder):
                    raise Timeout(str(folder))
                size = used_bytes([str(folder)])
                shutil.rmtree(folder)
        except Timeout:
            say(f"kept {folder.name}: a run is using it")
        else:
            yield f"the environment {folder.name}", size


def _inputs() -> Iterator[Freed]:
    """The copies that this machine was sent as a cluster's node."""
    folder = inputs_dir()
    if not folder.is_dir():
        return
    if is_in_use(folder):
        say("kept the copies of inputs: a run is using this node")
        return
    size = used_bytes([str(folder)])
    shutil.rmtree(folder)
    yield "the copies of inputs", size


def _scratch_folders() -> Iterator[Freed]:
    for folder in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        if is_gone(folder.name.removeprefix(SCRATCH_PREFIX).partition(".")[0]):
            size = used_bytes([str(folder)])
            wipe(str(folder))
            folder.rmdir()
            yield f"the sandbox folder {folder}", size


def _docker(kept: set[str], *, everything: bool) -> Iterator[Freed]:
    from docker.errors import APIError

    docker = Docker(Settings())
    try:
        if count := docker.remove_leftovers():
            yield f"{count} container{'s' * (count > 1)} of ended runs", 0
    except SandboxError:
        say("no Docker engine answers, so none was cleaned")
        return
    with engine_errors("remove images"):
        images = docker.api.images(REPOSITORY, filters={"label": LAYERS_LABEL})
        old = [image for image in images if everything or not layer_keys(image) <= kept]
        for image in sorted(old, key=lambda image: -image["Size"]):  # Those that build on others go first.
            before, tag = docker.api.df()["LayersSize"], image["RepoTags"][0]
            try:
                docker.api.remove_image(tag)
            except APIError:
                say(f"kept {tag}: a container is using it")
            else:
                yield f"the image {tag}", before - docker.api.df()["LayersSize"]
