"""Builds Docker images from the same locks as the local environments."""

import io
import os
import re
import shlex
import tarfile
from collections import deque
from collections.abc import Iterable, Sequence
from hashlib import sha256
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pytest_dsbench.core.errors import BrokenEnvironment
from pytest_dsbench.core.records import Progress
from pytest_dsbench.core.sandbox import Layer
from pytest_dsbench.core.settings import cache_dir
from pytest_dsbench.sandbox.environment import COMPILE, PYTHON, without_shortcut
from pytest_dsbench.store.cache import exclusive

REPOSITORY = "dsbench-env"
BASE_LABEL = "dsbench.base"
LAYERS_LABEL = "dsbench.layers"
_RECIPE_VERSION = 2
_INDEX_VARIABLES = ("PIP_INDEX_URL", "UV_DEFAULT_INDEX", "UV_INDEX_URL")

# With a pip of its own, because the base image's would list the base image's packages.
_VENV = f"""\
USER root
RUN command -v bash && python{PYTHON} -m venv /opt/venv && /opt/venv/bin/pip uninstall --yes --quiet setuptools"""
_INSTALL = """\
set -eu
if [ -s /build/ca.pem ]; then export PIP_CERT=/build/ca.pem SSL_CERT_FILE=/build/ca.pem; fi
if [ -n "${{PIP_INDEX_URL:-}}" ]; then export UV_DEFAULT_INDEX="${{UV_DEFAULT_INDEX:-$PIP_INDEX_URL}}"; fi
for package in {system}; do
  dpkg -s "$package" >/dev/null 2>&1 && continue
  apt-get update -qq
  apt-get install -y -qq --no-install-recommends "$package"
done
python{python} -m venv /build/tools
/build/tools/bin/pip install --quiet --no-cache-dir --disable-pip-version-check uv=={uv}
install="/build/tools/bin/uv pip install --no-cache --python /opt/venv/bin/python --target /opt/layers/{key}"
install="$install --no-deps --only-binary :all:"
lock=/build/lock.txt
if [ "$(uname -m)" = x86_64 ] && {shortcut}; then lock=/build/shorter.txt; fi
$install --require-hashes -r $lock
echo Compiling bytecode
/opt/venv/bin/python {compile} /opt/layers/{key} >/dev/null || true
rm -rf /build /var/lib/apt/lists/*
"""


def layer_keys(image: dict[str, Any]) -> set[str]:
    """Of an entry in the engine's list of images."""
    return set(image["Labels"][LAYERS_LABEL].split())


class Images:
    def __init__(self, api: Any, base: str) -> None:
        self._api = api
        self._base = base

    def ensure(self, layers: Sequence[Layer], progress: Progress) -> str:
        """The id of an image that has at least these layers."""
        family, wanted = self._family(progress), {layer.key for layer in layers}
        if found := self._covering(family, wanted):
            return found
        with exclusive(cache_dir() / "images" / family, progress):
            if found := self._covering(family, wanted):
                return found
            if parts := [image for image in self._list(family) if layer_keys(image) <= wanted]:
                largest = max(parts, key=lambda image: image["Size"])
                image, have = largest["Id"], layer_keys(largest)
            else:
                have = set()
                image = self._build(self._base, _VENV, {}, family, have, progress)
            for layer in layers:
                if layer.key not in have:
                    progress(f"building the {layer.name} image (once)")
                    have.add(layer.key)
                    steps = "".join(f"ARG {name}\n" for name in _INDEX_VARIABLES)
                    steps += "COPY . /build\nRUN sh /build/install.sh"
                    image = self._build(image, steps, _context(layer), family, have, progress)
        return str(image)

    def _family(self, progress: Progress) -> str:
        """Names the base image by its content, so that a new one under the old tag counts as new."""
        from docker.errors import NotFound

        try:
            base = self._api.inspect_image(self._base)
        except NotFound:  # The SDK knows ImageNotFound by Docker's wording alone.
            progress(f"pulling {self._base} (once)")
            _follow(self._api.pull(self._base, stream=True, decode=True), f"pull {self._base}", progress)
            base = self._api.inspect_image(self._base)
        return sha256(f"{_RECIPE_VERSION} {base['Id']}".encode()).hexdigest()[:12]

    def _list(self, family: str) -> list[dict[str, Any]]:
        # A build's unfinished steps inherit their parent's labels, but have no tag.
        images: list[dict[str, Any]] = self._api.images(REPOSITORY, filters={"label": f"{BASE_LABEL}={family}"})
        return images

    def _covering(self, family: str, wanted: set[str]) -> str | None:
        images = [image for image in self._list(family) if wanted <= layer_keys(image)]
        return str(min(images, key=lambda image: image["Size"])["Id"]) if images else None

    def _build(
        self, parent: str, steps: str, files: dict[str, str], family: str, keys: set[str], progress: Progress
    ) -> str:
        listed = " ".join(sorted(keys))
        tag = f"{REPOSITORY}:{family}-{sha256(listed.encode()).hexdigest()[:12]}"
        recipe = f'FROM {parent}\n{steps}\nLABEL {BASE_LABEL}={family} {LAYERS_LABEL}="{listed} "\n'
        events = self._api.build(
            fileobj=_archive({**files, "Dockerfile": recipe}),
            custom_context=True,
            tag=tag,
            buildargs={name: os.environ[name] for name in _INDEX_VARIABLES if name in os.environ},
            network_mode="host",
            forcerm=True,
            decode=True,
            timeout=3600,
        )
        _follow(events, f"build on {self._base}, which must have bash and python{PYTHON} with venv", progress)
        return tag


def _context(layer: Layer) -> dict[str, str]:
    files, shortcut = {"lock.txt": layer.lock}, "false"
    if layer.shortcut:
        files["shorter.txt"] = without_shortcut(layer)
        shortcut = f"UV_HTTP_RETRIES=0 $install --default-index {shlex.join(layer.shortcut)}"
    bundle = Path(os.environ.get("PIP_CERT") or os.environ.get("SSL_CERT_FILE") or os.devnull)
    # Certificates only: such a file may hold a private key too.
    certificates = re.findall(r"-+BEGIN CERTIFICATE-+.*?-+END CERTIFICATE-+\n?", _text(bundle), re.DOTALL)
    system = shlex.join(layer.system_packages)
    script = _INSTALL.format(
        system=system, python=PYTHON, uv=version("uv"), key=layer.key, shortcut=shortcut, compile=shlex.join(COMPILE)
    )
    return {**files, "ca.pem": "".join(certificates), "install.sh": script}


def _text(path: Path) -> str:
    return path.read_text(errors="replace") if path.is_file() else ""


def _archive(files: dict[str, str]) -> io.BytesIO:
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        for name, text in files.items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data := text.encode())
            archive.addfile(entry, io.BytesIO(data))
    buffer.seek(0)
    return buffer


def _follow(events: Iterable[dict[str, Any]], action: str, progress: Progress) -> None:
    recent: deque[str] = deque(maxlen=12)
    for event in events:
        for line in re.sub(r"\x1b\[\d*m", "", event.get("stream", "")).strip().splitlines():
            recent.append(line)
            if line.startswith(("Prepared ", "Installed ", "Compiling ")):
                progress(f"  {line}")
        if "error" in event:
            raise BrokenEnvironment(f"Docker could not {action}: {event['error']}\n" + "\n".join(recent))
